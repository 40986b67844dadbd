ewald_test(grid-driver SOURCES cases_test.cpp driver_test.cpp PRIVATE ewald_grid_driver ewald_grid_reference ewald_hdf5)
add_dependencies(test-grid-driver ewald-grid)
