ewald_library(ewald_diffraction_codelets
  SOURCES keyed_sums.cpp keyed_sums.cu leaf_sums.cpp pixels.cpp pixels.cu
  PRIVATE ewald_simd)
