// Arithmetic on jets, vectors and matrices. A formula that is a template on S takes Real or Jet<Real>.

template <class T>
using Plain = std::type_identity_t<T>;

// clang-format off
template <class T> EWALD_INLINE Jet<T> operator+(const Jet<T>& a, const Jet<T>& b) { return {a.value + b.value, a.first + b.first, a.second + b.second}; }
template <class T> EWALD_INLINE Jet<T> operator+(const Jet<T>& a, const Plain<T>& b) { return {a.value + b, a.first, a.second}; }
template <class T> EWALD_INLINE Jet<T> operator+(const Plain<T>& a, const Jet<T>& b) { return b + a; }
template <class T> EWALD_INLINE Jet<T> operator-(const Jet<T>& a) { return {-a.value, -a.first, -a.second}; }
template <class T> EWALD_INLINE Jet<T> operator-(const Jet<T>& a, const Jet<T>& b) { return a + -b; }
template <class T> EWALD_INLINE Jet<T> operator-(const Jet<T>& a, const Plain<T>& b) { return a + -b; }
template <class T> EWALD_INLINE Jet<T> operator-(const Plain<T>& a, const Jet<T>& b) { return a + -b; }
template <class T> EWALD_INLINE Jet<T> operator*(const Jet<T>& a, const Plain<T>& b) { return {a.value * b, a.first * b, a.second * b}; }
template <class T> EWALD_INLINE Jet<T> operator*(const Plain<T>& a, const Jet<T>& b) { return b * a; }
// clang-format on

template <class T>
EWALD_INLINE Jet<T> operator*(const Jet<T>& a, const Jet<T>& b) {
  return {a.value * b.value, a.first * b.value + a.value * b.first,
          a.second * b.value + 2.0 * a.first * b.first + a.value * b.second};
}

/// f(a), from f and its two derivatives at a's value.
template <class T>
EWALD_INLINE Jet<T> chain(const Jet<T>& a, const T& f, const T& slope, const T& bend) {
  return {f, slope * a.first, bend * a.first * a.first + slope * a.second};
}

EWALD_INLINE Real inverse(Real a) { return 1.0 / a; }

template <class T>
EWALD_INLINE Jet<T> inverse(const Jet<T>& a) {
  const T f = 1.0 / a.value;
  return chain<T>(a, f, -f * f, 2.0 * f * f * f);
}

template <class T>
EWALD_INLINE Jet<T> inverse_sqrt(const Jet<T>& a) {
  const T f = inverse_sqrt(a.value);
  const T cube = f * f * f;
  return chain<T>(a, f, -0.5 * cube, 0.75 * cube * f * f);
}

template <class T>
EWALD_INLINE Jet<T> exp(const Jet<T>& a) {
  const T f = exp(a.value);
  return chain<T>(a, f, f, f);
}

template <class T>
EWALD_INLINE Jet<T> expm1(const Jet<T>& a) {
  const T slope = exp(a.value);
  return chain<T>(a, expm1(a.value), slope, slope);
}

template <class T>
EWALD_INLINE void sin_cos_pi(const Jet<T>& a, Jet<T>& sine, Jet<T>& cosine) {
  constexpr double pi = std::numbers::pi;
  T s;
  T c;
  sin_cos_pi(a.value, s, c);
  sine = chain<T>(a, s, pi * c, -pi * pi * s);
  cosine = chain<T>(a, c, -pi * s, -pi * pi * c);
}

EWALD_INLINE Jet<Real> select(Mask mask, const Jet<Real>& yes, const Jet<Real>& no) {
  return {select(mask, yes.value, no.value), select(mask, yes.first, no.first), select(mask, yes.second, no.second)};
}

EWALD_INLINE Real value_of(Real a) { return a; }
EWALD_INLINE Real value_of(const Jet<Real>& a) { return a.value; }

template <class S>
inline constexpr bool is_jet = !std::is_same_v<S, Real>;

/// The number that has this value and first derivative; a Real drops the derivative.
template <class S>
EWALD_INLINE S moving(Real value, Real first) {
  if constexpr (is_jet<S>) {
    return {value, first, 0.0};
  } else {
    return value;
  }
}

template <class S>
EWALD_INLINE S lift(const Dual& a) {
  if constexpr (is_jet<S>) {
    return {a.value, a.first, a.second};
  } else {
    return a.value;
  }
}

// clang-format off
template <class S> EWALD_INLINE S lift(double a) { return moving<S>(a, 0.0); }
template <class S, class T> EWALD_INLINE Vector<S> lift(const Vector<T>& a) { return {lift<S>(a.x), lift<S>(a.y), lift<S>(a.z)}; }
template <class S, class T> EWALD_INLINE Matrix<S> lift(const Matrix<T>& a) { return {lift<S>(a.x), lift<S>(a.y), lift<S>(a.z)}; }
template <class S> EWALD_INLINE Vector<Real> value_of(const Vector<S>& a) { return {value_of(a.x), value_of(a.y), value_of(a.z)}; }

