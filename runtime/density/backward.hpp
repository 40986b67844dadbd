// The graphs that work site by site: the backward pass, and the direct sum.
#pragma once

#include "codelets/density/sites.hpp"
#include "runtime/density/atom_grids.hpp"

namespace ewald::density {

/// Those of f₀ + f' and of f'', for the elements that occur.
struct FormFactors {
  std::map<int, FormFactor> real, imaginary;
};

/// What each of these graphs starts from.
struct Scatterers {
  const Contents& contents;
  const FormFactors& form_factors;
  Buffer<const Operation> operations;  // The primitive ones.
  double centrings;
};

void submit_direct_factors(Item& item, const Scatterers& scatterers, std::span<const Reflections> reflections);

struct WeightedReflections {
  Buffer<const model::Miller> hkl;
  Buffer<const ReflectionWeight> weights;
};

/// These two add to `gradients`, which has one for each atom.
void submit_direct_gradient(Item& item, const Scatterers& scatterers, const WeightedReflections& reflections,
                            const Array<SiteGradient>& gradients);
void submit_map_gradient(Item& item, const Scatterers& scatterers, const WeightedReflections& reflections,
                         const Array<SiteGradient>& gradients, double d_min);

}  // namespace ewald::density
