// Automatic sampling against even steps that are several times as fine, and what divergence and a B factor do.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/codelets/diffraction/recipe.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::diffraction {
namespace {

using testing::shared_engine;

Result simulate(const Shot& shot, const Request& request = {}) {
  return Simulator(shared_engine()).submit(shot, request).get();
}

/// A patch of a real detector, with some dozens of reflections of equal amplitude.
Shot realistic_shot(unsigned seed) {
  std::mt19937 random(seed);
  const auto between = [&](double low, double high) { return low + (high - low) * (random() / 4294967296.0); };
  const auto vector = [&](double low, double high) {
    return Vec3{between(low, high), between(low, high), between(low, high)};
  };
  Shot shot;
  const double wavelength = between(0.8, 1.6), pixel = between(0.075, 0.2), distance = between(60, 200);
  shot.beam.sources = {{.wavelength = wavelength}};
  if (seed % 5 == 1) shot.beam.sources.push_back({.wavelength = 1.001 * wavelength});

  Crystal& crystal = shot.crystal;
  crystal.shape = static_cast<Shape>(seed % 3);
  const bool is_square = crystal.shape == Shape::square;
  const double edge = wavelength * distance / pixel / between(8, 14);  // Spots lie so many pixels apart.
  for (int i = 0; i < 6; ++i) crystal.unit_cell[i] = i < 3 ? edge * between(0.7, 1.3) : between(80, 110);
  crystal.orientation = rotation_xyz(vector(-180, 180));
  crystal.ncells = rounded(std::exp(between(std::log(5), std::log(is_square ? 20 : 70))) * vector(0.6, 1.5));
  if (crystal.shape == Shape::gauss) crystal.ncells_def = crystal.ncells.x * vector(-0.1, 0.1);
  if (seed % 7 == 2) shot.mosaic = {vector(0.01, 0.1), generated_blocks(2)};
  if (seed % 7 == 3 && !is_square)
    shot.beam.divergence_mrad = {between(0, max_divergence_mrad(shot)), between(0, max_divergence_mrad(shot) / 3)};
  if (seed % 2 == 1) shot.rotation = {vector(-1, 1), between(-180, 180), between(-0.6, 0.6)};
  if (seed % 12 == 4) shot.diffuse = {.gamma = edge * vector(0.5, 2), .sigma = vector(0.2, 0.5), .scale = 0.01};

  const int pixels = is_square && shot.rotation ? 48 : 96;
  shot.detector = {.pixel_size_mm = pixel, .panel_width = pixels, .panel_height = pixels};
  shot.detector.panels = {
      {.origin_mm = distance * Vec3{between(-0.6, 0.6), between(-0.6, 0.6), -1}, .rotation_deg = vector(-20, 20)}};
  if (seed % 5 == 2) {
    shot.detector.sensor_thickness_mm = 0.45;
    shot.detector.attenuation_length_mm = 0.25;
    shot.detector.sensor_layers = 2;
  }
  shot.structure_factors = {shared_engine(), {}, {.default_value = 100}};
  return shot;
}

struct SpotErrors {
  double worst = 0;
  int spots = 0;
};

/// A spot is the pixels whose photons come mostly from one reflection. It counts if it is whole, down to a
/// ten-thousandth of the strongest, and if it is more Bragg peak than halo.
SpotErrors spot_errors(const Array<double>& image, const Result& converged, const Array<double>& bragg,
                       std::size_t width) {
  struct Spot {
    double found = 0, expected = 0, bragg = 0, on_edge = 0;
  };
  std::map<Miller, Spot> spots;
  double strongest = 0;
  for (std::size_t i = 0; i < image.size(); ++i) {
    const auto index = [&](int j) { return static_cast<int>(std::lround(converged.means[4 * i + j])); };
    Spot& spot = spots[{index(1), index(2), index(3)}];
    spot.found += image[i];
    spot.bragg += bragg[i];
    spot.expected += converged.image[i];
    if (i % width == 0 || i % width == width - 1 || i < width || i + width >= image.size())
      spot.on_edge += converged.image[i];
    strongest = std::max(strongest, spot.expected);
  }
  SpotErrors errors;
  for (const auto& [index, spot] : spots) {
    if (spot.expected <= 1e-4 * strongest || spot.bragg < spot.expected / 2 || spot.on_edge > 1e-3 * spot.expected)
      continue;
    errors.worst = std::max(errors.worst, std::abs(spot.found / spot.expected - 1));
    ++errors.spots;
  }
  return errors;
}

TEST(Sampling, GivesEverySpotItsConvergedSumToOnePercent) {
  const unsigned seeds = testing::is_full_run() ? 300 : 18;
  SpotErrors automatic, single;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const Shot shot = realistic_shot(seed);
    const Sampling chosen = sampling_of(shot);
    Shot fine = shot, coarse = shot;
    fine.detector.oversample = 2 * chosen.oversample + 1;
    coarse.detector.oversample = 1;
    if (fine.rotation) fine.rotation->steps = 7 * chosen.steps();
    const Result converged = simulate(fine, {.means = true, .mean_floor_photons = 1e-25});
    fine.diffuse.reset();
    const Array<double> bragg = shot.diffuse ? simulate(fine).image : converged.image;
    const SpotErrors errors = spot_errors(simulate(shot).image, converged, bragg, shot.detector.panel_width);
    EXPECT_LT(errors.worst, 0.01) << "seed " << seed;
    automatic = {std::max(automatic.worst, errors.worst), automatic.spots + errors.spots};
    single.worst =
        std::max(single.worst, spot_errors(simulate(coarse).image, converged, bragg, shot.detector.panel_width).worst);
  }
  RecordProperty("spots", automatic.spots);
  RecordProperty("worst_error", std::to_string(automatic.worst));
  EXPECT_GT(automatic.spots, 5 * seeds);
  EXPECT_GT(single.worst, 0.5) << "these cases do not need subpixels";
}

