/// The model at one observation: K is scale * partiality.
template <class V>
struct Modelled {
  V inv_d2;
  V scale;  // On the sphere.
  V partiality;
  V rates[StillCrystal::parameters];  // Of ln K.
};

template <class D, class V>
EWALD_INLINE Modelled<V> model_at(D d, const StillCurve& curve, const StillPlace<V>& place) {
  using P = StillCrystal;
  const V one = op::Set(d, 1), half = op::Set(d, 0.5F);
  V q[3];
  EWALD_UNROLL for (int i = 0; i < 3; ++i) {
    const float* const row = curve.crystal.to_beam_frame[i];
    q[i] = op::Set(d, row[0]) * place.hkl[0] + op::Set(d, row[1]) * place.hkl[1] + op::Set(d, row[2]) * place.hkl[2];
  }
  const V across_squared = q[0] * q[0] + q[1] * q[1], q2 = across_squared + q[2] * q[2];
  Modelled<V> model;
  model.inv_d2 = q2;
  model.rates[P::log_scale] = one;
  model.rates[P::b_factor] = op::Neg(half * q2);
  model.rates[P::absorption_x] = q[0];
  model.rates[P::absorption_y] = q[1];
  V log_scale =
      op::Set(d, curve.values[P::log_scale]) + op::Set(d, curve.values[P::b_factor]) * model.rates[P::b_factor];
  EWALD_UNROLL for (int i = 0; i < 2; ++i) log_scale = log_scale + op::Set(d, curve.values[P::absorption_x + i]) * q[i];
  model.scale = op::Exp(d, log_scale);
  if (!curve.crystal.has_rocking_curve) {
    model.partiality = place.partiality;
    EWALD_UNROLL for (int k = P::domain; k < P::parameters; ++k) model.rates[k] = op::Zero(d);
    if (!curve.crystal.has_relative_width) return model;
    const V exponent = op::Log(d, op::Max(place.partiality, op::Set(d, 1e-9F))) * op::Set(d, 1 / curve.variances[0]);
    model.partiality = op::Exp(d, op::Max(exponent, op::Set(d, -20)));
    model.rates[P::domain] = op::Neg(exponent);
    return model;
  }

  // tau is the distance from the sphere along the arc that turns q onto it: the radial distance over cos θ.
  const V size = op::Sqrt(q2), sin_theta = size * op::Set(d, curve.crystal.half_wavelength);
  const V secant_squared = one / op::Max(one - sin_theta * sin_theta, op::Set(d, 0.01F));
  const V secant = op::Sqrt(secant_squared), strain = size * sin_theta * secant;
  const V to_azimuth = one / op::Sqrt(across_squared + op::Set(d, 1e-20F));
  const V cosine = q[0] * to_azimuth, sine = q[1] * to_azimuth;
  const V cos_2chi = cosine * cosine - sine * sine, sin_2chi = cosine * sine + cosine * sine;
  const V levers[5] = {op::Neg(sine * size), cosine * size, strain, strain * cos_2chi, strain * sin_2chi};
  V tau = place.dpsi * size;
  EWALD_UNROLL for (int k = 0; k < 5; ++k) tau = tau + op::Set(d, curve.values[P::turn_x + k]) * levers[k];

  const V domain = op::Set(d, curve.variances[0]) * secant_squared;
  const V u =
      op::Set(d, curve.values[P::anisotropy_cos]) * cos_2chi + op::Set(d, curve.values[P::anisotropy_sin]) * sin_2chi;
  const V mean_mosaic = op::Set(d, curve.variances[1]) * q2, mosaic = mean_mosaic * (one + u + half * u * u);
  const V bandwidth = op::Set(d, curve.variances[2]) * q2 * q2 * secant_squared;
  V peak = op::Zero(d), height = peak, of_tau = peak, of_variance[2];
  EWALD_UNROLL for (int group = 0; group < 2; ++group) {
    const V precision = one / (domain + bandwidth + mosaic * op::Set(d, 1 + (2 * group - 1) * curve.split));
    const V squared = tau * tau * precision, own_peak = half * op::Sqrt(precision);
    // The floor keeps clear of subnormal numbers, which are slow.
    const V own = own_peak * op::Exp(d, op::Max(op::Neg(half * squared), op::Set(d, -20)));
    peak = peak + own_peak;
    height = height + own;
    of_tau = of_tau - own * tau * precision;
    of_variance[group] = half * own * (squared - one) * precision;
  }
  const V relative = one / height;
  const V of_both = (of_variance[1] + of_variance[0]) * relative,
          of_split = (of_variance[1] - of_variance[0]) * relative;
  model.scale = model.scale * peak * secant;
  model.partiality = height / peak;
  model.rates[P::domain] = domain * of_both;
  const V of_mosaic = of_both + op::Set(d, curve.split) * of_split, of_u = mean_mosaic * (one + u) * of_mosaic;
  model.rates[P::mosaicity] = mosaic * of_mosaic;
  model.rates[P::anisotropy_cos] = of_u * cos_2chi;
  model.rates[P::anisotropy_sin] = of_u * sin_2chi;
  model.rates[P::bandwidth] = bandwidth * of_both;
  model.rates[P::tails] = mosaic * of_split * op::Set(d, curve.split_rate);
  EWALD_UNROLL for (int k = 0; k < 5; ++k) model.rates[P::turn_x + k] = of_tau * relative * levers[k];
  return model;
}

