ewald_library(ewald_diffraction
  SOURCES checks.cpp conversion.cpp core_seconds.cpp dual_matrix.cpp explain.cpp gauss_rule.cpp model.cpp parameters.cpp plan.cpp
          plan_crystal.cpp plan_cut.cpp plan_nodes.cpp plan_spectrum.cpp sampling.cpp simulator.cpp spot_model.cpp tables.cpp validate.cpp
          backward.cpp gaussian_mosaic.cpp plan_spots.cpp shift.cpp spot_rays.cpp spot_search.cpp
  PUBLIC ewald_engine ewald_diffraction_codelets
  PRIVATE ewald_model fmt::fmt)
