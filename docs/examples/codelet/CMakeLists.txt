# A program with a codelet of its own. It uses an installed Ewald, or with -DEWALD_GIT=URL builds one.
cmake_minimum_required(VERSION 3.22)
project(Damp LANGUAGES CXX)

if(EWALD_GIT)
  include(FetchContent)
  FetchContent_Declare(Ewald GIT_REPOSITORY ${EWALD_GIT} GIT_TAG origin/HEAD)
  FetchContent_MakeAvailable(Ewald)
else()
  find_package(Ewald 0.1 REQUIRED)
endif()

add_executable(damp main.cpp)
target_include_directories(damp PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})  # Highway includes damp.cpp once for each target.
ewald_add_codelets(damp damp.cpp damp.cu)
