// Simulated rotation sweeps, from their pixels on.
#include <gtest/gtest.h>

#include <cstring>

#include "runtime/bragg/bragg.hpp"
#include "tests/codelets/bragg/synthetic_sweep.hpp"
#include "tests/support/engines.hpp"

namespace ewald::bragg {
namespace {

using ewald::testing::shared_engine;
using synthetic::Image;

struct Simulated {
  SweepResult integrate(Engine& engine, const SweepSettings& settings, const model::Experiment& start) const {
    return integrate_sweep(engine, settings, start, [&](std::size_t i) {
      const auto size = static_cast<std::uint32_t>(4 * images[i].size());
      Frame frame{{engine.array<std::uint8_t>(size),
                   {Encoding::raw, 4, true, 0, size},
                   truth.detector->image_width(),
                   truth.detector->image_height()}};
      std::memcpy(frame.image.bytes.data(), images[i].data(), size);
      return frame;
    });
  }

  model::Experiment truth;
  std::vector<Image> images;
};

/// Of the passages that are nearly whole, against their true counts.
struct Errors {
  Errors(const SweepResult& result, const auto& counts, bool of_fit) {
    double sums[2][2] = {}, size = 0, weak = 0;
    for (std::size_t i = 0; i < result.passages.size(); ++i) {
      const Combined& own = result.combined[i];
      if (!(own.partiality > 0.9) || std::isnan(own.i_sum)) continue;
      const double truth = counts(result.passages[i]) * own.partiality * own.flux,
                   value = of_fit ? own.i_prf : own.i_sum;
      const double z = (value - truth) / (of_fit ? own.sigma_prf : own.sigma_sum);
      size += 1;
      mean += z;
      spread += z * z;
      if (truth < 30) {
        weak += 1;
        weak_error += (value - truth) * (value - truth);
      }
      if (truth >= 30) {
        sums[truth > 500 ? 0 : 1][0] += value;
        sums[truth > 500 ? 0 : 1][1] += truth;
      }
    }
    EXPECT_GT(size, 500);
    strong = sums[0][0] / sums[0][1];
    medium = sums[1][0] / sums[1][1];
    mean /= size;
    spread = std::sqrt(spread / size - mean * mean);
    weak_error = std::sqrt(weak_error / weak);
  }
  double strong, medium, mean = 0, spread = 0, weak_error = 0;
};

double protein_counts(const SweepPassage& own) {
  static const model::SpaceGroup p1;
  const double value = synthetic::wilson_value(p1, {own.h, own.k, own.l});
  return std::fmod(1e6 * value, 1) < 0.15 ? 0 : 3000 * std::exp(-14 / (own.d * own.d)) * value;
}

Simulated protein(double step, double background, const std::vector<double>& flux = {}) {
  synthetic::Random random(32);
  Simulated made{synthetic::sweep_of(random, synthetic::flat_setup(860, 860, 95), {42, 42, 42}, "P1",
                                     {.frames = 40, .step = step}, 0.08)};
  made.images = synthetic::expose(random, made.truth, synthetic::passages_by_search(made.truth, 1.6), protein_counts,
                                  background, flux);
  return made;
}

TEST(Sweep, ComesBackUnbiasedWithHonestSigmas) {
  const Simulated sweep = protein(0.1, 1);
  model::Experiment start = sweep.truth;
  start.profile.mosaicity = 0;
  const SweepResult result = sweep.integrate(shared_engine(), {{.d_min = 1.6}}, start);
  EXPECT_NEAR(result.experiment.profile.mosaicity / 0.08, 1, 0.1);
  const Errors sum(result, protein_counts, false), fit(result, protein_counts, true);
  for (const Errors& errors : {sum, fit}) {
    EXPECT_NEAR(errors.strong, 1.005, 0.025);
    EXPECT_NEAR(errors.medium, 1.005, 0.025);
    EXPECT_NEAR(errors.mean, 0, 0.15);
    EXPECT_NEAR(errors.spread, 1.025, 0.125);
  }
  EXPECT_LE(fit.weak_error / sum.weak_error, 0.4);
}

TEST(Sweep, KeepsSpotsApartThatAreFourPixelsFromEachOther) {
  synthetic::Random random(34);
  Simulated sweep{synthetic::sweep_of(random, synthetic::flat_setup(288, 288, 62), {24, 28, 88}, "P1",
                                      {.frames = 30, .step = 1}, 0.08)};
  sweep.truth.crystal =
      model::Crystal{Mat3{{{0, 24, 0}, {0, 0, 28}, {88, 0, 0}}}};  // The long axis is the goniometer's.
  sweep.images =
      synthetic::expose(random, sweep.truth, synthetic::passages_by_search(sweep.truth, 2.6), protein_counts, 0.2);
  const auto r_factor = [&](const SweepSettings& settings) {
    const SweepResult result = sweep.integrate(shared_engine(), settings, sweep.truth);
    double errors = 0, total = 0;
    for (std::size_t i = 0; i < result.passages.size(); ++i) {
      if (!(result.combined[i].partiality > 0.9)) continue;
      const double truth = protein_counts(result.passages[i]) * result.combined[i].partiality;
      errors += std::abs(result.combined[i].i_prf - truth);
      total += truth;
    }
    return errors / total;
  };
  EXPECT_GT(r_factor({{.radii = Radii{}, .d_min = 2.6}}), 0.2);
  EXPECT_LT(r_factor({{.d_min = 2.6}}), 0.08);  // The disc cuts off 5 % of a spot, which scaling would restore.
}

TEST(Sweep, FollowsABeamThatFlickers) {
  synthetic::Random random(33);
  std::vector<double> flux(40);
  for (std::size_t i = 0; i < flux.size(); i += 2)
    flux[i + 1] = 2 - (flux[i] = std::uniform_real_distribution(0.7, 1.3)(random));
  std::ranges::shuffle(flux, random);
  const Simulated sweep = protein(0.2, 0.2, flux);
  for (const bool normalizes : {false, true}) {
    const SweepResult result =
        sweep.integrate(shared_engine(), {{.d_min = 1.6}, {}, true, true, normalizes}, sweep.truth);
    for (const bool of_fit : {false, true}) {
      const double spread = Errors(result, protein_counts, of_fit).spread;
      EXPECT_TRUE(normalizes ? spread > 0.9 && spread < 1.15 : spread > 1.4) << spread;
    }
  }
}

double correlation_of_merge(Engine& engine, const SweepResult& result, const model::Crystal& truth) {
  const std::size_t size = result.passages.size();
  Observations all{{{1, static_cast<std::uint32_t>(size)}}, engine.array<Hkl>(size)};
  const auto column = [&](const auto& value_of) {
    Array<float> values = engine.array<float>(size);
    for (std::size_t i = 0; i < size; ++i)
      values[i] = static_cast<float>(value_of(result.passages[i], result.combined[i]));
    return values;
  };
  const Mat3 to_truth = truth.axes * result.experiment.crystal.value_or(model::Crystal{}).reciprocal();
  for (std::size_t i = 0; i < size; ++i) {
    const Vec3 hkl =
        rounded(to_truth * Vec3{1.0 * result.passages[i].h, 1.0 * result.passages[i].k, 1.0 * result.passages[i].l});
    all.hkl[i] = {static_cast<std::int16_t>(hkl.x), static_cast<std::int16_t>(hkl.y), static_cast<std::int16_t>(hkl.z)};
  }
  all.intensity = column([](const SweepPassage& /*passage*/, const Combined& own) { return own.i_prf; });
  all.sigma = column([](const SweepPassage& /*passage*/, const Combined& own) { return own.sigma_prf; });
  all.partiality = column([](const SweepPassage& /*passage*/, const Combined& own) { return own.partiality; });
  all.rlp = column([](const SweepPassage& passage, const Combined& /*own*/) { return passage.rlp; });
  all.phi = column([&](const SweepPassage& passage, const Combined& /*own*/) {
    return result.experiment.sweep.angle_at(passage.z);
  });
  std::vector<double> merged, expected;
  for (const MergedReflection& r : merge(engine, all, {truth.cell(), truth.space_group}).reflections) {
    merged.push_back(r.intensity);
    expected.push_back(synthetic::wilson_value(truth.space_group, r.hkl));
  }
  return synthetic::correlation(merged, expected);
}

/// On two panels that saturate, with a scale that changes by a factor of three along the sweep.
Simulated unusual(const model::UnitCell& cell, const char* name, const model::Sweep& scan) {
  synthetic::Random random(34);
  Simulated made{synthetic::sweep_of(random, synthetic::two_panel_setup(), cell, name, scan, 0.15)};
  model::Detector saturating = *made.truth.detector;
  for (model::Panel& panel : saturating.panels) panel.trusted_max = 300;
  made.truth.detector = std::make_shared<const model::Detector>(saturating);
  const model::SpaceGroup group = model::SpaceGroup::from_name(name, cell);
  made.images = synthetic::expose(
      random, made.truth, synthetic::passages_by_search(made.truth, 2),
      [&](const SweepPassage& own) {
        return 70 * synthetic::wilson_value(group, {own.h, own.k, own.l}) *
               std::exp(0.55 * std::sin(scan.angle_at(own.z) / 40)) / own.rlp;
      },
      0.1);
  return made;
}

TEST(Sweep, IsIndexedAndMergedPastAWholeTurnBackwardsAndInAnyCell) {
  Engine& engine = shared_engine();
  for (const auto& [cell, name, scan] :
       {std::tuple<model::UnitCell, const char*, model::Sweep>{
            {31, 17, 21, 90, 112, 90}, "C2", {{1, 0, 0}, {}, 1, 200, 350, 2}},
        {{16, 19, 23, 77, 84, 68}, "P1", {{0, -1, 0}, rotation({1, 2, 0}), 7, 130, 20, -1.5}},
        {{27, 27, 38, 90, 90, 120}, "R32", {{-1, 0, 0}, {}, 1, 60, 0, 1}}}) {
    SCOPED_TRACE(name);
    const Simulated sweep = unusual(cell, name, scan);
    const model::Crystal truth = sweep.truth.crystal.value_or(model::Crystal{});
    model::Experiment start{
        sweep.truth.beam,
        std::make_shared<const model::Detector>(DetectorMove{{}, {0.1, -0.1, 0.3}}.apply(*sweep.truth.detector)), scan};
    start.sweep.axis = {1, 0, 0};
    const SweepResult result = sweep.integrate(engine,
                                               {{.d_min = 2, .known_cell = KnownCell{cell, truth.space_group}},
                                                {{1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}}},
                                               start);
    ASSERT_TRUE(result.fit);
    EXPECT_EQ(result.experiment.sweep.axis, scan.axis);
    EXPECT_LT(result.fit.value_or(SweepFit{}).rms_distance, 0.3);
    EXPECT_LT(synthetic::misfit(result.experiment.crystal.value_or(model::Crystal{}).axes, truth.axes), 0.1);
    EXPECT_GT(correlation_of_merge(engine, result, truth), 0.99);
    std::size_t saturated = 0;
    for (std::size_t i = 0; i < result.passages.size(); ++i) {
      const auto partials =
          result.partials.span().subspan(result.passages[i].first_partial, result.passages[i].frames());
      if (std::ranges::none_of(partials, &Partial::is_saturated)) continue;
      ++saturated;
      EXPECT_EQ(result.combined[i].frames, 0);
    }
    EXPECT_GT(saturated, 0U);
  }
}

TEST(Sweep, GivesTheSameBitsOnEverySchedule) {
  const Simulated sweep = unusual({31, 17, 21, 90, 112, 90}, "C2", {.frames = 6, .step = 2});
  const model::Crystal truth = sweep.truth.crystal.value_or(model::Crystal{});
  std::string first;
  ewald::testing::for_each_cpu_schedule([&](Engine& engine) {
    const SweepResult result =
        sweep.integrate(engine, {{.d_min = 2, .known_cell = KnownCell{truth.cell(), truth.space_group}}},
                        {sweep.truth.beam, sweep.truth.detector, sweep.truth.sweep});
    const std::string bits(reinterpret_cast<const char*>(result.combined.data()), result.combined.span().size_bytes());
    if (first.empty()) first = bits;
    EXPECT_TRUE(bits == first && bits.size() > 1000);
  });
}

}  // namespace
}  // namespace ewald::bragg
