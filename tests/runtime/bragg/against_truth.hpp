// Judges merged intensities by their scale in each shell and by their sigmas, with one scale and no B factor.
#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace ewald::testing {

struct IntensityAndTruth {
  double d, found, sigma, truth;
};

/// The total of each of ten shells of equal volume over the true one, on the scale of all reflections.
inline std::array<double, 10> shells_over_truth(const std::vector<IntensityAndTruth>& all) {
  const double d_min = std::ranges::min(all, {}, &IntensityAndTruth::d).d;
  std::array<double, 10> found{}, truth{};
  double all_found = 0, all_true = 0;
  for (const IntensityAndTruth& own : all) {
    const int shell = std::min(static_cast<int>(10 * std::pow(d_min / own.d, 3)), 9);
    found[shell] += own.found;
    truth[shell] += own.truth;
    all_found += own.found;
    all_true += own.truth;
  }
  for (std::size_t shell = 0; shell < found.size(); ++shell) found[shell] *= all_true / all_found / truth[shell];
  return found;
}

inline double weighted_scale(const std::vector<IntensityAndTruth>& all) {
  double products = 0, squares = 0;
  for (const IntensityAndTruth& own : all) {
    products += own.found * own.truth / (own.sigma * own.sigma);
    squares += own.truth * own.truth / (own.sigma * own.sigma);
  }
  return products / squares;
}

/// The r.m.s. of (I - true) / sigma in each third, from weak to strong.
inline std::array<double, 3> errors_over_sigmas(std::vector<IntensityAndTruth> all) {
  std::ranges::sort(all, {}, &IntensityAndTruth::truth);
  const double scale = weighted_scale(all);
  std::array<double, 3> squares{};
  for (std::size_t i = 0; i < all.size(); ++i)
    squares[3 * i / all.size()] += std::pow((all[i].found - scale * all[i].truth) / all[i].sigma, 2);
  for (double& own : squares) own = std::sqrt(3 * own / static_cast<double>(all.size()));
  return squares;
}

inline double r_against_truth(const std::vector<IntensityAndTruth>& all) {
  const double scale = weighted_scale(all);
  double misses = 0, total = 0;
  for (const IntensityAndTruth& own : all) {
    misses += std::abs(own.found - scale * own.truth);
    total += scale * own.truth;
  }
  return misses / total;
}

inline void expect_true_intensities(const std::vector<IntensityAndTruth>& all) {
  using namespace ::testing;
  ASSERT_GT(all.size(), 500U);
  EXPECT_THAT(shells_over_truth(all), Each(DoubleNear(1, 0.05)));
  EXPECT_THAT(errors_over_sigmas(all), Each(AllOf(Ge(0.8), Le(1.25))));
}

}  // namespace ewald::testing
