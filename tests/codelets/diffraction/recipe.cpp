#include "tests/codelets/diffraction/recipe.hpp"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "tests/support/engines.hpp"

namespace ewald::diffraction {
namespace {

/// The same numbers with every standard library, which its distributions do not promise.
class SeededRandom {
 public:
  explicit SeededRandom(unsigned seed) : generator_(seed) {}
  double between(double low, double high) { return low + (high - low) * (generator_() / 4294967296.0); }
  int up_to(int most) { return static_cast<int>(generator_() % (most + 1)); }
  bool chance(double share) { return between(0, 1) < share; }
  Vec3 vector(double low, double high) { return {between(low, high), between(low, high), between(low, high)}; }

 private:
  std::mt19937 generator_;
};

void list_reflections(Recipe& recipe, SeededRandom& random, double share) {
  recipe.rows.indices.clear();
  recipe.values.values.clear();
  std::set<Miller> reached;
  for (int i = 0; i < 15 * 15 * 15; ++i) {
    const Miller index{i / 225 - 7, i / 15 % 15 - 7, i % 15 - 7};
    if (reached.contains(index) || index == Miller{} || !random.chance(share)) continue;
    for (const Mat3& operation : recipe.rows.operations) {
      const Vec3 image = operation * Vec3{1.0 * index[0], 1.0 * index[1], 1.0 * index[2]};
      for (const double sign : {1.0, recipe.rows.friedel ? -1.0 : 1.0}) {
        reached.insert(
            {static_cast<int>(sign * image.x), static_cast<int>(sign * image.y), static_cast<int>(sign * image.z)});
      }
    }
    recipe.rows.indices.push_back(index);
    recipe.values.values.push_back(recipe.values.are_intensities ? random.between(-2e3, 9e4) : random.between(5, 300));
  }
}

void mix_beam(Beam& beam, SeededRandom& random) {
  const double bandwidth = random.chance(0.3) ? 0.1 : 0.006;
  const bool diverges = random.chance(0.4);
  const int channels = random.chance(0.5) ? 1 : 2;
  beam.direction = Vec3{0, 0, -1} + random.vector(-0.03, 0.03);
  beam.sources.resize(1 + random.up_to(9));
  for (Source& source : beam.sources) {
    const auto pair = [&] {
      const Vec3 parts = random.vector(-6, 6);
      return std::complex(parts.x, parts.y);
    };
    source = {1.2 * (1 + random.between(0, bandwidth)),
              random.between(0.1, 5),
              {},
              random.up_to(channels - 1),
              pair(),
              {pair(), pair()}};
    if (diverges) source.direction = beam.direction + random.vector(-2e-3, 2e-3);
  }
  beam.polarization = random.chance(0.8);
  beam.polarization_fraction = random.between(-1, 1);
  beam.polarization_axis = Vec3{1, 0, 0} + random.vector(-0.4, 0.4);
  if (random.chance(0.5)) {
    beam.wavelength_offset = random.between(-0.05, 0.05);
    beam.wavelength_scale = random.between(0.95, 1.05);
  }
}

void mix_crystal(Shot& shot, SeededRandom& random, bool gaussian) {
  Crystal& crystal = shot.crystal;
  for (int i = 0; i < 6; ++i) crystal.unit_cell[i] = i < 3 ? random.between(22, 34) : random.between(80, 105);
  crystal.orientation = rotation_xyz(random.vector(-180, 180));
  crystal.misset_deg = random.vector(-2, 2);
  if (random.chance(0.3)) crystal.basis_change = from_rows({0.5, -0.5, 0}, {0.5, 0.5, 0}, {0, 0, 1});
  crystal.shape = static_cast<Shape>(random.up_to(gaussian ? 1 : 2));
  crystal.ncells = random.chance(0.5) ? random.vector(2, 6) : random.vector(9, 14);
  if (crystal.shape == Shape::square) crystal.ncells = rounded(crystal.ncells);
  if (crystal.shape == Shape::gauss && random.chance(0.5)) crystal.ncells_def = random.vector(-0.8, 0.8);
  crystal.ncells_prefactor = random.chance(0.7);
  crystal.sharpness = random.between(0.8, 1.2);
  if (!crystal.ncells_prefactor && crystal.shape != Shape::square) crystal.scale *= 1e5;
  if (random.chance(0.3)) crystal.d_min = random.between(3.4, 3.9);
  if (random.chance(0.6)) {
    shot.mosaic = {random.vector(0.05, 0.5), generated_blocks(2)};
    if (random.chance(0.5)) shot.mosaic->blocks.push_back({random.vector(-1, 1), random.between(-2, 2)});
  }
  if (random.chance(0.3)) shot.rotation = {random.vector(-1, 1), random.between(-90, 90), random.between(0, 6), 2};
}

void mix_detector(Recipe& recipe, SeededRandom& random) {
  Detector& detector = recipe.shot.detector;
  detector.pixel_size_mm = 0.9;
  detector.oversample = 1 + random.up_to(1);
  detector.solid_angle = static_cast<SolidAngle>(random.up_to(2));
  if (detector.solid_angle == SolidAngle::inverse_square) recipe.shot.crystal.scale *= 1e-6;
  if (random.chance(0.4)) {
    detector.sensor_thickness_mm = random.between(0.1, 1);
    detector.attenuation_length_mm = random.between(0.1, 2);
    detector.sensor_layers = 1 + random.up_to(1);
  }
  detector.panels.resize(1 + random.up_to(1));
  for (Panel& panel : detector.panels) {
    panel = {.origin_mm = Vec3{6, 12, -60} + random.vector(-3, 3),
             .slow_axis = {0, random.chance(0.5) ? 1.0 : -1.0, 0},
             .rotation_deg = random.vector(-8, 8),
             .shift_mm = random.vector(-1, 1)};
    if (random.chance(0.5)) panel.pivot_mm = Vec3{0, 0, -60} + random.vector(-5, 5);
  }
  if (random.chance(0.5)) return;
  const bool single = random.chance(0.5);
  for (int i = 0; i < (single ? 45 : 4); ++i) {
    const int width = single ? 1 : 3 + random.up_to(2);
    const int height = single ? 1 : 2 + random.up_to(2);
    recipe.boxes.push_back({random.up_to(static_cast<int>(detector.panels.size()) - 1),
                            random.up_to(detector.panel_width - width), random.up_to(detector.panel_height - height),
                            width, height});
  }
}

void mix_reflections(Recipe& recipe, SeededRandom& random, bool gaussian) {
  const bool has_phases = random.chance(gaussian ? 0.1 : 0.35);
  recipe.values.are_intensities = !has_phases && random.chance(0.3);
  recipe.values.default_value = random.chance(0.7) ? random.between(10, 100) : 0;
  const std::vector<std::string_view> groups = point_group_names();
  if (!has_phases) recipe.rows = {{}, point_group(groups[random.up_to(13)]), random.chance(0.5)};
  list_reflections(recipe, random, 0.8);
  const std::size_t rows = recipe.rows.indices.size();
  for (std::size_t row = 0; has_phases && row < rows; ++row) recipe.values.phases_deg.push_back(random.between(0, 360));
  for (int j = 0; has_phases && !gaussian && j < 2; ++j) {
    recipe.values.heavy_atoms.push_back({random.vector(0, 1), random.between(5, 40), random.between(0.5, 1)});
  }
  if (random.chance(0.5)) recipe.scale_factors.resize(rows * recipe.shot.beam.channels());
  for (double& factor : recipe.scale_factors) factor = random.chance(0.05) ? 0 : random.between(0.5, 1.5);

  if (gaussian || !random.chance(0.6)) return;
  Diffuse& diffuse = recipe.shot.diffuse.emplace();
  diffuse.gamma_in_cells = random.chance(0.4);
  diffuse.gamma = diffuse.gamma_in_cells ? random.vector(0.7, 2) : random.vector(20, 60);
  diffuse.sigma = random.vector(0.2, 0.6);
  if (random.chance(0.6)) diffuse.principal_axes = rotation_xyz(random.vector(-90, 90));
  if (random.chance(0.7) || recipe.rows.operations.size() > 6)
    diffuse.operations = point_group(groups[random.up_to(5)]);
  diffuse.stencil = has_phases || recipe.values.are_intensities ? 0 : random.up_to(2);
  diffuse.scale = recipe.shot.crystal.ncells_prefactor ? 0.01 : 1e-7;
  diffuse.bragg = random.chance(0.7);
  if (diffuse.stencil == 0) return;
  // The reference takes long over each halo.
  recipe.shot.beam.sources.resize(1);
  recipe.shot.beam.sources[0].channel = 0;
  recipe.scale_factors.resize(recipe.scale_factors.empty() ? 0 : rows);
  recipe.shot.detector.oversample = 1;
  recipe.shot.rotation.reset();
}

/// The nearest index of each box's first pixel, roughly, so that some steps match it and some do not.
void name_boxes(Recipe& recipe, Engine& engine) {
  const Shot shot = recipe.load(engine);
  for (Shoebox& box : recipe.boxes) {
    box.nominal_index = Miller{};
    explain(shot, box.panel, box.fast, box.slow, [&](const ExplainedStep& step) {
      const Vec3 index = rounded(step.index);
      box.nominal_index = {static_cast<int>(index.x), static_cast<int>(index.y), static_cast<int>(index.z)};
    });
  }
}

void split_columns(Datasets& datasets, const Array<double>& array, const std::vector<std::string>& names) {
  for (std::size_t i = 0; i < array.size(); ++i) datasets[names[i % names.size()]].push_back(array[i]);
}

}  // namespace

Shot Recipe::load(Engine& engine) const {
  Shot loaded = shot;
  loaded.structure_factors = StructureFactors(engine, rows, values).with_scale_factors(engine, scale_factors);
  if (!boxes.empty()) loaded.pixels = {engine, boxes};
  if (!observations.empty()) loaded.observations = {engine, observations, readout_sigma};
  return loaded;
}

std::vector<Shoebox> Recipe::pixels() const {
  std::vector<Shoebox> whole = boxes;
  for (int panel = 0; boxes.empty() && panel < std::ssize(shot.detector.panels); ++panel) {
    whole.push_back({panel, 0, 0, shot.detector.panel_width, shot.detector.panel_height});
  }
  std::vector<Shoebox> single;
  for (const Shoebox& box : whole) {
    for (int i = 0; i < box.n_fast * box.n_slow; ++i) {
      single.push_back({box.panel, box.fast + i % box.n_fast, box.slow + i / box.n_fast, 1, 1, box.nominal_index});
    }
  }
  return single;
}

void Recipe::observe(unsigned seed) {
  SeededRandom random(seed);
  observations.resize(pixels().size());
  for (Observation& pixel : observations) {
    pixel = {random.between(0, 40), random.between(5, 10), random.chance(0.9), 1 + random.up_to(2)};
  }
  request.scale_gradient = true;
  request.scale_hessian = true;
}

Recipe plain_recipe(int panel_width, int panel_height) {
  Recipe recipe;
  recipe.shot.beam.sources = {{.wavelength = 1.2}};
  recipe.shot.crystal = {.unit_cell = {24, 27, 30, 90, 90, 90},
                         .orientation = rotation_xyz({23, -41, 67}),
                         .ncells = {8, 9, 7},
                         .scale = 20};
  recipe.shot.detector = {.pixel_size_mm = 0.3,
                          .panel_width = panel_width,
                          .panel_height = panel_height,
                          .oversample = 1,
                          .panels = {{.origin_mm = {2, 14, -60}}}};
  SeededRandom random(0);
  list_reflections(recipe, random, 1);
  return recipe;
}

Recipe random_recipe(unsigned seed, bool gaussian) {
  SeededRandom random(2 * seed + (gaussian ? 1 : 0));
  Recipe recipe = plain_recipe(9, 5);
  mix_beam(recipe.shot.beam, random);
  mix_crystal(recipe.shot, random, gaussian);
  mix_detector(recipe, random);
  mix_reflections(recipe, random, gaussian);
  if (random.chance(0.6)) name_boxes(recipe, testing::shared_engine());

  const std::vector<Parameter> allowed = allowed_parameters(recipe);
  for (const Parameter parameter : allowed) {
    const bool is_rare = parameter >= Parameter::amplitude;
    if (random.chance(is_rare ? 0.5 : 0.12)) recipe.request.parameters.push_back(parameter);
  }
  recipe.request.curvatures = random.chance(0.5);
  recipe.request.means = random.chance(0.4);
  recipe.request.mean_floor_photons = 1e-5;
  recipe.request.solid_angle_polarization = random.chance(0.4);
  if (!recipe.values.are_intensities && random.chance(0.6)) recipe.observe(seed);
  return recipe;
}

std::vector<Parameter> allowed_parameters(const Recipe& recipe) {
  const Shot& shot = recipe.shot;
  std::vector<Parameter> allowed = all_parameters();
  std::erase_if(allowed, [&](Parameter p) {
    const auto in = [p](Parameter first, Parameter last) { return p >= first && p <= last; };
    using enum Parameter;
    return (in(ncells_a, ncells) && shot.crystal.shape == Shape::square) ||
           (in(ncells_d, ncells_f) && shot.crystal.shape != Shape::gauss) || (in(mosaic_x, mosaic) && !shot.mosaic) ||
           (p == amplitude && (recipe.values.are_intensities || (shot.diffuse && shot.diffuse->stencil > 0))) ||
           (p == intensity && !recipe.values.are_intensities) ||
           (in(anomalous_1, anomalous_2) && recipe.values.heavy_atoms.empty()) ||
           (in(diffuse_gamma_1, diffuse_sigma_3) && !shot.diffuse) ||
           (in(divergence_1, divergence) && shot.beam.divergence_mrad[0] == 0);
  });
  return allowed;
}

Datasets datasets_of(const Result& result, const Request& request) {
  Datasets datasets;
  std::vector<std::string> derivatives;
  std::vector<std::string> curvatures;
  for (const Parameter parameter : request.parameters) {
    derivatives.push_back("derivative/" + std::string(name_of(parameter)));
    if (has_curvature(parameter)) curvatures.push_back("curvature/" + std::string(name_of(parameter)));
  }
  split_columns(datasets, result.image, {"image"});
  split_columns(datasets, result.derivatives, derivatives);
  split_columns(datasets, result.curvatures, curvatures);
  split_columns(datasets, result.means, {"mean/wavelength", "mean/h", "mean/k", "mean/l"});
  split_columns(datasets, result.solid_angle_polarization, {"solid_angle_polarization"});
  if (!result.likelihood) return datasets;
  datasets["likelihood/target"] = {result.likelihood->target};
  for (std::size_t p = 0; p < derivatives.size(); ++p) {
    datasets["likelihood/" + derivatives[p]] = result.likelihood->derivatives.at(p);
  }
  split_columns(datasets, result.likelihood->scale_gradient, {"likelihood/scale_gradient"});
  split_columns(datasets, result.likelihood->scale_hessian, {"likelihood/scale_hessian"});
  return datasets;
}

::testing::AssertionResult agree(const Datasets& found, const Datasets& expected, double tolerance,
                                 const Floors& floors) {
  if (found.size() != expected.size()) {
    return ::testing::AssertionFailure() << found.size() << " datasets, not " << expected.size();
  }
  for (const auto& [name, values] : expected) {
    if (!found.contains(name) || found.at(name).size() != values.size()) {
      return ::testing::AssertionFailure() << name << " is missing or has another size";
    }
    double largest = 0;
    for (const double value : values) largest = std::max(largest, std::abs(value));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double error = std::abs(found.at(name)[i] - values[i]);
      if (!(error <= tolerance * largest + (floors.contains(name) ? floors.at(name) : 0))) {
        return ::testing::AssertionFailure() << name << "[" << i << "] is " << found.at(name)[i] << ", not "
                                             << values[i] << ": off by " << error / largest << " of the largest";
      }
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace ewald::diffraction
