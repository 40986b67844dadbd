// Indexing from headers, cells and axes that are wrong, on spots whose places come from the plain references.
#include <gtest/gtest.h>

#include "runtime/bragg/bragg.hpp"
#include "runtime/bragg/integrate/overlaps.hpp"
#include "tests/codelets/bragg/synthetic_sweep.hpp"
#include "tests/support/engines.hpp"

namespace ewald::bragg {
namespace {

using ewald::testing::shared_engine;

constexpr double pixel = 0.172, distance = 200;
const KnownCell known{{48, 61, 94}, model::SpaceGroup::from_name("P222")};
const synthetic::Setup truth = synthetic::flat_setup(981, 1043, distance);

/// The detector that a header gives, with its beam centre off by pixels and its distance by a share.
std::shared_ptr<const model::Detector> header_with(Vec3 error) {
  const DetectorMove move{{}, {error.x * pixel, error.y * pixel, -error.z * distance}};
  return std::make_shared<const model::Detector>(move.apply(truth.detector));
}

double centre_error_px(const model::Detector& detector, const model::Beam& beam) {
  const PanelGeometry found = to_geometry(detector, beam)[0], right = to_geometry(truth.detector, truth.beam)[0];
  return std::hypot(found.beam_x - right.beam_x, found.beam_y - right.beam_y);
}

std::vector<FrameResult> hits_with(Vec3 error, int count) {
  synthetic::Random random(3);
  std::vector<FrameResult> hits;
  for (int i = 0; i < count; ++i) {
    const model::Crystal crystal = synthetic::random_crystal(random, known.cell, "P222", {2000, 0.1});
    const std::vector<Spot> spots = synthetic::spots_of(random, reference::predict(truth, crystal, 2.5));
    hits.push_back(
        {.beam = truth.beam, .detector = header_with(error), .spots = shared_engine().array<Spot>(spots.size())});
    std::ranges::copy(spots, hits.back().spots.begin());
  }
  return hits;
}

DetectorRefinement expect_true_detector(const std::vector<FrameResult>& hits, const model::UnitCell& given) {
  const DetectorRefinement refined =
      refine_detector(shared_engine(), {given, known.space_group}, hits).value_or(DetectorRefinement{});
  EXPECT_EQ(refined.crystals, std::ssize(hits));
  const model::Detector found = refined.move.apply(*hits[0].detector);
  EXPECT_LT(centre_error_px(found, truth.beam), 0.3);
  EXPECT_NEAR(found.panels[0].distance(), distance, 0.003 * distance);
  return refined;
}

TEST(WrongHeader, OfStillsIsCorrectedAndTheirTrueCellIsKept) {
  for (const Vec3& error : {Vec3{}, Vec3{12, 0, 0}, Vec3{-21, 21, 0.1}, Vec3{5, -28, -0.1}}) {
    SCOPED_TRACE(length(error));
    EXPECT_FALSE(expect_true_detector(hits_with(error, 8), known.cell).cell);
  }
}

TEST(WrongHeader, ACellThatIsOffIsRefinedWithTheDetector) {
  const std::vector<FrameResult> hits = hits_with({}, 12);
  for (const Vec3& factors : {Vec3{1.005, 1.005, 1.005}, Vec3{0.97, 0.97, 0.97}, Vec3{1, 1, 1.03}, Vec3{0.97, 1, 1}}) {
    SCOPED_TRACE(length(factors));
    const model::UnitCell given{48 * factors.x, 61 * factors.y, 94 * factors.z};
    const model::UnitCell found = expect_true_detector(hits, given).cell.value_or(given);
    EXPECT_LT(length(Vec3{found.a / 48 - 1, found.b / 61 - 1, found.c / 94 - 1}), 0.003);
  }
}

TEST(WrongHeader, NoGeometryIsFoundForAnotherCell) {
  EXPECT_FALSE(refine_detector(shared_engine(), {{137, 151, 173}, known.space_group}, hits_with({}, 2)));
}

struct Wedge {
  Wedge(Vec3 axis, int frames, double step, double d_min, int seed = 4, Vec3 slip = {}) {
    synthetic::Random random(seed);
    experiment = synthetic::sweep_of(random, truth, known.cell, "P222", {axis, {}, 1, frames, 0, step}, 0.05);
    const Mat3 reciprocal = experiment.crystal.value_or(model::Crystal{}).reciprocal();
    if (slip != Vec3{}) experiment.drift = {0.4 * frames, 0.6 * frames, {reciprocal, rotation(slip) * reciprocal}};
    std::normal_distribution blur(0.0, 0.25);
    for (const SweepPassage& passage : synthetic::passages_by_search(experiment, d_min)) {
      if (passage.z <= 0 || passage.z >= frames) continue;
      const int frame = static_cast<int>(passage.z) + 1;
      chains.push_back({passage.x + blur(random), passage.y + blur(random), frame - 0.5,
                        std::exponential_distribution(1e-3)(random), 0, frame, frame});
    }
    experiment.crystal.reset();
  }

