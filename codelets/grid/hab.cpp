#include "codelets/grid/hab.hpp"

#include <algorithm>
#include <memory>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/grid/hab.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::grid::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/grid/product_math.inc"

#include "codelets/grid/pair_batch.inc"

void load_moments(const PairBatch& batch, int size, const double* transforms, const double* source) {
  V* const target = transforms == nullptr ? batch.moments : batch.polynomial;
  for (int lane = 0; lane < lanes; ++lane) {
    const double* const own = source + std::min(lane, batch.count - 1) * size;
    for (int k = 0; k < size; ++k) lanes_of(target)[k * lanes + lane] = own[k];
  }
  if (transforms == nullptr) return;
  for (int k = 0; k < size; ++k) batch.moments[k] = transformed(Tag{}, transforms, true, k, target);
}

void add_to_hab(const PairBatch& batch, const Block* blocks, double* hab) {
  const std::ptrdiff_t row_size = batch.shells.b_count() * lanes;
  for (int lane = 0; lane < batch.count; ++lane) {
    const Pair& pair = batch.pairs[lane];
    const Block block = blocks[pair.block];
    const std::span<const Weight> of_b = batch.weights_of(pair.b, batch.shells.b_count());
    for (const Weight& a : batch.weights_of(pair.a, batch.shells.a_count())) {
      double* const target = hab + block.offset + std::int64_t{a.function} * block.stride_a;
      const double* const row = lanes_of(batch.integrals) + a.monomial * row_size + lane;
      const double factor = a.value;
      for (const Weight& b : of_b) {
        target[std::int64_t{b.function} * block.stride_b] += factor * b.value * row[b.monomial * lanes];
      }
    }
  }
}

/// Needs the density, its polynomial and the integrals, and overwrites the last.
Gradient<V> gradient_of(const PairBatch& batch, const Hab::Params& params) {
  const Tag d;
  const Shells shells = batch.shells;
  Gradient<V> gradient;
  clear_gradient(d, gradient);
  for (int k = 0; k < monomial_count(shells.degree() + params.formula.degree()); ++k) {
    add_coefficient_gradient(d, batch.product, k, batch.polynomial[k], batch.moments, params.derivatives > 1, gradient);
  }
  const int b_count = shells.b_count();
  for (int i = monomial_count(std::max(shells.a_min, 1) - 1); i < shells.a_count(); ++i) {
    for (int j = monomial_count(shells.b_min - 1); j < b_count; ++j) {
      add_lowered_gradient(d, monomial_at(i), batch.density[i * b_count + j], batch.integrals + j, b_count, gradient);
    }
  }
  for (int axis = 0; axis < 3 && params.is_kinetic(); ++axis) {
    const Term term = derivative_term(1, axis, true);
    batch.fill_tables(term);
    std::fill_n(batch.integrals, shells.cartesian_count(), op::Zero(d));
    batch.contract(term, shells.a_min);
    V sum = op::Zero(d);
    for (int i = 0; i < shells.cartesian_count(); ++i) sum = op::MulAdd(batch.density[i], batch.integrals[i], sum);
    gradient.on_a[axis] = op::MulAdd(batch.product.alpha, sum, gradient.on_a[axis]);
  }
  finish_gradient(batch.product, gradient);
  return gradient;
}

struct Outputs {
  double* hab;
  double* forces;
  double* virials;
};

void contract_batch(const PairBatch& batch, const Hab::Params& params, const Block* blocks, const double* pab,
                    const Outputs& out) {
  const Tag d;
  const bool with_forces = params.derivatives > 0;
  std::fill_n(batch.integrals, batch.shells.cartesian_count(), op::Zero(d));
  if (with_forces) {
    batch.load_density(pab);
    std::fill_n(batch.polynomial, monomial_count(batch.shells.degree() + params.formula.degree()), op::Zero(d));
  }
  for (int t = 0; t < params.formula.count; ++t) {
    const Term& term = params.formula.terms[t];
    batch.fill_tables(term);
    batch.contract(term, params.lowest_degree(batch.shells));
    if (with_forces) batch.expand(term);
  }
  add_to_hab(batch, blocks, out.hab);
  if (!with_forces) return;

  Gradient<V> gradient = gradient_of(batch, params);
  for (int lane = 0; lane < batch.count; ++lane) {
    const std::size_t block = batch.pairs[lane].block;
    for (int j = 0; j < 3; ++j) {
      out.forces[block * Hab::force_values + j] += lanes_of(gradient.on_a + j)[lane];
      out.forces[block * Hab::force_values + 3 + j] += lanes_of(gradient.on_b + j)[lane];
      for (int i = 0; i < 3 && params.derivatives > 1; ++i) {
        out.virials[block * Hab::virial_values + 3 * i + j] += lanes_of(gradient.virial[i] + j)[lane];
      }
    }
  }
}

void contract_chunk(const Hab::Params& params, const PairTables& list, Many<In<double>> moments, const double* pab,
                    double* scratch, double* hab, double* forces, double* virials) {
  const int added = params.added_degree();
  for (const Group& group : std::span{list.groups + params.chunk.first_group, std::size_t(params.chunk.groups)}) {
    for (int first = group.first_pair; first < group.first_pair + group.pairs; first += lanes) {
      const PairBatch batch(list, group, first, params.formula, added, scratch);
      load_moments(batch, monomial_count(group.shells.degree() + added), list.transforms_of(group, added),
                   moments[group.level].data + group.coefficients_of(first, added));
      contract_batch(batch, params, list.blocks, pab, {hab, forces, virials});
    }
  }
}

}  // namespace
}  // namespace ewald::grid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::grid {

HWY_EXPORT(contract_chunk);

void Hab::cpu(const Params& params, In<Primitive> primitives, In<std::int32_t> starts, In<Weight> weights,
              In<Block> blocks, In<Group> groups, In<Pair> pairs, In<std::int32_t> /*members*/, In<double> transforms,
              Many<In<double>> moments, In<double> pab, Scratch<double> scratch, Out<double> hab,
              Out<double> block_forces, Out<double> block_virials) {
  const PairTables list{primitives.data, starts.data,           weights.data,
                        blocks.data,     groups.data,           pairs.data,
                        transforms.data, params.transform_size, params.chunk.first_pair};
  for (const Out<double>& sums : {hab, block_forces, block_virials}) std::fill(sums.begin(), sums.end(), 0.0);
  HWY_DYNAMIC_DISPATCH(contract_chunk)
  (params, list, moments, pab.data, scratch.data, hab.data, block_forces.data, block_virials.data);
}

}  // namespace ewald::grid
#endif
