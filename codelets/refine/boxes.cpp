#include "codelets/refine/boxes.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/refine/boxes.cpp"
#include <hwy/foreach_target.h>
// The rest is compiled once for each target.
#include <hwy/cache_control.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::refine::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;

using RealTag = op::ScalableTag<double>;
using FloatTag = op::Rebind<float, RealTag>;
using Real = op::Vec<RealTag>;
using Mask = op::Mask<RealTag>;
constexpr int lanes = static_cast<int>(op::MaxLanes(RealTag()));
constexpr int team_size = 1, batch = 16;

struct PixelLanes {
  Real observed, background;
};

// clang-format off
EWALD_INLINE int rank() { return 0; }
EWALD_INLINE void synchronise() {}
EWALD_INLINE Real real(double value) { return op::Set(RealTag(), value); }
EWALD_INLINE Real lane_numbers() { return op::Iota(RealTag(), 0); }
EWALD_INLINE Mask both(Mask a, Mask b) { return op::And(a, b); }
EWALD_INLINE bool any(Mask mask) { return !op::AllFalse(RealTag(), mask); }
EWALD_INLINE double sum_of_lanes(Real a) { return op::ReduceSum(RealTag(), a); }
EWALD_INLINE std::size_t filled(int count) { return std::min(count, lanes); }
EWALD_INLINE Real load(const double* first, int count) { return op::LoadN(RealTag(), first, filled(count)); }
EWALD_INLINE Real load(const float* first, int count) { return op::PromoteTo(RealTag(), op::LoadN(FloatTag(), first, filled(count))); }
EWALD_INLINE void store(Real a, double* first, int count) { op::StoreN(a, RealTag(), first, filled(count)); }
EWALD_INLINE void store(Real a, float* first, int count) { op::StoreN(op::DemoteTo(FloatTag(), a), FloatTag(), first, filled(count)); }
// clang-format on

// Highway's exponential and logarithm cover every double, and before AVX-512 they take twice as long as these.

using BitsTag = op::RebindToUnsigned<RealTag>;
/// Adding it leaves the nearest whole number in a double's low bits.
constexpr double rounder = 0x1.8p52;

EWALD_INLINE Real nearest_whole(Real a) { return (a + real(rounder)) - real(rounder); }

/// Σ coefficient(k) xᵏ for k below 2 × Pairs, in two chains.
template <int Pairs>
EWALD_INLINE Real polynomial(Real x, const std::array<double, 2 * Pairs>& coefficients) {
  const Real square = x * x;
  Real even = real(coefficients[2 * Pairs - 2]), odd = real(coefficients[2 * Pairs - 1]);
  for (int k = 2 * Pairs - 4; k >= 0; k -= 2) {
    even = op::MulAdd(even, square, real(coefficients[k]));
    odd = op::MulAdd(odd, square, real(coefficients[k + 1]));
  }
  return op::MulAdd(odd, x, even);
}

/// To 1e-11, for |a| < 700.
EWALD_INLINE Real exponential(Real a) {
  constexpr std::array taylor{1.0,       1.0,       1.0 / 2,    1.0 / 6,     1.0 / 24,
                              1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880};
  const Real shifted = op::MulAdd(a, real(std::numbers::log2e), real(rounder));
  const Real rest = op::NegMulAdd(shifted - real(rounder), real(std::numbers::ln2), a);
  return op::BitCast(RealTag(), op::Add(op::BitCast(BitsTag(), polynomial<5>(rest, taylor)),
                                        op::ShiftLeft<52>(op::BitCast(BitsTag(), shifted))));
}

/// To 2e-14, for a normal number above zero. It is e ln 2 + 2 artanh((m − 1) / (m + 1)), with m between √½ and √2.
EWALD_INLINE Real logarithm(Real a) {
  constexpr std::array taylor{2.0, 2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13, 2.0 / 15};
  const auto bits_of = [](double value) { return std::bit_cast<std::uint64_t>(value); };
  const auto bits = op::BitCast(BitsTag(), a), one = op::Set(BitsTag(), bits_of(1));
  const auto biased =
      op::ShiftRight<52>(op::Add(bits, op::Set(BitsTag(), bits_of(1) - bits_of(std::numbers::sqrt2 / 2))));
  const Real mantissa = op::BitCast(RealTag(), op::Add(op::Sub(bits, op::ShiftLeft<52>(biased)), one));
  const Real exponent =
      op::BitCast(RealTag(), op::Or(biased, op::Set(BitsTag(), bits_of(rounder)))) - real(rounder + 1023);
  const Real z = (mantissa - real(1)) / (mantissa + real(1));
  return op::MulAdd(exponent, real(std::numbers::ln2), z * polynomial<4>(z * z, taylor));
}

