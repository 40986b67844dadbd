// Indexing without a cell, on spots whose places come from the plain references.
#include "runtime/bragg/index/autoindex.hpp"

#include <gtest/gtest.h>

#include "runtime/bragg/index/sweep_lattice.hpp"
#include "runtime/bragg/symmetry/settings.hpp"
#include "tests/codelets/bragg/synthetic_sweep.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::bragg {
namespace {

using ewald::testing::shared_engine;

struct Lattice {
  std::string symbol, group;
  model::UnitCell cell;

  model::SpaceGroup space_group() const { return model::SpaceGroup::from_name(group); }
};

const std::vector<Lattice> all_lattices{{"aP", "P1", {31, 37, 46, 79, 84, 72}},
                                        {"mP", "P2", {34, 51, 42, 90, 103, 90}},
                                        {"mC", "C2", {83, 35, 47, 90, 112, 90}},
                                        {"oP", "P222", {35, 48, 61}},
                                        {"oC", "C222", {43, 92, 57}},
                                        {"oI", "I222", {46, 59, 83}},
                                        {"oF", "F222", {56, 79, 120}},
                                        {"tP", "P422", {58, 58, 33}},
                                        {"tI", "I422", {52, 52, 111}},
                                        {"hR", "H32", {83, 83, 68, 90, 90, 120}},
                                        {"hP", "P622", {41, 41, 98, 90, 90, 120}},
                                        {"cP", "P432", {55, 55, 55}},
                                        {"cI", "I432", {78, 78, 78}},
                                        {"cF", "F432", {96, 96, 96}}};

/// A full run takes them all, and any other every `step`-th, from the last backwards.
template <class T>
std::vector<T> cases_of(const std::vector<T>& all, std::size_t step) {
  if (ewald::testing::is_full_run()) return all;
  std::vector<T> some;
  for (std::size_t i = (all.size() - 1) % step; i < all.size(); i += step) some.push_back(all[i]);
  return some;
}

constexpr double pixel = 0.172, distance = 160;
const synthetic::Setup truth = synthetic::flat_setup(981, 1043, distance);

/// The detector that a header gives, with its beam centre off by pixels and its distance by a share.
std::shared_ptr<const model::Detector> header_with(Vec3 error) {
  const DetectorMove move{{}, {error.x * pixel, error.y * pixel, -error.z * distance}};
  return std::make_shared<const model::Detector>(move.apply(truth.detector));
}

void add_stray_spots(synthetic::Random& random, Pattern& pattern, std::size_t count) {
  std::uniform_real_distribution<double> share;
  for (std::size_t i = 0; i < count; ++i) {
    const int frame = static_cast<int>(share(random) * pattern.experiment.sweep.frames) + 1;
    pattern.spots.push_back(
        {981 * share(random), 1043 * share(random), frame - 0.5, 1000 * share(random), 0, frame, frame});
  }
  std::ranges::stable_sort(pattern.spots, {}, &Chain::z);
}

Pattern sweep_of(synthetic::Random& random, const Lattice& lattice, int frames, double step, double d_min) {
  Pattern sweep{
      synthetic::sweep_of(random, truth, lattice.cell, lattice.group, {{1, 0, 0}, {}, 1, frames, 0, step}, 0.05), {}};
  std::normal_distribution blur(0.0, 0.25);
  for (const SweepPassage& passage : synthetic::passages_by_search(sweep.experiment, d_min)) {
    if (passage.z <= 0 || passage.z >= frames) continue;
    const int frame = static_cast<int>(passage.z) + 1;
    sweep.spots.push_back({std::clamp(passage.x + blur(random), 0.0, 980.0),
                           std::clamp(passage.y + blur(random), 0.0, 1042.0), frame - 0.5,
                           std::exponential_distribution(1e-3)(random), 0, frame, frame});
  }
  sweep.experiment.crystal.reset();
  add_stray_spots(random, sweep, sweep.spots.size() / 10);
  return sweep;
}

std::vector<Pattern> stills_of(synthetic::Random& random, const Lattice& lattice, Vec3 error = {}) {
  std::vector<Pattern> stills(8, {{truth.beam, header_with(error)}, {}});
  for (Pattern& still : stills) {
    const model::Crystal crystal = synthetic::random_crystal(random, lattice.cell, lattice.group, {1000, 0.1});
    for (const Spot& spot : synthetic::spots_of(random, reference::predict(truth, crystal, 2.2)))
      still.spots.push_back({spot.x, spot.y, 0, spot.intensity});
    add_stray_spots(random, still, still.spots.size() / 10);
  }
  return stills;
}

void expect_lattice(const Autoindexing& found, const Lattice& lattice, double tolerance = 0.01) {
  ASSERT_FALSE(found.candidates.empty());
  EXPECT_EQ(found.candidates.back().lattice.symbol, lattice.symbol);
  EXPECT_LT(cell_mismatch(found.cell.value_or(KnownCell{}).cell, lattice.cell), tolerance);
  EXPECT_GT(found.indexed_spots, 0.85 * found.spots);
  EXPECT_EQ(found.verdict.grade(), model::Grade::good);
}

TEST(BravaisLattices, ComeBackFromAnyPrimitiveCell) {
  synthetic::Random random(1);
  for (const Lattice& lattice : all_lattices) {
    SCOPED_TRACE(lattice.symbol);
    Mat3 axes = lattice.space_group().to_primitive() * lattice.cell.axes();
    for (int trial = 0; trial < 12; ++trial) {
      const std::size_t row = random() % 3;
      axes.row[row] = axes.row[row] + (random() % 2 == 0 ? 1.0 : -1.0) * axes.row[(row + 1 + random() % 2) % 3];
      const std::vector<BravaisLattice> found = bravais_lattices(axes, 0.1);
      ASSERT_EQ(found[0].symbol, lattice.symbol);
      EXPECT_EQ(found.back().symbol, "aP");
      EXPECT_LT(cell_mismatch(model::UnitCell::of_axes(found[0].change * axes), lattice.cell), 1e-9);
      for (const BravaisLattice& each : found) {  // Its group's centring must give back the lattice.
        const Mat3 change = each.group.to_primitive() * each.change;
        EXPECT_NEAR(determinant(change), 1, 1e-9) << each.symbol;
        for (const Vec3& own : change.row) EXPECT_LT(length(own - rounded(own)), 1e-9) << each.symbol;
        EXPECT_NO_THROW(each.group.require_compatible(model::UnitCell::of_axes(each.change * axes)));
      }
    }
  }
}

TEST(Autoindex, FindsEveryLatticeInAWedge) {
  synthetic::Random random(2);
  for (const Lattice& lattice : cases_of(all_lattices, 4)) {
    SCOPED_TRACE(lattice.symbol);
    expect_lattice(autoindex(shared_engine(), std::array{sweep_of(random, lattice, 20, 0.25, 3)}), lattice);
  }
}

TEST(Autoindex, FindsEveryLatticeOnStills) {
  synthetic::Random random(3);
  for (const Lattice& lattice : cases_of(all_lattices, 6)) {
    SCOPED_TRACE(lattice.symbol);
    expect_lattice(autoindex(shared_engine(), stills_of(random, lattice)), lattice);
  }
}

TEST(Autoindex, CorrectsTheBeamCentreAndTheDistance) {
  synthetic::Random random(4);
  const Lattice& lattice = all_lattices[3];
  const Pattern recorded = sweep_of(random, lattice, 120, 0.5, 3.5);
  std::vector<Vec3> errors{{4, 0, 0}, {0, 14, 0.03}, {-21, 21, 0.1}, {28, 5, -0.1}};
  if (!ewald::testing::is_full_run()) errors = {errors[1]};
  for (const Vec3& error : errors) {
    SCOPED_TRACE(length(error));
    Pattern sweep = recorded;
    sweep.experiment.detector = header_with(error);
    expect_lattice(autoindex(shared_engine(), std::array{sweep}), lattice);
    SCOPED_TRACE("stills");
    const Autoindexing found = autoindex(shared_engine(), stills_of(random, lattice, error));
    // One still tells too little of so large an error, and the verdict must then say so.
    if (std::abs(error.z) < 0.05 || found.verdict.grade() == model::Grade::good) expect_lattice(found, lattice);
  }
}

TEST(Autoindex, TakesNoMultipleOfTheCellForAWrongBeamCentre) {
  EWALD_SKIP_UNLESS_FULL();
  synthetic::Random random(7);
  for (const int kind : {0, 3, 7}) {
    Pattern sweep = sweep_of(random, all_lattices[kind], 120, 1, 4);
    for (const Vec3& error : {Vec3{10, 10, 0}, Vec3{-14, 3, 0}}) {
      SCOPED_TRACE(all_lattices[kind].symbol + std::to_string(error.x));
      sweep.experiment.detector = header_with(error);
      expect_lattice(autoindex(shared_engine(), std::array{sweep}), all_lattices[kind]);
    }
  }
}

TEST(SweepIndexing, RefusesAForeignCellThatSharesAPartOfThePoints) {
  synthetic::Random random(8);
  Pattern sweep = sweep_of(random, {"tP", "P422", {41, 41, 33}}, 15, 1, 2.6);
  const KnownCell foreign{{57.5, 57.5, 66}, model::SpaceGroup::from_name("P222")};
  EXPECT_TRUE(has_better_lattice(shared_engine(), sweep, determinant(foreign.cell.axes()), 0.4));
  EXPECT_FALSE(has_better_lattice(shared_engine(), sweep, 41 * 41 * 33, 0.4));
  EXPECT_FALSE(index_sweep(shared_engine(), {{.known_cell = KnownCell{{55, 66, 77}, foreign.space_group}}},
                           sweep.experiment, sweep.spots));
}

TEST(Autoindex, ChoosesAmongLikelyAxes) {
  synthetic::Random random(5);
  Pattern sweep = sweep_of(random, all_lattices[1], 120, 0.5, 4);
  sweep.experiment.sweep.axis = {0, 1, 0};
  expect_lattice(autoindex(shared_engine(), std::array{sweep}, {{0, 1, 0}, {-1, 0, 0}, {1, 0, 0}}), all_lattices[1]);
}

TEST(Autoindex, FindsNothingInRandomSpots) {
  synthetic::Random random(6);
  for (const std::size_t count : cases_of<std::size_t>({0, 12, 40, 300, 3000}, 2)) {
    for (const int frames : cases_of<int>({0, 10, 200}, 2)) {
      Pattern pattern{{truth.beam, header_with({}), {.frames = frames, .step = frames > 0 ? 0.5 : 0}}, {}};
      add_stray_spots(random, pattern, count);
      const Autoindexing found = autoindex(shared_engine(), std::array{pattern});
      EXPECT_FALSE(found.cell) << count << " spots on " << frames << " frames";
      EXPECT_EQ(found.verdict.grade(), model::Grade::failed);
    }
  }
}

}  // namespace
}  // namespace ewald::bragg
