ewald_library(ewald_live SOURCES live_job.cpp live_series.cpp live_status.cpp
  PUBLIC ewald_processing ewald_stream PRIVATE fmt::fmt nlohmann_json::nlohmann_json)
