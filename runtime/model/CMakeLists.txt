ewald_library(ewald_model SOURCES detector.cpp principal_axes.cpp symmetry.cpp PRIVATE Eigen3::Eigen gemmi::headers)
