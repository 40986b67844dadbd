set(example ${PROJECT_SOURCE_DIR}/docs/examples/codelet)
ewald_executable(example-damp SOURCES ${example}/main.cpp ${example}/damp.cpp ${example}/damp.cu
  PRIVATE ewald_engine ewald_simd)
target_include_directories(example-damp PRIVATE ${example})

ewald_test(packaging SOURCES bench_test.cpp cache_test.cpp pack_test.cpp packaging_test.cpp)
add_dependencies(test-packaging example-damp ewald-integrate ewald-merge ewald-pipeline ewald-tune)
if(EWALD_INSTALL)
  add_dependencies(test-packaging ewald_libraries)
endif()

# For scripts/lint. The test builds it against the installed package.
ewald_executable(example-integrate SOURCES ${PROJECT_SOURCE_DIR}/docs/examples/integrate/main.cpp PRIVATE ewald_workflow)
set_target_properties(example-integrate PROPERTIES EXCLUDE_FROM_ALL ON)
