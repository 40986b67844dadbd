ewald_library(ewald_grid_reference SOURCES reference.cpp samples.cpp PUBLIC GTest::gtest)
target_compile_options(ewald_grid_reference PRIVATE -O2)
ewald_test(grid-codelets SOURCES codelets_test.cpp PRIVATE ewald_grid ewald_grid_reference)
