// What must hold of the model, whichever path computes it.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "runtime/diffraction/plan.hpp"
#include "tests/codelets/diffraction/reference.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::diffraction {
namespace {

using testing::shared_engine;

Datasets simulate(const Recipe& recipe) {
  Engine& engine = shared_engine();
  return datasets_of(Simulator(engine).submit(recipe.load(engine), recipe.request).get(), recipe.request);
}

unsigned seeds(unsigned quick) { return testing::is_full_run() ? 10 * quick : quick; }

double largest_of(const std::vector<double>& values) {
  return std::abs(std::ranges::max(values, {}, [](double value) { return std::abs(value); }));
}

void move(Recipe& recipe, Parameter parameter, double by) {
  Shot& shot = recipe.shot;
  const std::string_view name = name_of(parameter);
  const auto of = [&](std::string_view x, std::string_view y, std::string_view z, std::string_view all = "") {
    return by * Vec3{name == x || name == all ? 1.0 : 0.0, name == y || name == all ? 1.0 : 0.0,
                     name == z || name == all ? 1.0 : 0.0};
  };
  const auto add = [](Vec3& value, Vec3 change) { value = value + change; };
  add(shot.crystal.misset_deg, of("misset_x", "misset_y", "misset_z"));
  const Vec3 edges = of("cell_a", "cell_b", "cell_c", "cell_abc") + of("cell_ab", "cell_ab", "");
  const Vec3 angles = of("cell_alpha", "cell_beta", "cell_gamma", "cell_angles");
  for (int i = 0; i < 6; ++i) shot.crystal.unit_cell[i] += i < 3 ? edges[i] : angles[i - 3];
  add(shot.crystal.ncells, of("ncells_a", "ncells_b", "ncells_c", "ncells"));
  add(shot.crystal.ncells_def, of("ncells_d", "ncells_e", "ncells_f"));
  if (shot.mosaic) add(shot.mosaic->spread_deg, of("mosaic_x", "mosaic_y", "mosaic_z", "mosaic"));
  for (Panel& panel : shot.detector.panels) {
    add(panel.shift_mm, of("panel_x", "panel_y", "panel_z"));
    add(panel.rotation_deg, of("panel_rot_normal", "panel_rot_fast", "panel_rot_slow"));
  }
  const Vec3 tilts = of("divergence_1", "divergence_2", "", "divergence");
  for (int i = 0; i < 2; ++i) shot.beam.divergence_mrad.at(i) += tilts[i];
  if (name == "wavelength_offset") shot.beam.wavelength_offset += by;
  if (name == "wavelength_scale") shot.beam.wavelength_scale += by;
  if (name == "amplitude" || name == "intensity") {
    for (double& value : recipe.values.values) value += by;
    recipe.values.default_value += by;
  }
  for (Source& source : shot.beam.sources) {
    if (!name.starts_with("anomalous")) break;
    source.anomalous =
        source.anomalous.value_or(0) + by * source.anomalous_directions.at(name.back() - '1').value_or(0);
  }
  if (shot.diffuse) {
    add(shot.diffuse->gamma, of("diffuse_gamma_1", "diffuse_gamma_2", "diffuse_gamma_3"));
    add(shot.diffuse->sigma, of("diffuse_sigma_1", "diffuse_sigma_2", "diffuse_sigma_3"));
  }
}

TEST(DiffractionProperties, EachDerivativeMatchesFiniteDifferencesOfTheImage) {
  std::map<Parameter, int> checked;
  for (unsigned seed = 100; seed < 100 + seeds(14); ++seed) {
    Recipe recipe = random_recipe(seed, seed % 3 == 0);
    for (Shoebox& box : recipe.boxes) box.nominal_index.reset();
    recipe.observations.clear();
    recipe.values.default_value += 1;
    if (seed % 2 == 0 && recipe.shot.crystal.shape != Shape::square) recipe.shot.beam.divergence_mrad = {2, 1};
    recipe.request = {.parameters = allowed_parameters(recipe), .curvatures = true};
    // With heavy atoms, the derivative is by the total amplitude, which is no input.
    if (!recipe.values.heavy_atoms.empty()) std::erase(recipe.request.parameters, Parameter::amplitude);
    const Datasets found = simulate(recipe);
    for (const Parameter parameter : recipe.request.parameters) {
      const std::string name(name_of(parameter));
      const double step = name.starts_with("wavelength")               ? 1e-6
                          : name == "amplitude" || name == "intensity" ? 0.1
                                                                       : 1e-5;
      const auto moved = [&](double by) {
        Recipe other = recipe;
        other.request.parameters = {parameter};
        other.request.curvatures = false;
        move(other, parameter, by);
        return simulate(other);
      };
      const Datasets above = moved(step);
      const Datasets below = moved(-step);
      const auto expect_slope = [&](const std::string& of, const std::string& slope) {
        // The kernel's exponential is good to 1e-12, and the difference divides that by the step.
        const double allowed = 1e-6 * largest_of(found.at(slope)) + 3e-12 * largest_of(found.at(of)) / step;
        int misses = 0;
        for (std::size_t i = 0; i < found.at(of).size(); ++i) {
          misses += std::abs((above.at(of)[i] - below.at(of)[i]) / (2 * step) - found.at(slope)[i]) <= allowed ? 0 : 1;
        }
        // The image jumps where a step changes its nearest reflection, and a difference may straddle that.
        EXPECT_LE(misses, 2) << slope << " with seed " << seed;
      };
      expect_slope("image", "derivative/" + name);
      if (has_curvature(parameter)) expect_slope("derivative/" + name, "curvature/" + name);
      checked[parameter] += largest_of(found.at("derivative/" + name)) > 0 ? 1 : 0;
    }
  }
  for (const Parameter parameter : all_parameters()) EXPECT_GT(checked[parameter], 0) << name_of(parameter);
}

/// The first `count` numbers, and some that are known to be hard.
std::vector<unsigned> draws(unsigned count, std::vector<unsigned> hard) {
  for (unsigned draw = 0; draw < count; ++draw) hard.push_back(draw);
  return hard;
}

TEST(DiffractionProperties, TheBandPathMatchesTheGeneralOneForEveryParameter) {
  EXPECT_EQ(std::ranges::count_if(all_parameters(), has_curvature), max_curvatures);
  for (const unsigned draw : draws(seeds(60), {868, 1309})) {  // Their likelihoods cancel to a thousandth.
    const bool is_gaussian = draw % 3 != 0;
    const unsigned seed = 200 + (is_gaussian ? draw - draw / 3 - 1 : draw / 3);
    Recipe recipe = random_recipe(seed, is_gaussian);
    recipe.request.parameters = allowed_parameters(recipe);
    recipe.request.curvatures = is_gaussian && seed % 2 == 0;
    const Settings settings = make_plan(recipe.load(shared_engine()), recipe.request).settings;
    ASSERT_TRUE(settings.has_band_pass && (settings.passes == 1 || settings.has_band_curvatures))
        << "a derivative left the fast path";
    // A nominal index that a box barely sees gives only terms near exp(−70), which either path may leave out.
    for (Shoebox& box : recipe.boxes) {
      if (recipe.shot.crystal.ncells.x > 6) box.nominal_index.reset();
    }
    const Datasets fast = simulate(recipe);
    recipe.request.general_path_only = true;
    EXPECT_TRUE(agree(fast, simulate(recipe), 1e-9)) << "draw " << draw;
  }
}

TEST(DiffractionProperties, HeavyAtomsTakeTheBandPathWithEveryShapeAndOutput) {
  std::set<Shape> shapes;
  for (unsigned seed = 0, found = 0; found < seeds(12); ++seed) {
    Recipe recipe = random_recipe(seed, false);
    if (recipe.values.heavy_atoms.empty()) continue;
    if (++found % 2 == 0) recipe.shot.diffuse.reset();
    recipe.shot.crystal.ncells = {4, 6, 5};  // So that the few pixels see more than terms near exp(−70).
    if (recipe.shot.diffuse) recipe.shot.diffuse->bragg = true;  // Haloes alone can have a derivative of exactly 0.
    if (found % 3 == 0) recipe.values.heavy_atoms[1].b_factor = recipe.values.heavy_atoms[0].b_factor;
    for (Shoebox& box : recipe.boxes) box.nominal_index.reset();
    recipe.request.parameters = allowed_parameters(recipe);
    recipe.request.curvatures = found % 4 == 0;
    shapes.insert(recipe.shot.crystal.shape);
    ASSERT_GT(make_plan(recipe.load(shared_engine()), recipe.request).settings.combinations, 0);
    const Datasets fast = simulate(recipe);
    recipe.request.general_path_only = true;
    EXPECT_TRUE(agree(fast, simulate(recipe), 1e-9)) << "seed " << seed;
  }
  EXPECT_EQ(shapes.size(), 3);
}

TEST(DiffractionProperties, AnImageWithHeavyAtomsLosesNothingWithItsDarkOrientations) {
  for (unsigned seed = 0, found = 0; found < seeds(8); ++seed) {
    Recipe recipe = random_recipe(seed, false);
    if (recipe.values.heavy_atoms.empty() || recipe.shot.crystal.shape == Shape::square) continue;
    ++found;
    recipe.shot.diffuse.reset();
    recipe.boxes.clear();
    recipe.observations.clear();
    recipe.request = {};
    recipe.shot.crystal.ncells = {20, 24, 22};
    recipe.shot.mosaic = {{1, 2, 1}, generated_blocks(found % 2 == 0 ? 70 : 6)};  // More than their mask has bits.
    const Datasets fast = simulate(recipe);
    recipe.request.general_path_only = true;
    EXPECT_TRUE(agree(fast, simulate(recipe), 1e-9)) << "seed " << seed;
  }
}

TEST(DiffractionProperties, ScreeningAndTheLoweredCutLoseNothingOnLargerDetectors) {
  int lowered = 0;
  for (unsigned seed = 300; seed < 300 + seeds(30); ++seed) {
    Recipe recipe = random_recipe(seed, true);
    recipe.boxes.clear();
    recipe.observations.clear();
    recipe.request = {};
    recipe.shot.detector.panel_width = 48;
    recipe.shot.detector.panel_height = 40;
    recipe.shot.detector.pixel_size_mm = 0.25;
    recipe.shot.crystal.ncells = (1 + seed % 5) * recipe.shot.crystal.ncells;
    lowered += make_plan(recipe.load(shared_engine()), {}).settings.cut < widest_cut ? 1 : 0;
    const Datasets fast = simulate(recipe);
    recipe.request.general_path_only = true;
    EXPECT_TRUE(agree(fast, simulate(recipe), 1.1e-10)) << "seed " << seed;
  }
  EXPECT_GT(lowered, 15);
}

TEST(DiffractionProperties, ScreeningHoldsFarFromUsualExperiments) {
  using Change = void (*)(Shot&);
  const std::vector<Change> extremes{[](Shot& s) {
                                       s.mosaic = {{3, 0.01, 20}, generated_blocks(18)};
                                     },
                                     [](Shot& s) {
                                       s.rotation = {.axis = {0, 1, 0}, .range_deg = 40, .steps = 5};
                                     },
                                     [](Shot& s) {
                                       s.crystal.ncells = {s.crystal.ncells.x * 40, 1.5, s.crystal.ncells.z};
                                     },
                                     [](Shot& s) { s.crystal.sharpness = 0.01; },
                                     [](Shot& s) { s.crystal.unit_cell[2] = 900; },
                                     [](Shot& s) { s.detector.pixel_size_mm = 4; },
                                     [](Shot& s) {
                                       s.detector.panels = {{.origin_mm = {-5, 4, -0.2}}};
                                     },
                                     [](Shot& s) {
                                       s.detector.panels = {{.origin_mm = {-5, 4, 40}}};
                                     },
                                     [](Shot& s) { s.detector.panels[0].rotation_deg.y = 55; },
                                     [](Shot& s) {
                                       s.detector.sensor_thickness_mm = s.detector.attenuation_length_mm = 8;
                                       s.detector.sensor_layers = 5;
                                     },
                                     [](Shot& s) {
                                       for (int i = 0; i < 12; ++i)
                                         s.beam.sources.push_back({.wavelength = 0.6 + 0.11 * i});
                                     },
                                     [](Shot& s) {
                                       for (int i = 0; i < 12; ++i)
                                         s.beam.sources.push_back({1.2, 1, Vec3{0.002 * i * i, 0.01 * i, -1}});
                                     }};
  for (unsigned seed = 0; seed < seeds(48); ++seed) {
    Recipe recipe = random_recipe(500 + seed, true);
    recipe.boxes.clear();
    recipe.observations.clear();
    recipe.values.default_value = 50;
    recipe.shot.crystal.d_min.reset();
    recipe.shot.crystal.ncells_def = {};
    recipe.shot.crystal.ncells = 2 * recipe.shot.crystal.ncells;
    recipe.shot.detector.panel_width = 37;
    recipe.shot.detector.panel_height = 28;
    recipe.shot.detector.pixel_size_mm = 0.3;
    extremes[seed % extremes.size()](recipe.shot);
    if (seed >= extremes.size()) extremes[seed / extremes.size() % extremes.size()](recipe.shot);
    recipe.request = {};
    if (seed / 12 % 4 == 1) recipe.request.parameters = {Parameter::wavelength_offset, Parameter::panel_rot_slow};
    const Datasets fast = simulate(recipe);
    recipe.request.general_path_only = true;
    EXPECT_TRUE(agree(fast, simulate(recipe), 2e-10)) << "seed " << seed;
  }
}

/// Every size is drawn over decades, and the beam and the panels point anywhere.
Recipe wild_recipe(unsigned seed) {
  std::mt19937 generator(seed);
  const auto between = [&](double low, double high) { return low + (high - low) * (generator() / 4294967296.0); };
  const auto decades = [&](double low, double high) { return low * std::pow(high / low, between(0, 1)); };
  const auto anywhere = [&] { return Vec3{between(-1, 1), between(-1, 1), between(-1, 1)}; };
  Recipe recipe = random_recipe(seed, true);
  recipe.boxes.clear();
  recipe.observations.clear();
  recipe.request = {};
  recipe.values.default_value = 50;

  Shot& shot = recipe.shot;
  shot.beam.direction = unit(anywhere());
  const double wavelength = decades(0.3, 6);
  const double bandwidth = decades(1e-5, 0.5);
  const double divergence = seed % 2 == 0 ? decades(1e-6, 0.3) : 0;
  for (Source& source : shot.beam.sources) {
    source.wavelength = wavelength * (1 + between(0, bandwidth));
    source.weight = decades(1e-6, 1);
    source.direction = shot.beam.direction + divergence * anywhere();
  }
  for (int i = 0; i < 3; ++i) shot.crystal.unit_cell[i] = decades(4, 1000);
  shot.crystal.ncells = decades(1, 100) * Vec3{decades(0.2, 5), decades(0.2, 5), decades(0.2, 5)};
  shot.crystal.ncells_def = {};
  shot.crystal.d_min.reset();
  if (shot.mosaic) shot.mosaic->spread_deg = {decades(1e-3, 5), decades(1e-3, 5), decades(1e-3, 5)};
  Detector& detector = shot.detector;
  detector.panel_width = 41;
  detector.panel_height = 26;
  detector.pixel_size_mm = decades(0.005, 2);
  if (detector.sensor_thickness_mm > 0) detector.sensor_thickness_mm = decades(0.01, 20);
  for (Panel& panel : detector.panels) {
    const Mat3 axes = rotation_xyz(180 * anywhere());
    panel = {.origin_mm = decades(2, 2000) * anywhere(), .fast_axis = axes.row[0], .slow_axis = axes.row[1]};
  }
  return recipe;
}

TEST(DiffractionProperties, TheFastPathHoldsOverDecadesOfEverySize) {
  unsigned compared = 0;
  for (unsigned seed = 0; seed < seeds(80); ++seed) {
    Recipe recipe = wild_recipe(seed);
    // Either path may leave out a term below exp(−70), so a detector that sees little else proves nothing.
    Recipe flat = recipe;
    flat.shot.crystal.sharpness = 1e-12;
    if (largest_of(simulate(recipe)["image"]) < 1e-15 * largest_of(simulate(flat)["image"])) continue;
    ++compared;
    if (seed % 4 < 2) {
      using enum Parameter;
      recipe.request.parameters = {misset_y, cell_beta, ncells_a, wavelength_offset, panel_z, panel_rot_fast};
      if (recipe.shot.mosaic) recipe.request.parameters.push_back(mosaic);
    }
    const Datasets fast = simulate(recipe);
    recipe.request.general_path_only = true;
    EXPECT_TRUE(agree(fast, simulate(recipe), 1e-9)) << "seed " << seed;
  }
  EXPECT_GT(compared, seeds(80) / 2);
}

TEST(DiffractionProperties, FringesAndHaloesHoldOverDecadesOfEverySize) {
  for (unsigned seed = 0; seed < seeds(24); ++seed) {
    using enum Parameter;
    Recipe recipe = wild_recipe(seed);
    recipe.shot.detector.panel_height = 3;
    recipe.request.parameters = {misset_y, cell_beta, wavelength_offset, panel_z};
    Crystal& crystal = recipe.shot.crystal;
    if (seed % 4 < 2) {
      crystal.shape = Shape::square;
      // On either path, the rounding of H moves a fringe by 1e-9 once H times the number of cells passes 1e5.
      const double index =
          2 * *std::max_element(&crystal.unit_cell[0], &crystal.unit_cell[3]) / recipe.shot.beam.sources[0].wavelength;
      const auto cells = [&](double drawn, double fewest) {
        return std::max(std::round(std::min(drawn, 3e4 / index)), fewest);
      };
      crystal.ncells = {cells(crystal.ncells.x, 1), cells(crystal.ncells.y, 2), cells(crystal.ncells.z, 2)};
    } else {
      recipe.shot.diffuse = {.gamma = std::pow(10.0, seed % 5) * Vec3{3, 5, 2},
                             .sigma = {0.2, 0.1, 0.3},
                             .operations = point_group("4"),
                             .bragg = false};
      recipe.request.parameters.push_back(diffuse_gamma_2);
    }
    const Datasets fast = simulate(recipe);
    recipe.request.general_path_only = true;
    EXPECT_TRUE(agree(fast, simulate(recipe), 1e-9)) << "seed " << seed;
  }
}

/// A detector of 1600 pixels that spans a small part of one cell, around the listed pixel of plain_recipe's.
Recipe close_up(double fast, double slow, double pixel_size) {
  Recipe recipe = plain_recipe(40, 40);
  Detector& detector = recipe.shot.detector;
  detector.panels[0].origin_mm =
      detector.panels[0].origin_mm + Vec3{0.3 * fast - 20 * pixel_size, 20 * pixel_size - 0.3 * slow, 0};
  detector.pixel_size_mm = pixel_size;
  detector.oversample = 2;
  recipe.shot.beam.sources = {{.wavelength = 1.2}, {.wavelength = 1.2001}, {.wavelength = 1.2003}};
  return recipe;
}

TEST(DiffractionProperties, ADetectorThatSeesNoStrongSpotKeepsItsFaintTails) {
  Recipe survey = plain_recipe(40, 40);
  survey.shot.crystal.ncells = {11, 11, 11};
  const std::vector<double> wide = reference(survey)["image"];
  int tried = 0;
  for (const double faintness : {1e-8, 1e-12, 1e-16, 1e-19}) {
    const double wanted = faintness * largest_of(wide);
    const auto pixel =
        std::ranges::min_element(wide, {}, [&](double v) { return std::abs(std::log(v / wanted + 1e-99)); }) -
        wide.begin();
    const auto line = pixel / 40;
    Recipe recipe = close_up(pixel % 40 + 0.5, line + 0.5, 0.004);
    recipe.shot.crystal = survey.shot.crystal;
    const Datasets expected = reference(recipe);
    tried += largest_of(expected.at("image")) < 1e3 * wanted ? 1 : 0;
    EXPECT_TRUE(agree(simulate(recipe), expected, 1e-9)) << "at " << faintness << " of the strongest spot";
  }
  EXPECT_EQ(tried, 4);
}

TEST(DiffractionProperties, AWeakReflectionIsKeptBesideTheTailOfAVeryStrongOne) {
  Recipe recipe = plain_recipe(40, 40);
  for (std::size_t row = 0; row < recipe.values.values.size(); ++row)
    recipe.values.values[row] = row % 7 == 0 ? 1e5 : 1;
  recipe.shot.crystal.ncells = {14, 14, 14};
  EXPECT_TRUE(agree(simulate(recipe), reference(recipe), 1e-9));
}

TEST(DiffractionProperties, VerySharpPeaksAreNotSteppedOver) {
  for (const double cells : {300.0, 5000.0}) {
    // The reflection (0, 0, 10) of a cubic crystal, turned to its Bragg angle at the middle wavelength.
    Recipe recipe = plain_recipe(40, 40);
    const double bragg = std::asin(10 * 1.2 / (2 * 50));
    const double pixel = 8 / cells;  // Several peak widths, so that most pixel centres are far from it.
    recipe.shot.crystal = {.unit_cell = {50, 50, 50, 90, 90, 90},
                           .orientation = rotation({0, pi / 2 - bragg, 0}),
                           .ncells = {cells, cells, cells}};
    recipe.values.default_value = 100;
    recipe.shot.mosaic = {(3 / cells) * Vec3{1, 1, 1}, generated_blocks(4)};
    recipe.shot.beam.sources.clear();
    for (int s = -10; s <= 10; s += 2) recipe.shot.beam.sources.push_back({.wavelength = 1.2 * (1 + 0.06 * s / cells)});
    recipe.shot.detector.pixel_size_mm = pixel;
    recipe.shot.detector.oversample = 2;
    recipe.shot.detector.panels[0].origin_mm = {60 * std::tan(2 * bragg) - 20.1 * pixel, 20.2 * pixel, -60};
    const Datasets expected = reference(recipe);
    const std::vector<double>& image = expected.at("image");
    ASSERT_GT(largest_of(image), 1e-9 * std::pow(cells, 4) * 1e-3) << "the peak is not on the detector";
    ASSERT_LT(std::ranges::count_if(image, [&](double v) { return v > 1e-9 * largest_of(image); }), 30);
    EXPECT_TRUE(agree(simulate(recipe), expected, 1e-9)) << cells << " cells";
  }
}

TEST(DiffractionProperties, SpectraOfSeveralDirectionsMatchTheReference) {
  Recipe recipe = plain_recipe(12, 12);
  recipe.shot.beam.sources.clear();
  for (int s = 0; s < 27; ++s) {
    recipe.shot.beam.sources.push_back({.wavelength = 1.2 + 2e-4 * s, .direction = Vec3{1e-3 * (s % 3), 0, -1}});
  }
  recipe.request.parameters = {Parameter::wavelength_scale, Parameter::panel_y};
  EXPECT_EQ(make_plan(recipe.load(shared_engine()), recipe.request).settings.bands, 3);
  EXPECT_TRUE(agree(simulate(recipe), reference(recipe), 1e-9));
}

TEST(DiffractionProperties, ExplainedStepsMultiplyOutAndSumToThePixel) {
  for (unsigned seed = 400; seed < 410; ++seed) {
    const Recipe recipe = random_recipe(seed, false);
    const std::vector<double> image = simulate(recipe)["image"];
    const std::size_t brightest = std::ranges::max_element(image) - image.begin();
    const Shoebox pixel = recipe.pixels()[brightest];
    double sum = 0;
    explain(recipe.load(shared_engine()), pixel.panel, pixel.fast, pixel.slow, [&](const ExplainedStep& s) {
      sum += s.normalisation * s.weight * s.polarization * s.solid_angle * s.absorbed * s.scale_factor *
             (s.squared_amplitude * s.lattice + s.diffuse);
    });
    EXPECT_NEAR(sum, image[brightest], 1e-10 * largest_of(image)) << "seed " << seed;
  }
}

TEST(DiffractionModel, PointGroupsHaveTheirOrdersAndKeepTheirLattices) {
  const std::map<std::string_view, std::size_t> orders{{"1", 1}, {"112", 2},  {"121", 2}, {"211", 2}, {"222", 4},
                                                       {"4", 4}, {"422", 8},  {"3", 3},   {"321", 6}, {"312", 6},
                                                       {"6", 6}, {"622", 12}, {"23", 12}, {"432", 24}};
  for (const auto& [name, order] : orders) {
    EXPECT_EQ(point_group(name).size(), order) << name;
    const double hexagonal = name[0] == '3' || name[0] == '6' ? 1 : 0;
    const auto resolution = [&](Vec3 h) { return dot(h, h) + hexagonal * h.x * h.y; };
    for (const Mat3& operation : point_group(name)) {
      EXPECT_EQ(resolution(operation * Vec3{2, 3, 7}), resolution({2, 3, 7})) << name;
      EXPECT_EQ(determinant(operation), 1) << name;
    }
  }
  EXPECT_THROW(point_group("5"), InputError);
}

TEST(DiffractionModel, GeneratedBlocksAreQuantilesOfAUnitNormalInOppositePairs) {
  const std::vector<MosaicBlock> four = generated_blocks(4);
  EXPECT_NEAR(four[0].deviate, 0.318639363964375, 1e-14);  // The normal distribution's quantiles of 5/8 and 7/8.
  EXPECT_NEAR(four[2].deviate, 1.15034938037601, 1e-14);
  EXPECT_EQ(four[3].deviate, -four[2].deviate);
  const std::vector<MosaicBlock> many = generated_blocks(20000);
  const auto add_square = [](double sum, const MosaicBlock& block) { return sum + block.deviate * block.deviate; };
  EXPECT_NEAR(std::accumulate(many.begin(), many.end(), 0.0, add_square) / 20000, 1, 1e-3);
}

}  // namespace
}  // namespace ewald::diffraction
