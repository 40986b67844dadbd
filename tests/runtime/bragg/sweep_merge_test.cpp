#include <functional>

#include "runtime/bragg/bragg.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/runtime/bragg/against_truth.hpp"
#include "tests/support/engines.hpp"

namespace ewald::bragg {
namespace {

using namespace ewald::testing;

/// Whole reflections of sweeps about x with frames of 1°, at a wavelength of 1 Å.
class Sweeps {
 public:
  struct Observation {
    int frame;
    double phi, d;
    Vec3 ray;  // In the crystal.
    Hkl hkl;
  };

  Sweeps(const model::UnitCell& cell, const char* group, double d_min)
      : settings{cell, model::SpaceGroup::from_name(group, cell)} {
    const Mat3 reciprocal = inverse(cell.axes());
    const int limit = static_cast<int>(std::max({cell.a, cell.b, cell.c}) / d_min), side = 2 * limit + 1;
    for (int i = 0; i < side * side * side; ++i) {
      const Hkl hkl{static_cast<std::int16_t>(i % side - limit), static_cast<std::int16_t>(i / side % side - limit),
                    static_cast<std::int16_t>(i / side / side - limit)};
      const Vec3 q = reciprocal * hkl.vector();
      if (length(q) > 0 && length(q) * d_min < 1) lattice_.emplace_back(hkl, q);
    }
  }

  void add(int frames, const std::function<double(const Observation&)>& scale) {
    std::normal_distribution<double> normal;
    const Mat3 mount = rotation({3 * normal(random_), 3 * normal(random_), 3 * normal(random_)});
    std::vector<std::vector<Row>> by_frame(frames);
    for (const auto& [hkl, in_crystal] : lattice_) {
      const Vec3 q = mount * in_crystal;
      const double sine = dot(q, q) / 2 / std::hypot(q.y, q.z), start = std::atan2(q.z, q.y);
      if (!(sine < 1)) continue;
      for (const double angle : {std::asin(sine), pi - std::asin(sine)}) {
        for (int turn = 0; turn * 360 < frames; ++turn) {
          const double phi = std::fmod((angle - start) / degree + 360, 360) + 360 * turn;
          if (phi >= frames) continue;
          const Vec3 ray = rotation({-phi * degree, 0, 0}) * Vec3{0, 0, -1} * mount + in_crystal;
          const Observation seen{static_cast<int>(phi) + 1, phi, 1 / length(q), ray, hkl};
          const double mean = scale(seen) * truth({hkl.h, hkl.k, hkl.l});
          const double counts = std::poisson_distribution<int>(mean + 20)(random_) - 20;
          by_frame[static_cast<std::size_t>(phi)].push_back(
              {hkl, static_cast<float>(counts), static_cast<float>(phi), is_cut && is_cut(seen)});
        }
      }
    }
    for (int i = 0; i < frames; ++i) {
      entries_.push_back({i + 1, static_cast<std::uint32_t>(by_frame[i].size()), false, i == 0});
      rows_.insert(rows_.end(), by_frame[i].begin(), by_frame[i].end());
    }
  }

  /// Of the only sweep, as if these frames had not been taken.
  void forget(int first, int last) {
    auto row = rows_.begin();
    for (Observations::Crystal& entry : entries_) {
      if (entry.frame >= first && entry.frame <= last) row = rows_.erase(row, row + std::exchange(entry.count, 0));
      row += entry.count;
    }
  }

  MergeResult merged(Engine& engine = shared_engine()) const {
    const auto column = [&](const auto& value_of) {
      auto values = engine.array<decltype(value_of(rows_[0]))>(rows_.size());
      std::ranges::transform(rows_, values.begin(), value_of);
      return values;
    };
    Observations table{.crystals = entries_,
                       .hkl = column([](const Row& row) { return row.hkl; }),
                       .intensity = column([](const Row& row) { return row.counts; }),
                       .sigma = column([](const Row& row) { return std::sqrt(std::max(row.counts, 0.0F) + 20); }),
                       .phi = column([](const Row& row) { return row.phi; })};
    if (is_cut) {
      table.i_sum = column([](const Row& row) { return row.is_cut ? NAN : row.counts; });
      table.sigma_sum = std::get<Array<float>>(table.sigma);
    }
    return merge(engine, table, settings);
  }

