// A serial experiment or a rotation sweep, and the answer that it should find. Names and units are those of the file's
// keys.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "runtime/density/density.hpp"
#include "runtime/diffraction/diffraction.hpp"

namespace ewald::pipeline {

/// A `spread` is a standard deviation over the mean, from shot to shot.
struct Experiment {
  int frames = 500;
  int seed = 1;
  double d_min = 2;
  bool anomalous = false;
  bool solvent = false;

  struct Crystals {
    double size_um = 1;
    double size_spread = 0.1;
    double domain_size = 350;
    double mosaic_spread_deg = 0.05;
    int mosaic_blocks = 4;
  } crystals;

  struct Beam {
    double energy_ev = 12000;
    double energy_spread = 5e-4;
    double bandwidth = 1e-3;  // Within a shot, r.m.s.
    int energies = 7;
    double divergence_mrad = 0;  // r.m.s., each way.
    double fluence_per_um2 = 1e10;
    double flux_spread = 0.5;
  } beam;

  /// Photons in a pixel at normal incidence and the mean flux, before polarisation.
  struct Background {
    double air_photons = 0.5;
    double solvent_photons = 1;  // On top of its ring.
  } background;

  struct Detector {
    double distance_mm = 65;
    double pixel_size_mm = 0.1;
    int width = 768, height = 768;
    int module_width = 0, module_height = 0;  // 0 for no gaps that way.
    int gap_px = 0;
    double beam_stop_mm = 1;  // Its radius.
    double sensor_thickness_mm = 0.32;
    int oversample = 0;  // 0 for as many as the peaks need.
    double read_noise_photons = 0;
    int saturation_photons = 10000;
    double point_spread_um = 0;
  } detector;

  /// One crystal that turns, in the place of a new one for each shot. Only the flux then varies at random.
  struct Sweep {
    double step_deg = 0;  // 0 for stills.
    double start_deg = 0;
    Vec3 axis{1, 0, 0};
    double volume_swing = 0;  // The amplitude, over the mean, of the volume in the beam. Its period is half a turn.
  } sweep;

  /// What makes a real experiment hard. Processing is told none of it. An `error` is that of the frames' header or of
  /// the cell that processing is given, relative unless it has a unit.
  struct Defects {
    double ice_ring_photons = 0;  // In a pixel on top of the strongest ring.
    int ice_spots = 0;            // On each frame's rings.
    double shadow_radius_mm = 0, arm_width_mm = 0;
    int hot_pixels = 0;
    double beam_centre_error_fast_px = 0, beam_centre_error_slow_px = 0;
    double distance_error = 0, wavelength_error = 0, cell_error = 0;
    double cell_spread = 0;
    int further_lattices = 0;
    double further_volume = 0.5;  // Of each, over the first's.
    double decay_b = 0;           // Å², by the end of the sweep.
    double absorption = 0;
    int first_dark_frame = 0, last_dark_frame = 0;  // From 1.
    double spot_elongation = 1;
    double halo_share = 0;
    double slip_deg = 0;
    int first_slip_frame = 1, last_slip_frame = 1;

    bool operator==(const Defects&) const = default;
  } defects;

  bool has_defects() const { return defects != Defects{}; }
  bool is_sweep() const { return sweep.step_deg != 0; }
  /// Throws InputError, naming the key.
  void validate() const;
};

struct Truth {
  density::Structure structure;
  density::Settings settings;
  density::StructureFactors factors;

  double intensity(std::size_t row, bool of_mate) const {
    return std::norm(of_mate && !factors.minus.empty() ? factors.minus[row] : factors.plus[row]);
  }
  double mean_intensity(std::size_t row) const { return (intensity(row, false) + intensity(row, true)) / 2; }
  /// The intensities, for a table of the diffraction model.
  std::pair<diffraction::ReflectionList, diffraction::ReflectionValues> reflections() const;
};

/// The structure factors that the experiment sees. Waits for them. Throws InputError.
Truth truth_of(Engine& engine, density::Structure structure, const Experiment& experiment);
Truth truth_of(Engine& engine, density::Structure structure, const density::Settings& settings);

}  // namespace ewald::pipeline
