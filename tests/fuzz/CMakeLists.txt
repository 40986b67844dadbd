ewald_test(fuzz
  SOURCES frame_targets.cpp grid_targets.cpp harness.cpp hdf5_script.cpp observation_targets.cpp replay_test.cpp
          simulate_targets.cpp text_targets.cpp
  PRIVATE ewald_compressed_file ewald_density_files ewald_grid_driver ewald_observations ewald_simulate_driver
          ewald_text_table)
