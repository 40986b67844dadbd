#include <algorithm>

#include "codelets/grid/forces.hpp"
#include "codelets/grid/hab.hpp"
#include "codelets/grid/integrate.hpp"
#include "codelets/grid/pad.hpp"
#include "runtime/engine/reduction.hpp"
#include "runtime/grid/graphs.hpp"
#include "runtime/grid/passes.hpp"

namespace ewald::grid {
namespace {

/// Pads each level's potential when it is first asked for, so that a GPU's first tasks do not wait for the submission
/// of all copies.
class PaddedPotentials {
 public:
  PaddedPotentials(Item& item, const Plan& plan, std::span<const Source> potentials)
      : item_(item), plan_(plan), potentials_(potentials), padded_(plan.levels.size()) {}

  const Buffer<double>& of(std::size_t level) {
    const Lattice& lattice = plan_.levels[level].lattice;
    if (padded_[level].empty() && plan_.levels[level].work.tasks > 0 && lattice.size() > 0) {
      item_.set_priority(5);
      const Buffer<const double> potential = potentials_[level].read(item_, {0, lattice.size()}, "potential");
      padded_[level] = item_.engine().temporary<double>(Pad::padded_size(lattice), "padded_potential");
      item_.submit<Pad>(lattice, potential, padded_[level]);
    }
    return padded_[level];
  }

 private:
  Item& item_;
  const Plan& plan_;
  std::span<const Source> potentials_;
  std::vector<Buffer<double>> padded_;
};

/// The coarse levels come last and are small, so going backwards gives a GPU work while the finest still travels.
void submit_moments(Item& item, const Plan& plan, const ChunkPlan& chunk, int added_degree, int priority,
                    PaddedPotentials& padded, std::span<const Buffer<double>> moments,
                    const Buffer<std::uint32_t>& tickets) {
  for (std::size_t level = plan.levels.size(); level-- > 0;) {
    const Lattice& lattice = plan.levels[level].lattice;
    const Buffer<double>& potential = padded.of(level);
    const Piece& piece = chunk.pieces[level];
    if (piece.count == 0) continue;
    item.set_priority(priority);
    item.submit<Integrate>({lattice, piece.first, piece.count, added_degree, piece.variety, piece.work},
                           plan.order.buffer, plan.footprints.buffer, plan.shapes.buffer, plan.groups.buffer, potential,
                           moments[level], tickets);
  }
}

}  // namespace

Future<Derivatives> submit_integration(Item& item, const Plan& plan, const IntegrateOptions& options,
                                       std::span<const Source> potentials, const Source& pab, const Target& hab) {
  Engine& engine = item.engine();
  Hab::Params params{{},
                     options.tau ? kinetic_formula() : Formula{},
                     options.virial ? 2 : (options.forces ? 1 : 0),
                     plan.transform_size};
  item.place<Integrate>(plan.cost(params.added_degree()), plan.chunks.size());
  PaddedPotentials padded(item, plan, potentials);
  if (!plan.levels.empty()) padded.of(plan.levels.size() - 1);  // It travels while the buffers below are made.

  std::size_t scratch_size = 0;
  for (const ChunkPlan& chunk : plan.chunks) {
    params.chunk = chunk.chunk;
    const std::size_t unused = engine.workers().cuda > 0 ? 0 : Hab::results_size(params);
    scratch_size = std::max(scratch_size, Hab::scratch_size(params) - unused);
  }
  const Buffer<double> scratch = engine.temporary<double>(scratch_size, "scratch");
  const Buffer<std::uint32_t> tickets = engine.temporary<std::uint32_t>(1, "scratch");
  const Passes passes(engine, plan, params.added_degree(), "moments");
  std::vector<Buffer<double>> block_forces;
  std::vector<Buffer<double>> block_virials;
  for (std::size_t i = 0; i < plan.chunks.size(); ++i) {
    // Ending one chunk before the next begins sends its part of hab home early.
    const ChunkPlan& chunk = plan.chunks[i];
    const int priority = 3 - static_cast<int>(8 * i / plan.chunks.size());
    submit_moments(item, plan, chunk, params.added_degree(), priority, padded, passes.buffers[i], tickets);
    const std::size_t blocks = chunk.chunk.blocks;
    const bool with_forces = params.derivatives > 0;
    block_forces.push_back(engine.temporary<double>(with_forces ? blocks * Hab::force_values : 0, "block_forces"));
    block_virials.push_back(
        engine.temporary<double>(options.virial ? blocks * Hab::virial_values : 0, "block_virials"));
    const Buffer<const double> density =
        with_forces && blocks > 0 ? pab.read(item, chunk.matrix, "pab") : Buffer<const double>{};
    const std::size_t end = i + 1 == plan.chunks.size() ? hab.size() : chunk.matrix.end();
    params.chunk = chunk.chunk;
    item.set_priority(4);
    const Range part{chunk.matrix.first, end - chunk.matrix.first};
    const Buffer<double> result = hab.open(item, part, "hab");
    item.submit<Hab>(params, plan.primitives.buffer, plan.starts.buffer, plan.weights.buffer, plan.blocks.buffer,
                     plan.groups.buffer, plan.pairs.buffer, plan.members.buffer, plan.transforms.buffer,
                     passes.buffers[i], density, scratch, result, block_forces.back(), block_virials.back());
    hab.close(item, part, result);
  }

  const Array<double> forces = engine.array<double>(options.forces ? 3 * plan.atoms : 0);
  const Array<double> virial = engine.array<double>(options.virial ? Hab::virial_values : 0);
  if (!forces.empty()) {
    item.submit<Forces>({}, plan.first_terms.buffer, plan.terms.buffer, block_forces, item.output(forces, "forces"));
  }
  if (options.virial) sum_leaves(item, block_virials, item.output(virial, "virial"));
  return item.finish([forces, virial] {
    Derivatives derivatives{{forces.begin(), forces.end()}};
    std::ranges::copy(virial, derivatives.virial.begin());
    return derivatives;
  });
}

}  // namespace ewald::grid
