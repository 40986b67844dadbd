// The innermost loops of the band path: a profile at each source of a band, for one ray, orientation and reflection.
// Along a parallel band v = start + ξ slope, so |v|² is a parabola and every output follows from a few moments in ξ.

inline constexpr double twice_ln2 = 2 * std::numbers::ln2;

/// Sums over sources, in which t is the weight times the profile. Any parameter moves t by −twice_ln2 g v·v′, which
/// defines g. For a Gaussian it is t.
struct Moments {
  Real total;       // t
  Real of[5];       // g ξ^k for derivatives, and else t ξ^k.
  Real wavelength;  // t λ
};

/// How many of Moments::of an output always needs. The derivative by the wavelength takes one more.
template <Output Wanted>
inline constexpr int orders_for = Wanted == Output::image      ? 1
                                  : Wanted == Output::means    ? 2
                                  : Wanted == Output::gradient ? 3
                                                               : 5;

/// Derivatives can cancel to a thousandth of their terms, between opposite mosaic blocks or between the pixels of a
/// likelihood, and curvatures further. The pass for the means gives such a likelihood its image.
template <Output Wanted>
inline constexpr int power_degree = Wanted == Output::image        ? 8
                                    : Wanted == Output::curvatures ? 10
                                                                   : 9;

/// Adds a source at which the profile has this height, and g is its weight times `rate`.
template <Output Wanted>
EWALD_INLINE void add_source(Moments& sums, const BandSource& source, Real height, Real rate) {
  sums.total = mul_add(height, source.moments[0], sums.total);
  EWALD_UNROLL
  for (int k = 0; k < orders_for<Wanted>; ++k) sums.of[k] = mul_add(rate, source.moments[k], sums.of[k]);
  if constexpr (Wanted == Output::means) sums.wavelength = mul_add(height, source.weighted_wavelength, sums.wavelength);
}

/// Calls add(first source, size as a type) on groups of the band's sources. A group's chains of operations run in step,
/// which hides their latency if there are registers for it.
template <int Widest, class F>
EWALD_INLINE void in_groups(const BandSource* source, int count, const F& add) {
  for (; count >= Widest; count -= Widest, source += Widest) add(source, std::integral_constant<int, Widest>{});
  if constexpr (Widest > 1) in_groups<Widest == 8 ? 2 : 1>(source, count, add);
}

/// The sources with from < ξ ≤ to.
struct Window {
  Real from, to;
};

EWALD_INLINE Mask holds(const Window& window, double offset) { return offset > window.from && !(offset > window.to); }

/// Adds a Gaussian or a halo over a parallel band. With a window, each lane leaves out the sources outside its own; a
/// single lane must be given only those inside.
template <Profile Kind, Output Wanted, class... AnyWindow>
EWALD_INLINE void add_parallel_band(const Scene& scene, Moments& sums, const BandSource* sources, int count,
                                    const Vector<Real>& start, const Vector<Real>& slope, const AnyWindow&... window) {
  constexpr bool is_halo = Kind == Profile::halo;
  constexpr double sign = is_halo ? 1 : -1;
  const Real a = sign * dot(slope, slope);
  const Real b = 2 * sign * dot(start, slope);
  const Real c = is_halo ? 1.0 + dot(start, start) : -dot(start, start);
  in_groups<lanes == 8 ? 8 : 4>(sources, count, [&](const BandSource* source, auto size) {
    constexpr int n = decltype(size)::value;
    Real x[n];
    EWALD_UNROLL
    for (int i = 0; i < n; ++i) {
      x[i] = mul_add(mul_add(a, source[i].offset, b), source[i].offset, c);
      if constexpr (is_halo) x[i] = quick_inverse(x[i]);
    }
    if constexpr (!is_halo) powers_of_two<power_degree<Wanted>>(x);
    EWALD_UNROLL
    for (int i = 0; i < n; ++i) {
      if constexpr (lanes > 1 && sizeof...(window) > 0) x[i] = select(holds(window..., source[i].offset), x[i], 0.0);
      const Real height = is_halo ? x[i] * x[i] : x[i];
      x[i] = is_halo && Wanted == Output::gradient ? height * x[i] * (4 / twice_ln2) : height;
      add_source<Wanted>(sums, source[i], height, x[i]);
    }
    if (Wanted == Output::gradient && scene.has_wavelength_derivative) {
      EWALD_UNROLL
      for (int i = 0; i < n; ++i) sums.of[3] = mul_add(x[i], source[i].moments[3], sums.of[3]);
    }
  });
  if constexpr (!is_halo) sums.total = sums.of[0];  // Which spares the loop a sum.
}

