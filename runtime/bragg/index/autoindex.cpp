#include "runtime/bragg/index/autoindex.hpp"

#include <algorithm>
#include <array>
#include <string>

#include "codelets/bragg/index/index_refinement.hpp"
#include "codelets/bragg/index/significance.hpp"
#include "runtime/bragg/frame_checks.hpp"
#include "runtime/bragg/index/crystal_search.hpp"
#include "runtime/bragg/index/lattice_search.hpp"
#include "runtime/bragg/index/sweep_lattice.hpp"
#include "runtime/bragg/spots/chains.hpp"
#include "runtime/bragg/symmetry/settings.hpp"
#include "runtime/bragg/tabulate.hpp"

namespace ewald::bragg {
namespace {

constexpr int max_crystals = 8;
constexpr std::size_t max_refined_spots = 1500, max_searched_stills = 8, max_trial_stills = 16;
constexpr double max_obliquity = 3, sure_obliquity = 0.3;  // Degrees.
/// How far from whole numbers the indices of a spot that counts as indexed may be.
constexpr double index_tolerance = 0.2;
constexpr double doubtful_share = 0.3;

using Entry = model::ReflectionTable::Crystal;

std::vector<Spot> spots_of(const Pattern& still) {
  std::vector<Spot> spots;
  spots.reserve(still.spots.size());
  for (const Chain& spot : still.spots)
    spots.push_back({spot.x, spot.y, static_cast<float>(spot.intensity), 0, static_cast<std::int16_t>(spot.panel)});
  return spots;
}

/// The crystals all lie on the pattern.
std::size_t count_indexed(const Pattern& pattern, std::span<const model::Experiment> crystals) {
  const model::Experiment& first = crystals[0];
  const ChainGeometry geometry(first.beam, *first.detector, first.is_sweep() ? first.sweep : model::Sweep{});
  const Mat3 to_primitive = first.crystal.value_or(model::Crystal{}).space_group.to_primitive();
  const Mat3 to_reduced = reduced_axes(to_primitive * inverse(reciprocal_at(first, 0))) * reciprocal_at(first, 0);
  return std::ranges::count_if(pattern.spots, [&](const Chain& spot) {
    const Vec3 q = geometry.map(spot).q;
    return std::ranges::any_of(crystals, [&](const model::Experiment& crystal) {
      Vec3 hkl;
      return assign_indices(to_reduced * inverse(reciprocal_at(crystal, spot.z)), q, index_tolerance, hkl);
    });
  });
}

double log_odds_of(const GeometryFit& fit) { return fit.has_converged() ? IndexingOutcome{fit}.log_odds() : 0; }

std::vector<model::Experiment> in_setting(std::vector<model::Experiment> experiments, const Mat3& change,
                                          const model::SpaceGroup& group) {
  for (model::Experiment& experiment : experiments) {
    experiment.crystal = {change * experiment.crystal.value_or(model::Crystal{}).axes, group};
    experiment.drift = {};
  }
  return experiments;
}

model::UnitCell cell_of(const GeometryFit& fit) {
  const auto best = std::ranges::max_element(fit.crystals, {}, &CrystalEstimate::inliers);
  return fit.experiments[best - fit.crystals.begin()].crystal.value_or(model::Crystal{}).cell();
}

struct Choice {
  std::vector<Autoindexing::Candidate> candidates;
  GeometryFit fit;

  /// Of the primitive cell.
  double volume() const {
    return determinant(candidates.back().lattice.group.to_primitive() * candidates.back().cell.axes());
  }

