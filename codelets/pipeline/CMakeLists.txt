ewald_library(ewald_pipeline_codelets SOURCES attenuate.cpp attenuate.cu encode.cpp encode.cu noise.cpp noise.cu
                                          point_spread.cpp point_spread.cu
  PRIVATE ewald_simd PkgConfig::lz4)
