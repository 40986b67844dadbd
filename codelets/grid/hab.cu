#include "codelets/grid/hab.hpp"

#include "codelets/grid/pair_team.cuh"

namespace ewald::grid {
namespace {

/// What the first kernel leaves for the second, for each pair of the chunk.
struct Results {
  double* integrals;
  double* gradients;
};

struct Job {
  PairTables list;
  Hab::Params params;
  TeamLaunch launch;
  const double* pab;
  Results results;
  Pointers<const double, max_levels> moments;
};

template <int kSize>
__device__ void load_moments(const PairTeam<kSize>& team, const Job& job, int index) {
  const int added = job.params.added_degree();
  const int size = monomial_count(team.shells.degree() + added);
  const double* const source = job.moments.at[team.group.level] + team.group.coefficients_of(index, added);
  const double* const transforms = job.list.transforms_of(team.group, added);
  for (int k = team.rank(); k < size; k += kSize) {
    team.moments[k] = transforms == nullptr ? source[k] : transformed(Tag{}, transforms, true, k, source);
  }
}

/// The integral of one term for the powers m and n, without its constant factors, from the moments about P.
__device__ __forceinline__ double term_integral(const AxisTables<double>& tables, const Term& term, Monomial m,
                                                Monomial n, const double* moments) {
  const double* const along_x = tables.at(0, m.power[0], n.power[0]);
  const double* const along_y = tables.at(1, m.power[1], n.power[1]);
  const double* const along_z = tables.at(2, m.power[2], n.power[2]);
  const int x_degree = m.power[0] + n.power[0] + term.axis[0].degree();
  const int y_degree = m.power[1] + n.power[1] + term.axis[1].degree();
  const int z_degree = m.power[2] + n.power[2] + term.axis[2].degree();
  double integral = 0;
  for (int z = 0; z <= z_degree; ++z) {
    for (int y = 0; y <= y_degree; ++y) {
      double row = 0;
      int index = monomial_index(0, y, z);
      for (int x = 0; x <= x_degree; index += triangle_count(x + y + z), ++x) row += along_x[x] * moments[index];
      integral += along_y[y] * along_z[z] * row;
    }
  }
  return integral;
}

/// Calls `use` with the index, the power of a and the power of b of this thread's Cartesian elements.
template <int kSize, class F>
__device__ __forceinline__ void for_own_elements(const PairTeam<kSize>& team, int a_min, const F& use) {
  const int first_a = monomial_count(a_min - 1);
  const int first_b = monomial_count(team.shells.b_min - 1);
  const int columns = team.shells.b_count() - first_b;
  for (int e = team.rank(); e < (team.shells.a_count() - first_a) * columns; e += kSize) {
    const int row = e / columns;
    const int j = first_b + e - row * columns;
    use((first_a + row) * team.shells.b_count() + j, first_a + row, j);
  }
}

template <int kSize>
__device__ void write_gradient(const PairTeam<kSize>& team, const Hab::Params& params, const double* integrals,
                               double* out) {
  const Tag d;
  Gradient<double> gradient;
  clear_gradient(d, gradient);
  team.sync();
  for (int k = team.rank(); k < monomial_count(team.shells.degree() + params.formula.degree()); k += kSize) {
    add_coefficient_gradient(d, team.product, k, team.polynomial[k], team.moments, params.derivatives > 1, gradient);
  }
  for_own_elements(team, team.shells.a_min, [&](int element, int i, int j) {
    add_lowered_gradient(d, monomial_at(i), team.density[element], integrals + j, team.shells.b_count(), gradient);
  });
  for (int axis = 0; axis < 3 && params.is_kinetic(); ++axis) {
    const Term term = derivative_term(1, axis, true);
    team.fill_tables(term);
    double sum = 0;
    for_own_elements(team, team.shells.a_min, [&](int element, int i, int j) {
      sum += team.density[element] * term_integral(team.tables, term, monomial_at(i), monomial_at(j), team.moments);
    });
    for (int j = 0; j < 3; ++j) gradient.on_a[j] += j == axis ? team.product.alpha * team.product.prefactor * sum : 0;
  }
  finish_gradient(team.product, gradient);
  const auto write = [&](int at, double value) {
    value = team.sum(value);
    if (team.rank() == 0) out[at] = value;
  };
#pragma unroll
  for (int j = 0; j < 3; ++j) {
    write(j, gradient.on_a[j]);
    write(3 + j, gradient.on_b[j]);
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      if (params.derivatives > 1) write(Hab::force_values + 3 * i + j, gradient.virial[i][j]);
    }
  }
}

template <int kSize, bool kForces>
__global__ void __launch_bounds__(block_threads_for(kSize)) cartesian_kernel(const __grid_constant__ Job job) {
  using Team = PairTeam<kSize>;
  extern __shared__ double shared[];
  const Hab::Params& params = job.params;
  const std::int64_t end = job.launch.tier.first_pair + job.launch.tier.pairs;
  for (std::int64_t index = Team::first_of(job.launch); index < end; index += Team::stride()) {
    const Team team(job.list, job.launch, index, params.formula.degree(), params.added_degree(), shared);
    double* const integrals = job.results.integrals + team.group.cartesian_of(index);
    load_moments(team, job, index);
    if (kForces) team.load_density(job.pab);
    for (int t = 0; t < params.formula.count; ++t) {
      const Term& term = params.formula.terms[t];
      team.fill_tables(term);
      for_own_elements(team, params.lowest_degree(team.shells), [&](int element, int i, int j) {
        const double integral = term_integral(team.tables, term, monomial_at(i), monomial_at(j), team.moments);
        integrals[element] = (t > 0 ? integrals[element] : 0) + integral * team.product.prefactor * term.factor;
      });
      if (kForces) team.expand(term, t > 0);
    }
    if (kForces) {
      double* const out = job.results.gradients + (index - params.chunk.first_pair) * Hab::gradient_values;
      write_gradient(team, params, integrals, out);
    }
    Team::sync();
  }
}

constexpr int gather_threads = 128;

/// What a warp needs to know of one pair of its block.
struct Member {
  const double* integrals;
  const std::int32_t* a_starts;
  const std::int32_t* b_starts;
  std::int64_t first_slot;
  int a_functions, b_functions, b_count, index;
};

__device__ void add_member(const Member& member, const Block& block, const Weight* weights, double* hab) {
  const bool a_runs_fastest = block.stride_a == 1;
  const int fast = a_runs_fastest ? member.a_functions : member.b_functions;
  for (int e = threadIdx.x % warp_size; e < member.a_functions * member.b_functions; e += warp_size) {
    const int slow = e / fast;
    const int mu = a_runs_fastest ? e - slow * fast : slow;
    const int nu = a_runs_fastest ? slow : e - slow * fast;
    const int a_end = member.a_starts[mu + 1];
    const int b_first = member.b_starts[nu];
    const int b_end = member.b_starts[nu + 1];
    int p = member.a_starts[mu];
    if (p == a_end || b_first == b_end) continue;
    double& target = hab[member.first_slot + std::int64_t{mu} * block.stride_a + std::int64_t{nu} * block.stride_b];
    double sum = target;
    for (; p < a_end; ++p) {
      const Weight a = weights[p];
      for (int q = b_first; q < b_end; ++q) {
        sum += a.value * weights[q].value * member.integrals[a.monomial * member.b_count + weights[q].monomial];
      }
    }
    target = sum;
  }
}

__device__ void add_block(const PairTables& list, const Chunk& chunk, std::size_t own, const std::int32_t* members,
                          Results results, double* hab, Out<double> forces, Out<double> virials) {
  __shared__ Member staged_by_warp[gather_threads / warp_size][warp_size];
  Member* const staged = staged_by_warp[threadIdx.x / warp_size];
  const int lane = threadIdx.x % warp_size;
  const Block block = list.blocks[chunk.first_block + own];
  const int gradient_values = forces.empty() ? 0 : (virials.empty() ? Hab::force_values : Hab::gradient_values);
  double gradient = 0;
  for (int first = 0; first < block.members; first += warp_size) {
    const int count = min(warp_size, block.members - first);
    if (lane < count) {
      const int index = members[block.first_member + first + lane];
      const Pair& pair = list.pairs[index];
      const Group& group = list.groups[pair.group];
      const Primitive a = list.primitives[pair.a];
      const Primitive b = list.primitives[pair.b];
      staged[lane] = {results.integrals + group.cartesian_of(index),
                      list.starts + a.by_function,
                      list.starts + b.by_function,
                      block.offset + std::int64_t{a.first_function} * block.stride_a +
                          std::int64_t{b.first_function} * block.stride_b,
                      a.functions,
                      b.functions,
                      group.shells.b_count(),
                      index - chunk.first_pair};
    }
    __syncwarp();
    for (int i = 0; i < count; ++i) {
      const Member member = staged[i];
      if (lane < gradient_values)
        gradient += results.gradients[std::size_t(member.index) * Hab::gradient_values + lane];
      add_member(member, block, list.weights, hab);
      __syncwarp();
    }
  }
  if (lane < min(gradient_values, Hab::force_values)) {
    forces[own * Hab::force_values + lane] = gradient;
  } else if (lane < gradient_values) {
    virials[own * Hab::virial_values + lane - Hab::force_values] = gradient;
  }
}

/// A warp for each cluster of blocks adds its pairs one after another, so no sum depends on the timing.
__global__ void __launch_bounds__(gather_threads)
    blocks_kernel(const __grid_constant__ PairTables list, const __grid_constant__ Chunk chunk,
                  const std::int32_t* members, Results results, double* hab, Out<double> forces, Out<double> virials) {
  const std::size_t first = thread_index() / warp_size;
  if (first >= std::size_t(chunk.blocks)) return;
  const std::size_t end = first + list.blocks[chunk.first_block + first].cluster_size;
  for (std::size_t own = first; own < end; ++own) add_block(list, chunk, own, members, results, hab, forces, virials);
}

}  // namespace

