ewald_library(ewald_rank_stream SOURCES rank_stream.cpp PUBLIC ewald_journal)
ewald_library(ewald_integration SOURCES frame_series.cpp frame_survey.cpp geometry_findings.cpp integration.cpp
  PUBLIC ewald_frame_list ewald_rank_stream PRIVATE fmt::fmt)
ewald_library(ewald_simulated_experiment SOURCES simulated_experiment.cpp
  PUBLIC ewald_output_file ewald_pipeline PRIVATE ewald_integration ewald_merging ewald_nxmx_output ewald_rank_stream)

ewald_add_folders(.)
ewald_library(ewald_processing SOURCES example_frame.cpp lattice_finding.cpp processing.cpp still_cell.cpp
  PUBLIC ewald_integration ewald_merging PRIVATE fmt::fmt)
