// Every feature of the model, one step at a time. On jets it gives the exact derivatives of whatever it computes.

/// sin(π y) / (π y) for |y| ≤ ½, by its Taylor series. The first term left out is under 1e-20.
template <class S>
EWALD_INLINE S sinc_pi(const S& y) {
  constexpr int degree = 11;  // In y².
  constexpr double pi_squared = std::numbers::pi * std::numbers::pi;
  double coefficient = 1;
  EWALD_UNROLL
  for (int n = 1; n <= degree; ++n) coefficient *= -pi_squared / (2 * n * (2 * n + 1));
  const S square = y * y;
  const Real u = value_of(square);
  Real value = coefficient;
  Real slope = 0.0;
  Real half_bend = 0.0;
  EWALD_UNROLL
  for (int n = degree; n > 0; --n) {
    coefficient /= -pi_squared / (2 * n * (2 * n + 1));
    half_bend = mul_add(half_bend, u, slope);
    slope = mul_add(slope, u, value);
    value = mul_add(value, u, coefficient);
  }
  if constexpr (is_jet<S>) {
    return chain<Real>(square, value, slope, 2.0 * half_bend);
  } else {
    return value;
  }
}

/// Each axis gives (y / δ) × sinc y / sinc δ, in the terms of Fringe.
template <class S>
EWALD_INLINE S parallelepiped(const Pass& pass, const Vector<S>& offset) {
  S above = lift<S>(1.0);
  S below = lift<S>(1.0);
  EWALD_UNROLL
  for (int j = 0; j < 3; ++j) {
    const double cells = component(row_of(pass.shape, j), j).value;
    const S& delta = component(offset, j);
    const Real whole = ceil(mul_add(value_of(delta), cells, -0.5));
    const S share = cells - whole * inverse(select(abs(whole) > 0.0, delta, lift<S>(1.0)));
    above = above * share * sinc_pi<S>(cells * delta - whole);
    below = below * sinc_pi<S>(delta);
  }
  const S ratio = above * inverse(below);
  return ratio * ratio;
}

/// W with its derivatives by the amplitude or the intensity itself, in the lanes that count.
EWALD_INLINE Jet<Real> as_parameter(Motion motion, Real square, Mask counts) {
  const bool by_amplitude = motion == Motion::amplitude;
  return {square, select(counts, by_amplitude ? 2.0 * sqrt(square) : Real(1.0), Real(0.0)),
          select(counts, Real(by_amplitude ? 2.0 : 0.0), Real(0.0))};
}

/// The factors of T = K w P Ω C z (W Λ + D) that change from step to step. They hold in the lanes of `counts`.
template <class S>
struct Step {
  int ray;  // In the order of each_ray.
  int source, angle, block;
  Mask counts;
  S wavelength;
  Vector<S> index;  // H
  S polarization, solid_angle, absorbed;
  Real scale;
  S square, lattice, diffuse;
  S term;  // T, which is zero in the other lanes.
};

/// W with heavy atoms, which one ray and source keep from one orientation to the next.
template <class S>
struct KnownSquare {
  KnownIndex known;
  S square;
};

/// Fills in W, z, Λ and D. Returns false if no lane has any.
template <class S>
EWALD_INLINE bool scatter(const Scene& scene, const Targets& targets, const PixelLanes& pixels, const Pass& pass,
                          const Vector<Real>& nominal, const S& q_squared, Nearest& now, KnownSquare<S>& with_atoms,
                          Step<S>& step) {
  const Vector<Real> index = nearest_index(value_of(step.index));
  const Vector<S> offset = step.index - index;
  step.lattice = lift<S>(0.0);
  if (scene.has_bragg && scene.shape == Shape::square) {
    step.lattice = parallelepiped(pass, offset);
  } else if (scene.has_bragg) {
    const Vector<S> v = apply(lift<S>(pass.shape), offset);
    const S distance = dot(v, v);
    const Mask near = step.counts && value_of(distance) < scene.cut;
    if (any(near))
      step.lattice = select(near, lift<S>(pass.peak) * exp(Real(-std::numbers::ln2) * distance), step.lattice);
    if (!scene.has_diffuse) step.counts = near;
  }
  if (!any(step.counts)) return false;

  move_to(scene, targets, pixels, now, index, step.counts);
  step.scale = now.scale;
  if (scene.atoms > 0 && with_atoms.known.changes_to(now.index)) {
    with_atoms.square =
        square_with_atoms(listed_factor(scene, now), sum_of_atoms(scene, now.index, q_squared),
                          scene.source[step.source], pass.motion == Motion::anomalous ? 1 + pass.axis : 0);
  }
  step.square = scene.atoms > 0 ? with_atoms.square : moving<S>(now.square, 0.0);
  if constexpr (is_jet<S>) {
    if (pass.motion == Motion::amplitude || pass.motion == Motion::intensity) {
      step.square = as_parameter(pass.motion, step.square.value, is_nominal(scene, index, nominal));
    }
  } else if (scene.has_diffuse && scene.stencil == 1) {
    step.diffuse = diffuse_term_of_27(scene, pass, index, offset, step.counts);
    return true;
  }
  step.diffuse = diffuse_term(scene, pass, index, offset, step.square, step.counts);
  return true;
}

