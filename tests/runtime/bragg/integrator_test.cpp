#include <gtest/gtest.h>

#include <cstring>
#include <set>

#include "runtime/bragg/bragg.hpp"
#include "runtime/bragg/integrate/overlaps.hpp"
#include "runtime/bragg/pixel_maps.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/support/engines.hpp"

#ifdef EWALD_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ewald::bragg {
namespace {

using ewald::testing::shared_engine;
using synthetic::Image;

const KnownCell known{{52, 52, 71}, model::SpaceGroup::from_name("P422"), 1};

/// Three hits and a blank.
struct Shots {
  Shots() {
    synthetic::Random random(11);
    for (int i = 0; i < 4; ++i) {
      crystals.push_back(synthetic::random_crystal(random, known.cell, "P422", {1000, 0.1}));
      const std::vector<Reflection> predicted = reference::predict(setup, crystals.back(), 1.7);
      images.push_back(synthetic::render(random, setup, predicted,
                                         synthetic::wilson_intensities(random, predicted, i == 3 ? 0 : 1500), 1));
      packed.push_back(synthetic::pack(images.back(), encoding(i), 4));
    }
  }
  static Encoding encoding(std::size_t i) { return i == 1 ? Encoding::bitshuffle_lz4 : Encoding::byte_offset; }
  static const Shots& get() {
    static const Shots shots;
    return shots;
  }

  Frame frame(Engine& engine, std::size_t i, bool with_crystal) const {
    const Array<std::uint8_t> bytes = engine.array<std::uint8_t>(packed[i].size());
    std::copy(packed[i].begin(), packed[i].end(), bytes.begin());
    return {.image = {bytes, {encoding(i), 4, true, 0, static_cast<std::uint32_t>(bytes.size())}, 502, 487},
            .beam = setup.beam,
            .detector = std::make_shared<model::Detector>(setup.detector),
            .crystals = with_crystal ? std::vector{crystals[i]} : std::vector<model::Crystal>{}};
  }

  reference::Setup setup = synthetic::two_panel_setup();
  std::vector<model::Crystal> crystals;
  std::vector<Image> images;
  std::vector<std::vector<std::uint8_t>> packed;
};

template <class T>
std::string bytes_of(const Array<T>& array) {
  return {reinterpret_cast<const char*>(array.data()), array.size() * sizeof(T)};
}

void expect_reference(const Array<Measurement>& measured, const std::vector<Measurement>& expected) {
  ASSERT_EQ(measured.size(), expected.size());
  ASSERT_GT(expected.size(), 50U);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(std::isnan(measured[i].i_prf), std::isnan(expected[i].i_prf));
    if (std::isnan(expected[i].i_prf)) continue;
    ASSERT_NEAR(measured[i].i_prf, expected[i].i_prf,
                1e-4 * std::abs(expected[i].i_prf) + 1e-3 * expected[i].sigma_prf);
  }
}

TEST(Integrator, TakesAFrameThroughEveryStageAsTheReferenceDoes) {
  const Shots& shots = Shots::get();
  Engine& engine = shared_engine();
  const std::vector<FrameResult> results =
      Integrator(engine, {.d_min = 1.7, .known_cell = known})
          .process({shots.frame(engine, 0, true), shots.frame(engine, 1, false), shots.frame(engine, 3, false)})
          .get();
  reference::Setup of_rings = shots.setup;
  const RingGeometry rounded(shots.setup.detector, shots.setup.beam);
  for (std::size_t i = 0; model::Panel & panel : of_rings.detector.panels) {
    const model::Panel& moved = rounded.detector.panels[i++];
    std::tie(panel.origin, panel.fast, panel.slow) = std::tie(moved.origin, moved.fast, moved.slow);
  }
  const std::vector<Spot> spots = reference::find_spots(of_rings, shots.images[0]);
  EXPECT_EQ(results[0].spots.size(), spots.size());
  ASSERT_GE(reference::radii_for(spots).disc, 4);  // Too wide for spots that are 5.7 pixels apart.
  expect_reference(results[0].measurements,
                   reference::integrate(shots.setup, shots.images[0],
                                        reference::predict(shots.setup, shots.crystals[0], 1.7), {Radii{3, 4.5, 10}}));
  ASSERT_EQ(results[1].crystals.size(), 1U);
  EXPECT_LT(synthetic::misfit(results[1].crystals[0].crystal.axes, shots.crystals[1].axes), 0.05);
  EXPECT_GT(results[1].reflections.size(), results[1].spots.size());
  EXPECT_FALSE(results[2].is_hit());
  EXPECT_TRUE(results[2].reflections.empty());
}

