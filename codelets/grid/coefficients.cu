#include "codelets/grid/coefficients.hpp"

#include "codelets/grid/pair_team.cuh"

namespace ewald::grid {
namespace {

struct Job {
  PairTables list;
  Formula formula;
  TeamLaunch launch;
  const double* pab;
  Pointers<double, max_levels> polynomials;
};

template <int kSize>
__global__ void __launch_bounds__(max_block_threads(kSize)) coefficients_kernel(const __grid_constant__ Job job) {
  using Team = PairTeam<kSize>;
  extern __shared__ double shared[];
  const int added = job.formula.degree();
  const std::int64_t end = job.launch.tier.first_pair + job.launch.tier.pairs;
  for (std::int64_t index = Team::first_of(job.launch); index < end; index += Team::stride()) {
    const Team team(job.list, job.launch, index, added, added, shared);
    team.load_density(job.pab);
    for (int t = 0; t < job.formula.count; ++t) {
      team.fill_tables(job.formula.terms[t]);
      team.expand(job.formula.terms[t], t > 0);
    }
    Team::sync();
    const double* const transforms = job.list.transforms_of(team.group, added);
    double* const out = job.polynomials.at[team.group.level] + team.group.coefficients_of(index, added);
    for (int k = Team::rank(); k < monomial_count(team.shells.degree() + added); k += kSize) {
      out[k] = transforms == nullptr ? team.polynomial[k] : transformed(Tag{}, transforms, false, k, team.polynomial);
    }
    Team::sync();
  }
}

}  // namespace

void Coefficients::cuda(Stream stream, const Params& params, In<Primitive> primitives, In<std::int32_t> starts,
                        In<Weight> weights, In<Block> blocks, In<Group> groups, In<Pair> pairs, In<double> transforms,
                        In<double> pab, Scratch<double> scratch, Many<Out<double>> polynomials) {
  const PairTables list{primitives.data, starts.data,           weights.data,
                        blocks.data,     groups.data,           pairs.data,
                        transforms.data, params.transform_size, params.chunk.first_pair};
  const int added = params.formula.degree();
  for_each_tier(params.chunk, [&](int tier, auto size) {
    const TeamLaunch launch(params.chunk, tier, added, added, scratch.data);
    const Job job{list, params.formula, launch, pab.data, Pointers<double, max_levels>(polynomials)};
    const auto kernel = coefficients_kernel<decltype(size)::value>;
    allow_shared_memory(kernel, launch.shared_bytes);
    kernel<<<launch.blocks, launch.threads, launch.shared_bytes, stream>>>(job);
  });
}

}  // namespace ewald::grid
