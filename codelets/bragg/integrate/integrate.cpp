#include "codelets/bragg/integrate/integrate.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "codelets/bragg/integrate/background_slope.hpp"
#include "codelets/bragg/integrate/integrate_steps.hpp"
#include "codelets/bragg/integrate/radial_background.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/integrate/integrate.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/bragg/integrate/fit_math.inc"

using Ints = op::ScalableTag<std::int32_t>;
using Floats = op::ScalableTag<float>;

/// Calls take(i, j, inside) for the vectors that start at pixel (i, j) and cover a rectangle, with the lanes that lie
/// in the circle too. Every row has as many, since a branch that is missed costs more than a vector.
template <class F>
HWY_INLINE void for_each_vector(const Shoebox& box, const Circle& circle, Span columns, Span rows, const F& take) {
  const Ints d;
  for (int i = columns.first; i <= columns.last; i += op::Lanes(d)) {
    const auto x = op::Add(op::Mul(op::Iota(d, 0), op::Set(d, subpixels)), op::Set(d, box.fine_x(i)));
    const auto room =
        op::IfThenElseZero(op::FirstN(d, columns.last + 1 - i), op::Sub(op::Set(d, circle.limit), op::Mul(x, x)));
    for (int j = rows.first; j <= rows.last; ++j) take(i, j, op::Gt(room, op::Set(d, box.fine_y(j) * box.fine_y(j))));
  }
}

/// Adds in halves, so that 32 bits hold the sums.
struct VectorSums {
  HWY_INLINE void add(op::Mask<Ints> is_taken, op::Vec<Ints> values) {
    const auto v = op::IfThenElseZero(is_taken, values);
    low = op::Add(low, op::And(v, op::Set(d, 0xFFFF)));
    high = op::Add(high, op::ShiftRight<16>(v));
    count = op::Sub(count, op::VecFromMask(d, is_taken));
    greatest = op::Max(greatest, v);
  }
  HWY_INLINE PixelSums total() const {
    return {std::int64_t{op::ReduceSum(d, high)} * 65536 + op::ReduceSum(d, low), op::ReduceSum(d, count),
            op::ReduceMax(d, greatest)};
  }

  Ints d;
  op::Vec<Ints> low, high, count, greatest;
};

HWY_INLINE VectorSums no_sums() { return {{}, op::Zero(Ints{}), op::Zero(Ints{}), op::Zero(Ints{}), op::Zero(Ints{})}; }

/// Copies the annulus to whole vectors, with saturated_pixel wherever there is no background. Returns their length.
int gather_background(const IntegrationFrame& frame, const Shoebox& box, std::int32_t* values) {
  const Ints d;
  const Circle outer(frame.radii.outer);
  const auto* const guards = reinterpret_cast<const std::uint8_t*>(frame.guards);
  const auto own_bits = op::Shl(op::Set(d, 1), op::Iota(d, 0));
  int count = 0;
  for_each_vector(box, outer, box.columns(outer), box.rows(outer), [&](int i, int j, auto inside) HWY_ATTR {
    const std::size_t first = box.pixel(i, j);
    std::int32_t bits = 0;
    std::memcpy(&bits, guards + first / 8, sizeof bits);
    const auto v = op::LoadU(d, frame.image + first);
    const auto is_barred =
        op::Or(op::TestBit(op::Set(d, bits >> first % 8), own_bits), op::Eq(v, op::Set(d, masked_pixel)));
    op::Store(op::IfThenElse(op::AndNot(is_barred, inside), v, op::Set(d, saturated_pixel)), d, values + count);
    count += op::Lanes(d);
  });
  return count;
}

PixelSums sum_up_to(const std::int32_t* values, int count, std::int32_t cut) {
  const Ints d;
  VectorSums sums = no_sums();
  for (int i = 0; i < count; i += op::Lanes(d))
    sums.add(op::Le(op::Load(d, values + i), op::Set(d, cut)), op::Load(d, values + i));
  return sums.total();
}

