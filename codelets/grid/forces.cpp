#include "codelets/grid/forces.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/grid/forces.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::grid::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;

void add_forces(In<std::int64_t> first_terms, In<ForceTerm> terms, Many<In<double>> block_forces, Out<double> forces) {
  const op::CappedTag<double, 4> d;
  for (std::size_t atom = 0; atom < forces.size / 3; ++atom) {
    for (std::size_t axis = 0; axis < 3; axis += op::Lanes(d)) {
      auto sum = op::Zero(d);
      for (std::int64_t i = first_terms[atom]; i < first_terms[atom + 1]; ++i) {
        const double* const force = block_forces[terms[i].chunk].data + std::size_t{3} * terms[i].index;
        sum = op::Add(sum, op::LoadN(d, force + axis, 3 - axis));
      }
      op::StoreN(sum, d, forces.data + 3 * atom + axis, 3 - axis);
    }
  }
}

}  // namespace
}  // namespace ewald::grid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::grid {

HWY_EXPORT(add_forces);

void Forces::cpu(const Params& /*unused*/, In<std::int64_t> first_terms, In<ForceTerm> terms,
                 Many<In<double>> block_forces, Out<double> forces) {
  HWY_DYNAMIC_DISPATCH(add_forces)(first_terms, terms, block_forces, forces);
}

}  // namespace ewald::grid
#endif
