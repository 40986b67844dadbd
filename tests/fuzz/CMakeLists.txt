ewald_test(fuzz
  SOURCES decoders_test.cpp frame_targets.cpp grid_targets.cpp harness.cpp hdf5_script.cpp observation_targets.cpp
          replay_test.cpp run_targets.cpp simulate_targets.cpp stream_targets.cpp text_targets.cpp
  PRIVATE ewald_compare ewald_compressed_file ewald_density_files ewald_experiment_file ewald_grid_workspace ewald_journal
          ewald_merging ewald_tune ewald_refine_checkpoint ewald_case_batch ewald_stream ewald_text_table
          ZLIB::ZLIB)
