// Refinement through the library, on small frames from the pipeline's beamline.
#include "runtime/refine/refine.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <future>
#include <map>
#include <random>

#include "runtime/pipeline/pipeline.hpp"
#include "runtime/refine/own_fit.hpp"
#include "runtime/refine/records.hpp"
#include "tests/runtime/refine/errors.hpp"
#include "tests/support/engines.hpp"

namespace ewald::refine {
namespace {

struct Form {
  const char* group = "P 21 21 21";
  model::UnitCell cell{34, 39, 48, 90, 90, 90};
  bool anomalous = false;
  double domain_size = 300;
  int oversample = 1;
  int hot_pixels = 0;
};

/// Frames with known crystals and intensities, and a problem that starts from the truth.
class Scene {
 public:
  explicit Scene(Engine& engine, std::size_t shots, const Form& form = {})
      : group_(model::SpaceGroup::from_name(form.group, form.cell)), form_(form) {
    std::vector<model::Miller> indices;
    std::vector<std::complex<double>> plus, minus;
    std::mt19937 random(7);
    std::exponential_distribution<double> wilson(1e-4);
    for (int i = 0; i < 41 * 41 * 41; ++i) {
      const model::Miller hkl{i / 41 / 41 - 20, i / 41 % 41 - 20, i % 41 - 20};
      const double q = length(inverse(form.cell.axes()) * model::to_vector(hkl));
      if (q == 0 || q > 1 / 3.0 || !group_.is_in_asymmetric_unit(hkl) || group_.is_absent(hkl)) continue;
      const double amplitude = std::sqrt(wilson(random)), gain = group_.is_centric(hkl) || i % 2 == 0 ? 1 : 1.3;
      indices.push_back(hkl);
      plus.emplace_back(amplitude);
      if (form.anomalous) minus.emplace_back(gain * amplitude);
      true_intensities[{hkl, false}] = amplitude * amplitude;
      true_intensities[{hkl, true}] = std::pow(form.anomalous ? gain * amplitude : amplitude, 2);
    }
    const auto lent = []<class T>(std::vector<T>& values) { return Array<T>({}, values.data(), values.size()); };
    const pipeline::Truth truth{{form.cell, group_}, {}, {lent(indices), lent(plus), lent(minus)}};
    const pipeline::Beamline beamline(
        engine,
        {.d_min = 3,
         .crystals = {.domain_size = form.domain_size, .mosaic_blocks = 2},
         .beam = {.bandwidth = 3e-4, .energies = 3, .fluence_per_um2 = 1e12, .flux_spread = 0.2},
         .detector = {.distance_mm = 55,
                      .width = 320,
                      .height = 320,
                      .oversample = form.oversample,
                      .saturation_photons = 1'000'000}},
        truth);
    detector = beamline.detector();
    for (std::size_t i = 0; i < shots; ++i) {
      const Array<std::int32_t> pixels = beamline.frame(i).get();
      for (int hot = 0; hot < form.hot_pixels; ++hot) pixels[random() % pixels.size()] = 100'000;
      const pipeline::Exposure exposure = beamline.exposure(i);
      frames.push_back({.pixels = engine.constant(pixels, "frame"),
                        .beam = exposure.beam,
                        .detector = detector,
                        .crystals = {exposure.crystal}});
      crystals.push_back(exposure.crystal);
    }
  }

  /// Each intensity of the reference is up to `error` of itself off, and with an error every ninth is missing.
  Problem problem(double error = 0) {
    diffraction::ReflectionList list{.friedel = true};
    std::vector<double> values;
    for (int i = 0; const auto& [key, intensity] : true_intensities) {
      if (key.second || (error > 0 && ++i % 9 == 0)) continue;
      list.indices.push_back(key.first);
      values.push_back(intensity * (1 + error * std::sin(1e3 * intensity)));
    }
    return {reference_.emplace(list, values, Reference::Options{form_.cell, group_, 3, 0, form_.anomalous, error > 0}),
            {.oversample = 1, .mosaic_blocks = 2, .energies = 3},
            frames.size(),
            [this](std::size_t shot) { return ShotFrame{frames[shot]}; }};
  }

  void displace() {
    for (std::size_t i = 0; i < frames.size(); ++i) frames[i].crystals = {displaced(crystals[i], i)};
  }
  model::Detector quarter(double pixels) {
    const auto split = std::make_shared<const model::Detector>(quartered(*detector, pixels));
    for (bragg::Frame& frame : frames) frame.detector = split;
    return *split;
  }

