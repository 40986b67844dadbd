// One block fills a multiprocessor and works through neighbouring tasks, a warp for each, so that most of the potential
// comes from its first-level cache.
#include "codelets/grid/integrate.hpp"

#include <algorithm>

#include "codelets/grid/task_moments.cuh"

namespace ewald::grid {
namespace {

constexpr int longest_run = 32;
/// Of the tasks, in runs. Dealing out all would leave the multiprocessors idle for a quarter of the time.
constexpr double dealt_share = 0.7;

/// As many as the registers allow.
template <class Known>
constexpr int block_warps = Known::degree <= 4 && !Known::spheres ? 20 : 16;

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

template <class Known>
__global__ void __launch_bounds__(block_warps<Known>* warp_size, 1) integrate_kernel(const __grid_constant__ Job job) {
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
    const bool is_rare = Known::everything && (task.rule == Rule::steep || job.params.lattice.is_upright(degree));
    Known::with_degree(is_rare ? any_degree : degree, [&](auto compiled) {
      if (Known::is_stepped(task.rule == Rule::stepped)) {
        if constexpr (Known::stepped) TaskMoments<decltype(compiled)::value, true>(job, memory).run(moments);
      } else {
        if constexpr (Known::spheres) TaskMoments<decltype(compiled)::value, false>(job, memory).run(moments);
      }
    });
  }
}

template <class Known>
void launch(Stream stream, Job job) {
  const int multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  const int warps = std::min(block_warps<Known>, max_shared_bytes() / (8 * job.warp_values));
  const int blocks = std::min(multiprocessors, job.params.count);
  const int first_round = std::min<int>(warps, blocks_for(job.params.count, blocks));  // Spreads a few tasks evenly.
  const int each = std::max(first_round, static_cast<int>(dealt_share * job.params.count / blocks));
  const unsigned runs = blocks_for(each, longest_run);
  job.run_length = blocks_for(each, runs);
  job.own_tasks = runs * job.run_length;
  fill_with_zeros(stream, Out<std::uint32_t>{job.shared_tickets, 1});
  const std::size_t shared_bytes = sizeof(double) * warps * job.warp_values;
  allow_shared_memory(integrate_kernel<Known>, shared_bytes);
  integrate_kernel<Known><<<blocks, warps * warp_size, shared_bytes, stream>>>(job);
}

}  // namespace

void Integrate::cuda(Stream stream, const Params& params, In<std::int32_t> order, In<Footprint> footprints,
                     In<std::int32_t> shapes, In<Group> groups, In<double> padded, Out<double> moments,
                     Scratch<std::uint32_t> tickets) {
  if (params.count == 0) return;
  const int degree = params.variety.degree + params.added_degree;
  const int values = WarpMemory::values(degree);
  const Job job{params,          values + values % 2, order.data + params.first,
                footprints.data, shapes.data,         groups.data,
                padded.data,     moments.data,        tickets.data};
  with_repertoire(params.lattice, params.variety, params.added_degree,
                  [&](auto known) { launch<decltype(known)>(stream, job); });
}

}  // namespace ewald::grid
