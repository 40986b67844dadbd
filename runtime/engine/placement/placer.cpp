#include "runtime/engine/placement/placer.hpp"

#include <algorithm>

namespace ewald::detail {
namespace {

/// On the GPUs. A longer item of a stream is treated like a single call.
constexpr double short_item = 20e-3;
constexpr double longest_load = 1e6;  // Keeps the sums in range.

/// The time of workers that share some work, given each one's time for all of it.
double together(std::size_t workers, const auto& seconds_of) {
  double rate = 0;
  for (std::size_t i = 0; i < workers; ++i) rate += 1 / seconds_of(i);
  return workers > 0 ? 1 / rate : 0;
}

std::int64_t nanoseconds(double seconds) { return static_cast<std::int64_t>(1e9 * std::min(longest_load, seconds)); }

}  // namespace

Placer::Placer(const Session& session, Models& models, const EngineOptions& options)
    : gpus_(session.gpus()),
      models_(models),
      cpus_(options.reproducible && !gpus_.empty() ? 0 : session.workers().cpu),
      places_(!gpus_.empty() && options.grain == 0 && (cpus_ == 0 || session.policy_predicts())) {}

Outlook Placer::estimate(const Cost& whole, std::size_t leaves) const {
  const auto on_gpu = [&](std::size_t i) { return gpus_[i].kernel_seconds(whole) + whole.link; };
  return {whole.cpu, together(gpus_.size(), on_gpu), leaves, cpus_, static_cast<int>(gpus_.size())};
}

std::size_t Placer::warps_of_gpu() const {
  constexpr std::size_t warps_of_multiprocessor = 12;  // With the registers that kernels in doubles need.
  std::size_t multiprocessors = 0;
  for (const Gpu& gpu : gpus_) multiprocessors += gpu.multiprocessors;
  return warps_of_multiprocessor * multiprocessors / gpus_.size();
}

void Placer::place(Placement& placement, std::string_view codelet, const Cost& whole, std::size_t leaves,
                   bool has_tasks) {
  if (!places_ || placement.side != Side::any) return;
  const CodeletModels& models = models_.of(codelet, whole);
  const auto on_gpus = [&](double (PerformanceModel::*factor)() const) {
    return together(gpus_.size(), [&](std::size_t i) {
      return (whole.cuda - whole.link) * (models.on_gpus[i]->*factor)() + whole.link;
    });
  };
  const Outlook stated = estimate(whole, leaves);
  Outlook work = stated;
  work.on_core *= models.on_cpu->factor();
  work.on_gpus = on_gpus(&PerformanceModel::factor);
  if (!has_tasks) placement.is_in_stream = items_ >= 2 * gpus_.size() && work.on_gpus * work.gpus < short_item;
  if (!placement.is_in_stream) work.on_gpus = on_gpus(&PerformanceModel::sustained_factor);

  placement.cores_pay = work.cores_pay();
  placement.core_factor = models.on_cpu->factor();
  placement.gpu_factor = stated.on_gpus > 0 ? work.on_gpus / stated.on_gpus : 1;
  if (!placement.cores_pay && cpus_ > 0) models.on_cpu->forgive();
  if (cpus_ == 0) {
    placement.side = Side::gpu;
  } else if (placement.is_in_stream) {
    placement.side =
        side_in_stream(work, {1e-9 * static_cast<double>(of_cores_), 1e-9 * static_cast<double>(of_gpus_)});
  } else {
    placement.side = side_for_call(work);
  }
}

void Placer::prefer_gpus(Placement& placement) const {
  if (places_) placement = {.side = Side::gpu, .cores_pay = false};
}

Placer::Load Placer::begin_task(const CodeletModels& models, const Cost& cost, bool may_use_core, bool may_use_gpu) {
  if (!places_ || cpus_ == 0) return {};
  const double on_cores = models.on_cpu->predict(cost.cpu) / cpus_;
  const double on_gpus = together(gpus_.size(), [&](std::size_t i) { return models.on_gpus[i]->predict(cost.cuda); });
  const double rate = (may_use_core ? 1 / on_cores : 0) + (may_use_gpu ? 1 / on_gpus : 0);
  const Load load{may_use_core ? nanoseconds(1 / rate) : 0, may_use_gpu ? nanoseconds(1 / rate) : 0};
  of_cores_ += load.of_cores;
  of_gpus_ += load.of_gpus;
  return load;
}

void Placer::end_task(const Load& load) {
  if (load.of_cores != 0) of_cores_ -= load.of_cores;
  if (load.of_gpus != 0) of_gpus_ -= load.of_gpus;
}

}  // namespace ewald::detail
