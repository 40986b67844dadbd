#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/bragg/bragg.hpp"
#include "runtime/diffraction/diffraction.hpp"

namespace ewald::refine {

inline constexpr int max_box_edge = 99;

/// What can be held or restrained.
enum class Part : std::uint8_t {
  scale,
  orientation,
  cell,
  domain,
  mosaic,
  bandwidth,
  // A group of panels moves in its plane, along its normal, about its normal, and about its two edges.
  shift,
  distance,
  twist,
  tilt,
  // Only the Gaussian model has these. A shape is the anisotropy, which is also held if its size is.
  domain_shape,
  mosaic_shape,
  divergence,
  b_factor
};

/// Standard deviations about the starting values, or for a shape about isotropy: degrees for turns, mm for shifts, Å²
/// for B, and otherwise relative (for a cell's angles, to a radian). 0 holds a part fixed. The defaults only steady
/// what the pixels do not determine.
struct Restraints {
  std::array<double, 14> sigmas{3, 1, 0.02, 1, 1, 1, 2, 2, 2, 2, 0.5, 0.5, 0.2, 20};

  double& operator[](Part part) { return sigmas.at(static_cast<std::size_t>(part)); }
  double operator[](Part part) const { return sigmas.at(static_cast<std::size_t>(part)); }
};

struct Settings {
  int box_size = 0;  // Pixels along a shoebox's edge. 0 follows the width of the peaks.

  /// Any of these five chooses the sampled model, which sums round peaks over subpixels, layers, blocks and lines.
  /// Without them each spot is one anisotropic Gaussian, in closed form.
  int oversample = 0;  // 0 follows the width of the peaks.
  std::optional<int> sensor_layers, mosaic_blocks;
  std::optional<int> energies;  // The lines of a Gaussian spectrum.
  /// In the place of that. It is scaled to each shot's mean wavelength, and its width is not refined.
  std::vector<diffraction::Source> spectrum;

  /// Starting values for every shot, by default its own.
  std::optional<double> domain_size, mosaic_spread_deg;
  std::optional<double> bandwidth;  // Relative, r.m.s.
  /// R.m.s., along the electric field and across it. Without it, the domains' shape stands for the divergence too.
  std::optional<std::array<double, 2>> divergence_mrad;
  std::optional<model::UnitCell> cell;  // What the cell's restraint pulls towards, if not the shot's start.
  Restraints restraints;

  std::optional<double> read_noise;  // Photons, r.m.s. By default from the scatter of each shot's background.
  bragg::Masks masks;

  int most_evaluations = 300;  // Of one shot's likelihood, and again of all shots' together.
  double free_share = 0;       // Of the shoeboxes, which refine_shots leaves out of the fit.
  bool assesses = false;       // Whether refine_shots fills in each Assessment.
  int example_shots = 0;       // Whose shoeboxes the outcome shows.

  bool is_sampled() const { return oversample > 0 || sensor_layers || mosaic_blocks || energies || !spectrum.empty(); }
  /// What the sampled model sums.
  int layer_count() const { return sensor_layers.value_or(1); }
  int block_count() const { return mosaic_blocks.value_or(12); }
  int line_count() const { return energies.value_or(7); }

  /// Throws InputError.
  void validate() const;
};

}  // namespace ewald::refine
