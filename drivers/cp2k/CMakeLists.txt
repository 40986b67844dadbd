ewald_library(ewald_cp2k_settings SOURCES settings.cpp PUBLIC ewald_engine
              PRIVATE ewald_output_file ewald_spelling fmt::fmt ${CMAKE_DL_LIBS})

add_library(ewald_cp2k SHARED)
ewald_configure(ewald_cp2k
  SOURCES host.cpp interface.cpp session.cpp validation.cpp
  PRIVATE ewald_cli ewald_cp2k_settings ewald_grid ewald_grid_dump fmt::fmt ${CMAKE_DL_LIBS})
set_source_files_properties(session.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_VERSION="${PROJECT_VERSION}")
# CP2K has its own versions of many libraries, so nothing but the six functions may be seen from outside.
target_link_options(ewald_cp2k PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(ewald_cp2k PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
