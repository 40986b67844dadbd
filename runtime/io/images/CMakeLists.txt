ewald_library(ewald_frames
  SOURCES cbf.cpp cbflib.cpp header_models.cpp image_file.cpp img_cif.cpp lz4_filters.cpp
          nxmx.cpp nxmx_geometry.cpp nxmx_layout.cpp nxmx_master.cpp nxmx_scan.cpp nxmx_source.cpp
          pilatus_header.cpp pixel_flags.cpp pixel_mask.cpp smv.cpp
  PUBLIC ewald_bragg ewald_hdf5
  PRIVATE ewald_compressed_file ewald_spelling fmt::fmt gemmi::headers PkgConfig::lz4 PkgConfig::md
          PkgConfig::xraylib PkgConfig::zstd ${CMAKE_DL_LIBS})
set_source_files_properties(cbflib.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_CBFLIB="${EWALD_CBFLIB}")
# gemmi's parser takes long to compile.
set_source_files_properties(img_cif.cpp PROPERTIES COMPILE_OPTIONS -O1)
ewald_library(ewald_frame_list
  SOURCES crystal_evidence.cpp frame_files.cpp frame_list.cpp header_conventions.cpp listed_experiments.cpp
          repeated_frames.cpp sweep_list.cpp
  PUBLIC ewald_observations PRIVATE ewald_spelling fmt::fmt)
ewald_library(ewald_cbf_output SOURCES cbf_output.cpp PUBLIC ewald_model ewald_output_file PRIVATE ewald_frames fmt::fmt)
ewald_library(ewald_nxmx_output SOURCES nxmx_fields.cpp nxmx_output.cpp PUBLIC ewald_hdf5 ewald_model
  PRIVATE ewald_frames fmt::fmt)
