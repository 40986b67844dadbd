// One box, for the lanes of a SIMD vector or of a warp. The back end provides `Real`, `Mask`, `lanes`, loads and stores
// of the first so many lanes, the exponential and the logarithm, and `rank` of `team_size` for scalar work.

EWALD_INLINE Real squared(Real a) { return a * a; }
EWALD_INLINE Real positive_part(Real a) { return op::Max(a, real(0)); }
EWALD_INLINE Mask is_trusted(const PixelLanes& pixel) { return op::Eq(pixel.observed, pixel.observed); }

/// A box with its spot.
struct LitBox {
  EWALD_INLINE LitBox(const SpotInputs& in, std::size_t number)
      : box(in.boxes[number]),
        spot(in.params.peaks, box, in.moved_q.empty() ? box.q : in.moved_q[number]),
        intensity(in.intensities[box.row]) {}

  const SpotBox& box;
  GaussianSpot spot;
  double intensity;
};

template <std::size_t N>
EWALD_INLINE std::array<Real, N> zeros() {
  std::array<Real, N> all;
  for (std::size_t i = 0; i < N; ++i) all[i] = real(0);
  return all;
}

/// Sums the subpixels of the pixels whose corners lie so far from the spot's centre. Returns whether any is lit.
EWALD_INLINE bool sum_subpixels(const GaussianSpot& spot, int subpixels, Real corner_x, Real corner_y, Mask mask,
                                Moments<Real>& moments) {
  const double step = 1.0 / subpixels;
  const Real cut = real(GaussianSpot::max_squared_deviate);
  bool is_lit = false;
  Moments<Real> sums = zeros<6>();
  for (int j = 0; j < subpixels; ++j) {
    const Real y = corner_y + real((j + 0.5) * step);
    const Real linear = real(2 * spot.xy) * y, constant = real(spot.yy) * y * y;
    Real sum = real(0), sum_x = real(0), sum_xx = real(0);
    for (int i = 0; i < subpixels; ++i) {
      const Real x = corner_x + real((i + 0.5) * step);
      const Real squared_deviate = op::MulAdd(op::MulAdd(real(spot.xx), x, linear), x, constant);
      const Mask lit = both(mask, op::Lt(squared_deviate, cut));
      if (!any(lit)) continue;
      is_lit = true;
      const Real photons =
          op::IfThenElseZero(lit, real(spot.height) * exponential(real(-0.5) * op::Min(squared_deviate, cut)));
      sum = sum + photons;
      sum_x = op::MulAdd(photons, x, sum_x);
      sum_xx = op::MulAdd(photons * x, x, sum_xx);
    }
    sums = {sums[0] + sum,    sums[1] + sum_x,     sums[2] + sum * y,
            sums[3] + sum_xx, sums[4] + sum_x * y, sums[5] + sum * y * y};
  }
  for (int k = 0; is_lit && k < 6; ++k) moments[k] = sums[k];
  return is_lit;
}

/// The lanes in which some point of the pixel, whose corner lies so far from the spot's centre, may be lit.
EWALD_INLINE Mask may_be_lit(const GaussianSpot& spot, double ridge_slope, double y_precision, Real x, Real y) {
  const Real along = positive_part(op::Abs(y + real(0.5)) - real(0.5));
  const Real across = positive_part(op::Abs(x + real(0.5) - real(ridge_slope) * (y + real(0.5))) -
                                    real(0.5 + 0.5 * std::abs(ridge_slope)));
  return op::Lt(real(y_precision) * squared(along) + real(spot.xx) * squared(across),
                real(GaussianSpot::max_squared_deviate));
}

/// Calls visit(first pixel, count, moments) for the runs of pixels that the spot lights. The first moment is a pixel's
/// photons for an intensity of 1.
template <class F>
EWALD_INLINE void each_lit_run(const LitBox& own, const F& visit) {
  const GaussianSpot& spot = own.spot;
  const int width = own.box.width;
  const double ridge_slope = -spot.xy / spot.xx, y_precision = spot.yy + ridge_slope * spot.xy;
  const double reach = std::sqrt(GaussianSpot::max_squared_deviate / y_precision);
  const double first_row = std::max(std::floor(spot.y - reach), 0.0);
  const double end_row = std::min(std::ceil(spot.y + reach), 1.0 * own.box.height);
  if (!(spot.height > 0 && first_row < end_row)) return;

  const int end = static_cast<int>(end_row) * width;
  const int subpixels = own.box.subpixels;
  for (int first = static_cast<int>(first_row) * width; first < end;) {
    // A visit is one long chain of operations. A core overlaps several if no branch stands between them.
    Moments<Real> moments[batch];
    int firsts[batch], lit = 0;
    for (; first < end && lit < batch; first += lanes) {
      const Real place = lane_numbers() + real(first);
      const Real row = nearest_whole(op::MulAdd(place, real(1.0 / width), real(0.5 / width - 0.5)));
      const Real x = op::NegMulAdd(row, real(width), place) - real(spot.x), y = row - real(spot.y);
      Mask mask = op::Lt(place, real(end));
      if (subpixels > 1) mask = both(mask, may_be_lit(spot, ridge_slope, y_precision, x, y));
      firsts[lit] = first;
      const bool is_lit = subpixels == 1 ? sum_subpixels(spot, 1, x, y, mask, moments[lit])
                                         : any(mask) && sum_subpixels(spot, subpixels, x, y, mask, moments[lit]);
      if constexpr (batch == 1) {
        if (is_lit) visit(own.box.first_pixel + first, end - first, moments[0]);
      } else {
        lit += is_lit ? 1 : 0;
      }
    }
    for (int i = 0; i < lit; ++i) visit(own.box.first_pixel + firsts[i], end - firsts[i], moments[i]);
  }
}

