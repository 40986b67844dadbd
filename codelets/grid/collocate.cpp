#include "codelets/grid/collocate.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/grid/collocate.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "codelets/core/simd.hpp"
#include "codelets/grid/short_exp.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::grid::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/grid/columns.inc"

/// The polynomial is contracted one axis at a time: with x for each strip, with z for each plane, and with y by
/// Horner's rule at each point.
template <int kDegree, bool kStepped>
struct AddTask {
  static constexpr int capacity = degree_capacity(kDegree);
  using AlongY = V[2][capacity + 1];

  static HWY_INLINE V horner(const V* coefficients, int degree, V t) {
    V value = coefficients[degree];
    for (int l = degree - 1; l >= 0; --l) value = op::MulAdd(value, t, coefficients[l]);
    return value;
  }

  template <bool kMirrored>
  static HWY_INLINE void add_stepped(const Walk& walk, const SteppedColumns<kMirrored>& columns, const PlanePair& pair,
                                     const V* in_plane, int degree, double* const (&planes)[2]) {
    if (columns.longest == 0) return;
    const Tag d;
    AlongY along_y;
    for (int p = 0; p < 2; ++p) contract_z(in_plane, degree, walk.z, pair.step[p], op::Zero(d), along_y[p]);
    const int centre = -walk.y.first;
    V distance = op::Zero(d);
    for (int e = 0; e < columns.longest; ++e, distance = op::Add(distance, op::Set(d, 1.0))) {
      const op::Mask<Tag> inside[2] = {op::Gt(columns.reach[0], distance), op::Gt(columns.reach[1], distance)};
      for (int side = 0; side < 2; ++side) {
        const int at = side == 0 ? centre - e : centre + 1 + e;
        const V t = op::Set(d, walk.y.t[at]);
        const V gaussian = op::Set(d, walk.y.factor[at]);
        const std::ptrdiff_t row = walk.rows[at];
        for (int p = 0; p < 2; ++p) {
          double* const points = planes[p] + row;
          const V value = horner(along_y[p], degree, t);
          if constexpr (HWY_TARGET <= HWY_AVX3) {
            op::BlendedStore(op::MulAdd(value, gaussian, op::Load(d, points)), inside[p], d, points);
          } else {
            op::Store(op::MulAdd(value, op::IfThenElseZero(inside[p], gaussian), op::Load(d, points)), d, points);
          }
        }
      }
    }
  }

  static HWY_INLINE void add_sphere(const Lattice& lattice, const Footprint& task, const Walk& walk,
                                    SphereColumns& columns, const AlongY& along_y, int degree,
                                    double* const (&planes)[2]) {
    const Tag d;
    const int first = columns.steps.lo - walk.y.first;
    const int last = columns.steps.hi - walk.y.first;
    columns.evaluate(lattice, task, walk.y.t[first]);
    V step = op::Set(d, columns.steps.lo);
    for (int at = first; at <= last; ++at, step = op::Add(step, op::Set(d, 1.0))) {
      if (kDegree == any_degree && task.rule == Rule::steep) columns.evaluate(lattice, task, walk.y.t[at]);
      const V t = op::Set(d, walk.y.t[at]);
      const V factor = op::Set(d, walk.y.factor[at]);
      const std::ptrdiff_t row = walk.rows[at];
      for (int p = 0; p < 2; ++p) {
        double* const points = planes[p] + row;
        const V gaussian = op::Mul(columns.take(p, step), factor);
        const V y = kDegree == any_degree ? op::Add(t, y_shift(d, lattice, degree, columns.column[p])) : t;
        op::Store(op::MulAdd(horner(along_y[p], degree, y), gaussian, op::Load(d, points)), d, points);
      }
    }
  }

