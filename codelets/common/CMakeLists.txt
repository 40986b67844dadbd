ewald_library(ewald_common_codelets SOURCES pieces.cpp reduction.cpp reduction.cu transfer.cpp transfer.cu PRIVATE ewald_simd)
