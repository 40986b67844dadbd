cmake_minimum_required(VERSION 3.22)
project(Ewald VERSION 0.1.0 LANGUAGES C CXX)

option(EWALD_CUDA "Build the CUDA implementations, if the toolkit is there and StarPU supports it" ON)
option(EWALD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(EWALD_PYTHON "Build the Python module, if Python's headers and nanobind are there" ${PROJECT_IS_TOP_LEVEL})
option(EWALD_INSTALL "Make the rules that install and package Ewald" ${PROJECT_IS_TOP_LEVEL})
option(EWALD_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(scripts/cmake/dependencies.cmake)
include(scripts/cmake/targets.cmake)
include(scripts/cmake/codelets.cmake)

ewald_add_folders(codelets runtime drivers)
include(scripts/cmake/install.cmake)
if(EWALD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
