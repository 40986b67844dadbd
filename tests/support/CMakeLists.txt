ewald_library(ewald_test_support
  SOURCES backends.cpp engines.cpp files.cpp main.cpp
  PUBLIC ewald_engine GTest::gtest GTest::gmock
  PRIVATE ewald_simd $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cudart>)
set_source_files_properties(files.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

if(EWALD_WITH_CUDA)
  add_library(ewald_emulated_gpus MODULE)
  ewald_configure(ewald_emulated_gpus SOURCES emulated_gpus.cpp PRIVATE ${CMAKE_DL_LIBS})
  target_include_directories(ewald_emulated_gpus SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(ewald_emulated_gpus PROPERTIES CXX_VISIBILITY_PRESET default)
endif()
