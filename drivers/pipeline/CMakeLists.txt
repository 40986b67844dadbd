ewald_executable(ewald-pipeline
  SOURCES experiment_file.cpp frame_file.cpp frame_picture.cpp main.cpp outcome.cpp report_file.cpp
  PRIVATE ewald_bragg_html ewald_cli ewald_density_files ewald_observations ewald_pipeline ewald_png ewald_toml_table
          fmt::fmt)
