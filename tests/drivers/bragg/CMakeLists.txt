ewald_test(bragg-drivers SOURCES files_test.cpp real_test.cpp synthetic_test.cpp
  PRIVATE ewald_bragg_testing ewald_compressed_file ewald_expt ewald_hdf5 ewald_text_table fmt::fmt)
ewald_test(bragg-sweeps SOURCES real_scaling_test.cpp sweep_test.cpp
  PRIVATE ewald_bragg_testing ewald_expt ewald_hdf5 ewald_text_table fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(test-bragg-drivers ewald-integrate ewald-merge)
add_dependencies(test-bragg-sweeps ewald-integrate ewald-merge)
ewald_test(bragg-exchange SOURCES crystfel_test.cpp xds_ascii_test.cpp
  PRIVATE ewald_bragg_testing ewald_observations ewald_text_table fmt::fmt)
add_dependencies(test-bragg-exchange ewald-integrate ewald-merge)
