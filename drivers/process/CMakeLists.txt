ewald_executable(ewald-process SOURCES live.cpp live_view.cpp main.cpp report_file.cpp results.cpp
  PRIVATE ewald_bragg_html ewald_crystal_options ewald_frame_options ewald_frame_view ewald_live
          ewald_spelling fmt::fmt)