void Hab::cuda(Stream stream, const Params& params, In<Primitive> primitives, In<std::int32_t> starts,
               In<Weight> weights, In<Block> blocks, In<Group> groups, In<Pair> pairs, In<std::int32_t> members,
               In<double> transforms, Many<In<double>> moments, In<double> pab, Scratch<double> scratch,
               Out<double> hab, Out<double> block_forces, Out<double> block_virials) {
  const PairTables list{primitives.data, starts.data, weights.data,    blocks.data,
                        groups.data,     pairs.data,  transforms.data, params.transform_size};
  const Results results{scratch.data, scratch.data + params.chunk.cartesians};
  fill_with_zeros(stream, hab);
  for_each_tier(params.chunk, [&](int tier, auto size) {
    constexpr int team_size = decltype(size)::value;
    const TeamLaunch launch(params.chunk, tier, params.formula.degree(), params.added_degree(),
                            scratch.data + results_size(params));
    const Job job{list, params, launch, pab.data, results, Pointers<const double, max_levels>(moments)};
    const auto kernel = params.derivatives > 0 ? cartesian_kernel<team_size, true> : cartesian_kernel<team_size, false>;
    allow_shared_memory(kernel, launch.shared_bytes);
    kernel<<<launch.blocks, launch.threads, launch.shared_bytes, stream>>>(job);
  });
  const unsigned grid = blocks_for(std::size_t(params.chunk.blocks) * warp_size, gather_threads);
  blocks_kernel<<<grid, gather_threads, 0, stream>>>(list, params.chunk, members.data, results, hab.data, block_forces,
                                                     block_virials);
}

}  // namespace ewald::grid
