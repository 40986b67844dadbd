#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drivers/cli/driver.hpp"
#include "drivers/integrate/frame_list.hpp"
#include "runtime/bragg/frame.hpp"

namespace ewald::integrate {

/// The command line of ewald-integrate, as typed.
struct Options {
  /// Binds the options to this object.
  cli::Program program();
  /// These throw InputError.
  bragg::Settings settings() const;
  FrameList::Options input() const;
  bool refines_detector() const;
  std::optional<Vec3> sweep_axis() const;
  std::optional<double> fixed_mosaicity() const;
  /// Changes with whatever changes a frame's result: the options, and the names, sizes and times of the files.
  std::uint64_t fingerprint(const std::vector<std::filesystem::path>& files) const;

  std::string experiment, cell, space_group, mode = "gaussian", radii, d_min, spot_probability, gain, trusted_range;
  int max_crystals = 3;
  bool overlap = false, radial_background = false, check_md5 = false;
  bool refine_detector = false, no_refine_detector = false;
  std::vector<std::string> masked_rectangles, masked_discs, masked_pixels, masked_rings;
  bool mask_ice = false, resume = false;
  std::string axis, mosaicity;
  bool flux = false, predict_only = false, stills = false;
  std::string partials, observations, csv, spots, expt, refl, html;
};

}  // namespace ewald::integrate
