#include <map>

#include "runtime/bragg/bragg.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/runtime/bragg/against_truth.hpp"
#include "tests/support/engines.hpp"

namespace ewald::bragg {
namespace {

using namespace ewald::testing;
using synthetic::Stills;

const Stills& stills() {
  static synthetic::Random random(15);
  static const Stills made(random, {38, 44, 53}, "P222", 600, 2.8);
  return made;
}

MergeResult merged(const Observations& table) { return merge(shared_engine(), table, {stills().cell, stills().group}); }

/// The merge has the B factor of the mean crystal.
std::vector<IntensityAndTruth> judged(const MergeResult& result) {
  double b = 0;
  for (const double own : stills().b_factors) b += own / static_cast<double>(stills().b_factors.size());
  std::vector<IntensityAndTruth> all;
  all.reserve(result.reflections.size());
  for (const MergedReflection& r : result.reflections)
    all.push_back({r.d, r.intensity, r.sigma, stills().truth(r.hkl) * std::exp(-b / (2 * r.d * r.d))});
  return all;
}

/// The same with so few photons that an observation's own sigma follows its noise.
Stills counted(double dose, double background) {
  synthetic::Random random(16);
  Stills data = stills();
  for (std::size_t i = 0; i < data.hkl.size(); ++i) {
    const double mean = std::max(dose * data.intensity[i] + background, 0.1);
    data.intensity[i] = static_cast<float>(std::poisson_distribution<int>(mean)(random) - background);
    data.sigma[i] = static_cast<float>(std::sqrt(std::max<double>(data.intensity[i], 0) + background));
  }
  return data;
}

TEST(StillMerge, RecoversStrongIntensitiesAndTheirErrors) {
  expect_true_intensities(judged(merged(stills().observations(shared_engine()))));
}

TEST(StillMerge, TakesNoCountFromWeakReflections) {
  const std::vector<IntensityAndTruth> all = judged(merged(counted(0.004, 5).observations(shared_engine())));
  expect_true_intensities(all);
  std::vector<IntensityAndTruth> weak;
  std::ranges::copy_if(all, std::back_inserter(weak), [](const IntensityAndTruth& own) { return own.truth < 1000; });
  double found = 0, truth = 0;
  for (const IntensityAndTruth& own : weak) {
    found += own.found;
    truth += own.truth;
  }
  EXPECT_NEAR(found / truth / weighted_scale(all), 1, 0.06);
}

TEST(StillMerge, KeepsCrystalsThatAreAllFaint) {
  const MergeResult result = merged(counted(0.0012, 5).observations(shared_engine()));
  EXPECT_LT(result.silent_crystals, stills().crystals.size() / 5);
  EXPECT_THROW(merged(counted(0, 5).observations(shared_engine())), InputError);
}

TEST(StillMerge, BringsFitsThatFallShortToTheirBoxSums) {
  Engine& engine = shared_engine();
  synthetic::Random random(17);
  const Stills data = counted(0.01, 60);
  Observations table = data.observations(engine);
  table.i_sum = engine.array<float>(data.hkl.size());
  table.sigma_sum = engine.array<float>(data.hkl.size());
  for (std::size_t i = 0; i < data.hkl.size(); ++i) {
    const double position = std::pow(2.8 * length(inverse(data.cell.axes()) * data.hkl[i].vector()), 2);
    // The box sums have more noise, and a background that is too low.
    table.i_sum[i] = data.intensity[i] + std::normal_distribution<float>(2, 6)(random);
    table.sigma_sum[i] = std::hypot(data.sigma[i], 6.0F);
    std::get<Array<float>>(table.intensity)[i] *= static_cast<float>(1 - 0.25 * position * position);
  }
  EXPECT_THAT(shells_over_truth(judged(merged(table))), ::testing::Each(::testing::DoubleNear(1, 0.05)));
  table.i_sum = table.sigma_sum = {};
  EXPECT_LT(shells_over_truth(judged(merged(table))).back(), 0.92);
}

TEST(StillMerge, BeatsThePlainMeanWithoutPartialities) {
  Stills data = stills();
  data.partiality = data.dpsi = data.background = {};
  std::map<model::Miller, std::pair<double, int>> sums;
  for (std::size_t i = 0; i < data.hkl.size(); ++i) {
    auto& [sum, count] = sums[data.group.reduce({data.hkl[i].h, data.hkl[i].k, data.hkl[i].l}).hkl];
    sum += data.intensity[i] * data.rlp[i];
    ++count;
  }
  std::vector<double> own, plain, truth;
  for (const MergedReflection& r : merged(data.observations(shared_engine())).reflections) {
    own.push_back(r.intensity);
    plain.push_back(sums[r.hkl].first / sums[r.hkl].second);
    truth.push_back(data.truth(r.hkl));
  }
  EXPECT_EQ(own.size(), sums.size());
  EXPECT_GT(synthetic::correlation(own, truth), synthetic::correlation(plain, truth));
}

TEST(StillMerge, RefinesTheWidthOfPartialitiesThatComeWithoutDpsi) {
  Stills data = stills();
  data.dpsi = {};
  const double as_given = r_against_truth(judged(merged(data.observations(shared_engine()))));
  for (float& own : data.partiality) own = std::sqrt(std::sqrt(own));  // Twice as wide.
  EXPECT_LT(r_against_truth(judged(merged(data.observations(shared_engine())))), 1.2 * as_given);
}

TEST(StillMerge, GivesRockingCurvesToCrystalsOfFewReflections) {
  constexpr std::uint32_t few = 8;
  Stills data = stills();
  data.background = {};
  data.crystals.clear();
  std::vector<std::size_t> order;
  for (const Observations::Crystal& crystal : stills().crystals) {
    const std::size_t first = order.size(), parts = (crystal.count + few - 1) / few;
    for (std::size_t part = 0; part < parts; ++part) {
      data.crystals.push_back({std::ssize(data.crystals), 0});
      for (std::size_t i = part; i < crystal.count; i += parts) {
        order.push_back(first + i);
        ++data.crystals.back().count;
      }
    }
  }
  const auto reorder = [&](auto& column) {
    std::ranges::transform(order, column.begin(), [all = column](std::size_t row) { return all[row]; });
  };
  reorder(data.hkl);
  for (auto* column : {&data.intensity, &data.sigma, &data.rlp, &data.partiality, &data.dpsi}) reorder(*column);
  EXPECT_THAT(shells_over_truth(judged(merged(data.observations(shared_engine())))),
              ::testing::Each(::testing::DoubleNear(1, 0.05)));
}

TEST(StillMerge, KeepsAndScalesCrystalsThatShareNextToNoReflections) {
  synthetic::Random random(18);
  Stills few(random, {90, 100, 110}, "P1", 4, 4);
  few.background = {};
  const MergeResult result = merge(shared_engine(), few.observations(shared_engine()),
                                   {.cell = few.cell, .space_group = few.group, .is_consistently_indexed = true});
  EXPECT_EQ(result.silent_crystals, 0U);
  const auto miss = [&](std::size_t i) {  // At 5 Å, since so few reflections tell no B factors.
    return result.scales[i].log_scale - std::log(few.scales[i]) - (result.scales[i].b_factor - few.b_factors[i]) / 50;
  };
  for (std::size_t i = 1; i < 4; ++i) EXPECT_NEAR(miss(i), miss(0), 0.25);
}

TEST(StillMerge, HasHalvesThatNoFrameNumberChanges) {
  Stills even = stills();
  for (Observations::Crystal& crystal : even.crystals) crystal.frame *= 2;
  const auto cc_half = [](const Stills& data) {
    const std::vector<MergedReflection> all = merged(data.observations(shared_engine())).reflections;
    return merging_statistics(all, {data.cell, data.group}, equal_volume_edges(all, 1)).back().cc_half;
  };
  EXPECT_NEAR(cc_half(even), cc_half(stills()), 1e-9);
  EXPECT_GT(cc_half(even), 0.99);
}

}  // namespace
}  // namespace ewald::bragg
