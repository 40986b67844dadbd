#pragma once

#include <starpu.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <vector>

namespace ewald::detail {

/// Keeps the tasks of one owner off all GPUs but one. Make it once StarPU has started.
class Owners {
 public:
  /// `speed_of` takes a device's number.
  explicit Owners(const std::function<double(int)>& speed_of) {
    if (starpu_cuda_worker_get_count() < 2) return;
    for (const int own : fast_enough(speed_of)) {
      Mask& mask = workers_.emplace_back();
      for (int worker = 0; worker < static_cast<int>(starpu_worker_get_count()); ++worker) {
        const bool may_run = worker == own || starpu_worker_get_type(worker) == STARPU_CPU_WORKER;
        if (may_run) mask[worker / 32] |= std::uint32_t{1} << worker % 32;
      }
    }
  }

  void bind(starpu_task& task, std::size_t owner) {
    if (workers_.empty()) return;
    Mask& mask = workers_[owner % workers_.size()];
    task.workerids = mask.data();
    task.workerids_len = mask.size();
  }

 private:
  using Mask = std::array<std::uint32_t, (STARPU_NMAXWORKERS + 31) / 32>;

  /// Builders cut equal shares, one for each GPU. A much slower GPU would hold all up, so the others take its share.
  static std::vector<int> fast_enough(const std::function<double(int)>& speed_of) {
    std::vector<int> gpus(starpu_cuda_worker_get_count());
    starpu_worker_get_ids_by_type(STARPU_CUDA_WORKER, gpus.data(), gpus.size());
    const auto speed = [&](int worker) { return speed_of(starpu_worker_get_devid(worker)); };
    std::ranges::stable_sort(gpus, std::greater{}, speed);
    const auto time_with = [&](std::size_t count) {
      const std::size_t most_shares = (gpus.size() + count - 1) / count;
      return static_cast<double>(most_shares) / speed(gpus[count - 1]);
    };
    std::size_t best = gpus.size();
    for (std::size_t count = best - 1; count > 0; --count) {
      if (time_with(count) < time_with(best)) best = count;
    }
    gpus.resize(best);
    return gpus;
  }

  std::vector<Mask> workers_;
};

}  // namespace ewald::detail
