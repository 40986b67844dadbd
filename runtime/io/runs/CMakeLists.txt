ewald_library(ewald_compare SOURCES compare.cpp PRIVATE ewald_hdf5 fmt::fmt)
ewald_library(ewald_settings_file SOURCES settings_file.cpp PRIVATE ewald_spelling fmt::fmt nlohmann_json::nlohmann_json)
# These link no engine, since ewald-replay has a StarPU of its own.
ewald_library(ewald_trace_output SOURCES input_list.cpp trace_output.cpp PRIVATE ewald_trace_writer)
ewald_library(ewald_recordings SOURCES node_file.cpp trace_input.cpp PUBLIC ewald_trace_output
  PRIVATE ewald_compressed_file ewald_spelling fmt::fmt nlohmann_json::nlohmann_json)
