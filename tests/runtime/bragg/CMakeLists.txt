ewald_test(bragg SOURCES chains_test.cpp integrator_test.cpp pixel_maps_test.cpp sweep_test.cpp
  PRIVATE ewald_bragg_testing $<TARGET_NAME_IF_EXISTS:CUDA::cudart>)
ewald_test(survey SOURCES survey_test.cpp PRIVATE ewald_bragg_testing)
ewald_test(merger SOURCES merge_test.cpp still_merge_test.cpp sweep_merge_test.cpp PRIVATE ewald_bragg_testing)
ewald_executable(bench-flux SOURCES flux_benchmark.cpp PRIVATE ewald_bragg_testing ewald_cli)
ewald_test(geometry SOURCES geometry_test.cpp header_search_test.cpp
  PRIVATE ewald_bragg_testing ewald_expt ewald_text_table)
ewald_test(autoindex SOURCES autoindex_test.cpp ../../codelets/bragg/periods_test.cpp ../../drivers/bragg/index_test.cpp
  PRIVATE ewald_bragg_testing ewald_expt fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(test-autoindex ewald-index)
