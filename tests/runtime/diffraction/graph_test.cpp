// How shots run: schedules, copies, streams and errors.
#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "runtime/engine/reduction.hpp"
#include "tests/codelets/diffraction/reference.hpp"
#include "tests/support/engines.hpp"

namespace ewald::diffraction {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Datasets simulate(Engine& engine, const Recipe& recipe) {
  return datasets_of(Simulator(engine).submit(recipe.load(engine), recipe.request).get(), recipe.request);
}

/// Two panels with every kind of output, and more leaves than one reduction task takes at the finest grain.
Recipe refinement() {
  Recipe recipe = plain_recipe(75, 45);
  recipe.shot.detector.panels.push_back({.origin_mm = {-20, 2, -58}, .rotation_deg = {3, -2, 1}});
  recipe.shot.beam.sources = {{.wavelength = 1.2}, {.wavelength = 1.203}, {.wavelength = 1.207, .channel = 1}};
  recipe.shot.mosaic = {{0.1, 0.2, 0.1}, generated_blocks(2)};
  recipe.scale_factors.assign(2 * recipe.rows.indices.size(), 1.25);
  recipe.request = {.parameters = {Parameter::misset_x, Parameter::panel_z, Parameter::mosaic}, .means = true};
  recipe.observe(3);
  return recipe;
}

TEST(DiffractionGraph, EveryPolicyWorkerCountAndGrainGivesTheSameBits) {
  Recipe plain = refinement();
  plain.observations.clear();
  plain.request = {};
  Recipe diffuse = plain;
  diffuse.shot.diffuse = {.gamma = {40, 50, 60}, .sigma = {0.3, 0.4, 0.5}, .stencil = 1};
  const std::vector<Recipe> recipes{refinement(), plain, diffuse};
  std::vector<Datasets> first;
  testing::for_each_cpu_schedule([&](Engine& engine) {
    for (std::size_t i = 0; i < recipes.size(); ++i) {
      const Datasets found = simulate(engine, recipes[i]);
      if (first.size() == i) first.push_back(found);
      EXPECT_TRUE(agree(found, first[i], 0)) << "recipe " << i;
    }
  });
}

TEST(DiffractionGraph, ReproducibleRunsGiveTheSameBitsWithAnyWorkers) {
  const Recipe recipe = refinement();
  const Datasets first = simulate(testing::fresh_engine({.cpus = 1, .reproducible = true}), recipe);
  EXPECT_TRUE(agree(first, reference(recipe), 1e-9));
  const Datasets second =
      simulate(testing::fresh_engine({.cpus = 2, .sched = "eager", .grain = 1, .reproducible = true}), recipe);
  EXPECT_TRUE(agree(second, first, 0));
}

TEST(DiffractionGraph, CoresAndGpusShareOneShot) {
  if (testing::gpu_count() == 0) GTEST_SKIP() << "there is no GPU here";
  const Recipe recipe = refinement();
  Engine& engine = testing::fresh_engine({.cpus = 3, .gpus = 1, .sched = "random", .grain = 2});
  const Datasets expected = reference(recipe);
  CodeletStatistics pixels;
  for (int i = 0; i < 20 && (pixels.cpu == 0 || pixels.cuda == 0); ++i) {
    EXPECT_TRUE(agree(simulate(engine, recipe), expected, 1e-9));
    pixels = engine.take_statistics().codelets.at("diffraction.pixels");
  }
  EXPECT_GT(pixels.cpu, 0);
  EXPECT_GT(pixels.cuda, 0);
}

TEST(DiffractionGraph, OnlyInputsThatChangedAreCopiedAgain) {
  Engine& engine = testing::remote_memory_engine();
  Recipe recipe = refinement();
  recipe.boxes = {{0, 3, 4, 20, 20}, {1, 30, 10, 15, 15}};
  recipe.observe(4);
  Shot shot = recipe.load(engine);
  Simulator simulator(engine);
  const auto copied = [&] {
    const Datasets found = datasets_of(simulator.submit(shot, recipe.request).get(), recipe.request);
    EXPECT_TRUE(agree(found, reference(recipe), 1e-9));
    const Statistics statistics = engine.take_statistics();
    std::vector<std::string> names;
    for (const char* name : {"beam", "crystal", "detector", "observations", "pixels", "reflections", "scale_factors",
                             "structure_factors"}) {
      if (statistics.bytes_of(name) > 0) names.emplace_back(name);
    }
    return names;
  };
  EXPECT_EQ(copied().size(), 8);
  EXPECT_THAT(copied(), IsEmpty());

  shot.crystal.misset_deg = recipe.shot.crystal.misset_deg = {0.1, 0, -0.05};
  EXPECT_THAT(copied(), ElementsAre("crystal"));
  shot.beam.sources[1].weight = recipe.shot.beam.sources[1].weight = 2;
  EXPECT_THAT(copied(), ElementsAre("beam"));
  shot.detector.panels[1].shift_mm = recipe.shot.detector.panels[1].shift_mm = {0.1, 0, 0};
  EXPECT_THAT(copied(), ElementsAre("detector"));
  for (double& value : recipe.values.values) value *= 1.1;
  shot.structure_factors = shot.structure_factors.with_values(engine, recipe.values);
  EXPECT_THAT(copied(), ElementsAre("structure_factors"));
  for (double& factor : recipe.scale_factors) factor *= 0.9;
  shot.structure_factors = shot.structure_factors.with_scale_factors(engine, recipe.scale_factors);
  EXPECT_THAT(copied(), ElementsAre("scale_factors"));
  recipe.observe(5);
  shot.observations = {engine, recipe.observations, recipe.readout_sigma};
  EXPECT_THAT(copied(), ElementsAre("observations"));
}

TEST(DiffractionGraph, AGradientAloneMovesNoImages) {
  Engine& engine = testing::remote_memory_engine();
  Recipe recipe = refinement();
  recipe.request = {.image = false, .parameters = allowed_parameters(recipe), .derivative_images = false};
  const Shot shot = recipe.load(engine);
  Simulator simulator(engine);
  simulator.submit(shot, recipe.request).get();
  engine.take_statistics();
  const Result result = simulator.submit(shot, recipe.request).get();
  EXPECT_TRUE(result.image.empty() && result.derivatives.empty());
  EXPECT_LT(engine.take_statistics().bytes_moved, 1000);

  recipe.request.derivative_images = true;
  Datasets with_images = simulate(engine, recipe);
  std::erase_if(with_images, [](const auto& entry) { return !entry.first.starts_with("likelihood/"); });
  EXPECT_TRUE(agree(datasets_of(result, recipe.request), with_images, 0));
}

TEST(DiffractionGraph, LaterShotsMayBeLargerAndEarlierOnesKeepTheirInputs) {
  Engine& engine = testing::shared_engine();
  Simulator simulator(engine);
  std::vector<Recipe> recipes;
  std::vector<Future<Result>> results;
  for (const int size : {3, 40, 7, 60}) {
    Recipe& recipe = recipes.emplace_back(plain_recipe(size, size));
    recipe.shot.crystal.ncells = {4, 4, 4};
    for (int s = 0; s < size / 4; ++s) recipe.shot.beam.sources.push_back({.wavelength = 1.21 + 0.001 * s});
    results.push_back(simulator.submit(recipe.load(engine)));
  }
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    EXPECT_TRUE(agree(datasets_of(results[i].get(), {}), reference(recipes[i]), 1e-9)) << "shot " << i;
  }
}