  KnownCell known(int crystals) const {
    const Autoindexing::Candidate& chosen = candidates.back();
    return {chosen.lattice.group.symmetrized(chosen.cell), chosen.lattice.group, crystals, length_tolerance_of_search};
  }
};

/// Refines crystals of one lattice without symmetry, and then with each that their cell comes near to. The highest is
/// taken that explains the spots nearly as well.
std::optional<Choice> choose_lattice(std::span<const model::Experiment> crystals, const model::ReflectionTable& spots,
                                     const GeometrySettings& freedoms) {
  constexpr double max_loss_per_spot = 0.5, loss_per_constraint = 3;  // Of the logarithm of the odds.
  const Mat3 to_primitive = crystals[0].crystal.value_or(model::Crystal{}).space_group.to_primitive();
  const GeometryFit free =
      refine_geometry(in_setting({crystals.begin(), crystals.end()}, to_primitive, {}), spots, freedoms);
  if (!free.has_converged()) return {};
  const double min_log_odds = log_odds_of(free) - max_loss_per_spot * free.inliers - 5 * loss_per_constraint;
  Choice choice;
  for (const BravaisLattice& lattice : bravais_lattices(cell_of(free).axes(), max_obliquity)) {
    choice.fit = refine_geometry(in_setting(free.experiments, lattice.change, lattice.group), spots, freedoms);
    choice.fit.move = choice.fit.move.after(free.move);
    const bool fits =
        choice.fit.has_converged() && (lattice.obliquity < sure_obliquity || log_odds_of(choice.fit) > min_log_odds);
    choice.candidates.push_back({lattice, cell_of(choice.fit), choice.fit.rms_distance, fits});
    if (fits) return choice;
  }
  return {};
}

Autoindexing index_one_sweep(Engine& engine, const Pattern& sweep, const std::vector<Vec3>& likely_axes) {
  std::vector<Chain> sample;
  for (std::size_t i = 0; i < sweep.spots.size(); i += sweep.spots.size() / max_refined_spots + 1)
    sample.push_back(sweep.spots[i]);
  const std::optional<model::Experiment> triclinic = index_without_symmetry(engine, sweep, sample, likely_axes);
  if (!triclinic) return {};
  model::Experiment experiment = *triclinic;
  const GeometrySettings freedoms{.detector_shift = {1, 20}, .distance = {1, 20}, .detector_tilt = {0.01, 0.2}};
  const std::optional<Choice> choice =
      choose_lattice({&experiment, 1}, centroids_of(engine, experiment.sweep, sample), freedoms);
  if (!choice) return {};

  SweepSettings settings;
  settings.known_cell = choice->known(max_crystals);
  settings.likely_axes = likely_axes;
  experiment = choice->fit.experiments[0];
  const std::optional<SweepFit> fit = index_sweep(engine, settings, experiment, sweep.spots);
  if (!fit || !experiment.crystal) return {};
  Autoindexing result{
      choice->candidates, KnownCell{experiment.crystal->cell(), settings.known_cell->space_group}, {experiment}};
  experiment.drift = {};
  for (const model::Crystal& other : fit->other_crystals) {
    experiment.crystal = other;
    result.experiments.push_back(experiment);
  }
  result.indexed_spots = count_indexed(sweep, result.experiments);
  return result;
}

/// The shift of the detector that puts the beam on a point of a still's lattice. Only shifts across the beam leave the
/// pattern on the Ewald sphere, which tells the right point from its neighbours.
Vec3 shift_to_origin(const FoundLattice& lattice, const model::Experiment& still) {
  constexpr double usual_shift_px = 15, usual_offset = 2e-4;  // The second is along the beam, in 1/Å.
  constexpr int reach = 3;
  const model::Panel& panel = still.detector->panels[0];
  const double scale = still.beam.wavelength * panel.distance();
  const Mat3 reciprocal = inverse(lattice.axes);
  Vec3 best;
  double least = HUGE_VAL;
  for (int i = 0, side = 2 * reach + 1; i < side * side * side; ++i) {
    const std::array<int, 3> hkl{i % side - reach, i / side % side - reach, i / side / side - reach};
    const Vec3 point = reciprocal * (lattice.origin + model::to_vector(hkl));
    const double along = dot(point, still.beam.direction);
    const Vec3 shift = -scale * (point - along * still.beam.direction);
    const double cost = std::hypot(along / usual_offset, length(shift) / (usual_shift_px * panel.pixel_fast));
    if (cost >= least) continue;
    least = cost;
    best = shift;
  }
  return best;
}

class StillIndexer {
 public:
  StillIndexer(Engine& engine, std::span<const Pattern> stills) : engine_(engine) {
    for (const Pattern& still : stills) {
      if (still.spots.size() >= least_spots_of_hit) hits_.push_back(&still);
    }
  }

