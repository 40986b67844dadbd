#include "runtime/bragg/index/sweep_lattice.hpp"

#include <algorithm>

#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/index/lattice_search.hpp"
#include "runtime/bragg/spots/chains.hpp"

namespace ewald::bragg {
namespace {

/// Relative. The cell that the spots first give is off by as much.
constexpr double max_error_of_distance = 0.15;
constexpr double max_ratio_of_equal_volumes = 1.6;

/// A wrong beam centre only shifts the lattice of a thin wedge, but smears that of a whole sweep. Empty if the sweep is
/// no wider. The wedge begins after this share of the spots.
std::vector<Chain> wedge_of(const Pattern& sweep, double start) {
  constexpr double min_wedge_deg = 3;
  constexpr std::size_t min_spots = 200;
  if (sweep.spots.size() < 2 * min_spots) return {};
  std::vector<Chain> wedge = sweep.spots;
  std::ranges::stable_sort(wedge, {}, &Chain::z);
  const auto first = static_cast<std::size_t>(start * static_cast<double>(wedge.size() - min_spots - 1));
  const double from = wedge[first].z;
  const double to = std::max(wedge[first + min_spots].z, from + min_wedge_deg / std::abs(sweep.experiment.sweep.step));
  const bool is_part = std::erase_if(wedge, [&](const Chain& spot) { return spot.z < from || spot.z > to; }) > 0;
  return is_part ? wedge : std::vector<Chain>{};
}

struct Attempt {
  model::Experiment experiment;
  SweepFit fit;

  double volume() const { return determinant(experiment.crystal.value_or(model::Crystal{}).axes); }

  /// A multiple of the cell keeps as many spots.
  bool is_better_than(const Attempt& other) const {
    constexpr double same_count = 1.15;
    if (fit.kept > same_count * other.fit.kept || other.fit.kept > same_count * fit.kept)
      return fit.kept > other.fit.kept;
    const double ratio = volume() / other.volume();
    if (std::max(ratio, 1 / ratio) > max_ratio_of_equal_volumes) return ratio < 1;
    return fit.rms_distance < other.fit.rms_distance;
  }
};

class SweepLattice {
 public:
  SweepLattice(Engine& engine, const Pattern& sweep, std::span<const Chain> sample,
               const std::vector<Vec3>& likely_axes)
      : engine_(engine), search_(engine), sweep_(sweep), sample_(sample), likely_axes_(likely_axes) {}

  std::optional<model::Experiment> run() {
    constexpr int max_corrections = 3;
    model::Experiment start = sweep_.experiment;
    if (attempt(start, sweep_.spots)) return best_experiment();
    for (const double place : {0.0, 1.0, 0.5}) {
      attempt(start, wedge_of(sweep_, place));
      if (best_ && 2 * best_->fit.kept > best_->fit.chains) break;
    }
    // A multiple of the cell takes up a shift, and shows itself once the spots are sharp.
    for (int i = 0; i < max_corrections && best_ && has_moved(start, best_->experiment); ++i) {
      start = best_->experiment;
      attempt(start, sweep_.spots);
    }
    return best_experiment();
  }

 private:
  std::optional<model::Experiment> best_experiment() const {
    return best_ ? std::optional(best_->experiment) : std::nullopt;
  }

  static bool has_moved(const model::Experiment& before, const model::Experiment& after) {
    constexpr double max_shift_px = 2;
    const PanelGeometry old = to_geometry(*before.detector, before.beam)[0],
                        now = to_geometry(*after.detector, after.beam)[0];
    return std::hypot(now.beam_x - old.beam_x, now.beam_y - old.beam_y) > max_shift_px;
  }

  /// Indexes the sweep with the lattice of these spots. True if that confirms the geometry that it started from.
  bool attempt(const model::Experiment& start, const std::vector<Chain>& spots) {
    constexpr double max_sharp_rms = 0.7, convincing_share = 0.7;
    std::optional<FoundLattice> found;
    model::Experiment experiment = start;
    for (const Vec3& axis : likely_axes_.empty() ? std::vector{start.sweep.axis} : likely_axes_) {
      experiment.sweep.axis = axis;
      const std::optional<FoundLattice> own = search_lattice(search_, reciprocal_spots(experiment, spots));
      if (own && own->log_odds > (found ? found->log_odds : 0)) found = own;
    }
    if (!found) return false;
    SweepSettings settings;
    settings.known_cell = {model::UnitCell::of_axes(found->axes), {}, 1, max_error_of_distance};
    settings.likely_axes = likely_axes_;
    experiment = start;
    const std::optional<SweepFit> fit = index_sweep(engine_, settings, experiment, sample_);
    if (!fit) return false;
    const Attempt own{experiment, *fit};
    if (!best_ || own.is_better_than(*best_)) best_ = own;
    return !has_moved(start, experiment) &&
           (fit->rms_distance < max_sharp_rms || fit->kept > convincing_share * fit->chains);
  }

  Engine& engine_;
  VectorSearch search_;
  const Pattern& sweep_;
  std::span<const Chain> sample_;
  const std::vector<Vec3>& likely_axes_;
  std::optional<Attempt> best_;
};

}  // namespace

std::vector<Vec3> reciprocal_spots(const model::Experiment& experiment, std::vector<Chain> spots) {
  std::ranges::stable_sort(spots, std::greater{}, &Chain::intensity);
  const ChainGeometry geometry(experiment.beam, *experiment.detector,
                               experiment.is_sweep() ? experiment.sweep : model::Sweep{});
  std::vector<Vec3> q;
  q.reserve(spots.size());
  for (const Chain& spot : spots) q.push_back(geometry.map(spot).q);
  return q;
}

std::optional<model::Experiment> index_without_symmetry(Engine& engine, const Pattern& sweep,
                                                        std::span<const Chain> sample,
                                                        const std::vector<Vec3>& likely_axes) {
  return SweepLattice(engine, sweep, sample, likely_axes).run();
}

bool has_better_lattice(Engine& engine, const Pattern& sweep, double primitive_volume, double share) {
  constexpr double min_gain = 0.25, min_power = 0.6;
  if (share + min_gain > 1) return false;
  std::vector<Vec3> q = reciprocal_spots(sweep.experiment, sweep.spots);
  const std::optional<FoundLattice> found = search_lattice(VectorSearch(engine), q);
  if (!found || found->share < share + min_gain) return false;
  // Its share is of the strongest spots, which one of several crystals can have to itself.
  const auto is_sharp = [&](Vec3 axis) { return measure_vector(axis, q).power > min_power; };
  const double ratio = primitive_volume / std::abs(determinant(found->axes));
  return std::max(ratio, 1 / ratio) > max_ratio_of_equal_volumes && std::ranges::all_of(found->axes.row, is_sharp);
}

}  // namespace ewald::bragg
