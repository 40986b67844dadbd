// An anisotropic Gaussian, for a vector of points along x or for one.

/// One row of an ellipsoid, along which the exponent is (xx·t + 2·slope)·t + base.
struct Row {
  double slope, base;

  EWALD_INLINE Row(const Ellipsoid& e, int y, int z) {
    const double ty = y - e.centre[1];
    const double tz = z - e.centre[2];
    slope = e.xy * ty + e.xz * tz;
    base = (e.yy * ty + 2 * e.yz * tz) * ty + e.zz * tz * tz;
  }

  template <class D, class V>
  EWALD_INLINE V exponent(D d, const Ellipsoid& e, V x) const {
    const V t = op::Sub(x, op::Set(d, e.centre[0]));
    return op::MulAdd(op::MulAdd(op::Set(d, e.xx), t, op::Set(d, 2 * slope)), t, op::Set(d, base));
  }
};

template <class D, class V>
EWALD_INLINE V gaussian(D d, const Ellipsoid& e, V exponent) {
  const V value = op::Mul(op::Set(d, e.height), op::Exp(d, op::Neg(exponent)));
  return op::IfThenElseZero(op::Le(exponent, op::Set(d, e.cutoff)), value);
}
