#include <algorithm>
#include <array>
#include <map>

#include "codelets/grid/forces.hpp"
#include "codelets/grid/hab.hpp"
#include "codelets/grid/integrate.hpp"
#include "codelets/grid/pad.hpp"
#include "runtime/engine/prefer_gpus.hpp"
#include "runtime/engine/reduction.hpp"
#include "runtime/grid/graphs.hpp"
#include "runtime/grid/owners.hpp"
#include "runtime/grid/passes.hpp"

namespace ewald::grid {
namespace {

/// An owner's levels share a task while their potentials have at most this many values, which arrive in about 0.1 ms.
constexpr std::size_t max_joined_values = 600'000;

/// Reads each potential when it is first asked for, so that a GPU's first tasks do not wait for the submission of all
/// copies.
class Potentials {
 public:
  Potentials(Item& item, const Plan& plan, std::span<const Source> sources)
      : item_(item), plan_(plan), sources_(sources), padded_(plan.levels.size()) {}

  const Buffer<double>& padded(std::size_t level) {
    const Lattice& lattice = plan_.levels[level].lattice;
    if (padded_[level].empty() && plan_.levels[level].work.tasks > 0 && lattice.size() > 0) {
      item_.set_priority(5);
      const Buffer<const double> potential = sources_[level].read(item_, {0, lattice.size()}, "potential");
      padded_[level] = item_.engine().temporary<double>(Pad::padded_size(lattice), "padded_potential");
      item_.submit<Pad>(lattice, potential, padded_[level]);
    }
    return padded_[level];
  }

  /// Owners share a buffer only to spare the cores a copy. While StarPU queues a buffer's transfer to one GPU, no task
  /// that names it can be submitted for another.
  Buffer<const double> planes(std::size_t owner, std::size_t level, Range range) {
    const std::size_t plane = plan_.levels[level].lattice.plane_size();
    if (range.count * plane == 0) return {};
    Buffer<const double>& buffer =
        planes_[{sources_[level].is_gathered() ? 0 : owner, level, range.first, range.count}];
    if (buffer.empty()) buffer = sources_[level].read(item_, {range.first * plane, range.count * plane}, "potential");
    return buffer;
  }

 private:
  Item& item_;
  const Plan& plan_;
  std::span<const Source> sources_;
  std::vector<Buffer<double>> padded_;
  std::map<std::array<std::size_t, 4>, Buffer<const double>> planes_;
};

/// Levels are taken backwards. The coarse ones come last and are small, so a GPU has work while the finest still
/// travels.
class Integration {
 public:
  Integration(Item& item, const Plan& plan, const IntegrateOptions& options, std::span<const Source> potentials,
              const Source& pab)
      : item_(item),
        engine_(item.engine()),
        plan_(plan),
        options_(options),
        pab_(pab),
        params_{{},
                options.tau ? kinetic_formula() : Formula{},
                options.virial ? 2 : (options.forces ? 1 : 0),
                plan.transform_size},
        potentials_(item, plan, potentials),
        temporaries_(engine_, plan.has_owners() ? &plan.spare_of_integration : nullptr),
        passes_(temporaries_, plan, params_.added_degree(), "moments"),
        densities_(plan.chunks.size()),
        block_forces_(plan.chunks.size()),
        block_virials_(plan.chunks.size()) {}

  Future<Derivatives> submit(const Target& hab) {
    if (plan_.has_owners()) {
      prefer_gpus(item_);
    } else {
      item_.place<Integrate>(plan_.cost(params_.added_degree()), plan_.chunks.size());
      if (!plan_.levels.empty()) potentials_.padded(plan_.levels.size() - 1);  // It travels while buffers are made.
    }
    make_scratch();
    const std::vector<std::vector<std::size_t>> rounds = rounds_of(plan_, {0, plan_.chunks.size()});
    for (std::size_t round = 0; round < rounds.size(); ++round) {
      // Ending one chunk before the next begins sends its part of hab home early.
      const int priority = 3 - static_cast<int>(8 * round / rounds.size());
      if (plan_.has_owners()) {
        submit_moments_of_owners(rounds[round], priority);
      } else {
        submit_moments(rounds[round].front(), priority);
      }
      for (const std::size_t chunk : rounds[round]) submit_hab(chunk, hab);
    }
    return submit_derivatives();
  }

