#include <algorithm>
#include <utility>

#include "codelets/bragg/index/index_search.hpp"
#include "runtime/bragg/geometry/header_search.hpp"
#include "runtime/bragg/geometry/scan_search.hpp"
#include "runtime/bragg/geometry/slip.hpp"
#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/index/crystal_search.hpp"
#include "runtime/bragg/index/sweep_lattice.hpp"
#include "runtime/bragg/spots/chains.hpp"

namespace ewald::bragg {
namespace {

constexpr std::size_t max_refined_chains = 6000, max_chains_of_trial = 400, min_chains_for_detector = 100;
constexpr double scan_interval_deg = 30;
/// What a lattice needs to be accepted.
constexpr double min_inlier_share = 0.2, max_rms_distance = 2;

/// A thin wedge hardly tells the distance from the cell, so both are restrained more than on stills.
constexpr Freedom shift_in_sweep{1, 100}, angle_in_sweep{0.01, 0.2}, strain_in_sweep{0.01, 0.15};

/// A wedge up to this range is indexed about any axis, so only the angles of its spots tell the right one.
constexpr double max_thin_wedge_deg = 10;
constexpr Freedom unknown_axis{0.5, 1.5};
/// In radians. The Lorentz factors hardly notice an axis that is off by the first.
constexpr double min_axis_change = 2 * degree, max_axis_sigma = 5 * degree;
constexpr double min_z_score = 3;
/// Of quality_of. Below the first the axis may be wrong, and below the second the crystal may have slipped.
constexpr double min_quality_of_axis = 0.5, min_quality_at_rest = 0.8;

std::vector<Chain> sample_of(std::span<const Chain> chains, std::size_t max_count) {
  std::vector<Chain> sample;
  for (std::size_t i = 0; i < chains.size(); i += chains.size() / max_count + 1) sample.push_back(chains[i]);
  return sample;
}

GeometrySettings freedoms(bool frees_detector, double interval_deg = 0) {
  const Freedom shift = frees_detector ? shift_in_sweep : Freedom{},
                angle = frees_detector ? angle_in_sweep : Freedom{};
  return {.detector_shift = shift,
          .distance = shift,
          .detector_tilt = angle,
          .detector_twist = angle,
          .beam_tilt = angle,
          .orientation = angle_in_sweep,
          .cell = strain_in_sweep,
          .scan_interval_deg = interval_deg};
}

SweepFit summary_of(const GeometryFit& fit) {
  return {static_cast<int>(std::ranges::count_if(fit.spots, &SpotResidual::is_usable)), fit.inliers, fit.rms_distance};
}

/// From 0 to 1. Its scales are fixed, so that it can tell one axis from another.
double quality_of(const GeometryFit& fit) {
  const double frames = std::max(0.5, 0.05 / std::abs(fit.experiments[0].sweep.step));
  double sum = 0;
  for (const SpotResidual& spot : fit.spots) {
    const Vec3 scaled{spot.residual.x, spot.residual.y, spot.residual.z / frames};
    sum += std::exp(-0.5 * dot(scaled, scaled));
  }
  return sum / summary_of(fit).chains;
}

bool is_accepted(const GeometryFit& fit, const KnownCell& known) {
  const model::UnitCell cell = fit.experiments[0].crystal.value_or(model::Crystal{}).cell();
  return fit.has_converged() && fit.inliers >= least_spots_of_hit &&
         is_significant(fit.crystals[0].log_odds, fit.inliers) &&
         fit.inliers >= min_inlier_share * summary_of(fit).chains && fit.rms_distance <= max_rms_distance &&
         std::max({std::abs(cell.a / known.cell.a - 1), std::abs(cell.b / known.cell.b - 1),
                   std::abs(cell.c / known.cell.c - 1)}) <= known.length_tolerance;
}

bool fits_better(const GeometryFit& fit, const GeometryFit& other) {
  constexpr double scatter_of_quality = 0.2;  // Of one spot, between two fits.
  return quality_of(fit) > quality_of(other) + min_z_score * scatter_of_quality / std::sqrt(fit.inliers);
}

class SweepIndexer {
 public:
  SweepIndexer(Engine& engine, const SweepSettings& settings, const KnownCell& known, const model::Experiment& header,
               std::span<const Chain> chains)
      : engine_(engine),
        settings_(settings),
        known_(known),
        header_(header),
        axes_(settings.likely_axes.empty() ? std::vector{header.sweep.axis} : settings.likely_axes),
        chains_(chains),
        spots_(centroids_of(engine, header.sweep, sample_of(chains, max_refined_chains))),
        trial_spots_(centroids_of(engine, header.sweep, sample_of(chains, max_chains_of_trial))),
        at_rest_(freedoms(settings.refines_geometry && chains.size() >= min_chains_for_detector)) {
    header_.drift = {};
    if (at_rest_.distance.sigma > 0)
      known_.length_tolerance = std::max(known.length_tolerance, length_tolerance_of_search);
    if (header.sweep.frames == 1) axes_.resize(1);  // All its spots have one angle.
  }

