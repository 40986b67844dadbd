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
__global__ void __launch_bounds__(max_block_threads(kSize)) cartesian_kernel(const __grid_constant__ Job job) {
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
constexpr int resident_gathers = 16;  // They mostly wait for loads, so more of them outweigh a few spills.

/// What the threads need to know of one pair of their block. Its functions are those of a from `first[0]` on, and those
/// of b from `first[1]` on.
struct alignas(16) Member {
  int first[2], functions[2];
  const double* integrals;
  int starts[2];  // Of the weights of each function.
  int b_count, index;
};

__device__ Member member_of(const PairTables& list, int index, const double* integrals) {
  const Pair& pair = list.pair(index);
  const Group& group = list.groups[pair.group];
  const Primitive a = list.primitives[pair.a];
  const Primitive b = list.primitives[pair.b];
  return {{a.first_function, b.first_function}, {a.functions, b.functions}, integrals + group.cartesian_of(index),
          {a.by_function, b.by_function},       group.shells.b_count(),     index - list.first_pair};
}

/// Adds what one pair gives to the element of the functions mu and nu.
__device__ __forceinline__ double add_member(const PairTables& list, const Member& member, int mu, int nu, double sum) {
  const unsigned own[2] = {unsigned(mu - member.first[0]), unsigned(nu - member.first[1])};
  if (own[0] >= unsigned(member.functions[0]) || own[1] >= unsigned(member.functions[1])) return sum;
  const std::int32_t* const a_starts = list.starts + member.starts[0] + own[0];
  const std::int32_t* const b_starts = list.starts + member.starts[1] + own[1];
  const int a_end = __ldg(a_starts + 1);
  const int b_first = __ldg(b_starts);
  const int b_end = __ldg(b_starts + 1);
#pragma unroll 1
  for (int p = __ldg(a_starts); p < a_end; ++p) {
    const Weight a = list.weights[p];
#pragma unroll 1
    for (int q = b_first; q < b_end; ++q) {
      const Weight b = list.weights[q];
      sum += a.value * b.value * member.integrals[a.monomial * member.b_count + b.monomial];
    }
  }
  return sum;
}

/// Each thread adds up whole elements, from at most a warp's number of pairs. Every warp sees all of them.
__device__ void add_members(const PairTables& list, const Block& block, const Member* staged, int count, double* hab) {
  const int lane = threadIdx.x % warp_size;
  const int slow_side = block.stride_a == 1 ? 1 : 0;
  const Member& own = staged[min(lane, count - 1)];
  const auto span_of = [&](int side) {
    const int first = -warp_max(-own.first[side]);
    return int2{first, warp_max(own.first[side] + own.functions[side]) - first};
  };
  const int2 slow = span_of(slow_side);
  const int2 fast = span_of(1 - slow_side);
  const std::int64_t elements = std::int64_t{slow.y} * fast.y;
  for (std::int64_t e = threadIdx.x; e - lane < elements; e += blockDim.x) {
    const unsigned element = min(e, elements - 1);
    const int row = slow.x + element / fast.y;
    const int column = fast.x + element % fast.y;
    const int mu = slow_side == 0 ? row : column;
    const int nu = slow_side == 0 ? column : row;
    const int first_row = __shfl_sync(whole_warp, row, 0);
    const int last_row = __shfl_sync(whole_warp, row, warp_size - 1);
    unsigned near = __ballot_sync(whole_warp, lane < count && own.first[slow_side] <= last_row &&
                                                  first_row < own.first[slow_side] + own.functions[slow_side]);
    if (near == 0 || e >= elements) continue;
    double& target = hab[block.offset + std::int64_t{mu} * block.stride_a + std::int64_t{nu} * block.stride_b];
    double sum = target;
    for (; near != 0; near &= near - 1) sum = add_member(list, staged[__ffs(near) - 1], mu, nu, sum);
    target = sum;
  }
}

/// A block of threads for each cluster of the matrix's blocks adds its pairs in order, so no sum depends on the timing.
__global__ void __launch_bounds__(gather_threads, resident_gathers)
    blocks_kernel(const __grid_constant__ PairTables list, const std::int32_t* members, Results results, double* hab,
                  Out<double> forces, Out<double> virials) {
  __shared__ Member staged[warp_size];
  const int thread = threadIdx.x;
  const int gradient_values = forces.empty() ? 0 : (virials.empty() ? Hab::force_values : Hab::gradient_values);
  const std::size_t end = blockIdx.x + list.blocks[blockIdx.x].cluster_size;
  for (std::size_t own = blockIdx.x; own < end; ++own) {
    const Block block = list.blocks[own];
    double gradient = 0;
    for (int first = 0; first < block.members; first += warp_size) {
      const int count = min(warp_size, block.members - first);
      __syncthreads();
      if (thread < count) {
        staged[thread] = member_of(list, members[block.first_member + first + thread], results.integrals);
      }
      __syncthreads();
      for (int i = 0; i < count && thread < gradient_values; ++i) {
        gradient += results.gradients[std::size_t(staged[i].index) * Hab::gradient_values + thread];
      }
      add_members(list, block, staged, count, hab);
    }
    if (thread < min(gradient_values, Hab::force_values)) {
      forces[own * Hab::force_values + thread] = gradient;
    } else if (thread < gradient_values) {
      virials[own * Hab::virial_values + thread - Hab::force_values] = gradient;
    }
  }
}

}  // namespace

void Hab::cuda(Stream stream, const Params& params, In<Primitive> primitives, In<std::int32_t> starts,
               In<Weight> weights, In<Block> blocks, In<Group> groups, In<Pair> pairs, In<std::int32_t> members,
               In<double> transforms, Many<In<double>> moments, In<double> pab, Scratch<double> scratch,
               Out<double> hab, Out<double> block_forces, Out<double> block_virials) {
  const PairTables list{primitives.data, starts.data,           weights.data,
                        blocks.data,     groups.data,           pairs.data,
                        transforms.data, params.transform_size, params.chunk.first_pair};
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
  if (params.chunk.blocks == 0) return;
  blocks_kernel<<<params.chunk.blocks, gather_threads, 0, stream>>>(list, members.data, results, hab.data, block_forces,
                                                                    block_virials);
}

}  // namespace ewald::grid
