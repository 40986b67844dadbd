#include "codelets/core/cuda.cuh"
#include "codelets/core/thread_ops.hpp"
#include "codelets/pipeline/noise.hpp"

namespace ewald::pipeline {
namespace {

namespace op {
using namespace thread_ops;
// clang-format off
EWALD_INLINE std::uint32_t Xor(std::uint32_t a, std::uint32_t b) { return a ^ b; }
template <int N> EWALD_INLINE std::uint32_t ShiftRight(std::uint32_t a) { return a >> N; }
template <int N> EWALD_INLINE std::uint32_t RotateRight(std::uint32_t a) { return a >> N | a << (32 - N); }
EWALD_INLINE float ConvertTo(Tag<float>, std::uint32_t a) { return static_cast<float>(a); }
EWALD_INLINE bool And(bool a, bool b) { return a && b; }
EWALD_INLINE bool AllFalse(Tag<float>, bool mask) { return !mask; }
// clang-format on
}  // namespace op

#include "codelets/pipeline/noise_math.inc"

__global__ void noise_kernel(Noise::Params params, In<double> image, In<float> background, Out<std::int32_t> pixels) {
  const std::size_t i = thread_index();
  if (i >= pixels.size) return;
  pixels[i] =
      static_cast<std::int32_t>(recorded(op::Tag<float>{}, op::Tag<std::uint32_t>{}, params,
                                         static_cast<std::uint32_t>(i), static_cast<float>(image[i]), background[i]));
}

}  // namespace

void Noise::cuda(Stream stream, const Params& params, In<double> image, In<float> background,
                 Out<std::int32_t> pixels) {
  noise_kernel<<<blocks_for(pixels.size, 256), 256, 0, stream>>>(params, image, background, pixels);
}

}  // namespace ewald::pipeline
