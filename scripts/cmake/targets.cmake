# How every library, driver and test is declared.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_CUDA_STANDARD 20)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

# What every user of Ewald's headers needs.
add_library(ewald_core INTERFACE)
target_include_directories(ewald_core INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:include/ewald>)
target_compile_features(ewald_core INTERFACE cxx_std_20)
if(EWALD_WITH_CUDA)
  target_compile_definitions(ewald_core INTERFACE EWALD_WITH_CUDA)
endif()

# Highway compiles a kernel once for each target. On x86 three cover the field: AVX-512, AVX2 and SSE2.
add_library(ewald_simd INTERFACE)
target_link_libraries(ewald_simd INTERFACE PkgConfig::hwy)
target_compile_definitions(ewald_simd INTERFACE
  "HWY_DISABLED_TARGETS=(HWY_AVX3_SPR|HWY_AVX3_ZEN4|HWY_AVX3_DL|HWY_SSE4|HWY_SSSE3|HWY_ALL_SVE|HWY_RVV)")

function(ewald_configure target)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  if(NOT EWALD_WITH_CUDA)
    list(FILTER arg_SOURCES EXCLUDE REGEX "\\.cu$")
  endif()
  target_sources(${target} PRIVATE ${arg_SOURCES})
  target_link_libraries(${target} PUBLIC ewald_core ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-fno-math-errno>"
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-psabi;-Wno-restrict>"  # gcc 12 sees overlaps in std::string that are none.
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xcompiler=-Wall>")
  if(EWALD_WERROR)
    target_compile_options(${target} PRIVATE
      "$<$<COMPILE_LANGUAGE:CXX>:-Werror>" "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
  endif()
  target_link_options(${target} PRIVATE LINKER:--as-needed)
endfunction()

# ewald_library(NAME SOURCES ... [PUBLIC libraries] [PRIVATE libraries]). CUDA sources drop out of a build without it.
function(ewald_library target)
  add_library(${target} STATIC)
  ewald_configure(${target} ${ARGN})
endfunction()

function(ewald_executable target)
  add_executable(${target})
  ewald_configure(${target} ${ARGN})
endfunction()

# Adds every folder one level down that has a CMakeLists.txt, so that a new system needs no entry in a list.
function(ewald_add_folders)
  foreach(parent ${ARGN})
    file(GLOB lists CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${parent}/*/CMakeLists.txt)
    foreach(list ${lists})
      cmake_path(GET list PARENT_PATH folder)
      add_subdirectory(${folder})
    endforeach()
  endforeach()
endfunction()
