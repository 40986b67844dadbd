// The files that a user names, each once.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/io/compressed_file.hpp"
#include "runtime/io/images/nxmx/nxmx.hpp"

namespace ewald::io {

/// All that is needed of a master once it is closed. What is wrong with its geometry or its scan is kept for whoever
/// needs that, since an experiment list or an option may stand in for it.
struct MasterContents {
  MasterContents(const NxmxMaster& master, const GeometryOverrides& overrides);

  NxmxFrames frames;
  std::optional<NxmxGeometry> geometry;
  std::vector<HeaderScan> scans;
  std::string geometry_error, scan_error;
  std::vector<model::Panel> module_layout;
  bool states_least_value;
  /// A saved stream says from how many of its first frames its masks and a sweep's lattice were found.
  std::optional<std::size_t> sampled_frames;
};

struct FrameFile {
  /// Throws InputError.
  FrameFile(std::filesystem::path name, const GeometryOverrides& overrides);

  /// An aborted collection counts one frame more than it holds. Reading that one reports the early end.
  std::size_t frames() const {
    return master ? master->frames.size() + (master->frames.early_end().empty() ? 0 : 1) : 1;
  }
  /// A position in a master from 1; otherwise the number that ends the name, or -1.
  std::int64_t number_of(std::size_t index) const;
  /// Empty if they cannot be read.
  std::vector<std::int32_t> pixels(std::size_t index) const;
  /// Nothing if the header does not give it.
  std::optional<HeaderGeometry> header_geometry(std::size_t index, const GeometryOverrides& overrides) const;

  std::filesystem::path path;
  std::shared_ptr<MasterContents> master;
  /// A master is a series of its own, and so are images whose names differ only in the number. They count from 0.
  std::size_t series = 0;
};

/// A folder stands for its images. Left out are files that were named before, and the data files of masters.
std::vector<FrameFile> open_frame_files(const std::vector<std::filesystem::path>& names,
                                        const GeometryOverrides& overrides, std::vector<std::string>& notes);

}  // namespace ewald::io
