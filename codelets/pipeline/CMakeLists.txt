ewald_library(ewald_pipeline_codelets SOURCES encode.cpp encode.cu noise.cpp noise.cu PRIVATE ewald_simd PkgConfig::lz4)
