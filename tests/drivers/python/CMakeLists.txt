if(NOT TARGET ewald_python)
  return()
endif()
get_property(python GLOBAL PROPERTY EWALD_PYTHON_EXECUTABLE)
add_test(NAME python COMMAND ${python} -B -m pytest -q -rs -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(python PROPERTIES TIMEOUT 3600 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python
                     ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${PROJECT_BINARY_DIR}/bin)
ewald_executable(bench-calls SOURCES calls_benchmark.cpp
  PRIVATE ewald_case_files ewald_cli ewald_density_files ewald_grid_workspace ewald_processing fmt::fmt)
