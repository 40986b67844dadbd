#include "codelets/common/reduction.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/common/reduction.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::HWY_NAMESPACE {

HWY_INLINE void add_to(double* target, const double* values, std::size_t count) {
  const op::ScalableTag<double> d;
  for (std::size_t i = 0; i < count; i += op::Lanes(d)) {
    const std::size_t left = count - i;
    op::StoreN(op::Add(op::LoadN(d, target + i, left), op::LoadN(d, values + i, left)), d, target + i, left);
  }
}

void reduce(Many<In<double>> pieces, Out<double> sum) {
  constexpr std::size_t block = 64;  // Columns whose strands fit the first-level cache.
  std::array<std::array<double, block>, Reduction::strands> strands;
  for (std::size_t first = 0; first < sum.size; first += block) {
    const std::size_t columns = std::min(block, sum.size - first);
    std::size_t leaves = 0;
    for (const In<double>& piece : pieces) {
      for (std::size_t at = first; at < piece.size; at += sum.size, ++leaves) {
        double* const strand = strands[leaves % Reduction::strands].data();
        if (leaves < Reduction::strands) std::fill_n(strand, columns, 0.0);
        add_to(strand, piece.data + at, columns);
      }
    }
    if (leaves == 0) strands[0].fill(0.0);
    for (std::size_t half = Reduction::strands / 2; half > 0; half /= 2) {
      for (std::size_t i = 0; i < half && i + half < leaves; ++i) {
        add_to(strands[i].data(), strands[i + half].data(), columns);
      }
    }
    std::copy_n(strands[0].data(), columns, sum.data + first);
  }
}

}  // namespace ewald::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald {

HWY_EXPORT(reduce);

void Reduction::cpu(const Params& /*unused*/, Many<In<double>> pieces, Out<double> sum) {
  check_sizes(pieces, sum);
  HWY_DYNAMIC_DISPATCH(reduce)(pieces, sum);
}

}  // namespace ewald
#endif
