// What the band path keeps of a pixel's steps besides the image: one class for each Output. Their `factor` turns the
// sums of profiles.inc, which are of t, into those of T.

/// A band's steps for one ray and orientation, as seen from one reflection.
struct Line {
  Vector<Real> scattered;  // The ray's direction less the band's.
  double inverse_wavelength;
  const Orientation* orientation;
  int angle, block;
  Vector<Real> start, slope;  // v, and how it changes with ξ.
};

/// The image needs nothing more.
template <Profile Kind, Output Wanted>
struct Tally {
  EWALD_INLINE void add(const Scene& /*scene*/, const Peak& /*peak*/, const Line& /*line*/,
                        const Vector<Real>& /*index*/, const auto& /*sums*/, Real /*factor*/) {}
};

template <Profile Kind>
struct Tally<Kind, Output::means> {
  EWALD_INLINE void add(const Scene& /*scene*/, const Peak& /*peak*/, const Line& line, const Vector<Real>& /*index*/,
                        const Moments& sums, Real factor) {
    add(line, scaled(line.scattered, mul_add(sums.total, line.inverse_wavelength, sums.of[1])), sums.wavelength,
        factor);
  }

  EWALD_INLINE void add(const Scene& scene, const Peak& peak, const Line& line, const Vector<Real>& h,
                        const FringeSums& sums, Real factor) {
    add(scene, peak, line, h, sums.moments, factor);
  }

  EWALD_INLINE void add(const Scene& /*scene*/, const Peak& /*peak*/, const Line& line, const Vector<Real>& /*index*/,
                        const DivergentSums& sums, Real factor) {
    add(line, sums.scattering, sums.wavelength, factor);
  }

  EWALD_INLINE void add(const Line& line, const Vector<Real>& scattering, Real of_wavelength, Real factor) {
    wavelength = mul_add(of_wavelength, factor, wavelength);
    index = index + scaled(apply(line.orientation->to_index, scattering), factor);
  }

  /// Until the last term, the output holds the sums.
  EWALD_INLINE void store(const Scene& scene, const Targets& targets, const PixelLanes& pixels, const Peak& peak,
                          Real image) {
    wavelength = accumulate(pixels, peak.is_first, targets.means, 4, wavelength);
    index = {accumulate(pixels, peak.is_first, targets.means + 1, 4, index.x),
             accumulate(pixels, peak.is_first, targets.means + 2, 4, index.y),
             accumulate(pixels, peak.is_first, targets.means + 3, 4, index.z)};
    if (peak.is_last && pixels.corner == 0) store_means(scene, targets, pixels, image, wavelength, index);
  }

  Real wavelength;     // Σ T λ
  Vector<Real> index;  // Σ T H
};

/// The sums of namespace basis, which every first derivative combines.
template <Profile Kind>
struct Tally<Kind, Output::gradient> {
  EWALD_INLINE void add(const Scene& scene, const Peak& peak, const Line& line, const Vector<Real>& /*index*/,
                        const Moments& sums, Real factor) {
    const Real m[3] = {factor * sums.of[0], factor * sums.of[1], factor * sums.of[2]};
    const Vector<Real> offset = scaled(line.start, m[0]) + scaled(line.slope, m[1]);
    const Vector<Real> chirp = scaled(line.start, m[1]) + scaled(line.slope, m[2]);
    const Vector<Real> pull = scaled(offset, line.inverse_wavelength) + chirp;
    add_product(offset_by_offset, line.start, offset);
    add_product(offset_by_offset, line.slope, chirp);
    add_motion(scene, peak, line, outer(pull, line.slope), pull);
    if (scene.has_wavelength_derivative) {
      wavelength = wavelength + dot(line.slope, scaled(pull + chirp, line.inverse_wavelength) +
                                                    scaled(line.start, m[2]) + scaled(line.slope, factor * sums.of[3]));
    }
  }

  EWALD_INLINE void add(const Scene& scene, const Peak& peak, const Line& line, const Vector<Real>& /*index*/,
                        const FringeSums& sums, Real factor) {
    const Vector<Real> pull = scaled(sums.pull, factor);
    add_motion(scene, peak, line, outer(pull, line.slope), pull);
    wavelength = mul_add(dot(sums.chirp, line.slope), factor, wavelength);
  }

  EWALD_INLINE void add(const Scene& scene, const Peak& peak, const Line& line, const Vector<Real>& index,
                        const DivergentSums& sums, Real factor) {
    const Vector<Real> centre = apply(peak.shape, index);
    const Vector<Real> offset = scaled(sums.offset, factor);
    const Vector<Real> chirp = scaled(sums.chirp, factor);
    const Symmetric<Real>& t = sums.spread;
    const Symmetric<Real> s{factor * t.xx, factor * t.yy, factor * t.zz, factor * t.xy, factor * t.yz, factor * t.xz};
    const Matrix<Real> by_index{Vector<Real>{s.xx, s.xy, s.xz} + scaled(centre, offset.x),
                                Vector<Real>{s.xy, s.yy, s.yz} + scaled(centre, offset.y),
                                Vector<Real>{s.xz, s.yz, s.zz} + scaled(centre, offset.z)};
    Symmetric<Real>& v = offset_by_offset;
    v = {v.xx + s.xx, v.yy + s.yy, v.zz + s.zz, v.xy + s.xy, v.yz + s.yz, v.xz + s.xz};
    add_motion(scene, peak, line, by_index, scaled(offset, line.inverse_wavelength) + chirp);
    wavelength = wavelength + (by_index.x.x + by_index.y.y + by_index.z.z) * line.inverse_wavelength +
                 factor * sums.chirped_square + dot(chirp, centre);
  }

