ewald_library(ewald_model SOURCES detector.cpp symmetry.cpp PRIVATE gemmi::headers)
