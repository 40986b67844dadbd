#include "codelets/grid/integrate.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "codelets/grid/pad.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/grid/integrate.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>

#include "codelets/core/simd.hpp"
#include "codelets/grid/short_exp.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::grid::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/grid/columns.inc"

/// The transpose of collocation: sums down the columns first, then over planes, and across lanes only at the end.
template <int kDegree, bool kStepped>
struct TaskMoments {
  static constexpr int capacity = degree_capacity(kDegree);
  /// Short chains of additions keep the pipelines full, as far as the registers allow.
  static constexpr int chains = kStepped && capacity < (HWY_TARGET <= HWY_AVX3 ? 4 : 2) ? 2 : 1;
  /// Upright variables differ from lane to lane, so their powers cannot come from a table.
  static constexpr bool shifts = kDegree == any_degree && !kStepped;
  using AlongY = V[2][capacity + 1];

  template <bool kMirrored>
  static HWY_INLINE void sum_stepped(const Walk& walk, const SteppedColumns<kMirrored>& columns, const double* powers,
                                     int degree, const double* const (&planes)[2], AlongY& sums) {
    const Tag d;
    const int centre = -walk.y.first;
    AlongY far_side;
    for (int l = 0; l <= degree && chains == 2; ++l) far_side[0][l] = far_side[1][l] = op::Zero(d);
    V distance = op::Zero(d);
    for (int e = 0; e < columns.longest; ++e, distance = op::Add(distance, op::Set(d, 1.0))) {
      const op::Mask<Tag> inside[2] = {op::Gt(columns.reach[0], distance), op::Gt(columns.reach[1], distance)};
#pragma GCC unroll 2
      for (int side = 0; side < 2; ++side) {
        const int at = side == 0 ? centre - e : centre + 1 + e;
        const V first = op::IfThenElseZero(inside[0], op::LoadU(d, planes[0] + walk.rows[at]));
        const V second = op::IfThenElseZero(inside[1], op::LoadU(d, planes[1] + walk.rows[at]));
        add_row(first, second, powers + at * (degree + 1), degree, side == 1 && chains == 2 ? far_side : sums);
      }
    }
    for (int l = 0; l <= degree && chains == 2; ++l) {
      for (int p = 0; p < 2; ++p) sums[p][l] = op::Add(sums[p][l], far_side[p][l]);
    }
  }

  static HWY_INLINE void sum_sphere(const Lattice& lattice, const Footprint& task, const Walk& walk,
                                    SphereColumns& columns, const double* powers, int degree,
                                    const double* const (&planes)[2], AlongY& sums) {
    const Tag d;
    const int first = columns.steps.lo - walk.y.first;
    const int last = columns.steps.hi - walk.y.first;
    columns.evaluate(lattice, task, walk.y.t[first]);
    V step = op::Set(d, columns.steps.lo);
    for (int at = first; at <= last; ++at, step = op::Add(step, op::Set(d, 1.0))) {
      if (kDegree == any_degree && task.rule == Rule::steep) columns.evaluate(lattice, task, walk.y.t[at]);
      const V near = op::Mul(columns.take(0, step), op::LoadU(d, planes[0] + walk.rows[at]));
      const V far = op::Mul(columns.take(1, step), op::LoadU(d, planes[1] + walk.rows[at]));
      if constexpr (shifts) {
        const V factor = op::Set(d, walk.y.factor[at]);
        const V t = op::Set(d, walk.y.t[at]);
        add_powers(op::Mul(near, factor), op::Add(t, y_shift(d, lattice, degree, columns.column[0])), degree, sums[0]);
        add_powers(op::Mul(far, factor), op::Add(t, y_shift(d, lattice, degree, columns.column[1])), degree, sums[1]);
      } else {
        add_row(near, far, powers + at * (degree + 1), degree, sums);
      }
    }
  }

  static HWY_INLINE void add_powers(V value, V t, int degree, V* sums) {
    for (int l = 0; l <= degree; ++l, value = op::Mul(value, t)) sums[l] = op::Add(sums[l], value);
  }

