ewald_library(ewald_grid_dump SOURCES dump.cpp PRIVATE ewald_output_file fmt::fmt)
ewald_library(ewald_grid_driver
  SOURCES check.cpp input.cpp output.cpp task_file.cpp workspace.cpp
  PUBLIC ewald_grid ewald_grid_dump ewald_output_file
  PRIVATE ewald_compressed_file ewald_hdf5 ewald_spelling fmt::fmt)
ewald_executable(ewald-grid SOURCES main.cpp PRIVATE ewald_cli ewald_grid_driver ewald_spelling fmt::fmt)
