ewald_library(ewald_test_support
  SOURCES backends.cpp engines.cpp files.cpp main.cpp
  PUBLIC ewald_engine GTest::gtest GTest::gmock
  PRIVATE ewald_simd $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cudart>)
set_source_files_properties(files.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_library(last_worker MODULE)
ewald_configure(last_worker SOURCES last_worker.cpp PRIVATE PkgConfig::StarPU)
set_target_properties(last_worker PROPERTIES CXX_VISIBILITY_PRESET default)
add_dependencies(ewald_test_support last_worker)

if(EWALD_WITH_CUDA)
  foreach(kind emulated hollow)
    add_library(ewald_${kind}_gpus MODULE)
    ewald_configure(ewald_${kind}_gpus SOURCES ${kind}_gpus.cpp PRIVATE ${CMAKE_DL_LIBS})
    target_include_directories(ewald_${kind}_gpus SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    set_target_properties(ewald_${kind}_gpus PROPERTIES CXX_VISIBILITY_PRESET default)
  endforeach()
  target_sources(ewald_emulated_gpus PRIVATE emulated_timers.cpp)
endif()
