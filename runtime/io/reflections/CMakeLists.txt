ewald_library(ewald_structure_factor_file SOURCES structure_factor_file.cpp
  PRIVATE ewald_compressed_file ewald_model ewald_spelling fmt::fmt gemmi::headers)
ewald_library(ewald_factor_files SOURCES factor_files.cpp
  PUBLIC ewald_density PRIVATE ewald_gemmi_writers fmt::fmt gemmi::headers)
ewald_library(ewald_observations
  SOURCES csv_input.cpp frame_csv.cpp hdf5_input.cpp merged_output.cpp mtz_batches.cpp mtz_output.cpp
          observation_file.cpp observation_input.cpp sweep_output.cpp xds_ascii.cpp ../crystfel/stream_output.cpp
          ../dials/dials_output.cpp ../dials/refl_input.cpp ../dials/refl_table.cpp ../dials/refl_writer.cpp
  PUBLIC ewald_expt ewald_frames
  PRIVATE ewald_compressed_file ewald_gemmi_writers ewald_spelling ewald_text_table fmt::fmt gemmi::headers
          msgpack::headers)
ewald_library(ewald_spot_input SOURCES spot_input.cpp PUBLIC ewald_bragg ewald_expt PRIVATE ewald_text_table fmt::fmt)
