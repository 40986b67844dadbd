ewald_executable(ewald-integrate
  SOURCES frame_list.cpp frame_record.cpp journal.cpp main.cpp negative_pixels.cpp options.cpp rank_stream.cpp
          sweep_list.cpp sweeps.cpp
  PRIVATE ewald_bragg_html ewald_cli ewald_crystal_options ewald_observations ewald_spelling fmt::fmt)
