#include "damp.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "damp.cpp"
#include <hwy/foreach_target.h>
// The rest is compiled once for each target.
#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace example::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;
#include "damp_math.inc"

void damp_all(float b_factor, ewald::In<float> inv_d2, ewald::InOut<float> amplitude) {
  const op::ScalableTag<float> d;
  for (std::size_t i = 0; i < amplitude.size; i += op::Lanes(d)) {
    const std::size_t left = amplitude.size - i;
    const auto damped = damp(d, op::LoadN(d, &amplitude[i], left), op::LoadN(d, &inv_d2[i], left), b_factor);
    op::StoreN(damped, d, &amplitude[i], left);
  }
}

}  // namespace example::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace example {

HWY_EXPORT(damp_all);

void Damp::cpu(const Params& params, ewald::In<float> inv_d2, ewald::InOut<float> amplitude) {
  HWY_DYNAMIC_DISPATCH(damp_all)(params.b_factor, inv_d2, amplitude);
}

}  // namespace example
#endif