/// Sums the pixels within 0.3 of each reflection's index, as a shoebox does. Further out, a halo jumps to the next
/// reflection's.
SpotErrors shoebox_errors(const Array<double>& image, const Result& converged) {
  constexpr int min_pixels = 9;
  struct Box {
    double found = 0, expected = 0;
    int pixels = 0;
  };
  std::map<Miller, Box> boxes;
  for (std::size_t i = 0; i < image.size(); ++i) {
    const Vec3 index{converged.means[4 * i + 1], converged.means[4 * i + 2], converged.means[4 * i + 3]};
    const Vec3 nearest = rounded(index);
    if (length(index - nearest) > 0.3 || nearest == Vec3{}) continue;
    Box& box = boxes[{static_cast<int>(nearest.x), static_cast<int>(nearest.y), static_cast<int>(nearest.z)}];
    box = {box.found + image[i], box.expected + converged.image[i], box.pixels + 1};
  }
  SpotErrors errors;
  for (const auto& [index, box] : boxes) {
    if (box.pixels < min_pixels) continue;
    errors = {std::max(errors.worst, std::abs(box.found / box.expected - 1)), errors.spots + 1};
  }
  return errors;
}

TEST(Sampling, HoldsForHaloesOfUnequalReflections) {
  const unsigned seeds = testing::is_full_run() ? 96 : 6;
  SpotErrors all;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    Recipe recipe = plain_recipe(36, 36);
    Shot& shot = recipe.shot;
    const double x = seed + 1;
    shot.crystal.orientation = rotation_xyz({37 * x, 71 * x, 113 * x});
    shot.crystal.ncells = std::exp(2.3 + std::sin(5 * x)) * Vec3{1, 1.3, 0.8};
    shot.detector.oversample = 0;
    shot.detector.panels[0].origin_mm = {-1, 10, -60};
    shot.diffuse = {.gamma = std::exp(3.4 + 1.5 * std::sin(3 * x)) * Vec3{1, 0.6, 1.5},
                    .sigma = {0.3, 0.4, 0.5},
                    .stencil = seed % 4 == 3 ? 1 : 0,
                    .scale = 10,
                    .bragg = seed % 3 == 0};
    if (seed % 2 == 1) shot.rotation = {.start_deg = 10, .range_deg = 0.5};
    const Shot automatic = recipe.load(shared_engine());
    Shot fine = automatic;
    fine.detector.oversample = 2 * sampling_of(automatic).oversample + 3;
    if (fine.rotation) fine.rotation->steps = 3 * sampling_of(automatic).steps();
    const SpotErrors errors =
        shoebox_errors(simulate(automatic).image, simulate(fine, {.means = true, .mean_floor_photons = 1e-25}));
    EXPECT_LT(errors.worst, 0.01) << "seed " << seed;
    all = {std::max(all.worst, errors.worst), all.spots + errors.spots};
  }
  RecordProperty("spots", all.spots);
  RecordProperty("worst_error", std::to_string(all.worst));
  EXPECT_GT(all.spots, 3 * seeds);
}

