ewald_library(ewald_compressed_file SOURCES compressed_file.cpp PRIVATE ZLIB::ZLIB BZip2::BZip2)
ewald_library(ewald_expt SOURCES expt.cpp PUBLIC ewald_model PRIVATE ewald_compressed_file nlohmann_json::nlohmann_json)
