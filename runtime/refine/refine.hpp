// The public header of refinement against pixels. See docs/refine.md.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/engine/ranks.hpp"
#include "runtime/model/experiment.hpp"
#include "runtime/refine/minimise.hpp"
#include "runtime/refine/reference.hpp"
#include "runtime/refine/settings.hpp"
#include "runtime/refine/shot_fit.hpp"

namespace ewald::refine {

/// A shot is one of a frame's crystals.
struct ShotFrame {
  bragg::Frame frame;
  std::size_t crystal = 0;
  std::optional<model::SpotModel> spot_model{};  // From a former refinement, to start from.
};

/// How far a refinement has come. One that is resumed from this ends as if it had never stopped.
struct Checkpoint {
  std::vector<ShotFit> fits;  // Of the first shots, each by itself.
  Search search;              // Of all shots together. Its point is empty until that has begun.
};

struct Step {
  std::string_view things;  // Such as "shots".
  std::size_t done, total;
  double target = NAN;
};

/// Every rank has the same.
struct Problem {
  const Reference& reference;
  Settings settings;
  std::size_t shots = 0;
  /// Called on the engine's cores, several at once. An InputError from it is that shot's damage.
  std::function<ShotFrame(std::size_t shot)> read;
  Checkpoint resumed{};

  /// These may be empty. The first is called on any thread of the shot's rank, the others on the first rank's own.
  std::function<void(std::size_t shot, const std::string& cause)> on_damage{};
  std::function<void(const Step&)> on_step{};
  std::function<void(const Checkpoint&)> on_checkpoint{};
};

/// Pixels are photons, row by row, and NaN if not trusted.
struct ExampleBox {
  model::Miller hkl;
  double d;
  int width, height;
  double read_noise;
  std::vector<double> observed, modelled;
};

/// Some shoeboxes of one shot, from the strongest to the weak.
struct ExampleShot {
  std::size_t shot;
  std::vector<ExampleBox> boxes;
};

/// Only the first rank's has content.
struct Outcome {
  std::vector<ShotFit> fits;
  std::vector<ExampleShot> examples;
  std::size_t evaluations = 0;  // Of one shot's likelihood and gradient.

  /// Of the fit over all shots, if there was one.
  std::optional<Verdict> verdict;
  std::vector<double>
      targets;  // Negative log-likelihoods, before each round since it began or was resumed and at last.
};

/// What an .expt file keeps of a fit with these settings.
model::SpotModel spot_model_of(const ShotFit& fit, const Settings& settings);

/// Each shot's scale, orientation, cell, widths and B factor, by itself. Memory holds only the shots under way.
/// These three functions wait, every rank calls them, and they throw InputError.
Outcome refine_shots(Engine& engine, const Problem& problem, Ranks& ranks = Ranks::alone());

struct GroupMove {
  Vec3 shift_mm;  // Along the first panel's fast axis, slow axis and normal (away from the crystal).
  Vec3 turn_deg;  // About the same, through the group's centre.
};

struct GeometryOutcome : Outcome {
  model::Detector detector;
  std::vector<GroupMove> moves;
};

/// Moves each group of panels as a whole, together with every shot's parameters. `detector` is that of all frames.
GeometryOutcome refine_geometry(Engine& engine, const Problem& problem, const model::Detector& detector,
                                const std::vector<std::vector<int>>& groups, Ranks& ranks = Ranks::alone());

struct RefinedIntensity {
  std::size_t row;  // Of the reference.
  double intensity;
  double hessian_sigma;  // From the likelihood's second derivative alone.
  double sigma;          // Widened by the shell's factors.
  int shots;
};

/// One shot's estimate of an intensity I with the Hessian H has the variance a² / H + (b I)².
struct ErrorShell {
  double d_max, d_min;
  double a, b;
};

struct AmplitudeOutcome : Outcome {
  std::vector<RefinedIntensity> intensities;  // Those that the shots determine, on the reference's scale.
  std::vector<ErrorShell> shells;
};

/// The intensity of each row of the reference, together with every shot's parameters.
AmplitudeOutcome refine_amplitudes(Engine& engine, const Problem& problem, Ranks& ranks = Ranks::alone());

}  // namespace ewald::refine
