// The points of a true sphere, for both back ends. Its users compile without fused multiply-adds, so that every
// operation here rounds alike everywhere and a point on the surface falls on the same side. Each defines `exponential`.

/// One column of a task. Along it, the square of the distance from the centre is base + 2·slope·t + metric₁₁·t².
template <class V>
struct SphereColumn {
  V base, slope;
  V lo, hi;  // Steps along y, within the task's box. An empty column has lo past that box's end and hi before it.
};

template <class D, class V = op::Vec<D>>
EWALD_INLINE SphereColumn<V> sphere_column(D d, const Lattice& lattice, const Footprint& task, V tx, V tz) {
  const auto& g = lattice.metric;
  const V slope = op::Add(op::Mul(op::Set(d, g[0][1]), tx), op::Mul(op::Set(d, g[1][2]), tz));
  const V along_x = op::Add(op::Mul(op::Set(d, g[0][0]), tx), op::Mul(op::Set(d, 2 * g[0][2]), tz));
  const V base = op::Add(op::Mul(along_x, tx), op::Mul(op::Mul(op::Set(d, g[2][2]), tz), tz));
  const V room = op::Sub(op::Set(d, task.radius_squared), base);
  const V discriminant = op::Add(op::Mul(slope, slope), op::Mul(op::Set(d, g[1][1]), room));
  const auto crosses = op::Gt(discriminant, op::Zero(d));
  const V root = op::Sqrt(op::IfThenElse(crosses, discriminant, op::Set(d, 1.0)));
  const V scale = op::Set(d, lattice.steps_per_root);
  const V centre = op::Set(d, task.centre[1]);
  const V first = op::Set(d, task.box(1).lo);
  const V last = op::Set(d, task.box(1).hi);
  const V lo = op::Max(first, op::Ceil(op::Sub(centre, op::Mul(op::Add(slope, root), scale))));
  const V hi = op::Min(last, op::Floor(op::Add(centre, op::Mul(op::Sub(root, slope), scale))));
  return {base, slope, op::IfThenElse(crosses, lo, op::Set(d, task.box(1).hi + 1)),
          op::IfThenElse(crosses, hi, op::Set(d, task.box(1).lo - 1))};
}

/// What the variables of a polynomial of this degree add to t₁ and to t₂. Only kernels for any degree ask.
template <class D, class V>
EWALD_INLINE V y_shift(D d, const Lattice& lattice, int degree, const SphereColumn<V>& column) {
  return op::Mul(column.slope, op::Set(d, lattice.is_upright(degree) ? lattice.steps_per_root : 0));
}
template <class D, class V>
EWALD_INLINE V z_shift(D d, const Lattice& lattice, int degree, V tx) {
  return op::Mul(tx, op::Set(d, lattice.is_upright(degree) ? lattice.shear : 0));
}

/// A table holds exp((a·t + b)·t) for each point of an axis. That is the Gaussian's own factor, except along x and z
/// of a true sphere: there it is that axis's share of the ratio between neighbours in a column.
struct TableExponent {
  double a = 0, b = 0;

  EWALD_INLINE TableExponent(const Lattice& lattice, const Footprint& task, int axis) {
    const double coupling = task.rule == Rule::stepped ? 1 : (task.rule == Rule::steep ? 0 : lattice.metric[1][axis]);
    if (task.rule == Rule::stepped || axis == 1) {
      a = -task.exponent * coupling;
    } else {
      b = -2 * task.exponent * coupling * lattice.step[1];
    }
  }
  template <class D, class V>
  EWALD_INLINE V factor(D d, V t) const {
    return exponential(d, op::Mul(op::MulAdd(op::Set(d, a), t, op::Set(d, b)), t));
  }
};

/// The Gaussian at a point of a column, over the table's factor for y.
template <class D, class V = op::Vec<D>>
EWALD_INLINE V column_gaussian(D d, const Lattice& lattice, const Footprint& task, const SphereColumn<V>& column,
                               double ty) {
  const double own = task.rule == Rule::steep ? lattice.metric[1][1] * ty * ty : 0;
  const V square = op::MulAdd(column.slope, op::Set(d, 2 * ty), op::Add(column.base, op::Set(d, own)));
  return exponential(d, op::Mul(square, op::Set(d, -task.exponent)));
}
