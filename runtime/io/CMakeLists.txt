# Many small libraries, so that a program links only the formats that it uses.
ewald_library(ewald_compressed_file SOURCES compressed_file.cpp PRIVATE ZLIB::ZLIB BZip2::BZip2)
ewald_library(ewald_output_file SOURCES abandoned_drafts.cpp file_kind.cpp output_file.cpp
  PRIVATE ewald_spelling fmt::fmt)
ewald_library(ewald_gemmi_writers SOURCES gemmi_writers.cpp PRIVATE gemmi::headers)
ewald_library(ewald_hdf5 SOURCES hdf5.cpp hdf5_chunks.cpp PUBLIC ewald::hdf5 ewald_output_file
  PRIVATE fmt::fmt ZLIB::ZLIB)
ewald_library(ewald_png SOURCES png.cpp PUBLIC ewald_output_file PRIVATE PNG::PNG)

ewald_add_folders(.)
