ewald_library(ewald_expt SOURCES expt_input.cpp expt_output.cpp ../crystfel/geom_file.cpp ../crystfel/geom_lines.cpp
  PUBLIC ewald_model PRIVATE ewald_compressed_file ewald_spelling fmt::fmt nlohmann_json::nlohmann_json)
