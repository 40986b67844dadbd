// The codelets by themselves, on each SIMD target and on CUDA.
#include <algorithm>
#include <cmath>
#include <random>

#include "codelets/diffraction/keyed_sums.hpp"
#include "codelets/diffraction/pixels.hpp"
#include "codelets/diffraction/spots.hpp"
#include "codelets/diffraction/weights.hpp"
#include "runtime/diffraction/backward.hpp"
#include "runtime/diffraction/plan.hpp"
#include "tests/codelets/diffraction/reference.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::diffraction {
namespace {

using testing::Backend;
using testing::run_on;

constexpr double bound = 1e-9;  // Of each dataset's largest magnitude, as the manual promises.

template <class T>
std::span<const T> view_of(const Resident<T>& resident) {
  return resident.values.span();
}

/// Runs all of a shot's pixels as one task, and adds up its leaves here.
Datasets run_pixels(const Backend& backend, const Recipe& recipe) {
  Engine& engine = testing::shared_engine();
  const Shot shot = recipe.load(engine);
  const Request& request = recipe.request;
  validate(shot, request);
  const Plan plan = make_plan(shot, request);
  const Pixels::Params params = pixel_params(plan, shot, request, 3);
  const StructureFactors::State& table = *shot.structure_factors.state();
  const bool is_observed = !recipe.observations.empty();

  const auto columns = [&](std::size_t count) { return engine.array<double>(count * params.count); };
  Result result{columns(request.image ? 1 : 0), columns(request.derivative_images ? params.settings.derivatives : 0),
                columns(params.settings.curvatures), columns(request.means ? 4 : 0),
                columns(request.solid_angle_polarization ? 1 : 0)};
  const std::size_t leaves = is_observed ? (params.count + leaf_pixels - 1) / leaf_pixels : 0;
  const std::size_t width = leaf_sum::derivatives + request.parameters.size();
  std::vector<double> sums(leaves * width);
  std::vector<KeyedTerm> terms(leaves * params.likelihood.terms_per_leaf);
  std::vector<std::byte> scratch(ScratchLayout(params, params.count).bytes);
  run_on<Pixels>(backend, params, plan.beam.bytes(), plan.crystal.bytes(), plan.panels, view_of(table.rows),
                 view_of(table.values), view_of(table.scale_factors),
                 recipe.boxes.empty() ? std::span<const ListedPixel>() : view_of(shot.pixels.state()->pixels),
                 is_observed ? view_of(shot.observations.state()->pixels) : std::span<const ObservedPixel>(),
                 result.image, result.derivatives, result.curvatures, result.means, result.solid_angle_polarization,
                 sums, terms, scratch);
  Datasets found = datasets_of(result, request);
  if (!is_observed) return found;

  const std::size_t scale_keys = params.likelihood.first_panel_key;
  std::vector<double> total(width);
  std::vector<double> gradient(scale_keys + 6 * plan.panels.size());
  std::vector<double> hessian(gradient.size());
  for (std::size_t leaf = 0; leaf < leaves; ++leaf) {
    for (std::size_t c = 0; c < width; ++c) total[c] += sums[leaf * width + c];
    for (int j = 0; !terms.empty() && j < terms[leaf].in_leaf; ++j) {
      gradient.at(terms[j * leaves + leaf].key) += terms[j * leaves + leaf].gradient;
      hessian.at(terms[j * leaves + leaf].key) += terms[j * leaves + leaf].hessian;
    }
  }
  EXPECT_EQ(total[leaf_sum::overflows], 0);
  found["likelihood/target"] = {total[leaf_sum::target]};
  for (std::size_t p = 0, column = 0; p < request.parameters.size(); ++p) {
    std::vector<double>& derivative = found["likelihood/derivative/" + std::string(name_of(request.parameters[p]))];
    if (!is_per_panel(request.parameters[p])) derivative = {total[leaf_sum::derivatives + p]};
    for (std::size_t panel = 0; is_per_panel(request.parameters[p]) && panel < plan.panels.size(); ++panel) {
      derivative.push_back(gradient[scale_keys + panel * params.likelihood.panel_parameters + column]);
    }
    column += is_per_panel(request.parameters[p]) ? 1 : 0;
  }
  gradient.resize(scale_keys);
  hessian.resize(scale_keys);
  if (request.scale_gradient) found["likelihood/scale_gradient"] = gradient;
  if (request.scale_hessian) found["likelihood/scale_hessian"] = hessian;
  return found;
}

class DiffractionCodelets : public testing::BackendTest {
 protected:
  /// The reference is slow, so each is worked out once for all back ends.
  void expect_reference(const std::string& name, const Recipe& recipe) {
    static std::map<std::string, Datasets> known;
    if (!known.contains(name)) known[name] = reference(recipe);
    EXPECT_TRUE(agree(run_pixels(GetParam(), recipe), known[name], bound, reference_floors(known[name]))) << name;
  }
};

unsigned seeds() { return testing::is_full_run() ? 120 : 20; }

TEST_P(DiffractionCodelets, PixelsMatchTheReferenceForGaussianPeaks) {
  for (unsigned seed = 0; seed < seeds(); ++seed) {
    expect_reference("Gaussian seed " + std::to_string(seed), random_recipe(seed, true));
  }
}

TEST_P(DiffractionCodelets, PixelsMatchTheReferenceForEveryOtherFeature) {
  for (unsigned seed = 0; seed < seeds(); ++seed) {
    expect_reference("general seed " + std::to_string(seed), random_recipe(seed, false));
  }
}

/// One of the mixed recipes with a continuous mosaic, on one panel of several tiles.
Recipe continuous_recipe(unsigned seed) {
  Recipe recipe = random_recipe(seed, seed % 2 == 0);
  Shot& shot = recipe.shot;
  shot.diffuse.reset();
  if (shot.crystal.shape == Shape::square) shot.crystal.shape = Shape::gauss;
  shot.crystal.ncells = {5, 6, 4};
  shot.crystal.scale = shot.detector.solid_angle == SolidAngle::inverse_square ? 1e-2 : 1e4;
  shot.crystal.ncells_prefactor = true;
  shot.crystal.d_min.reset();
  shot.beam.divergence_mrad = {2, 1};
  shot.mosaic = {{0.3, 0.6, 0.4}, generated_blocks(6), true};
  if (seed % 3 == 0) shot.rotation = {{1, 2, 0.5}, 20, -1.5};
  shot.detector.pixel_size_mm = 0.3;
  shot.detector.panel_width = 37;
  shot.detector.panel_height = 19;
  shot.detector.panels.resize(1);
  shot.detector.oversample = seed % 4 == 1 ? 2 : 0;
  recipe.boxes.clear();
  recipe.observations.clear();
  recipe.request = {};
  return recipe;
}

/// Every spot of the plan at every subpixel, without tiles.
std::vector<double> sum_of_all_spots(const Recipe& recipe) {
  const Plan plan = make_plan(recipe.load(testing::shared_engine()), {});
  const SpotSections& sections = plan.settings.spots;
  const std::span spots(sections.spots.in(plan.crystal.bytes().data()),
                        (sections.moving_spots.offset - sections.spots.offset) / sizeof(Spot));
  std::vector<double> image;
  for (const Shoebox& pixel : recipe.pixels()) {
    double& sum = image.emplace_back();
    for (const Spot& spot : spots) {
      const auto& [height, centre_x, centre_y, xx, xy, yy] = spot.shape;
      for (int i = 0; i < spot.subpixels * spot.subpixels; ++i) {
        const auto [row, column] = std::div(i, spot.subpixels);
        const double x = pixel.fast + (column + 0.5) / spot.subpixels - centre_x;
        const double y = pixel.slow + (row + 0.5) / spot.subpixels - centre_y;
        const double squared_deviate = xx * x * x + 2 * xy * x * y + yy * y * y;
        if (squared_deviate < max_squared_spot_deviate) sum += spot.scale * height * std::exp(-squared_deviate / 2);
      }
    }
  }
  return image;
}

TEST_P(DiffractionCodelets, TheSpotPathSumsEverySpotOnPanelsAndInShoeboxes) {
  for (unsigned seed = 0; seed < 6; ++seed) {
    Recipe recipe = continuous_recipe(seed);
    if (seed % 2 == 1) recipe.boxes = {{0, 11, 2, 23, 15}, {0, 3, 9}, {0, 4, 9}, {0, 14, 0, 3, 19}};
    const std::vector<double> expected = sum_of_all_spots(recipe);
    ASSERT_GT(std::ranges::max(expected), 1e-3) << "seed " << seed;
    EXPECT_TRUE(agree(run_pixels(GetParam(), recipe), {{"image", expected}}, bound)) << "seed " << seed;
  }
}

/// Central differences. But a spot's tail is cut off, so a pixel may jump within the step: if its two sides differ by
/// more than the gentler one's whole slope, that one counts.
std::vector<double> slopes(const std::vector<double>& below, std::vector<double> at, const std::vector<double>& above,
                           double step) {
  for (std::size_t i = 0; i < at.size(); ++i) {
    const double before = (at[i] - below[i]) / step, after = (above[i] - at[i]) / step;
    const double gentler = std::abs(before) < std::abs(after) ? before : after;
    at[i] = std::abs(after - before) > std::abs(gentler) ? gentler : (before + after) / 2;
  }
  return at;
}

TEST_P(DiffractionCodelets, TheSpotPathsDerivativesAreThoseOfItsImage) {
  for (unsigned seed = 0; seed < (testing::is_full_run() ? 24 : 4); ++seed) {
    Recipe recipe = continuous_recipe(seed);
    recipe.shot.beam.sources.resize(std::min<std::size_t>(recipe.shot.beam.sources.size(), 2));
    recipe.scale_factors.clear();
    recipe.request.curvatures = true;
    const std::vector<Parameter> parameters = allowed_parameters(recipe);
    for (std::size_t p = seed % 2; p < parameters.size(); p += 2) {
      constexpr double step = 1e-7;  // So small that no spot here changes its subpixels or its steps.
      const Parameter parameter = parameters[p];
      recipe.request.parameters = {parameter};
      const auto moved = [&](double by) {
        Recipe other = recipe;
        if (parameter != Parameter::amplitude && parameter != Parameter::intensity) {
          shift(other.shot, parameter, std::array{by});
        } else {
          other.values.default_value += by;
          for (double& value : other.values.values) value += by;
        }
        return run_pixels(GetParam(), other);
      };
      if (parameter == Parameter::amplitude && (recipe.values.default_value == 0 || !recipe.values.heavy_atoms.empty()))
        continue;  // Neither a zero nor a sum with heavy atoms moves with the listed amplitudes.
      Datasets found = run_pixels(GetParam(), recipe), above = moved(step), below = moved(-step);
      const std::string first = "derivative/" + std::string(name_of(parameter));
      const auto expect_slope = [&](const std::string& name, const std::string& of) {
        const auto [low, high] = std::ranges::minmax(found[of]);
        const Floors rounding{{name, 1e-13 * std::max(high, -low) / step}};
        EXPECT_TRUE(
            agree({{name, found[name]}}, {{name, slopes(below[of], found[of], above[of], step)}}, 1e-5, rounding))
            << "seed " << seed;
      };
      expect_slope(first, "image");
      if (has_curvature(parameter)) expect_slope("curvature/" + std::string(name_of(parameter)), first);
    }
  }
}

TEST_P(DiffractionCodelets, TheSpotPathGivesTheLikelihoodsSlopesByScaleFactors) {
  Recipe recipe = continuous_recipe(2);
  recipe.scale_factors.assign(recipe.rows.indices.size() * recipe.shot.beam.channels(), 0.5);
  recipe.observe(1);
  const std::vector<double> gradient = run_pixels(GetParam(), recipe)["likelihood/scale_gradient"];
  const auto moved = [&](double step) {
    Recipe other = recipe;
    for (std::size_t i = 0; i < gradient.size(); ++i) other.scale_factors[i] += step * static_cast<double>(i % 3);
    return run_pixels(GetParam(), other)["likelihood/target"];
  };
  double slope = 0;
  for (std::size_t i = 0; i < gradient.size(); ++i) slope += gradient[i] * static_cast<double>(i % 3);
  EXPECT_NEAR(slope * 2e-5 / (moved(1e-5)[0] - moved(-1e-5)[0]), 1, 1e-6);
}

/// A band of 30 lines, which at many pixels crosses to another reflection or over the resolution limit.
Recipe crossing_recipe(Profile profile) {
  Recipe recipe = plain_recipe(11, 3);
  recipe.shot.detector.pixel_size_mm = 1.1;
  recipe.shot.beam.sources.clear();
  for (int i = 0; i < 30; ++i) recipe.shot.beam.sources.push_back({1.2 + 0.0012 * i, 1.0 + i % 7});
  recipe.shot.crystal.d_min = 4.6;
  recipe.shot.crystal.ncells = profile == Profile::gaussian ? Vec3{10, 11, 10} : Vec3{3, 5, 4};
  recipe.shot.mosaic = {{0.1, 0.2, 0.3}, generated_blocks(2)};
  if (profile == Profile::fringes) recipe.shot.crystal.shape = Shape::square;
  if (profile == Profile::halo) {
    recipe.shot.diffuse = {
        .gamma = {40, 30, 55}, .sigma = {0.4, 0.5, 0.3}, .operations = point_group("4"), .scale = 0.1};
  }
  recipe.request.mean_floor_photons = 1e-5;
  return recipe;
}

TEST_P(DiffractionCodelets, EveryProfileAndOutputMatchesTheReferenceWhereBandsCrossReflections) {
  for (const Profile profile : {Profile::gaussian, Profile::broad_gaussian, Profile::fringes, Profile::halo}) {
    const std::string name = "profile " + std::to_string(static_cast<int>(profile));
    Recipe recipe = crossing_recipe(profile);
    const Settings settings = make_plan(recipe.load(testing::shared_engine()), {}).settings;
    ASSERT_TRUE(settings.has_band_pass);
    ASSERT_EQ(settings.halo_peaks > 0 ? Profile::halo : settings.bragg_profile, profile);
    expect_reference(name + ", image", recipe);
    recipe.request.parameters = {Parameter::misset_y,          Parameter::cell_a,    Parameter::mosaic_x,
                                 Parameter::wavelength_offset, Parameter::amplitude, Parameter::panel_rot_fast};
    if (profile != Profile::fringes) recipe.request.parameters.push_back(Parameter::ncells_e);
    if (profile == Profile::halo) recipe.request.parameters.push_back(Parameter::diffuse_sigma_2);
    recipe.request.means = true;
    recipe.request.curvatures = true;
    recipe.observe(2);
    expect_reference(name + ", everything", recipe);
  }
}

TEST_P(DiffractionCodelets, TilesOfAWholeDetectorCoverEveryPixel) {
  for (const Shape shape : {Shape::gauss, Shape::square}) {
    Recipe recipe = plain_recipe(37, 5);
    recipe.shot.crystal.shape = shape;
    recipe.shot.crystal.ncells = {3, 3, 3};
    recipe.shot.detector.panels.push_back({.origin_mm = {-12, 3, -60}});
    expect_reference("tiles " + std::to_string(static_cast<int>(shape)), recipe);
  }
}

TEST_P(DiffractionCodelets, CrowdedSpotsMatchTheReferenceWhereSegmentsArePooled) {
  for (const int blocks : {2, 6, 18}) {
    Recipe recipe = plain_recipe(33, 3);
    recipe.shot.crystal.unit_cell = {290, 300, 310, 85, 95, 100};
    recipe.shot.crystal.ncells = {10, 11, 10};
    recipe.shot.crystal.d_min = 4.7;
    recipe.values.default_value = 100;
    recipe.shot.mosaic = {{0.3, 0.2, 0.3}, generated_blocks(blocks)};
    if (blocks == 6) recipe.shot.rotation = {.axis = {0, 1, 0}, .range_deg = 0.05, .steps = 3};
    recipe.shot.detector.oversample = blocks == 18 ? 1 : 2;
    recipe.shot.beam.sources.clear();
    for (int i = 0; i < 6; ++i) recipe.shot.beam.sources.push_back({1.2 + 0.0012 * i, 1.0 + i});
    if (blocks == 2) recipe.shot.detector.panels.push_back({.origin_mm = {-4, 1.5, -60}});  // It sees the table's rows.
    ASSERT_TRUE(make_plan(recipe.load(testing::shared_engine()), {}).settings.pools_segments) << blocks;
    expect_reference("pooled " + std::to_string(blocks), recipe);
  }
}

TEST_P(DiffractionCodelets, APinkBeamOnASpindleMatchesTheReferenceWhereBandsAreScreened) {
  Recipe recipe = plain_recipe(16, 2);
  recipe.shot.crystal.ncells = {40, 45, 35};
  recipe.shot.mosaic = {{0.05, 0.05, 0.05}, generated_blocks(4)};
  recipe.shot.rotation = {.axis = {0, 1, 0}, .range_deg = 20, .steps = 35};  // More angles than their mask has bits.
  recipe.shot.beam.sources.clear();
  for (int i = 0; i < 6; ++i) recipe.shot.beam.sources.push_back({1.1 + 0.04 * i});
  const Settings settings = make_plan(recipe.load(testing::shared_engine()), {}).settings;
  ASSERT_TRUE(settings.screens_bands && settings.bands > 2);
  expect_reference("screened bands", recipe);
  recipe.request.parameters = {Parameter::misset_x};
  expect_reference("screened bands with a derivative", recipe);
}

TEST_P(DiffractionCodelets, EveryTailOfAVectorAndALeafIsWritten) {
  for (const int width : {1, 2, 7, 8, 9, 31, 33}) {
    Recipe recipe = plain_recipe(width, 1);
    recipe.shot.crystal.ncells = {3, 3, 3};
    recipe.request.parameters = {Parameter::cell_a, Parameter::panel_z};
    recipe.observe(width);
    expect_reference("width " + std::to_string(width), recipe);
  }
}

TEST_P(DiffractionCodelets, GradientAloneNeedsNoImagesAndSpansChunks) {
  Recipe recipe = plain_recipe(90, 50);
  recipe.observe(1);
  recipe.request.parameters = {Parameter::misset_y, Parameter::panel_rot_fast};
  recipe.request.image = false;
  recipe.request.derivative_images = false;
  expect_reference("gradient alone", recipe);
}

TEST_P(DiffractionCodelets, EqualHaloesAreMergedOnlyWhereTheirDerivativesAreEqualToo) {
  Recipe recipe = plain_recipe(9, 5);
  recipe.shot.crystal.unit_cell = {27, 27, 30, 90, 90, 90};
  recipe.shot.diffuse = {
      .gamma = {40, 40, 55}, .sigma = {0.4, 0.4, 0.3}, .operations = point_group("422"), .stencil = 1};
  recipe.request.parameters = {Parameter::cell_a, Parameter::cell_gamma, Parameter::diffuse_gamma_1};
  recipe.request.curvatures = true;
  expect_reference("merged haloes", recipe);
}

TEST_P(DiffractionCodelets, FringesAreExactAtAndBesideAWholeIndex) {
  Recipe recipe = plain_recipe(3, 3);
  recipe.shot.crystal.shape = Shape::square;
  recipe.shot.detector.pixel_size_mm = 0.25;
  recipe.shot.detector.panels = {{.origin_mm = {-0.375, 0.375, -60}}, {.origin_mm = {-0.375 + 1e-7, 0.375, -60}}};
  recipe.rows.indices.push_back({0, 0, 0});
  recipe.values.values.push_back(500);
  recipe.request.parameters = {Parameter::panel_x, Parameter::cell_b};
  recipe.request.curvatures = true;
  expect_reference("direct beam", recipe);
}

TEST_P(DiffractionCodelets, KeyedSumsAddInLeafOrderHoweverLeavesAreGrouped) {
  constexpr std::size_t leaves = 2500;
  constexpr int room = 4;
  constexpr std::size_t keys = 6000;
  std::mt19937 generator(5);
  const auto number = [&] { return std::ldexp(generator() / 4294967296.0 - 0.5, static_cast<int>(generator() % 40)); };
  std::vector<std::vector<KeyedTerm>> terms(leaves);
  std::vector<double> gradient_before(keys);
  std::ranges::generate(gradient_before, number);
  std::vector<double> gradient = gradient_before;
  std::vector<double> hessian(keys / 2);
  for (std::vector<KeyedTerm>& leaf : terms) {
    const std::size_t first_key = generator() % (generator() % 2 == 0 ? 3 : keys / room);
    leaf.resize(generator() % (room + 1));
    for (std::size_t j = 0; j < leaf.size(); ++j) {
      const std::size_t key = first_key + j * keys / room;
      leaf[j] = {static_cast<int>(key), static_cast<int>(leaf.size()), number(), number()};
      gradient[key] += leaf[j].gradient;
      if (key < hessian.size()) hessian[key] += leaf[j].hessian;
    }
  }

  for (const std::size_t grain : {leaves, std::size_t{1100}, std::size_t{33}}) {
    std::vector<std::vector<KeyedTerm>> pieces;
    for (std::size_t first = 0; first < leaves; first += grain) {
      const std::size_t count = std::min(grain, leaves - first);
      std::vector<KeyedTerm>& piece = pieces.emplace_back(count * room, KeyedTerm{-7, 0, NAN, NAN});
      for (std::size_t i = 0; i < count; ++i) {
        for (std::size_t j = 0; j < terms[first + i].size(); ++j) piece[j * count + i] = terms[first + i][j];
      }
    }
    std::vector<double> found_gradient(gradient.size());
    std::vector<double> found_hessian(hessian.size());
    run_on<KeyedSums>(GetParam(), {room}, pieces, gradient_before, std::span<const double>(), found_gradient,
                      found_hessian);
    EXPECT_EQ(found_gradient, gradient) << "grain " << grain;
    EXPECT_EQ(found_hessian, hessian) << "grain " << grain;
  }
}

TEST_P(DiffractionCodelets, WeightsBecomeTheSlopeOfTheLikelihood) {
  const std::vector<double> weights{0, 1, -0.1, 1e-200, -3e90};
  std::vector<ObservedPixel> pixels(weights.size());
  run_on<Weights>(GetParam(), {}, weights, pixels);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    for (const double image : {0.0, -7.5, 1e6, 1e190}) EXPECT_EQ(likelihood_of(pixels[i], image, 0).slope, weights[i]);
  }
}

EWALD_ON_ALL_BACKENDS(DiffractionCodelets);

}  // namespace
}  // namespace ewald::diffraction
