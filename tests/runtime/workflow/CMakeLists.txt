ewald_test(workflow SOURCES frames.cpp integration_test.cpp source_test.cpp steps_test.cpp
  PRIVATE ewald_bragg_testing ewald_integration)
ewald_test(symmetry SOURCES refinement_data_test.cpp symmetry_test.cpp
  PRIVATE ewald_bragg_testing ewald_merging ewald_structure_factor_file ewald_text_table nlohmann_json::nlohmann_json)
ewald_test(merging SOURCES merging_files_test.cpp merging_test.cpp verdict_test.cpp
  PRIVATE ewald_bragg_testing ewald_compressed_file ewald_merging ewald_structure_factor_file fmt::fmt)
