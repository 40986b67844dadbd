#include "codelets/bragg/integrate.hpp"

#include <cstring>

#include "codelets/bragg/integrate_stages.hpp"
#include "codelets/bragg/radial_background.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/integrate.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/bragg/fit_math.inc"

/// Copies the annulus to whole vectors, with saturated_pixel wherever there is no background. Returns their length.
int gather_background(const IntegrationFrame& frame, const Shoebox& box, std::int32_t* values) {
  const op::ScalableTag<std::int32_t> d;
  const int lanes = op::Lanes(d);
  const Circle outer(frame.radii.outer);
  const auto nothing = op::Set(d, saturated_pixel);
  int count = 0;
  for (int j = -outer.reach; j <= outer.reach; ++j) {
    const Span row = box.span_on_panel(outer, j);
    if (row.last < row.first) continue;
    const std::size_t first = box.pixel(row.first, j);
    const std::uint64_t guarded = frame.guards[first / 64] >> first % 64 | frame.guards[first / 64 + 1]
                                                                               << 1 << (63 - first % 64);
    const std::uint64_t wanted = ~guarded & ((std::uint64_t{2} << (row.last - row.first)) - 1);
    for (int i = 0; i <= row.last - row.first; i += lanes) {
      const std::uint64_t bits = wanted >> i & ((1U << lanes) - 1);
      const auto v = op::LoadU(d, frame.image + first + i);
      const auto is_taken = op::And(op::LoadMaskBits(d, reinterpret_cast<const std::uint8_t*>(&bits)),
                                    op::Ne(v, op::Set(d, masked_pixel)));
      op::Store(op::IfThenElse(is_taken, v, nothing), d, values + count);
      count += bits != 0 ? lanes : 0;
    }
  }
  return count;
}

PixelSums sum_up_to(const std::int32_t* values, int count, std::int32_t cut) {
  const op::ScalableTag<std::int32_t> d;
  auto low = op::Zero(d), high = low, taken = low, greatest = op::Set(d, masked_pixel);
  for (int i = 0; i < count; i += op::Lanes(d)) {
    const auto all = op::Load(d, values + i);
    const auto is_taken = op::Le(all, op::Set(d, cut));
    const auto v = op::IfThenElseZero(is_taken, all);
    low = op::Add(low, op::And(v, op::Set(d, 0xFFFF)));  // In halves, so that 32 bits hold the sums.
    high = op::Add(high, op::ShiftRight<16>(v));
    taken = op::Sub(taken, op::VecFromMask(d, is_taken));
    greatest = op::Max(greatest, v);
  }
  return {std::int64_t{op::ReduceSum(d, high)} * 65536 + op::ReduceSum(d, low), op::ReduceSum(d, taken),
          op::ReduceMax(d, greatest)};
}

void fit_reflection(const IntegrationFrame& frame, int index) {
  const op::ScalableTag<float> d;
  const int lanes = op::Lanes(d);
  constexpr int room = largest_grid * largest_grid + HWY_MAX_BYTES / sizeof(float);
  alignas(64) float xs[room], ys[room], ps[room], nets[room], kept[room];
  const Shoebox box(frame, index);
  const Profile profile(frame, box, index);
  const auto background = static_cast<float>(frame.sums[index].background);
  int count = 0;
  box.for_each(SerialTeam{}, Circle(frame.radii.disc), [&](int i, int j) {
    std::int32_t value = 0;
    kept[count] = is_fitted(frame, box, index, i, j, value) ? 1 : 0;
    nets[count] = static_cast<float>(value) - background;
    xs[count] = profile.centre != nullptr ? profile.centre[j * profile.side + i] : box.dx(i);
    ys[count++] = box.dy(j);
  });
  for (float* array : {xs, ys, nets, kept}) op::StoreU(op::Zero(d), d, array + count);
  auto whole = op::Zero(d), fitted = whole;
  for (int i = 0; i < count; i += lanes) {
    auto p = op::Load(d, xs + i);
    if (profile.centre == nullptr)
      p = op::IfThenElseZero(op::FirstN(d, count - i), gaussian(d, profile, p, op::Load(d, ys + i)));
    whole = op::Add(whole, p);
    p = op::Mul(p, op::Load(d, kept + i));
    fitted = op::Add(fitted, p);
    op::Store(p, d, ps + i);
  }
  struct Sums {
    FitSums operator()(float level, float signal) const {
      const op::ScalableTag<float> tag;
      op::Vec<decltype(tag)> sums[3] = {op::Zero(tag), op::Zero(tag), op::Zero(tag)};
      for (int i = 0; i < count; i += op::Lanes(tag)) {
        add_to_fit(tag, level, signal, op::Load(tag, ps + i), op::Load(tag, nets + i), sums);
      }
      return {op::ReduceSum(tag, sums[0]), op::ReduceSum(tag, sums[1]), op::ReduceSum(tag, sums[2])};
    }
    const float *ps, *nets;
    int count;
  };
  fit(frame.sums[index], op::ReduceSum(d, whole), op::ReduceSum(d, fitted), Sums{ps, nets, count},
      frame.measurements[index]);
}

void prefetch(const IntegrationFrame& frame, int index, float radius) {
  if (index >= frame.count) return;
  const Shoebox box(frame, index);
  const int reach = Circle(radius).reach;
  for (int j = -reach; j <= reach; ++j) {
    if (!box.is_on_panel(-reach, j)) continue;
    for (int i = -reach; i < reach + 16; i += 16) hwy::Prefetch(frame.image + box.pixel(i < reach ? i : reach, j));
  }
}

HWY_FLATTEN void integrate_frame(const IntegrationFrame& frame) {
  const SerialTeam team;
  const bool is_radial = frame.params.radial_bins > 0;
  for (int i = 0; i < frame.count && frame.params.overlap; ++i) reset_owners(team, frame, i);
  find_resolution_range(team, frame);
  for (int i = 0; i < frame.count; ++i) mark_mask(team, frame, i);

  alignas(64) std::int32_t values[64 * 64];
  RadialWindow window;
  for (int i = 0; i < frame.count; ++i) {
    prefetch(frame, i + 1, frame.radii.outer);
    const Shoebox box(frame, i);
    const int count = gather_background(frame, box, values);
    frame.sums[i] = boxsum(team, frame, box, i, [&](std::int32_t cut) { return sum_up_to(values, count, cut); });
    if (is_radial) {
      add_radial_background(team, frame, box, frame.sums[i], window);
    } else {
      learn_profile(team, frame, box, i, frame.sums[i]);
    }
  }
  for (int bin = 0; bin < frame.params.radial_bins; ++bin) set_radial_mean(frame, bin);
  for (int i = 0; i < frame.count && is_radial; ++i) {
    const Shoebox box(frame, i);
    correct_background(team, frame, box, frame.sums[i], window);
    learn_profile(team, frame, box, i, frame.sums[i]);
  }

  if (!frame.has_profile()) return;
  for (int shell = 0; shell < profile_shells; ++shell) build_profile(team, frame, shell);
  for (int i = 0; i < frame.count; ++i) {
    prefetch(frame, i + 1, frame.radii.disc);
    if (frame.sums[i].is_usable()) fit_reflection(frame, i);
  }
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
