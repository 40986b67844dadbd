ewald_library(ewald_tune
  SOURCES analysis.cpp calibrate.cpp commands.cpp diagnosis.cpp doctor.cpp fxt.cpp graph.cpp joins.cpp overhead.cpp
          process.cpp samples.cpp setting.cpp simulate.cpp spin.cu
          sweep/design.cpp sweep/outcome.cpp sweep/ranking.cpp sweep/state.cpp sweep/sweep.cpp sweep/tables.cpp
          sweep/timed_command.cpp sweep/watched_files.cpp
  PUBLIC ewald_cli ewald_compare ewald_recordings ewald_report
  PRIVATE ewald_grid_files ewald_simd ewald_spelling fmt::fmt)
ewald_executable(ewald-tune SOURCES main.cpp PRIVATE ewald_spelling ewald_tune fmt::fmt)

ewald_library(ewald_taskbench SOURCES taskbench/point.cpp taskbench/point.cu taskbench/task_graph.cpp
  PUBLIC ewald_engine)
ewald_executable(ewald-taskbench SOURCES taskbench/main.cpp PRIVATE ewald_cli ewald_spelling ewald_taskbench fmt::fmt)
target_compile_options(ewald-taskbench PRIVATE -O1)

# ewald-tune runs them.
add_dependencies(ewald-tune ewald-grid ewald-integrate ewald-simulate)
if(TARGET ewald-replay)
  add_dependencies(ewald-tune ewald-replay)
endif()

set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_VERSION="${PROJECT_VERSION}")
set_source_files_properties(commands.cpp PROPERTIES
  COMPILE_DEFINITIONS EWALD_FXT_TOOL="${StarPU_PREFIX}/bin/starpu_fxt_tool")
# None of this is timed, and it compiles in half the time.
target_compile_options(ewald_tune PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O1>")
target_compile_options(ewald-tune PRIVATE -O1)
