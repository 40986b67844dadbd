#pragma once

#include <string>
#include <vector>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/placement/gpu.hpp"

namespace ewald::detail {

/// StarPU, from starpu_init to starpu_shutdown, with the workers and policy that the options ask for.
class Session {
 public:
  explicit Session(const EngineOptions& options);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  const Workers& workers() const { return workers_; }
  const std::vector<Gpu>& gpus() const { return gpus_; }
  const std::string& policy() const { return policy_; }
  bool policy_predicts() const;
  /// The hardware threads to which GPU workers are bound.
  const std::vector<int>& gpu_threads() const { return gpu_threads_; }
  /// The value of STARPU_CALIBRATE.
  int calibrate() const { return calibrate_; }

 private:
  void start(const EngineOptions& options);

  Workers workers_;
  std::vector<Gpu> gpus_;
  std::string policy_;
  std::vector<int> gpu_threads_;
  int calibrate_ = 0;
};

}  // namespace ewald::detail
