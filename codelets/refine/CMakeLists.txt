ewald_library(ewald_refine_codelets SOURCES boxes.cpp boxes.cu cut.cpp cut.cu PRIVATE ewald_simd)

# Without this, gcc copies an array of vectors in pieces of 16 bytes, and the next load of a whole vector stalls.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(boxes.cpp PROPERTIES COMPILE_OPTIONS -mprefer-vector-width=512)
endif()