  /// What moves H, from Σ g v (L H)ᵀ and Σ g v / λ.
  EWALD_INLINE void add_motion(const Scene& scene, const Peak& peak, const Line& line, const Matrix<Real>& by_index,
                               const Vector<Real>& pull) {
    Matrix<Real>& z = offset_by_index;
    z = {z.x + by_index.x, z.y + by_index.y, z.z + by_index.z};
    if (scene.has_mosaic_derivative) {
      const BlockMotion& motion = scene.block_motion[peak.first_block_motion + line.block];
      mosaic = mosaic + scaled(motion.rates, dot(motion.turn, by_index));
    }
    if (!scene.has_panel_derivative) return;
    if constexpr (Kind == Profile::halo) {
      ray_pull = ray_pull + apply_transposed(line.orientation->to_index, apply_transposed(peak.shape, pull));
    } else {
      ray_pull = ray_pull + apply_transposed(line.orientation->to_peak, pull);
    }
  }

  /// What moves W itself, over the steps of one ray and source.
  EWALD_INLINE void add_atoms(const AtomTerms& atoms, const Vector<Real>& scattered) {
    const double inverse_wavelength = atoms.source->inverse_wavelength;
    const Real by_log_wavelength = -2.0 * atoms.q_squared * atoms.sums.x;
    heavy = heavy + Vector<Real>{by_log_wavelength, atoms.sums.y, atoms.sums.z};
    wavelength = mul_add(by_log_wavelength, inverse_wavelength / twice_ln2, wavelength);
    ray_pull = ray_pull + scaled(scattered, atoms.sums.x * (-2 / twice_ln2 * inverse_wavelength * inverse_wavelength));
  }

  /// What a rigid motion of the panel does to one ray's steps, whose sum is `total`. Turning about the crystal changes
  /// neither Ω nor C.
  EWALD_INLINE void end_ray(const Scene& scene, const Frame<Real>& frame, const Ray<Real>& ray, const Ray<Real>& centre,
                            int layer, Real total) {
    Vector<Real> by_direction = scaled(ray_pull, -twice_ln2);
    ray_pull = {0.0, 0.0, 0.0};
    torque = torque + cross(ray.direction, by_direction);
    if (scene.layer_absorption != 0) {
      const Real secant = inverse(dot(ray.direction, frame.normal));
      const Real path = scene.layer_absorption * secant;
      const Real log_slope = path * secant * ((layer + 1.0) + inverse(expm1(-path)));
      by_direction = by_direction + scaled(frame.normal, total * log_slope);
    }
    force = force + by_position(ray, by_direction);
    if (scene.solid_angle == SolidAngle::inverse_square) {
      force = force - scaled(ray.direction, 2.0 * total * ray.inverse_length);
    } else {
      const Ray<Real> sampled = scene.solid_angle == SolidAngle::pixel ? centre : ray;
      force = force + scaled(frame.normal, total * inverse(dot(frame.origin, frame.normal))) -
              scaled(sampled.direction, 3.0 * total * sampled.inverse_length);
    }
  }

  /// Turns a gradient with respect to a ray's direction into one with respect to its end.
  static EWALD_INLINE Vector<Real> by_position(const Ray<Real>& ray, const Vector<Real>& by_direction) {
    return scaled(by_direction - scaled(ray.direction, dot(ray.direction, by_direction)), ray.inverse_length);
  }

