// What the next program needs of a merge: a resolution limit, amplitudes, free-R flags and the figures of Table 1.
#include <map>

#include "runtime/bragg/scale/amplitudes.hpp"
#include "runtime/io/reflections/structure_factor_file.hpp"
#include "runtime/io/text/text_table.hpp"
#include "tests/runtime/workflow/made_crystals.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using workflow::Merged;

std::filesystem::path write_mtz(const TemporaryFolder& folder, const Merged& merged) {
  std::ostringstream out;
  workflow::write_mtz(out, merged);
  return folder.write("merged.mtz", out.str());
}

TEST(FrenchWilson, HasTheClosedFormsOfItsLimits) {
  // A measurement that tells nothing leaves Wilson's distributions.
  EXPECT_NEAR(bragg::french_wilson(0, 1e4, 9, false).value, 3 * std::sqrt(pi) / 2, 0.005);
  EXPECT_NEAR(bragg::french_wilson(0, 1e4, 9, true).value, 3 * std::sqrt(2 / pi), 0.005);
  // At 0 and with a flat prior, the moments are gamma functions.
  EXPECT_NEAR(bragg::french_wilson(0, 1, 1e9, false).value, std::pow(2, 0.25) * std::tgamma(0.75) / std::sqrt(pi),
              0.001);
  for (const bool is_centric : {false, true}) {
    const bragg::Amplitude below = bragg::french_wilson(11.9999, 1, 1e9, is_centric),
                           above = bragg::french_wilson(12.0001, 1, 1e9, is_centric);
    EXPECT_NEAR(below.value, above.value, 0.001);
    EXPECT_NEAR(below.sigma, above.sigma, 0.002);
    EXPECT_GT(bragg::french_wilson(-50, 1, 10, is_centric).value, 0);
  }
}

TEST(FrenchWilson, IsCctbxs) {
  EWALD_SKIP_WITHOUT("bragg/symmetry");
  for (const auto& [name, symbol, cell] :
       {std::tuple<std::string, const char*, model::UnitCell>{"dna_full", "P41212", {42.370, 42.370, 39.692}},
        {"lysozyme_full", "P43212", {79.344, 79.344, 37.810}},
        {"lysozyme_sweep_merged", "P43212", {79.331, 79.331, 37.797}},
        {"cysteine_sweeps_merged", "P212121", {5.482, 8.216, 12.146}},
        {"monoclinic_sweep_merged", "C2", {25.669, 15.113, 21.296, 90, 97.402, 90}}}) {
    const TextTable table(
        shared_path("bragg/symmetry/" + name + ".csv.gz"),
        {.known = {"h", "k", "l", "intensity", "sigma", "f", "sigma_f"}, .ignore_others = true, .allow_missing = true});
    const model::SpaceGroup group = model::SpaceGroup::from_name(symbol);
    const std::vector<int> h = table.integers("h"), k = table.integers("k"), l = table.integers("l");
    std::vector<bragg::MergedReflection> all;
    for (std::size_t i = 0; i < table.rows(); ++i) {
      const model::Miller hkl{h[i], k[i], l[i]};
      all.push_back({{table.reals("intensity")[i], table.reals("sigma")[i]},
                     hkl,
                     false,
                     1 / length(inverse(cell.axes()) * model::to_vector(hkl))});
    }
    const bragg::MeanIntensity mean(all, group);
    int misses = 0;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const double theirs = table.reals("f")[i];
      const double ours =
          bragg::french_wilson(all[i].intensity, all[i].sigma, mean.at(all[i].d), group.is_centric(all[i].hkl)).value;
      ASSERT_GT(ours, 0);
      misses += std::abs(ours - theirs) > std::max(0.01 * theirs, 0.1 * table.reals("sigma_f")[i]) ? 1 : 0;
    }
    EXPECT_EQ(misses, 0) << name << " has " << all.size();
  }
}

