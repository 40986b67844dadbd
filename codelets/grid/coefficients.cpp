#include "codelets/grid/coefficients.hpp"

#include <algorithm>
#include <memory>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/grid/coefficients.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::grid::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/grid/product_math.inc"

#include "codelets/grid/pair_batch.inc"

void write_polynomials(const PairBatch& batch, const Formula& formula, const double* pab, const double* transforms,
                       double* out) {
  const Tag d;
  const int size = monomial_count(batch.shells.degree() + formula.degree());
  batch.load_density(pab);
  std::fill_n(batch.polynomial, size, op::Zero(d));
  for (int t = 0; t < formula.count; ++t) {
    batch.fill_tables(formula.terms[t]);
    batch.expand(formula.terms[t]);
  }
  V* result = batch.polynomial;
  if (transforms != nullptr) {
    result = batch.moments;
    for (int k = 0; k < size; ++k) result[k] = transformed(d, transforms, false, k, batch.polynomial);
  }
  for (int lane = 0; lane < batch.count; ++lane) {
    for (int k = 0; k < size; ++k) out[lane * size + k] = lanes_of(result)[k * lanes + lane];
  }
}

void expand_chunk(const Coefficients::Params& params, const PairTables& list, const double* pab, double* scratch,
                  Many<Out<double>> polynomials) {
  const int added = params.formula.degree();
  for (const Group& group : std::span{list.groups + params.chunk.first_group, std::size_t(params.chunk.groups)}) {
    for (int first = group.first_pair; first < group.first_pair + group.pairs; first += lanes) {
      write_polynomials(PairBatch(list, group, first, params.formula, added, scratch), params.formula, pab,
                        list.transforms_of(group, added),
                        polynomials[group.level].data + group.coefficients_of(first, added));
    }
  }
}

}  // namespace
}  // namespace ewald::grid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::grid {

HWY_EXPORT(expand_chunk);

void Coefficients::cpu(const Params& params, In<Primitive> primitives, In<std::int32_t> starts, In<Weight> weights,
                       In<Block> blocks, In<Group> groups, In<Pair> pairs, In<double> transforms, In<double> pab,
                       Scratch<double> scratch, Many<Out<double>> polynomials) {
  const PairTables list{primitives.data, starts.data,           weights.data,
                        blocks.data,     groups.data,           pairs.data,
                        transforms.data, params.transform_size, params.chunk.first_pair};
  HWY_DYNAMIC_DISPATCH(expand_chunk)(params, list, pab.data, scratch.data, polynomials);
}

}  // namespace ewald::grid
#endif
