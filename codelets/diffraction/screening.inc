// Proves pixels dark without visiting their steps.
//
// Along a ray, v is linear in 1/λ, so over a band it sweeps a segment. Subpixels, layers, mosaic blocks and the
// sources' directions move q by no more than a known distance, and so keep v within a tube around that segment.

/// A band's central step, as seen from the nearest reflection.
struct Segment {
  Vector<Real> index;   // h
  Vector<Real> offset;  // δ
  Vector<Real> along;   // How H changes with 1/λ.
  Vector<Real> start;   // v
  Vector<Real> slope;   // How v changes with 1/λ.
};

/// `scattered` is the ray's direction less the source's.
EWALD_INLINE Segment segment_of(const Scene& scene, const Orientation& orientation, const Vector<Real>& scattered,
                                double inverse_wavelength) {
  const Vector<Real> along = apply(orientation.to_index, scattered);
  const Vector<Real> position = scaled(along, inverse_wavelength);
  const Vector<Real> index = nearest_index(position);
  const Vector<Real> offset = position - index;
  return {index, offset, along, apply(scene.bragg.shape, offset), apply(orientation.to_peak, scattered)};
}

/// The smallest |start + ξ slope|² for ξ from `low` to `high`.
EWALD_INLINE Real closest_approach(const Vector<Real>& start, const Vector<Real>& slope, Real low, Real high) {
  const Real free = -dot(start, slope) * quick_inverse(dot(slope, slope) + 1e-280);
  const Vector<Real> closest = start + scaled(slope, max(min(free, high), low));
  return dot(closest, closest);
}

/// The smallest |v|² on the segment.
EWALD_INLINE Real closest_approach(const Segment& segment, double half_width) {
  return closest_approach(segment.start, segment.slope, -half_width, half_width);
}

/// Whether a step within `reach` in q of the segment may belong to another reflection, and be bright.
template <class R>
EWALD_INLINE Mask may_change_reflection(const Scene& scene, const Segment& segment, double half_width, const R& reach) {
  return abs(segment.offset.x) + abs(segment.along.x) * half_width + scene.edges.x * reach > scene.sure_offset.x ||
         abs(segment.offset.y) + abs(segment.along.y) * half_width + scene.edges.y * reach > scene.sure_offset.y ||
         abs(segment.offset.z) + abs(segment.along.z) * half_width + scene.edges.z * reach > scene.sure_offset.z;
}

/// Whether a tube of this radius, whose axis comes within √closest of the peak, reaches inside √cut.
EWALD_INLINE Mask tube_reaches(Real closest, Real radius, Real cut) {
  const Real excess = closest - cut - radius * radius;
  return cut > 0.0 && (excess < 0.0 || excess * excess < 4.0 * cut * radius * radius);
}

/// Few steps lie near the tube's wall. A pixel that only the outer part of the tube lets through, on the fringe of a
/// spot, has almost no bright step, so vectors or warps of such pixels alone skip most of their sums.
inline constexpr double inner_tube = 0.3;

/// The rays of a pixel, or of a run of them along the fast axis.
struct Cone {
  Vector<Real> direction;
  Real spread;       // The tangent of the angle between this ray and any other.
  Mask is_too_wide;  // For that bound to hold.
};

EWALD_INLINE Cone cone_of(const Scene& scene, const PixelLanes& pixels, int run) {
  const Frame<Real> frame = frame_of<Real>(*pixels.panel);
  const double half_depth = 0.5 * (scene.layers - 1) * scene.layer_depth;
  const double half_diagonal = scene.half_diagonal + 0.5 * (run - 1) * scene.pixel_size;
  const Ray<Real> middle = ray_to(scene, frame, pixels, 0.5 * run, 0.5, half_depth);
  Real sideways = half_diagonal;
  if (scene.layers > 1) {
    const Vector<Real> across = cross(middle.direction, frame.normal);
    sideways = sideways + half_depth * sqrt(dot(across, across));
  }
  // 1 + 2 × shortening bounds 1 / (1 − shortening) up to a half.
  const Real shortening = (half_diagonal + half_depth) * middle.inverse_length;
  return {middle.direction, sideways * middle.inverse_length * (1.0 + 2.0 * shortening), shortening > 0.5};
}

