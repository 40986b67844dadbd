// How a core walks a task's points, for collocation and integration alike: two planes at a time, in aligned vectors
// along x, down the columns along y. Nothing is set up for a single row.

using Tag = op::CappedTag<double, max_lanes>;
using V = op::Vec<Tag>;
constexpr int lanes = op::MaxLanes(Tag{});

HWY_INLINE V exponential(Tag d, V x) {
  using namespace short_exp;
  constexpr Series series;
  x = op::Max(x, op::Set(d, lowest));
  const V shifted = op::MulAdd(x, op::Set(d, log2_e), op::Set(d, rounder));
  const V twos = op::Sub(shifted, op::Set(d, rounder));
  const V rest = op::NegMulAdd(twos, op::Set(d, ln2_tail), op::NegMulAdd(twos, op::Set(d, ln2_head), x));
  const V square = op::Mul(rest, rest);
  V even = op::Set(d, series.term[Series::degree - 1]);  // Two chains halve the latency.
  V odd = op::Set(d, series.term[Series::degree]);
#pragma GCC unroll 8
  for (int k = Series::degree - 3; k >= 0; k -= 2) {
    even = op::MulAdd(even, square, op::Set(d, series.term[k]));
    odd = op::MulAdd(odd, square, op::Set(d, series.term[k + 1]));
  }
  const op::RebindToUnsigned<Tag> bits;
  const auto exponent = op::ShiftLeft<52>(op::BitCast(bits, shifted));
  return op::BitCast(d, op::Add(op::BitCast(bits, op::MulAdd(odd, rest, even)), exponent));
}

#include "codelets/grid/sphere_math.inc"

constexpr int box_capacity = 2 * max_extent + 2 + max_lanes;
constexpr int panel_capacity = 64 / lanes;

/// Kernels are compiled for each low degree, and once with `any_degree`. Without FMA that one alone has to do.
constexpr int any_degree = -1;
constexpr int unrolled_degrees = HWY_NATIVE_FMA ? max_unrolled_degree + 1 : 0;
constexpr int degree_capacity(int compiled) { return compiled == any_degree ? max_degree : compiled; }

/// The variable t and the factor of TableExponent, for consecutive steps along an axis.
struct AxisTable {
  HWY_ALIGN double t[box_capacity];
  HWY_ALIGN double factor[box_capacity];
  int first;

  HWY_INLINE void fill(const Lattice& lattice, const Footprint& task, int axis, Interval steps) {
    const Tag d;
    const TableExponent exponent(lattice, task, axis);
    first = steps.lo;
    for (int i = 0; i < steps.size(); i += lanes) {
      const V values = coordinates(lattice, task, axis, op::Iota(d, first + i));
      op::Store(values, d, t + i);
      op::Store(exponent.factor(d, values), d, factor + i);
    }
  }
  static HWY_INLINE V coordinates(const Lattice& lattice, const Footprint& task, int axis, V steps) {
    return op::Mul(op::Sub(steps, op::Set(Tag{}, task.centre[axis])), op::Set(Tag{}, lattice.step[axis]));
  }
};

/// One aligned vector of columns.
struct Strip {
  V t, factor;
  V inside;     // 1, or 0 in lanes that belong to another strip or lie outside the window.
  int column;   // In the padded row.
  int first;    // The step of lane 0.
  int nearest;  // The step that is closest to the centre.
};

/// The second may be absent; it then repeats the first, with no points.
struct PlanePair {
  std::ptrdiff_t offset[2];
  int step[2];
  bool both;
};

/// Working memory that is reused from task to task.
struct Walk {
  AxisTable y, z;
  std::uint32_t rows[box_capacity];  // Offsets in a plane, indexed like `y`.
  PlanePair planes[box_capacity];
  int plane_count;
  bool mirrored;  // Whether each pair has the same columns, being the two planes at one distance from the centre.
  Strip strips[panel_capacity];
  int strip_count;

