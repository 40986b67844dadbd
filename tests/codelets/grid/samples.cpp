#include "tests/codelets/grid/samples.hpp"

#include <algorithm>
#include <cmath>
#include <random>

namespace ewald::grid {
namespace {

constexpr int atoms = 5;  // The last has no functions.

/// The standard's distributions differ between libraries, but its engines do not.
class SeededRandom {
 public:
  explicit SeededRandom(unsigned seed) : engine_(seed) {}
  double real(double lo, double hi) { return lo + (hi - lo) * static_cast<double>(engine_() >> 11) / 0x1p53; }
  int below(std::size_t count) { return static_cast<int>(engine_() % count); }
  std::vector<double> reals(std::size_t count) {
    std::vector<double> values(count);
    for (double& value : values) value = real(-1, 1);
    return values;
  }

 private:
  std::mt19937_64 engine_;
};

Level make_level(Cell cell, double step, const std::array<int, 3>& points) {
  Level level{points, points};
  const double skew = cell == Cell::skewed ? step : 0;
  level.dh = {
      {{step, 0.1 * skew, -0.2 * skew}, {0.45 * skew, 0.9 * step, 0.05 * skew}, {-0.3 * skew, 0.4 * skew, 1.1 * step}}};
  if (cell == Cell::acute) {  // Angles of 33.5, 33.5 and 60 degrees, as in an antiferromagnet's rhombohedral cell.
    level.dh = {{{step, 0, 0}, {0.5 * step, 0.866 * step, 0}, {0.834 * step, 0.481 * step, 0.27 * step}}};
  }
  const auto minor = [&](int i, int j) {
    const auto& m = level.dh;
    return m[(i + 1) % 3][(j + 1) % 3] * m[(i + 2) % 3][(j + 2) % 3] -
           m[(i + 1) % 3][(j + 2) % 3] * m[(i + 2) % 3][(j + 1) % 3];
  };
  const double volume = level.dh[0][0] * minor(0, 0) + level.dh[0][1] * minor(0, 1) + level.dh[0][2] * minor(0, 2);
  for (int i = 0; i < 9; ++i) level.dh_inv[i % 3][i / 3] = minor(i / 3, i % 3) / volume;
  return level;
}

BasisSet make_basis(SeededRandom& random, const std::vector<int>& lmin, const std::vector<int>& lmax, double exponent) {
  BasisSet basis{lmin, lmax};
  basis.maxpgf = 3;
  for (std::size_t set = 0; set < lmax.size(); ++set) {
    basis.npgf.push_back(2 + static_cast<int>(set % 2));
    basis.nsgf_set.push_back(2 + lmax[set]);
    basis.first_sgf.push_back(basis.nsgf);
    basis.nsgf += basis.nsgf_set.back();
    basis.maxco = std::max(basis.maxco, basis.maxpgf * (lmax[set] + 1) * (lmax[set] + 2) * (lmax[set] + 3) / 6);
    for (int i = 0; i < basis.maxpgf; ++i) basis.zet.push_back(exponent * random.real(0.2, 0.9));
  }
  basis.sphi = random.reals(std::size_t(basis.nsgf) * basis.maxco);
  for (double& value : basis.sphi) value = lmax[0] > 0 && random.below(2) == 0 ? 0 : value;
  return basis;
}

void add_blocks(SeededRandom& random, Sample& sample) {
  sample.block_offsets.resize((atoms - 1) * (atoms - 1) + 1);  // The last has no task.
  for (int i = 0; i < (atoms - 1) * (atoms - 1); ++i) {
    const int block = 7 * i % ((atoms - 1) * (atoms - 1));
    const auto functions = [&](int atom) { return sample.basis_sets[sample.kinds[atom]].nsgf; };
    sample.block_offsets[block] = static_cast<int>(sample.matrix_size) + random.below(3);
    sample.matrix_size = sample.block_offsets[block] + functions(block / (atoms - 1)) * functions(block % (atoms - 1));
  }
  sample.matrix_size += 2;
}

void add_task(SeededRandom& random, const Recipe& recipe, Sample& sample) {
  const bool first = sample.level.empty();
  const int level = std::array{0, 0, 1, 3}[random.below(first ? 1 : 4)];
  const int block = random.below((atoms - 1) * (atoms - 1));
  sample.level.push_back(level);
  sample.block.push_back(block);
  const auto pick = [&](int atom, std::vector<int>& atoms_of, std::vector<int>& sets, std::vector<int>& exponents) {
    const BasisSet& basis = sample.basis_sets[sample.kinds[atom]];
    atoms_of.push_back(atom);
    sets.push_back(recipe.highest_only ? 0 : random.below(basis.lmax.size()));
    exponents.push_back(random.below(basis.npgf[sets.back()]));
  };
  pick(block / (atoms - 1), sample.iatom, sample.iset, sample.ipgf);
  pick(block % (atoms - 1), sample.jatom, sample.jset, sample.jpgf);
  for (int axis = 0; axis < 3; ++axis) sample.rab.push_back(first ? 0 : random.real(-0.5, 0.5));
  const bool masked = recipe.distributed && random.below(3) > 0;
  sample.border_mask.push_back(masked ? (random.below(2) == 0 ? 1 << random.below(6) : 1 + random.below(63)) : 0);
  const double steps = masked ? 2 * recipe.steps : recipe.steps;
  const bool skipped = sample.level.size() % 13 == 0;
  sample.radius.push_back(sample.levels[level].dh[0][0] *
                          (skipped ? random.real(0, 0.4) : steps * (first ? 1 : random.real(0.5, 1))));
}

}  // namespace

Sample make_sample(const Recipe& recipe) {
  SeededRandom random(recipe.seed);
  Sample sample;
  sample.orthorhombic = recipe.cell == Cell::orthorhombic;
  sample.levels = {make_level(recipe.cell, 0.3, {27, 35, 22}), make_level(recipe.cell, 0.35, {5, 7, 3}),
                   make_level(recipe.cell, 0.5, {4, 4, 4}), make_level(recipe.cell, 0.4, {16, 9, 13})};
  if (recipe.distributed) {
    sample.levels[0].npts_global = {30, 35, 41};
    sample.levels[0].npts_local = {25, 26, 24};
    sample.levels[0].shift_local = {-12, 22, -12};
    sample.levels[0].border_width = {9, 10, 8};
    sample.levels[3].shift_local = {3, -2, 5};
    sample.levels[3].border_width = {2, 1, 3};
  }
  const double exponent = recipe.decay / std::pow(0.3 * recipe.steps, 2);
  const int l = recipe.lmax;
  sample.basis_sets = {make_basis(random, {0, 0, l / 2}, {l, 0, l / 2}, exponent),
                       make_basis(random, {l, 0}, {l, std::min(l, 1)}, exponent), BasisSet{}};
  if (recipe.tasks >= 10) sample.basis_sets[1].zet[3] = 0;  // By itself, such a task may have no derivatives.
  sample.kinds = {0, 1, 1, 0, 2};
  const double spread = recipe.distributed ? 0.6 : 12;
  for (int i = 0; i < 3 * atoms; ++i) sample.positions.push_back(random.real(-spread, spread));
  add_blocks(random, sample);
  for (int task = 0; task < recipe.tasks; ++task) {
    add_task(random, recipe, sample);
    const bool a_is_flat = sample.kinds[sample.iatom[task]] == 1 && sample.iset[task] == 1 && sample.ipgf[task] == 0;
    if (a_is_flat) sample.ipgf[task] = 1;  // Only b may have the exponent 0.
  }
  sample.pab = random.reals(sample.matrix_size);
  for (const Level& level : sample.levels) sample.potentials.push_back(random.reals(level.size()));
  return sample;
}

Sample repeated(Sample sample, int times) {
  const auto repeat = [&](auto&... columns) {
    const auto one = [&](auto& column) {
      const auto once = column;
      for (int i = 1; i < times; ++i) column.insert(column.end(), once.begin(), once.end());
    };
    (one(columns), ...);
  };
  repeat(sample.level, sample.block, sample.iatom, sample.iset, sample.ipgf, sample.jatom, sample.jset, sample.jpgf,
         sample.border_mask, sample.radius, sample.rab);
  return sample;
}

const std::vector<Recipe>& all_recipes() {
  static const std::vector<Recipe> recipes{
      {.name = "orthorhombic", .seed = 1},
      {.name = "skewed", .seed = 2, .cell = Cell::skewed},
      {.name = "without the flag", .seed = 3, .cell = Cell::right_angled_without_flag, .tasks = 15, .lmax = 1},
      {.name = "distributed", .seed = 4, .tasks = 30, .lmax = 1, .distributed = true},
      {.name = "distributed and skewed", .seed = 5, .cell = Cell::skewed, .tasks = 20, .lmax = 1, .distributed = true},
      {.name = "f shells", .seed = 6, .tasks = 20, .lmax = 3, .steps = 3},
      {.name = "h shells", .seed = 7, .tasks = 3, .lmax = 5, .steps = 2, .highest_only = true},
      {.name = "highest shells",
       .seed = 8,
       .cell = Cell::skewed,
       .tasks = 2,
       .lmax = 7,
       .steps = 2,
       .highest_only = true},
      {.name = "wide", .seed = 19, .tasks = 1, .lmax = 0, .steps = 33},
      {.name = "wide and skewed", .seed = 10, .cell = Cell::skewed, .tasks = 1, .lmax = 0, .steps = 33},
      {.name = "steep", .seed = 11, .cell = Cell::skewed, .tasks = 8, .lmax = 1, .steps = 9, .decay = 900},
      {.name = "sharp", .seed = 14, .tasks = 12, .lmax = 1, .steps = 6, .decay = 70},
      {.name = "wide and sharp", .seed = 19, .tasks = 1, .lmax = 0, .steps = 33, .decay = 800},
      {.name = "acute", .seed = 13, .cell = Cell::acute, .tasks = 12, .lmax = 2, .steps = 2.5},
      {.name = "crowded", .seed = 12, .tasks = 1500, .lmax = 0, .steps = 2}};
  return recipes;
}

::testing::AssertionResult is_close(std::span<const double> values, std::span<const double> expected,
                                    double tolerance) {
  if (values.size() != expected.size()) {
    return ::testing::AssertionFailure() << values.size() << " values, but " << expected.size() << " are expected";
  }
  double scale = 0;
  for (const double value : expected) scale = std::max(scale, std::abs(value));
  if (!(scale > 0)) return ::testing::AssertionFailure() << "every expected value is zero";
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i] - expected[i]) <= tolerance * scale) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << values[i] << ", not " << expected[i]
                                         << "; the largest is " << scale;
  }
  return ::testing::AssertionSuccess();
}

std::vector<double> joined(const Grids& grids) {
  std::vector<double> all;
  for (const std::vector<double>& grid : grids) all.insert(all.end(), grid.begin(), grid.end());
  return all;
}

}  // namespace ewald::grid
