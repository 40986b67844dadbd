ewald_test(cp2k SOURCES interface_test.cpp launch_test.cpp
           PRIVATE ewald_cp2k ewald_cp2k_settings ewald_grid_reference ewald_hdf5)
target_link_options(test-cp2k PRIVATE LINKER:--export-dynamic-symbol=grid_library_counter_add)
# A packed build runs from another folder.
set_target_properties(test-cp2k PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
add_dependencies(test-cp2k ewald-grid)
