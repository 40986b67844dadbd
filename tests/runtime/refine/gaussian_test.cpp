// The closed form against frames that the diffraction system sums over blocks, lines and subpixels.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "runtime/refine/own_fit.hpp"
#include "tests/runtime/refine/errors.hpp"
#include "tests/support/engines.hpp"

namespace ewald::refine {
namespace {

constexpr int edge = 320;
constexpr double background = 3;
const model::UnitCell cell{34, 39, 48, 90, 90, 90};

Mat3 covariance_of(Vec3 sigmas, Vec3 turn) {
  const Mat3 root = rotation(turn) * from_rows({sigmas.x, 0, 0}, {0, sigmas.y, 0}, {0, 0, sigmas.z});
  return root * transposed(root);
}

double relative_error(const Mat3& found, const Mat3& wanted) {
  return std::sqrt(dot(found - wanted, found - wanted) / dot(wanted, wanted));
}

/// One shot of a bent crystal with flat domains, whose spots are streaks.
class Streaks : public ::testing::Test {
 protected:
  Streaks() {
    static const std::vector<double> photons = simulate(truth, true);
    expected = photons;
    std::mt19937 random(3);
    for (const double mean : expected) counts.push_back(std::poisson_distribution<int>(mean + background)(random));
  }

  static Reference made_reference() {
    const model::SpaceGroup group = model::SpaceGroup::from_name("P 21 21 21");
    diffraction::ReflectionList list{.friedel = true};
    std::vector<double> values;
    std::mt19937 random(7);
    for (int i = 1; i < 22 * 22 * 22; ++i) {
      list.indices.push_back({i / 22 / 22, i / 22 % 22, i % 22});
      values.push_back(std::exponential_distribution<double>(1e-4)(random));
    }
    return {list, values, {cell, group, 2.4}};
  }

  static model::Experiment made_experiment() {
    const model::Panel panel{
        .origin = {-16, 16, -55}, .pixel_fast = 0.1, .pixel_slow = 0.1, .width = edge, .height = edge};
    return {
        .detector = std::make_shared<const model::Detector>(model::Detector{{panel}}),
        .crystal = model::Crystal{cell.axes() * rotation({0.5, 0.3, 0.8}), model::SpaceGroup::from_name("P 21 21 21"),
                                  model::Mosaic::of_spread(300, 0.2)},
        .spot_model = model::SpotModel{.scale = 2e19,
                                       .b_factor = 15,
                                       .domain_covariance = covariance_of({7e-4, 9e-4, 1.1e-3}, {0.3, 0, 0.6}),
                                       .mosaic_covariance = covariance_of(degree * Vec3{0.1, 0.12, 0.5}, {0.9, 0.4, 0}),
                                       .divergence_mrad = {1.5, 0.4},
                                       .bandwidth = 3e-3}};
  }

  std::vector<double> simulate(const model::Experiment& experiment, bool sums_blocks = false) const {
    diffraction::Shot shot = diffraction::shot_of(experiment);
    if (sums_blocks) {
      shot.mosaic.value().is_continuous = false;
      shot.detector.oversample = 3;
    }
    std::vector<double> intensities;
    for (const Reference::Row& row : reference.rows())
      intensities.push_back(row.intensity * std::exp(-experiment.spot_model.value().b_factor / (2 * row.d * row.d)));
    shot.structure_factors = reference.unit_table(engine).with_scale_factors(engine, intensities);
    const Array<double> image = diffraction::Simulator(engine).submit(shot).get().image;
    return {image.begin(), image.end()};
  }

  /// It starts from round peaks of the wrong widths, on a lattice that is off.
  Problem problem(const Settings& settings = {}, std::size_t seed = 1) {
    const Array<std::int32_t> pixels = engine.array<std::int32_t>(counts.size());
    std::ranges::copy(counts, pixels.begin());
    const bragg::Frame frame{.pixels = engine.constant(pixels, "frame"),
                             .beam = truth.beam,
                             .detector = truth.detector,
                             .crystals = {displaced(truth.crystal.value(), seed, 2)}};
    return {reference, settings, 1, [frame](std::size_t /*shot*/) { return ShotFrame{frame}; }};
  }
  ShotFit refined(const Settings& settings = {}, std::size_t seed = 1) {
    return refine_shots(engine, problem(settings, seed)).fits[0];
  }
  model::Experiment experiment_of(const ShotFit& fit, const Settings& settings) const {
    return {.detector = truth.detector,
            .crystal = model::Crystal{fit.crystal.axes, reference.options().space_group},
            .spot_model = spot_model_of(fit, settings)};
  }

  /// The r.m.s. difference between the fit's own pixels and those simulated from its experiment, over their r.m.s.
  double error_of_round_trip(const Settings& settings) {
    const Problem own = problem(settings);
    SharedState shared(engine, own);
    CutShot cut(shared, 0);
    const FittedShot shot = fit_shot(shared, cut, settings.most_evaluations);
    ModelledBoxes boxes(shared, cut, shot.shoeboxes, [](const Box& /*unused*/) { return true; });
    const Array<double> fitted = boxes.image(shot.fit.values);
    const std::vector<double> whole = simulate(experiment_of(shot.fit, settings));
    double squares = 0, errors = 0;
    for (const Box& box : boxes.boxes()) {
      for (int i = 0; i < box.place.n_fast * box.place.n_slow; ++i) {
        const std::size_t place = box.first_pixel + i;
        if (!boxes.shoeboxes().pixels[place].is_trusted()) continue;
        const double simulated =
            whole[(box.place.slow + i / box.place.n_fast) * edge + box.place.fast + i % box.place.n_fast];
        squares += simulated * simulated;
        errors += std::pow(simulated - fitted[place], 2);
      }
    }
    return std::sqrt(errors / squares);
  }

