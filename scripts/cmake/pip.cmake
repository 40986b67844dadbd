# What scripts/build does before it calls CMake, for a build that pip starts.
execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/dependencies --for-pip
                OUTPUT_VARIABLE prefixes OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(PREPEND CMAKE_PREFIX_PATH ${prefixes})

execute_process(COMMAND bash -c "source scripts/lib/common.sh && cuda_root" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                OUTPUT_VARIABLE cuda OUTPUT_STRIP_TRAILING_WHITESPACE)
if(cuda)
  set(CMAKE_CUDA_COMPILER ${cuda}/bin/nvcc CACHE FILEPATH "")
else()
  set(EWALD_CUDA OFF)
endif()

find_program(EWALD_CCACHE ccache)
if(EWALD_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${EWALD_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