 private:
  void make_scratch() {
    std::size_t size = 0;
    for (const ChunkPlan& chunk : plan_.chunks) {
      const Hab::Params params = params_for(chunk);
      const std::size_t unused = engine_.workers().cuda > 0 ? 0 : Hab::results_size(params);
      size = std::max(size, Hab::scratch_size(params) - unused);
    }
    scratch_ = temporaries_.next(size, "scratch");
  }

  Hab::Params params_for(const ChunkPlan& chunk) const {
    Hab::Params params = params_;
    params.chunk = chunk.chunk;
    return params;
  }

  Integrate::Params params_for(const ChunkPlan& chunk, std::size_t level) const {
    const Piece& piece = chunk.pieces[level];
    return {plan_.levels[level].lattice, piece.first, piece.count, params_.added_degree(), piece.variety, piece.work};
  }

  const Pass& pass_of(std::size_t chunk) const {
    return *std::ranges::find_if(passes_.list(), [&](const Pass& pass) { return chunk < pass.chunks.end(); });
  }

  /// A chunk's part of pab, if the call needs it.
  Buffer<const double> density_of(std::size_t index) {
    const ChunkPlan& chunk = plan_.chunks[index];
    if (densities_[index].empty() && params_.derivatives > 0 && chunk.chunk.blocks > 0) {
      densities_[index] = pab_.read(item_, chunk.matrix, "pab");
    }
    return densities_[index];
  }

  void set_owner(std::size_t owner) {
    if (plan_.has_owners()) item_.set_owner(owner);
  }

  void submit_moments(std::size_t index, int priority) {
    const ChunkPlan& chunk = plan_.chunks[index];
    for (std::size_t level = plan_.levels.size(); level-- > 0;) {
      const Buffer<double>& potential = potentials_.padded(level);
      if (chunk.pieces[level].count == 0) continue;
      item_.set_priority(priority);
      item_.submit<Integrate>(params_for(chunk, level), chunk.order.buffer, chunk.footprints.buffer,
                              plan_.shapes.buffer, plan_.groups.buffer, potential,
                              passes_.buffer(pass_of(index), index, level), plan_.tickets);
    }
  }

  /// Every owner gets one task before any gets its next.
  void submit_moments_of_owners(std::span<const std::size_t> chunks, int priority) {
    item_.set_priority(priority);
    std::vector<std::size_t> levels_left(chunks.size(), plan_.levels.size());
    while (std::ranges::max(levels_left) > 0) {
      for (std::size_t i = 0; i < chunks.size(); ++i) levels_left[i] = submit_slabs(chunks[i], levels_left[i]);
    }
  }

