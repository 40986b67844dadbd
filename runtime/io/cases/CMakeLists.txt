ewald_library(ewald_case_files
  SOURCES case_file.cpp case_models.cpp case_tables.cpp exposure_keys.cpp file_cache.cpp observed_frame.cpp
          recording.cpp result_file.cpp side_files.cpp working_cell.cpp
  PUBLIC ewald_diffraction ewald_expt ewald_output_file ewald_pipeline ewald_structure_factor_file
  PRIVATE ewald_density_files ewald_frame_list ewald_hdf5 ewald_spelling ewald_text_table ewald_toml_table fmt::fmt
          PkgConfig::md)
ewald_library(ewald_experiment_file SOURCES experiment_file.cpp PUBLIC ewald_pipeline PRIVATE ewald_toml_table)
ewald_library(ewald_shot_picture SOURCES shot_picture.cpp PUBLIC ewald_diffraction ewald_png)
