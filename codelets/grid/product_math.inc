// The product of two Cartesian Gaussians as a polynomial about its centre P, for a vector of pairs or for one.

template <class V>
struct Product {
  V alpha, beta;
  V prefactor;
  V pa[3], pb[3];  // P - A and P - B.
};

template <class D, class V>
EWALD_INLINE Product<V> make_product(D d, V alpha, V beta, const V (&rab)[3]) {
  Product<V> product;
  product.alpha = alpha;
  product.beta = beta;
  const V inverse = op::Div(op::Set(d, 1.0), op::Add(alpha, beta));
  V distance = op::Zero(d);
  for (int i = 0; i < 3; ++i) {
    product.pa[i] = op::Mul(op::Mul(beta, inverse), rab[i]);
    product.pb[i] = op::Neg(op::Mul(op::Mul(alpha, inverse), rab[i]));
    distance = op::MulAdd(rab[i], rab[i], distance);
  }
  product.prefactor = op::Exp(d, op::Neg(op::Mul(op::Mul(op::Mul(alpha, beta), inverse), distance)));
  return product;
}

/// For each axis and each two powers along it, the polynomial in t = r - P that stands before the Gaussian.
template <class V>
struct AxisTables {
  V* data;
  int a_powers, b_powers, width;

  EWALD_INLINE V* at(int axis, int a, int b) const { return data + ((axis * a_powers + a) * b_powers + b) * width; }
  EWALD_INLINE V* end() const { return at(3, 0, 0); }
};

/// out = in · (t + shift), where `in` has this degree. They may be one array.
template <class V>
EWALD_INLINE void multiply_linear(const V* in, int degree, V shift, V* out) {
  out[degree + 1] = in[degree];
  for (int k = degree; k > 0; --k) out[k] = op::MulAdd(in[k], shift, in[k - 1]);
  out[0] = op::Mul(in[0], shift);
}

/// Multiplies by the polynomial before the Gaussian in the order-th derivative of s^n·exp(-ζs²), where s = t + shift.
/// Returns the new degree.
template <class D, class V>
EWALD_INLINE int multiply_factor(D d, V* polynomial, int degree, int n, int order, V zeta, V shift) {
  // The derivative is s^low times a polynomial in s² with up to three terms, of which `rest` follow the highest.
  const V slope = op::Mul(zeta, op::Set(d, -2.0));
  const int rest = order == 2 ? (n >= 2 ? 2 : 1) : (order == 1 && n >= 1 ? 1 : 0);
  const V top = order == 0 ? op::Set(d, 1.0) : (order == 1 ? slope : op::Mul(slope, slope));
  const V middle = order == 1 ? op::Set(d, n) : op::Mul(slope, op::Set(d, 2 * n + 1));
  for (int i = 0; i < n + order - 2 * rest; ++i) multiply_linear(polynomial, degree++, shift, polynomial);
  if (order == 0) return degree;

  V factor[5] = {top, op::Zero(d), op::Zero(d), op::Zero(d), op::Zero(d)};
  for (int i = 0; i < 2; ++i) {
    if (i >= rest) break;
    multiply_linear(factor, 2 * i, shift, factor);
    multiply_linear(factor, 2 * i + 1, shift, factor);
    factor[0] = op::Add(factor[0], i == 0 ? middle : op::Set(d, n * (n - 1)));
  }
  for (int k = degree + 2 * rest; k >= 0; --k) {
    V sum = op::Zero(d);
    for (int j = 0; j < 5; ++j) {
      if (j <= 2 * rest && j <= k && k - j <= degree) sum = op::MulAdd(factor[j], polynomial[k - j], sum);
    }
    polynomial[k] = sum;
  }
  return degree + 2 * rest;
}

/// One entry of the tables, which has the degree a + b + action.degree().
template <class D, class V>
EWALD_INLINE void axis_polynomial(D d, V alpha, V beta, V pa, V pb, AxisOperator action, int a, int b, V* out) {
  out[0] = action.times_a != 0 ? op::Add(alpha, alpha) : op::Set(d, 1.0);
  int degree = multiply_factor(d, out, 0, a, action.derive_a, alpha, pa);
  degree = multiply_factor(d, out, degree, b, action.derive_b, beta, pb);
  if (action.times_a != 0) multiply_linear(out, degree++, pa, out);
  if (action.times_b != 0) multiply_linear(out, degree, pb, out);
}