TEST(FreeFlags, RespectTheLatticeAndContinueTheReferences) {
  const model::SpaceGroup group = model::SpaceGroup::from_name("P3");
  const model::UnitCell cell{50, 50, 70, 90, 90, 120};
  const bragg::FreeFlags flags(group, cell);
  std::vector<bragg::KnownFlag> known;
  std::vector<model::Miller> outer;
  double free = 0;
  for (int n = 0; n < 27000; ++n) {
    const int h = n % 30 + 1, k = n / 30 % 30, l = n / 900 + 1;
    const int flag = flags.of({h, k, l});
    for (const model::Miller& twin : {model::Miller{k, h, -l}, {-h, -k, l}, {-k, -h, -l}, {-h, -k, -l}})
      ASSERT_EQ(flags.of(twin), flag);
    free += flag == 0 ? 1 : 0;
    if (l <= 10) known.emplace_back(model::Miller{h, k, l}, n % 7 == 0 ? 1 : 0);
    if (l > 10) outer.push_back({h, k, l});
  }
  EXPECT_NEAR(free / 27000, 0.05, 0.006);
  const bragg::FreeFlags continued(group, cell, known);
  for (const auto& [hkl, flag] : known) ASSERT_EQ(continued.of(hkl), flag);
  double sum = 0;
  for (const model::Miller& hkl : outer) sum += continued.of(hkl);
  EXPECT_NEAR(sum / static_cast<double>(outer.size()), 1.0 / 7, 0.015);
}

TEST(MergedMtz, HasAmplitudesAndTheReferencesFlags) {
  MadeCrystals made("P212121");
  made.setting = {};
  workflow::MergingSettings settings = made.settings("P212121");
  settings.scaling.anomalous = true;
  const TemporaryFolder folder;
  Merged first = workflow::merge(shared_engine(), made.sweep(9000), settings);
  for (const bragg::MergedReflection& r : first.sets[0].result.reflections)
    first.free_flags.emplace_back(r.hkl, r.hkl[0] % 3);
  const std::filesystem::path file = write_mtz(folder, first);
  for (const auto& labels : {std::vector<std::string>{"F"}, {"F(+)", "F(-)"}}) {
    const io::StructureFactorList list = io::read_structure_factors(file, {labels});
    std::vector<double> truth;
    for (const model::Miller& hkl : list.indices) truth.push_back(std::sqrt(made.truth(hkl)));
    EXPECT_GT(std::ranges::min(truth), 0);  // Absences have none.
    EXPECT_GT(bragg::synthetic::correlation(list.values, truth), 0.99);
  }

  workflow::read_reference(file, settings);
  EXPECT_EQ(settings.reference_group, made.group);
  const io::StructureFactorList second =
      io::read_structure_factors(write_mtz(folder, workflow::merge(shared_engine(), made.sweep(1800), settings)));
  const std::map<model::Miller, int> given(first.free_flags.begin(), first.free_flags.end());
  ASSERT_GT(second.free_flags.size(), 500U);
  for (const auto& [hkl, flag] : second.free_flags) {
    if (given.contains(hkl)) {
      ASSERT_EQ(flag, hkl[0] % 3);
    }
  }
}

TEST(ResolutionLimit, IsWhereTheNoiseTakesOverAndCutsOnlyTheMergedData) {
  MadeCrystals made("P2", 36);
  made.setting = {};
  made.b_factor = 100;
  const auto observations = static_cast<int>(2 * made.reflections().size());  // Eight to a reflection.
  workflow::MergingSettings settings = made.settings("P2");
  settings.scaling.lists_observations = true;
  const model::Dataset dataset = made.sweep(observations);
  const Merged whole = workflow::merge(shared_engine(), dataset, settings);
  settings.cuts_at_cc_half = true;
  const Merged cut = workflow::merge(shared_engine(), dataset, settings);
  // CC½ is S² / (S² + sigma² / 4), for a mean intensity S = 1500 exp(-B / 2d²).
  const double signal = made.sigma / 2 * std::sqrt(0.3 / 0.7);
  EXPECT_NEAR(cut.d_min, std::sqrt(made.b_factor / 2 / std::log(1500 / signal)), 0.08);
  EXPECT_EQ(whole.d_min, cut.d_min);
  EXPECT_EQ(whole.reflections_beyond_limit, 0U);
  EXPECT_NEAR(cut.sets[0].shells.back().d_min, cut.d_min, 0.01);
  EXPECT_EQ(cut.sets[0].result.reflections.size() + cut.reflections_beyond_limit,
            whole.sets[0].result.reflections.size());
  EXPECT_EQ(cut.sets[0].result.observations.size(), whole.sets[0].result.observations.size());

  made.b_factor = 20;
  EXPECT_FALSE(workflow::merge(shared_engine(), made.sweep(observations), settings).cc_half_limit);
  settings.d_min = 500;
  EXPECT_THAT(refusal_of([&] { workflow::merge(shared_engine(), dataset, settings); }), ::testing::HasSubstr("500"));
}

