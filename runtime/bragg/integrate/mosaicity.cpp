#include "runtime/bragg/integrate/mosaicity.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/engine/host_task.hpp"

namespace ewald::bragg {
namespace {

constexpr int last_step = 144;
/// In log-likelihood, with each curve as one photon. Chance gives far less, since a curve has a hundred or more.
constexpr double min_gain = 2;

double mosaicity_at(int step) { return 0.005 * std::exp2(step / 16.0); }
double broadening_at(int step) { return step == 0 ? 0 : 0.001 * std::exp2(step / 16.0); }

using Steps = std::pair<int, int>;

struct FitRocking {
  static constexpr char name[] = "bragg.fit_rocking";
  static constexpr double seconds = 2e-3;
};

/// Keeps the likeliest of the points that were tried on the two grids.
class RockingSearch {
 public:
  RockingSearch(Engine& engine, const SweepGeometry& sweep, std::span<const RockingCurve> curves, bool measured)
      : engine_(engine), sweep_(sweep), curves_(curves), measured_(measured) {}

  /// Tries `count` points side by side. `point_at(i)` gives the steps of the mosaicity and the broadening.
  void try_points(int count, const auto& point_at) {
    std::vector<Steps> points;
    for (int i = 0; i < count; ++i) {
      const Steps point = point_at(i);
      const auto [least, most] = std::minmax(point.first, point.second);
      if (least >= 0 && most <= last_step && tried_.insert(point).second) points.push_back(point);
    }
    std::vector<double> likelihoods(points.size());
    Item item(engine_);
    for (std::size_t i = 0; i < points.size(); ++i) {
      item.submit<HostTask<FitRocking>>(
          [&, i] { likelihoods[i] = likelihood(mosaicity_at(points[i].first), broadening_at(points[i].second)); });
    }
    item.finish().get();
    for (std::size_t i = 0; i < points.size(); ++i) {
      if (!(likelihoods[i] > greatest_)) continue;
      best_ = points[i];
      greatest_ = likelihoods[i];
    }
  }

  Steps best() const { return best_; }
  double greatest() const { return greatest_; }

 private:
  double likelihood(double mosaicity, double broadening) const {
    double sum = 0;
    std::vector<double> shares;
    for (const RockingCurve& curve : curves_) {
      const double width = sweep_.width(rocking_angle(mosaicity, broadening, curve.d) * degree, curve.zeta);
      double whole = 0;
      shares.clear();
      for (const auto& [frame, seen] : curve.shares)
        whole += shares.emplace_back(share_between(frame - 1, frame, curve.z, width));
      if (!measured_) whole = share_between(sweep_.first_frame - 1, sweep_.last_frame, curve.z, width);
      for (std::size_t i = 0; i < shares.size(); ++i)
        sum += curve.shares[i].second * std::log(0.001 + shares[i] / std::max(whole, 0.001));
    }
    return sum;
  }

  Engine& engine_;
  const SweepGeometry& sweep_;
  std::span<const RockingCurve> curves_;
  bool measured_;
  std::set<Steps> tried_;
  Steps best_;
  double greatest_ = -HUGE_VAL;
};

}  // namespace

std::vector<RockingCurve> measured_curves(std::span<const SweepPassage> passages, std::span<const Partial> partials) {
  std::vector<std::pair<const SweepPassage*, double>> strong;
  for (const SweepPassage& passage : passages) {
    double total = 0, variance = 0;
    bool is_saturated = false;
    for (const Partial& own : partials.subspan(passage.first_partial, passage.frames())) {
      is_saturated = is_saturated || own.is_saturated;
      if (std::isnan(own.i_sum)) continue;
      total += own.i_sum;
      variance += own.var_bkg_sum;
    }
    if (!is_saturated && total > 0 && total * total >= 100 * (total + variance)) strong.emplace_back(&passage, total);
  }
  std::vector<RockingCurve> curves;
  for (std::size_t i = 0; i < strong.size(); i += strong.size() / max_rocking_curves + 1) {
    const auto& [passage, total] = strong[i];
    RockingCurve& curve = curves.emplace_back(RockingCurve{passage->z, passage->zeta, passage->d});
    for (int j = 0; j < passage->frames(); ++j) {
      const float sum = partials[passage->first_partial + j].i_sum;
      if (!std::isnan(sum)) curve.shares.emplace_back(passage->first_frame + j, sum / total);
    }
  }
  return curves;
}

RockingFit fit_rocking_curves(Engine& engine, const SweepGeometry& sweep, std::span<const RockingCurve> curves,
                              bool measured) {
  RockingSearch search(engine, sweep, curves, measured);
  search.try_points(last_step / 8 + 1, [](int i) { return Steps(8 * i, 0); });
  search.try_points(15, [centre = search.best().first](int i) { return Steps(centre - 7 + i, 0); });
  const int alone = search.best().first;
  const double likelihood_alone = search.greatest();

  search.try_points(2 * last_step / 16, [&](int i) { return Steps(alone - 2 * (i % 2), 16 * (i / 2 + 1)); });
  for (int stride = 8; stride > 0 && search.best().second > 0;) {
    const Steps centre = search.best();
    search.try_points(9, [&](int i) {
      return Steps(centre.first + (i / 3 - 1) * ((stride + 1) / 2), centre.second + (i % 3 - 1) * stride);
    });
    if (search.best() == centre) stride /= 2;
  }
  const auto [mosaicity, broadening] =
      search.greatest() > likelihood_alone + min_gain ? search.best() : std::pair(alone, 0);
  return {mosaicity_at(mosaicity), broadening_at(broadening), mosaicity_at(alone)};
}

}  // namespace ewald::bragg
