#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "drivers/cli/frame_options.hpp"
#include "runtime/workflow/refinement/inputs.hpp"

namespace ewald::refine {

/// The command line of ewald-refine, as typed. Every function but the first throws InputError.
struct Options : cli::FrameOptions {
  /// Binds the options to this object.
  cli::Program program();
  /// Also refuses options that belong to another command.
  Command command(const std::vector<std::string>& arguments) const;
  /// Without the spectrum.
  Settings settings(Command command) const;
  ReferenceFile reference_file() const;
  std::vector<std::vector<int>> panel_groups(int panels) const;
  double checkpoint_seconds() const;
  /// Changes with whatever changes the result.
  std::uint64_t fingerprint(Command command, const std::vector<std::filesystem::path>& files) const;

  std::string reference, columns, spectrum, d_min, d_max;
  std::string box_size, oversample, sensor_layers, mosaic_blocks, energies, read_noise;
  std::string domain_size, mosaic_spread, bandwidth, divergence, cell;
  std::vector<std::string> fixed, restrained;
  std::string max_evaluations, free, groups, checkpoint_every;
  bool anomalous = false, resume = false, no_auto_mask = false;
  std::string output, expt, csv, reflections, html;
};

}  // namespace ewald::refine
