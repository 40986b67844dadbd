# Apart from the engine, since ewald-replay has a StarPU of its own.
ewald_library(ewald_trace_writer SOURCES record/trace_writer.cpp PRIVATE nlohmann_json::nlohmann_json)

ewald_library(ewald_engine
  SOURCES ranks.cpp
          data/data.cpp data/host_pool.cpp data/transfer_pieces.cpp
          placement/grain.cpp placement/idle_workers.cpp placement/link_models.cpp placement/model_folder.cpp
          placement/models.cpp placement/placer.cpp placement/policy.cpp placement/policy_choice.cpp
          placement/side.cpp placement/stored_models.cpp
          record/program_trace.cpp record/recorder.cpp
          session/device.cpp session/engine.cpp session/machine.cpp session/session.cpp session/small_job.cpp
          session/topology.cpp
          stream/arrivals.cpp stream/feeders.cpp stream/series.cpp
          tasks/future.cpp tasks/interruption.cpp tasks/item.cpp tasks/tasks.cpp
  PUBLIC ewald_common_codelets Threads::Threads
  PRIVATE ewald_trace_writer PkgConfig::StarPU PkgConfig::hwloc fmt::fmt ${CMAKE_DL_LIBS}
          $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cudart>)
set_source_files_properties(placement/stored_models.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_VERSION="${PROJECT_VERSION}")

add_subdirectory(mpi)
