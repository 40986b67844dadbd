ewald_library(ewald_bragg_testing SOURCES reference.cpp reference_integration.cpp synthetic.cpp synthetic_sweep.cpp
  PUBLIC ewald_bragg PRIVATE fmt::fmt PkgConfig::lz4)
target_compile_options(ewald_bragg_testing PRIVATE -O2)
ewald_test(bragg-codelets SOURCES decode_test.cpp lattice_test.cpp merge_test.cpp pixel_test.cpp sweep_test.cpp
  PRIVATE ewald_bragg_testing)
