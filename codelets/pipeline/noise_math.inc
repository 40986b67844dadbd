// One pixel's value from its expected photons. Both kinds of noise invert their distribution at a uniform number.

template <int Turn, class U>
EWALD_INLINE void mix(U& a, U& b) {
  a = op::Add(a, b);
  b = op::Xor(op::RotateRight<32 - Turn>(b), a);
}

/// Threefry-2x32 with 20 rounds (Salmon et al., SC 2011): turns the counter (a, b) into two random words.
template <class DU, class U>
EWALD_INLINE void threefry(DU du, std::uint32_t key0, std::uint32_t key1, U& a, U& b) {
  const std::uint32_t keys[3] = {key0, key1, key0 ^ key1 ^ 0x1BD11BDAU};
  for (std::uint32_t group = 0;; ++group) {
    a = op::Add(a, op::Set(du, keys[group % 3]));
    b = op::Add(b, op::Set(du, keys[(group + 1) % 3] + group));
    if (group == 5) return;
    if (group % 2 == 0) {
      mix<13>(a, b);
      mix<15>(a, b);
      mix<26>(a, b);
      mix<6>(a, b);
    } else {
      mix<17>(a, b);
      mix<29>(a, b);
      mix<16>(a, b);
      mix<24>(a, b);
    }
  }
}

/// The middle of one of 2²³ equal parts of (0, 1).
template <class D, class U>
EWALD_INLINE auto uniform(D d, U word) {
  return op::MulAdd(op::ConvertTo(d, op::ShiftRight<9>(word)), op::Set(d, 0x1p-23F), op::Set(d, 0x1p-24F));
}

/// The unit normal's quantile, by Giles's polynomials for the inverse error function.
template <class D, class V>
EWALD_INLINE V normal_quantile(D d, V u) {
  constexpr float central[] = {2.81022636e-08F, 3.43273939e-07F, -3.5233877e-06F, -4.39150654e-06F, 0.00021858087F,
                               -0.00125372503F, -0.00417768164F, 0.246640727F,    1.50140941F};
  constexpr float tail[] = {-0.000200214257F, 0.000100950558F, 0.00134934322F, -0.00367342844F, 0.00573950773F,
                            -0.0076224613F,   0.00943887047F,  1.00167406F,    2.83297682F};
  const V w = op::Neg(op::Log(d, op::Mul(op::Mul(op::Set(d, 4.0F), u), op::Sub(op::Set(d, 1.0F), u))));
  const auto is_central = op::Lt(w, op::Set(d, 5.0F));
  const V x = op::IfThenElse(is_central, op::Sub(w, op::Set(d, 2.5F)), op::Sub(op::Sqrt(op::Abs(w)), op::Set(d, 3.0F)));
  V sum = op::Zero(d);
  for (int i = 0; i < 9; ++i)
    sum = op::MulAdd(sum, x, op::IfThenElse(is_central, op::Set(d, central[i]), op::Set(d, tail[i])));
  return op::Mul(sum, op::Mul(op::Sub(u, op::Set(d, 0.5F)), op::Set(d, 2.82842712F)));
}

/// Poisson's quantile. Below a mean of 32 it adds up the probabilities. Above, it takes the Cornish-Fisher series,
/// which is one count off in under one draw of 500.
template <class D, class V>
EWALD_INLINE V poisson_quantile(D d, V mean, V u) {
  const V one = op::Set(d, 1.0F);
  const V threshold = op::Set(d, 32.0F);
  const V few = op::IfThenElseZero(op::Lt(mean, threshold), mean);
  const V most =
      op::MulAdd(op::Sqrt(few), op::Set(d, 6.0F), op::Add(few, op::Set(d, 5.0F)));  // The sum may stall below u.
  V probability = op::Exp(d, op::Neg(few));
  V sum = probability;
  V count = op::Zero(d);
  for (int n = 1;; ++n) {
    const auto goes_on = op::And(op::Gt(u, sum), op::Lt(count, most));
    if (op::AllFalse(d, goes_on)) break;
    count = op::Add(count, op::IfThenElseZero(goes_on, one));
    probability = op::Mul(probability, op::Mul(few, op::Set(d, 1 / static_cast<float>(n))));
    sum = op::Add(sum, probability);
  }

  const auto is_many = op::Ge(mean, threshold);
  if (op::AllFalse(d, is_many)) return count;
  const V z = normal_quantile(d, u);
  const V root = op::Sqrt(op::Max(mean, threshold));
  const V skew = op::MulAdd(z, z, op::Set(d, 2.0F));
  const V correction = op::Mul(skew, op::Sub(op::Set(d, 1.0F / 6), op::Div(z, op::Mul(op::Set(d, 72.0F), root))));
  return op::IfThenElse(is_many, op::Floor(op::Add(mean, op::MulAdd(root, z, correction))), count);
}

/// A whole number, as a float. `place` counts the frame's pixels.
template <class D, class DU, class V, class U>
EWALD_INLINE V recorded(D d, DU du, const Noise::Params& params, U place, V signal, V background) {
  U other = op::Zero(du);
  threefry(du, params.seed, params.frame, place, other);
  const V expected = op::MulAdd(background, op::Set(d, params.background_scale), signal);
  const V mean = op::Min(op::Max(expected, op::Zero(d)), op::Set(d, 2.0F * Noise::largest_saturation));
  V value = poisson_quantile(d, mean, uniform(d, place));
  if (params.read_noise > 0) {
    value = op::Add(value, op::Round(op::Mul(normal_quantile(d, uniform(d, other)), op::Set(d, params.read_noise))));
  }
  const auto least = static_cast<float>(params.least);
  value = op::Min(op::Max(value, op::Set(d, least)), op::Set(d, static_cast<float>(params.most + 1)));
  return op::IfThenElse(op::Lt(background, op::Zero(d)), op::Set(d, least - 1), value);
}