  /// Prepares the task's planes among `slab`, and its rows. Returns whether it has points there.
  bool start(const Lattice& lattice, const Footprint& task, Interval slab) {
    x_window_ = lattice.window(task.mask, 0);
    const Interval y_window = lattice.window(task.mask, 1);
    if (x_window_.empty() || y_window.empty() || !list_planes(lattice, task, slab)) return false;
    next_step_ = task.box(0).lo;
    z.fill(lattice, task, 2, {planes[0].step[0], planes[mirrored ? 0 : plane_count - 1].step[1]});
    y.fill(lattice, task, 1, task.box(1));
    const int count = task.box(1).size();
    for (int i = 0, row = wrap(task.cell[1] + y.first, lattice.period[1]); i < count; row = 0) {
      const int end = std::min(count, i + lattice.period[1] - row);
      for (; i < end; ++i, ++row) rows[i] = static_cast<std::uint32_t>(row) * lattice.pitch;
    }
    for (int i = 0; i < count && task.rule != Rule::stepped && y_window.size() < lattice.period[1]; ++i) {
      if (y_window.contains(wrap(task.cell[1] + y.first + i, lattice.period[1]))) continue;
      rows[i] = y_window.lo * lattice.pitch;
      y.factor[i] = 0;
    }
    return true;
  }

  /// Prepares the next strips, which for all but the widest tasks are all of them. Returns whether there are any.
  bool next_panel(const Lattice& lattice, const Footprint& task) {
    const Tag d;
    const bool whole = x_window_.size() == lattice.period[0];
    const int end = task.box(0).hi + 1;
    strip_count = 0;
    int column = wrap(task.cell[0] + next_step_, lattice.period[0]);
    const int limit = whole ? lattice.pitch : x_window_.hi + 1;
    while (next_step_ < end && strip_count < panel_capacity) {
      if (column >= limit || column < x_window_.lo) {
        column = wrap(column, lattice.period[0]);
        if (x_window_.contains(column)) continue;
        next_step_ += std::min(wrap(x_window_.lo - column, lattice.period[0]), end - next_step_);
        column = x_window_.lo;
        continue;
      }
      Strip& strip = strips[strip_count++];
      strip.column = column / lanes * lanes;
      strip.first = next_step_ - (column - strip.column);
      const int count = std::min({strip.column + lanes - column, limit - column, end - next_step_});
      strip.nearest = std::clamp(0, next_step_, next_step_ + count - 1);
      const V steps = op::Iota(d, strip.first);
      const auto inside = op::And(op::Ge(steps, op::Set(d, next_step_)), op::Lt(steps, op::Set(d, next_step_ + count)));
      strip.inside = op::IfThenElseZero(inside, op::Set(d, 1.0));
      strip.t = op::IfThenElseZero(inside, AxisTable::coordinates(lattice, task, 0, steps));
      strip.factor = op::IfThenElseZero(inside, TableExponent(lattice, task, 0).factor(d, strip.t));
      next_step_ += count;
      column += count;
    }
    return strip_count > 0;
  }

 private:
  bool list_planes(const Lattice& lattice, const Footprint& task, Interval slab) {
    const Interval window = lattice.window(task.mask, 2);
    const Interval wanted{std::max(window.lo, slab.lo), std::min(window.hi, slab.hi)};
    const Interval box = task.box(2);
    const int period = lattice.period[2];
    const auto plane_size = static_cast<std::ptrdiff_t>(lattice.padded_plane_size());
    plane_count = 0;
    if (wanted.empty()) return false;
    int plane = wrap(task.cell[2] + box.lo, period);
    // A task that meets a plane twice keeps the order in which a thin slab would get its terms.
    const bool is_whole = wanted.size() == period || (wanted.lo <= plane && plane + box.size() - 1 <= wanted.hi);
    mirrored = task.rule == Rule::stepped && is_whole && box.size() <= period;
    if (mirrored) {
      const auto offset_of = [&](int step) { return (wrap(task.cell[2] + step, period) - slab.lo) * plane_size; };
      for (int step = box.lo; step <= 0; ++step) {
        planes[plane_count++] = {{offset_of(step), offset_of(1 - step)}, {step, 1 - step}, true};
      }
      return true;
    }
    for (int step = box.lo; step <= box.hi;) {
      if (!wanted.contains(plane)) {
        step += wrap(wanted.lo - plane, period);
        plane = wanted.lo;
        continue;
      }
      // A true sphere's recurrence starts where either plane does, so its pairs must not depend on the slab.
      const int second = step < box.hi && plane < wanted.hi && (task.rule == Rule::stepped || plane % 2 == 0) ? 1 : 0;
      const std::ptrdiff_t offset = (plane - slab.lo) * plane_size;
      planes[plane_count++] = {{offset, offset + second * plane_size}, {step, step + second}, second == 1};
      step += 1 + second;
      plane += 1 + second;
      if (plane == period) plane = 0;
    }
    return plane_count > 0;
  }

