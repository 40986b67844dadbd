// The space group from the intensities, and one indexing for crystals without a reference.
#include <chrono>
#include <nlohmann/json.hpp>

#include "runtime/bragg/symmetry/ambiguity.hpp"
#include "runtime/bragg/symmetry/rotations.hpp"
#include "runtime/bragg/symmetry/settings.hpp"
#include "tests/runtime/workflow/made_crystals.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using model::Grade;
using ::testing::Contains;
using ::testing::HasSubstr;
using workflow::Merged;

Merged merged(model::Dataset dataset, const workflow::MergingSettings& settings) {
  return workflow::merge(shared_engine(), std::move(dataset), settings);
}

/// The chosen group's first.
std::vector<std::string> names_of(const Merged& own) {
  std::vector<std::string> names{own.settings.space_group.name()};
  for (const model::SpaceGroup& group : own.symmetry->space_group.indistinguishable) names.push_back(group.name());
  return names;
}

/// What the group calls absent must be noise, or the axes are not the group's.
void expect_absences_empty(const Merged& own) {
  for (const bragg::MergedReflection& r : own.sets[0].result.reflections) {
    if (own.settings.space_group.is_absent(r.hkl)) {
      ASSERT_LT(r.intensity, 8 * r.sigma);
    }
  }
}

void expect_found(int number, bool is_small_molecule) {
  MadeCrystals made(std::to_string(number), number >= 195 ? 34 : 28);  // The L test needs general reflections.
  SCOPED_TRACE(made.group.name());
  workflow::MergingSettings settings = made.settings();
  settings.is_small_molecule = is_small_molecule;
  const Merged own = merged(made.sweep(9000), settings);
  EXPECT_THAT(names_of(own), Contains(made.group.name())) << reasons_of(own);
  EXPECT_TRUE(own.symmetry->laue.is_decided());
  EXPECT_NEAR(determinant(own.settings.cell.axes()) / determinant(made.cell.axes()), 1, 1e-6);
  EXPECT_GT(determinant(own.symmetry->change), 0);
  EXPECT_EQ(own.settings.space_group.is_centric({1, 2, 5}), made.group.is_centric({1, 2, 5}));
  EXPECT_LT(own.sets[0].shells.back().r_meas, 0.1);
  expect_absences_empty(own);
}

TEST(Symmetry, FindsThe65ChiralGroups) {
  int count = 0;
  for (int number = 1; number <= 230; ++number) {
    const model::SpaceGroup group = model::SpaceGroup::from_name(std::to_string(number));
    if (std::ranges::any_of(group.point_group(), [](const Mat3& own) { return determinant(own) < 0; })) continue;
    expect_found(number, false);
    ++count;
  }
  EXPECT_EQ(count, 65);
}

TEST(Symmetry, FindsTheGroupsOfSmallMolecules) {
  for (const int number : {2, 4, 14, 15, 33, 40, 61, 62, 88, 167, 205, 227}) expect_found(number, true);
}

TEST(Symmetry, FindsAll230Groups) {
  EWALD_SKIP_UNLESS_FULL();
  for (int number = 1; number <= 230; ++number) expect_found(number, true);
}

TEST(Symmetry, NamesTheEnantiomorphAndAnAxisThatWasNotMeasured) {
  MadeCrystals tetragonal("P43212");
  const Merged whole = merged(tetragonal.sweep(9000), tetragonal.settings());
  EXPECT_EQ(whole.verdict.grade(), Grade::good) << reasons_of(whole);
  EXPECT_THAT(whole.symmetry->undecided, ::testing::ElementsAre("absences cannot tell P 41 21 2 from P 43 21 2"));

  MadeCrystals made("P21212");
  made.is_measured = [](const model::Miller& hkl) { return hkl[0] != 0 || hkl[1] != 0; };
  const Merged own = merged(made.sweep(9000), made.settings());
  EXPECT_EQ(own.verdict.grade(), Grade::doubtful);
  EXPECT_THAT(reasons_of(own),
              ::testing::AllOf(HasSubstr("P 21 21 2 ("), HasSubstr("P 21 21 21 ("), HasSubstr("reflections 00l are")));
}