TEST(IntensityStatistics, EndWhereTheSignalDoesHoweverMuchNoiseFollows) {
  for (const unsigned seed : {1U, 2U, 3U, 4U}) {
    std::mt19937 random(seed);
    std::normal_distribution normal;
    std::vector<bragg::MergedReflection> reflections;
    for (int i = 1; i <= 30'000; ++i) {
      const double d = std::cbrt(30'000.0 / i), value = d > 1.5 ? 10 * normal(random) : 0;
      reflections.push_back({{.halves = {value + normal(random), value + normal(random)}}, {}, false, d});
    }
    EXPECT_NEAR(bragg::cc_half_limit(reflections).value_or(0), 1.5, 0.04);
  }
}

TEST(IntensityStatistics, GiveEachRunOfFramesItsOwnRMeas) {
  bragg::MergeResult result{.reflections = {{{.intensity = 100, .count = 2}, {1, 2, 3}, false},
                                            {{.intensity = 50, .count = 2}, {1, 2, 3}, true}},
                            .scales = std::vector<bragg::CrystalScale>(5)};
  result.observations = {{{1, 2, 3}, 0, 110}, {{-1, 2, -3}, 1, 90}, {{-1, -2, -3}, 2, 65}, {{1, -2, 3}, 3, 35}};
  EXPECT_THAT(bragg::r_meas_by_frame(result, model::SpaceGroup::from_name("P 1 2 1"), 2),
              ::testing::ElementsAre(::testing::DoubleNear(0.1414, 1e-4), ::testing::DoubleNear(0.4243, 1e-4),
                                     ::testing::IsNan()));
}

TEST(IntensityStatistics, FindATwinTheBFactorAndTheAnomalousSignal) {
  MadeCrystals made("P4", 50);
  const auto statistics = [&](double twin_share, double b_factor, double anomalous) {
    made.b_factor = b_factor;
    bragg::MergeResult result{.error_a = 1.25, .error_c = 0.04};
    std::normal_distribution normal;
    for (const auto& [hkl, own] : made.reflections()) {
      if (!made.group.is_in_asymmetric_unit(hkl)) continue;
      const double mean = std::lerp(own, made.truth({hkl[1], hkl[0], -hkl[2]}), twin_share);
      for (const bool is_mate : {false, true}) {
        const double value = mean + anomalous * normal(made.random);
        result.reflections.push_back(
            {{.intensity = value, .sigma = 1, .halves = {value + normal(made.random), value + normal(made.random)}},
             hkl,
             is_mate,
             1 / length(made.reciprocal() * model::to_vector(hkl))});
      }
    }
    return bragg::intensity_statistics(result, made.group);
  };
  const bragg::IntensityStatistics single = statistics(0, 10, 0), twin = statistics(0.5, 40, 1);
  EXPECT_NEAR(single.mean_l, 0.5, 0.02);
  EXPECT_NEAR(twin.mean_l, 0.375, 0.03);
  EXPECT_NEAR(single.cc_anom, 0, 0.06);
  EXPECT_NEAR(twin.cc_anom, 0.5, 0.05);
  EXPECT_NEAR(single.isa, 20, 1e-9);
  // These are point atoms. From 4 to 2.6 Å, the square of nitrogen's scattering factor falls as with a B of 9 Å².
  EXPECT_NEAR(single.wilson_b, 10 - 9, 3);
  EXPECT_NEAR(twin.wilson_b, 40 - 9, 3);
}

}  // namespace
}  // namespace ewald::testing