/// Calls visit(step) for each step that is not dark. The plain pass also feeds the scale slots of `targets`.
template <class S, class F>
EWALD_INLINE void each_step(const Scene& scene, const Targets& targets, const PixelLanes& pixels, const Pass& pass,
                            const F& visit) {
  const Frame<S> frame = frame_of<S>(*pixels.panel, is_jet<S> ? pass.motion : Motion::none, pass.axis);
  const Ray<S> centre = ray_to(scene, frame, pixels, 0.5, 0.5, 0);
  const Vector<Real> nominal = is_jet<S> ? nominal_index(scene, targets, pixels) : Vector<Real>{0.0, 0.0, 0.0};
  Step<S> step;
  step.polarization = polarization(scene, centre.direction);
  for (int b = 0; b < scene.bands; ++b) {
    const Band& band = scene.band[b];
    if (scene.screens_bands && bright_angles(scene, pixels, cone_of(scene, pixels, 1), band) == 0) continue;
    Nearest now = none_nearest(band.channel);
    step.ray = -1;
    each_ray(scene, frame, pixels, [&](const Ray<S>& ray, int layer) {
      ++step.ray;
      const std::uint64_t bright = scene.has_dark_steps && band.count > 1
                                       ? bright_orientations(scene, pixels, value_of(ray.direction), band)
                                       : ~std::uint64_t{0};
      if (bright == 0) return;
      step.solid_angle = solid_angle(scene, frame, ray, centre);
      step.absorbed = absorbed(scene, frame, ray, layer);
      const S geometric = scene.normalisation * step.polarization * step.solid_angle * step.absorbed;
      for (step.source = band.first; step.source < band.first + band.count; ++step.source) {
        const BandSource& source = scene.source[step.source];
        step.wavelength = lift<S>(pass.wavelength_offset) + lift<S>(pass.wavelength_scale) * source.listed_wavelength;
        Vector<S> q = ray.direction - source.direction;
        if constexpr (is_jet<S>) {
          q = scaled(q, inverse(step.wavelength));
        } else {
          q = scaled(q, source.inverse_wavelength);
        }
        const S q_squared = dot(q, q);
        const Mask resolved = pixels.live && !(value_of(q_squared) * (scene.d_min * scene.d_min) > 1.0);
        KnownSquare<S> with_atoms{{}, lift<S>(0.0)};
        for (step.angle = 0; step.angle < scene.angles; ++step.angle) {
          const Vector<S> turned = apply(scene.spindle[step.angle], q);
          for (step.block = 0; step.block < scene.blocks; ++step.block) {
            if ((bright & bit_of_orientation(step.angle * scene.blocks + step.block)) == 0) continue;
            step.index = apply(lift<S>(scene.block[pass.first_block + step.block]), turned);
            step.counts = resolved;
            if (!scatter(scene, targets, pixels, pass, nominal, q_squared, now, with_atoms, step)) continue;
            const S unscaled = select(
                step.counts, geometric * source.moments[0] * (step.square * step.lattice + step.diffuse), lift<S>(0.0));
            now.unscaled_sum = now.unscaled_sum + value_of(unscaled);
            step.term = unscaled * step.scale;
            visit(step);
          }
        }
      }
    });
    settle(scene, targets, pixels, now, pixels.live);
  }
}

/// The image, the means and the scale slots, where the band path cannot give them.
EWALD_INLINE void sum_plain_pass(const Scene& scene, const Targets& targets, const PixelLanes& pixels) {
  Real image = 0.0;
  Real wavelength = 0.0;
  Vector<Real> index{0.0, 0.0, 0.0};
  each_step<Real>(scene, targets, pixels, scene.pass[0], [&](const Step<Real>& step) {
    image = image + step.term;
    wavelength = mul_add(step.term, step.wavelength, wavelength);
    index = index + scaled(step.index, step.term);
  });
  store(pixels, targets.image, 1, image);
  if (targets.means != nullptr) store_means(scene, targets, pixels, image, wavelength, index);
}

EWALD_INLINE void sum_jet_pass(const Scene& scene, Targets targets, const PixelLanes& pixels, const Pass& pass) {
  targets.slots = nullptr;
  Jet<Real> image = lift<Jet<Real>>(0.0);
  each_step<Jet<Real>>(scene, targets, pixels, pass, [&](const Step<Jet<Real>>& step) { image = image + step.term; });
  if (pass.derivative >= 0) store(pixels, targets.derivatives + pass.derivative, scene.derivatives, image.first);
  if (pass.curvature >= 0) store(pixels, targets.curvatures + pass.curvature, scene.curvatures, image.second);
}