  std::shared_ptr<const model::Detector> detector;
  std::vector<bragg::Frame> frames;
  std::vector<model::Crystal> crystals;
  std::map<std::pair<model::Miller, bool>, double> true_intensities;

 private:
  model::SpaceGroup group_;
  Form form_;
  std::optional<Reference> reference_;
};

std::vector<std::uint64_t> bits_of(const AmplitudeOutcome& outcome) {
  std::vector<std::uint64_t> bits;
  const auto add = [&](double number) { bits.push_back(std::bit_cast<std::uint64_t>(number)); };
  for (const ShotFit& fit : outcome.fits) std::ranges::for_each(fit.numbers(), add);
  for (const RefinedIntensity& own : outcome.intensities)
    std::ranges::for_each(std::array{own.intensity, own.sigma}, add);
  return bits;
}

TEST(ShotModel, FreesWhatTheLatticeAllowsAndKeepsItsSymmetry) {
  const Settings settings;
  for (const auto& [form, freedoms] : {std::pair{Form{"P 1", {30, 40, 50, 80, 95, 100}}, 6},
                                       {{"C 1 2 1", {30, 40, 50, 90, 105, 90}}, 4},
                                       {{}, 3},
                                       {{"I 4", {40, 40, 50, 90, 90, 90}}, 2},
                                       {{"P 61 2 2", {40, 40, 50, 90, 90, 120}}, 2},
                                       {{"R 3", {40, 40, 40, 70, 70, 70}}, 2},
                                       {{"F 2 3", {40, 40, 40, 90, 90, 90}}, 1}}) {
    const model::SpaceGroup group = model::SpaceGroup::from_name(form.group, form.cell);
    const ShotModel shot({}, {form.cell.axes() * rotation({0.3, 0.2, 0.1}), group}, settings);
    Values values = shot.start();
    int free = 0;
    for (int i = value::cell; i < value::domain; ++i) values[i] = shot.sigmas()[i] > 0 ? 1e-3 * ++free : 0;
    EXPECT_EQ(free, freedoms) << form.group;
    const model::UnitCell cell = model::UnitCell::of_axes(shot.axes(values));
    const Mat3 lost = cell.axes() - group.symmetrized(cell).axes();
    EXPECT_LT(dot(lost, lost), 1e-18) << form.group;
    EXPECT_NEAR(std::log(cell.a / form.cell.a), 1e-3, 1e-12) << form.group;
  }
}

TEST(ShotModel, SlopesAreThoseOfTheTarget) {
  Engine& engine = testing::shared_engine();
  for (const Form& form : {Form{"P 1", {30, 40, 50, 80, 95, 100}}, Form{"P 61", {40, 40, 50, 90, 90, 120}}}) {
    Scene scene(engine, 1, form);
    const Problem problem = scene.problem();
    SharedState shared(engine, problem);
    const CutShot cut(shared, 0);
    ModelledBoxes boxes(shared, cut, cut.shoeboxes, [](const Box&) { return true; });
    const auto likelihood = [&](const Values& values) {
      return boxes.likelihood(values).value_or(ShotLikelihood{NAN});
    };
    Values values = cut.model.start();
    for (int i = 0; i < value::count; ++i) values[i] += 0.05 * std::sin(i + 1) * cut.model.sigmas()[i];
    boxes.reweigh(values);
    const Values slopes = likelihood(values).slopes;
    for (int i = 0; i < value::count; ++i) {
      const double step = 1e-5 * cut.model.sigmas()[i];
      if (step == 0) continue;
      Values above = values, below = values;
      above[i] += step;
      below[i] -= step;
      const double expected = (likelihood(above).target - likelihood(below).target) / (2 * step);
      EXPECT_NEAR(slopes[i], expected, 1e-4 * std::abs(expected) + 1e-8 / step) << form.group << ", value " << i;
    }
  }
}

TEST(Shots, ComeBackToTheTruthAndImproveTheFreeBoxes) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 7);
  scene.displace();
  Problem problem = scene.problem();
  problem.settings.free_share = 0.2;
  problem.settings.assesses = true;
  std::vector<double> turns, cells, domains;
  for (std::size_t i = 0; const ShotFit& fit : refine_shots(engine, problem).fits) {
    EXPECT_EQ(fit.verdict, Verdict::converged);
    EXPECT_LT(fit.after.free_target, fit.before.free_target);
    EXPECT_LT(fit.after.centroid_distance, 0.6 * fit.before.centroid_distance);
    turns.push_back(orientation_error_deg({fit.crystal.axes}, scene.crystals[i]));
    cells.push_back(cell_error_percent({fit.crystal.axes}, scene.crystals[i++]));
    domains.push_back(fit.crystal.domain_size);
  }
  EXPECT_LT(median(turns), 0.005);
  EXPECT_LT(median(cells), 0.03);
  EXPECT_NEAR(median(domains), 300, 6);
}

