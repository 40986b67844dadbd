ewald_test(tune
  SOURCES analysis_test.cpp commands_test.cpp own_program_test.cpp ranking_test.cpp simulate_test.cpp sweep_test.cpp
          taskbench_test.cpp
  PRIVATE ewald_grid_driver ewald_hdf5 ewald_taskbench ewald_tune fmt::fmt)
add_dependencies(test-tune ewald-pipeline ewald-taskbench ewald-tune example-damp)
