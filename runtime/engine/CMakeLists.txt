ewald_library(ewald_engine
  SOURCES data.cpp device.cpp engine.cpp future.cpp grain.cpp host_pool.cpp idle_workers.cpp item.cpp link_models.cpp
          machine.cpp recorder.cpp session.cpp tasks.cpp topology.cpp
  PUBLIC ewald_common_codelets Threads::Threads
  PRIVATE PkgConfig::StarPU PkgConfig::hwloc fmt::fmt ${CMAKE_DL_LIBS} $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cudart>)
