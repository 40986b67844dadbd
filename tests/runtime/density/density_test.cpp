#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <set>

#include "codelets/core/error.hpp"
#include "runtime/density/tables.hpp"
#include "tests/runtime/density/direct_sum.hpp"
#include "tests/support/engines.hpp"

namespace ewald::density {
namespace {

using reference::direct_sum;
using reference::r_factor;
using ::testing::HasSubstr;
using testing::shared_engine;
using Factors = std::vector<std::complex<double>>;

struct Recipe {
  const char* group;
  model::UnitCell cell;
  double d_min;
  double lowest_b = 5, highest_b = 60;
  double spread = 30;  // Of the positions, in Å.
};

/// Every third atom is anisotropic.
Structure make_structure(const Recipe& recipe, int atoms = 12) {
  std::mt19937_64 random(atoms);
  const auto real = [&](double lo, double hi) { return lo + (hi - lo) * static_cast<double>(random() >> 11) / 0x1p53; };
  const auto vector = [&](double size) { return Vec3{real(-size, size), real(-size, size), real(-size, size)}; };
  Structure structure{recipe.cell, model::SpaceGroup::from_name(recipe.group, recipe.cell)};
  for (int i = 0; i < atoms; ++i) {
    const double b = i == 1 ? recipe.lowest_b : real(recipe.lowest_b, recipe.highest_b);
    Atom atom{std::array{6, 7, 8, 1, 16, 34, 26}[i % 7], vector(recipe.spread), real(0.3, 1), b};
    const Vec3 axis = vector(0.5);
    if (i % 3 == 2) atom.u = b / (8 * pi * pi) * Mat3{} + outer(axis, axis);
    structure.atoms.push_back(atom);
  }
  return structure;
}

StructureFactors compute(Engine& engine, const Structure& structure, const Settings& settings) {
  return Calculator(engine, structure.cell, structure.space_group, settings).compute(structure.atoms).get();
}

TEST(Density, MatchesTheDirectSumInEveryCrystalSystem) {
  const Recipe recipes[] = {
      {"P 1", {14, 17, 12, 70, 105, 115}, 1.5},
      {"P -1", {11, 12, 13, 40, 45, 60}, 1.5},
      {"C 1 2 1", {30, 4.8, 14, 90, 101, 90}, 1.8},
      {"P 1 1 21/b", {12, 15, 10, 90, 90, 97}, 1.2},
      {"P 21 21 21", {60, 55, 50, 90, 90, 90}, 3, 20, 40, 4},  // The atoms fill a corner of the cell.
      {"P 1 21 1", {50, 45, 40, 90, 110, 90}, 2.5, 20, 40, 3},
      {"I 41/a", {16, 16, 22, 90, 90, 90}, 0.8, 0, 8},
      {"R 3 2", {14, 14, 14, 75, 75, 75}, 2},
      {"H 3", {25, 25, 20, 90, 90, 120}, 2, 150, 200},  // All are wider than the grid needs.
      {"P 61 2 2", {18, 18, 30, 90, 90, 120}, 1.5, 2, 1500},
      {"F d -3 m", {20, 20, 20, 90, 90, 90}, 1},
      {"P 2 3", {70, 70, 70, 90, 90, 90}, 12}};
  for (const Recipe& recipe : recipes) {
    const Structure structure = make_structure(recipe);
    const StructureFactors factors = compute(shared_engine(), structure, {recipe.d_min});
    EXPECT_LT(r_factor(factors.plus.span(), direct_sum(structure, factors.hkl.span())), 5e-5) << recipe.group;
    EXPECT_NEAR(factors.f000 / direct_sum(structure, {{{0, 0, 0}}})[0].real(), 1, 5e-5) << recipe.group;
    EXPECT_TRUE(factors.minus.empty());
  }
}

TEST(Density, ListsEachReflectionOnceAndInOrder) {
  const Structure structure = make_structure({"P 43 21 2", {20, 20, 30, 90, 90, 90}}, 0);
  const StructureFactors factors = compute(shared_engine(), structure, {2});
  std::set<model::Miller> expected;
  for (int i = 0; i < 31 * 31 * 31; ++i) {
    const model::Miller hkl{i % 31 - 15, i / 31 % 31 - 15, i / 961 - 15};
    const int square = 9 * (hkl[0] * hkl[0] + hkl[1] * hkl[1]) + 4 * hkl[2] * hkl[2];  // 3600 / d²
    if (square == 0 || square > 900 || structure.space_group.is_absent(hkl)) continue;
    expected.insert(structure.space_group.reduce(hkl).hkl);
  }
  EXPECT_TRUE(std::ranges::equal(factors.hkl, expected));
  EXPECT_THAT(factors.plus.span(), ::testing::Each(std::complex<double>{}));
}

TEST(Density, PutsWideGaussiansOnCoarseGridsWithoutLosingTheOuterShell) {
  Engine& engine = testing::fresh_engine({.cpus = 1, .gpus = 0});
  const Structure structure = make_structure({"P 1", {15, 16, 17, 90, 90, 90}, 1, 5, 2000}, 30);
  const StructureFactors factors = compute(engine, structure, {1});
  EXPECT_GE(engine.take_statistics().codelets.at("density.fft_columns").cpu, 4);
  const Factors expected = direct_sum(structure, factors.hkl.span());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_LT(std::abs(factors.plus[i] - expected[i]), 5e-3 * std::abs(expected[i]) + 1e-3) << i;
  }
}

TEST(Density, AnomalousTermsPartTheFriedelMates) {
  constexpr double above_selenium_edge = 12700;
  const Structure structure = make_structure({"C 2 2 21", {20, 24, 16, 90, 90, 90}});
  const StructureFactors factors = compute(shared_engine(), structure, {1.6, above_selenium_edge});
  std::vector<model::Miller> opposite;
  for (const auto& [h, k, l] : factors.hkl) opposite.push_back({-h, -k, -l});
  const Factors plus = direct_sum(structure, factors.hkl.span(), above_selenium_edge);
  EXPECT_LT(r_factor(factors.plus.span(), plus), 5e-5);
  EXPECT_LT(r_factor(factors.minus.span(), direct_sum(structure, opposite, above_selenium_edge)), 5e-5);
  EXPECT_GT(r_factor(direct_sum(structure, factors.hkl.span()), plus), 0.05);
}

TEST(Density, TheSolventAroundOneAtomIsTheCellLessASphere) {
  const Structure structure{
      {28, 22, 24, 90, 90, 90}, model::SpaceGroup::from_name("C 2 2 2"), {{6, {3.1, 4.2, 5.3}, 1, 20}}};
  const StructureFactors dry = compute(shared_engine(), structure, {0.6});
  const StructureFactors wet = compute(shared_engine(), structure, {.d_min = 0.6, .solvent = BulkSolvent{0.3, 50}});
  const double radius = std::cbrt((28 * 22 * 24 - (wet.f000 - dry.f000) / 0.3) / 8 * 3 / (4 * pi));
  EXPECT_NEAR(radius, 1.7 + 1.1 - 0.9, 0.1);  // The grid's spacing is 0.2 Å.
  Factors solvent, expected;
  for (std::size_t i = 0; i < dry.hkl.size(); ++i) {
    const double s = length(inverse(structure.cell.axes()) * model::to_vector(dry.hkl[i]));
    const double x = 2 * pi * s * radius;
    const double sphere = 4 * pi * std::pow(radius, 3) * (std::sin(x) - x * std::cos(x)) / std::pow(x, 3);
    double atom = 0;
    for (const FormTerm& term : tabulated_form_factor(6)) atom += term.amplitude * std::exp(-(term.b + 20) * s * s / 4);
    solvent.push_back(wet.plus[i] - dry.plus[i]);
    expected.push_back(-0.3 * std::exp(-50 * s * s / 4) * sphere * dry.plus[i] / atom);
  }
  EXPECT_LT(r_factor(solvent, expected), 0.03);
}

TEST(Density, ShortenedFormFactorsKeepTheirValues) {
  const auto value = [](const FormFactor& terms, double x) {
    double sum = 0;
    for (const FormTerm& term : terms) sum += term.amplitude * std::exp(-term.b * x);
    return sum;
  };
  for (int element = 1; element <= heaviest_element; ++element) {
    for (const double d_min : {0.25, 1.0, 2.0, 3.3, 8.0, 1000.0}) {
      const FormFactor whole = tabulated_form_factor(element), fit = shortened(whole, d_min);
      for (int i = 0; i <= 101; ++i) {
        const double x = i / 404.0 / (d_min * d_min);
        ASSERT_NEAR(value(fit, x) / value(whole, x), 1, 1.6e-5) << element << " at " << d_min;
      }
    }
  }
  EXPECT_EQ(shortened(tabulated_form_factor(6), 3.3).size(), 2);
}

TEST(Density, TheDirectSummationIsExactAndServesSmallProblems) {
  const Structure structure = make_structure({"C 2 2 21", {20, 24, 16, 90, 90, 90}});
  const StructureFactors factors = compute(shared_engine(), structure, {2, 12700, {}, Summation::automatic});
  std::vector<model::Miller> opposite;
  for (const auto& [h, k, l] : factors.hkl) opposite.push_back({-h, -k, -l});
  EXPECT_LT(r_factor(factors.plus.span(), direct_sum(structure, factors.hkl.span(), 12700)), 1e-12);
  EXPECT_LT(r_factor(factors.minus.span(), direct_sum(structure, opposite, 12700)), 1e-12);
}

Factors random_weights(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Factors weights(count);
  for (std::complex<double>& weight : weights) {
    weight.real(static_cast<double>(random() % 201) / 100 - 1);
    weight.imag(static_cast<double>(random() % 201) / 100 - 1);
  }
  return weights;
}

/// Coordinates 0 to 2, then the occupancy and the B factor.
double component(const AtomGradient& gradient, int which) {
  return which < 3 ? gradient.position[which] : which == 3 ? gradient.occupancy : gradient.b_factor;
}

Atom moved(Atom atom, int which, double step) {
  if (which < 3) atom.position = atom.position + step * Mat3{}.row[which];
  if (which == 3) atom.occupancy += step;
  if (which == 4) atom.b_factor += step;
  if (which == 4 && atom.u) atom.u = *atom.u + step / b_per_u * Mat3{};
  return atom;
}

TEST(DensityBackward, MatchesFiniteDifferencesOfTheDirectSum) {
  const std::pair<Recipe, std::optional<double>> cases[] = {
      {{"P 1", {14, 17, 12, 70, 105, 115}, 2}, {}},
      {{"C 1 2 1", {30, 4.8, 14, 90, 101, 90}, 1.8}, 12700},
      {{"P 61 2 2", {18, 18, 30, 90, 90, 120}, 2.5, 2, 1500}, 9000},
      {{"H 3", {25, 25, 20, 90, 90, 120}, 2.5, 150, 200}, {}},
      {{"I 41/a", {9, 9, 12, 90, 90, 90}, 1, 0, 8}, {}}};
  for (const auto& [recipe, energy] : cases) {
    Structure structure = make_structure(recipe, 7);
    structure.atoms[4].occupancy = 0;
    auto make = [&structure, settings = Settings{recipe.d_min, energy}](Summation summation) mutable {
      settings.summation = summation;
      return Calculator(shared_engine(), structure.cell, structure.space_group, settings);
    };
    const Array<model::Miller> hkl = make(Summation::fft).hkl();
    std::vector<model::Miller> both(hkl.begin(), hkl.end());
    for (const auto& [h, k, l] : hkl) both.push_back({-h, -k, -l});
    const Factors weights = random_weights(both.size(), 1);
    const std::span<const std::complex<double>> by_plus(weights.data(), hkl.size());
    const std::span<const std::complex<double>> by_minus(weights.data() + hkl.size(), hkl.size());
    const auto direct = make(Summation::direct).backward(structure.atoms, by_plus, by_minus).get();
    const auto on_grids = make(Summation::fft).backward(structure.atoms, by_plus, by_minus).get();

    for (int which = 0; which < 5; ++which) {
      constexpr double step = 1e-4;
      std::vector<double> slopes;
      for (const Atom& atom : structure.atoms) {
        const auto factors = [&, at = energy](double by) {
          return direct_sum({structure.cell, structure.space_group, {moved(atom, which, by)}}, both, at);
        };
        const Factors above = factors(step), below = factors(-step);
        double& slope = slopes.emplace_back();
        for (std::size_t i = 0; i < both.size(); ++i)
          slope += (std::conj(weights[i]) * (above[i] - below[i])).real() / (2 * step);
      }
      const double largest = std::abs(std::ranges::max(slopes, {}, [](double slope) { return std::abs(slope); }));
      for (std::size_t i = 0; i < slopes.size(); ++i) {
        EXPECT_NEAR(component(direct[i], which), slopes[i], 1e-6 * largest) << recipe.group << ", " << which;
        EXPECT_NEAR(component(on_grids[i], which), slopes[i], 2e-4 * largest) << recipe.group << ", " << which;
      }
    }
  }
}

TEST(DensityBackward, GivesTheSameBitsForEveryPolicyAndWorkerCount) {
  const Structure structure = make_structure({"P 21 21 2", {20, 16, 24, 90, 90, 90}, 2, 5, 500}, 20);
  std::vector<double> first;
  testing::for_each_cpu_schedule([&](Engine& engine) {
    const Calculator calculator(engine, structure.cell, structure.space_group, {2.5});
    std::vector<double> found;
    for (const AtomGradient& gradient :
         calculator.backward(structure.atoms, random_weights(calculator.hkl().size(), 2)).get()) {
      for (int which = 0; which < 5; ++which) found.push_back(component(gradient, which));
    }
    if (first.empty()) first = found;
    EXPECT_EQ(found, first);
    EXPECT_THROW(calculator.backward(structure.atoms, Factors(3)).get(), InputError);
  });
}

TEST(Density, RefusesWhatItCannotCompute) {
  const auto expect = [](const char* message, const Settings& settings, void (*change)(Structure&)) {
    Structure structure = make_structure({"P 4", {20, 20, 30, 90, 90, 90}});
    change(structure);
    EXPECT_THAT([&] { compute(shared_engine(), structure, settings); },
                ::testing::ThrowsMessage<InputError>(HasSubstr(message)));
  };
  expect("d-min is 0,", {}, [](Structure&) {});
  expect("no reflection up to 40", {40}, [](Structure&) {});
  expect("the energy is 12.7", {2, 12.7}, [](Structure&) {});
  expect("but the limit is 2e+09", {1}, [](Structure& s) { s.cell = {900, 900, 900}; });
  expect("not tetragonal", {2}, [](Structure& s) { s.cell.b = 25; });
  expect("atom 3, counted from 0: its atomic number is 99", {2}, [](Structure& s) { s.atoms[3].atomic_number = 99; });
  expect("a coordinate is nan", {2}, [](Structure& s) { s.atoms[0].position.y = NAN; });
  expect("its B factor is -30", {2}, [](Structure& s) { s.atoms[0].b_factor = -30; });
  expect("a principal B factor", {2}, [](Structure& s) { s.atoms[0].u = -1.0 * Mat3{}; });
}

Factors everything(Engine& engine) {
  const StructureFactors factors =
      compute(engine, make_structure({"P 21 21 2", {30, 26, 34, 90, 90, 90}, 2, 5, 500}, 60), {2, 9000, BulkSolvent{}});
  return {factors.minus.begin(), factors.minus.end()};
}

TEST(DensityGraphs, GiveTheSameBitsForEveryPolicyAndWorkerCount) {
  const Factors on_default_workers = everything(shared_engine());
  Factors first;
  testing::for_each_cpu_schedule([&](Engine& engine) {
    const Factors factors = everything(engine);
    if (first.empty()) first = factors;
    EXPECT_TRUE(factors == first);
  });
  EXPECT_LT(r_factor(on_default_workers, first), 1e-5);
}

TEST(DensityGraphs, GiveTheSameBitsOnGpusWhenReproducible) {
  if (testing::gpu_count() == 0) GTEST_SKIP() << "there is no GPU";
  const Factors first = everything(testing::fresh_engine({.cpus = 0, .gpus = 1, .reproducible = true}));
  EXPECT_TRUE(everything(testing::fresh_engine({.cpus = 2, .sched = "eager", .grain = 1, .reproducible = true})) ==
              first);
}

}  // namespace
}  // namespace ewald::density