TEST(Symmetry, KeepsAConventionalSettingWhoseAbsencesAreGaps) {
  for (const char* name : {"C2221", "I41", "F4132", "P6122", "R32"}) {
    MadeCrystals made(name);
    made.setting = {};
    made.is_measured = [&](const model::Miller& hkl) { return !made.group.is_absent(hkl); };
    const Merged own = merged(made.sweep(9000), made.settings());
    EXPECT_THAT(names_of(own), Contains(made.group.name()));
    EXPECT_EQ(own.symmetry->change, Mat3{}) << name;
  }
}

TEST(Symmetry, BringsTheExperimentsAlong) {
  const Mat3 cycled = from_rows({0, 1, 0}, {0, 0, 1}, {1, 0, 0});
  for (const auto& [cell, name, listed, change] :
       {std::tuple<model::UnitCell, const char*, const char*, Mat3>{{61, 67, 44}, "P21212", "P222", cycled},
        {{82, 41, 47, 90, 103, 90}, "C2", "I2", from_rows({0, 0, 1}, {0, 1, 0}, {-1, 0, -1})},
        {{60, 60, 49}, "P41", "P422", Mat3{}}}) {
    MadeInput input{name};
    for (int i = 0; i < 8; ++i) input.add(cell, name, change, listed);
    workflow::MergingSettings settings{.space_group = "auto"};
    settings.scaling.anomalous = settings.scaling.lists_observations = true;
    const Merged own = workflow::merge(shared_engine(), joined({input}), settings);
    EXPECT_EQ(own.settings.space_group.name(), model::SpaceGroup::from_name(name).name()) << reasons_of(own);
    EXPECT_LT(bragg::cell_mismatch(own.settings.cell, cell), 1e-6) << name;
    for (const model::Experiment& experiment : own.experiments) {
      EXPECT_LT(bragg::cell_mismatch(experiment.crystal->cell(), cell), 1e-6) << name;
      EXPECT_EQ(experiment.crystal->space_group, own.settings.space_group);
    }
    EXPECT_EQ(UnmergedFile(own).column("I").size(), own.sets[0].result.merged);
    EXPECT_LT(own.sets[0].shells.back().r_meas, 0.05) << name;
  }
}

TEST(Symmetry, IsNotMisledByTheCell) {
  for (const auto& [name, cell] : {std::pair<const char*, model::UnitCell>{"P1", {28, 28, 28}},
                                   {"P21", {25, 25, 36}},
                                   {"P21212", {28, 28, 28}},
                                   {"C2", {27, 27 * std::sqrt(3.0), 33}}}) {
    MadeCrystals made(name);
    made.cell = cell;
    const Merged sweep = merged(made.sweep(9000), made.settings());
    EXPECT_EQ(sweep.settings.space_group, made.group) << name << '\n' << reasons_of(sweep);
    const Merged stills = merged(made.stills(80, 500), made.settings());
    EXPECT_EQ(stills.settings.space_group, made.group) << name << '\n' << reasons_of(stills);
    expect_absences_empty(stills);
  }
}

TEST(Symmetry, IsNotMisledByATwinAPseudoTranslationOrAnisotropy) {
  MadeCrystals made("P41", 40);
  const std::function<double(const model::Miller&)> distortions[] = {
      [&](const model::Miller& hkl) {
        return std::lerp(made.truth(hkl), made.truth({hkl[1], hkl[0], -hkl[2]}), 0.2);
      },
      [&](const model::Miller& hkl) { return made.truth(hkl) * ((hkl[0] + hkl[1]) % 2 == 0 ? 1 : 0.1); },
      [&](const model::Miller& hkl) { return made.truth(hkl) * std::exp(-20 * std::pow(hkl[2] / made.cell.c, 2)); }};
  for (const auto& distortion : distortions) {
    made.distorted = distortion;
    for (const Merged& own :
         {merged(made.sweep(12000), made.settings()), merged(made.stills(100, 300), made.settings())})
      EXPECT_EQ(own.settings.space_group.name(), "P 41") << &distortion - distortions << ": " << reasons_of(own);
  }
}

