#include "drivers/tune/sweep/ranking.hpp"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace ewald::tune {
namespace {

/// By Welford's method.
class Mean {
 public:
  void add(double value) {
    const double step = value - mean_;
    mean_ += step / ++count_;
    squares_ += step * (value - mean_);
  }
  int count() const { return count_; }
  double value() const { return mean_; }
  double standard_error() const { return std::sqrt(squares_ / (count_ - 1) / count_); }

 private:
  int count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

/// Two-sided, for the mean of so many samples.
double critical_t(int samples, double error_rate) {
  using InDouble = boost::math::policies::policy<boost::math::policies::promote_double<false>>;
  return quantile(complement(boost::math::students_t_distribution<double, InDouble>(samples - 1), error_rate / 2));
}

/// The part of the error rate that the test after this many rounds may spend. The parts of all tests add up to 1.
double spending_at(int rounds) { return (min_rounds - 1.0) / rounds / (rounds - 1); }

Mean log_ratio(const RoundTimes& a, const RoundTimes& b) {
  Mean mean;
  for (const auto& [round, seconds] : a) {
    if (const auto other = b.find(round); other != b.end()) mean.add(std::log(seconds / other->second));
  }
  return mean;
}

}  // namespace

std::optional<std::pair<double, double>> confidence_interval(const RoundTimes& times) {
  if (times.size() < 2) return {};
  Mean mean;
  for (const auto& [round, seconds] : times) mean.add(std::log(seconds));
  const double half_width = critical_t(mean.count(), 1 - confidence) * mean.standard_error();
  return std::pair(std::exp(mean.value() - half_width), std::exp(mean.value() + half_width));
}

std::vector<Standing> standings_of(std::span<const RoundTimes> settings, const RankingRule& rule) {
  const int count = static_cast<int>(settings.size());
  const double pairs = 0.5 * count * (count - 1);  // They share the error rate, by Bonferroni's inequality.
  std::map<int, double> critical;
  const auto half_width_of = [&](const Mean& mean) {
    if (mean.count() < min_rounds) return HUGE_VAL;
    double& t = critical[mean.count()];
    if (t == 0) t = critical_t(mean.count(), (1 - confidence) / pairs * spending_at(mean.count()));
    return t * mean.standard_error();
  };

  std::vector<Standing> standings(count, {.worst_rank = count});
  for (int a = 0; a < count; ++a) {
    standings[a].needs_round = std::ssize(settings[a]) < std::min(min_rounds, rule.max_rounds);
    for (int b = 0; b < a; ++b) {
      const Mean ratio = log_ratio(settings[a], settings[b]);
      const double half_width = half_width_of(ratio);
      if (std::abs(ratio.value()) + half_width <= std::log1p(rule.margin)) continue;
      if (std::abs(ratio.value()) > half_width) {
        ++standings[ratio.value() > 0 ? a : b].best_rank;
        --standings[ratio.value() > 0 ? b : a].worst_rank;
        continue;
      }
      for (const int undecided : {a, b}) {
        standings[undecided].is_settled = false;
        standings[undecided].needs_round |= rule.max_rounds >= min_rounds && ratio.count() < rule.max_rounds;
      }
    }
  }
  return standings;
}

}  // namespace ewald::tune