  static HWY_INLINE void contract_x(const double* polynomial, int degree, const Strip& strip, V* out) {
    const Tag d;
#pragma GCC unroll 8
    for (int y = 0; y <= degree; ++y) {
#pragma GCC unroll 8
      for (int z = 0; y + z <= degree; ++z) {
        V value = op::Set(d, polynomial[monomial_index(degree - y - z, y, z)]);
#pragma GCC unroll 8
        for (int x = degree - y - z - 1; x >= 0; --x) {
          value = op::MulAdd(value, strip.t, op::Set(d, polynomial[monomial_index(x, y, z)]));
        }
        out[triangle_index(y, z)] = kStepped ? op::Mul(value, strip.factor) : value;
      }
    }
  }

  static HWY_INLINE void contract_z(const V* in_plane, int degree, const AxisTable& table, int step, V shift, V* out) {
    const Tag d;
    V t = op::Set(d, table.t[step - table.first]);
    if (kDegree == any_degree) t = op::Add(t, shift);
#pragma GCC unroll 8
    for (int y = 0; y <= degree; ++y) {
      V value = in_plane[triangle_index(y, degree - y)];
#pragma GCC unroll 8
      for (int z = degree - y - 1; z >= 0; --z) value = op::MulAdd(value, t, in_plane[triangle_index(y, z)]);
      out[y] = kStepped ? op::Mul(value, op::Set(d, table.factor[step - table.first])) : value;
    }
  }

  static void run(const Lattice& lattice, const Footprint& shared_task, int task_degree, const std::int32_t* shapes,
                  const double* polynomial, Walk& walk, double* padded) {
    const Footprint task = shared_task;  // Stores to the grid cannot change a copy.
    const int degree = kDegree == any_degree ? task_degree : kDegree;
    V in_plane[panel_capacity][triangle_count(capacity)];
    while (walk.next_panel(lattice, task)) {
      const int strips = walk.strip_count;
      for (int s = 0; s < strips; ++s) contract_x(polynomial, degree, walk.strips[s], in_plane[s]);
      for (int i = 0; i < walk.plane_count; ++i) {
        const PlanePair pair = walk.planes[i];
        for (int s = 0; s < strips; ++s) {
          const Strip& strip = walk.strips[s];
          double* const planes[2] = {padded + pair.offset[0] + strip.column, padded + pair.offset[1] + strip.column};
          if (kStepped && walk.mirrored) {
            add_stepped<true>(walk, {task, shapes, pair, strip}, pair, in_plane[s], degree, planes);
          } else if (kStepped) {
            add_stepped<false>(walk, {task, shapes, pair, strip}, pair, in_plane[s], degree, planes);
          } else {
            const V shift = z_shift(Tag{}, lattice, degree, strip.t);
            AlongY along_y;
            SphereColumns columns(lattice, task, walk, pair, strip);
            if (columns.steps.empty()) continue;
            for (int p = 0; p < 2; ++p) contract_z(in_plane[s], degree, walk.z, pair.step[p], shift, along_y[p]);
            add_sphere(lattice, task, walk, columns, along_y, degree, planes);
          }
        }
      }
    }
  }
};

/// Adds the points that a padded row repeats to their originals.
void fold_rows(const Lattice& lattice, const double* padded, std::size_t rows, bool overwrites, double* out) {
  const int period = lattice.period[0];
  const int stored = lattice.stored[0];
  for (std::size_t row = 0; row < rows; ++row, padded += lattice.pitch, out += stored) {
    if (overwrites) std::fill_n(out, stored, 0.0);
    for (int first = 0, end = stored < period ? stored : lattice.pitch; first < end; first += period) {
      for (int x = 0, count = std::min(period, end - first); x < count; ++x) out[x] += padded[first + x];
    }
  }
}

/// Whether some of `count` indices from `first` on fall among `planes`, after wrapping.
bool meets(int first, int count, Interval planes, int period) {
  const int start = wrap(first, period);
  return planes.contains(start) || wrap(planes.lo - start, period) < count;
}

