// The differences between spots do not depend on the beam's direction, so they give a lattice first. Its phases then
// give the origin, as in Sauter et al., J. Appl. Cryst. 37, 399 (2004).
#include "runtime/bragg/geometry/header_search.hpp"

#include <algorithm>
#include <complex>
#include <utility>

#include "codelets/bragg/index/index_search.hpp"
#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/spots/chains.hpp"
#include "runtime/engine/item.hpp"
#include "runtime/model/median.hpp"

namespace ewald::bragg {
namespace {

constexpr double min_convincing_share = 0.6;  // Of the spots.
constexpr double min_log_odds_per_inlier_of_correction = 2.5;
constexpr double usual_shift_px = 3, usual_scale_error = 0.015;  // Of a header that needs no correction.
constexpr double max_shift_px = 33;
/// Differences bear an error of half this step in the distance. Three steps cover it and the cell's together.
constexpr double distance_step = 0.04;
constexpr int distance_steps = 3;
/// A shift that subtends more than this, in radians, distorts the differences, so the search begins from several.
constexpr double max_undistorted_shift = 0.025;
constexpr std::size_t spots_of_still = 128, spots_of_sweep = 512, spots_for_origin = 64;
constexpr double max_difference_in_cells = 10;  // Of the reciprocal lattice.
constexpr double max_angle_of_pair = 3 * degree;
constexpr std::size_t tried_proposals = 5, tried_origins = 4;
constexpr double min_rival_height = 0.6;                   // Of the peak at the present origin.
constexpr double min_gain = 10, min_relative_gain = 0.02;  // In log odds, for another origin.

ChainGeometry geometry_of(const model::Experiment& experiment, Vec3 shift = {}) {
  return {experiment.beam, DetectorMove{{}, shift}.apply(*experiment.detector),
          experiment.is_sweep() ? experiment.sweep : model::Sweep{}};
}

double inlier_share(const GeometryFit& fit) {
  return 1.0 * fit.inliers / std::ranges::count_if(fit.spots, &SpotResidual::is_usable);
}

/// Short ones, which an error of scale changes least, between spots that the crystal showed at about one angle.
std::vector<Vec3> differences_of(const ChainGeometry& geometry, std::span<const Chain> spots,
                                 const IndexTarget& target) {
  std::vector<Vec3> q, all;
  for (const Chain& spot : spots) q.push_back(geometry.map(spot).q);
  for (std::size_t i = 0; i < spots.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (std::abs((spots[i].z - spots[j].z) * geometry.sweep.step) <= max_angle_of_pair) all.push_back(q[i] - q[j]);
    }
  }
  const auto squared = [](Vec3 v) { return dot(v, v); };
  const double limit = max_difference_in_cells / std::cbrt(determinant(target.primitive));
  const auto is_long = [&](Vec3 v) { return squared(v) >= limit * limit; };
  if (std::ssize(all) - std::ranges::count_if(all, is_long) >= Index::search_spots) std::erase_if(all, is_long);
  std::ranges::stable_sort(all, {}, squared);
  const std::size_t within = std::ranges::lower_bound(all, limit * limit, {}, squared) - all.begin();
  std::vector<Vec3> sample(std::min<std::size_t>(all.size(), Index::search_spots));
  for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = all[i * std::max(within, sample.size()) / sample.size()];
  return sample;
}

/// Turns and strains the cell onto the vectors that it nearly indexes.
Pose fit_pose(const IndexTarget& target, const Mat3& turn, std::span<const Vec3> vectors) {
  constexpr double usual_strain = 0.03, usual_miss = 0.1;  // The second in cells.
  const double sigma = usual_miss / std::cbrt(determinant(target.primitive));
  Pose pose{turn, inverse(target.primitive)};
  for (const double tolerance : {0.3, 0.3, 0.25, 0.2, 0.2}) {
    NormalEquations<9> equations;
    const Mat3 axes = pose.axes();
    for (const Vec3& vector : vectors) {
      Vec3 hkl;
      if (!assign_indices(axes, vector, tolerance, hkl)) continue;
      const Vec3 in_crystal = pose.cell * hkl, q = pose.turn * in_crystal;
      for (const Vec3& direction : Mat3{}.row) {
        const Vec3 of_turn = cross(q, direction);
        const Mat3 of_strain = outer(direction * pose.turn, in_crystal);
        double row[9] = {of_turn.x, of_turn.y, of_turn.z};
        for (int k = 0; k < 6; ++k) row[3 + k] = dot(of_strain, target.strains[k]);
        equations.add(row, dot(direction, vector - q), 1 / (sigma * sigma));
      }
    }
    for (int k = 0; k < 9; ++k) equations.restrain(k, 0, usual_strain);
    double step[9];
    if (equations.solve(step)) pose = pose.after(target, step);
  }
  return pose;
}

/// How well lattices fit their spots, for each direction of the beam on a square grid about the present one.
class OriginMap {
 public:
  struct Peak {
    Vec3 tilt;      // What is added to the beam's direction.
    double height;  // At most 1.
  };

