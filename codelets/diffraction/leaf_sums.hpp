#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/diffraction/likelihood.hpp"

namespace ewald::diffraction {

/// The likelihood's sums of a task, leaf by leaf.
struct LeafOutputs {
  const ObservedPixel* observations;  // The whole shot's.
  double* sums;
  KeyedTerm* terms;
  std::size_t leaves;
};

/// Sums `count` finished pixels into the leaves from `first_leaf` on, on a core.
void sum_likelihood(const Scene& scene, const LikelihoodSettings& settings, const Targets& targets, std::uint32_t count,
                    const LeafOutputs& outputs, std::size_t first_leaf);

}  // namespace ewald::diffraction
