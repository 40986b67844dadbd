// From a valid shot to what the kernels read.
#pragma once

#include <vector>

#include "codelets/core/cost.hpp"
#include "codelets/diffraction/pixels.hpp"
#include "runtime/diffraction/diffraction.hpp"
#include "runtime/diffraction/table_states.hpp"

namespace ewald::diffraction {

/// The crystal as the spot path takes it, at the spindle angle 0.
template <class S>
struct SpotCrystal {
  Matrix<S> reciprocal;  // q = reciprocal × h
  Matrix<S> peak_covariance, mosaic_covariance;
  S peak_volume;  // Λ integrated over q.
};

struct Plan {
  Settings settings{};
  Sampling sampling;
  Bundle beam, crystal;
  std::vector<PlacedPanel> panels;
  Cost cost_of_pixel, cost_of_bright_pixel;
  bool has_separate_peaks = false;               // Whether the conditions of segment_pool.cuh hold.
  double halo_stretch = 0;                       // As Settings::stretch, for the narrowest halo on the band path.
  std::vector<SpotCrystal<Dual>> spot_crystals;  // On the spot path, one for each pass.
};

Plan make_plan(const Shot& shot, const Request& request);

/// The scene in host memory, for as long as the plan and the shot live.
Scene host_scene(const Plan& plan, const Shot& shot);

/// The codelet's parameters for all of a shot's pixels. Each of `room_steps` quadruples the room for keyed terms.
Pixels::Params pixel_params(const Plan& plan, const Shot& shot, const Request& request, int room_steps);

// The parts of make_plan.

/// The checks of the beam, the crystal and the detector.
void validate_geometry(const Shot& shot);

/// Matrices that take a step in q, at the spindle angle 0, to one in v. For Shape::square, that is N δ.
struct PeakShapes {
  Mat3 bragg;
  std::vector<Mat3> haloes;
  Mat3 to_index;  // Takes it to one in δ.
};
PeakShapes peak_shapes(const Shot& shot, bool with_haloes);

/// Continuous, with opposite pairs of blocks that sample this Gaussian of rotation vectors evenly and have its
/// covariance.
Mosaic mosaic_of_covariance(const Shot& shot, const Mat3& covariance);

bool takes_spot_path(const Shot& shot, const Request& request);
/// Lists the spots and sets the costs. `scattering` bounds |d − i| on the detector. Throws InputError for too many.
void plan_spots(Plan& plan, const Shot& shot, double scattering);

bool states_sampling(const Shot& shot);
/// Throws InputError if the peaks need more than the limits allow.
Sampling choose_sampling(const Shot& shot);

PlacedPanel place_panel(const Panel& panel);
/// From the crystal to the panel's plane.
double distance_of(const PlacedPanel& panel);

/// Fills in the crystal's bundle and settings, and chooses the paths.
void plan_crystal(Plan& plan, const Shot& shot, const Request& request);
/// Groups the sources into bands no wider than `half_width` in 1/λ either way.
void plan_spectrum(Plan& plan, const Beam& beam, double half_width);
/// Fills in a source's other weights, from the first of its moments, its offset and its inverse wavelength.
void complete_weights(BandSource& source);
/// Lowers the cut as far as a bright pixel that it finds proves safe for the image.
void lower_cut(Plan& plan, const Shot& shot);
/// Once the cut is set, chooses the ways of finding the dark steps that pay, from a sample of the pixels.
void plan_screening(Plan& plan, const Shot& shot);
void set_cut(Settings& settings, double cut);
/// A bound on |d − i| for every ray and the beam's own direction, from that of the panels' corners.
double longest_scattering(const Plan& plan, double at_corners);
/// Once a Gaussian's cut is set, gives bands of many sources fewer nodes, and finds whether the peak counts as broad.
/// `scattering` is the largest |d − i| at a corner.
void plan_nodes(Plan& plan, double scattering);

inline Vector<double> to_vector(Vec3 a) { return {a.x, a.y, a.z}; }
inline Vec3 to_vec3(const Vector<double>& a) { return {a.x, a.y, a.z}; }
inline Matrix<double> to_matrix(const Mat3& a) {
  return {to_vector(a.row[0]), to_vector(a.row[1]), to_vector(a.row[2])};
}
inline Mat3 to_mat3(const Matrix<double>& a) { return from_rows(to_vec3(a.x), to_vec3(a.y), to_vec3(a.z)); }

}  // namespace ewald::diffraction
