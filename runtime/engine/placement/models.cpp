#include "runtime/engine/placement/models.hpp"

#include <fmt/core.h>

#include <utility>

#include "runtime/engine/device.hpp"
#include "runtime/engine/topology.hpp"

namespace ewald::detail {
namespace {

/// Other inputs move a factor by two or three. More than this means that the calibration was disturbed.
constexpr double max_drift = 8;
constexpr char remedy[] = "'ewald-tune calibrate' measures again, and STARPU_CALIBRATE=2 makes any run do so";

}  // namespace

Models::Models(const Workers& workers, int calibrate) : calibrate_(calibrate) {
  load(cpu_, processor_name());
  if (workers.cuda > 0) load(cuda_, device_name(0));
}

void Models::load(Kind& kind, const std::string& hardware) {
  kind.stored = load_models(hardware);
  if (calibrate_ > 1) kind.stored.factors.clear();
  if (kind.stored.problem.empty() || calibrate_ > 0) return;
  warnings_.push_back(fmt::format("{} is not used: {}; {}", kind.stored.file.string(), kind.stored.problem, remedy));
}

PerformanceModel& Models::model(Kind& kind, const std::string& codelet) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = kind.running.try_emplace(codelet);
  const auto stored = kind.stored.factors.find(codelet);
  if (is_new && stored != kind.stored.factors.end()) entry->second.set_factor(stored->second);
  return entry->second;
}

std::vector<std::string> Models::take_warnings() {
  if (std::string failure = store(); !failure.empty()) return {std::move(failure)};
  const std::lock_guard lock(mutex_);
  for (Kind* const kind : {&cpu_, &cuda_}) {
    for (const auto& [codelet, model] : kind->running) {
      const auto stored = kind->stored.factors.find(codelet);
      if (calibrate_ > 0 || stored == kind->stored.factors.end()) continue;
      const double drift = model.factor() / stored->second;
      if (drift < max_drift && drift > 1 / max_drift) continue;
      warnings_.push_back(fmt::format("{}: {} takes {:.2g} times as long as this model says; {}",
                                      kind->stored.file.string(), codelet, drift, remedy));
      kind->stored.factors.erase(stored);
    }
  }
  return std::exchange(warnings_, {});
}

std::string Models::store() {
  if (calibrate_ == 0) return {};
  const std::lock_guard lock(mutex_);
  for (Kind* const kind : {&cpu_, &cuda_}) {
    for (const auto& [codelet, model] : kind->running) {
      if (model.samples() > 0) kind->stored.factors[codelet] = model.factor();
    }
    if (kind->stored.hardware.empty()) continue;
    try {
      store_models(kind->stored.hardware, kind->stored.factors);
    } catch (const std::exception& error) {
      return error.what();
    }
  }
  return {};
}

}  // namespace ewald::detail