TEST(Integrator, GivesTheSameBitsOnEverySchedule) {
  std::string first;
  ewald::testing::for_each_cpu_schedule([&](Engine& engine) {
    std::string bits;
    const auto read = [&](std::size_t i) { return Shots::get().frame(engine, i, i != 1); };
    Integrator(engine, {.overlap = true, .known_cell = known})
        .stream(4, read, [&](std::size_t /*index*/, const FrameResult& result) {
          bits += bytes_of(result.spots) + bytes_of(result.measurements);
          return true;
        });
    if (first.empty()) first = bits;
    EXPECT_TRUE(bits == first && bits.size() > 10000);
  });
}

TEST(Integrator, StreamsInOrderPastDamagedFrames) {
  Engine& engine = shared_engine();
  const auto read = [&](std::size_t i) {
    if (i == 5) throw DamagedFrame("unreadable");
    Frame frame = Shots::get().frame(engine, i % 4, true);
    if (i == 8 || i == 17) frame.image.packing.size -= 100;
    return frame;
  };
  std::vector<std::size_t> damaged, counts;
  Integrator(engine, {}).stream(100, read, [&](std::size_t index, const FrameResult& result) {
    EXPECT_EQ(index, counts.size());
    counts.push_back(result.reflections.size());
    if (!result.damage.empty()) damaged.push_back(index);
    EXPECT_EQ(counts.back(), result.damage.empty() ? counts[index % 4] : 0);
    return index < 39;
  });
  EXPECT_EQ(damaged, (std::vector<std::size_t>{5, 8, 17}));
  EXPECT_EQ(counts.size(), 40U);
}

TEST(Integrator, RunsAFrameAgainThatNeedsMoreRoom) {
  const Shots& shots = Shots::get();
  Engine& engine = shared_engine();
  Frame frame = shots.frame(engine, 0, true);
  frame.crystals[0].mosaic = {25, 0.1};
  const std::size_t expected = reference::predict(shots.setup, frame.crystals[0], 1.5).size();
  ASSERT_GT(expected, 4096U);
  EXPECT_EQ(Integrator(engine, {.d_min = 1.5}).process({frame}).get()[0].reflections.size(), expected);
}

TEST(Integrator, SendsAFrameOnceAndItsTablesOnlyTheFirstTime) {
  Engine& engine = ewald::testing::remote_memory_engine();
  const Integrator integrator(engine, {});
  const Frame frame = Shots::get().frame(engine, 1, true);
  integrator.process({frame}).get();
  EXPECT_GT(engine.take_statistics().bytes_of("ring_map"), 0U);
  integrator.process({frame}).get();
  const Statistics again = engine.take_statistics();
  EXPECT_EQ(again.bytes_of("frame"), frame.image.bytes.size());
  EXPECT_EQ(again.bytes_of("ring_map") + again.bytes_of("mask") + again.bytes_of("images"), 0U);
}

TEST(Integrator, GivesAFrameOfAnotherGeometryWhatItWouldGetAlone) {
  Engine& engine = shared_engine();
  const Settings settings{.d_min = 1.7, .masks = {.rings = ice_rings()}};
  const Integrator of_all(engine, settings);
  std::set<std::size_t> counts;
  for (int i = 0; i < 6; ++i) {
    Frame frame = Shots::get().frame(engine, 0, true);
    model::Detector detector = *frame.detector;
    const int move = i / 2;
    for (model::Panel& panel : detector.panels) panel.origin.z += 0.002 * move * move;
    frame.detector = std::make_shared<const model::Detector>(detector);
    frame.beam.wavelength *= 1 + 0.002 * (i % 2);
    const FrameResult among_others = of_all.process({frame}).get()[0];
    const FrameResult alone = Integrator(engine, settings).process({frame}).get()[0];
    const auto measured = [](const FrameResult& own) { return std::ranges::count_if(own.measurements, is_measured); };
    EXPECT_EQ(bytes_of(among_others.spots), bytes_of(alone.spots));
    EXPECT_EQ(measured(among_others), measured(alone));
    counts.insert(measured(alone));
  }
  EXPECT_GT(counts.size(), 1U);
}