/// The lanes past `count` are not trusted.
EWALD_INLINE PixelLanes load(In<BoxPixel> pixels, std::size_t first, int count) {
  op::Vec<FloatTag> observed, background;
  if (first + lanes <= pixels.size) {
    op::LoadInterleaved2(FloatTag(), &pixels[first].observed, observed, background);
  } else {
    std::array<BoxPixel, lanes> last{};
    std::copy(pixels.begin() + first, pixels.end(), last.begin());
    op::LoadInterleaved2(FloatTag(), &last[0].observed, observed, background);
  }
  return {op::IfThenElse(op::FirstN(RealTag(), filled(count)), op::PromoteTo(RealTag(), observed), op::NaN(RealTag())),
          op::PromoteTo(RealTag(), background)};
}

#include "codelets/refine/boxes_math.inc"

/// A pixel's load lies in the middle of a long chain of operations, so a miss there would stall them all.
EWALD_INLINE void prefetch(const SpotInputs& in, std::size_t number) {
  constexpr std::size_t pixels_in_cache_line = 64 / sizeof(BoxPixel);
  const SpotBox& box = in.boxes[number];
  const std::size_t end = box.first_pixel + static_cast<std::size_t>(box.width) * box.height;
  for (std::size_t i = box.first_pixel; i < end; i += pixels_in_cache_line) {
    hwy::Prefetch(&in.pixels[i]);
    if (!in.pixel_weights.empty()) hwy::Prefetch(&in.pixel_weights[i]);
  }
}

}  // namespace

HWY_FLATTEN void draw(const SpotInputs& in, Out<double> image) {
  std::ranges::fill(image, 0.0);
  for (std::size_t box = 0; box < in.boxes.size; ++box) draw_box(in, box, image);
}

HWY_FLATTEN void sum_likelihood(const SpotInputs& in, SpotVector& total, Out<BoxSlopes> of_boxes) {
  total = {};
  for (std::size_t box = 0; box < in.boxes.size; ++box) {
    prefetch(in, box);
    add_likelihood(in, box, total, of_boxes);
  }
}

HWY_FLATTEN void sum_information(const SpotInputs& in, Out<SpotVector> total, Out<double> of_intensities,
                                 Out<BoxCouplings> couplings) {
  std::ranges::fill(total, SpotVector{});
  Moments<SpotVector> changes;
  for (std::size_t box = 0; box < in.boxes.size; ++box) {
    prefetch(in, box);
    add_information(in, box, changes, total.data, of_intensities, couplings);
  }
}

HWY_FLATTEN void find_residuals(const BoxParams& params, In<SpotBox> boxes, In<BoxPixel> pixels, In<double> image,
                                Out<BoxResidual> residuals) {
  for (std::size_t box = 0; box < boxes.size; ++box) residuals[box] = residual_of(params, boxes[box], pixels, image);
}

HWY_FLATTEN void weigh(const PixelWeights::Params& params, In<BoxPixel> pixels, In<double> image, Out<float> weights) {
  for (std::size_t first = 0; first < pixels.size; first += lanes) weigh_pixels(params, pixels, image, first, weights);
}

}  // namespace ewald::refine::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::refine {

HWY_EXPORT(draw);
HWY_EXPORT(sum_likelihood);
HWY_EXPORT(sum_information);
HWY_EXPORT(find_residuals);
HWY_EXPORT(weigh);

void SpotImage::cpu(const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                    Out<double> image) {
  HWY_DYNAMIC_DISPATCH(draw)({params, boxes, moved_q, intensities}, image);
}

void SpotLikelihood::cpu(const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                         In<BoxPixel> pixels, In<float> pixel_weights, Out<SpotVector> total, Out<BoxSlopes> of_boxes,
                         Scratch<SpotVector> /*scratch*/) {
  const SpotInputs in{params, boxes, moved_q, intensities, pixels, pixel_weights};
  HWY_DYNAMIC_DISPATCH(sum_likelihood)(in, total[0], of_boxes);
}

void SpotInformation::cpu(const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                          In<BoxPixel> pixels, In<float> pixel_weights, Out<SpotVector> total,
                          Out<double> of_intensities, Out<BoxCouplings> couplings, Scratch<SpotVector> /*scratch*/) {
  const SpotInputs in{params, boxes, moved_q, intensities, pixels, pixel_weights};
  HWY_DYNAMIC_DISPATCH(sum_information)(in, total, of_intensities, couplings);
}

void Residuals::cpu(const Params& params, In<SpotBox> boxes, In<BoxPixel> pixels, In<double> image,
                    Out<BoxResidual> residuals) {
  HWY_DYNAMIC_DISPATCH(find_residuals)(params, boxes, pixels, image, residuals);
}

void PixelWeights::cpu(const Params& params, In<BoxPixel> pixels, In<double> image, Out<float> weights) {
  HWY_DYNAMIC_DISPATCH(weigh)(params, pixels, image, weights);
}

}  // namespace ewald::refine
#endif