/// Sums over sources that differ in direction too, of t times the factors named.
struct DivergentSums {
  Real total, wavelength;
  Vector<Real> scattering;  // q
  Vector<Real> offset;      // v
  Vector<Real> chirp;       // ξ v
  Symmetric<Real> spread;   // v vᵀ
  Real chirped_square;      // ξ |v|²
};

/// A Gaussian over such a band.
template <Output Wanted>
EWALD_INLINE DivergentSums sum_divergent_band(const BandSource* sources, int count, const Vector<Real>& start,
                                              const Vector<Real>& slope, const Vector<Real>& scattered,
                                              const Matrix<double>& to_peak) {
  const Matrix<Real> m = lift<Real>(to_peak);
  const auto moved = [](Real from, Real rate, const Vector<Real>& row, const BandSource& source) {
    return mul_add(rate, source.offset, from) - row.x * source.tilt.x - row.y * source.tilt.y - row.z * source.tilt.z;
  };
  DivergentSums sums{};
  in_groups<4>(sources, count, [&](const BandSource* source, auto size) {
    constexpr int n = decltype(size)::value;
    Vector<Real> v[n];
    Real height[n];
    EWALD_UNROLL
    for (int i = 0; i < n; ++i) {
      v[i] = {moved(start.x, slope.x, m.x, source[i]), moved(start.y, slope.y, m.y, source[i]),
              moved(start.z, slope.z, m.z, source[i])};
      height[i] = -(v[i].x * v[i].x) - v[i].y * v[i].y - v[i].z * v[i].z;
    }
    powers_of_two<power_degree<Wanted>>(height);
    EWALD_UNROLL
    for (int i = 0; i < n; ++i) {
      sums.total = mul_add(height[i], source[i].moments[0], sums.total);
      if constexpr (Wanted == Output::means) {
        sums.wavelength = mul_add(height[i], source[i].weighted_wavelength, sums.wavelength);
        sums.scattering = sums.scattering + scaled(scaled(scattered, source[i].inverse_wavelength) - source[i].tilt,
                                                   height[i] * source[i].moments[0]);
      } else if constexpr (Wanted == Output::gradient) {
        const Vector<Real> weighted = scaled(v[i], height[i] * source[i].moments[0]);
        sums.offset = sums.offset + weighted;
        sums.chirp = sums.chirp + scaled(weighted, source[i].offset);
        add_product(sums.spread, weighted, v[i]);
        sums.chirped_square = mul_add(dot(weighted, v[i]), source[i].offset, sums.chirped_square);
      }
    }
  });
  return sums;
}

/// sin(π y) / (π y) for |y| ≤ ½, and its slope by y².
struct Sinc {
  Real value, slope;
};

