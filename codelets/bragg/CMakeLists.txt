ewald_library(ewald_bragg_codelets
  SOURCES frames/decode.cpp frames/decode.cu frames/md5_lanes.cpp frames/survey.cpp frames/survey.cu
          spots/find_spots.cpp spots/find_spots.cu
          index/index.cpp index/index.cu index/periods.cpp index/periods.cu
          integrate/integrate.cpp integrate/integrate.cu integrate/predict.cpp integrate/predict.cu
          integrate/sweep.cpp integrate/sweep.cu
          scale/classify.cpp scale/classify.cu scale/flux.cpp scale/flux.cu scale/reindex.cpp scale/reindex.cu
          scale/still_scales.cpp scale/still_scales.cu scale/sweep_scales.cpp scale/sweep_scales.cu
          scale/terms.cpp scale/terms.cu
  PRIVATE ewald_simd PkgConfig::lz4)