  std::optional<SweepFit> run(model::Experiment& experiment) {
    best_ = choose_axis({{}, known_.cell});
    correct_scan();
    if (at_rest_.distance.sigma > 0) correct_header();
    if (shift_ != Vec3{}) correct_scan();
    if (!best_) return {};
    if (is_coincidence(best_->fit)) return {};
    check_axis(*best_);
    GeometryFit fit = best_->fit;
    if (range() > scan_interval_deg) {
      GeometryFit varying = refine_geometry(fit.experiments, spots_, freedoms(false, scan_interval_deg));
      if (varying.has_converged()) fit = std::move(varying);
    }
    const bool slips = follow_slip(fit);
    experiment = fit.experiments[0];
    SweepFit summary = summary_of(fit);
    summary.is_axis_assumed = is_axis_assumed_ && !settings_.likely_axes.empty();
    summary.is_axis_refined = is_axis_refined_;
    summary.slips = slips;
    if (slips) summary.unfit_frames = unfit_frames(experiment);
    summary.other_crystals = find_other_crystals(fit);
    return summary;
  }

 private:
  double range() const { return std::abs(header_.sweep.step) * header_.sweep.frames; }

  /// Only a lattice for which the header had to be corrected is in doubt.
  bool is_coincidence(const GeometryFit& fit) const {
    if (shift_ == Vec3{}) return false;
    const double volume = determinant(to_target(known_).primitive), share = 1.0 * fit.inliers / summary_of(fit).chains;
    return has_better_lattice(engine_, {about(fit.experiments[0].sweep.axis), {chains_.begin(), chains_.end()}}, volume,
                              share);
  }

  model::Experiment about(Vec3 axis) const {
    model::Experiment experiment = header_;
    experiment.sweep.axis = axis;
    return experiment;
  }

  model::Crystal search_crystal(const model::Experiment& experiment, const model::UnitCell& cell,
                                std::span<const Chain> chains) const {
    return bragg::search_crystal(engine_, experiment, {cell, known_.space_group}, chains);
  }

  std::optional<IndexingOutcome> attempt(Vec3 axis, const IndexingStart& start,
                                         const model::ReflectionTable& spots) const {
    const DetectorMove move{{}, start.shift};
    model::Experiment trial = about(axis);
    trial.detector = std::make_shared<const model::Detector>(move.apply(*trial.detector));
    trial.crystal = search_crystal(trial, start.cell, chains_);
    GeometryFit fit = refine_geometry({&trial, 1}, spots, at_rest_);
    if (!is_accepted(fit, known_)) return {};
    const DetectorMove whole = fit.move.after(move);
    return IndexingOutcome{std::move(fit), whole, {0}};
  }

  /// An axis replaces a likelier one only if it fits significantly better.
  std::optional<IndexingOutcome> choose_axis(const IndexingStart& start) const {
    std::optional<IndexingOutcome> best;
    for (const Vec3& axis : axes_) {
      std::optional<IndexingOutcome> outcome = attempt(axis, start, spots_);
      if (!outcome) continue;
      if (!best || fits_better(outcome->fit, best->fit)) best = std::move(outcome);
      if (range() > max_thin_wedge_deg && quality_of(best->fit) > min_quality_of_axis) break;
    }
    return best;
  }

  void take_if_better(const IndexingStart& start) {
    constexpr double min_gain = 1.02;  // Less is the same solution, found again.
    std::optional<IndexingOutcome> outcome = choose_axis(start);
    if (!outcome || (best_ && outcome->log_odds() < min_gain * best_->log_odds())) return;
    best_ = std::move(outcome);
    shift_ = start.shift;
  }

