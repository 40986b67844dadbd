#include "codelets/grid/pad.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/grid/pad.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::grid::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;

void pad_rows(const Lattice& lattice, const double* potential, double* padded) {
  const op::ScalableTag<double> d;
  const int lanes = static_cast<int>(op::Lanes(d));
  const int own = std::min(lattice.stored[0], lattice.period[0]);
  const bool repeats = own == lattice.period[0];
  const std::size_t rows = std::size_t(lattice.stored[1]) * lattice.stored[2];
  for (std::size_t row = 0; row < rows; ++row, potential += lattice.stored[0], padded += lattice.pitch) {
    for (int first = 0; first < (repeats ? lattice.pitch : 1); first += own) {
      const int count = std::min(own, lattice.pitch - first);
      int x = 0;
      for (; x + lanes <= count; x += lanes) op::StoreU(op::LoadU(d, potential + x), d, padded + first + x);
      op::StoreN(op::LoadN(d, potential + x, count - x), d, padded + first + x, count - x);
    }
    if (!repeats) std::fill(padded + own, padded + lattice.pitch, 0.0);
  }
}

}  // namespace
}  // namespace ewald::grid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::grid {

HWY_EXPORT(pad_rows);

void Pad::cpu(const Lattice& lattice, In<double> potential, Out<double> padded) {
  HWY_DYNAMIC_DISPATCH(pad_rows)(lattice, potential.data, padded.data);
}

}  // namespace ewald::grid
#endif
