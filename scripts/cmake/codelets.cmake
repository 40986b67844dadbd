# ewald_add_codelets(TARGET SOURCE...), for other projects: compiles their codelets as Ewald's own are, and links the
# engine. CUDA sources drop out if Ewald was built without it. It may enable CUDA, so call it outside any function.
macro(ewald_add_codelets target)
  set(ewald_sources ${ARGN})
  set(ewald_cuda_sources ${ARGN})
  list(FILTER ewald_sources EXCLUDE REGEX "\\.cu$")
  list(FILTER ewald_cuda_sources INCLUDE REGEX "\\.cu$")
  target_sources(${target} PRIVATE ${ewald_sources})
  target_link_libraries(${target} PUBLIC Ewald::engine PRIVATE Ewald::simd)

  get_property(ewald_nvcc GLOBAL PROPERTY EWALD_CUDA_COMPILER)
  if(ewald_nvcc AND ewald_cuda_sources)
    if(NOT CMAKE_CUDA_COMPILER)
      set(CMAKE_CUDA_COMPILER ${ewald_nvcc})
    endif()
    if(NOT CMAKE_CUDA_ARCHITECTURES)
      get_property(CMAKE_CUDA_ARCHITECTURES GLOBAL PROPERTY EWALD_CUDA_ARCHITECTURES)
    endif()
    enable_language(CUDA)
    if(CMAKE_VERSION VERSION_LESS 3.25.2)  # It does not know that nvcc has C++20.
      set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
      set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    endif()
    target_sources(${target} PRIVATE ${ewald_cuda_sources})
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
    set_target_properties(${target} PROPERTIES
      CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Shared CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
  endif()
endmacro()
