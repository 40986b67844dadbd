#include "codelets/common/pieces.hpp"

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace ewald {
namespace {

/// Memory bounds this, so the baseline's vectors are enough.
void stream_copy(const double* source, std::size_t count, double* target) {
  namespace op = hwy::HWY_NAMESPACE;
  const op::ScalableTag<double> d;
  const std::size_t lanes = op::Lanes(d);
  const auto starts_vector = [&](const double* at) {
    return reinterpret_cast<std::uintptr_t>(at) % (lanes * sizeof(double)) == 0;
  };
  std::size_t i = 0;
  for (; i < count && !starts_vector(target + i); ++i) target[i] = source[i];
#pragma GCC unroll 4
  for (; i + lanes <= count; i += lanes) op::Stream(op::LoadU(d, source + i), d, target + i);
  for (; i < count; ++i) target[i] = source[i];
  hwy::FlushStream();
}

}  // namespace
}  // namespace ewald
HWY_AFTER_NAMESPACE();

namespace ewald {

void GatherPiece::cpu(const Params& source, Out<double> piece) { stream_copy(source.data(), piece.size, piece.data); }

void ScatterPiece::cpu(const Params& params, In<double> whole) {
  stream_copy(whole.data + params.first, params.target.size(), params.target.data());
}

}  // namespace ewald
