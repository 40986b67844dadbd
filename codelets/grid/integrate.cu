// One block fills a multiprocessor and works through neighbouring tasks, a warp for each, so that most of the potential
// comes from its first-level cache.
#include "codelets/grid/integrate.hpp"

#include <algorithm>

#include "codelets/grid/task_moments.cuh"

namespace ewald::grid {
namespace {

constexpr int longest_run = 32;
/// This share of the tasks is assigned to the blocks in advance, in runs of neighbours. Free warps take the rest, since
/// with all assigned the multiprocessors would be idle for a quarter of the time.
constexpr double assigned_share = 0.7;

/// As many warps as the 65536 registers of a multiprocessor hold.
template <class Cases>
constexpr int block_warps = Cases::degree <= 4 && !Cases::spheres ? 20 : 16;

/// A warp's next task, which may be past the last.
__device__ __forceinline__ unsigned take_task(const Job& job, unsigned& own_tickets) {
  unsigned task = 0;
  if (threadIdx.x % warp_size == 0) {
    const unsigned ticket = atomicAdd(&own_tickets, 1U);
    task = ticket < job.own_tasks
               ? (ticket / job.run_length * gridDim.x + blockIdx.x) * job.run_length + ticket % job.run_length
               : job.own_tasks * gridDim.x + atomicAdd(job.shared_tickets, 1U);
  }
  return __shfl_sync(whole_warp, task, 0);
}

template <class Cases>
__global__ void __launch_bounds__(block_warps<Cases>* warp_size, 1) integrate_kernel(const __grid_constant__ Job job) {
  extern __shared__ __align__(16) double shared[];
  __shared__ unsigned tickets;
  if (threadIdx.x == 0) tickets = 0;
  __syncthreads();
  WarpMemory& memory = *reinterpret_cast<WarpMemory*>(shared + warp_index() * job.warp_values);
  Footprint& task = memory.task;
  while (true) {
    const unsigned i = take_task(job, tickets);
    if (i >= unsigned(job.params.count)) return;
    __syncwarp();
    if (threadIdx.x % warp_size == 0) task = job.footprints[job.order[i]];
    __syncwarp();
    double* const moments = job.moments + job.groups[task.group].coefficients_of(task.pair, job.params.added_degree);
    const int degree = task.degree + job.params.added_degree;
    const bool is_rare = Cases::everything && (task.rule == Rule::steep || job.params.lattice.is_upright(degree));
    Cases::with_degree(is_rare ? any_degree : degree, [&](auto compiled) {
      if (Cases::is_stepped(task.rule == Rule::stepped)) {
        if constexpr (Cases::stepped) TaskMoments<decltype(compiled)::value, true>(job, memory).run(moments);
      } else {
        if constexpr (Cases::spheres) TaskMoments<decltype(compiled)::value, false>(job, memory).run(moments);
      }
    });
  }
}

template <class Cases>
void launch(Stream stream, Job job) {
  const int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  const int warps = std::min(block_warps<Cases>, max_shared_bytes() / (8 * job.warp_values));
  const int blocks = std::min(multiprocessors, job.params.count);
  const int first_round = std::min<int>(warps, blocks_for(job.params.count, blocks));  // Spreads a few tasks evenly.
  const int each = std::max(first_round, static_cast<int>(assigned_share * job.params.count / blocks));
  const unsigned runs = blocks_for(each, longest_run);
  job.run_length = blocks_for(each, runs);
  job.own_tasks = runs * job.run_length;
  fill_with_zeros(stream, Out<std::uint32_t>{job.shared_tickets, 1});
  const std::size_t shared_bytes = sizeof(double) * warps * job.warp_values;
  allow_shared_memory(integrate_kernel<Cases>, shared_bytes);
  integrate_kernel<Cases><<<blocks, warps * warp_size, shared_bytes, stream>>>(job);
}

void integrate(Stream stream, Job job) {
  const Integrate::Params& params = job.params;
  if (params.count == 0) return;
  const int values = WarpMemory::values(params.variety.degree + params.added_degree);
  job.warp_values = values + values % 2;
  job.order += params.first;
  with_compiled_cases(params.lattice, params.variety, params.added_degree,
                      [&](auto cases) { launch<decltype(cases)>(stream, job); });
}

}  // namespace

void Integrate::cuda(Stream stream, const Params& params, In<std::int32_t> order, In<Footprint> footprints,
                     In<std::int32_t> shapes, In<Group> groups, In<double> padded, Out<double> moments,
                     Scratch<std::uint32_t> tickets) {
  const std::size_t before_wrap = (params.lattice.stored[2] - params.first_plane) * params.lattice.padded_plane_size();
  integrate(stream, {params, order.data, footprints.data, shapes.data, groups.data, padded.data,
                     padded.data + std::min(before_wrap, padded.size), moments.data, tickets.data});
}

void IntegrateSlabs::cuda(Stream stream, const Params& params, In<std::int32_t> order, In<Footprint> footprints,
                          In<std::int32_t> shapes, In<Group> groups, Many<In<double>> potentials,
                          Many<Out<double>> moments, In<double> /*pab*/, Scratch<std::uint32_t> tickets) {
  for (std::size_t i = 0; i < params.count; ++i) {
    Integrate::Params slab = params.slabs[i];
    slab.lattice.pitch = slab.lattice.stored[0];
    integrate(stream, {slab, order.data, footprints.data, shapes.data, groups.data, potentials[2 * i].data,
                       potentials[2 * i + 1].data, moments[i].data, tickets.data});
  }
}

}  // namespace ewald::grid
