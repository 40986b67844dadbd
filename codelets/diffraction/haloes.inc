// Diffuse scattering: a squared Lorentzian around each reflection of the stencil, for each distinct operation.

template <class S>
EWALD_INLINE Symmetric<S> lift(const Symmetric<Dual>& a) {
  return {lift<S>(a.xx), lift<S>(a.yy), lift<S>(a.zz), lift<S>(a.xy), lift<S>(a.yz), lift<S>(a.xz)};
}

/// The halo's height at this reflection, without W.
template <class S>
EWALD_INLINE S halo_height(const Halo& halo, const Vector<Real>& h) {
  const S x = form_at(lift<S>(halo.displacement), h);
  return lift<S>(halo.height) * x * exp(-x);
}

/// 1 + yᵀ G y along a line of the stencil, as a polynomial in the third component of y.
template <class S>
struct StencilLine {
  S constant, linear, quadratic;
};

template <class S>
EWALD_INLINE StencilLine<S> stencil_line(const Symmetric<S>& g, const S& x, const S& y) {
  return {1.0 + g.xx * x * x + (2.0 * g.xy * x + g.yy * y) * y, 2.0 * g.xz * x + 2.0 * g.yz * y, g.zz};
}

template <class S>
EWALD_INLINE S denominator_at(const StencilLine<S>& line, const S& z) {
  return line.constant + z * (line.linear + line.quadratic * z);
}

template <class S>
EWALD_INLINE S inverse_square(const S& a) {
  const Real f = quick_inverse(value_of(a));
  const Real square = f * f;
  if constexpr (is_jet<S>) {
    return chain<Real>(a, square, -2.0 * square * f, 6.0 * square * square);
  } else {
    return square;
  }
}

/// D for any stencil. `own` is the step's W, which carries derivatives that its neighbours' do not.
template <class S>
EWALD_INLINE S diffuse_term(const Scene& scene, const Pass& pass, const Vector<Real>& index, const Vector<S>& offset,
                            const S& own, Mask mask) {
  const int reach = scene.stencil;
  const Surroundings around(scene, index, mask);
  S total = lift<S>(0.0);
  for (int n = 0; n < pass.halos; ++n) {
    const Halo& halo = scene.halo[pass.first_halo + n];
    const Symmetric<S> width = lift<S>(halo.width);
    S sum = lift<S>(0.0);
    for (int a = -reach; a <= reach; ++a) {
      for (int b = -reach; b <= reach; ++b) {
        const StencilLine<S> line = stencil_line<S>(width, offset.x - 1.0 * a, offset.y - 1.0 * b);
        for (int c = -reach; c <= reach; ++c) {
          const S lorentzian = inverse_square(denominator_at<S>(line, offset.z - 1.0 * c));
          if (a == 0 && b == 0 && c == 0) {
            sum = sum + own * lorentzian;
            continue;
          }
          sum = sum + around.square(scene, {a, b, c}) * lorentzian;
        }
      }
    }
    total = total + halo_height<S>(halo, index) * sum;
  }
  return total;
}

/// D for a stencil of 1. It looks the 27 reflections up once, and adds each nine fractions with one division.
EWALD_INLINE Real diffuse_term_of_27(const Scene& scene, const Pass& pass, const Vector<Real>& index,
                                     const Vector<Real>& offset, Mask mask) {
  Real square[27] = {};
  each_distinct(index, mask, [&](const Vector<std::int32_t>& h, Mask same) {
    const IndexBox& box = scene.box;
    Vector<std::int32_t> place[3];
    EWALD_UNROLL
    for (int i = 0; i < 3; ++i) {
      place[i] = {clamped(h.x + i - 1, box.low.x, box.extent.x) * box.extent.y * box.extent.z,
                  clamped(h.y + i - 1, box.low.y, box.extent.y) * box.extent.z,
                  clamped(h.z + i - 1, box.low.z, box.extent.z)};
    }
    EWALD_UNROLL
    for (int i = 0; i < 27; ++i) {
      const std::int32_t row = scene.row[place[i / 9].x + place[i / 3 % 3].y + place[i % 3].z];
      square[i] = select(same, Real(scene.square[row]), square[i]);
    }
  });
  Real total = 0.0;
  for (int n = 0; n < pass.halos; ++n) {
    const Halo& halo = scene.halo[pass.first_halo + n];
    const Symmetric<Real> width = lift<Real>(halo.width);
    Real sum = 0.0;
    EWALD_UNROLL
    for (int a = 0; a < 3; ++a) {
      Real above = 0.0;
      Real below = 1.0;
      EWALD_UNROLL
      for (int i = 0; i < 9; ++i) {
        const int b = i / 3;
        const StencilLine<Real> line = stencil_line<Real>(width, offset.x - (a - 1.0), offset.y - (b - 1.0));
        const Real root = denominator_at<Real>(line, offset.z - (i % 3 - 1.0));
        const Real denominator = root * root;
        above = mul_add(above, denominator, square[9 * a + i] * below);
        below = below * denominator;
      }
      sum = sum + above / below;
    }
    total = mul_add(halo_height<Real>(halo, index), sum, total);
  }
  return total;
}
