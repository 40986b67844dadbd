// The backward pass against finite differences of a weighted sum of the image.
#include "runtime/diffraction/backward.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/codelets/diffraction/recipe.hpp"
#include "tests/support/engines.hpp"

namespace ewald::diffraction {
namespace {

using ::testing::HasSubstr;
using testing::shared_engine;
using Values = std::vector<double>;

/// Of either sign, and some zero.
Values random_weights(std::size_t count) {
  std::mt19937 random(count);
  Values weights(count);
  for (double& weight : weights) weight = static_cast<double>(random() % 17) / 8 - 1;
  return weights;
}

Gradient backward(const Shot& shot, const Values& weights, const GradientRequest& request) {
  return Backward(shared_engine()).submit(shot, Strided<const double>{weights.data(), weights.size()}, request).get();
}

Array<double> image_of(const Shot& shot) {
  return Simulator(shared_engine()).submit(shot, {.general_path_only = true}).get().image;
}

/// Σ weight × (above − below) / (2 step), and the same of its terms' magnitudes.
std::pair<double, double> slope_between(const Shot& below, const Shot& above, const Values& weights, double step) {
  const Array<double> low = image_of(below), high = image_of(above);
  double slope = 0, size = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    slope += weights[i] * (high[i] - low[i]) / (2 * step);
    size += std::abs(weights[i]) * (std::abs(high[i] - low[i]) + 1e-8 * std::abs(high[i])) / (2 * step);
  }
  return {slope, size};
}

TEST(DiffractionBackward, EveryParameterMatchesFiniteDifferences) {
  std::map<Parameter, int> checked;
  for (unsigned seed = 100; seed < 114; ++seed) {
    Recipe recipe = random_recipe(seed, seed % 3 == 0);
    if (seed % 2 == 0 && recipe.shot.crystal.shape != Shape::square) recipe.shot.beam.divergence_mrad = {2, 1};
    const Shot shot = recipe.load(shared_engine());
    GradientRequest request{allowed_parameters(recipe), !shot.diffuse || shot.diffuse->stencil == 0};
    std::erase(request.parameters, Parameter::amplitude);
    std::erase(request.parameters, Parameter::intensity);
    const Values weights = random_weights(shot.pixel_count());
    const Gradient gradient = backward(shot, weights, request);
    for (std::size_t p = 0; p < request.parameters.size(); ++p) {
      const Parameter parameter = request.parameters[p];
      constexpr double step = 1e-7;  // So small that no pixel here changes its nearest reflection.
      Values steps(gradient.parameters[p].size());
      Shot below = shot, above = shot;
      steps.back() = step;
      shift(above, parameter, steps);
      steps.back() = -step;
      shift(below, parameter, steps);
      const auto [slope, size] = slope_between(below, above, weights, step);
      EXPECT_NEAR(gradient.parameters[p].back(), slope, 1e-5 * size) << name_of(parameter) << " with seed " << seed;
      checked[parameter] += std::abs(slope) > 1e-3 * size ? 1 : 0;
    }
  }
  for (const Parameter parameter : all_parameters()) {
    if (parameter == Parameter::amplitude || parameter == Parameter::intensity) continue;
    EXPECT_GT(checked[parameter], 0) << name_of(parameter);
  }
}

TEST(DiffractionBackward, EveryKindOfValueMatchesFiniteDifferences) {
  int with_intensities = 0, with_atoms = 0, with_amplitudes = 0;
  for (unsigned seed = 100; seed < 130; ++seed) {
    Recipe recipe = random_recipe(seed, seed % 3 == 0);
    if (recipe.shot.diffuse) recipe.shot.diffuse->stencil = 0;
    Values& values = recipe.values.values;
    for (std::size_t row = 0; row < values.size(); row += 3) values[row] = 0;
    const Shot shot = recipe.load(shared_engine());
    const Values weights = random_weights(shot.pixel_count());
    const Gradient gradient = backward(shot, weights, {.values = true});

    // The image is a parabola in the values, so three points on one side give its slope exactly.
    Values direction = random_weights(values.size());
    for (double& rate : direction) rate = 10 * (rate + 1);
    const auto moved = [&](double step) {
      Recipe other = recipe;
      for (std::size_t row = 0; row < values.size(); ++row) other.values.values[row] += step * direction[row];
      return other.load(shared_engine());
    };
    const auto [near, size] = slope_between(shot, moved(1), weights, 0.5);
    const double slope = 2 * near - slope_between(shot, moved(2), weights, 1).first;
    EXPECT_NEAR(std::inner_product(direction.begin(), direction.end(), gradient.values.begin(), 0.0), slope,
                1e-8 * size)
        << "seed " << seed;
    const bool has_atoms = !recipe.values.heavy_atoms.empty();
    if (slope != 0) ++(recipe.values.are_intensities ? with_intensities : has_atoms ? with_atoms : with_amplitudes);
  }
  EXPECT_GE(std::min({with_intensities, with_atoms, with_amplitudes}), 2);
}

TEST(DiffractionBackward, SamplesPeaksAndHaloesAsThePlainImageDoes) {
  Recipe recipe = plain_recipe(30, 20);
  recipe.shot.detector.oversample = 0;
  recipe.shot.crystal.ncells = {30, 30, 30};
  recipe.shot.diffuse = {.gamma = {40, 50, 60}, .sigma = {0.3, 0.4, 0.5}};
  const Shot shot = recipe.load(shared_engine());
  ASSERT_GT(sampling_of(shot).oversample, 1);
  const Values weights = random_weights(shot.pixel_count());
  const GradientRequest request{{Parameter::diffuse_sigma_2, Parameter::ncells}, true};
  const Gradient gradient = backward(shot, weights, request);
  for (std::size_t p = 0; p < request.parameters.size(); ++p) {
    const auto loss = [&](double step) {
      Shot moved = shot;
      shift(moved, request.parameters[p], Values{step});
      const Array<double> image = Simulator(shared_engine()).submit(moved).get().image;
      return std::inner_product(weights.begin(), weights.end(), image.begin(), 0.0);
    };
    EXPECT_NEAR((loss(1e-4) - loss(-1e-4)) / 2e-4 / gradient.parameters[p][0], 1, 1e-5) << p;
  }
}

TEST(DiffractionBackward, TakesStridedFloatsAndReturnsNoImage) {
  Engine& engine = testing::remote_memory_engine();
  const Shot shot = plain_recipe(60, 50).load(engine);
  const Values weights = random_weights(shot.pixel_count());
  std::vector<float> spread(2 * weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i) spread[2 * i] = static_cast<float>(weights[i]);
  const GradientRequest request{{Parameter::misset_x, Parameter::panel_z}, true};
  Backward backward(engine);
  const Gradient dense = backward.submit(shot, Strided<const double>{weights.data(), weights.size()}, request).get();
  const Gradient strided = backward.submit(shot, Strided<const float>{spread.data(), 60, 50, 2, 120}, request).get();
  EXPECT_EQ(strided.parameters, dense.parameters);
  EXPECT_EQ(strided.values, dense.values);
  const Statistics statistics = engine.take_statistics();
  EXPECT_EQ(statistics.bytes_of("image") + statistics.bytes_of("derivatives"), 0);
}

TEST(DiffractionBackward, RefusesWhatItCannotCompute) {
  Shot shot = plain_recipe(8, 4).load(shared_engine());
  const auto expect = [](const char* message, const auto& call) {
    EXPECT_THAT(call, ::testing::ThrowsMessage<InputError>(HasSubstr(message)));
  };
  expect("weights: there are 31, but 32 pixels", [&] { backward(shot, Values(31), {}); });
  expect("amplitude is no input", [&] { backward(shot, Values(32), {{Parameter::amplitude}}); });
  expect("mosaic needs [mosaic]", [&] { backward(shot, Values(32), {{Parameter::mosaic}}); });
  expect("mosaic_x: it needs [mosaic]", [&] { shift(shot, Parameter::mosaic_x, Values{1}); });
  expect("panel_x: it has 2 steps", [&] { shift(shot, Parameter::panel_x, Values{1, 2}); });
  shot.diffuse = {.gamma = {40, 50, 60}, .sigma = {0.3, 0.4, 0.5}, .stencil = 1};
  expect("need stencil = 0", [&] { backward(shot, Values(32), {.values = true}); });
}

}  // namespace
}  // namespace ewald::diffraction