TEST(Shots, SampleMoreFinelyOnceTheirPeaksTurnOutNarrow) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 2, {.domain_size = 500, .oversample = 2});
  Problem problem = scene.problem();
  problem.settings.oversample = 0;
  problem.settings.domain_size = 250;
  problem.settings.mosaic_spread_deg = 0.02;
  for (const ShotFit& fit : refine_shots(engine, problem).fits) {
    EXPECT_EQ(fit.oversample, 2);
    EXPECT_NEAR(fit.crystal.domain_size, 500, 8);
    EXPECT_NEAR(fit.crystal.mosaic_spread_deg, 0.05, 0.015);
  }
}

TEST(Shots, AreNotPulledByHotPixels) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 2, {.hot_pixels = 60});
  scene.displace();
  for (std::size_t i = 0; const ShotFit& fit : refine_shots(engine, scene.problem()).fits) {
    EXPECT_EQ(fit.verdict, Verdict::converged);
    EXPECT_GT(fit.chi2, 100);  // Some are in its boxes.
    EXPECT_LT(orientation_error_deg({fit.crystal.axes}, scene.crystals[i++]), 0.01);
    EXPECT_NEAR(fit.crystal.domain_size, 300, 6);
  }
}

TEST(Shots, ObeyRestraints) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 1);
  scene.displace();
  Problem problem = scene.problem();
  problem.settings.restraints[Part::orientation] = 0;
  problem.settings.restraints[Part::cell] = 1e-8;
  problem.settings.cell = {34.01, 39.02, 48.03, 90, 90, 90};
  const model::Crystal refined{refine_shots(engine, problem).fits[0].crystal.axes};
  EXPECT_LT(orientation_error_deg(refined, scene.frames[0].crystals[0]), 1e-10);
  EXPECT_NEAR(refined.cell().b, 39.02, 1e-5);
}

TEST(Shots, TakeTheReferencesIndexing) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 2, {"P 4", {40, 40, 45, 90, 90, 90}});
  Mat3& axes = scene.frames[1].crystals[0].axes;
  axes = from_rows(axes.row[1], axes.row[0], -axes.row[2]);
  const std::vector<ShotFit> fits = refine_shots(engine, scene.problem()).fits;
  EXPECT_FALSE(fits[0].is_reindexed);
  EXPECT_TRUE(fits[1].is_reindexed);
  EXPECT_GT(dot(unit(fits[1].crystal.axes.row[2]), unit(scene.crystals[1].axes.row[2])), 0.9999);
  EXPECT_GT(fits[1].correlation, 0.98);
}

TEST(Shots, ThatFailAreNamedAndStopNoOther) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 4);
  scene.displace();
  scene.frames[0].crystals = scene.frames[1].crystals;
  Problem problem = scene.problem();
  problem.read = [&](std::size_t shot) { return shot == 1 ? throw InputError("torn") : ShotFrame{scene.frames[shot]}; };
  std::string damage;
  problem.on_damage = [&](std::size_t shot, const std::string& cause) { damage += std::to_string(shot) + cause; };
  scene.frames[2].beam.wavelength = 20;
  const std::vector<ShotFit> fits = refine_shots(engine, problem).fits;
  EXPECT_EQ(fits[0].verdict, Verdict::no_signal);
  EXPECT_EQ(fits[1].verdict, Verdict::damaged);
  EXPECT_EQ(fits[2].verdict, Verdict::too_few_boxes);
  EXPECT_EQ(fits[3].verdict, Verdict::converged);
  EXPECT_EQ(damage, "1torn");
  problem.settings.most_evaluations = 3;
  EXPECT_EQ(refine_shots(engine, problem).fits[3].verdict, Verdict::unfinished);
}

