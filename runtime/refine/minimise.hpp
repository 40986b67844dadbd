// L-BFGS, from LBFGS++, in coordinates in which the expected Hessian is the identity, within iteratively
// reweighted rounds.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "runtime/refine/shot_fit.hpp"

namespace ewald::refine {

/// An estimate of the Hessian, at a point that lists the shared parameters and then each shot's Values. A parameter
/// that stays fixed has 1 on the diagonal, 0 beside it, and no slope.
struct Information {
  struct Shot {
    std::array<Values, value::count> own{};
    std::vector<std::size_t> keys;  // Shared parameters,
    std::vector<Values> couplings;  // and the row of each.
    double photons = 0;             // The information about the scale, as an effective number of photons.
  };
  std::vector<double> shared;  // A whole matrix if any shot has couplings, and else perhaps just a diagonal.
  std::vector<Shot> shots;
};

/// The variance of each linear function of a shot's values, which have this information.
std::vector<double> variances_of(std::span<const Values> functions, const Information::Shot& shot);

struct Objective {
  /// Returns the value and sets the slopes, or returns infinity where there is none.
  std::function<double(std::span<const double> point, std::span<double> slopes)> target;
  /// Begins each round. It may reweigh the target, as the point alone suggests.
  std::function<Information(std::span<const double> point)> begin_round;
};

/// All that a search needs to go on. Each round starts afresh from it, so a resumed search takes the same steps.
struct Search {
  std::vector<double> point;
  int rounds = 0, evaluations = 0;
};

/// Moves the search to a minimum that reweighing no longer moves, and calls `after_round` wherever it may be resumed.
/// The verdict is converged, unfinished or stuck.
Verdict minimise(const Objective& objective, Search& search, int max_evaluations,
                 const std::function<void()>& after_round = {});

}  // namespace ewald::refine