  HeaderSearch search_about(Vec3 axis) const {
    const Pattern pattern{about(axis), {chains_.begin(), chains_.end()}};
    return {engine_, known_, {&pattern, 1}};
  }

  /// About a wrong axis or with a wrong step, a stretch of the sweep still fits.
  void correct_scan() {
    if (best_ && quality_of(best_->fit) > min_quality_at_rest) return;
    model::Experiment given = about(best_ ? best_->fit.experiments[0].sweep.axis : axes_[0]);
    given.detector = std::make_shared<const model::Detector>(DetectorMove{{}, shift_}.apply(*given.detector));
    for (const model::Sweep& scan : find_other_scans(engine_, known_, given, chains_)) {
      const double step = std::exchange(header_.sweep.step, scan.step);
      std::optional<IndexingOutcome> outcome = attempt(scan.axis, {shift_, known_.cell}, spots_);
      if (!outcome || (best_ && !fits_better(outcome->fit, best_->fit))) {
        header_.sweep.step = step;
        continue;
      }
      best_ = std::move(outcome);
      is_axis_refined_ = is_axis_refined_ || std::ranges::count(axes_, scan.axis) == 0;
      axes_ = {scan.axis};
    }
  }

  void correct_header() {
    const HeaderSearch judge = search_about(axes_[0]);
    for (const Vec3& axis : axes_) {
      if (judge.is_convincing(best_)) break;
      const std::optional<IndexingOutcome> found =
          search_about(axis).search([&](const IndexingStart& start) { return attempt(axis, start, trial_spots_); });
      if (found) take_if_better(judge.start_of(*found));
    }
    if (!best_) return;
    const Vec3 axis = best_->fit.experiments[0].sweep.axis;
    const std::optional<IndexingStart> better = judge.find_better_origin(
        *best_, [&](const IndexingStart& start) { return attempt(axis, start, trial_spots_); });
    if (better) take_if_better(*better);
    if (!judge.is_credible(*best_)) best_.reset();
  }

  /// A short sweep is indexed in part even if it turns the other way than its header says.
  void check_axis(IndexingOutcome& outcome) {
    if (!settings_.likely_axes.empty()) {
      if (range() <= max_thin_wedge_deg) refine_axis(outcome);
      return;
    }
    if (header_.sweep.frames == 1 || range() > scan_interval_deg || quality_of(outcome.fit) > min_quality_of_axis)
      return;
    std::optional<IndexingOutcome> opposite = attempt(Vec3{} - axes_[0], {shift_, known_.cell}, spots_);
    if (opposite && fits_better(opposite->fit, outcome.fit)) {
      outcome = std::move(*opposite);
      is_axis_refined_ = true;
    }
    if (range() <= max_thin_wedge_deg) refine_axis(outcome);
  }

  /// Whether no stretch of the scan has markedly fewer inliers than the whole. The spots are in the order of the
  /// frames.
  static bool fits_throughout(const GeometryFit& fit) {
    constexpr int spots_in_stretch = 200;
    constexpr double min_relative_share = 0.85;
    const double min_inliers = min_relative_share * spots_in_stretch * fit.inliers / summary_of(fit).chains;
    int usable = 0, inliers = 0;
    for (const SpotResidual& spot : fit.spots) {
      if (!spot.is_usable) continue;
      inliers += spot.is_inlier ? 1 : 0;
      if (++usable % spots_in_stretch == 0 && std::exchange(inliers, 0) < min_inliers) return false;
    }
    return true;
  }

  /// Lets the crystal vary between close points of the scan, if that explains the spots much better.
  bool follow_slip(GeometryFit& fit) const {
    constexpr double min_interval_deg = 2, min_chains_in_interval = 100, min_gain_per_inlier = 0.3;
    const double interval = std::max(min_interval_deg, range() * min_chains_in_interval / summary_of(fit).chains);
    if (2 * interval > std::min(range(), scan_interval_deg)) return false;
    if (quality_of(fit) > min_quality_at_rest && fits_throughout(fit)) return false;
    // The detector and the cell have taken up a part of the slip.
    GeometrySettings with_detector = freedoms(at_rest_.distance.sigma > 0, interval);
    with_detector.has_common_cell = true;
    GeometryFit varying = refine_geometry(fit.experiments, spots_, with_detector);
    if (!varying.has_converged() ||
        varying.crystals[0].log_odds < fit.crystals[0].log_odds + min_gain_per_inlier * fit.inliers)
      return false;
    fit = std::move(varying);
    fit.experiments[0] = about_steady_axis(fit.experiments[0]);
    return true;
  }

