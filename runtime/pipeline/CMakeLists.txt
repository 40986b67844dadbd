ewald_library(ewald_pipeline
  SOURCES background.cpp beamline.cpp comparison.cpp defects.cpp experiment.cpp harvest.cpp readout.cpp stream.cpp
  PUBLIC ewald_bragg ewald_density ewald_diffraction
  PRIVATE ewald_pipeline_codelets fmt::fmt PkgConfig::xraylib)