/// By Chebyshev interpolants in y². The value is good to 8e-14, and a slope needs one more term for that.
template <bool WithSlope>
EWALD_INLINE Sinc central_sinc(Real y) {
  constexpr double plain[] = {0.0001424431268657957, -0.002344037243996613, 0.026147500673167602, -0.1907517938176397,
                              0.8117424240229728,    -1.644934066828564,    0.9999999999999498};
  constexpr double finer[] = {-6.720423698425293e-06, 0.00014832010492682457, -0.0023460560478270054,
                              0.02614784449360741,    -0.19075182387013,      0.8117424252735477,
                              -1.6449340668480779,    0.9999999999999996};
  const Real square = y * y;
  Sinc sinc{WithSlope ? finer[0] : plain[0], 0.0};
  EWALD_UNROLL
  for (int term = 1; term < (WithSlope ? 8 : 7); ++term) {
    sinc.slope = term == 1 ? sinc.value : mul_add(sinc.slope, square, sinc.value);
    sinc.value = mul_add(sinc.value, square, WithSlope ? finer[term] : plain[term % 7]);
  }
  return sinc;
}

/// sin(π N δ) / sin(π δ) but for its sign, as (y / δ) × sinc y / sinc δ, where y is N δ less the whole number nearest
/// to it. In this form the slope does not cancel near δ = 0.
template <bool WithSlope>
struct Fringe {
  EWALD_INLINE Fringe(double cells, Real offset)
      : cells(cells),
        delta(offset),
        whole(ceil(mul_add(delta, cells, -0.5))),
        y(mul_add(delta, cells, -whole)),
        upper(central_sinc<WithSlope>(y)),
        lower(central_sinc<WithSlope>(delta)) {}

  static constexpr double tiny = 1e-60;  // Makes the ratio N at δ = 0, and changes no other.
  EWALD_INLINE Real above() const { return mul_add(y, upper.value, cells * tiny); }
  EWALD_INLINE Real below() const { return mul_add(delta, lower.value, tiny); }

  /// The ratio, and its slope by δ.
  EWALD_INLINE Jet<Real> ratio() const {
    const Real inverse_below = quick_inverse(below());
    const Real value = above() * inverse_below;
    const Real of_sincs = cells * y * y * upper.slope - value * delta * delta * lower.slope;
    const double twice = cells == 1 ? 0 : 2;  // One cell has no slope, where rounding would leave some.
    return {value, inverse_below * (twice * of_sincs + whole * upper.value * lower.value * inverse_below), 0.0};
  }

  double cells;
  Real delta, whole, y;
  Sinc upper, lower;
};

/// Sums over a parallel band's sources that share a reflection. Here g v stands for −∇t / twice_ln2.
struct FringeSums {
  Moments moments;     // Only those of t.
  Vector<Real> pull;   // g v / λ
  Vector<Real> chirp;  // g v / λ²
};

/// Adds one source of a parallelepiped at the offset δ, in the lanes that count.
template <Output Wanted>
EWALD_INLINE void add_fringes(FringeSums& sums, const Vector<double>& cells, const BandSource& source,
                              const Vector<Real>& offset, Mask counts) {
  constexpr bool with_slope = Wanted == Output::gradient;
  const Fringe<with_slope> a(cells.x, offset.x);
  const Fringe<with_slope> b(cells.y, offset.y);
  const Fringe<with_slope> c(cells.z, offset.z);
  if constexpr (with_slope) {
    const Vector<Jet<Real>> r{a.ratio(), b.ratio(), c.ratio()};
    const Real amplitude = select(counts, r.x.value * r.y.value * r.z.value, 0.0);
    const Real weighted = amplitude * source.moments[0];
    const Vector<Real> slopes{r.x.first * r.y.value * r.z.value, r.x.value * r.z.value * r.y.first,
                              r.x.value * r.y.value * r.z.first};
    const Real rate = weighted * (-2 / twice_ln2 * source.inverse_wavelength);
    sums.moments.total = mul_add(weighted, amplitude, sums.moments.total);
    sums.pull = sums.pull + scaled(slopes, rate);
    sums.chirp = sums.chirp + scaled(slopes, rate * source.inverse_wavelength);
  } else {
    const Real ratio = a.above() * b.above() * c.above() * quick_inverse(a.below() * b.below() * c.below());
    const Real height = select(counts, ratio * ratio, 0.0);
    add_source<Wanted>(sums.moments, source, height, height);
  }
}
