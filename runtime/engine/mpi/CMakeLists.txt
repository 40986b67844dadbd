# A library of its own, which a driver loads only under a launcher: MPI would slow every other start.
pkg_check_modules(StarPU_MPI QUIET IMPORTED_TARGET starpumpi-1.4)
find_package(MPI QUIET COMPONENTS C)
if(NOT StarPU_MPI_FOUND OR NOT MPI_C_FOUND)
  message(STATUS "Ewald: building without MPI, because StarPU-MPI or MPI was not found")
  return()
endif()

add_library(ewald_mpi MODULE)
ewald_configure(ewald_mpi
  SOURCES mpi_ranks.cpp node_share.cpp
  PRIVATE ewald_engine PkgConfig::StarPU_MPI PkgConfig::hwloc MPI::MPI_C ${CMAKE_DL_LIBS})
target_compile_definitions(ewald_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