  std::vector<IntensityAndTruth> judged(const MergeResult& result) const {
    std::vector<IntensityAndTruth> all;
    all.reserve(result.reflections.size());
    for (const MergedReflection& r : result.reflections) all.push_back({r.d, r.intensity, r.sigma, truth(r.hkl)});
    return all;
  }

  MergeSettings settings;
  std::function<bool(const Observation&)> is_cut;  // If it is set, all other spots have box sums.

 private:
  struct Row {
    Hkl hkl;
    float counts, phi;
    bool is_cut;
  };
  double truth(const model::Miller& hkl) const { return 2000 * synthetic::wilson_value(settings.space_group, hkl); }

  synthetic::Random random_{19};
  std::vector<std::pair<Hkl, Vec3>> lattice_;
  std::vector<Observations::Crystal> entries_;
  std::vector<Row> rows_;
};

Sweeps orthorhombic() { return {{31, 37, 44}, "P222", 2.4}; }

/// The volume swings, and the crystal decays about its mean state.
double smooth_scale(const Sweeps::Observation& seen) {
  return std::exp(0.5 * std::sin(seen.phi / 30) - (seen.phi - 90) / 30 / (2 * seen.d * seen.d));
}

TEST(SweepMerge, RecoversIntensitiesAndErrorsAndLosesNothingByASurfaceThatIsNotNeeded) {
  Sweeps data = orthorhombic();
  data.add(180, smooth_scale);
  const MergeResult with = data.merged();
  EXPECT_EQ(with.absorption_surfaces, 1U);
  EXPECT_LT(with.rejected, 3U);
  EXPECT_THAT(with.faulty_frames, ::testing::IsEmpty());
  expect_true_intensities(data.judged(with));
  data.settings.corrects_absorption = false;
  EXPECT_LT(r_against_truth(data.judged(with)), 1.03 * r_against_truth(data.judged(data.merged())));
}

TEST(SweepMerge, TrustsWholeSpotsOverThoseThatLostPixels) {
  Sweeps data = orthorhombic(), whole = orthorhombic();
  data.is_cut = [](const Sweeps::Observation& seen) { return seen.d > 8 && (seen.frame + seen.hkl.h) % 2 == 0; };
  data.add(180, [&](const Sweeps::Observation& seen) { return data.is_cut(seen) ? 1030 : 1000; });
  whole.add(180, [](const Sweeps::Observation& /*seen*/) { return 1000; });
  const double aware = r_against_truth(data.judged(data.merged()));
  data.is_cut = nullptr;
  const double unaware = r_against_truth(data.judged(data.merged()));
  const double least = r_against_truth(whole.judged(whole.merged()));
  EXPECT_LT(aware - least, (unaware - least) / 2);
}

TEST(SweepMerge, CorrectsAbsorptionFromIndicesAndAnglesAlone) {
  Sweeps data = orthorhombic(), clear = orthorhombic();
  clear.add(360, [](const Sweeps::Observation& /*seen*/) { return 0.6; });
  data.add(360, [](const Sweeps::Observation& seen) {  // The path through a plate with rounded edges.
    return std::exp(-0.4 / std::hypot(dot(seen.ray, unit({1, 1, 1})), 0.6));
  });
  const double corrected = r_against_truth(data.judged(data.merged()));
  EXPECT_LT(corrected, 1.5 * r_against_truth(clear.judged(clear.merged())));
  data.settings.corrects_absorption = false;
  EXPECT_GT(r_against_truth(data.judged(data.merged())), 2 * corrected);
}

TEST(SweepMerge, ScalesByFriedelMatesAlsoWhenItKeepsThemApart) {
  Sweeps data({31, 37, 44, 80, 95, 105}, "P1", 2.4), steady = data;
  steady.add(170, [](const Sweeps::Observation& /*seen*/) { return 1; });
  data.add(170, smooth_scale);
  data.settings.anomalous = steady.settings.anomalous = true;
  steady.settings.scale = false;
  EXPECT_LT(r_against_truth(data.judged(data.merged())), 1.5 * r_against_truth(steady.judged(steady.merged())));
}

TEST(SweepMerge, LeavesOutFaultyFramesEvenWhereReflectionsHaveOnlyOneEquivalent) {
  Sweeps data({31, 37, 44, 80, 95, 105}, "P1", 2.4), sound = data;
  sound.add(180, smooth_scale);
  data.add(180, [](const Sweeps::Observation& seen) {
    return smooth_scale(seen) * (seen.frame == 40 ? 0 : seen.frame == 100 ? 3 : seen.frame == 141 ? 0.6 : 1);
  });
  const MergeResult result = data.merged();
  EXPECT_THAT(result.faulty_frames, ::testing::ElementsAre(39, 99, 140));
  EXPECT_LT(r_against_truth(data.judged(result)), 1.05 * r_against_truth(sound.judged(sound.merged())));
}

std::vector<int> dark_frames_of(const MergeResult& result) {
  std::vector<int> frames;
  for (int i = 0; i < std::ssize(result.scales); ++i) {
    if (result.scales[i].standing == Standing::blank) frames.push_back(i + 1);
  }
  return frames;
}

TEST(SweepMerge, LeavesOutRunsOfDarkFramesAndTheirNeighbours) {
  struct Case {
    int first, last;  // Of 120 frames.
    double level, rest;
  };
  for (const Case& own : {Case{81, 120, 1, 0}, Case{1, 30, 1, 0}, Case{41, 70, 1, 0.01}, Case{50, 53, 1, 0},
                          Case{21, 120, 1, 0}, Case{81, 120, 0.02, 0}}) {
    SCOPED_TRACE(::testing::Message() << own.first << " to " << own.last << " at " << own.level);
    Sweeps data = orthorhombic(), sound = data;
    const auto is_dark = [&](int frame) { return frame >= own.first && frame <= own.last; };
    data.add(120, [&](const Sweeps::Observation& seen) {
      return own.level * smooth_scale(seen) * (is_dark(seen.frame) ? own.rest : 1);
    });
    sound.add(120, [&](const Sweeps::Observation& seen) { return own.level * smooth_scale(seen); });
    sound.forget(own.first, own.last);
    const MergeResult result = data.merged();
    const std::vector<int> dark = dark_frames_of(result);
    ASSERT_EQ(dark.size(), std::min(own.last + 1, 120) - std::max(own.first - 1, 1) + 1);
    EXPECT_EQ(dark[0], std::max(own.first - 1, 1));
    EXPECT_EQ(result.too_partial + result.unusable, 0U);
    EXPECT_LT(r_against_truth(data.judged(result)), 1.15 * r_against_truth(sound.judged(sound.merged())));
  }
}

TEST(SweepMerge, FollowsACrystalThatSlidesOutOfTheBeam) {
  Sweeps data = orthorhombic(), sound = data;
  data.add(120, [](const Sweeps::Observation& seen) { return std::clamp((90 - seen.phi) / 10, 0.0, 1.0); });
  sound.add(80, [](const Sweeps::Observation& /*seen*/) { return 1.0; });
  MergeResult result = data.merged();
  const MergeResult shorter = sound.merged();
  EXPECT_NEAR(dark_frames_of(result).size(), 32, 1);
  std::erase_if(result.reflections, [&](const MergedReflection& own) {  // Those that only the fading frames have.
    return !std::ranges::binary_search(shorter.reflections, own.hkl, {}, &MergedReflection::hkl);
  });
  EXPECT_LT(r_against_truth(data.judged(result)), 1.15 * r_against_truth(sound.judged(shorter)));
}

TEST(SweepMerge, FindsNoDarkFramesInWeakOrDecayingData) {
  for (const double level : {1.0, 0.002}) {
    Sweeps data = orthorhombic();
    data.add(180, [level](const Sweeps::Observation& seen) {
      return level * std::exp(-seen.phi / 3 / (2 * seen.d * seen.d));
    });
    EXPECT_THAT(dark_frames_of(data.merged()), ::testing::IsEmpty()) << level;
  }
}

TEST(SweepMerge, LeavesOutTheFramesOnWhichTheCrystalHasLeftTheBeam) {
  Sweeps data = orthorhombic(), weak = orthorhombic();
  data.add(180, [](const Sweeps::Observation& seen) { return seen.frame > 70 ? 0 : 1; });
  const MergeResult result = data.merged();
  EXPECT_THAT(dark_frames_of(result), ::testing::SizeIs(::testing::AllOf(::testing::Ge(110U), ::testing::Le(115U))));
  EXPECT_EQ(result.too_partial, 0U);
  expect_true_intensities(data.judged(result));
  EXPECT_LT(r_against_truth(data.judged(result)), 0.02);
  weak.add(180, [](const Sweeps::Observation& /*seen*/) { return 5e-4; });
  EXPECT_THAT(dark_frames_of(weak.merged()), ::testing::IsEmpty());
}

TEST(SweepMerge, TakesStrongBijvoetDifferencesForScatterWhenMatesAreMerged) {
  Sweeps data = orthorhombic();
  data.add(360, [](const Sweeps::Observation& seen) {
    const auto [h, k, l] = seen.hkl;
    const double difference = 0.6 * std::sin(37.0 * std::abs(h) + 11 * std::abs(k) + 5 * std::abs(l));
    return h * k * l == 0 ? 1 : 1 + (h * k * l > 0 ? difference : -difference);
  });
  const MergeResult result = data.merged();
  EXPECT_LT(result.rejected, result.merged / 15);
}

TEST(SweepMerge, FollowsTheScaleThroughManyTurns) {
  Sweeps data({21, 24, 28}, "P222", 2);
  data.add(2000, [](const Sweeps::Observation& seen) { return 0.1 * std::exp(0.5 * std::sin(seen.phi / 17)); });
  expect_true_intensities(data.judged(data.merged()));
}

TEST(SweepMerge, ScalesThousandsOfWedgesThatDifferAHundredfold) {
  Sweeps data({21, 24, 28}, "P222", 2);
  std::vector<double> true_scales, found_scales;
  for (int i = 0; i < 1500; ++i) {
    const double scale = true_scales.emplace_back(0.02 * std::pow(100, i * 37 % 100 / 100.0));
    data.add(2, [scale](const Sweeps::Observation& /*seen*/) { return scale; });
  }
  const MergeResult result = data.merged();
  expect_true_intensities(data.judged(result));
  for (std::size_t i = 0; i < true_scales.size(); ++i) found_scales.push_back(std::exp(result.scales[2 * i].log_scale));
  EXPECT_GT(synthetic::correlation(found_scales, true_scales), 0.999);
}

TEST(SweepMerge, GivesTheSameBitsOnEverySchedule) {
  Sweeps data({21, 24, 28}, "P222", 2);
  data.add(120, smooth_scale);
  std::vector<double> first;
  for_each_cpu_schedule([&](Engine& engine) {
    std::vector<double> values;
    for (const MergedReflection& r : data.merged(engine).reflections)
      values.insert(values.end(), {r.intensity, r.sigma});
    if (first.empty()) first = values;
    EXPECT_TRUE(values == first && values.size() > 1000);
  });
}

}  // namespace
}  // namespace ewald::bragg
