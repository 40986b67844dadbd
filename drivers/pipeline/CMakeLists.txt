ewald_executable(ewald-pipeline
  SOURCES frame_picture.cpp main.cpp report_file.cpp sending.cpp summary.cpp
  PRIVATE ewald_bragg_html ewald_cli ewald_density_files ewald_experiment_file ewald_observations ewald_png
          ewald_simulated_experiment ewald_stream fmt::fmt)
