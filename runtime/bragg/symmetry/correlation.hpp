// The correlation of the equivalents that each operation relates.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/bragg/symmetry/equivalents.hpp"
#include "runtime/bragg/symmetry/operation_scores.hpp"

namespace ewald::bragg {

/// What has equal weight. A list of strong spots has its weak reflections seldom, and unless pairs count, their being
/// weak passes for symmetry.
enum class Counting : std::uint8_t { reflections, pairs };

/// The pairs of one reflection are not independent, so the error comes from the scatter among reflections.
class Correlation {
 public:
  static constexpr double min_weight = 0.01;     // Of a pair without signal, so that pure noise is tested too.
  static constexpr double min_reflections = 20;  // With fewer, the error of a correlation is not known.

  Correlation(std::size_t crystals, Counting counting) : counting_(counting), weights_with_others_(crystals) {}

  void add_pair(const Equivalent& a, const Equivalent& b) {
    const double reliability = a.reliability * b.reliability, weight = std::max(reliability, min_weight);
    pair_weights_ += weight;
    if (a.crystal != b.crystal) {
      weights_with_others_[a.crystal] += weight;
      weights_with_others_[b.crystal] += weight;
    }
    pending_.pairs += 1;
    pending_.weight += weight;
    pending_.product += weight * a.rank * b.rank;
    pending_.square += weight * (a.rank * a.rank + b.rank * b.rank) / 2;
    pending_.expected += weight * std::sqrt(reliability);
  }

  void end_reflection() {
    if (pending_.pairs == 0) return;
    const double share = counting_ == Counting::pairs ? 1 : 1 / pending_.pairs,
                 weight = pending_.weight / pending_.pairs;
    const double product = share * pending_.product, square = share * pending_.square;
    weights_ += weight;
    weights_squared_ += weight * weight;
    expected_ += pending_.expected / pending_.pairs;
    products_ += product;
    squares_ += square;
    products_squared_ += product * product;
    mixed_ += product * square;
    squares_squared_ += square * square;
    pending_ = {};
  }

  /// The error is that of a ratio of two sums, from the scatter of their terms.
  Agreement agreement() const {
    if (!(squares_ > 0) || weights_ * weights_ < min_reflections * weights_squared_) return {};
    const double ratio = products_ / squares_;
    const double scatter = products_squared_ - 2 * ratio * mixed_ + ratio * ratio * squares_squared_;
    return {ratio, std::sqrt(std::max(scatter, 0.0)) / squares_, expected_ / weights_,
            std::ranges::max(weights_with_others_) / pair_weights_};
  }

 private:
  struct Pending {
    double pairs = 0, weight = 0, product = 0, square = 0, expected = 0;
  } pending_;
  Counting counting_;
  std::vector<double> weights_with_others_;  // Of each crystal.
  double pair_weights_ = 0;
  double weights_ = 0, weights_squared_ = 0, expected_ = 0, products_ = 0, squares_ = 0;
  double products_squared_ = 0, mixed_ = 0, squares_squared_ = 0;
};

/// Of every `stride`-th reflection, after each crystal's indices were multiplied by its rotation in `turns`. A pair
/// goes into the one of the results that `bins` names for Rotations::between, or in its last entry for Friedel mates.
/// Reflections that a rotation leaves in place do not count: two of their observations are related in several ways.
inline std::vector<Correlation> correlate(const Equivalents& sample, const Rotations& rotations,
                                          std::span<const std::size_t> turns, std::size_t stride,
                                          std::span<const std::size_t> bins, Counting counting = Counting::pairs) {
  constexpr std::size_t partners = 8;  // An observation is paired with so many of its equivalents.
  std::vector<Correlation> each(std::ranges::max(bins) + 1, Correlation(sample.crystals, counting));
  for (std::size_t reflection = 0; reflection < sample.reflections(); reflection += stride) {
    if (sample.stabilizers[reflection].count() > 1) continue;
    const std::span<const Equivalent> own = sample.of(reflection);
    const auto turned = [&](std::size_t i) { return rotations.product(own[i].rotation, turns[own[i].crystal]); };
    for (std::size_t i = 0; i < own.size(); ++i) {
      for (std::size_t j = i + 1; j < std::min(own.size(), i + 1 + partners); ++j) {
        const std::size_t rotation = rotations.between(turned(i), turned(j));
        const bool is_inversion = rotation == rotations.identity() && own[i].is_mate != own[j].is_mate;
        each[is_inversion ? bins.back() : bins[rotation]].add_pair(own[i], own[j]);
      }
    }
    for (Correlation& correlation : each) correlation.end_reflection();
  }
  return each;
}

}  // namespace ewald::bragg