/// The weighted sum of single blocks, on a grid over a Gaussian of these two turns.
Array<double> sum_over_turns(Shot shot, Vec3 wide_deg, Vec3 narrow_deg) {
  constexpr double step = 0.4;
  constexpr std::array gauss_hermite{std::pair{-2.85697, 0.0112574}, std::pair{-1.35563, 0.222076},
                                     std::pair{0.0, 0.533333}, std::pair{1.35563, 0.222076},
                                     std::pair{2.85697, 0.0112574}};
  shot.detector.oversample = std::min(sampling_of(shot).oversample * 3 / 2 + 1, limits::oversample);
  Array<double> sum = shared_engine().array<double>(shot.pixel_count());
  std::ranges::fill(sum, 0.0);
  for (int i = -13; i < 13; ++i) {
    for (const auto& [y, share] : gauss_hermite) {
      const double x = step * (i + 0.5), weight = share * step * std::exp(-x * x / 2) / std::sqrt(2 * pi);
      const Vec3 turn = x * wide_deg + y * narrow_deg;
      shot.mosaic = {{1, 1, 1}, {{turn, length(turn)}}};
      const Array<double> image = simulate(shot).image;
      for (std::size_t pixel = 0; pixel < sum.size(); ++pixel) sum[pixel] += weight * image[pixel];
    }
  }
  return sum;
}

TEST(ContinuousMosaic, GivesTheSpotsOfAFineGridOfBlocks) {
  SpotErrors all;
  unsigned shots = 0;
  for (unsigned seed = 0; seed < (testing::is_full_run() ? 90 : 5); ++seed) {
    Shot shot = realistic_shot(seed);
    shot.diffuse.reset();
    if (shot.beam.divergence_mrad[0] > 0) {
      // A block's peak ends halfway to the next, which clips such wide ones. These are the same, but further apart.
      for (int i = 0; i < 3; ++i) shot.crystal.unit_cell[i] /= 1.5;
      shot.crystal.ncells = 1.5 * shot.crystal.ncells;
      shot.crystal.ncells_def = 1.5 * shot.crystal.ncells_def;
    }
    if (seed % 4 == 2) {
      const double mean = shot.beam.sources[0].wavelength;
      shot.beam.sources.clear();
      for (int i = -10; i <= 10; ++i) shot.beam.sources.push_back({mean * (1 + 1.5e-4 * i), std::exp(-0.08 * i * i)});
    }
    // The wide turn moves the furthest peak by about twice its σ, and the other by a third of it.
    const double cells = std::max({shot.crystal.ncells.x, shot.crystal.ncells.y, shot.crystal.ncells.z});
    const double spread =
        0.8 * finest_resolution(shot.beam, shot.detector) / (cells * shot.crystal.unit_cell[0] * degree);
    if (!gaussian_mosaic(shot, spread * Vec3{1, 1, 1}).is_continuous) continue;
    const Vec3 wide = spread * unit({std::sin(seed), std::cos(3.0 * seed), 0.7});
    const Vec3 narrow = spread / 6 * perpendicular(wide);
    Shot continuous = shot;
    continuous.mosaic = {{1, 1, 1}, {}, true};
    for (const Vec3 turn : {wide, -wide, narrow, -narrow})
      continuous.mosaic->blocks.push_back({turn, std::sqrt(2.0) * length(turn)});
    ASSERT_TRUE(sampling_of(continuous).is_by_spot);

    Result expected = simulate(continuous, {.means = true, .mean_floor_photons = 1e-25});
    const Array<double> image = std::exchange(expected.image, sum_over_turns(shot, wide, narrow));
    const SpotErrors errors = spot_errors(image, expected, expected.image, shot.detector.panel_width);
    EXPECT_LT(errors.worst, 0.01) << "seed " << seed << ", a spread of " << spread;
    // A pixel of the blocks' image is itself only right to 0.4 % of its whole spot.
    EXPECT_TRUE(agree(datasets_of({image}, {}), datasets_of({expected.image}, {}), 0.04)) << "seed " << seed;
    all = {std::max(all.worst, errors.worst), all.spots + errors.spots};
    ++shots;
  }
  RecordProperty("shots", static_cast<int>(shots));
  RecordProperty("spots", all.spots);
  RecordProperty("worst_error", std::to_string(all.worst));
  EXPECT_GE(shots, 3);
  EXPECT_GT(all.spots, 5 * shots);
}