/// 0 for a pixel that is not trusted.
EWALD_INLINE Real weight_of(const SpotInputs& in, const PixelLanes& pixel, std::size_t first, int count) {
  return op::IfThenElseZero(is_trusted(pixel),
                            in.pixel_weights.empty() ? real(1) : load(&in.pixel_weights[first], count));
}

/// The image starts at zero.
EWALD_INLINE void draw_box(const SpotInputs& in, std::size_t number, Out<double> image) {
  const LitBox own(in, number);
  each_lit_run(own, [&](std::size_t first, int count, const Moments<Real>& moments) {
    store(real(own.intensity) * moments[0], &image[first], count);
  });
}

EWALD_INLINE void add_likelihood(const SpotInputs& in, std::size_t number, SpotVector& total, Out<BoxSlopes> of_boxes) {
  const LitBox own(in, number);
  const Real read_variance = real(in.params.read_variance);
  Real target = real(0), hessian = real(0);
  Moments<Real> by_photons = zeros<6>();
  each_lit_run(own, [&](std::size_t first, int count, const Moments<Real>& moments) {
    const PixelLanes pixel = load(in.pixels, first, count);
    const Real weight = weight_of(in, pixel, first, count);
    const Real photons = op::IfThenElseZero(is_trusted(pixel), real(own.intensity) * moments[0]);
    const Real observed = op::IfThenElseZero(is_trusted(pixel), pixel.observed + read_variance);
    const Real empty = pixel.background + read_variance, variance = empty + photons, precision = real(1) / variance;
    const Real term = weight * op::MulAdd(observed, logarithm(empty * precision), photons);
    target = target + op::IfThenElse(op::Gt(variance, real(0)), term, real(HUGE_VAL));
    hessian = op::MulAdd(weight * squared(moments[0]), precision, hessian);
    const Real slope = weight * op::NegMulAdd(observed, precision, real(1));
    for (int i = 0; i < 6; ++i) by_photons[i] = op::MulAdd(slope, moments[i], by_photons[i]);
  });

  const double weight = own.box.weight, whole = weight * sum_of_lanes(target), bend = weight * sum_of_lanes(hessian);
  Moments<double> sums;
  for (int i = 0; i < 6; ++i) sums[i] = weight * sum_of_lanes(by_photons[i]);
  if (rank() != 0) return;
  const SpotVector slopes = own.spot.slopes(own.box, sums);
  for (int i = 0; i < spot_input::count; ++i) total[i] += own.intensity * slopes[i];
  total[SpotLikelihood::target] += whole;
  const Vec3 by_q{slopes[spot_input::q], slopes[spot_input::q + 1], slopes[spot_input::q + 2]};
  if (!of_boxes.empty()) of_boxes[number] = {sums[0], bend, own.intensity * by_q};
}

/// Where row i and column j lie among the entries of a symmetric matrix on and below its diagonal.
EWALD_INLINE constexpr int packed(int i, int j) { return i < j ? j * (j + 1) / 2 + i : i * (i + 1) / 2 + j; }