struct Tables {
  const std::int32_t* bin_starts;
  const Footprint* footprints;
  const std::int32_t* shapes;
  const Group* groups;
  Many<In<double>> polynomials;
};

void add_tasks(const Collocate::Params& params, const Tables& tables, Residue share_of_tasks, Interval rounds,
               Walk& walk, double* padded) {
  for (int round = rounds.lo; round <= rounds.hi; ++round) {
    const Footprint& task = tables.footprints[share_of_tasks.in_round(round)];
    const Footprint& later = tables.footprints[share_of_tasks.in_round(std::min(round + 4, rounds.hi))];
    hwy::Prefetch(&later.cell);
    hwy::Prefetch(&later.rule);
    if (!params.sections.contains(task.section)) continue;
    if (!meets(task.cell[2] - task.extent[2], task.box(2).size(), params.planes, params.lattice.period[2])) continue;
    const Group& group = tables.groups[task.group];
    const double* const polynomial =
        tables.polynomials[group.chunk].data + group.coefficients_of(task.pair, params.added_degree);
    const int degree = task.degree + params.added_degree;
    hwy::Prefetch(polynomial);
    hwy::Prefetch(polynomial + monomial_count(degree) - 1);
    if (!walk.start(params.lattice, task, params.planes)) continue;
    const auto kernel = kernel_for<AddTask>(params.lattice, task, degree);
    kernel(params.lattice, task, degree, tables.shapes, polynomial, walk, padded);
  }
}

void add_share(const Collocate::Params& params, const Tables& tables, int share, double* padded) {
  const Bins& bins = params.bins;
  const int period = params.lattice.period[2];
  const int layer_bins = bins.count[0] * bins.count[1];
  const int depth = (1 << bins.shift) + 2 * bins.extent[2] + 1;
  const Residue share_of_tasks{share, std::countr_zero(static_cast<unsigned>(params.share_count))};
  Walk walk;
  for (int layer = 0; layer < bins.count[2] && params.planes.lo < period; ++layer) {
    if (!meets((layer << bins.shift) - bins.extent[2], depth, params.planes, period)) continue;
    const int first = tables.bin_starts[bins.first + layer * layer_bins];
    const int end = tables.bin_starts[bins.first + (layer + 1) * layer_bins];
    add_tasks(params, tables, share_of_tasks, {share_of_tasks.round_from(first), share_of_tasks.round_from(end) - 1},
              walk, padded);
  }
}

void collocate_slabs(const Collocate::Params& params, const std::int32_t* bin_starts, const Footprint* footprints,
                     const std::int32_t* shapes, const Group* groups, Many<In<double>> polynomials,
                     Scratch<double> scratch, double* slab) {
  const std::size_t size = params.lattice.padded_plane_size() * params.planes.size();
  void* memory = scratch.data;
  std::size_t room = scratch.size * sizeof(double);
  auto* const padded = static_cast<double*>(std::align(sizeof(V), size * sizeof(double), memory, room));
  for (int share = params.shares.lo; share <= params.shares.hi; ++share, slab += Collocate::slab_size(params)) {
    std::fill_n(padded, size, 0.0);
    add_share(params, {bin_starts, footprints, shapes, groups, polynomials}, share, padded);
    fold_rows(params.lattice, padded, std::size_t(params.lattice.stored[1]) * params.planes.size(),
              params.is_first_pass(), slab);
  }
}

}  // namespace
}  // namespace ewald::grid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::grid {

HWY_EXPORT(collocate_slabs);

void Collocate::cpu(const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints,
                    In<std::int32_t> shapes, In<Group> groups, Many<In<double>> polynomials, Scratch<double> scratch,
                    Out<double> slabs) {
  HWY_DYNAMIC_DISPATCH(collocate_slabs)
  (params, bin_starts.data, footprints.data, shapes.data, groups.data, polynomials, scratch, slabs.data);
}

}  // namespace ewald::grid
#endif