  static HWY_INLINE void add_shifted_plane(const V* sums, V t, int degree, V* in_plane) {
    V power = op::Set(Tag{}, 1.0);
    for (int z = 0; z <= degree; ++z, power = op::Mul(power, t)) {
      for (int y = 0; y + z <= degree; ++y) {
        in_plane[triangle_index(y, z)] = op::MulAdd(sums[y], power, in_plane[triangle_index(y, z)]);
      }
    }
  }

  static HWY_INLINE void add_row(V first, V second, const double* powers, int degree, AlongY& sums) {
#pragma GCC unroll 8
    for (int l = 0; l <= degree; ++l) {
      const V power = op::Set(Tag{}, powers[l]);
      sums[0][l] = op::MulAdd(first, power, sums[0][l]);
      sums[1][l] = op::MulAdd(second, power, sums[1][l]);
    }
  }

  static HWY_INLINE void fill_powers(double factor, double t, int degree, double* powers) {
    for (int l = 0; l <= degree; ++l, factor *= t) powers[l] = factor;
  }

  static HWY_INLINE void add_planes(const AlongY& sums, const double (&z_powers)[2][capacity + 1], int degree,
                                    V* in_plane) {
    const Tag d;
#pragma GCC unroll 8
    for (int z = 0; z <= degree; ++z) {
      const V first = op::Set(d, z_powers[0][z]);
      const V second = op::Set(d, z_powers[1][z]);
#pragma GCC unroll 8
      for (int y = 0; y + z <= degree; ++y) {
        V& sum = in_plane[triangle_index(y, z)];
        sum = op::MulAdd(sums[0][y], first, op::MulAdd(sums[1][y], second, sum));
      }
    }
  }

  static HWY_INLINE void add_strips(const Walk& walk, V (*in_plane)[triangle_count(capacity)], int degree,
                                    double* moments) {
    const Tag d;
    for (int y = 0; y <= degree; ++y) {
      for (int z = 0; y + z <= degree; ++z) {
        V along_x[capacity + 1];
        for (int x = 0; x <= degree; ++x) along_x[x] = op::Zero(d);
        for (int s = 0; s < walk.strip_count; ++s) {
          const Strip& strip = walk.strips[s];
          V value = in_plane[s][triangle_index(y, z)];
          if (kStepped) value = op::Mul(value, strip.factor);
#pragma GCC unroll 8
          for (int x = 0; x <= degree; ++x, value = op::Mul(value, strip.t)) along_x[x] = op::Add(along_x[x], value);
        }
        for (int x = 0; x + y + z <= degree; ++x) moments[monomial_index(x, y, z)] += op::ReduceSum(d, along_x[x]);
      }
    }
  }

  static void run(const Lattice& lattice, const Footprint& shared_task, int task_degree, const std::int32_t* shapes,
                  const double* padded, Walk& walk, double* moments) {
    const Tag d;
    const Footprint task = shared_task;
    const int degree = kDegree == any_degree ? task_degree : kDegree;
    double y_powers[box_capacity * (capacity + 1)];
    for (int at = 0; at < task.box(1).size(); ++at) {
      fill_powers(walk.y.factor[at], walk.y.t[at], degree, y_powers + at * (degree + 1));
    }
    V in_plane[panel_capacity][triangle_count(capacity)];
    while (walk.next_panel(lattice, task)) {
      const int strips = walk.strip_count;
      for (int s = 0; s < strips; ++s) std::fill_n(in_plane[s], triangle_count(degree), op::Zero(d));
      for (int i = 0; i < walk.plane_count; ++i) {
        const PlanePair pair = walk.planes[i];
        double z_powers[2][capacity + 1];
        for (int p = 0; p < 2; ++p) {
          const int at = pair.step[p] - walk.z.first;
          fill_powers(kStepped ? walk.z.factor[at] : 1.0, walk.z.t[at], degree, z_powers[p]);
        }
        for (int s = 0; s < strips; ++s) {
          const Strip& strip = walk.strips[s];
          const double* const planes[2] = {padded + pair.offset[0] + strip.column,
                                           padded + pair.offset[1] + strip.column};
          AlongY sums;
#pragma GCC unroll 8
          for (int l = 0; l <= degree; ++l) sums[0][l] = sums[1][l] = op::Zero(d);
          if (kStepped && walk.mirrored) {
            sum_stepped<true>(walk, {task, shapes, pair, strip}, y_powers, degree, planes, sums);
          } else if (kStepped) {
            sum_stepped<false>(walk, {task, shapes, pair, strip}, y_powers, degree, planes, sums);
          } else {
            SphereColumns columns(lattice, task, walk, pair, strip);
            if (columns.steps.empty()) continue;
            sum_sphere(lattice, task, walk, columns, y_powers, degree, planes, sums);
          }
          if (!shifts) add_planes(sums, z_powers, degree, in_plane[s]);
          for (int p = 0; p < 2 && shifts; ++p) {
            const V t = op::Set(d, walk.z.t[pair.step[p] - walk.z.first]);
            add_shifted_plane(sums[p], op::Add(t, z_shift(d, lattice, degree, strip.t)), degree, in_plane[s]);
          }
        }
      }
      add_strips(walk, in_plane, degree, moments);
    }
  }
};

