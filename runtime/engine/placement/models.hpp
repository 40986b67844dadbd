#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/engine/placement/gpu.hpp"
#include "runtime/engine/placement/performance_model.hpp"
#include "runtime/engine/stored_models.hpp"

namespace ewald::detail {

/// One codelet's models. GPUs of one name share theirs.
struct CodeletModels {
  PerformanceModel* on_cpu = nullptr;
  std::vector<PerformanceModel*> on_gpus;  // In the engine's order. Without GPUs there is one, for traces.
};

/// The performance models of a running engine. They start from the stored ones, or else from each GPU's properties,
/// and go on learning. Thread-safe.
class Models {
 public:
  /// STARPU_CALIBRATE: 0 stores nothing, 1 adds to the stored models, and 2 replaces them.
  Models(const std::vector<Gpu>& gpus, int calibrate);

  /// At the first call for a codelet, `sample` tells what bounds its work.
  const CodeletModels& of(std::string_view codelet, const Cost& sample);

  /// About stored models that could not be used, or that the tasks so far contradict. Each is given once.
  /// A calibrating engine stores its models instead.
  std::vector<std::string> take_warnings();
  /// If calibrating. Returns why that failed, or nothing.
  std::string store();

 private:
  /// The cores, or the GPUs of one name.
  struct Processor {
    StoredModels stored;
    std::map<std::string, PerformanceModel> running;

    PerformanceModel& model(const std::string& codelet, double first_factor);
  };

  Processor& load(const std::string& hardware);

  const int calibrate_;
  std::mutex mutex_;
  std::deque<Processor> processors_;  // The cores come first.
  std::vector<std::pair<Gpu, Processor*>> gpus_;
  std::map<std::string, CodeletModels, std::less<>> codelets_;
  std::vector<std::string> warnings_;
};

}  // namespace ewald::detail