template <class A, class B> EWALD_INLINE auto operator+(const Vector<A>& a, const Vector<B>& b) -> Vector<decltype(a.x + b.x)> { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
template <class A, class B> EWALD_INLINE auto operator-(const Vector<A>& a, const Vector<B>& b) -> Vector<decltype(a.x - b.x)> { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
template <class A, class B> EWALD_INLINE auto scaled(const Vector<A>& a, const B& b) -> Vector<decltype(a.x * b)> { return {a.x * b, a.y * b, a.z * b}; }
template <class A, class B> EWALD_INLINE auto dot(const Vector<A>& a, const Vector<B>& b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
template <class A, class B> EWALD_INLINE auto apply(const Matrix<A>& m, const Vector<B>& a) -> Vector<decltype(dot(m.x, a))> { return {dot(m.x, a), dot(m.y, a), dot(m.z, a)}; }
template <class A, class B> EWALD_INLINE auto apply_transposed(const Matrix<A>& m, const Vector<B>& a) { return scaled(m.x, a.x) + scaled(m.y, a.y) + scaled(m.z, a.z); }
template <class A, class B> EWALD_INLINE auto dot(const Matrix<A>& a, const Matrix<B>& b) { return dot(a.x, b.x) + dot(a.y, b.y) + dot(a.z, b.z); }
template <class T> EWALD_INLINE const T& component(const Vector<T>& a, int i) { return i == 0 ? a.x : i == 1 ? a.y : a.z; }
template <class T> EWALD_INLINE const Vector<T>& row_of(const Matrix<T>& a, int i) { return i == 0 ? a.x : i == 1 ? a.y : a.z; }
// clang-format on

template <class A, class B>
EWALD_INLINE auto cross(const Vector<A>& a, const Vector<B>& b) -> Vector<decltype(a.x * b.x)> {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

EWALD_INLINE Vector<float> narrowed(const Vector<double>& a) {
  return {static_cast<float>(a.x), static_cast<float>(a.y), static_cast<float>(a.z)};
}

/// a bᵀ
EWALD_INLINE Matrix<Real> outer(const Vector<Real>& a, const Vector<Real>& b) {
  return {scaled(b, a.x), scaled(b, a.y), scaled(b, a.z)};
}

EWALD_INLINE Vector<Real> only_in(Mask mask, const Vector<Real>& a) {
  return {select(mask, a.x, Real(0.0)), select(mask, a.y, Real(0.0)), select(mask, a.z, Real(0.0))};
}

/// hᵀ M h
template <class S>
EWALD_INLINE auto form_at(const Symmetric<S>& m, const Vector<Real>& h) {
  return m.xx * (h.x * h.x) + m.yy * (h.y * h.y) + m.zz * (h.z * h.z) +
         2.0 * (m.xy * (h.x * h.y) + m.yz * (h.y * h.z) + m.xz * (h.x * h.z));
}

/// Adds a bᵀ, of which the caller knows that the sum will be symmetric.
EWALD_INLINE void add_product(Symmetric<Real>& sum, const Vector<Real>& a, const Vector<Real>& b) {
  sum = {sum.xx + a.x * b.x, sum.yy + a.y * b.y, sum.zz + a.z * b.z,
         sum.xy + a.x * b.y, sum.yz + a.y * b.z, sum.xz + a.x * b.z};
}

/// 2^x for N numbers in step, so that their chains overlap. The degrees 8, 9 and 10 are good to 1.1e-12, 2e-14 and
/// 1e-15. Needs |x| < 1022.
template <int Degree, int N>
EWALD_INLINE void powers_of_two(Real (&x)[N]) {
  // Chebyshev interpolants of 2^f, on [−½, ½] and on [0, 1].
  constexpr double centred[3][11] = {
      {1.3255224878668817e-06, 1.5310079402249296e-05, 0.00015403455852453838, 0.0013333450568000645,
       0.009618129159402558, 0.05550410941205933, 0.2402265069581299, 0.6931471805459335, 1.0},
      {1.0205905413765595e-07, 1.325964524488711e-06, 1.5252672924850737e-05, 0.0001540343375125101,
       0.0013333558200794592, 0.009618129193934313, 0.05550410866465167, 0.2402265069564034, 0.6931471805599462,
       1.0000000000000135},
      {7.072585949269224e-09, 1.0208690299958306e-07, 1.321544258792169e-06, 1.5252657260200837e-05,
       0.0001540353044173605, 0.0013333558230164974, 0.009618129107606888, 0.05550410866444772, 0.24022650695910097,
       0.69314718055995, 1.0}};
  constexpr double from_floor[3][11] = {
      {1.8745718795718705e-06, 1.4153434413382443e-05, 0.0001551787381357128, 0.0013326709144153767,
       0.009618368620304194, 0.055504061787419824, 0.2402265115435634, 0.6931471803876644, 1.0000000000010638},
      {1.44333298524443e-07, 1.2256971703975336e-06, 1.5368748544454695e-05, 0.00015395144944846574,
       0.0013333931011030246, 0.009618119050163784, 0.05550411021933062, 0.2402265068372975, 0.6931471805636421,
       0.9999999999999815},
      {1.0002146970505927e-08, 9.436194791014732e-08, 1.33179289504633e-06, 1.5244053443670242e-05,
       0.00015404000064108493, 0.0013333541883640378, 0.009618129457872404, 0.055504108620890585, 0.24022650696192302,
       0.6931471805598747, 1.0000000000000002}};
  Real whole[N];
  Real sum[N];
  EWALD_UNROLL
  for (int i = 0; i < N; ++i) x[i] = split_power(x[i], whole[i]);
  EWALD_UNROLL
  for (int term = 0; term <= Degree; ++term) {
    const Real coefficient = (splits_at_floor ? from_floor : centred)[Degree - 8][term];
    EWALD_UNROLL
    for (int i = 0; i < N; ++i) sum[i] = term == 0 ? coefficient : mul_add(sum[i], x[i], coefficient);
  }
  EWALD_UNROLL
  for (int i = 0; i < N; ++i) x[i] = join_power(sum[i], whole[i]);
}
