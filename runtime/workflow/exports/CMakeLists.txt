ewald_library(ewald_exports SOURCES dataset_files.cpp frame_files.cpp
  PUBLIC ewald_integration PRIVATE ewald_cbf_output ewald_nxmx_output ewald_pipeline fmt::fmt)
