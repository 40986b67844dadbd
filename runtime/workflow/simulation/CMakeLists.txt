ewald_library(ewald_case_batch SOURCES case_batch.cpp case_queue.cpp frames.cpp shot_outputs.cpp
  PUBLIC ewald_case_files ewald_shot_picture
  PRIVATE ewald_cbf_output ewald_nxmx_output ewald_spelling fmt::fmt PkgConfig::md)
