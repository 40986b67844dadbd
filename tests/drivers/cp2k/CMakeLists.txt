ewald_test(cp2k SOURCES interface_test.cpp launch_test.cpp
           PRIVATE ewald_cp2k ewald_cp2k_settings ewald_grid_reference ewald_hdf5)
foreach(symbol grid_library_counter_add grid_library_get_config cp2k_get_version)
  target_link_options(test-cp2k PRIVATE LINKER:--export-dynamic-symbol=${symbol})
endforeach()
add_library(ewald_cp2k_stand_in MODULE)
ewald_configure(ewald_cp2k_stand_in SOURCES stock_stand_in.cpp)
# A packed build runs from another folder.
set_target_properties(test-cp2k PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
add_dependencies(test-cp2k ewald-grid ewald_cp2k_stand_in)
