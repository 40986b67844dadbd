#include "codelets/pipeline/noise.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/pipeline/noise.cpp"
#include <hwy/foreach_target.h>
// The rest is compiled once for each target.
#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::pipeline::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/pipeline/noise_math.inc"

HWY_FLATTEN void add_noise(const Noise::Params& params, In<double> image, In<float> background,
                           Out<std::int32_t> pixels) {
  const op::ScalableTag<float> d;
  const op::RebindToUnsigned<decltype(d)> du;
  const op::RebindToSigned<decltype(d)> di;
  std::array<float, 1024> signal{};
  for (std::size_t first = 0; first < pixels.size; first += signal.size()) {
    const std::size_t count = std::min(signal.size(), pixels.size - first);
    std::copy_n(&image[first], count, signal.begin());
    for (std::size_t i = 0; i < count; i += op::Lanes(d)) {
      const auto value = recorded(d, du, params, op::Iota(du, static_cast<std::uint32_t>(first + i)),
                                  op::LoadU(d, &signal[i]), op::LoadN(d, &background[first + i], count - i));
      op::StoreN(op::ConvertTo(di, value), di, &pixels[first + i], count - i);
    }
  }
}

}  // namespace ewald::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::pipeline {

HWY_EXPORT(add_noise);

void Noise::cpu(const Params& params, In<double> image, In<float> background, Out<std::int32_t> pixels) {
  HWY_DYNAMIC_DISPATCH(add_noise)(params, image, background, pixels);
}

}  // namespace ewald::pipeline
#endif