/// Over what gather_background has copied. Sums of running sums weigh each row by k, its place from the end, and by
/// k (k + 1) / 2, without a product in the loop.
BackgroundMoments moments_up_to(const Shoebox& box, const Circle& outer, const std::int32_t* values, std::int32_t cut) {
  const Ints d;
  const Span columns = box.columns(outer), rows = box.rows(outer);
  const auto end = op::Set(d, rows.last + 1);
  auto i = op::Zero(d), j = i, ii = i, ij = i, jj = i, vi = i, vj = i;
  for (int first = columns.first; first <= columns.last; first += op::Lanes(d)) {
    auto count = op::Zero(d), k = count, triangle = count, v = count, vk = count;
    for (int row = rows.first; row <= rows.last; ++row, values += op::Lanes(d)) {
      const auto value = op::Load(d, values);
      const auto is_taken = op::Le(value, op::Set(d, cut));
      count = op::Sub(count, op::VecFromMask(d, is_taken));
      k = op::Add(k, count);
      triangle = op::Add(triangle, k);
      v = op::Add(v, op::IfThenElseZero(is_taken, value));
      vk = op::Add(vk, v);
    }
    const auto column = op::Iota(d, first), column_i = op::Mul(column, count);
    const auto column_j = op::Sub(op::Mul(end, count), k), kk = op::Sub(op::Add(triangle, triangle), k);
    i = op::Add(i, column_i);
    j = op::Add(j, column_j);
    ii = op::MulAdd(column, column_i, ii);
    ij = op::MulAdd(column, column_j, ij);
    jj = op::MulAdd(end, op::Sub(column_j, k), op::Add(jj, kk));
    vi = op::MulAdd(column, v, vi);
    vj = op::MulAdd(end, v, op::Sub(vj, vk));
  }
  const op::RebindToUnsigned<Ints> wrapping;
  return {op::ReduceSum(d, i),
          op::ReduceSum(d, j),
          op::ReduceSum(d, ii),
          op::ReduceSum(d, ij),
          op::ReduceSum(d, jj),
          op::ReduceSum(wrapping, op::BitCast(wrapping, vi)),
          op::ReduceSum(wrapping, op::BitCast(wrapping, vj))};
}

/// sum_disc in vectors, for the usual disc that lies wholly on its panel and has no owners.
DiscSums sum_disc(const IntegrationFrame& frame, const Shoebox& box, int index) {
  const Ints d;
  const Circle disc(frame.radii.disc);
  if (frame.params.overlap || !box.is_on_panel(disc)) return bragg::sum_disc(SerialTeam{}, frame, box, index);
  VectorSums sums = no_sums();
  auto masked = op::MaskFalse(d), saturated = masked;
  for_each_vector(box, disc, box.columns(disc), box.rows(disc), [&](int i, int j, auto inside) HWY_ATTR {
    const auto v = op::LoadU(d, frame.image + box.pixel(i, j));
    const auto is_masked = op::Eq(v, op::Set(d, masked_pixel)), is_saturated = op::Eq(v, op::Set(d, saturated_pixel));
    masked = op::Or(masked, op::And(inside, is_masked));
    saturated = op::Or(saturated, op::And(inside, is_saturated));
    sums.add(op::AndNot(op::Or(is_masked, is_saturated), inside), v);
  });
  const PixelSums total = sums.total();
  return {total.sum, total.count, !op::AllFalse(d, masked), !op::AllFalse(d, saturated), false};
}

void fit_reflection(const IntegrationFrame& frame, int index) {
  const Floats d;
  constexpr int row = 48;  // Whole vectors that hold the largest disc.
  alignas(64) float ps[largest_grid * row], nets[largest_grid * row];
  const Shoebox box(frame, index);
  const Circle disc(frame.radii.disc);
  const Profile profile(frame, box, index);

  // A disc with pixels that are not its own is copied, with those masked.
  std::int32_t copy[largest_grid * row];
  const std::int32_t* centre = frame.image + box.pixel(0, 0);
  std::ptrdiff_t stride = frame.params.shape.width;
  if (frame.params.overlap || !box.is_on_panel(disc)) {
    std::int32_t* const own_centre = copy + disc.reach * row + disc.reach;
    std::fill_n(copy, profile.side * row, masked_pixel);
    box.for_each(SerialTeam{}, disc, [&](int i, int j) {
      if (std::int32_t value = 0; is_fitted(frame, box, index, i, j, value)) own_centre[j * row + i] = value;
    });
    centre = own_centre;
    stride = row;
  }

  const auto background = op::Set(d, static_cast<float>(frame.sums[index].background));
  auto whole = op::Zero(d), fitted = whole;
  int count = 0;
  const Span square{-disc.reach, disc.reach};
  for_each_vector(box, disc, square, square, [&](int i, int j, auto inside) HWY_ATTR {
    auto p = profile.centre != nullptr
                 ? op::LoadN(d, profile.centre + j * profile.side + i, disc.reach + 1 - i)
                 : gaussian(d, profile, op::Add(op::Iota(d, 0), op::Set(d, box.dx(i))), op::Set(d, box.dy(j)));
    p = op::IfThenElseZero(op::RebindMask(d, inside), p);
    whole = op::Add(whole, p);
    const auto v = op::LoadU(Ints{}, centre + j * stride + i);
    p = op::IfThenZeroElse(op::RebindMask(d, op::Eq(v, op::Set(Ints{}, masked_pixel))), p);
    fitted = op::Add(fitted, p);
    op::Store(p, d, ps + count);
    op::Store(op::Sub(op::ConvertTo(d, v), background), d, nets + count);
    count += op::AllFalse(Ints{}, inside) ? 0 : op::Lanes(d);
  });
  const auto sums_for = [&](float level, float signal) HWY_ATTR {
    op::Vec<Floats> sums[3] = {op::Zero(d), op::Zero(d), op::Zero(d)};
    for (int i = 0; i < count; i += op::Lanes(d))
      add_to_fit(d, level, signal, op::Load(d, ps + i), op::Load(d, nets + i), sums);
    return FitSums{op::ReduceSum(d, sums[0]), op::ReduceSum(d, sums[1]), op::ReduceSum(d, sums[2])};
  };
  fit(frame.sums[index], op::ReduceSum(d, whole), op::ReduceSum(d, fitted), sums_for, frame.measurements[index]);
}

