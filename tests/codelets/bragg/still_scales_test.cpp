#include "codelets/bragg/scale/still_scales.hpp"

#include <algorithm>
#include <cmath>

#include "tests/codelets/bragg/observations.hpp"

namespace ewald::bragg {
namespace {

using P = StillCrystal;

class StillScalesTest : public ObservationsTest {
 protected:
  std::vector<StillCrystal> started() {
    WilsonCurve wilson{.max_inv_d2 = 1 / (2.2F * 2.2F)};
    std::ranges::fill(wilson.means, 2000);
    std::ranges::fill(wilson.weights, 1);
    std::vector<StillCrystal> crystals(rows_.size());
    std::ranges::transform(rows_, crystals.begin(), [](RowRange rows) { return StillCrystal{rows}; });
    run<StartScales>({reciprocal_, size_, wilson}, crystals);
    return crystals;
  }

  struct Expected {
    double scale, partiality;
  };
  /// As the header describes the model, with angles in the place of its algebra.
  Expected model(const StillCrystal& crystal, const float* v, std::size_t i) const {
    const auto along = [&](int axis) {
      const float* const row = crystal.to_beam_frame[axis];
      return dot({row[0], row[1], row[2]}, data_.hkl[i].vector());
    };
    const double q = length(reciprocal_ * data_.hkl[i].vector()), chi = std::atan2(along(1), along(0));
    const double theta = std::asin(q * crystal.half_wavelength);
    const double tau = q * (data_.dpsi[i] + v[P::turn_y] * std::cos(chi) - v[P::turn_x] * std::sin(chi) +
                            std::tan(theta) * (v[P::stretch] + v[P::stretch_cos] * std::cos(2 * chi) +
                                               v[P::stretch_sin] * std::sin(2 * chi)));
    const double split = std::sqrt(0.9 / (1 + std::exp(-v[P::tails]))), distance = tau * std::cos(theta);
    const double u = v[P::anisotropy_cos] * std::cos(2 * chi) + v[P::anisotropy_sin] * std::sin(2 * chi);
    double peak = 0, height = 0;
    for (const double group : {1 - split, 1 + split}) {
      const double variance =
          std::exp(v[P::domain]) + std::exp(v[P::bandwidth]) * std::pow(q, 4) +
          group * (1 + u + u * u / 2) * std::exp(v[P::mosaicity]) * std::pow(q * std::cos(theta), 2);
      peak += 0.5 / std::sqrt(variance);
      height += 0.5 / std::sqrt(variance) * std::exp(-distance * distance / 2 / variance);
    }
    const double absorption = v[P::absorption_x] * along(0) + v[P::absorption_y] * along(1);
    return {std::exp(v[P::log_scale] - v[P::b_factor] * q * q / 2 + absorption) * height, height / peak};
  }
};

TEST_P(StillScalesTest, RecoversTheBeamAndTheFirstScaleFromATable) {
  const std::vector<StillCrystal> crystals = started();
  std::vector<double> ratios;
  for (const StillCrystal& own : crystals) {
    ASSERT_TRUE(own.signal_sigmas > 20 && own.has_rocking_curve);
    EXPECT_NEAR(own.half_wavelength, 0.5, 0.005);
    double found = 0, expected = 0;
    for (std::size_t i = own.rows.first; i < own.rows.end; ++i) {
      found += data_.intensity[i] * data_.rlp[i];
      expected += 2000 * model(own, own.values, i).scale;
    }
    ratios.push_back(found / expected);
  }
  // The curve is lower further out and the Wilson curve here is not, which leaves a factor that all crystals share.
  EXPECT_NEAR(ratios[0], 1, 0.3);
  for (const double ratio : ratios) EXPECT_NEAR(ratio / ratios[0], 1, 0.05);
}

TEST_P(StillScalesTest, AppliesTheModelAndItsUncertainty) {
  std::vector<StillCrystal> crystals = started();
  constexpr float changes[P::parameters] = {0.3F,  5,      -0.2F, 0.4F, 0.1F,  1,    4e-4F, -7e-4F,
                                            1e-3F, -2e-3F, 5e-4F, 0.3F, -0.2F, 0.2F, -0.3F};
  for (std::size_t c = 0; c < crystals.size(); ++c) {
    for (int k = 0; k < P::parameters; ++k) crystals[c].values[k] += changes[k];
    // Each crystal has one uncertain parameter, so that every derivative is tried.
    const std::size_t k = c % P::parameters;
    crystals[c].covariance_root[P::triangle - P::parameters + k] = changes[k];
  }
  std::vector<Term> terms(size_);
  run<ApplyScales>({{reciprocal_, size_, 0, 0.2F}, true}, crystals, ranks_, std::span(terms).first(1001));
  run<ApplyScales>({{reciprocal_, size_, 1001, 0.2F}, true}, crystals, ranks_, std::span(terms).subspan(1001));
  std::size_t merged = 0;
  for (std::size_t c = 0; c < crystals.size(); ++c) {
    const std::size_t k = c % P::parameters;
    StillCrystal above = crystals[c], below = above;
    above.values[k] += changes[k] / 50;
    below.values[k] -= changes[k] / 50;
    for (std::size_t i = rows_[c].first; i < rows_[c].end; ++i) {
      const auto [scale, partiality] = model(crystals[c], crystals[c].values, i);
      const Term& term = terms[ranks_[i]];
      ASSERT_EQ(term.row, i);
      if (std::abs(partiality - 0.2) < 1e-4) continue;
      ASSERT_EQ(term.is_merged(), partiality > 0.2);
      if (!term.is_merged()) continue;
      ++merged;
      ASSERT_NEAR(term.value / (data_.intensity[i] * data_.rlp[i] / scale), 1, 2e-5);
      ASSERT_NEAR(term.variance / std::pow(data_.sigma[i] * data_.rlp[i] / scale, 2), 1, 4e-5);
      const double change = 25 * std::log(model(above, above.values, i).scale / model(below, below.values, i).scale);
      ASSERT_NEAR(std::sqrt(float{term.scale_variance}), std::abs(change), 1e-3 + 2e-3 * std::abs(change))
          << "parameter " << k;
    }
  }
  EXPECT_GT(merged, size_ / 3);
}

TEST_P(StillScalesTest, RefinesToTheTrueModel) {
  std::vector<Term> others(size_);
  for (std::size_t i = 0; i < size_; ++i)
    others[ranks_[i]].others = i % 10 == 0 ? NAN : static_cast<float>(data_.truth(miller(i)));
  std::vector<StillCrystal> crystals = started();
  const std::vector<std::vector<Term>> shares{{others.begin(), others.begin() + 700},
                                              {others.begin() + 700, others.begin() + 701},
                                              {others.begin() + 701, others.end() - 9}};
  RefineScales::Params params{{reciprocal_, size_}, {1, 0.02F, 0.02F, 1, 1}, {}, 8, 1};
  params.priors = {{}, {3, 20, 1, 1, 1, 1, 2e-3F, 2e-3F, 1e-3F, 1e-3F, 1e-3F, 0.1F, 0.1F, 0.1F, 0.1F}};
  std::copy(crystals[0].values + P::domain, crystals[0].values + P::tails, params.priors.means + P::domain);
  std::vector<StillCrystal> with_usual = crystals;
  run<RefineScales>(params, ranks_, shares, crystals);
  params.fits_all = false;
  run<RefineScales>(params, ranks_, shares, with_usual);
  EXPECT_NE(crystals[0].values[P::absorption_x], 0);
  EXPECT_EQ(with_usual[0].values[P::absorption_x], 0);
  crystals.insert(crystals.end(), with_usual.begin(), with_usual.end());
  for (std::size_t place = 0; place < crystals.size(); ++place) {
    const StillCrystal& own = crystals[place];
    const std::size_t c = place % with_usual.size();
    EXPECT_NEAR(own.values[P::log_scale], std::log(1e-3 * data_.scales[c]), 0.05);
    EXPECT_NEAR(own.values[P::b_factor], data_.b_factors[c], 1);
    double chi2 = 0;
    for (std::size_t i = own.rows.first; i < own.rows.end; ++i) {
      const double expected = model(own, own.values, i).scale * data_.truth(miller(i)) / data_.rlp[i];
      chi2 += std::pow((data_.intensity[i] - expected) / data_.sigma[i], 2) / (own.rows.end - own.rows.first);
    }
    EXPECT_LT(chi2, 1.5);
  }
}

TEST_P(StillScalesTest, FindsNoSignalInNoiseOrStraySpotsButFindsOneNearTheBeam) {
  Random random(10);
  for (std::size_t i = 0; i < rows_[2].end; ++i) {
    // The second crystal's predictions miss its spots, but a few land on others. The third diffracts only to 8 Å.
    const bool is_stray = i >= rows_[1].first && i < rows_[1].end && i % 50 == 0;
    const bool is_inner = i >= rows_[2].first && length(reciprocal_ * data_.hkl[i].vector()) < 1 / 8.0;
    data_.sigma[i] = 10;
    data_.intensity[i] = std::normal_distribution<float>(is_stray ? 900 : is_inner ? 50 : 0, 10)(random);
  }
  const std::vector<StillCrystal> crystals = started();
  for (std::size_t c = 0; c < crystals.size(); ++c) EXPECT_EQ(crystals[c].signal_sigmas > 4, c >= 2) << c;
}
EWALD_ON_ALL_BACKENDS(StillScalesTest);

}  // namespace
}  // namespace ewald::bragg
