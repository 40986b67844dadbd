#include "tests/support/engines.hpp"

#include <gtest/gtest.h>

#include <memory>

#include "runtime/engine/session/device.hpp"
#include "runtime/engine/session/environment.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

std::unique_ptr<Engine> engine;
bool engine_is_shared = false;

}  // namespace

void stop_engine() {
  engine.reset();
  engine_is_shared = false;
}

Engine& fresh_engine(const EngineOptions& options) {
  stop_engine();
  engine = std::make_unique<Engine>(options);
  return *engine;
}

Engine& shared_engine() {
  if (!engine_is_shared) fresh_engine({});
  engine_is_shared = true;
  return *engine;
}

Engine& two_node_engine(EngineOptions options) {
  detail::ScopedEnvironment environment;
  environment.set("HWLOC_SYNTHETIC", "numa:2 core:1 pu:1");
  environment.set("STARPU_USE_NUMA", "1");
  options.cpus = 2;
  options.gpus = 0;
  return fresh_engine(options);
}

Engine& remote_memory_engine() {
  if (gpu_count() > 0) return fresh_engine({.cpus = 0, .gpus = 1});
  return two_node_engine({.sched = build_path("lib/liblast_worker.so")});
}

void for_each_cpu_schedule(const std::function<void(Engine&)>& run) {
  std::size_t grain = 0;
  for (const char* const policy : {"eager", "lws", "dmdas", "random", "ewald"}) {
    for (const int cpus : {1, 3, 2}) {
      const EngineOptions options{.cpus = cpus, .gpus = 0, .sched = policy, .grain = cpus == 1 ? 0 : ++grain};
      SCOPED_TRACE(::testing::Message() << policy << " with " << cpus << " workers"
                                        << (cpus == 2 ? " on two nodes" : "") << " and grain " << options.grain);
      run(cpus == 2 ? two_node_engine(options) : fresh_engine(options));
    }
  }
  stop_engine();
}

int gpu_count() { return detail::device_count(); }

}  // namespace ewald::testing
