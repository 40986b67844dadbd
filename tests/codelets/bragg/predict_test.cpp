#include <cmath>

#include "codelets/bragg/integrate/predict.hpp"
#include "tests/codelets/bragg/batches.hpp"
#include "tests/codelets/bragg/lattices.hpp"

namespace ewald::bragg {
namespace {

class PredictTest : public ewald::testing::BackendTest {};

TEST_P(PredictTest, MatchesTheReferenceForEveryCentring) {
  Random random(4);
  reference::Setup setup = synthetic::two_panel_setup();
  setup.beam = {unit({0.01, -0.02, -1}), 1.1, {0, 1, 0}, 0.9};
  constexpr int capacity = 3000;
  std::vector<FrameState> states(3, {to_geometry(setup.beam)});
  std::vector<std::vector<Reflection>> expected(3);
  for (std::size_t i = 0; i < lattices.size(); ++i) {
    FrameState& state = states[i % 3];
    model::Crystal crystal = synthetic::random_crystal(random, lattices[i].cell, lattices[i].group);
    if (i == 3) crystal.axes = crystal.cell().axes();  // Rows of the lattice that touch the sphere.
    for (Reflection r : reference::predict(setup, crystal, 2.4)) {
      r.crystal = state.crystals;
      expected[i % 3].push_back(r);
    }
    state.lattices[state.crystals++] = to_lattice(crystal);
  }
  states.push_back(states[0]);
  states[3].lattices[0].sigma0 = 0.05;
  std::vector<Reflection> predicted(4 * capacity);
  run_on<Predict>(GetParam(), {4, capacity, 2.4, 0.9}, to_geometry(setup.detector, setup.beam), predicted, states);

  for (int frame = 0; frame < 3; ++frame) {
    ASSERT_GT(expected[frame].size(), 500U);
    ASSERT_EQ(states[frame].reflections, std::ssize(expected[frame]));
    for (std::size_t i = 0; i < expected[frame].size(); ++i) {
      const Reflection &a = predicted[frame * capacity + i], &b = expected[frame][i];
      ASSERT_EQ(std::tie(a.crystal, a.h, a.k, a.l, a.panel), std::tie(b.crystal, b.h, b.k, b.l, b.panel));
      ASSERT_LT(std::hypot(a.x - b.x, a.y - b.y, a.d - b.d), 1e-9);
      ASSERT_LT(std::hypot(1e3 * (a.dpsi - b.dpsi), a.partiality - b.partiality, a.rlp - b.rlp), 1e-5);  // Floats.
    }
  }
  EXPECT_EQ(states[3].reflections, 0);
  EXPECT_GT(states[3].needed.reflections, capacity);
}
EWALD_ON_ALL_BACKENDS(PredictTest);

}  // namespace
}  // namespace ewald::bragg
