#include "runtime/bragg/index/lattice_search.hpp"

#include <algorithm>
#include <array>

#include "runtime/bragg/symmetry/settings.hpp"

namespace ewald::bragg {
namespace {

constexpr std::size_t min_spots = 16, max_spots_of_pass = 256, max_judged_spots = 512, max_fitted_bases = 6;
/// Each pass sees spots of lower resolution by this factor, and so cells that are longer by it.
constexpr double step_of_passes = 1.6;
/// What the twelve parameters of a lattice and the width of its residuals can gain on random spots.
constexpr double chance_log_odds = 40;
constexpr double convincing_power = 0.4;

/// The indices that a basis gives the spots have a mean of this.
Vec3 origin_of(const Mat3& axes, std::span<const Vec3> q) {
  const auto phase = [&](Vec3 axis) { return measure_vector(axis, q).phase; };
  return {phase(axes.row[0]), phase(axes.row[1]), phase(axes.row[2])};
}

/// A spot is either the lattice's, with normal residuals of its indices, or lies anywhere. The mixture is fitted by
/// expectation and maximisation. Its likelihood does not depend on the basis, and falls for a cell that is too large.
class LatticeFit {
 public:
  LatticeFit(const Mat3& axes, Vec3 origin) : lattice_{axes, origin, 0.5} {}

  /// False if the spots do not determine a lattice.
  bool run(std::span<const Vec3> q, int rounds) {
    for (int round = 0; round < rounds; ++round) {
      if (!improve(q)) return false;
    }
    return true;
  }

  const FoundLattice& lattice() const { return lattice_; }

 private:
  bool improve(std::span<const Vec3> q) {
    constexpr double min_spread_of_indices = 0.75, min_relative_error = 5e-4, prior_spots = 3, max_share = 0.99;
    const Mat3 precision = inverse(covariance_);
    const double peak = 1 / std::sqrt(std::pow(2 * pi, 3) * determinant(covariance_)), share = lattice_.share;
    double weights = 0, log_odds = 0;
    Vec3 centre, mean_residual;
    Mat3 moments = zero_matrix, slopes = zero_matrix, scatter = zero_matrix;
    for (const Vec3& spot : q) {
      const Vec3 indices = lattice_.axes * spot - lattice_.origin, residual = indices - rounded(indices);
      const double own = share * peak * std::exp(-0.5 * dot(residual, precision * residual));
      const double weight = own / (own + 1 - share);
      log_odds += std::log(own + 1 - share);
      weights += weight;
      centre = centre + weight * spot;
      mean_residual = mean_residual + weight * residual;
      moments = moments + outer(weight * spot, spot);
      slopes = slopes + outer(weight * residual, spot);
      scatter = scatter + outer(weight * residual, residual);
    }
    if (!(2 * weights > min_spots)) return false;
    centre = centre / weights;
    moments = moments - outer(weights * centre, centre);
    // Any flat pattern fits an axis that gives all its spots one index.
    for (const Vec3& axis : reduced_axes(lattice_.axes).row) {
      if (!(dot(axis, moments * axis) > min_spread_of_indices * min_spread_of_indices * weights)) return false;
    }
    const Mat3 change = (slopes - outer(mean_residual, centre)) * inverse(moments);
    lattice_ = {lattice_.axes - change, lattice_.origin + mean_residual / weights - change * centre,
                std::min(weights / static_cast<double>(q.size()), max_share), log_odds};
    // Few spots, or exact ones, get errors that are equal in all directions of reciprocal space.
    const Mat3 metric = lattice_.axes * transposed(lattice_.axes);
    const double variance = dot(scatter, inverse(metric)) / (3 * weights);
    const double min_variance = min_relative_error * min_relative_error * dot(moments, Mat3{}) / weights;
    covariance_ = (1 / (weights + prior_spots)) * (scatter + prior_spots * variance * metric) + min_variance * metric;
    return std::abs(determinant(lattice_.axes)) > 1;
  }

