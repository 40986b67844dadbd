ewald_library(ewald_refinement SOURCES inputs.cpp outputs.cpp
  PUBLIC ewald_frame_list ewald_refine PRIVATE ewald_case_files ewald_integration fmt::fmt)