/// For a potential that starts with another plane than 0.
void rotate_planes(const Lattice& lattice, int first_plane, Walk& walk) {
  const auto plane_size = static_cast<std::ptrdiff_t>(lattice.padded_plane_size());
  for (int i = 0; i < walk.plane_count; ++i) {
    for (std::ptrdiff_t& offset : walk.planes[i].offset) {
      offset -= first_plane * plane_size;
      if (offset < 0) offset += lattice.stored[2] * plane_size;
    }
  }
}

void integrate_tasks(const Integrate::Params& params, const std::int32_t* order, const Footprint* footprints,
                     const std::int32_t* shapes, const Group* groups, const double* padded, double* moments) {
  const Lattice lattice = params.lattice;
  Walk walk;
  for (int i = 0; i < params.count; ++i) {
    if (i + 1 < params.count) {
      hwy::Prefetch(&footprints[order[i + 1]].cell);
      hwy::Prefetch(&footprints[order[i + 1]].rule);
    }
    const Footprint& task = footprints[order[i]];
    const int degree = task.degree + params.added_degree;
    double* const own = moments + groups[task.group].coefficients_of(task.pair, params.added_degree);
    std::fill_n(own, monomial_count(degree), 0.0);
    if (!walk.start(lattice, task, {0, lattice.stored[2] - 1})) continue;
    if (params.first_plane > 0) rotate_planes(lattice, params.first_plane, walk);
    kernel_for<TaskMoments>(lattice, task, degree)(lattice, task, degree, shapes, padded, walk, own);
  }
}

}  // namespace
}  // namespace ewald::grid::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::grid {

HWY_EXPORT(integrate_tasks);

void Integrate::cpu(const Params& params, In<std::int32_t> order, In<Footprint> footprints, In<std::int32_t> shapes,
                    In<Group> groups, In<double> padded, Out<double> moments, Scratch<std::uint32_t> /*unused*/) {
  HWY_DYNAMIC_DISPATCH(integrate_tasks)
  (params, order.data + params.first, footprints.data, shapes.data, groups.data, padded.data, moments.data);
}

/// A core runs this only in the place of a GPU, so no scratch buffer is kept for its padded copy.
void IntegrateSlabs::cpu(const Params& params, In<std::int32_t> order, In<Footprint> footprints,
                         In<std::int32_t> shapes, In<Group> groups, Many<In<double>> potentials,
                         Many<Out<double>> moments, In<double> /*pab*/, Scratch<std::uint32_t> tickets) {
  for (std::size_t i = 0; i < params.count; ++i) {
    std::vector<double> padded;
    for (const In<double>& potential : {potentials[2 * i], potentials[2 * i + 1]}) {
      if (potential.empty()) continue;
      Lattice part = params.slabs[i].lattice;
      part.stored[2] = static_cast<std::int32_t>(potential.size / part.plane_size());
      const std::size_t size = Pad::padded_size(part);
      padded.resize(padded.size() + size);
      Pad::cpu(part, potential, {&padded[padded.size() - size], size});
    }
    Integrate::cpu(params.slabs[i], order, footprints, shapes, groups, {padded.data(), padded.size()}, moments[i],
                   tickets);
  }
}

}  // namespace ewald::grid
#endif
