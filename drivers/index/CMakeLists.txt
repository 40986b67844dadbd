ewald_executable(ewald-index SOURCES main.cpp PRIVATE ewald_cli ewald_spot_input fmt::fmt)