/// Takes the reflections band by band of the image, so that neighbours share cache lines and pages, and fetches each
/// one's pixels ahead.
class BandOrder {
 public:
  explicit BandOrder(const IntegrationFrame& frame) : frame_(frame), keys_(frame.count) {
    for (int i = 0; i < frame.count; ++i) {
      const Reflection& r = frame.reflections[i];
      const auto band = static_cast<std::uint64_t>(r.panel) << 12 | static_cast<int>(r.y) / 32;
      keys_[i] = (band << 16 | static_cast<int>(r.x)) << owner_index_bits | i;
    }
    std::sort(keys_.begin(), keys_.end());
  }

  template <class F>
  HWY_INLINE void visit(float radius, const F& take) const {
    const Circle circle(radius);
    for (int place = 0; place < frame_.count; ++place) {
      const Shoebox next(frame_, index_at(std::min(place + 2, frame_.count - 1)));
      const Span columns = next.columns(circle), rows = next.rows(circle);
      for (int i = columns.first; i < columns.last + 16; i += 16) {
        for (int j = rows.first; j <= rows.last; ++j) __builtin_prefetch(frame_.image + next.pixel(i, j), 0, 2);
      }
      take(index_at(place));
    }
  }

 private:
  int index_at(int place) const { return static_cast<int>(keys_[place] % (1U << owner_index_bits)); }

  const IntegrationFrame& frame_;
  std::vector<std::uint64_t> keys_;
};

HWY_FLATTEN void integrate_frame(const IntegrationFrame& frame) {
  const SerialTeam team;
  const bool is_radial = frame.params.radial_bins > 0;
  for (int i = 0; i < frame.count && frame.params.overlap; ++i) reset_owners(team, frame, i);
  find_resolution_range(team, frame);
  for (int i = 0; i < frame.count; ++i) mark_mask(team, frame, i);

  const BandOrder order(frame);
  alignas(64) std::int32_t values[64 * 64];
  RadialWindow window;
  const Circle outer(frame.radii.outer);
  order.visit(frame.radii.outer, [&](int i) HWY_ATTR {
    const Shoebox box(frame, i);
    const int count = gather_background(frame, box, values);
    frame.sums[i] = boxsum(team, frame, i, box, sum_disc(frame, box, i),
                           [&](std::int32_t cut) HWY_ATTR { return sum_up_to(values, count, cut); });
    if (is_radial) {
      add_radial_background(team, frame, box, frame.sums[i], window);
    } else {
      frame.slopes[i] = measure_slope(frame, box, frame.sums[i],
                                      [&]() HWY_ATTR { return moments_up_to(box, outer, values, frame.sums[i].cut); });
      pool_slope(team, frame, frame.slopes[i], SlopePass::plain, frame.slopes[i].weight);
    }
  });
  for (int bin = 0; bin < frame.params.radial_bins; ++bin) set_radial_mean(frame, bin);
  for (int i = 0; i < frame.count && !is_radial; ++i) reweigh_slope(team, frame, i);
  for (int i = 0; i < frame.count && !is_radial; ++i) correct_for_slope(frame, i, frame.sums[i]);
  order.visit(is_radial ? frame.radii.outer : frame.radii.disc, [&](int i) HWY_ATTR {
    const Shoebox box(frame, i);
    if (is_radial) correct_background(team, frame, box, frame.sums[i], window);
    learn_profile(team, frame, box, i, frame.sums[i]);
  });

  if (!frame.has_profile()) return;
  for (int shell = 0; shell < profile_shells; ++shell) build_profile(team, frame, shell);
  order.visit(frame.radii.disc, [&](int i) HWY_ATTR {
    if (frame.sums[i].is_usable()) fit_reflection(frame, i);
  });
}

}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(integrate_frame);

std::size_t Integrate::scratch_bytes(const Params& params) {
  return IntegrationFrame(params, nullptr).bytes * params.frames;
}

void Integrate::cpu(const Params& params, In<std::int32_t> images, In<PanelGeometry> panels, In<FrameState> frames,
                    In<Reflection> reflections, Scratch<std::byte> scratch, Out<Measurement> measurements) {
  IntegrationFrame frame(params, scratch.data);
  for (int i = 0; i < params.frames; ++i) {
    frame.select(i, images.data, panels.data, frames.data, reflections.data, measurements.data);
    if (frame.count == 0) continue;
    std::memset(scratch.data, 0, frame.bytes_to_clear);
    HWY_DYNAMIC_DISPATCH(integrate_frame)(frame);
  }
}

}  // namespace ewald::bragg
#endif