TEST(Sampling, GivesEachPathTheSameStepsAndDerivatives) {
  Recipe recipe = plain_recipe(24, 16);
  recipe.shot.detector.oversample = 0;
  recipe.shot.mosaic = {{0.1, 0.2, 0.3}, generated_blocks(2)};
  recipe.shot.rotation = {.axis = {1, 2, 0}, .start_deg = 20, .range_deg = -3};
  recipe.shot.beam.divergence_mrad = {1, 2};
  const Shot shot = recipe.load(shared_engine());
  ASSERT_GT(sampling_of(shot).offsets_deg.size(), 1);
  Request request{.parameters = allowed_parameters(recipe), .curvatures = true};
  const Datasets banded = datasets_of(simulate(shot, request), request);
  request.general_path_only = true;
  EXPECT_TRUE(agree(banded, datasets_of(simulate(shot, request), request), 1e-9));
}

TEST(Sampling, SpendsNothingOnBroadPeaksAndRefusesWhatItCannotSample) {
  Shot shot = realistic_shot(0);
  shot.crystal.ncells = {2, 2, 2};
  shot.crystal.ncells_def = {};
  shot.rotation.emplace();
  EXPECT_EQ(sampling_of(shot).oversample, 1);
  EXPECT_EQ(sampling_of(shot).steps(), 1);
  shot.crystal.ncells = {1e6, 1e6, 1e6};
  EXPECT_THAT([&] { validate(shot); }, ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("oversample")));
  shot.detector.oversample = 2;
  shot.rotation->range_deg = 90;
  EXPECT_THAT([&] { validate(shot); }, ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("rotation.steps")));
}

TEST(Divergence, WidensPeaksAsManyTiltedSourcesDo) {
  Recipe recipe = plain_recipe(48, 48);
  recipe.shot.beam.polarization_axis = {1, 1, 0};
  recipe.shot.rotation = {.start_deg = 40, .range_deg = 0.1, .steps = 1};
  Shot folded = recipe.load(shared_engine()), tilted = folded;
  const std::array sigma{3e-3, 1e-3};
  folded.beam.divergence_mrad = {1e3 * sigma[0], 1e3 * sigma[1]};
  tilted.beam.sources.clear();
  for (int i = -12; i <= 12; ++i) {
    for (int j = -12; j <= 12; ++j) {
      const double x = 0.4 * i, y = 0.4 * j;
      tilted.beam.sources.push_back(
          {.wavelength = 1.2,
           .weight = std::exp(-(x * x + y * y) / 2),
           .direction = Vec3{0, 0, -1} + x * sigma[0] * unit({1, 1, 0}) + y * sigma[1] * unit({1, -1, 0})});
    }
  }
  const Datasets expected = datasets_of(simulate(tilted), {});
  // A tilt also shortens the ray along the beam, by half its square, which is 0.2 % of these peaks' σ.
  EXPECT_TRUE(agree(datasets_of(simulate(folded), {}), expected, 4e-3));
  EXPECT_FALSE(agree(datasets_of(simulate(recipe.load(shared_engine())), {}), expected, 0.1));
  folded.beam.divergence_mrad[1] = 7;
  EXPECT_THAT([&] { validate(folded); }, ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("above 6,")));
}

TEST(BFactor, DampsAsTheSameFactorOnEachAmplitudeAndAtomDoes) {
  Recipe recipe = plain_recipe(48, 48);
  recipe.values.phases_deg.assign(recipe.values.values.size(), 30);
  recipe.values.heavy_atoms = {{{0.1, 0.2, 0.3}, 10, 1}};
  recipe.shot.beam.sources[0].anomalous = {-8, 20};
  Shot shot = recipe.load(shared_engine());
  shot.structure_factors = shot.structure_factors.with_b_factor(
      shared_engine(), from_rows({1 / 24.0, 0, 0}, {0, 1 / 27.0, 0}, {0, 0, 1 / 30.0}), 35);
  for (std::size_t row = 0; row < recipe.values.values.size(); ++row) {
    const auto [h, k, l] = recipe.rows.indices[row];
    const double sin_theta_over_lambda = std::hypot(h / 24.0, k / 27.0, l / 30.0) / 2;
    recipe.values.values[row] *= std::exp(-35 * sin_theta_over_lambda * sin_theta_over_lambda);
  }
  recipe.values.heavy_atoms[0].b_factor += 35;
  EXPECT_TRUE(agree(datasets_of(simulate(shot), {}), datasets_of(simulate(recipe.load(shared_engine())), {}), 1e-12));
}

}  // namespace
}  // namespace ewald::diffraction