/// How far in q the cone's steps lie from the band's central segment, if the rays and blocks reach `tube` of their way.
EWALD_INLINE Real reach_of(const Scene& scene, const Cone& cone, const Band& band, double tube) {
  const Vector<Real> scattered = cone.direction - band.direction;
  const Real angle = cone.spread + scene.mosaic_angle * sqrt(dot(scattered, scattered));
  return angle * (tube * (band.inverse_wavelength + band.half_width)) + band.tilt;
}

/// Whether a step within `reach` in q of the band's segment may be within the cut, whatever its reflection's strength.
EWALD_INLINE Mask may_be_within_cut(const Scene& scene, const Segment& segment, const Band& band, Real reach) {
  return may_change_reflection(scene, segment, band.half_width, reach) ||
         tube_reaches(closest_approach(segment, band.half_width), scene.stretch * reach, scene.cut);
}

EWALD_INLINE std::uint32_t bit_of_angle(int angle) { return 1U << (angle % 32); }

/// The bits of the spindle angles at which a step of the band may be within the cut in any lane.
EWALD_INLINE std::uint32_t bright_angles(const Scene& scene, const PixelLanes& pixels, const Cone& cone,
                                         const Band& band) {
  const Real reach = reach_of(scene, cone, band, 1);
  std::uint32_t bits = 0;
  for (int k = 0; k < scene.angles; ++k) {
    const Segment segment = segment_of(scene, scene.angle[k], cone.direction - band.direction, band.inverse_wavelength);
    const Mask bright = cone.is_too_wide || may_be_within_cut(scene, segment, band, reach);
    bits |= any(pixels.live && bright) ? bit_of_angle(k) : 0;
  }
  return bits;
}

EWALD_INLINE std::uint64_t bit_of_orientation(int orientation) { return std::uint64_t{1} << (orientation % 64); }

/// The same as bright_angles, for each angle and block along one ray.
EWALD_INLINE std::uint64_t bright_orientations(const Scene& scene, const PixelLanes& pixels,
                                               const Vector<Real>& direction, const Band& band) {
  std::uint64_t bits = 0;
  for (int i = 0; i < scene.angles * scene.blocks; ++i) {
    const Segment segment =
        segment_of(scene, scene.orientation[i], direction - band.direction, band.inverse_wavelength);
    bits |= any(pixels.live && may_be_within_cut(scene, segment, band, band.tilt)) ? bit_of_orientation(i) : 0;
  }
  return bits;
}

/// The lanes that may have a bright step, in their pixel or in the `run` − 1 that follow it along the fast axis.
/// With less than the whole `tube`, it is a guess that may only order pixels.
EWALD_INLINE Mask may_be_bright(const Scene& scene, const PixelLanes& pixels, int run = 1, double tube = 1) {
  const Cone cone = cone_of(scene, pixels, run);
  Mask bright = pixels.live && cone.is_too_wide;
  for (int b = 0; b < scene.bands; ++b) {
    const Band& band = scene.band[b];
    const Vector<Real> scattered = cone.direction - band.direction;
    const Real reach = reach_of(scene, cone, band, tube);
    const Real radius = scene.stretch * reach;
    for (int k = 0; k < scene.angles; ++k) {
      const Segment segment = segment_of(scene, scene.angle[k], scattered, band.inverse_wavelength);
      const Real closest = closest_approach(segment, band.half_width);
      bright = bright || (pixels.live && may_change_reflection(scene, segment, band.half_width, reach));
      const Mask near = pixels.live && !bright && tube_reaches(closest, radius, scene.cut);
      each_distinct(segment.index, near, [&](const Vector<std::int32_t>& index, Mask same) {
        const std::int32_t row = row_at(scene, index);
        const double cut = cut_for(scene, scene.square[row] * scale_factor_of(scene, row, band.channel));
        bright = bright || (same && tube_reaches(closest, radius, cut));
      });
      if (!any(pixels.live && !bright)) return bright;
    }
  }
  return bright;
}
