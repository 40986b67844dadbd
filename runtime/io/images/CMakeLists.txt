ewald_library(ewald_frames
  SOURCES header_models.cpp image_file.cpp pixel_flags.cpp pixel_mask.cpp smv.cpp
          cbf/cbf.cpp cbf/cbflib.cpp cbf/img_cif.cpp cbf/pilatus_header.cpp
          nxmx/lz4_filters.cpp nxmx/nxmx.cpp nxmx/nxmx_geometry.cpp nxmx/nxmx_layout.cpp nxmx/nxmx_master.cpp
          nxmx/nxmx_scan.cpp nxmx/nxmx_source.cpp
  PUBLIC ewald_bragg ewald_hdf5
  PRIVATE ewald_compressed_file ewald_spelling fmt::fmt gemmi::headers PkgConfig::lz4 PkgConfig::md
          PkgConfig::xraylib PkgConfig::zstd ${CMAKE_DL_LIBS})
set_source_files_properties(cbf/cbflib.cpp PROPERTIES COMPILE_DEFINITIONS EWALD_CBFLIB="${EWALD_CBFLIB}")
# gemmi's parser takes long to compile.
set_source_files_properties(cbf/img_cif.cpp PROPERTIES COMPILE_OPTIONS -O1)
ewald_library(ewald_frame_list
  SOURCES crystal_evidence.cpp frame_files.cpp frame_list.cpp header_conventions.cpp listed_experiments.cpp
          repeated_frames.cpp sweep_list.cpp
  PUBLIC ewald_observations PRIVATE ewald_spelling fmt::fmt)
ewald_library(ewald_cbf_output SOURCES cbf/cbf_output.cpp PUBLIC ewald_model ewald_output_file
  PRIVATE ewald_frames ewald_spelling fmt::fmt)
ewald_library(ewald_nxmx_output SOURCES nxmx/nxmx_fields.cpp nxmx/nxmx_output.cpp PUBLIC ewald_hdf5 ewald_model
  PRIVATE ewald_frames fmt::fmt)
