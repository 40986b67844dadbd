#include "runtime/engine/placement/models.hpp"

#include <fmt/core.h>

#include <utility>

#include "runtime/engine/session/topology.hpp"

namespace ewald::detail {
namespace {

/// Other inputs move a factor by two or three. More than this means that the calibration was disturbed.
constexpr double max_drift = 8;
constexpr char remedy[] = "'ewald-tune calibrate' measures again, and STARPU_CALIBRATE=2 makes any run do so";

}  // namespace

Models::Models(const std::vector<Gpu>& gpus, int calibrate) : calibrate_(calibrate) {
  load(processor_name());
  std::map<std::string, Processor*> by_name;
  for (const Gpu& gpu : gpus) {
    Processor*& processor = by_name[gpu.name];
    if (processor == nullptr) processor = &load(gpu.name);
    gpus_.emplace_back(gpu, processor);
  }
  if (gpus.empty()) gpus_.emplace_back(Gpu{}, &processors_.emplace_back());
}

Models::Processor& Models::load(const std::string& hardware) {
  Processor& processor = processors_.emplace_back();
  StoredModels& stored = processor.stored = load_models(hardware);
  if (calibrate_ > 1) stored.factors.clear();
  if (!stored.problem.empty() && calibrate_ == 0) {
    warnings_.push_back(fmt::format("{} is not used: {}; {}", stored.file.string(), stored.problem, remedy));
  }
  return processor;
}

PerformanceModel& Models::Processor::model(const std::string& codelet, double first_factor) {
  const auto [entry, is_new] = running.try_emplace(codelet);
  const auto found = stored.factors.find(codelet);
  if (is_new) entry->second.set_factor(found != stored.factors.end() ? found->second : first_factor);
  return entry->second;
}

const CodeletModels& Models::of(std::string_view codelet, const Cost& sample) {
  const std::lock_guard lock(mutex_);
  if (const auto found = codelets_.find(codelet); found != codelets_.end()) return found->second;
  auto& [name, models] = *codelets_.try_emplace(std::string(codelet)).first;
  models.on_cpu = &processors_.front().model(name, 1);
  const double stated = sample.cuda - sample.link;
  for (const auto& [gpu, processor] : gpus_) {
    models.on_gpus.push_back(&processor->model(name, stated > 0 ? gpu.kernel_seconds(sample) / stated : 1));
  }
  return models;
}

std::vector<std::string> Models::take_warnings() {
  if (std::string failure = store(); !failure.empty()) return {std::move(failure)};
  const std::lock_guard lock(mutex_);
  for (Processor& processor : processors_) {
    for (const auto& [codelet, model] : processor.running) {
      const auto stored = processor.stored.factors.find(codelet);
      if (calibrate_ > 0 || stored == processor.stored.factors.end()) continue;
      const double drift = model.factor() / stored->second;
      if (drift < max_drift && drift > 1 / max_drift) continue;
      warnings_.push_back(fmt::format("{}: {} takes {:.2g} times as long as this model says; {}",
                                      processor.stored.file.string(), codelet, drift, remedy));
      processor.stored.factors.erase(stored);
    }
  }
  return std::exchange(warnings_, {});
}

std::string Models::store() {
  if (calibrate_ == 0) return {};
  const std::lock_guard lock(mutex_);
  for (Processor& processor : processors_) {
    for (const auto& [codelet, model] : processor.running) {
      if (model.samples() > 0) processor.stored.factors[codelet] = model.factor();
    }
    if (processor.stored.hardware.empty()) continue;
    try {
      store_models(processor.stored.hardware, processor.stored.factors);
    } catch (const std::exception& error) {
      return error.what();
    }
  }
  return {};
}

}  // namespace ewald::detail
