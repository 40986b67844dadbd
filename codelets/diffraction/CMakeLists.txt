ewald_library(ewald_diffraction_codelets
  SOURCES keyed_sums.cpp keyed_sums.cu leaf_sums.cpp pixels.cpp pixels.cu spot_path.cpp spot_path.cu weights.cpp
          weights.cu
  PRIVATE ewald_simd)

# Without this, gcc copies a struct of vectors in pieces of 16 bytes, and the next load of a whole vector stalls.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(pixels.cpp spot_path.cpp PROPERTIES COMPILE_OPTIONS -mprefer-vector-width=512)
endif()

# These checks keep every vector in memory, which makes the kernel too slow to test. Its loads and stores stay checked.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  set_property(SOURCE pixels.cpp APPEND PROPERTY COMPILE_OPTIONS
    -O2 -fno-sanitize-address-use-after-scope -fno-sanitize=null,alignment,object-size,pointer-overflow)
endif()