TEST(Symmetry, FindsACentringWhoseAbsencesWereMeasured) {
  for (const char* name : {"C2", "F222", "R3"}) {
    MadeCrystals made(name);
    made.setting = {};
    made.has_centring_absences = true;
    EXPECT_EQ(merged(made.sweep(24000), made.settings()).settings.space_group.name(), made.group.name());
  }
}

TEST(Symmetry, FindsTheGroupOfStillsThatAreIndexedAtRandom) {
  for (const char* name : {"P41", "P41212", "P3", "P3121", "P312", "P63", "R3", "I23", "P432"}) {
    MadeCrystals made(name, 32);
    const Merged own = merged(made.stills(120, 200), made.settings());
    EXPECT_THAT(names_of(own), Contains(made.group.name())) << reasons_of(own);
    EXPECT_TRUE(own.symmetry->laue.is_decided()) << name;
    EXPECT_NEAR(own.intensity_statistics[0].mean_l, 0.5, 0.07) << name;  // A twin has 0.375.
  }
}

TEST(Symmetry, IsNeverSureOfASymmetryThatOnlyTheMixtureHas) {
  int found = 0;
  for (const double threshold : {0, 1000}) {
    for (const int spots : {15, 20, 25, 30, 40, 50, 60, 80}) {
      for (const double error : {0.7, 1.2}) {
        MadeCrystals made("P4", 50);
        made.spot_threshold = threshold;
        made.random.seed(spots);
        const bragg::LaueChoice choice =
            bragg::find_laue_group(made.stills(300, spots, error).table, *made.settings().cell, false);
        if (!choice.is_decided()) continue;
        EXPECT_EQ(choice.group.name(), "P 4") << spots << " spots over " << threshold;
        ++found;
      }
    }
  }
  EXPECT_GE(found, 10);
}

TEST(Symmetry, SaysWhenTheDataAreTooFew) {
  MadeCrystals made("P4", 60);
  for (const Merged& own : {merged(made.sweep(180), made.settings()), merged(made.stills(60, 20), made.settings())}) {
    EXPECT_FALSE(own.symmetry->laue.is_decided());
    EXPECT_NE(own.verdict.grade(), Grade::good);
    EXPECT_THAT(reasons_of(own), HasSubstr("the Laue group is undecided"));
  }
}

TEST(Symmetry, TakesTheReferencesGroupAndSetting) {
  MadeCrystals made("P43");
  workflow::MergingSettings settings = made.settings();
  for (const auto& [hkl, intensity] : made.reflections()) {
    if (made.group.is_in_asymmetric_unit(hkl)) settings.scaling.reference.push_back({hkl, intensity});
  }
  settings.scaling.reference_cell = made.cell;
  settings.reference_group = made.group;
  const Merged own = merged(made.stills(60, 200), settings);
  EXPECT_EQ(own.settings.space_group, made.group);
  std::vector<double> found, truth;
  for (const bragg::MergedReflection& r : own.sets[0].result.reflections) {
    found.push_back(r.intensity);
    truth.push_back(made.truth(r.hkl));
  }
  EXPECT_GT(bragg::synthetic::correlation(found, truth), 0.9);

  settings.reference_group = model::SpaceGroup::from_name("P422");
  EXPECT_THAT(refusal_of([&] { merged(made.sweep(9000), settings); }), HasSubstr("have the Laue group P 4/m"));
}

/// The share of the crystals that come to the commonest indexing, and the seconds that it took.
std::pair<double, double> sort_stills(const char* name, int count, int observations) {
  MadeCrystals made(name, 40);
  made.setting = {};
  const model::Dataset dataset = made.stills(count, observations, 0.5);
  const auto start = std::chrono::steady_clock::now();
  const auto operators = bragg::resolve_ambiguity(shared_engine(), dataset.table, {made.cell, made.group});
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::map<model::Miller, double> shares;
  for (int i = 0; i < count; ++i) {
    if (operators[i])
      shares[made.group.reduce(bragg::to_miller(Vec3{1, 2, 5} * made.turns[i] * *operators[i])).hkl] += 1.0 / count;
  }
  return {std::ranges::max_element(shares, {}, [](const auto& own) { return own.second; })->second, seconds.count()};
}

