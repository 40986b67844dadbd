ewald_library(ewald_bragg_codelets
  SOURCES decode.cpp decode.cu find_spots.cpp find_spots.cu index.cpp index.cu predict.cpp predict.cu
          integrate.cpp integrate.cu flux.cpp flux.cu classify.cpp classify.cu scaling.cpp scaling.cu
          sweep.cpp sweep.cu sweep_scaling.cpp sweep_scaling.cu
  PRIVATE ewald_simd PkgConfig::lz4)
