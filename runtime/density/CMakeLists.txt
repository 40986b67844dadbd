ewald_library(ewald_density
  SOURCES atom_grids.cpp backward.cpp density.cpp form_factor.cpp sampling.cpp solvent_mask.cpp tables.cpp transform.cpp
  PUBLIC ewald_engine ewald_model
  PRIVATE ewald_density_codelets ewald_grid fmt::fmt gemmi::headers)
