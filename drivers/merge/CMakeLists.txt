ewald_executable(ewald-merge SOURCES main.cpp
  PRIVATE ewald_bragg_html ewald_cli ewald_crystal_options ewald_observations ewald_spelling ewald_structure_factor_file
          fmt::fmt)