TEST(DiffractionGraph, ThreadsShareASimulatorAndItsTables) {
  Engine& engine = testing::shared_engine();
  const Recipe recipe = plain_recipe(20, 20);
  const Shot shot = recipe.load(engine);
  Simulator simulator(engine);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      Recipe own = recipe;
      Shot turned = shot;
      for (int i = 0; i < 5; ++i) {
        turned.crystal.misset_deg = own.shot.crystal.misset_deg = {0.3 * t, 0.2 * i, 0};
        EXPECT_TRUE(agree(datasets_of(simulator.submit(turned).get(), {}), reference(own), 1e-9));
      }
    });
  }
}

TEST(DiffractionGraph, PixelsThatSeeManyReflectionsRunAgainWithMoreRoomOnce) {
  Engine& engine = testing::shared_engine();
  Recipe recipe = plain_recipe(12, 6);
  recipe.shot.crystal.ncells = {3, 3, 3};
  recipe.shot.rotation = {.range_deg = 170, .steps = 60};
  recipe.observe(6);
  const Shot shot = recipe.load(engine);
  const auto runs = [&] {
    engine.wait_for_all();
    engine.take_statistics();
    const Result result = Simulator(engine).submit(shot, recipe.request).get();
    EXPECT_TRUE(agree(datasets_of(result, recipe.request), reference(recipe), 1e-9));
    const CodeletStatistics sums = engine.take_statistics().codelets.at("diffraction.keyed_sums");
    return sums.cpu + sums.cuda;
  };
  EXPECT_GT(runs(), 1);
  EXPECT_EQ(runs(), 1);
}

TEST(DiffractionGraph, ANegativeVarianceFailsItsOwnShotAndNamesThePixel) {
  Engine& engine = testing::shared_engine();
  Recipe good = plain_recipe(10, 10);
  good.observe(7);
  good.observations[41] = {.background = -1e12, .trusted = false};
  Recipe bad = good;
  bad.observations[41].trusted = true;
  Simulator simulator(engine);
  Future<Result> failing = simulator.submit(bad.load(engine), bad.request);
  Future<Result> passing = simulator.submit(good.load(engine), good.request);
  EXPECT_THAT([&] { failing.get(); }, ::testing::ThrowsMessage<RowError>(HasSubstr("observation 41: ")));
  EXPECT_TRUE(agree(datasets_of(passing.get(), good.request), reference(good), 1e-9));
}

TEST(DiffractionGraph, AnImageForLaterCodeletsNeverLeavesItsMemory) {
  Engine& engine = testing::remote_memory_engine();
  const Recipe recipe = plain_recipe(30, 20);
  Item item(engine);
  const std::array image{Simulator(engine).add_image(item, recipe.load(engine))};
  const Array<double> total = engine.array<double>(1);
  sum_leaves(item, image, item.output(total, "total"));
  item.finish().get();
  const std::vector<double> expected = reference(recipe)["image"];
  EXPECT_NEAR(total[0] / std::accumulate(expected.begin(), expected.end(), 0.0), 1, 1e-9);
  EXPECT_EQ(engine.take_statistics().bytes_of("image"), 0);
}

TEST(DiffractionGraph, AnImageGoesToTheCallersOwnStridedFloats) {
  Engine& engine = testing::shared_engine();
  const Recipe recipe = plain_recipe(13, 9);
  std::vector<float> frame(20 * 9, -1);
  Simulator(engine)
      .submit_image(recipe.load(engine),
                    Strided<float>{.data = frame.data(), .columns = 13, .rows = 9, .row_stride = 20})
      .get();
  Datasets found;
  for (std::size_t i = 0; i < frame.size(); ++i) {
    if (i % 20 < 13) found["image"].push_back(frame[i]);
  }
  EXPECT_TRUE(agree(found, reference(recipe), 1e-7));
  EXPECT_EQ(std::ranges::count(frame, -1.F), 7 * 9);
}

}  // namespace
}  // namespace ewald::diffraction
