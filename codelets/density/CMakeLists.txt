ewald_library(ewald_density_codelets
  SOURCES backward.cpp backward.cu ellipsoids.cpp ellipsoids.cu factors.cpp factors.cu fft.cpp fft.cu
          map_gradient.cpp solvent.cpp solvent.cu
  PRIVATE ewald_simd gemmi::headers $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cufft>)
# pocketfft gives aligned_alloc any size, which glibc takes and AddressSanitizer refuses. With this it aligns by itself.
set_source_files_properties(fft.cpp PROPERTIES COMPILE_DEFINITIONS _LIBCPP_HAS_NO_ALIGNED_ALLOCATION)