  Interval x_window_;
  int next_step_;
};

/// A strip of a stepped sphere in two planes. A lane with reach n has the steps 1 - n to n.
template <bool kMirrored>
struct SteppedColumns {
  V reach[2];
  int longest;

  HWY_INLINE SteppedColumns(const Footprint& task, const std::int32_t* shapes, const PlanePair& pair,
                            const Strip& strip) {
    const Tag d;
    const op::Rebind<std::int32_t, Tag> narrow;
    const std::int32_t* const first = shapes + task.shape_index(0, pair.step[0]);
    reach[0] = reach[1] = op::PromoteTo(d, op::LoadU(narrow, first + strip.first));
    longest = first[strip.nearest];
    if (kMirrored) return;
    const std::int32_t* const second = shapes + task.shape_index(0, pair.step[1]);
    reach[1] = pair.both ? op::PromoteTo(d, op::LoadU(narrow, second + strip.first)) : op::Zero(d);
    longest = std::max(longest, second[strip.nearest]);
  }
};

/// A strip of a true sphere in two planes, with the Gaussian as it moves down the columns.
struct SphereColumns {
  SphereColumn<V> column[2];
  V gaussian[2], ratio[2];
  Interval steps;

  HWY_INLINE SphereColumns(const Lattice& lattice, const Footprint& task, const Walk& walk, const PlanePair& pair,
                           const Strip& strip) {
    const Tag d;
    for (int p = 0; p < 2; ++p) {
      const int at = pair.step[p] - walk.z.first;
      column[p] = sphere_column(d, lattice, task, strip.t, op::Set(d, walk.z.t[at]));
      const auto used = op::Gt(strip.inside, op::Set(d, p == 0 || pair.both ? 0.0 : 1.0));
      column[p].lo = op::IfThenElse(used, column[p].lo, op::Set(d, task.box(1).hi + 1));
      column[p].hi = op::IfThenElse(used, column[p].hi, op::Set(d, task.box(1).lo - 1));
      ratio[p] = op::Mul(strip.factor, op::Set(d, walk.z.factor[at]));
    }
    steps = {static_cast<int>(op::ReduceMin(d, op::Min(column[0].lo, column[1].lo))),
             static_cast<int>(op::ReduceMax(d, op::Max(column[0].hi, column[1].hi)))};
  }

  HWY_INLINE void evaluate(const Lattice& lattice, const Footprint& task, double ty) {
    for (int p = 0; p < 2; ++p) gaussian[p] = column_gaussian(Tag{}, lattice, task, column[p], ty);
  }

  /// The Gaussian at this step without the table's factor, or zero. Moves on to the next step.
  HWY_INLINE V take(int p, V step) {
    const V value = op::IfThenElseZero(op::And(op::Ge(step, column[p].lo), op::Le(step, column[p].hi)), gaussian[p]);
    gaussian[p] = op::Mul(gaussian[p], ratio[p]);
    return value;
  }
};

/// Kernel<degree, stepped>::run for this task, or the one for any degree.
template <template <int, bool> class Kernel>
auto kernel_for(const Lattice& lattice, const Footprint& task, int degree) {
  using ByRule = std::array<decltype(&Kernel<any_degree, true>::run), 2>;
  static constexpr auto kernels = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    return std::array<ByRule, sizeof...(kIndex)>{
        ByRule{&Kernel<kIndex - 1, false>::run, &Kernel<kIndex - 1, true>::run}...};
  }
  (std::make_integer_sequence<int, unrolled_degrees + 1>{});
  const bool unrolled = degree < unrolled_degrees && task.rule != Rule::steep && !lattice.is_upright(degree);
  return kernels[unrolled ? degree + 1 : 0][task.rule == Rule::stepped ? 1 : 0];
}
