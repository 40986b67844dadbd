#include <gtest/gtest.h>

#include <array>

#include "runtime/bragg/bragg.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/support/engines.hpp"

namespace ewald::bragg {
namespace {

using ewald::testing::shared_engine;
using synthetic::Stills;

const Stills& stills() {
  static synthetic::Random random(13);
  static const Stills made(random, {44, 44, 53}, "P4", 40, 2.8);
  return made;
}

MergeSettings usual() {
  return {.cell = stills().cell, .space_group = stills().group, .is_consistently_indexed = true};
}

double correlation_with_truth(const MergeResult& result) {
  std::vector<double> merged, truth;
  for (const MergedReflection& r : result.reflections) {
    merged.push_back(r.intensity);
    truth.push_back(stills().truth(r.hkl));
  }
  return synthetic::correlation(merged, truth);
}

void expect_flux_of_reference(Engine& engine) {
  Stills data = stills();
  std::vector<std::uint32_t> starts{0};
  for (const Observations::Crystal& crystal : data.crystals) starts.push_back(starts.back() + crystal.count);
  for (std::size_t i = 0; i < data.background.size(); ++i)
    data.background[i] *= std::exp(static_cast<float>(i % 37) - 18);
  const Observations observations = data.observations(engine);
  const auto& rlp = std::get<Array<float>>(observations.rlp);
  const Array<double> flux = normalize_flux(engine, starts, std::get<Array<float>>(observations.background), rlp).get();
  EXPECT_EQ(std::vector(flux.begin(), flux.end()), reference::normalize_flux(starts, data.background, data.rlp));
  EXPECT_EQ(std::vector(rlp.begin(), rlp.end()), data.rlp);
}

TEST(FluxNormalization, HasTheBitsOfTheReferenceForAnySplitPolicyAndDevice) {
  expect_flux_of_reference(shared_engine());
  expect_flux_of_reference(ewald::testing::fresh_engine({.sched = "eager", .grain = 3}));
  ewald::testing::for_each_cpu_schedule(expect_flux_of_reference);
}

TEST(Merge, GivesTheSameBitsOnEverySchedule) {
  std::vector<double> first;
  ewald::testing::for_each_cpu_schedule([&](Engine& engine) {
    std::vector<double> values;
    for (const MergedReflection& r : merge(engine, stills().observations(engine), usual()).reflections)
      values.push_back(r.intensity);
    if (first.empty()) first = values;
    EXPECT_TRUE(values == first && values.size() > 1000);
  });
}

TEST(Merge, ComesCloserToTheTruthWithEachCorrection) {
  Engine& engine = shared_engine();
  const Observations observations = stills().observations(engine);
  MergeSettings settings = usual();
  const MergeResult refined = merge(engine, observations, settings);
  settings.post_refine = false;
  const double scaled = correlation_with_truth(merge(engine, observations, settings));
  settings.scale = settings.reject_outliers = false;
  EXPECT_LT(correlation_with_truth(merge(engine, observations, settings)), scaled);
  EXPECT_LT(1 - correlation_with_truth(refined), (1 - scaled) / 3);
  EXPECT_GT(correlation_with_truth(refined), 0.99);
  std::vector<double> scales;
  for (std::size_t i = 0; i < refined.scales.size(); ++i)
    scales.push_back(refined.flux[i] * std::exp(refined.scales[i].log_scale));
  EXPECT_GT(synthetic::correlation(scales, stills().scales), 0.99);
}

TEST(Merge, LeavesOutACrystalWithoutSignalAndCountsEveryObservation) {
  Engine& engine = shared_engine();
  Stills data = stills();
  synthetic::Random random(14);
  for (std::size_t i = 0; i < data.crystals[0].count; ++i)
    data.intensity[i] = std::normal_distribution<float>(0, data.sigma[i] = 10)(random);
  data.sigma[3] = data.sigma[data.sigma.size() - 1] = 0;
  data.rlp[data.rlp.size() - 2] = NAN;
  MergeSettings settings = usual();
  settings.post_refine = false;
  const MergeResult result = merge(engine, data.observations(engine), settings);
  EXPECT_EQ(result.silent_crystals, 1U);
  EXPECT_EQ(result.of_crystals_left_out, data.crystals[0].count);
  EXPECT_EQ(result.unusable, 2U);
  EXPECT_EQ(result.too_partial, std::count_if(data.partiality.begin() + data.crystals[0].count,
                                              data.partiality.end() - 2, [](float p) { return p < 0.2; }));
  EXPECT_GT(correlation_with_truth(merge(engine, data.observations(engine), usual())), 0.99);
}

TEST(Merge, ResolvesAnIndexingAmbiguityOrRefuses) {
  Engine& engine = shared_engine();
  Stills mixed = stills();
  MergeSettings settings = usual();
  settings.is_consistently_indexed = false;
  auto hkl = mixed.hkl.begin();
  for (const Observations::Crystal& crystal : mixed.crystals) {
    for (const auto end = hkl + crystal.count; hkl != end; ++hkl) {
      if (crystal.frame % 2 == 0) *hkl = {hkl->k, hkl->h, static_cast<std::int16_t>(-hkl->l)};
    }
  }
  EXPECT_EQ(merge(engine, mixed.observations(engine), settings).reindexed_crystals, 20U);
  const auto refer_to = [&](const auto& intensity) {
    settings.reference.clear();
    for (int i = 0; i < 16 * 16 * 20; ++i)
      settings.reference.push_back({{i % 16, i / 16 % 16 + 1, i / 256}, intensity(i % 16, i / 16 % 16 + 1, i / 256)});
  };
  // Another structure with the same fall-off, a twin of this one, and this one in another cell.
  refer_to([&](int h, int k, int l) { return mixed.truth({h, k, l + 40}) * std::exp(-0.01 * (h * h + k * k)); });
  EXPECT_THROW(merge(engine, mixed.observations(engine), settings), InputError);
  refer_to([&](int h, int k, int l) { return mixed.truth({h, k, l}) + mixed.truth({k, h, -l}); });
  EXPECT_THROW(merge(engine, mixed.observations(engine), settings), InputError);
  refer_to([&](int h, int k, int l) { return mixed.truth({h, k, l}); });
  settings.reference_cell = {44, 44, 60};
  EXPECT_THROW(merge(engine, mixed.observations(engine), settings), InputError);
  settings.reference_cell = {44.5, 44.5, 52};
  const MergeResult result = merge(engine, mixed.observations(engine), settings);
  EXPECT_EQ(result.reindexed_crystals, 20U);
  EXPECT_GT(correlation_with_truth(result), 0.99);
}

TEST(MergingStatistics, EstimateTheReflectionsOfAVastShellAsTheyWouldCountThem) {
  const MergeSettings settings{.cell = {100, 100, 100}, .space_group = model::SpaceGroup::from_name("I23")};
  const std::vector<MergedReflection> one{{{.intensity = 1, .sigma = 1, .count = 1}, {1, 2, 3}, false, 26.7}};
  const auto possible = [&](double d_min) {
    return 1 / merging_statistics(one, settings, std::vector{99.0, d_min}).back().completeness;
  };
  EXPECT_NEAR(possible(0.1) / possible(1), 1000,
              30);  // The smaller count has more of its share on the planes of symmetry.
}

TEST(Merge, KeepsOnlyAcentricMatesApartAndCountsThem) {
  Engine& engine = shared_engine();
  Stills few = stills();
  few.crystals = {{1, 3}, {2, 3}};
  few.hkl = {{1, 2, 3}, {-1, -2, -3}, {1, 2, 0}, {-2, 1, 3}, {2, -1, -3}, {-1, -2, 0}};
  few.intensity = {10, 20, 5, 14, 26, 7};
  few.sigma.assign(6, 2);
  few.background = few.rlp = few.partiality = few.dpsi = {};
  MergeSettings settings = usual();
  settings.scale = false;
  settings.anomalous = true;
  const std::vector<MergedReflection> merged = merge(engine, few.observations(engine), settings).reflections;
  ASSERT_EQ(merged.size(), 3U);
  EXPECT_EQ(std::tuple(merged[0].intensity, merged[1].intensity, merged[2].intensity), std::tuple(6, 12, 23));
  EXPECT_EQ(std::tuple(merged[0].is_friedel_mate, merged[1].is_friedel_mate, merged[2].is_friedel_mate),
            std::tuple(false, false, true));
  const ShellStatistics all = merging_statistics(merged, settings, equal_volume_edges(merged, 2)).back();
  EXPECT_DOUBLE_EQ(all.r_merge, 12.0 / 82);
  EXPECT_DOUBLE_EQ(all.r_meas, std::sqrt(2) * 12 / 82);
  EXPECT_DOUBLE_EQ(all.r_split, std::sqrt(2) * 12 / 82);
  EXPECT_DOUBLE_EQ(all.i_over_sigma, 41 / std::sqrt(2) / 3);
  std::array<std::vector<double>, 2> halves;
  for (const MergedReflection& r : merged) {
    EXPECT_EQ(r.halves[0] + r.halves[1], 2 * r.intensity);
    for (int half = 0; half < 2; ++half) halves[half].push_back(r.halves[half]);
  }
  EXPECT_DOUBLE_EQ(all.cc_half, synthetic::correlation(halves[0], halves[1]));
}

}  // namespace
}  // namespace ewald::bragg
