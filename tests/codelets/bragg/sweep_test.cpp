// The codelets of rotation sweeps.
#include "codelets/bragg/integrate/sweep.hpp"

#include "tests/codelets/bragg/batches.hpp"
#include "tests/codelets/bragg/synthetic_sweep.hpp"

namespace ewald::bragg {
namespace {

class SweepTest : public ewald::testing::BackendTest {
 protected:
  Random random_{31};
};

TEST_P(SweepTest, PredictWhatASearchFinds) {
  // More than a turn, and wedges whose reflections mostly peak outside them.
  for (const auto& [frames, drifts] : {std::pair(830, false), {830, true}, {1, false}, {3, true}, {40, false}}) {
    const int scale = frames < 830 ? 3 : 1;
    model::Experiment experiment = synthetic::sweep_of(
        random_, synthetic::two_panel_setup(), {19.0 * scale, 14.0 * scale, 16.0 * scale, 90, 107, 90}, "C2",
        {unit({1, 0.2, -0.1}), rotation({0.3, 1, 0}), 5, frames, 17, drifts ? 0.5 : -0.5}, 0.1);
    const Mat3 reciprocal = experiment.crystal.value_or(model::Crystal{}).reciprocal();
    if (drifts) experiment.drift = {4, 834, {reciprocal, 1.002 * rotation({0.003, 0, -0.002}) * reciprocal}};
    experiment.profile.broadening = drifts ? 0 : 0.01 / scale;
    const PredictPassages::Params params{to_geometry(experiment.beam),
                                         to_geometry(experiment.sweep),
                                         reciprocal,
                                         'C',
                                         1 / 1.8,
                                         0.4 * degree,
                                         4,
                                         834,
                                         -11 * scale,
                                         22 * scale + 1,
                                         8 * scale,
                                         0,
                                         4 * experiment.profile.broadening * degree};
    const std::vector<SweepPassage> expected = synthetic::passages_by_search(experiment, 1.8);
    std::vector<SweepPassage> found(100);
    std::vector<std::uint32_t> count(1);
    for (int attempt = 0; attempt < 2; ++attempt, found.resize(count[0]))
      run_on<PredictPassages>(GetParam(), params, to_geometry(*experiment.detector, experiment.beam),
                              experiment.drift.reciprocals, found, count);
    std::ranges::sort(found, {}, [](const SweepPassage& own) { return std::tie(own.h, own.k, own.l, own.z); });
    ASSERT_GT(expected.size(), frames < 830 ? 100U : 2000U);
    ASSERT_EQ(found.size(), expected.size());
    for (std::size_t i = 0; i < found.size(); ++i) {
      const SweepPassage &own = found[i], &other = expected[i];
      ASSERT_EQ(std::tie(own.h, own.k, own.l, own.panel, own.first_frame, own.last_frame),
                std::tie(other.h, other.k, other.l, other.panel, other.first_frame, other.last_frame));
      ASSERT_LT(length({own.x - other.x, own.y - other.y, own.z - other.z}), 1e-4);
      ASSERT_LT(length({own.zeta - other.zeta, own.rlp - other.rlp, own.d - other.d}), 1e-5);
    }
  }
}

TEST_P(SweepTest, CombinePartialsByTheirSharesAndTheFlux) {
  const std::vector<double> flux{1, 0.5, 2, 1.5};
  const auto p = [](int frame) {
    return (std::erf((frame - 12.3) / std::sqrt(2.0)) - std::erf((frame - 13.3) / std::sqrt(2.0))) / 2;
  };
  std::vector<SweepPassage> passages;
  std::vector<Partial> partials;
  for (std::uint32_t i = 0; i < 4; ++i) {
    passages.push_back({.z = 12.3, .d = 4, .zeta = -0.5, .first_frame = 12, .last_frame = 14, .first_partial = 3 * i});
    for (int frame = 12; frame <= 14; ++frame) {
      const auto counts = static_cast<float>(1000 * p(frame) * flux[frame - 11]);
      partials.push_back({counts + 1, 30, counts, std::sqrt(counts + 10), 10, 1.0F * frame});
    }
  }
  partials[3].i_sum = partials[6].i_prf = NAN;
  partials[10].is_saturated = true;
  std::vector<Combined> combined(4);
  run_on<CombinePartials>(GetParam(), {{{1, 0, 0}, {}, 0, -0.02, 11, 14}, 0.006, 12, 0.002}, passages, flux, partials,
                          combined);
  double partiality = 0, share = 0, weight = 0;
  for (int frame = 12; frame <= 14; ++frame) {
    const double g = p(frame) * flux[frame - 11];
    partiality += p(frame);
    share += g;
    weight += g * g / (10 + 1000 * g);
  }
  EXPECT_NEAR(combined[0].partiality, partiality, 1e-6);
  EXPECT_NEAR(combined[0].flux, share / partiality, 1e-6);
  EXPECT_NEAR(combined[0].i_prf, 1000 * share, 1e-3);
  EXPECT_NEAR(combined[0].sigma_prf, share / std::sqrt(weight), 1e-4);
  EXPECT_NEAR(combined[0].sigma_sum, std::sqrt(1000 * share + 93), 1e-4);
  EXPECT_TRUE(std::isnan(combined[1].i_sum) && combined[1].i_prf == combined[0].i_prf);
  EXPECT_NEAR(combined[2].partiality, partiality - p(12), 1e-6);
  EXPECT_EQ(std::tie(combined[0].frames, combined[2].frames, combined[3].frames), std::tuple(3, 2, 0));
}

TEST_P(SweepTest, FindTheCellAmongPointsOfReciprocalSpace) {
  const model::Crystal crystal = synthetic::random_crystal(random_, {41, 53, 67, 90, 101, 90}, "P2");
  const Index::Params params{1, 128, Index::directions_for(41), 1, 0, to_target({crystal.cell(), crystal.space_group})};
  std::vector<Vec3> q(100);
  for (Vec3& own : q)
    own = crystal.reciprocal() * Vec3{random_() % 17 - 8.0, random_() % 17 - 8.0, random_() % 17 - 8.0};
  std::vector<TrialCell> cells(params.target.is_one_sign_enough ? 16 : 32);
  run_on<SearchCells>(GetParam(), params, Index::search_table(params.directions), q, scratch_for<Index>(params), cells);
  EXPECT_LT(synthetic::misfit(params.target.primitive * transposed(std::ranges::max(cells, {}, &TrialCell::score).turn),
                              crystal.axes),
            0.001);
}
EWALD_ON_ALL_BACKENDS(SweepTest);

}  // namespace
}  // namespace ewald::bragg
