// What a file is, by its content and by its name. It needs none of the formats' libraries.
#pragma once

#include <filesystem>
#include <string_view>

namespace ewald {

/// All but the first four are Ewald's outputs.
enum class FileKind {
  unknown,  // Of an output: its writer does not say in advance.
  empty,
  frames,  // Or any HDF5 file of another program, since it may hold frames.
  state,   // Of an output: a program's own working file, which replaces whatever has its name.
  simulated_frames,
  simulated_cbf,
  simulated_shot,
  observations,
  checkpoint,
  grid_input,
  grid_output,
  grid_dump,
  experiments,
  refl,
  merged_mtz,
  unmerged_mtz,
  calculated_mtz,
  map,
  spots_csv,
  reflections_csv,
  merged_csv,
  shells_csv,
  scales_csv,
  shots_csv,
  factors_csv,
  timings_csv,
  report,
  picture,
  graph,
  statistics,
  trace,
  settings,
  node,
  summary,
  xds_ascii,
  crystfel_stream,
};

/// `empty` also if there is no such file, and `unknown` for whatever else Ewald did not write.
FileKind kind_of(const std::filesystem::path& file);

/// As in "a table of spots".
std::string_view description_of(FileKind kind);

/// Whether the name's extension is that of a format which is not this kind's.
bool names_other_format(const std::filesystem::path& name, FileKind kind);

}  // namespace ewald
