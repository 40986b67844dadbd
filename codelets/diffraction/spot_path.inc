// The spot path's sums, for pixels of one tile.

/// The lanes in which some point of the pixel may be within the spot.
EWALD_INLINE Mask may_reach(const Spot& spot, const PixelLanes& pixels) {
  const Real y = pixels.slow + (0.5 - spot.shape.y);
  const Real from_ridge = pixels.fast + (0.5 - spot.shape.x) - spot.ridge_slope * y;
  const Real along = max(abs(y) - 0.5, 0.0);
  const Real across = max(abs(from_ridge) - 0.5 * (1 + std::abs(spot.ridge_slope)), 0.0);
  return pixels.live && spot.y_precision * along * along + spot.shape.xx * across * across < max_squared_spot_deviate;
}

template <class S>
EWALD_INLINE S gaussian_of(const S& squared_deviate) {
  Real value[1] = {-0.5 * std::numbers::log2e * min(value_of(squared_deviate), max_squared_spot_deviate)};
  powers_of_two<10>(value);
  if constexpr (is_jet<S>) {
    return chain<Real>(squared_deviate, value[0], -0.5 * value[0], 0.25 * value[0]);
  } else {
    return value[0];
  }
}

template <class S, class T>
EWALD_INLINE S sum_subpixels(const SpotShape<T>& shape, int subpixels, const PixelLanes& pixels, Mask mask) {
  const double step = 1.0 / subpixels;
  S sum = lift<S>(0.0);
  for (int j = 0; j < subpixels; ++j) {
    const S y = (pixels.slow + (j + 0.5) * step) - lift<S>(shape.y);
    const S linear = 2.0 * lift<S>(shape.xy) * y;
    const S constant = lift<S>(shape.yy) * y * y;
    for (int i = 0; i < subpixels; ++i) {
      const S x = (pixels.fast + (i + 0.5) * step) - lift<S>(shape.x);
      const S squared_deviate = (lift<S>(shape.xx) * x + linear) * x + constant;
      const Mask bright = mask && value_of(squared_deviate) < max_squared_spot_deviate;
      if (any(bright)) sum = sum + select(bright, gaussian_of(squared_deviate), lift<S>(0.0));
    }
  }
  return lift<S>(shape.height) * sum;
}

/// The image, the means and the scale slots.
EWALD_INLINE void sum_plain_spots(const Scene& scene, const TileSpots& tile, const Targets& targets,
                                  const PixelLanes& pixels) {
  Real image = 0.0;
  Real wavelength = 0.0;
  Vector<Real> index{0.0, 0.0, 0.0};
  for (const std::uint32_t* number = tile.first; number != tile.end; ++number) {
    const Spot& spot = tile.spots[*number];
    const Mask mask = may_reach(spot, pixels);
    if (!any(mask)) continue;
    const Real unscaled = sum_subpixels<Real>(spot.shape, spot.subpixels, pixels, mask);
    const Real term = unscaled * spot.scale;
    image = image + term;
    wavelength = mul_add(term, spot.wavelength, wavelength);
    index = index + scaled(Vector<Real>{1.0 * spot.index.x, 1.0 * spot.index.y, 1.0 * spot.index.z}, term);
    if (targets.slots == nullptr || spot.key < 0) continue;
    each_lane(abs(unscaled) > 0.0,
              [&](int i) { add_to_slot(scene, targets, pixels.place[i], spot.key, lane(unscaled, i)); });
  }
  store(pixels, targets.image, 1, image);
  if (targets.means != nullptr) store_means(scene, targets, pixels, image, wavelength, index);
}

/// The derivative and the curvature of a pass after the first.
EWALD_INLINE void sum_moving_spots(const Scene& scene, const TileSpots& tile, const Targets& targets,
                                   const PixelLanes& pixels, int number_of_pass) {
  const Pass& pass = scene.pass[number_of_pass];
  const bool needs_nominal = pass.motion == Motion::amplitude || pass.motion == Motion::intensity;
  const Vector<Real> nominal = needs_nominal ? nominal_index(scene, targets, pixels) : Vector<Real>{0.0, 0.0, 0.0};
  Jet<Real> image = lift<Jet<Real>>(0.0);
  for (const std::uint32_t* number = tile.first; number != tile.end; ++number) {
    const Spot& spot = tile.spots[*number];
    Mask mask = may_reach(spot, pixels);
    if (needs_nominal)
      mask = mask && is_nominal(scene, {1.0 * spot.index.x, 1.0 * spot.index.y, 1.0 * spot.index.z}, nominal);
    if (!any(mask)) continue;
    const MovingSpot& moving = tile.moving_spots[std::size_t{*number} * (scene.passes - 1) + number_of_pass - 1];
    image = image + sum_subpixels<Jet<Real>>(moving.shape, spot.subpixels, pixels, mask) * spot.scale;
  }
  if (pass.derivative >= 0) store(pixels, targets.derivatives + pass.derivative, scene.derivatives, image.first);
  if (pass.curvature >= 0) store(pixels, targets.curvatures + pass.curvature, scene.curvatures, image.second);
}
