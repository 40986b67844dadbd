ewald_library(ewald_density_reference SOURCES direct_sum.cpp PUBLIC ewald_density PRIVATE gemmi::headers)
target_compile_options(ewald_density_reference PRIVATE -O1)
ewald_test(density SOURCES density_test.cpp PRIVATE ewald_density_reference)