TEST(Shots, DoNotWaitForASlowOne) {
  Engine& engine = testing::shared_engine();
  const std::size_t shots = 3 * engine.most_items_running() + 10;
  std::promise<void> last_begun;
  std::size_t taken = 0;
  over_shots(
      engine, Ranks::alone(), shots,
      [&, begun = last_begun.get_future().share()](std::size_t shot) {
        if (shot == shots - 1) last_begun.set_value();
        const bool was_overtaken = shot > 0 || begun.wait_for(std::chrono::seconds(60)) == std::future_status::ready;
        return Record{was_overtaken ? 1.0 * shot : -1};
      },
      [&](std::size_t shot, const Record& record) { taken += shot == taken && record[0] == 1.0 * shot ? 1 : 0; });
  EXPECT_EQ(taken, shots);
}

TEST(Shots, SendTheirPixelsOnlyWithNewWeightsAndElseParametersAndGradients) {
  Engine& engine = testing::remote_memory_engine();
  Scene scene(engine, 2);
  scene.displace();
  engine.take_statistics();
  const Outcome outcome = refine_shots(engine, scene.problem());
  const Statistics moved = engine.take_statistics();
  const std::size_t pixels = outcome.fits[0].pixels + outcome.fits[1].pixels,
                    memories = std::max(engine.workers().cuda, 1);
  EXPECT_GT(outcome.evaluations, 20U);
  EXPECT_GE(moved.bytes_of("observations"), pixels * sizeof(diffraction::ObservedPixel));
  // Each round begins with an image, and so does the verdict. Most evaluations need neither.
  const std::size_t images = moved.bytes_of("image") / (pixels * sizeof(double));
  EXPECT_LT(images, outcome.evaluations / 2 / 2);
  EXPECT_LE(moved.bytes_of("observations"), pixels * sizeof(diffraction::ObservedPixel) * memories * images);
  EXPECT_LE(moved.bytes_of("pixels"), pixels * sizeof(diffraction::ListedPixel) * memories);
  EXPECT_EQ(moved.bytes_of("derivatives") + moved.bytes_of("images"), 0U);
  EXPECT_LT(moved.bytes_of("crystal") + moved.bytes_of("beam") + moved.bytes_of("likelihood"),
            10'000 * outcome.evaluations);
}

TEST(Geometry, BringsBackPanelsThatAreAPixelOff) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 10);
  const model::Detector start = scene.quarter(1);
  Problem problem = scene.problem();
  problem.settings.restraints[Part::orientation] = 0.05;
  problem.settings.restraints[Part::cell] = problem.settings.restraints[Part::tilt] = 0;
  const GeometryOutcome outcome = refine_geometry(engine, problem, start, {{0}, {1}, {2}, {3}});
  EXPECT_EQ(outcome.verdict, Verdict::converged);
  EXPECT_LT(panel_error_pixels(outcome.detector, quartered(*scene.detector, 0)), 0.1);
}

TEST(Geometry, TheGaussianModelAlsoFindsWidthsFarFromItsStart) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 8, {.domain_size = 600, .oversample = 4});
  const model::Detector start = scene.quarter(1);
  Problem problem = scene.problem();
  problem.settings = {.domain_size = 200, .mosaic_spread_deg = 0.3};
  problem.settings.restraints[Part::orientation] = 0.05;
  problem.settings.restraints[Part::cell] = problem.settings.restraints[Part::tilt] = 0;
  const GeometryOutcome outcome = refine_geometry(engine, problem, start, {{0}, {1}, {2}, {3}});
  EXPECT_EQ(outcome.verdict, Verdict::converged);
  EXPECT_LT(panel_error_pixels(outcome.detector, quartered(*scene.detector, 0)), 0.1);
  for (const ShotFit& fit : outcome.fits) {
    EXPECT_EQ(fit.verdict, Verdict::converged);
    EXPECT_NEAR(fit.crystal.domain_size, 600, 30);
  }
}

