ewald_executable(ewald-process SOURCES main.cpp report_file.cpp
  PRIVATE ewald_bragg_html ewald_crystal_options ewald_frame_options ewald_frame_view ewald_processing
          ewald_spelling fmt::fmt)
