#pragma once

#include <memory>
#include <optional>

#include "runtime/engine/data/data.hpp"
#include "runtime/engine/data/host_pool.hpp"
#include "runtime/engine/placement/models.hpp"
#include "runtime/engine/record/program_trace.hpp"
#include "runtime/engine/record/recorder.hpp"
#include "runtime/engine/session/session.hpp"
#include "runtime/engine/tasks/tasks.hpp"

namespace ewald::detail {

/// The parts of an Engine. StarPU calls back into them until it has shut down, so they stop in an order of their own.
class Runtime {
 public:
  explicit Runtime(const EngineOptions& options)
      : options(options),
        session(std::in_place, options),
        pool(std::make_shared<HostPool>(session->workers().cuda > 0)),
        recorder(options.trace),
        registry(std::in_place, *pool, session->workers().cuda > 0 ? pageable : *pool, recorder),
        models(session->gpus(), session->calibrate()),
        placer(*session, models, options),
        tasks(*session, recorder, models, placer) {}

  ~Runtime() {
    tasks.drain();
    models.store();
    registry.reset();
    session.reset();
    pool->retire();
  }

  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  const EngineOptions options;
  ProgramTrace program_trace;
  std::optional<Session> session;
  const std::shared_ptr<HostPool> pool;  // Shared with the arrays.
  HostPool pageable{false};
  Recorder recorder;
  std::optional<Registry> registry;
  Models models;
  Placer placer;
  Tasks tasks;
};

}  // namespace ewald::detail