/// `changes` is room that the lanes share, for how each input changes the six coefficients of the spot's logarithm.
EWALD_INLINE void add_information(const SpotInputs& in, std::size_t number, Moments<SpotVector>& changes,
                                  SpotVector* total, Out<double> of_intensities, Out<BoxCouplings> couplings) {
  const LitBox own(in, number);
  std::array<Real, packed(5, 5) + 1> products = zeros<packed(5, 5) + 1>();
  each_lit_run(own, [&](std::size_t first, int count, const Moments<Real>& moments) {
    const PixelLanes pixel = load(in.pixels, first, count);
    const Real precision = weight_of(in, pixel, first, count) / (pixel.background + real(in.params.read_variance) +
                                                                 positive_part(real(own.intensity) * moments[0]));
    for (int i = 0; i < 6; ++i) {
      for (int j = 0; j <= i; ++j)
        products[packed(i, j)] = op::MulAdd(precision * moments[i], moments[j], products[packed(i, j)]);
    }
  });
  for (std::size_t i = 0; i < products.size(); ++i) {
    const double sum = own.box.weight * sum_of_lanes(products[i]);
    if (i == 0 && rank() == 0 && !of_intensities.empty()) of_intensities[number] = sum;
    products[i] = real(sum * own.intensity * own.intensity);
  }

  synchronise();
  for (int k = rank(); k < 6; k += team_size) {
    Moments<double> one;
    for (int i = 0; i < 6; ++i) one[i] = i == k ? 1 : 0;
    changes[k] = own.spot.slopes(own.box, one);
  }
  synchronise();
  for (std::size_t column = 0; column < SpotVector().size(); column += lanes) {
    Moments<Real> weighted = zeros<6>();
    for (int j = 0; j < 6; ++j) {
      const Real change = load(&changes[j][column], lanes);
      for (int i = 0; i < 6; ++i) weighted[i] = op::MulAdd(products[packed(i, j)], change, weighted[i]);
    }
    for (int row = 0; row < spot_input::count; ++row) {
      Real entry = real(0);
      for (int i = 0; i < 6; ++i) entry = op::MulAdd(real(changes[i][row]), weighted[i], entry);
      store(load(&total[row][column], lanes) + entry, &total[row][column], lanes);
      if (row < spot_input::log_strength || couplings.empty()) continue;
      BoxCouplings& out = couplings[number];
      store(entry, &(row < spot_input::q ? out.of_logarithm : out.of_q[row - spot_input::q])[column], lanes);
    }
  }
}

/// Calls visit(signal, modelled photons, variance without them, add) on a box's pixels, where add(sum, term) adds the
/// terms of trusted ones.
template <class F>
EWALD_INLINE void each_run(const BoxParams& params, const SpotBox& box, In<BoxPixel> pixels, In<double> image,
                           const F& visit) {
  const int end = box.width * box.height;
  for (int place = 0; place < end; place += lanes) {
    const PixelLanes pixel = load(pixels, box.first_pixel + place, end - place);
    const Mask counts = is_trusted(pixel);
    visit(pixel.observed - pixel.background, load(&image[box.first_pixel + place], end - place),
          pixel.background + real(params.read_variance),
          [&](Real& sum, Real term) { sum = sum + op::IfThenElseZero(counts, term); });
  }
}

EWALD_INLINE BoxResidual residual_of(const BoxParams& params, const SpotBox& box, In<BoxPixel> pixels,
                                     In<double> image) {
  Real count = real(0), chi2 = real(0), logarithms = real(0), projection = real(0), norm = real(0);
  each_run(params, box, pixels, image, [&](Real signal, Real modelled, Real empty, const auto& add) {
    const Real variance = empty + positive_part(modelled), precision = real(1) / variance;
    add(count, real(1));
    add(chi2, squared(signal - modelled) * precision);
    add(logarithms, logarithm(real(2 * pi) * variance));
    add(projection, signal * modelled * precision);
    add(norm, squared(modelled) * precision);
  });
  BoxResidual sums{.pixels = sum_of_lanes(count), .chi2 = sum_of_lanes(chi2)};
  sums.target = (sums.chi2 + sum_of_lanes(logarithms)) / 2;
  const double squared_z = sum_of_lanes(norm), projected = sum_of_lanes(projection);
  const double factor = squared_z >= DBL_MIN && squared_z <= DBL_MAX ? projected / squared_z : 0;
  sums.modelled_z = std::sqrt(squared_z);
  sums.observed_z = factor * sums.modelled_z;

  Real profile_chi2 = real(0), of_spot = real(0), of_residual = real(0), of_profile = real(0);  // Squares beyond noise.
  each_run(params, box, pixels, image, [&](Real signal, Real modelled, Real empty, const auto& add) {
    const Real fitted = real(factor) * modelled, variance = empty + positive_part(fitted);
    add(profile_chi2, squared(signal - fitted) / (variance + real(variance_floor)));
    add(of_spot, squared(signal) - variance);
    add(of_residual, squared(signal - modelled) - variance);
    add(of_profile, squared(signal - fitted) - variance);
  });
  sums.profile_chi2 = sum_of_lanes(profile_chi2);
  const double spot = sum_of_lanes(of_spot), residual = sum_of_lanes(of_residual), profile = sum_of_lanes(of_profile);
  if (spot <= 0) return sums;
  sums.misfit = std::sqrt(std::max(residual, 0.0) / spot);
  sums.profile_misfit = std::sqrt(std::max(profile, 0.0) / spot);
  return sums;
}

/// For the lanes' pixels from `first` on.
EWALD_INLINE void weigh_pixels(const PixelWeights::Params& params, In<BoxPixel> pixels, In<double> image,
                               std::size_t first, Out<float> weights) {
  const int count = pixels.size - first < lanes ? static_cast<int>(pixels.size - first) : lanes;
  const Real modelled = load(&image[first], count);
  const Real variance = load(pixels, first, count).background + real(variance_floor) + modelled;
  store(variance / (variance + squared(real(params.profile_error) * modelled)), &weights[first], count);
}
