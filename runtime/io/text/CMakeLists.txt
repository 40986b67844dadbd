ewald_library(ewald_spelling SOURCES spelling.cpp)
ewald_library(ewald_text_table SOURCES table_in_memory.cpp text_table.cpp
  PRIVATE ewald_compressed_file ewald_spelling fmt::fmt)
ewald_library(ewald_toml_table SOURCES toml_table.cpp
  PRIVATE ewald_compressed_file ewald_spelling ewald_text_table fmt::fmt tomlplusplus::tomlplusplus)