/// One coefficient in lattice coordinates from the Cartesian ones, or with `transpose` one Cartesian moment from those
/// in lattice coordinates.
template <class D, class V>
EWALD_INLINE V transformed(D d, const double* transforms, bool transpose, int index, const V* values) {
  const int degree = monomial_at(index).degree;
  const int first = monomial_count(degree - 1);
  const int count = triangle_count(degree);
  const double* const line = transforms + transform_start(degree) + (index - first) * (transpose ? count : 1);
  V sum = op::Zero(d);
  for (int i = 0; i < count; ++i) sum = op::MulAdd(op::Set(d, line[transpose ? i : i * count]), values[first + i], sum);
  return sum;
}

/// A pair's share of the forces and the virial. Moving both centres only moves the density, so the sum of the two
/// forces and the virial about P follow from the density's polynomial; only the force on a needs the matrix again.
template <class V>
struct Gradient {
  V on_a[3];
  V on_b[3];  // Holds the sum of both forces until finish_gradient.
  V virial[3][3];
};

template <class D, class V>
EWALD_INLINE void clear_gradient(D d, Gradient<V>& gradient) {
  for (int j = 0; j < 3; ++j) {
    gradient.on_a[j] = gradient.on_b[j] = op::Zero(d);
    for (int i = 0; i < 3; ++i) gradient.virial[i][j] = op::Zero(d);
  }
}

/// Adds what one coefficient of the density's polynomial gives.
template <class D, class V>
EWALD_INLINE void add_coefficient_gradient(D d, const Product<V>& product, int index, V coefficient, const V* moments,
                                           bool with_virial, Gradient<V>& gradient) {
  const Monomial k = monomial_at(index);
  const V twice = op::Add(coefficient, coefficient);
  const V raising = op::Mul(twice, op::Add(product.alpha, product.beta));
  for (int j = 0; j < 3; ++j) {
    const V lowering = op::Mul(coefficient, op::Set(d, k.power[j]));
    const int up = neighbour_index(k, j, 1);
    const int down = k.power[j] > 0 ? neighbour_index(k, j, -1) : 0;
    const V about_a = op::MulAdd(product.pa[j], moments[index], moments[up]);
    gradient.on_a[j] = op::MulAdd(op::Mul(twice, product.alpha), about_a, gradient.on_a[j]);
    gradient.on_b[j] = op::MulAdd(raising, moments[up], op::NegMulAdd(lowering, moments[down], gradient.on_b[j]));
    if (!with_virial) continue;
    for (int i = 0; i < 3; ++i) {
      V& element = gradient.virial[i][j];
      element = op::MulAdd(raising, moments[neighbour_index(monomial_at(up), i, 1)], element);
      element = op::NegMulAdd(lowering, moments[neighbour_index(monomial_at(down), i, 1)], element);
    }
  }
}

/// Adds what lowering the power m gives to the force on a. `integrals` is the column of the same power of b.
template <class D, class V>
EWALD_INLINE void add_lowered_gradient(D d, Monomial m, V density, const V* integrals, int stride,
                                       Gradient<V>& gradient) {
  for (int j = 0; j < 3; ++j) {
    if (m.power[j] == 0) continue;
    const V lowered = integrals[neighbour_index(m, j, -1) * stride];
    gradient.on_a[j] = op::NegMulAdd(op::Mul(density, op::Set(d, m.power[j])), lowered, gradient.on_a[j]);
  }
}

/// Linear, so it may also be applied to parts of a pair's sum.
template <class V>
EWALD_INLINE void finish_gradient(const Product<V>& product, Gradient<V>& gradient) {
  for (int j = 0; j < 3; ++j) {
    gradient.on_b[j] = op::Sub(gradient.on_b[j], gradient.on_a[j]);
    for (int i = 0; i < 3; ++i) {
      V& element = gradient.virial[i][j];
      element = op::MulAdd(product.pa[i], gradient.on_a[j], op::MulAdd(product.pb[i], gradient.on_b[j], element));
    }
  }
}
