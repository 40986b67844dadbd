#pragma once

#include <string>
#include <vector>

#include "drivers/cli/frame_options.hpp"
#include "runtime/workflow/integration.hpp"

namespace ewald::integrate {

/// The command line of ewald-integrate, as typed.
struct Options : cli::FrameOptions {
  /// Binds the options to this object.
  cli::Program program();
  /// These throw InputError.
  bragg::Settings settings() const;
  workflow::IntegrationSettings job(bool has_sweeps) const;
  /// Changes with whatever changes a frame's result: the options, and the names, sizes and times of the files.
  /// Version 0.1.0 knew no automatic masks, so its journals say nothing of them.
  std::uint64_t fingerprint(const std::vector<std::filesystem::path>& files, bool is_of_first_release = false) const;

  std::string cell, space_group, mode = "gaussian", radii, d_min, spot_probability;
  int max_crystals = 3;
  bool overlap = false, radial_background = false, no_auto_mask = false;
  bool refine_detector = false, no_refine_detector = false;
  bool resume = false;
  std::string axis, mosaicity;
  bool flux = false, predict_only = false;
  std::string partials, observations, csv, spots, expt, refl, html, stream_file;
};

}  // namespace ewald::integrate