  OriginMap(const model::Beam& beam, const IndexTarget& target, double max_tilt) {
    constexpr double steps_in_spacing = 8, max_steps = 64;
    const double spacing = beam.wavelength / length(target.primitive.row[2]);
    half_ = static_cast<int>(std::min(std::ceil(steps_in_spacing * max_tilt / spacing), max_steps));
    side_ = 2 * half_ + 1;
    across_ = max_tilt / half_ * perpendicular(beam.direction);
    down_ = cross(beam.direction, across_);
    sums_.resize(side_ * side_);
  }

  /// Takes the spots nearest to the beam. `axes` are primitive.
  void add(const ChainGeometry& geometry, std::span<const Chain> spots, const Mat3& axes) {
    std::vector<std::pair<Vec3, double>> mapped;
    for (const Chain& spot : spots) mapped.emplace_back(geometry.map(spot).q, geometry.sweep.angle_at(spot.z));
    std::ranges::stable_sort(mapped, {}, [](const auto& spot) { return dot(spot.first, spot.first); });
    mapped.resize(std::min(mapped.size(), spots_for_origin));
    for (const Vec3& axis : axes.row) {
      std::complex<double> at_one_angle = 0;  // All the spots of a still make one wave.
      for (std::size_t i = 0; i < mapped.size(); ++i) {
        const auto [q, angle] = mapped[i];
        at_one_angle += std::polar(1.0, 2 * pi * dot(axis, q));
        if (i + 1 < mapped.size() && mapped[i + 1].second == angle) continue;
        const Vec3 turned = rotation(angle * geometry.sweep.axis) * (geometry.sweep.mount * axis);
        add_wave(std::exchange(at_one_angle, 0), -2 * pi / geometry.beam.wavelength * turned);
      }
      terms_ += mapped.size();
    }
  }

  /// The highest first.
  std::vector<Peak> peaks() const {
    std::vector<Peak> found;
    for (int y = 1; y + 1 < side_; ++y) {
      for (int x = 1; x + 1 < side_; ++x) {
        const double* const here = &sums_[y * side_ + x];
        const auto is_lower = [&](int offset) { return here[offset] < *here && here[-offset] <= *here; };
        if (is_lower(1) && is_lower(side_ - 1) && is_lower(side_) && is_lower(side_ + 1))
          found.push_back({1.0 * (x - half_) * across_ + 1.0 * (y - half_) * down_, *here / terms_});
      }
    }
    std::ranges::stable_sort(found, std::greater{}, &Peak::height);
    return found;
  }
  double central_height() const { return sums_[half_ * side_ + half_] / terms_; }
  bool is_central(const Peak& peak) const { return length(peak.tilt) < 2 * length(across_); }

 private:
  void add_wave(std::complex<double> amplitude, Vec3 wave_vector) {
    const auto along = [&](Vec3 step, std::complex<double> centre) {
      const std::complex<double> factor = std::polar(1.0, dot(wave_vector, step));
      std::vector values(side_, centre * std::polar(1.0, -half_ * dot(wave_vector, step)));
      for (int i = 1; i < side_; ++i) values[i] = values[i - 1] * factor;
      return values;
    };
    const std::vector<std::complex<double>> columns = along(across_, amplitude), rows = along(down_, 1);
    for (int y = 0; y < side_; ++y) {
      for (int x = 0; x < side_; ++x)
        sums_[y * side_ + x] += rows[y].real() * columns[x].real() - rows[y].imag() * columns[x].imag();
    }
  }

  int half_, side_;
  Vec3 across_, down_;
  std::vector<double> sums_;
  double terms_ = 0;
};

}  // namespace

Mat3 search_turn(Engine& engine, const IndexTarget& target, const std::vector<Vec3>& q) {
  const Index::Params params{1,     Index::search_spots, Index::directions_for(length(target.primitive.row[0])), 1, 0,
                             target};
  const Array<TrialCell> cells = engine.array<TrialCell>(trial_cells(target));
  Item item(engine);
  item.place<SearchCells>(SearchCells::cost(params));
  item.submit<SearchCells>(params, item.copy_in<float>(Index::search_table(params.directions), "search_table"),
                           item.copy_in<Vec3>(q, "spots"),
                           engine.temporary<std::byte>(Index::scratch_bytes(params), "scratch"),
                           item.output(cells, "cells"));
  item.finish().get();
  std::ranges::stable_sort(cells, std::greater{}, &TrialCell::score);
  return std::ranges::max(cells.span().first(8), {},
                          [&](const TrialCell& cell) {
                            double score = 0;
                            for (const Vec3& axis : (target.primitive * transposed(cell.turn)).row) {
                              for (const Vec3& vector : q) score += std::cos(2 * pi * dot(axis, vector));
                            }
                            return score;
                          })
      .turn;
}

