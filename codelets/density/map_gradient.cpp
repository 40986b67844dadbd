// MapGradient on a core. The lanes lie along x, in the single precision that the map has.
#include <algorithm>
#include <cmath>
#include <vector>

#include "codelets/density/backward_sums.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/density/map_gradient.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::density::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;
using Floats = op::ScalableTag<float>;
using Vector = op::Vec<Floats>;

/// Up to a vector of points of each row, which lie side by side in the transform.
struct Strip {
  int place, count;  // In a row of the transform.
  int direction;     // −1 in the second half of the map, where lanes, y and z all run backwards.
  double first_t;    // Of lane 0, from the Gaussian's centre.
};

class StripSums {
 public:
  explicit StripSums(const MapMoments& map) : map_(map) {
    for (int y = 0; y < map.box().period[1]; ++y) planes_.push_back(map.plane(y));
  }

  Moments operator()(const Mat3& form, Vec3 centre) const {
    const Mat3 spread = inverse(form);
    const double reach = std::sqrt(MapGradient::cutoff * spread.row[0].x);
    const int period = map_.box().period[0], half = period / 2, lanes = static_cast<int>(op::Lanes(Floats()));
    const int last = static_cast<int>(std::floor(centre.x + reach));
    Moments sums;
    for (int x = static_cast<int>(std::ceil(centre.x - reach)), count = 0; x <= last; x += count) {
      const int u = wrap(x, period);
      count = std::min({last + 1 - x, (u <= half ? half + 1 : period) - u, lanes});
      add(u <= half ? Strip{u, count, 1, x - centre.x}
                    : Strip{period - (u + count - 1), count, -1, x + count - 1 - centre.x},
          form, spread, centre, sums);
    }
    return sums;
  }

 private:
  static Vector values_of(const Strip& strip, const Complex<float>* row) {
    const Floats d;
    const std::size_t lanes = op::Lanes(d), parts = 2 * std::size_t(strip.count);
    const float* const first = &row[strip.place].re;
    const Vector low = op::LoadN(d, first, parts);
    const Vector high = parts > lanes ? op::LoadN(d, first + lanes, parts - lanes) : op::Zero(d);
    return op::NegMulAdd(op::Set(d, static_cast<float>(strip.direction)), op::ConcatOdd(d, high, low),
                         op::ConcatEven(d, high, low));
  }

  void add(const Strip& strip, const Mat3& form, const Mat3& spread, Vec3 centre, Moments& sums) const {
    const Floats d;
    const auto all = [d](double value) HWY_ATTR { return op::Set(d, static_cast<float>(value)); };
    const Vector t = op::MulAdd(all(strip.direction), op::Iota(d, 0), all(strip.first_t));
    // The exponent is a sum of three squares: in z, in y given z, and in x given both. So nothing cancels in it.
    const double xx = form.row[0].x, x_by_y = form.row[0].y / xx, x_by_z = form.row[0].z / xx;
    const double zz = 1 / spread.row[2].z, y_by_z = spread.row[1].z * zz, yy = form.row[1].y - xx * x_by_y * x_by_y;
    const double reach_z = std::sqrt(MapGradient::cutoff / zz);
    const int period_y = map_.box().period[1];
    Vector total = op::Zero(d), by_y = total, by_z = total, by_yy = total, by_yz = total, by_zz = total;
    for (int z = static_cast<int>(std::ceil(centre.z - reach_z)); z <= centre.z + reach_z; ++z) {
      const double tz = z - centre.z, middle = centre.y + y_by_z * tz;
      const double reach_y = std::sqrt(std::max(0.0, MapGradient::cutoff - zz * tz * tz) / yy);
      const std::size_t offset = map_.offset(strip.direction * z);
      const int first = static_cast<int>(std::ceil(middle - reach_y));
      const Vector shifted = op::Add(t, all(x_by_z * tz)), of_z = all(-zz * tz * tz);
      Vector ty = all(first - centre.y), from_middle = all(first - middle);
      Vector plain = op::Zero(d), once = plain, twice = plain;
      for (int y = first, k = wrap(strip.direction * y, period_y); y <= middle + reach_y; ++y) {
        const Vector along = op::MulAdd(all(x_by_y), ty, shifted);
        const Vector exponent = op::NegMulAdd(op::Mul(all(xx), along), along,
                                              op::NegMulAdd(op::Mul(all(yy), from_middle), from_middle, of_z));
        // Far lanes would give subnormal numbers, which are slow.
        const Vector gaussian = op::Exp(d, op::Max(exponent, all(-2 * MapGradient::cutoff)));
        const Vector term = op::Mul(gaussian, values_of(strip, planes_[k] + offset)), moment = op::Mul(term, ty);
        plain = op::Add(plain, term);
        once = op::Add(once, moment);
        twice = op::MulAdd(moment, ty, twice);
        ty = op::Add(ty, all(1));
        from_middle = op::Add(from_middle, all(1));
        k = wrap(k + strip.direction, period_y);
      }
      total = op::Add(total, plain);
      by_y = op::Add(by_y, once);
      by_yy = op::Add(by_yy, twice);
      by_z = op::MulAdd(all(tz), plain, by_z);
      by_yz = op::MulAdd(all(tz), once, by_yz);
      by_zz = op::MulAdd(all(tz * tz), plain, by_zz);
    }
    const auto sum = [d](Vector lanes) HWY_ATTR { return double{op::ReduceSum(d, lanes)}; };
    const Vector by_x = op::Mul(t, total);
    const double xy = sum(op::Mul(t, by_y)), xz = sum(op::Mul(t, by_z)), yz = sum(by_yz);
    sums.total += sum(total);
    sums.first = sums.first + Vec3{sum(by_x), sum(by_y), sum(by_z)};
    sums.second = sums.second + from_rows({sum(op::Mul(t, by_x)), xy, xz}, {xy, sum(by_yy), yz}, {xz, yz, sum(by_zz)});
  }

  const MapMoments& map_;
  std::vector<const Complex<float>*> planes_;
};

void add_gradients(const MapMoments& map, In<Site> sites, SiteGradient* gradients) {
  const StripSums sums(map);
  for (std::size_t i = 0; i < sites.size; ++i) map.add(sites[i], gradients[i], sums);
}

}  // namespace
}  // namespace ewald::density::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::density {

HWY_EXPORT(add_gradients);

void MapGradient::cpu(const Params& params, In<Site> sites, In<Form> forms, Many<In<Complex<float>>> map,
                      InOut<SiteGradient> gradients) {
  HWY_DYNAMIC_DISPATCH(add_gradients)(MapMoments(params, forms, map), sites, gradients.data);
}

}  // namespace ewald::density
#endif