  Autoindexing run() const {
    constexpr double convincing_share = 0.7, max_change_of_volume = 0.1;
    std::vector<const Pattern*> trials = hits_;
    std::ranges::stable_sort(trials, std::greater{}, [](const Pattern* still) { return still->spots.size(); });
    trials.resize(std::min(trials.size(), max_trial_stills));
    double trial_spots = 0;
    for (const Pattern* still : trials) trial_spots += static_cast<double>(still->spots.size());
    const VectorSearch search(engine_);
    std::optional<Choice> best;
    bool is_confirmed = false;  // By the spots of most stills, or by the search of a second.
    for (std::size_t i = 0; i < std::min(trials.size(), max_searched_stills) && !is_confirmed; ++i) {
      const std::optional<Choice> choice = try_cell_of(*trials[i], search, trials);
      if (!choice) continue;
      const bool agrees = best && std::abs(choice->volume() / best->volume() - 1) < max_change_of_volume;
      if (log_odds_of(choice->fit) > (best ? log_odds_of(best->fit) : 0)) best = choice;
      if (!best) continue;
      is_confirmed = (agrees && 2 * best->fit.crystals.size() >= trials.size()) ||
                     best->fit.inliers > convincing_share * trial_spots;
    }
    if (!best) return {};

    Autoindexing result{best->candidates, best->known(max_crystals)};
    if (!is_confirmed) result.verdict.doubt("the lattice rests on few stills, and explains only a part of their spots");
    const std::vector<std::vector<model::Experiment>> found = index(hits_, *result.cell, best->fit.move);
    for (std::size_t i = 0; i < hits_.size(); ++i) {
      if (!found[i].empty()) result.indexed_spots += count_indexed(*hits_[i], found[i]);
      result.experiments.insert(result.experiments.end(), found[i].begin(), found[i].end());
    }
    return result;
  }

 private:
  /// Stills hardly tell the distance from the size of the cell.
  static constexpr GeometrySettings with_distance{.detector_tilt = {}, .cell = {0.1, 0.2}, .has_common_cell = true};
  static constexpr GeometrySettings freedoms{.distance = {}, .detector_tilt = {}, .has_common_cell = true};

  /// The distance is held unless the spots contradict it.
  static std::optional<Choice> choose(std::span<const model::Experiment> crystals,
                                      const model::ReflectionTable& spots) {
    constexpr double min_gain_per_spot = 0.2;
    std::optional<Choice> held = choose_lattice(crystals, spots, freedoms);
    if (!held) return {};
    const double gain =
        log_odds_of(refine_geometry(held->fit.experiments, spots, with_distance)) - log_odds_of(held->fit);
    if (gain < min_gain_per_spot * held->fit.inliers) return held;
    std::optional<Choice> moved = choose_lattice(crystals, spots, with_distance);
    return moved ? moved : held;
  }

  /// For a detector whose panels are some pixels off, as is usual before anything was indexed on it.
  std::optional<model::Crystal> index_loosely(model::Experiment experiment, const Pattern& still,
                                              const KnownCell& known) const {
    constexpr double min_inlier_share = 0.2;
    experiment.crystal = search_crystal(engine_, experiment, known, still.spots);
    const GeometryFit fit = refine_geometry({&experiment, 1}, table_for(std::array{&still}),
                                            {.detector_shift = {}, .distance = {}, .detector_tilt = {}});
    const bool is_accepted = fit.has_converged() && fit.inliers >= least_spots_of_hit &&
                             is_significant(fit.crystals[0].log_odds, fit.inliers) &&
                             fit.inliers >= min_inlier_share * static_cast<double>(still.spots.size());
    return is_accepted ? fit.experiments[0].crystal : std::nullopt;
  }

