ewald_test(density-codelets SOURCES codelets_test.cpp PRIVATE ewald_density_codelets)
