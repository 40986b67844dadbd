#pragma once

#include <starpu.h>

#include <array>
#include <cstdint>
#include <vector>

namespace ewald::detail {

/// Keeps the tasks of one owner off all GPUs but one. Make it once StarPU has started.
class Owners {
 public:
  Owners() : workers_(starpu_cuda_worker_get_count()) {
    for (std::size_t gpu = 0; gpu < workers_.size(); ++gpu) {
      const int own = starpu_worker_get_by_type(STARPU_CUDA_WORKER, static_cast<int>(gpu));
      for (int worker = 0; worker < static_cast<int>(starpu_worker_get_count()); ++worker) {
        const bool may_run = worker == own || starpu_worker_get_type(worker) == STARPU_CPU_WORKER;
        if (may_run) workers_[gpu][worker / 32] |= std::uint32_t{1} << worker % 32;
      }
    }
  }

  void bind(starpu_task& task, std::size_t owner) {
    if (workers_.size() < 2) return;
    Mask& mask = workers_[owner % workers_.size()];
    task.workerids = mask.data();
    task.workerids_len = mask.size();
  }

 private:
  using Mask = std::array<std::uint32_t, (STARPU_NMAXWORKERS + 31) / 32>;
  std::vector<Mask> workers_;
};

}  // namespace ewald::detail