  /// Among the chains that the fit leaves, in its geometry.
  std::vector<model::Crystal> find_other_crystals(GeometryFit fit) const {
    constexpr double min_share_left = 0.1, min_chains_left = 30;
    const model::Crystal first = fit.experiments[0].crystal.value_or(model::Crystal{});
    const Mat3 first_primitive = inverse(to_target(known_).to_conventional) * first.axes;
    const double min_left = std::max(min_share_left * summary_of(fit).chains, min_chains_left);
    std::vector<Chain> left = sample_of(chains_, max_refined_chains);
    std::vector<model::Crystal> others;
    while (std::ssize(others) + 1 < known_.most_crystals) {
      for (std::size_t i = 0; const Chain& chain : std::exchange(left, {})) {
        const SpotResidual& spot = fit.spots[i++];
        if (spot.is_usable && !spot.is_inlier) left.push_back(chain);
      }
      if (left.size() < min_left) break;
      model::Experiment trial = fit.experiments[0];
      trial.drift = {};
      trial.crystal = search_crystal(trial, first.cell(), left);
      if (is_same_lattice(first_primitive, inverse(to_target(known_).to_conventional) * trial.crystal->axes)) break;
      fit = refine_geometry({&trial, 1}, centroids_of(engine_, trial.sweep, left), freedoms(false));
      if (!is_accepted(fit, known_)) break;
      others.push_back(fit.experiments[0].crystal.value_or(first));
    }
    return others;
  }

  /// Frees the axis of a thin wedge, and keeps the result if it is significantly another.
  void refine_axis(IndexingOutcome& outcome) {
    constexpr int max_rounds = 4;  // Each chooses and weighs the spots by the axis that it starts from.
    GeometrySettings settings = freedoms(false);
    settings.axis = unknown_axis;
    std::vector<model::Experiment> experiments = outcome.fit.experiments;
    const Vec3 likely = experiments[0].sweep.axis;
    double sigma = HUGE_VAL;
    for (int round = 0; round < max_rounds && header_.sweep.frames > 1; ++round) {
      const GeometryFit fit = refine_geometry(experiments, round == 0 ? trial_spots_ : spots_, settings);
      if (!fit.has_converged()) break;
      experiments = fit.experiments;
      sigma = fit.shared.back().sigma;  // About the beam.
      if (std::abs(fit.shared.back().change) < min_axis_change) break;
    }
    is_axis_assumed_ = sigma > max_axis_sigma;
    const Vec3 beam = header_.beam.direction, found = experiments[0].sweep.axis;
    const auto across_beam = [&](Vec3 axis) {  // With the slant that it had.
      const double slant = dot(likely, beam);
      return slant * beam + std::sqrt(1 - slant * slant) * unit(axis - dot(axis, beam) * beam);
    };
    if (is_axis_assumed_ || length(across_beam(found) - likely) < std::max(min_axis_change, min_z_score * sigma))
      return;
    // The detector had twisted to take up a part of the error.
    const Vec3 axis = across_beam(transposed(outcome.move.turn) * found);
    std::optional<IndexingOutcome> refined = attempt(axis, {shift_, known_.cell}, spots_);
    if (!refined || quality_of(refined->fit) <= quality_of(outcome.fit)) return;
    outcome = std::move(*refined);
    is_axis_refined_ = true;
  }

  Engine& engine_;
  const SweepSettings& settings_;
  KnownCell known_;
  model::Experiment header_;
  std::vector<Vec3> axes_;
  std::span<const Chain> chains_;
  model::ReflectionTable spots_, trial_spots_;
  GeometrySettings at_rest_;

  std::optional<IndexingOutcome> best_;
  Vec3 shift_;  // Of the detector that it started from.
  bool is_axis_assumed_ = false, is_axis_refined_ = false;
};

}  // namespace

std::optional<SweepFit> index_sweep(Engine& engine, const SweepSettings& settings, model::Experiment& experiment,
                                    std::span<const Chain> chains) {
  if (!settings.known_cell) throw InputError("indexing needs a cell and a space group");
  if (chains.size() < least_spots_of_hit) return {};
  return SweepIndexer(engine, settings, *settings.known_cell, experiment, chains).run(experiment);
}

}  // namespace ewald::bragg