  Engine& engine = testing::shared_engine();
  const Reference reference = made_reference();
  const model::Experiment truth = made_experiment();
  std::vector<double> expected;
  std::vector<int> counts;
};

TEST_F(Streaks, GiveBackTheirTensorsSpectrumAndBFactor) {
  Settings settings{.divergence_mrad = truth.spot_model.value().divergence_mrad, .free_share = 0.2, .assesses = true};
  settings.restraints[Part::divergence] = 0;
  const ShotFit fit = refined(settings);
  const model::SpotModel& spots = truth.spot_model.value();
  EXPECT_EQ(fit.verdict, Verdict::converged);
  EXPECT_NEAR(fit.chi2, 1, 0.1);
  EXPECT_NEAR(fit.after.free_chi2, 1, 0.15);
  EXPECT_GT(fit.before.free_chi2, 3);
  EXPECT_LT(orientation_error_deg({fit.crystal.axes}, truth.crystal.value()), 0.01);
  EXPECT_LT(relative_error(fit.crystal.domain_covariance, spots.domain_covariance), 0.2);
  EXPECT_LT(relative_error(fit.crystal.mosaic_covariance, spots.mosaic_covariance), 0.05);
  EXPECT_NEAR(fit.crystal.bandwidth / spots.bandwidth, 1, 0.1);
  EXPECT_NEAR(fit.crystal.b_factor, spots.b_factor, 1);
  EXPECT_NEAR(fit.crystal.scale / spots.scale, 1, 0.04);
  EXPECT_LT(orientation_error_deg({fit.crystal.axes}, {refined(settings, 2).crystal.axes}), 0.002);
}

TEST_F(Streaks, AreAPoorFitForRoundPeaks) {
  Settings settings;
  settings.restraints[Part::domain_shape] = settings.restraints[Part::mosaic_shape] = 0;
  const ShotFit fit = refined(settings);
  EXPECT_EQ(fit.verdict, Verdict::poor_fit);
  EXPECT_GT(fit.chi2, 2);
  EXPECT_EQ(refined().verdict, Verdict::converged);  // The domains' shape stands for the divergence.
}

TEST_F(Streaks, HotPixelsAndIceSpotsDoNotPullTheFit) {
  const ShotFit clean = refined();
  int bright = 0, defects = 0;
  for (int place = 3 * edge; place < (edge - 3) * edge; ++place) {
    if (expected[place] < 20 || ++bright % 150 != 0) continue;
    if (++defects % 2 == 0) counts[place + 2] += 1'000'000;
    for (int i = 0; i < 9 && defects % 2 == 1; ++i) counts[place + (i / 3) * edge + i % 3] += i == 4 ? 20'000 : 8000;
  }
  ASSERT_GE(defects, 8);
  const ShotFit fit = refined();
  EXPECT_EQ(fit.verdict, Verdict::converged);
  EXPECT_LT(orientation_error_deg({fit.crystal.axes}, {clean.crystal.axes}), 0.003);
  EXPECT_NEAR(fit.crystal.scale / clean.crystal.scale, 1, 0.01);
  EXPECT_LT(relative_error(fit.crystal.mosaic_covariance, clean.crystal.mosaic_covariance), 0.02);
}

TEST_F(Streaks, TheirSlopesAreThoseOfTheTarget) {
  const Problem own = problem({.divergence_mrad = std::array{1.0, 0.5}});
  SharedState shared(engine, own);
  const CutShot cut(shared, 0);
  ModelledBoxes boxes(shared, cut, cut.shoeboxes, [](const Box& /*unused*/) { return true; });
  Values values = cut.model.start();
  for (int i = 0; i < value::count; ++i) values[i] += 0.05 * std::sin(i + 1) * cut.model.sigmas()[i];
  boxes.reweigh(values);
  const Values slopes = boxes.likelihood(values).value().slopes;
  for (int i = 0; i < value::count; ++i) {
    const double step = 1e-4 * cut.model.sigmas()[i];
    if (step == 0) continue;
    Values above = values, below = values;
    above[i] += step;
    below[i] -= step;
    const double slope = (boxes.likelihood(above).value().target - boxes.likelihood(below).value().target) / (2 * step);
    EXPECT_NEAR(slopes[i], slope, 1e-3 * std::abs(slope) + 1e-5 / step) << "value " << i;
  }
}

TEST_F(Streaks, ARefinedExperimentSimulatesBackToItsModel) {
  EXPECT_LT(error_of_round_trip({}), 0.01);  // Each samples a pixel to 0.5 %.
  EXPECT_LT(error_of_round_trip({.oversample = 1, .mosaic_blocks = 4, .energies = 3, .most_evaluations = 10}), 1e-8);
}

}  // namespace
}  // namespace ewald::refine
