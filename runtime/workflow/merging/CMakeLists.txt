ewald_library(ewald_merging
  SOURCES ../merging.cpp common_scale.cpp duplicates.cpp fitted_cells.cpp lattices.cpp reading.cpp
          summary.cpp symmetry.cpp verdict.cpp wavelengths.cpp
  PUBLIC ewald_observations PRIVATE ewald_spelling ewald_structure_factor_file Eigen3::Eigen fmt::fmt nlohmann_json::nlohmann_json)