  FoundLattice lattice_;
  Mat3 covariance_ = 0.01 * Mat3{};
};

/// From the spots of a pass outwards to all.
std::optional<FoundLattice> fit_lattice(const Mat3& axes, std::span<const Vec3> near, std::span<const Vec3> all) {
  const Mat3 reduced = reduced_axes(axes);
  LatticeFit fit(reduced, origin_of(reduced, near));
  if (!fit.run(near, 5)) return {};
  const double last_reach = length(std::ranges::max(all, {}, length));
  for (double reach = length(std::ranges::max(near, {}, length)); (reach *= step_of_passes) < last_reach;) {
    std::vector<Vec3> within;
    std::ranges::copy_if(all, std::back_inserter(within), [&](Vec3 spot) { return length(spot) < reach; });
    if (within.size() > near.size() && !fit.run(within, 2)) return {};
  }
  if (!fit.run(all, 5)) return {};
  return fit.lattice();
}

/// The triples of vectors that leave most spots near whole indices, one for each volume and shape.
std::vector<Mat3> likely_bases(std::span<const LatticeVector> vectors, std::span<const Vec3> q) {
  constexpr double min_relative_volume = 0.05, width = 0.12, max_mismatch = 0.03;
  std::vector<std::vector<float>> nearness;
  for (const LatticeVector& vector : vectors) {
    std::vector<float>& own = nearness.emplace_back();
    for (const Vec3& spot : q)
      own.push_back(static_cast<float>(std::exp(-0.5 * std::pow(vector.offset(spot) / width, 2))));
  }
  std::vector<std::pair<double, Mat3>> scored;
  for (std::size_t k = 0; k < vectors.size(); ++k) {
    for (std::size_t j = 0; j < k; ++j) {
      for (std::size_t i = 0; i < j; ++i) {
        const Vec3 a = vectors[i].vector, b = vectors[j].vector, c = vectors[k].vector;
        if (std::abs(dot(a, cross(b, c))) < min_relative_volume * length(a) * length(b) * length(c)) continue;
        float score = 0;
        for (std::size_t spot = 0; spot < q.size(); ++spot)
          score += nearness[i][spot] * nearness[j][spot] * nearness[k][spot];
        scored.emplace_back(score, from_rows(a, b, c));
      }
    }
  }
  std::ranges::stable_sort(scored, std::greater{}, &std::pair<double, Mat3>::first);
  std::vector<Mat3> bases;
  for (const auto& [score, triple] : scored) {
    const Mat3 axes = reduced_axes(triple);
    const auto is_same = [&](const Mat3& other) {
      return std::ranges::all_of(std::array{0, 1, 2}, [&](int i) {
        return std::abs(length(axes.row[i]) / length(other.row[i]) - 1) < max_mismatch;
      });
    };
    if (std::ranges::none_of(bases, is_same)) bases.push_back(axes);
    if (bases.size() == max_fitted_bases) break;
  }
  return bases;
}

/// Each lattice that has this one as a sublattice of prime index, and with `grows` each such sublattice of it.
std::vector<Mat3> related_lattices(const Mat3& axes, int index, bool grows) {
  std::vector<Mat3> related;
  for (int row = 0; row < 3; ++row) {
    for (int i = 0; i < (row > 0 ? index : 1); ++i) {
      for (int j = 0; j < (row > 1 ? index : 1); ++j) {
        Mat3 change;
        change.row[row] = (1.0 / index) * (change.row[row] + Vec3{1.0 * i, 1.0 * j, 0});
        related.push_back((grows ? transposed(inverse(change)) : change) * axes);
      }
    }
  }
  return related;
}

/// Long vectors make a multiple of the cell, and the strongest spots alone may make a part of it.
FoundLattice with_right_volume(FoundLattice best, std::span<const Vec3> near, std::span<const Vec3> all) {
  constexpr double min_gain = 5, min_power_of_axis = 0.1;
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    std::vector<Mat3> trials = best.share < 0.95 ? related_lattices(best.axes, 2, true) : std::vector<Mat3>{};
    for (const int index : {2, 3, 5, 7}) {
      std::ranges::copy_if(related_lattices(best.axes, index, false), std::back_inserter(trials),
                           [&](const Mat3& axes) {
                             return std::ranges::all_of(reduced_axes(axes).row, [&](Vec3 axis) {
                               return measure_vector(axis, near).power > min_power_of_axis * best.share * best.share;
                             });
                           });
    }
    for (const Mat3& axes : trials) {
      const std::optional<FoundLattice> fit = fit_lattice(axes, near, all);
      if (!fit || fit->log_odds < best.log_odds + min_gain) continue;
      best = *fit;
      has_changed = true;
    }
  }
  return best;
}

}  // namespace

std::optional<FoundLattice> search_lattice(const VectorSearch& search, std::span<const Vec3> q) {
  if (q.size() < min_spots) return {};
  const std::span<const Vec3> judged = q.first(std::min(q.size(), max_judged_spots));
  std::vector<double> reaches;
  for (const Vec3& spot : q.first(std::min(q.size(), VectorSearch::max_scanned_spots))) reaches.push_back(length(spot));
  std::ranges::sort(reaches);

  std::optional<FoundLattice> best;
  for (double reach = reaches[reaches.size() * 9 / 10]; reach > 0; reach /= step_of_passes) {
    std::vector<Vec3> near;
    for (const Vec3& spot : q) {
      if (length(spot) <= reach && near.size() < max_spots_of_pass) near.push_back(spot);
    }
    if (near.size() < min_spots) break;
    std::optional<FoundLattice> of_pass;
    for (const Mat3& axes : likely_bases(search.find(near), near)) {
      const std::optional<FoundLattice> fit = fit_lattice(axes, near, judged);
      if (fit && fit->log_odds > (of_pass ? of_pass->log_odds : 0)) of_pass = fit;
    }
    if (of_pass) of_pass = with_right_volume(*of_pass, near, judged);
    if (!of_pass || of_pass->log_odds < (best ? best->log_odds : chance_log_odds)) continue;
    best = of_pass;
    // Two right axes index most spots, whatever the third is.
    const auto is_sharp = [&](Vec3 axis) { return measure_vector(axis, near).power > convincing_power; };
    if (std::ranges::all_of(reduced_axes(best->axes).row, is_sharp)) break;
  }
  if (!best) return {};
  const Mat3 reduced = reduced_axes(best->axes);
  const Vec3 origin = reduced * inverse(best->axes) * best->origin;
  best->axes = reduced;
  best->origin = origin - rounded(origin);
  return best;
}

}  // namespace ewald::bragg