std::vector<Chain> strongest_spots(const model::Experiment& experiment, std::span<const Chain> spots,
                                   std::size_t count) {
  const ChainGeometry geometry = geometry_of(experiment);
  std::vector<std::pair<double, std::size_t>> keyed;
  for (const Chain& spot : spots) {
    const Vec3 q = to_reciprocal(geometry.beam, geometry.panels[spot.panel], {spot.x, spot.y});
    keyed.emplace_back(3 * length(q) <= 1 ? -spot.intensity : 1 / spot.intensity, keyed.size());
  }
  std::vector<Chain> strongest(std::min(keyed.size(), count));
  std::ranges::partial_sort(keyed, keyed.begin() + std::ssize(strongest));
  for (std::size_t i = 0; i < strongest.size(); ++i) strongest[i] = spots[keyed[i].second];
  return strongest;
}

double IndexingOutcome::log_odds() const {
  double sum = 0;
  for (const CrystalEstimate& crystal : fit.crystals) sum += std::max(crystal.log_odds, 0.0);
  return sum;
}

HeaderSearch::HeaderSearch(Engine& engine, const KnownCell& known, std::span<const Pattern> patterns)
    : engine_(engine), known_(known), beam_(patterns[0].experiment.beam.direction) {
  for (const auto& [experiment, spots] : patterns) {
    patterns_.push_back(
        {experiment, strongest_spots(experiment, spots, experiment.is_sweep() ? spots_of_sweep : spots_of_still)});
  }
  const std::vector<model::Panel>& panels = patterns_[0].experiment.detector->panels;
  const auto position_of = [&](const Chain& spot) { return panels[spot.panel].position(spot.x, spot.y); };
  const Chain innermost =
      std::ranges::max(patterns_[0].spots, {}, [&](const Chain& spot) { return dot(unit(position_of(spot)), beam_); });
  distance_ = length(position_of(innermost));
  pixel_size_ = panels[innermost.panel].pixel_fast;
}

bool HeaderSearch::is_credible(const IndexingOutcome& outcome) const {
  if (outcome.log_odds() >= min_log_odds_per_inlier_of_correction * outcome.fit.inliers) return true;
  const auto [shift, cell] = start_of(outcome);
  const Vec3 strains{cell.a / known_.cell.a - 1, cell.b / known_.cell.b - 1, cell.c / known_.cell.c - 1};
  return length(cross(shift, beam_)) <= usual_shift_px * pixel_size_ &&
         std::max(largest_part(strains), std::abs(dot(shift, beam_)) / distance_) <= usual_scale_error;
}

bool HeaderSearch::is_convincing(const std::optional<IndexingOutcome>& outcome) const {
  return outcome && is_credible(*outcome) && 2 * outcome->indexed.size() >= patterns_.size() &&
         inlier_share(outcome->fit) >= min_convincing_share;
}

IndexingStart HeaderSearch::start_of(const IndexingOutcome& outcome) const {
  const GeometryFit& fit = outcome.fit;
  const Vec3 in_beam = distance_ * fit.experiments[0].beam.direction;
  const auto best = std::ranges::max_element(fit.crystals, {}, &CrystalEstimate::inliers) - fit.crystals.begin();
  return {distance_ * beam_ - transposed(outcome.move.turn) * (in_beam - outcome.move.shift),
          fit.experiments[best].crystal.value_or(model::Crystal{}).cell()};
}

std::vector<HeaderSearch::Proposal> HeaderSearch::propose(Vec3 shift) const {
  const IndexTarget target = to_target(known_);
  const double distance = distance_ + dot(shift, beam_);
  OriginMap map(patterns_[0].experiment.beam, target, max_shift_px * pixel_size_ / distance);
  std::vector<model::UnitCell> cells;
  for (const auto& [experiment, spots] : patterns_) {
    const ChainGeometry geometry = geometry_of(experiment, shift);
    const std::vector<Vec3> differences = differences_of(geometry, spots, target);
    if (differences.size() < least_spots_of_hit) continue;
    const Mat3 axes = fit_pose(target, search_turn(engine_, target, differences), differences).axes();
    map.add(geometry, spots, axes);
    cells.push_back(model::UnitCell::of_axes(target.to_conventional * axes));
  }
  if (cells.empty()) return {};
  // The cell keeps its volume, and what it seems to have gained is an error of the distance.
  const Mat3 axes = known_.space_group.symmetrized(model::median_cell(cells)).axes();
  const double size = std::cbrt(determinant(axes) / determinant(known_.cell.axes()));
  std::vector<Proposal> proposals;
  for (const OriginMap::Peak& peak : map.peaks()) {
    const Vec3 further = distance * ((1 / size - 1) * beam_ - peak.tilt);
    proposals.push_back({{shift + further, model::UnitCell::of_axes(1 / size * axes)}, peak.height});
    if (proposals.size() == tried_proposals) break;
  }
  return proposals;
}

