ewald_test(density-driver SOURCES driver_test.cpp
           PRIVATE ewald_density_files ewald_density_reference ewald_structure_factor_file ewald_text_table)
add_dependencies(test-density-driver ewald-density)
