// Engines for tests. A process has one at a time, so each function here stops the one before.
#pragma once

#include <functional>

#include "runtime/engine/engine.hpp"

namespace ewald::testing {

/// The suite's usual engine, which keeps running from test to test. It has the default workers, so STARPU_NCPU,
/// STARPU_NCUDA and STARPU_SCHED choose what a run of the suite covers.
Engine& shared_engine();

/// An engine with these options, until the next call of a function here.
Engine& fresh_engine(const EngineOptions& options);

/// CPU workers in two NUMA nodes (a synthetic topology), with real copies between them.
Engine& two_node_engine(EngineOptions options = {});

/// An engine on which every task's inputs must be copied: GPU workers alone if there are any, else one CPU worker
/// whose memory is not main memory. Statistics::bytes_by_name then shows exactly what moved.
Engine& remote_memory_engine();

void stop_engine();

/// Calls `run` on CPU-only engines with eager, lws, dmdas and random, each with one worker, with several and with two
/// memory nodes, and with several grains. Failures name the engine.
void for_each_cpu_schedule(const std::function<void(Engine&)>& run);

int gpu_count();

}  // namespace ewald::testing