  /// `image` is this term's share alone, and `unpolarized` the same without P.
  template <bool WithAtoms>
  EWALD_INLINE void store(const Scene& scene, const Targets& targets, const PixelLanes& pixels, const Peak& peak,
                          const Ray<Real>& centre, Real image, Real unpolarized, Real structure) {
    if (scene.is_polarized) {
      const Vector<Real>& d = centre.direction;
      const Vector<Real> across =
          scaled(scene.electric, dot(d, scene.electric)) - scaled(scene.magnetic, dot(d, scene.magnetic));
      const Vector<Real> by_direction =
          scaled(scaled(scene.beam, dot(d, scene.beam)) - scaled(across, scene.polarization_fraction), unpolarized);
      force = force + by_position(centre, by_direction);
      torque = torque + cross(d, by_direction);
    }
    const Vector<Real> turn = apply(pixels.panel->turning, torque - cross(pixels.panel->pivot, force));
    const Matrix<Real>& z = offset_by_index;
    const Symmetric<Real>& v = offset_by_offset;
    const Symmetric<Real>& x = displacement;
    // clang-format off
    const Real sums[basis::size] = {
        image, z.x.x, z.x.y, z.x.z, z.y.x, z.y.y, z.y.z, z.z.x, z.z.y, z.z.z, v.xx, v.yy, v.zz, v.xy, v.yz, v.xz,
        mosaic.x, mosaic.y, mosaic.z, wavelength, structure, force.x, force.y, force.z, turn.x, turn.y, turn.z,
        x.xx, x.yy, x.zz, x.xy, x.yz, x.xz, heavy.x, heavy.y, heavy.z};
    // clang-format on
    const Combination* const combination = scene.combination + peak.first_combination;
    for (int p = 0; p < scene.combinations; ++p) {
      Real derivative = 0.0;
      EWALD_UNROLL
      for (int i = 0; i < basis::size; ++i) {
        const bool is_used = i < basis::displacement || (i < basis::damping ? Kind == Profile::halo : WithAtoms);
        if (is_used) derivative = mul_add(sums[i], combination[p].weights[i], derivative);
      }
      accumulate(pixels, peak.is_first, targets.derivatives + p, scene.derivatives, derivative);
    }
  }

  Matrix<Real> offset_by_index;
  Symmetric<Real> offset_by_offset, displacement;
  Vector<Real> mosaic;
  Real wavelength;
  Vector<Real> heavy;          // The sums from basis::damping on.
  Vector<Real> force, torque;  // The gradients by a shift of the panel, and by a turn about the crystal.
  Vector<Real> ray_pull;       // Σ g v·(∂v/∂d) over the present ray.
};

/// For a Gaussian, T = exp E gives T″ = T (E′² + E″). Along a parallel band v, v′ and v″ are all linear in ξ.
template <Profile Kind>
struct Tally<Kind, Output::curvatures> {
  EWALD_INLINE void add(const Scene& scene, const Peak& /*peak*/, const Line& line, const Vector<Real>& index,
                        const Moments& sums, Real factor) {
    Real m[5];
    EWALD_UNROLL
    for (int k = 0; k < 5; ++k) m[k] = factor * sums.of[k];
    const Vector<Real> offset = scaled(line.start, m[0]) + scaled(line.slope, m[1]);
    const Vector<Real> pull =
        scaled(offset, line.inverse_wavelength) + scaled(line.start, m[1]) + scaled(line.slope, m[2]);
    const Vector<Real> turned = apply(scene.spindle[line.angle], line.scattered);
    for (int p = 0; p < scene.curvatures; ++p) {
      const Pass& pass = scene.pass[1 + p];
      const Matrix<Dual>& to_peak = scene.block[pass.first_block + line.block];
      const Vector<Real> slope = apply(part_of(to_peak, &Dual::first), turned);  // Of v′, as is `start`.
      Vector<Real> start = scaled(slope, line.inverse_wavelength);
      Real bend = dot(pull, apply(part_of(to_peak, &Dual::second), turned));  // Σ T (v·v″ + |v′|²)
      if (pass.moves_shape != 0) {
        start = start - apply(part_of(pass.shape, &Dual::first), index);
        bend = bend - dot(offset, apply(part_of(pass.shape, &Dual::second), index));
      }
      bend = bend + dot(start, start) * m[0] + dot(start, slope) * (2.0 * m[1]) + dot(slope, slope) * m[2];
      // v·v′ = a + b ξ + c ξ²
      const Real a = dot(line.start, start);
      const Real b = dot(line.start, slope) + dot(line.slope, start);
      const Real c = dot(line.slope, slope);
      const Real linear = a * m[0] + b * m[1] + c * m[2];
      const Real square = a * (linear + b * m[1] + c * m[2]) + b * (b * m[2] + c * (2.0 * m[3])) + c * c * m[4];
      curvature[p] = curvature[p] + pass.peak.second * m[0] +
                     twice_ln2 * (twice_ln2 * square - bend - 2 * pass.peak.first * linear);
    }
  }

  static EWALD_INLINE Matrix<double> part_of(const Matrix<Dual>& m, double Dual::*part) {
    return {{m.x.x.*part, m.x.y.*part, m.x.z.*part},
            {m.y.x.*part, m.y.y.*part, m.y.z.*part},
            {m.z.x.*part, m.z.y.*part, m.z.z.*part}};
  }

  /// `structure` is the sum of T / W over the steps that count towards the amplitude.
  EWALD_INLINE void store(const Scene& scene, const Targets& targets, const PixelLanes& pixels, Real structure) {
    for (int p = 0; p < scene.curvatures; ++p) {
      const Real value = scene.pass[1 + p].motion == Motion::amplitude ? 2.0 * structure : curvature[p];
      accumulate(pixels, true, targets.curvatures + p, scene.curvatures, value);
    }
  }

  Real curvature[max_curvatures];
};