  SweepFit index(const std::vector<Vec3>& likely_axes = {}) {
    return index_sweep(shared_engine(), {{.known_cell = known}, likely_axes}, experiment, chains).value_or(SweepFit{});
  }

  model::Experiment experiment;
  std::vector<Chain> chains;
};

TEST(WrongHeader, OfASweepIsCorrected) {
  for (const Wedge& recorded : {Wedge({1, 0, 0}, 60, 0.5, 5), Wedge({1, 0, 0}, 20, 0.1, 3)}) {
    // The second is the spacing of the longest axis's spots.
    for (const Vec3& error : {Vec3{4, 0, 0}, Vec3{0, 12, 0}, Vec3{-21, 21, 0.1}, Vec3{28, 5, -0.1}}) {
      SCOPED_TRACE(length(error));
      Wedge wedge = recorded;
      wedge.experiment.detector = header_with(error);
      const SweepFit fit = wedge.index();
      EXPECT_GT(fit.kept, 0.9 * fit.chains);
      EXPECT_LT(centre_error_px(*wedge.experiment.detector, wedge.experiment.beam), 0.5);
      EXPECT_NEAR(wedge.experiment.detector->panels[0].distance(), distance, 0.01 * distance);
    }
  }
}

const std::vector<Vec3> usual_axes{{1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}};

TEST(UnknownAxis, IsFoundFromAThinWedge) {
  for (const double angle : {0, 90, 180, 20, -55, 135}) {
    SCOPED_TRACE(angle);
    const Vec3 axis{std::cos(angle * degree), std::sin(angle * degree), 0};
    Wedge wedge(axis, 15, 0.1, 3);
    wedge.experiment.sweep.axis = usual_axes[0];
    const SweepFit fit = wedge.index(usual_axes);
    EXPECT_LT(length(wedge.experiment.sweep.axis - axis), 2 * degree);
    EXPECT_EQ(fit.is_axis_refined, std::fmod(angle, 90) != 0);
    EXPECT_FALSE(fit.is_axis_assumed);
  }
}

TEST(UnknownAxis, OfOneFrameIsTheLikeliestAndIsSaidToBeAssumed) {
  Wedge wedge({0, 1, 0}, 1, 0.2, 2.5);
  EXPECT_TRUE(wedge.index(usual_axes).is_axis_assumed);
  EXPECT_LT(length(wedge.experiment.sweep.axis - usual_axes[0]), 1e-9);
}

TEST(GivenAxis, IsCorrectedIfAShortSweepContradictsIt) {
  for (const Vec3& given : {Vec3{-1, 0, 0}, unit({1, 0.7, 0})}) {
    Wedge wedge({1, 0, 0}, 15, 0.1, 3);
    wedge.experiment.sweep.axis = given;
    EXPECT_TRUE(wedge.index().is_axis_refined);
    EXPECT_LT(length(wedge.experiment.sweep.axis - Vec3{1, 0, 0}), 2 * degree);
  }
}

TEST(GivenScan, IsCorrectedInAnyAxisSignAndWidth) {
  const Vec3 x{1, 0, 0}, oblique = unit({2, -1, 0});
  for (const int frames : {12, 80}) {
    for (const auto& [axis, step] : {std::pair{x, -0.5}, {x, 1.0}, {x, 0.05}, {-x, 0.35}, {oblique, 0.5}}) {
      SCOPED_TRACE(::testing::Message() << frames << " frames of " << step << " about " << axis.x);
      Wedge wedge(x, frames, 0.5, 5);
      wedge.experiment.sweep.axis = axis;
      wedge.experiment.sweep.step = step;
      const SweepFit fit = wedge.index();
      EXPECT_GT(fit.kept, 0.9 * fit.chains);
      EXPECT_FALSE(fit.slips);
      EXPECT_LT(length(wedge.experiment.sweep.step * wedge.experiment.sweep.axis - 0.5 * x), 0.01);
    }
  }
}

TEST(CrystalsOfASweep, OneThatSlipsIsFollowed) {
  const SweepFit steady = Wedge({1, 0, 0}, 100, 0.25, 4).index();
  const SweepFit slipping = Wedge({1, 0, 0}, 100, 0.25, 4, 4, 0.3 * degree * Vec3{1, 1, 1}).index();
  EXPECT_FALSE(steady.slips);
  EXPECT_TRUE(slipping.slips);
  EXPECT_GT(slipping.kept, 0.95 * steady.kept);
  EXPECT_LT(slipping.rms_distance, 1.1 * steady.rms_distance);
  EXPECT_TRUE(steady.other_crystals.empty() && slipping.other_crystals.empty());
}

TEST(CrystalsOfASweep, ASecondOneIsFound) {
  Wedge both({1, 0, 0}, 40, 0.5, 4);
  const Wedge second({1, 0, 0}, 40, 0.5, 5, 9);
  both.chains.insert(both.chains.end(), second.chains.begin(), second.chains.end());
  const SweepFit fit = both.index();
  ASSERT_EQ(fit.other_crystals.size(), 1U);
  synthetic::Random random(9);
  EXPECT_LT(synthetic::misfit(fit.other_crystals[0].axes, synthetic::random_crystal(random, known.cell, "P222").axes),
            0.1);
}

TEST(Overlaps, AreThoseThatABrightSpotOfAnotherCrystalReaches) {
  struct Own {
    double x;
    float intensity;
    int crystal;
  };
  const std::vector<Own> all{{100, 500, 0},  {200, 500, 0},  {300, 500, 0}, {400, 500, 0},
                             {404, 5000, 0}, {104, 5000, 1}, {204, 5, 1},   {309, 5000, 1}};
  FrameResult frame{.reflections = shared_engine().array<Reflection>(all.size()),
                    .measurements = shared_engine().array<Measurement>(all.size())};
  for (std::size_t i = 0; i < all.size(); ++i) {
    frame.reflections[i] = {.x = all[i].x, .y = 50, .crystal = all[i].crystal};
    frame.measurements[i] = {};
    frame.measurements[i].i_prf = all[i].intensity;
    frame.measurements[i].sigma_prf = std::sqrt(all[i].intensity + 20);
    frame.measurements[i].background = 1;
  }
  EXPECT_EQ(find_overlaps(frame, {}), (std::vector{true, false, false, false, false, true, true, false}));
}

TEST(WrongCell, OfASweepIsRefinedFromThreePerCent) {
  const Wedge recorded({1, 0, 0}, 60, 0.5, 5);
  for (const model::UnitCell& given : {model::UnitCell{46.56, 59.17, 91.18}, model::UnitCell{48, 61, 96.82}}) {
    model::Experiment experiment = recorded.experiment;
    ASSERT_TRUE(index_sweep(shared_engine(), {{.known_cell = KnownCell{given, known.space_group}}}, experiment,
                            recorded.chains));
    const model::UnitCell found = experiment.crystal.value_or(model::Crystal{}).cell();
    EXPECT_LT(length(Vec3{found.a / 48 - 1, found.b / 61 - 1, found.c / 94 - 1}), 0.005);
  }
}

/// Of reflections with a mean of 50 sigma if the condition holds, and otherwise that share of it.
model::Verdict verdict_on(const char* group, const std::function<bool(int, int, int)>& condition, double share) {
  const model::SpaceGroup space_group = model::SpaceGroup::from_name(group);
  synthetic::Random random(6);
  SublatticeTest test(space_group);
  for (std::int16_t h = -9; h <= 9; ++h) {
    for (std::int16_t k = -9; k <= 9; ++k) {
      for (std::int16_t l = -9; l <= 9; ++l) {
        if (space_group.is_absent({h, k, l})) continue;
        const double signal = (condition(h, k, l) ? 1 : share) * std::exponential_distribution(0.02)(random);
        test.add({h, k, l}, std::normal_distribution(signal, 1.0)(random));
      }
    }
  }
  return test.verdict();
}

TEST(WrongCell, AMultipleIsToldFromAPseudoTranslation) {
  const auto l_is_even = [](int /*h*/, int /*k*/, int l) { return l % 2 == 0; };
  const auto is_third = [](int h, int k, int /*l*/) { return (h + 2 * k) % 3 == 0; };
  for (const char* group : {"P212121", "C2"}) {
    EXPECT_TRUE(verdict_on(group, l_is_even, 1).findings.empty());
    EXPECT_TRUE(verdict_on(group, l_is_even, 0.2).findings.empty());
    EXPECT_EQ(verdict_on(group, l_is_even, 0.02).grade(), model::Grade::doubtful);
    EXPECT_EQ(verdict_on(group, l_is_even, 0).grade(), model::Grade::failed);
  }
  const model::Verdict third = verdict_on("P1", is_third, 0);
  ASSERT_EQ(third.grade(), model::Grade::failed);
  EXPECT_NE(third.findings[0].reason.find("h + 2k = 3n"), std::string::npos) << third.findings[0].reason;
}

TEST(SweepOfRandomSpots, HasNoLatticeHoweverDense) {
  Wedge wedge({1, 0, 0}, 10, 0.5, 4);
  synthetic::Random random(5);
  std::uniform_real_distribution place(0.0, 981.0);
  for (Chain& chain : wedge.chains) {
    chain.x = place(random);
    chain.y = place(random);
  }
  const SweepSettings settings{{.known_cell = KnownCell{{117, 222, 310}, known.space_group}}, {}, false};
  EXPECT_FALSE(index_sweep(shared_engine(), settings, wedge.experiment, wedge.chains));
}

}  // namespace
}  // namespace ewald::bragg