  /// Submits one task for the last of the first `levels` levels, and returns how many are then left.
  std::size_t submit_slabs(std::size_t index, std::size_t levels) {
    const ChunkPlan& chunk = plan_.chunks[index];
    set_owner(chunk.owner);
    IntegrateSlabs::Params params{};
    std::vector<Buffer<const double>> potentials;
    std::vector<Buffer<double>> moments;
    for (std::size_t values = 0; levels > 0 && params.count < IntegrateSlabs::max_slabs; --levels) {
      const std::size_t level = levels - 1;
      if (chunk.pieces[level].count == 0) continue;
      const Lattice& lattice = plan_.levels[level].lattice;
      const Range planes = plan_.levels[level].planes_of_owner[chunk.owner];
      values += planes.count * lattice.plane_size();
      if (params.count > 0 && values > max_joined_values) break;
      Integrate::Params& slab = params.slabs[params.count++];
      slab = params_for(chunk, level);
      slab.first_plane = static_cast<std::int32_t>(planes.first);
      const std::size_t before_wrap = std::min(planes.count, lattice.stored[2] - planes.first);
      potentials.push_back(potentials_.planes(chunk.owner, level, {planes.first, before_wrap}));
      potentials.push_back(potentials_.planes(chunk.owner, level, {0, planes.count - before_wrap}));
      moments.push_back(passes_.buffer(pass_of(index), index, level));
    }
    if (params.count > 0) {
      item_.submit<IntegrateSlabs>(params, chunk.order.buffer, chunk.footprints.buffer, plan_.shapes.buffer,
                                   plan_.groups.buffer, potentials, moments,
                                   levels == 0 ? density_of(index) : Buffer<const double>{}, plan_.tickets);
    }
    return levels;
  }

  void submit_hab(std::size_t index, const Target& hab) {
    const ChunkPlan& chunk = plan_.chunks[index];
    set_owner(chunk.owner);
    const std::size_t blocks = chunk.chunk.blocks;
    const bool with_forces = params_.derivatives > 0;
    block_forces_[index] = temporaries_.next(with_forces ? blocks * Hab::force_values : 0, "block_forces");
    block_virials_[index] = temporaries_.next(options_.virial ? blocks * Hab::virial_values : 0, "block_virials");
    const Buffer<const double> density = density_of(index);
    if (!plan_.has_owners()) densities_[index] = {};  // Dropping a buffer waits while a GPU queues its transfer.
    const std::size_t end = index + 1 == plan_.chunks.size() ? hab.size() : chunk.matrix.end();
    item_.set_priority(4);
    const Range part{chunk.matrix.first, end - chunk.matrix.first};
    const Buffer<double> result = hab.open(item_, part, "hab");
    item_.submit<Hab>(params_for(chunk), plan_.primitives.buffer, plan_.starts.buffer, plan_.weights.buffer,
                      chunk.blocks.buffer, plan_.groups.buffer, chunk.pairs.buffer, chunk.members.buffer,
                      plan_.transforms.buffer, passes_.buffers(pass_of(index), index), density, scratch_, result,
                      block_forces_[index], block_virials_[index]);
    hab.close(item_, part, result);
  }

  Future<Derivatives> submit_derivatives() {
    const Array<double> forces = engine_.array<double>(options_.forces ? 3 * plan_.atoms : 0);
    const Array<double> virial = engine_.array<double>(options_.virial ? Hab::virial_values : 0);
    set_owner(0);
    if (!forces.empty()) {
      item_.submit<Forces>({}, plan_.first_terms.buffer, plan_.terms.buffer, block_forces_,
                           item_.output(forces, "forces"));
    }
    set_owner(plan_.owners - 1);
    if (options_.virial) sum_leaves(item_, block_virials_, item_.output(virial, "virial"));
    return item_.finish([forces, virial] {
      Derivatives derivatives{{forces.begin(), forces.end()}};
      std::ranges::copy(virial, derivatives.virial.begin());
      return derivatives;
    });
  }

  Item& item_;
  Engine& engine_;
  const Plan& plan_;
  IntegrateOptions options_;
  const Source& pab_;
  Hab::Params params_;  // Without a chunk.
  Potentials potentials_;
  Temporaries temporaries_;
  Passes passes_;
  Buffer<double> scratch_;
  std::vector<Buffer<const double>> densities_;  // These three by chunk.
  std::vector<Buffer<double>> block_forces_;
  std::vector<Buffer<double>> block_virials_;
};

}  // namespace

Future<Derivatives> submit_integration(Item& item, const Plan& plan, const IntegrateOptions& options,
                                       std::span<const Source> potentials, const Source& pab, const Target& hab) {
  return Integration(item, plan, options, potentials, pab).submit(hab);
}

}  // namespace ewald::grid
