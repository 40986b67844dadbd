ewald_test(simulate SOURCES frames_test.cpp inputs_test.cpp outputs_test.cpp program_test.cpp refusals_test.cpp
  PRIVATE ewald_case_batch ewald_cli ewald_compressed_file ewald_diffraction_reference ewald_frame_list ewald_hdf5 fmt::fmt
          nlohmann_json::nlohmann_json PNG::PNG)
add_dependencies(test-simulate ewald-density ewald-refine ewald-simulate)
