// Fisher's information about a shot's parameters, from its Gaussian spots. It shapes the optimiser's steps in both
// models, and does not move their minimum.
#pragma once

#include <array>
#include <functional>

#include "runtime/refine/modelled_boxes.hpp"

namespace ewald::refine {

struct BoxInformation {
  std::size_t box;
  const GaussianSpot& spot;
  double of_intensity;
  std::array<Quadratic, 6> of_logarithm;        // About the coefficients of the spot's logarithm.
  std::array<Quadratic, value::count> changes;  // Of those, by each value.

  /// The information about a change of the logarithm and another is the sum of the products of this and the other.
  Quadratic weighted(const Quadratic& change) const;
};

double sum_of_products(const Quadratic& a, const Quadratic& b);

/// With the restraints. Calls `visit` for each box, on one of the engine's cores, and waits.
Information::Shot information_of(const ModelledBoxes& boxes, const Values& values,
                                 const std::function<void(const BoxInformation&)>& visit = {});

}  // namespace ewald::refine
