#include "codelets/bragg/index/cosine.inc"

template <class V>
struct Period {
  V power, steps;
};

/// For the directions (x, y, z). Chebyshev's recurrence takes each point from one length to the next.
template <class D, class V>
EWALD_INLINE Period<V> strongest_period(D d, const ScanPeriods::Point* points, int count, V x, V y, V z) {
  constexpr int group = ScanPeriods::points_at_once;
  V real[ScanPeriods::lengths], imaginary[ScanPeriods::lengths];
  for (int k = 0; k < ScanPeriods::lengths; ++k) real[k] = imaginary[k] = op::Zero(d);
  for (int first = 0; first < count; first += group) {
    V factor[group], cosines[2][group], sines[2][group];
    for (int i = 0; i < group; ++i) {
      const ScanPeriods::Point& point = points[first + i];
      const V turns =
          op::MulAdd(x, op::Set(d, point.x), op::MulAdd(y, op::Set(d, point.y), op::Mul(z, op::Set(d, point.z))));
      const V cosine = cosine_of_turns(d, turns), weight = op::Set(d, point.weight);
      factor[i] = op::Add(cosine, cosine);
      cosines[0][i] = weight;
      sines[0][i] = op::Zero(d);
      cosines[1][i] = op::Mul(weight, cosine);
      sines[1][i] = op::Mul(weight, cosine_of_turns(d, op::Sub(turns, op::Set(d, 0.25F))));
    }
    for (int k = 0; k < ScanPeriods::lengths; k += 2) {
      for (int now = 0; now < 2; ++now) {
        V re = real[k + now], im = imaginary[k + now];
        for (int i = 0; i < group; ++i) {
          re = op::Add(re, cosines[now][i]);
          im = op::Add(im, sines[now][i]);
          cosines[now][i] = op::MulAdd(factor[i], cosines[1 - now][i], op::Neg(cosines[now][i]));
          sines[now][i] = op::MulAdd(factor[i], sines[1 - now][i], op::Neg(sines[now][i]));
        }
        real[k + now] = re;
        imaginary[k + now] = im;
      }
    }
  }
  // The peak about the origin ends where the power first falls to this share of its own.
  const V low_power = op::Mul(op::Set(d, 0.1F), op::Mul(real[0], real[0]));
  Period<V> best{op::Zero(d), op::Zero(d)};
  V is_past_origin = op::Zero(d);
  for (int k = 1; k < ScanPeriods::lengths; ++k) {
    const V power = op::MulAdd(real[k], real[k], op::Mul(imaginary[k], imaginary[k]));
    const V counted = op::Mul(is_past_origin, power);
    best.steps = op::IfThenElse(op::Gt(counted, best.power), op::Set(d, static_cast<float>(k)), best.steps);
    best.power = op::Max(counted, best.power);
    is_past_origin = op::IfThenElse(op::Lt(power, low_power), op::Set(d, 1.0F), is_past_origin);
  }
  return best;
}