TEST(Overlaps, ListEveryClosePairOnce) {
  synthetic::Random random(3);
  std::vector<Reflection> reflections(1500);
  for (Reflection& own : reflections)
    own = {.x = random() % 1200 / 4.0, .y = random() % 800 / 4.0, .panel = static_cast<std::int16_t>(random() % 2)};
  std::multiset<std::pair<std::uint32_t, std::uint32_t>> expected, found;
  for (std::uint32_t i = 0; i < reflections.size(); ++i) {
    for (std::uint32_t j = 0; j < i; ++j) {
      const Reflection &own = reflections[i], &other = reflections[j];
      if (own.panel == other.panel && std::hypot(own.x - other.x, own.y - other.y) < 8) expected.emplace(j, i);
    }
  }
  for (const ClosePair& pair : find_close_pairs(reflections, {.disc = 4}))
    found.insert(std::minmax(pair.first, pair.second));
  EXPECT_GT(expected.size(), 1000U);
  EXPECT_EQ(found, expected);
}

TEST(Integrator, IntegratesTheCallersImageAtTheCallersCentres) {
  const Shots& shots = Shots::get();
  const Image& image = shots.images[2];
  std::vector<Reflection> centres = reference::predict(shots.setup, shots.crystals[2], 1.7);
  const std::vector<Measurement> expected = reference::integrate(shots.setup, image, centres, {{4, 5, 9}});
  const Integrator integrator(shared_engine(), {.radii = Radii{4, 5, 9}});
  const auto integrate = [&](const std::int32_t* pixels) {
    return integrator.integrate(shots.setup.beam, shots.setup.detector, {pixels, 502, 487, 1, 502}, centres).get();
  };
  expect_reference(integrate(image.data()), expected);
#ifdef EWALD_WITH_CUDA
  if (shared_engine().workers().cuda > 0) {
    void* on_device = nullptr;
    ASSERT_EQ(cudaMalloc(&on_device, 4 * image.size()), cudaSuccess);
    ASSERT_EQ(cudaMemcpy(on_device, image.data(), 4 * image.size(), cudaMemcpyHostToDevice), cudaSuccess);
    ASSERT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
    expect_reference(integrate(static_cast<std::int32_t*>(on_device)), expected);
    cudaFree(on_device);
  }
#endif
  centres[7].x = 251;
  EXPECT_THROW(integrate(image.data()), InputError);
}

TEST(DetectorRefinement, FindsTheTrueGeometryFromAWrongHeader) {
  Engine& engine = shared_engine();
  synthetic::Random random(12);
  const reference::Setup header = synthetic::flat_setup(1475, 1679, 250);
  reference::Setup truth = header;
  truth.detector = DetectorMove{rotation({0.004, -0.003, 0}), {-0.3, -1.2, 10}}.apply(header.detector);
  std::vector<FrameResult> hits;
  for (int i = 0; i < 6; ++i) {
    const std::vector<Spot> spots = synthetic::spots_of(
        random, reference::predict(truth, synthetic::random_crystal(random, known.cell, "P422"), 2.2));
    hits.push_back({.beam = header.beam,
                    .detector = std::make_shared<model::Detector>(header.detector),
                    .spots = engine.array<Spot>(spots.size())});
    std::copy(spots.begin(), spots.end(), hits.back().spots.begin());
  }
  const DetectorRefinement refined = refine_detector(engine, known, hits).value_or(DetectorRefinement{});
  EXPECT_EQ(refined.crystals, 6);
  const model::Panel found = refined.move.apply(header.detector).panels[0];
  for (const double corner : {0, 1400})
    EXPECT_LT(length(found.position(corner, corner) - truth.detector.panels[0].position(corner, corner)), 0.05);
}

}  // namespace
}  // namespace ewald::bragg
