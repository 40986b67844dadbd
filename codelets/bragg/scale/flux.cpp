#include "codelets/bragg/scale/flux.hpp"

#include <algorithm>
#include <cmath>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/scale/flux.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;

/// A frame's additions wait for each other, so eight frames are added side by side.
constexpr std::size_t strands = 8;

/// One lane's running sum, which works through its own run of frames.
struct Strand {
  std::size_t frame, end_frame;
  std::size_t at;
  double sum = 0;
  std::size_t skipped = 0;

  template <class Real>
  void add_up_to(const Real* values, std::size_t end) {
    for (; at < end; ++at) {
      if (std::isfinite(values[at])) {
        sum += values[at];
      } else {
        ++skipped;
      }
    }
  }
};

using Pair = op::FixedTag<double, 2>;
HWY_INLINE op::Vec<Pair> load_pair(const double* from) { return op::LoadU(Pair{}, from); }
HWY_INLINE op::Vec<Pair> load_pair(const float* from) {
  return op::PromoteTo(Pair{}, op::LoadU(op::Rebind<float, Pair>{}, from));
}

/// Adds `count` values, an even number, to every strand. Each lane of a vector holds one strand's sum.
template <class Real>
void add_side_by_side(const Real* values, std::size_t count, Strand (&all)[strands]) {
  const Pair d;
  op::Vec<decltype(d)> sums[strands / 2];
  const Real* from[strands];
  for (std::size_t s = 0; s < strands; ++s) from[s] = values + all[s].at;
  for (std::size_t s = 0; s < strands; s += 2)
    sums[s / 2] = op::InterleaveLower(d, op::Set(d, all[s].sum), op::Set(d, all[s + 1].sum));
  for (std::size_t i = 0; i < count; i += 2) {
    hwy::Prefetch(values + all[i / 2 % strands].at + i + 256);
    for (std::size_t s = 0; s < strands; s += 2) {
      const auto a = load_pair(from[s] + i), b = load_pair(from[s + 1] + i);
      sums[s / 2] = op::Add(op::Add(sums[s / 2], op::InterleaveLower(d, a, b)), op::InterleaveUpper(d, a, b));
    }
  }
  alignas(16) double results[strands];
  for (std::size_t s = 0; s < strands; s += 2) op::Store(sums[s / 2], d, results + s);
  for (std::size_t s = 0; s < strands; ++s) {
    if (std::isfinite(results[s])) {  // Then so was every value.
      all[s].sum = results[s];
      all[s].at += count;
    } else {
      all[s].add_up_to(values, all[s].at + count);
    }
  }
}

template <class Real>
void mean_backgrounds(In<std::uint32_t> starts, const Real* values, Out<double> means) {
  const auto finish_frame = [&](Strand& strand) {
    strand.add_up_to(values, starts[strand.frame + 1]);
    const std::size_t count = starts[strand.frame + 1] - starts[strand.frame] - strand.skipped;
    means[strand.frame] = count > 0 ? strand.sum / static_cast<double>(count) : 0;
    strand = {strand.frame + 1, strand.end_frame, strand.at};
  };
  Strand all[strands];
  for (std::size_t s = 0, frame = 0; s < strands; frame = all[s++].end_frame) {
    const std::size_t share = std::size_t{starts[means.size]} * (s + 1) / strands;
    const std::size_t end =
        s + 1 == strands ? means.size : std::lower_bound(starts.data, starts.data + means.size, share) - starts.data;
    all[s] = {frame, end, starts[frame]};
  }
  while (true) {
    std::size_t count = 256;  // Bounds what is added again for one value that is not finite.
    for (Strand& strand : all) {
      while (strand.frame < strand.end_frame && starts[strand.frame + 1] - strand.at < 2) finish_frame(strand);
      count = std::min<std::size_t>(count, strand.frame < strand.end_frame ? starts[strand.frame + 1] - strand.at : 0);
    }
    if (count == 0) break;
    add_side_by_side(values, count / 2 * 2, all);
  }
  for (Strand& strand : all) {
    while (strand.frame < strand.end_frame) finish_frame(strand);
  }
}

}  // namespace

void mean_of_floats(In<std::uint32_t> starts, const float* values, Out<double> means) {
  mean_backgrounds(starts, values, means);
}
void mean_of_doubles(In<std::uint32_t> starts, const double* values, Out<double> means) {
  mean_backgrounds(starts, values, means);
}