TEST(Ambiguity, IsResolvedWithoutAReference) {
  EXPECT_GT(sort_stills("P3", 300, 150).first, 0.98);
  EXPECT_GT(sort_stills("I4", 2, 3000).first, 0.99);
  EXPECT_GT(sort_stills("P6", 6000, 150).first, 0.98);  // More than the sample holds.
}

TEST(Ambiguity, IsResolvedAmong100000Crystals) {
  EWALD_SKIP_UNLESS_FULL();
  const auto [share, seconds] = sort_stills("P63", 100'000, 200);
  EXPECT_GT(share, 0.99);
  std::cout << "share " << share << " in " << seconds << " s\n";
}

TEST(Ambiguity, IsRefusedWhereTheCrystalsDoNotTell) {
  for (const auto& [truth, given] : {std::pair{"P422", "P4"}, {"P321", "P3"}}) {
    MadeCrystals made(truth);
    made.setting = {};
    EXPECT_THAT(refusal_of([&, name = given] { merged(made.stills(100, 150), made.settings(name)); }),
                HasSubstr("do not tell their indexing"));
  }
}

class RealSymmetry : public ::testing::Test {
 protected:
  void SetUp() override { EWALD_SKIP_WITHOUT("bragg/symmetry"); }

  static nlohmann::json json_of(const std::string& name) {
    return nlohmann::json::parse(read_text(shared_path("bragg/symmetry/" + name + ".json")));
  }
  static model::UnitCell cell_of(const nlohmann::json& own) { return {own[0], own[1], own[2], own[3], own[4], own[5]}; }
  static Merged found(const std::string& name) {
    const std::array files{shared_path("bragg/symmetry/" + name + ".csv.gz")};
    return workflow::merge_files(shared_engine(), files,
                                 {.cell = cell_of(json_of(name)["cell"]), .space_group = "auto"});
  }
  static nlohmann::json summary_of(const Merged& own) {
    std::ostringstream out;
    workflow::write_summary(out, own);
    return nlohmann::json::parse(out.str());
  }
};

TEST_F(RealSymmetry, HasTheKnownGroups) {
  for (const char* name : {"lysozyme_sweep", "cysteine_sweeps", "monoclinic_sweep", "barrel_spots", "quartz_electrons",
                           "polyhedrin_wedges", "lysozyme_stills"}) {
    SCOPED_TRACE(name);
    const nlohmann::json expected = json_of("expected")[name];
    const Merged own = found(name);
    const nlohmann::json summary = summary_of(own);
    EXPECT_EQ(summary["laue_group"], expected["laue_group"]);
    EXPECT_LT(bragg::cell_mismatch(cell_of(summary["cell"]), cell_of(expected["conventional_cell"])), 0.001);
    if (!expected["space_group"].is_null()) {
      EXPECT_THAT(names_of(own), Contains(expected["space_group"].get<std::string>())) << reasons_of(own);
    }
  }
}

TEST_F(RealSymmetry, FiveStillsDecideNothing) {
  const nlohmann::json summary = summary_of(found("cunir_stills"));
  EXPECT_TRUE(summary["laue_group"].is_null());
  EXPECT_NE(summary["verdict"], "good");
}

TEST_F(RealSymmetry, PolyhedrinsCrystalsGetTheListedIndexing) {
  const nlohmann::json expected = json_of("expected")["polyhedrin_wedges"]["ambiguity"];
  const Merged own = found("polyhedrin_wedges");
  const io::MergedSet& set = own.sets[0];
  const std::vector<int> doubtful = expected["doubtful"];
  std::array<int, 2> counts{};  // Either way round.
  const auto operators = bragg::resolve_ambiguity(shared_engine(), set.table, own.settings);
  for (int crystal = 0; crystal < std::ssize(operators); ++crystal) {
    if (!operators[crystal] || std::ranges::count(doubtful, crystal + 1) > 0) continue;
    ++counts[(*operators[crystal] != Mat3{}) == (expected["indexing"][crystal] == 1) ? 1 : 0];
  }
  // Of 96. Four are left out as undecided.
  EXPECT_THAT(counts, ::testing::UnorderedElementsAre(0, ::testing::Ge(92)));
}

}  // namespace
}  // namespace ewald::testing