TEST(Geometry, MovesAGroupAsOneBodyAndLeavesTheRest) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 6);
  const model::Detector truth = quartered(*scene.detector, 0);
  model::Detector start = truth;
  const Mat3 turn = rotation(degree * Vec3{0.2, -0.1, 0.15});
  for (const int p : {1, 3}) {
    model::Panel& panel = start.panels[p];
    panel.origin = turn * (panel.origin - Vec3{8, 0, -55}) + Vec3{8.05, -0.04, -55.1};
    panel.fast = turn * panel.fast;
    panel.slow = turn * panel.slow;
  }
  for (bragg::Frame& frame : scene.frames) frame.detector = std::make_shared<const model::Detector>(start);
  const GeometryOutcome outcome = refine_geometry(engine, scene.problem(), start, {{3, 1}});
  EXPECT_EQ(outcome.verdict, Verdict::converged);
  EXPECT_GT(panel_error_pixels(start, truth), 1.5);
  EXPECT_LT(panel_error_pixels(outcome.detector, truth), 0.2);  // Six shots hardly tell the tilts.
  EXPECT_EQ(outcome.detector.panels[0], truth.panels[0]);
  const std::vector<model::Panel>& panels = outcome.detector.panels;
  EXPECT_LT(length(panels[1].position(0, panels[1].height) - panels[3].origin), 1e-10);
  EXPECT_THROW(refine_geometry(engine, scene.problem(), start, {{0, 1}, {1}}), InputError);
}

TEST(Amplitudes, FindIntensitiesAndMatesWithinTheirErrors) {
  Engine& engine = testing::shared_engine();
  Scene scene(engine, 24, {"P 43 21 2", {36, 36, 40, 90, 90, 90}, true});
  const Problem problem = scene.problem(0.3);
  const AmplitudeOutcome outcome = refine_amplitudes(engine, problem);
  EXPECT_EQ(outcome.verdict, Verdict::converged);
  const auto true_value = [&](const RefinedIntensity& own) {
    const Reference::Row& row = problem.reference.rows()[own.row];
    return scene.true_intensities.at({row.hkl, row.is_mate});
  };
  std::vector<double> ratios, deviates;
  int unlisted = 0;
  for (const RefinedIntensity& own : outcome.intensities) ratios.push_back(own.intensity / true_value(own));
  const double scale = median(ratios);
  for (const RefinedIntensity& own : outcome.intensities) {
    deviates.push_back(std::abs(own.intensity - scale * true_value(own)) / own.sigma);
    unlisted += problem.reference.rows()[own.row].is_known ? 0 : 1;
  }
  for (double& ratio : ratios) ratio = std::abs(ratio / scale - 1);
  EXPECT_GT(unlisted, 30);
  EXPECT_LT(median(ratios), 0.04);             // The start has 0.2.
  EXPECT_NEAR(median(deviates), 0.674, 0.12);  // That of a normal distribution.
}

void check_same_bits(bool is_sampled) {
  std::vector<std::uint64_t> first;
  std::vector<Checkpoint> checkpoints;
  const auto run = [&](const EngineOptions& options, const Checkpoint& resumed) {
    Engine& engine = testing::fresh_engine(options);
    Scene scene(engine, 4, {"P 43 21 2", {36, 36, 40, 90, 90, 90}});
    Problem problem = scene.problem(0.3);
    if (!is_sampled) problem.settings = {};
    problem.settings.most_evaluations = 12;
    problem.resumed = resumed;
    if (first.empty()) problem.on_checkpoint = [&](const Checkpoint& now) { checkpoints.push_back(now); };
    return bits_of(refine_amplitudes(engine, problem));
  };
  first = run({.cpus = 1, .gpus = 0}, {});
  ASSERT_GE(checkpoints.size(), 5U);  // After each shot, and after each round of all but the last.
  EXPECT_EQ(run({.cpus = 2, .gpus = 0, .sched = "random", .grain = 37}, {}), first);
  EXPECT_EQ(run({.cpus = 2, .gpus = 0, .sched = "eager"}, checkpoints[1]), first);
  EXPECT_EQ(run({.cpus = 1, .gpus = 0}, checkpoints[4]), first);
  if (testing::gpu_count() == 0) return;
  EXPECT_EQ(run({.cpus = 0, .reproducible = true}, {}), run({.cpus = 2, .grain = 37, .reproducible = true}, {}));
}

TEST(Amplitudes, HaveTheSameBitsOnEveryScheduleAndAfterAResumption) { check_same_bits(true); }
TEST(Amplitudes, SoHaveThoseOfTheGaussianModel) { check_same_bits(false); }

}  // namespace
}  // namespace ewald::refine