std::optional<IndexingOutcome> HeaderSearch::search(const TryStart& attempt) const {
  constexpr int ring_starts = 6;
  std::vector<Vec3> centres{{}};
  const double ring = 2 * max_shift_px * pixel_size_ / 3;
  for (int i = 0; i < ring_starts && ring > max_undistorted_shift * distance_; ++i)
    centres.push_back(ring * (rotation(2 * pi * i / ring_starts * beam_) * perpendicular(beam_)));
  std::optional<IndexingOutcome> best;
  const auto try_start = [&](const IndexingStart& start) {
    std::optional<IndexingOutcome> outcome = attempt(start);
    if (outcome && (!best || outcome->log_odds() > best->log_odds())) best = std::move(outcome);
  };
  for (const Vec3& centre : centres) {
    std::vector<Proposal> proposals;
    for (int step = -distance_steps; step <= distance_steps; ++step) {
      for (const Proposal& proposal : propose(centre + step * distance_step * distance_ * beam_))
        proposals.push_back(proposal);
    }
    if (proposals.empty()) break;
    // From the best of them the differences are no longer distorted.
    for (const Proposal& proposal : propose(std::ranges::max(proposals, {}, &Proposal::score).start.shift))
      proposals.push_back(proposal);
    std::ranges::stable_sort(proposals, std::greater{}, &Proposal::score);
    for (std::size_t i = 0; i < std::min(proposals.size(), tried_proposals); ++i) try_start(proposals[i].start);
    if (best) try_start(start_of(*best));
    if (is_convincing(best)) break;
  }
  return best;
}

std::vector<IndexingStart> HeaderSearch::other_origins(const IndexingOutcome& outcome) const {
  const IndexTarget target = to_target(known_);
  const IndexingStart present = start_of(outcome);
  const double distance = distance_ + dot(present.shift, beam_);
  OriginMap map(patterns_[0].experiment.beam, target, max_shift_px * pixel_size_ / distance);
  for (std::size_t i = 0; i < outcome.indexed.size(); ++i) {
    const model::Experiment& refined = outcome.fit.experiments[i];
    if (!refined.crystal || outcome.fit.crystals[i].status != FitStatus::converged) continue;
    map.add(geometry_of(refined), patterns_[outcome.indexed[i]].spots,
            inverse(target.to_conventional) * refined.crystal->axes);
  }
  std::vector<IndexingStart> starts;
  for (const OriginMap::Peak& peak : map.peaks()) {
    if (starts.size() == tried_origins || peak.height < min_rival_height * map.central_height()) break;
    if (!map.is_central(peak)) starts.push_back({present.shift - distance * peak.tilt, present.cell});
  }
  return starts;
}

std::optional<IndexingStart> HeaderSearch::find_better_origin(const IndexingOutcome& outcome,
                                                              const TryStart& attempt) const {
  constexpr int max_moves = 4;
  // Refinement takes no scatter to be less than this, so such a fit cannot be beaten.
  constexpr double exact_rms_distance = 0.14, exact_share = 0.9;
  if (outcome.fit.rms_distance < exact_rms_distance && inlier_share(outcome.fit) > exact_share) return {};
  std::vector<IndexingStart> starts = other_origins(outcome);
  if (starts.empty()) return {};
  const std::optional<IndexingOutcome> present = attempt(start_of(outcome));
  double to_beat = present ? present->log_odds() : 0;
  std::optional<IndexingStart> better;
  for (int move = 0; move < max_moves && !starts.empty(); ++move) {
    to_beat += min_gain + min_relative_gain * to_beat;
    for (const IndexingStart& start : std::exchange(starts, {})) {
      const std::optional<IndexingOutcome> rival = attempt(start);
      if (!rival || rival->log_odds() <= to_beat) continue;
      to_beat = rival->log_odds();
      better = start_of(*rival);
      starts = other_origins(*rival);
    }
  }
  return better;
}

}  // namespace ewald::bragg
