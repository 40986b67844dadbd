ewald_library(ewald_grid_codelets
  SOURCES coefficients.cpp coefficients.cu collocate.cpp collocate.cu forces.cpp forces.cu hab.cpp hab.cu
          integrate.cpp integrate.cu pad.cpp pad.cu
  PRIVATE ewald_simd)

# sphere_math.inc must round alike on every back end, so these fuse only where they say so.
set_source_files_properties(collocate.cpp integrate.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
set_source_files_properties(collocate.cu integrate.cu PROPERTIES COMPILE_OPTIONS --fmad=false)