/// The variance of ln K.
template <class D, class V>
EWALD_INLINE V scale_variance(D d, const StillCrystal& crystal, const Modelled<V>& model) {
  V variance = op::Zero(d);
  EWALD_UNROLL for (int i = 0; i < StillCrystal::parameters; ++i) {
    V along = op::Zero(d);
    EWALD_UNROLL for (int k = 0; k <= i; ++k) {
      along = along + op::Set(d, crystal.covariance_root[i * (i + 1) / 2 + k]) * model.rates[k];
    }
    variance = variance + along * along;
  }
  return variance;
}

/// Adds an observation to the normal equations of the first n parameters, with its Huber weight. With J eliminated, its
/// residual is against the others but its derivatives hold J itself: Hamilton, Rollett and Sparks, Acta Cryst. 18, 129
/// (1965).
template <int n, class D, class V>
EWALD_INLINE void add_to_refinement(D d, const StillCurve& curve, float sd_fac, const StillPlace<V>& place,
                                    const StillTarget<V>& target, V (&sums)[still_sums]) {
  constexpr float huber_sigmas = 2;
  // The far tails are known no better than this share of the peak.
  constexpr float min_partiality_for_error = 0.1F;
  const V zero = op::Zero(d);
  const Modelled<V> model = model_at(d, curve, place);
  const V k = model.scale * model.partiality;
  const V expected =
      model.scale * op::Max(model.partiality, op::Set(d, min_partiality_for_error)) * op::Max(target.intensity, zero);
  const V counting = op::Max(target.variance + target.variance_rate * (expected - op::Max(target.value, zero)),
                             target.variance * op::Set(d, Weighting::min_variance_share));
  const V root_weight = op::Sqrt(target.independence / (counting + target.relative_variance * expected * expected)) *
                        op::Set(d, 1 / sd_fac);
  const V miss = (target.value - k * target.others) * root_weight, signal = k * target.intensity * root_weight;
  const V huber = op::Set(d, huber_sigmas) / op::Max(op::Abs(miss), op::Set(d, huber_sigmas));
  V row[n];
  EWALD_UNROLL for (int i = 0; i < n; ++i) {
    row[i] = signal * model.rates[i];
    const V weighted = huber * row[i];
    EWALD_UNROLL for (int j = 0; j <= i; ++j) sums[i * (i + 1) / 2 + j] = sums[i * (i + 1) / 2 + j] + weighted * row[j];
    sums[StillCrystal::triangle + i] = sums[StillCrystal::triangle + i] + weighted * miss;
  }
}