void divide_doubles(In<std::uint32_t> starts, const double* flux, double* rlp) {
  const op::ScalableTag<double> d;
  for (std::size_t frame = 0; frame + 1 < starts.size; ++frame) {
    for (std::size_t i = starts[frame]; i < starts[frame + 1]; i += op::Lanes(d)) {
      const std::size_t left = starts[frame + 1] - i;
      op::StoreN(op::Div(op::LoadN(d, rlp + i, left), op::Set(d, flux[frame])), d, rlp + i, left);
    }
  }
}

/// A core divides more slowly than it reads. The product with the reciprocal is within 3 units of the last place of
/// the quotient, so both round to the same float unless they lie at a tie between two floats, or among the subnormal
/// ones. Only those few are divided.
void divide_floats(In<std::uint32_t> starts, const double* flux, float* rlp) {
  const op::ScalableTag<double> d;
  const op::RebindToUnsigned<decltype(d)> bits;
  const op::Rebind<float, decltype(d)> narrow;
  constexpr std::uint64_t tie = 1 << 28, margin = 8;
  for (std::size_t frame = 0; frame + 1 < starts.size; ++frame) {
    const auto reciprocal = op::Set(d, 1 / flux[frame]);
    const std::size_t end = starts[frame + 1];
    std::size_t i = starts[frame];
    for (; i + op::Lanes(d) <= end; i += op::Lanes(d)) {
      hwy::Prefetch(rlp + i + 1024);
      const auto value = op::PromoteTo(d, op::LoadU(narrow, rlp + i));
      auto quotient = op::Mul(value, reciprocal);
      const auto from_tie = op::And(op::Add(op::BitCast(bits, quotient), op::Set(bits, tie + margin)),
                                    op::Set(bits, 2 * tie - 2 * margin));
      const auto is_doubtful =
          op::Or(op::RebindMask(d, op::Eq(from_tie, op::Zero(bits))), op::Lt(op::Abs(quotient), op::Set(d, 1e-37)));
      if (HWY_UNLIKELY(!op::AllFalse(d, is_doubtful))) quotient = op::Div(value, op::Set(d, flux[frame]));
      op::StoreU(op::DemoteTo(narrow, quotient), narrow, rlp + i);
    }
    for (; i < end; ++i) rlp[i] = static_cast<float>(rlp[i] / flux[frame]);
  }
}

}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(mean_of_floats);
HWY_EXPORT(mean_of_doubles);
HWY_EXPORT(divide_floats);
HWY_EXPORT(divide_doubles);

template <class Real>
void MeanBackgrounds<Real>::cpu(const Params& /*unused*/, In<std::uint32_t> starts, In<Real> backgrounds,
                                Out<double> means) {
  if constexpr (std::is_same_v<Real, float>) {
    HWY_DYNAMIC_DISPATCH(mean_of_floats)(starts, backgrounds.data, means);
  } else {
    HWY_DYNAMIC_DISPATCH(mean_of_doubles)(starts, backgrounds.data, means);
  }
}

void RelativeFlux::cpu(const Params& /*unused*/, Many<In<double>> means, Out<double> flux) {
  double* next = flux.data;
  for (const In<double>& part : means) next = std::copy(part.begin(), part.end(), next);
  double sum = 0, count = 0;
  for (const double mean : flux) {
    if (mean > 0) {
      sum += mean;
      count += 1;
    }
  }
  for (double& mean : flux) mean = mean > 0 ? mean / (sum / count) : 1;
}

template <class Real>
void DivideByFlux<Real>::cpu(const Params& params, In<std::uint32_t> starts, In<double> flux, InOut<Real> rlp) {
  if constexpr (std::is_same_v<Real, float>) {
    HWY_DYNAMIC_DISPATCH(divide_floats)(starts, flux.data + params.first_frame, rlp.data);
  } else {
    HWY_DYNAMIC_DISPATCH(divide_doubles)(starts, flux.data + params.first_frame, rlp.data);
  }
}

template struct MeanBackgrounds<float>;
template struct MeanBackgrounds<double>;
template struct DivideByFlux<float>;
template struct DivideByFlux<double>;

}  // namespace ewald::bragg
#endif