  /// The crystals of each still.
  std::vector<std::vector<model::Experiment>> index(std::span<const Pattern* const> stills, const KnownCell& known,
                                                    const DetectorMove& move) const {
    const Integrator indexer(engine_, {.known_cell = known});
    std::vector<model::Experiment> moved;
    std::vector<Future<std::vector<FoundCrystal>>> searches;
    for (const Pattern* still : stills) {
      model::Experiment& experiment = moved.emplace_back(still->experiment);
      const bool shares_detector =
          moved.size() > 1 && experiment.detector == stills[moved.size() - 2]->experiment.detector;
      experiment.detector = shares_detector ? moved[moved.size() - 2].detector
                                            : std::make_shared<const model::Detector>(move.apply(*experiment.detector));
      searches.push_back(indexer.index(experiment.beam, *experiment.detector, spots_of(*still)));
    }
    std::vector<std::vector<model::Experiment>> found(stills.size());
    for (std::size_t i = 0; i < stills.size(); ++i) {
      for (const FoundCrystal& each : searches[i].get()) found[i].emplace_back(moved[i]).crystal = each.crystal;
      if (!found[i].empty()) continue;
      moved[i].crystal = index_loosely(moved[i], *stills[i], known);
      if (moved[i].crystal) found[i].push_back(moved[i]);
    }
    return found;
  }

  model::ReflectionTable table_for(std::span<const Pattern* const> stills) const {
    std::vector<Entry> entries;
    std::vector<Spot> spots;
    for (const Pattern* still : stills) {
      const auto place = static_cast<std::uint32_t>(entries.size());
      entries.push_back(
          {.frame = place, .count = static_cast<std::uint32_t>(still->spots.size()), .experiment = place});
      std::ranges::copy(spots_of(*still), std::back_inserter(spots));
    }
    return table_of(engine_, entries, spots);
  }

  /// The lattice of one still, as all the trials that it indexes refine it.
  std::optional<Choice> try_cell_of(const Pattern& still, const VectorSearch& search,
                                    std::span<const Pattern* const> trials) const {
    const std::optional<FoundLattice> found = search_lattice(search, reciprocal_spots(still.experiment, still.spots));
    if (!found) return {};
    model::Experiment experiment = still.experiment;
    const DetectorMove centring{{}, shift_to_origin(*found, experiment)};
    experiment.detector = std::make_shared<const model::Detector>(centring.apply(*experiment.detector));
    experiment.crystal = {found->axes};
    const std::optional<Choice> alone = choose({&experiment, 1}, table_for(std::array{&still}));
    if (!alone) return {};
    const DetectorMove move = alone->fit.move.after(centring);
    std::vector<const Pattern*> indexed;
    std::vector<model::Experiment> crystals;
    for (std::size_t i = 0; const auto& on_still : index(trials, alone->known(1), move)) {
      const Pattern* const trial = trials[i++];
      if (on_still.empty()) continue;
      indexed.push_back(trial);
      crystals.push_back(on_still[0]);
    }
    if (indexed.empty()) return {};
    std::optional<Choice> together = choose(crystals, table_for(indexed));
    if (together) together->fit.move = together->fit.move.after(move);
    return together;
  }

  Engine& engine_;
  std::vector<const Pattern*> hits_;
};

}  // namespace

Autoindexing autoindex(Engine& engine, std::span<const Pattern> patterns, const std::vector<Vec3>& likely_axes) {
  std::size_t spots = 0;
  for (const Pattern& pattern : patterns) {
    if (pattern.experiment.is_sweep() && patterns.size() > 1)
      throw InputError("indexing takes stills or one sweep at a time");
    if (!pattern.experiment.detector) throw InputError("an experiment has no detector");
    check_beam(pattern.experiment.beam);
    for (const Chain& spot : pattern.spots) require_on_panel(*pattern.experiment.detector, spot.panel, spot.x, spot.y);
    spots += pattern.spots.size();
  }
  const bool is_sweep = !patterns.empty() && patterns[0].experiment.is_sweep();
  Autoindexing result =
      is_sweep ? index_one_sweep(engine, patterns[0], likely_axes) : StillIndexer(engine, patterns).run();
  result.spots = spots;
  if (result.experiments.empty()) {
    result.verdict.fail("no lattice explains the " + std::to_string(spots) +
                        " spots better than chance; check the geometry");
  } else if (static_cast<double>(result.indexed_spots) < doubtful_share * static_cast<double>(spots)) {
    result.verdict.doubt("the lattice explains only " + std::to_string(100 * result.indexed_spots / spots) +
                         " % of the spots");
  }
  return result;
}

}  // namespace ewald::bragg
