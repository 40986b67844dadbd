ewald_library(ewald_compare SOURCES compare.cpp PRIVATE ewald_hdf5 fmt::fmt)
