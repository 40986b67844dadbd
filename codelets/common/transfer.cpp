#include "codelets/common/transfer.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/common/transfer.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::HWY_NAMESPACE {

template <class From, class To>
void convert(const From* source, To* target, std::size_t count) {
  if constexpr (std::is_same_v<From, To>) {
    std::copy_n(source, count, target);
  } else {
    const op::ScalableTag<std::conditional_t<(sizeof(From) > sizeof(To)), From, To>> wide;
    const op::Rebind<From, decltype(wide)> from;
    const op::Rebind<To, decltype(wide)> to;
    for (std::size_t i = 0; i < count; i += op::Lanes(wide)) {
      const auto values = op::LoadN(from, source + i, count - i);
      if constexpr (sizeof(From) > sizeof(To)) {
        op::StoreN(op::DemoteTo(to, values), to, target + i, count - i);
      } else {
        op::StoreN(op::PromoteTo(to, values), to, target + i, count - i);
      }
    }
  }
}

// Highway's export macros take no comma, so the two types travel as a pair.
template <class Types, class Own = typename Types::first_type, class Dense = typename Types::second_type>
void gather_rows(const Strided<const Own>& source, Dense* dense) {
  for (std::size_t row = 0; row < source.rows; ++row, dense += source.columns) {
    if (source.column_stride == 1) {
      convert(&source.at(row, 0), dense, source.columns);
    } else {
      for (std::size_t i = 0; i < source.columns; ++i) dense[i] = static_cast<Dense>(source.at(row, i));
    }
  }
}

template <class Types, class Own = typename Types::first_type, class Dense = typename Types::second_type>
void scatter_rows(const Strided<Own>& target, const Dense* dense) {
  for (std::size_t row = 0; row < target.rows; ++row, dense += target.columns) {
    if (target.column_stride == 1) {
      convert(dense, &target.at(row, 0), target.columns);
    } else {
      for (std::size_t i = 0; i < target.columns; ++i) target.at(row, i) = narrow<Own>(dense[i]);
    }
  }
}

}  // namespace ewald::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald {

template <class Own, class Dense>
void Gather<Own, Dense>::cpu(const Params& source, Out<Dense> dense) {
  using Types = std::pair<Own, Dense>;
  HWY_EXPORT_T(table, gather_rows<Types>);
  HWY_DYNAMIC_DISPATCH_T(table)(source, dense.data);
}

template <class Own, class Dense>
void Scatter<Own, Dense>::cpu(const Params& target, In<Dense> dense) {
  using Types = std::pair<Own, Dense>;
  HWY_EXPORT_T(table, scatter_rows<Types>);
  HWY_DYNAMIC_DISPATCH_T(table)(target, dense.data);
}

#define EWALD_INSTANTIATE(Own, Dense)                               \
  template void Gather<Own, Dense>::cpu(const Params&, Out<Dense>); \
  template void Scatter<Own, Dense>::cpu(const Params&, In<Dense>);
EWALD_TRANSFER_TYPES(EWALD_INSTANTIATE)

void Concatenate::cpu(const Params& /*unused*/, Many<In<double>> pieces, Out<double> whole) {
  double* next = whole.data;
  for (const In<double>& piece : pieces) next = std::copy(piece.begin(), piece.end(), next);
}

}  // namespace ewald
#endif
