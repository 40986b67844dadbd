ewald_library(ewald_density_codelets
  SOURCES ellipsoids.cpp ellipsoids.cu factors.cpp factors.cu fft.cpp fft.cu solvent.cpp solvent.cu
  PRIVATE ewald_simd gemmi::headers $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cufft>)
