#include "runtime/bragg/mosaicity.hpp"

#include <algorithm>
#include <cmath>

namespace ewald::bragg {

std::vector<RockingCurve> measured_curves(std::span<const SweepPassage> passages, std::span<const Partial> partials) {
  std::vector<std::pair<const SweepPassage*, double>> strong;
  for (const SweepPassage& passage : passages) {
    double total = 0, variance = 0;
    bool is_saturated = false;
    for (const Partial& own : partials.subspan(passage.first_partial, passage.frames())) {
      if (!std::isnan(own.i_sum)) total += own.i_sum, variance += own.var_bkg_sum;
      is_saturated = is_saturated || own.is_saturated;
    }
    if (!is_saturated && total > 0 && total * total >= 100 * (total + variance)) strong.emplace_back(&passage, total);
  }
  std::vector<RockingCurve> curves;
  for (std::size_t i = 0; i < strong.size(); i += strong.size() / most_rocking_curves + 1) {
    const auto& [passage, total] = strong[i];
    RockingCurve& curve = curves.emplace_back(RockingCurve{passage->z, passage->zeta});
    for (int j = 0; j < passage->frames(); ++j) {
      const float sum = partials[passage->first_partial + j].i_sum;
      if (!std::isnan(sum)) curve.shares.emplace_back(passage->first_frame + j, sum / total);
    }
  }
  return curves;
}

double likeliest_mosaicity(const SweepGeometry& sweep, std::span<const RockingCurve> curves, bool measured) {
  const auto value_at = [](int step) { return 0.005 * std::exp2(step / 16.0); };
  std::vector<double> shares;
  const auto likelihood = [&](int step) {
    double sum = 0;
    for (const RockingCurve& curve : curves) {
      const double width = sweep.width(value_at(step) * degree, curve.zeta);
      double whole = 0;
      shares.clear();
      for (const auto& [frame, seen] : curve.shares)
        whole += shares.emplace_back(share_between(frame - 1, frame, curve.z, width));
      if (!measured) whole = share_between(sweep.first_frame - 1, sweep.last_frame, curve.z, width);
      for (std::size_t i = 0; i < shares.size(); ++i)
        sum += curve.shares[i].second * std::log(0.001 + shares[i] / std::max(whole, 0.001));
    }
    return sum;
  };
  int best = 0;
  double greatest = -INFINITY;
  const auto search = [&](int first, int last, int stride) {
    for (int step = std::max(first, 0); step <= std::min(last, 144); step += stride) {
      if (const double own = likelihood(step); own > greatest) best = step, greatest = own;
    }
  };
  search(0, 144, 8);
  search(best - 7, best + 7, 1);
  return value_at(best);
}

}  // namespace ewald::bragg
