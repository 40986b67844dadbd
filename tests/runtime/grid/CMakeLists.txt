ewald_test(grid SOURCES owners_test.cpp task_list_test.cpp PRIVATE ewald_grid ewald_grid_reference)
ewald_test(grid-atoms SOURCES atoms_test.cpp PRIVATE ewald_grid)
