if(NOT EWALD_PYTHON)
  return()
endif()
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  find_package(nanobind 3 QUIET CONFIG HINTS ${Python_SITELIB}/nanobind/cmake)
endif()
if(NOT nanobind_FOUND AND SKBUILD)
  message(FATAL_ERROR "The module needs nanobind and the headers of this Python; Debian has them in python3-dev")
elseif(NOT nanobind_FOUND)
  message(STATUS "Ewald: building without the Python module, because Python's headers or nanobind were not found")
  return()
endif()

# pip has nanobind in another temporary folder for every build. At a fixed place, ccache knows the compilations again.
file(COPY ${NB_DIR}/include ${NB_DIR}/src ${NB_DIR}/ext ${NB_DIR}/cmake DESTINATION ${PROJECT_BINARY_DIR}/nanobind)
set(NB_DIR ${PROJECT_BINARY_DIR}/nanobind)

nanobind_add_module(ewald_python NB_DOMAIN ewald NB_SUPPRESS_WARNINGS PROTECT_STACK NOMINSIZE NOSTRIP)
ewald_configure(ewald_python
  SOURCES
    arrays.cpp
    batches.cpp
    calls.cpp
    frames.cpp
    grid.cpp
    jobs.cpp
    models.cpp
    module.cpp
    refinement.cpp
    settings.cpp
    shots.cpp
    standard_streams.cpp
    steps.cpp
    streams.cpp
    structures.cpp
    tables.cpp
    values.cpp
  PRIVATE
    Boost::headers
    ewald_case_batch
    ewald_cli
    ewald_density_files
    ewald_exports
    ewald_grid_files
    ewald_processing
    ewald_refinement
    ewald_spelling
    ewald_spot_input
    ewald_structure_factor_file
    ewald_text_table
    fmt::fmt
    $<$<BOOL:${EWALD_WITH_CUDA}>:CUDA::cudart>)
target_compile_options(ewald_python PRIVATE -O1)  # The work is in the library, and this compiles in half the time.
set_source_files_properties(module.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_VERSION="${PROJECT_VERSION}")
# h5py and gemmi bring their own versions of the libraries that are compiled in.
target_link_options(ewald_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--wrap=stdout,--wrap=stderr)
# A RUNPATH would hide that of conda's Python, and load the system's older C++ library before cctbx asks for its own.
target_link_options(ewald_python PRIVATE LINKER:--disable-new-dtags)

# With build/python in PYTHONPATH, the package works where it was built.
set(package ${PROJECT_BINARY_DIR}/python/ewald)
set_target_properties(ewald_python PROPERTIES OUTPUT_NAME _ewald LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB python_files CONFIGURE_DEPENDS ewald/*.py ewald/*.pyi ewald/py.typed)
foreach(file IN LISTS python_files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
set_property(GLOBAL PROPERTY EWALD_PYTHON_EXECUTABLE ${Python_EXECUTABLE})
