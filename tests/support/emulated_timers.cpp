// The engine times a task or a copy between two events from cudaEventCreate. StarPU then records one that it made in
// another way, by which it learns of the end.
// - With $EWALD_EMULATED_TURNS set, tasks take turns on the card, so a trace has the time of each by itself.
// - $EWALD_EMULATED_SLOWDOWNS, as in "1,32", makes GPUs cards with that fraction of the rate in doubles: their tasks'
//   times are stretched, and their ends held back.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <sstream>
#include <utility>
#include <vector>

#include "tests/support/emulated_gpus.hpp"

int ewald::testing::slowdown_of(int device) {
  static const std::vector<int> slowdowns = [] {
    const char* const listed = std::getenv("EWALD_EMULATED_SLOWDOWNS");
    std::istringstream numbers(listed != nullptr ? listed : "");
    std::vector<int> read;
    for (int each = 0; numbers >> each; numbers.ignore()) read.push_back(each);
    return read;
  }();
  return device < std::ssize(slowdowns) ? slowdowns[device] : 1;
}

namespace {

using Clock = std::chrono::steady_clock;

struct Task {
  cudaEvent_t begin = nullptr, end = nullptr;
  Clock::time_point launched{};
};

struct Timers {
  std::shared_mutex events_mutex;
  std::set<cudaEvent_t> events;
  std::mutex turn;  // Held from a timer's start to its stop.
  cudaEvent_t last_stop = nullptr;

  bool has(cudaEvent_t event) {
    const std::shared_lock lock(events_mutex);
    return events.contains(event);
  }
};

Timers& timers() {
  static auto* const all = new Timers;  // Never destroyed: a host program may stop the engine from atexit.
  return *all;
}

// Each GPU has a thread of its own.
thread_local Task launching;
thread_local std::map<cudaEvent_t, Task> launched;
thread_local std::set<cudaEvent_t> stretched;  // The first events of tasks.
thread_local Clock::time_point last_end;

int slowdown() {
  int device = 0;
  cudaGetDevice(&device);
  return ewald::testing::slowdown_of(device);
}

bool is_for_tasks(cudaStream_t stream) {
  static const auto worker = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "starpu_worker_get_id"));
  static const auto own = reinterpret_cast<cudaStream_t (*)()>(dlsym(RTLD_DEFAULT, "starpu_cuda_get_local_stream"));
  return worker() >= 0 && own() == stream;
}

void follow_slowed_task(cudaEvent_t event, cudaStream_t stream) {
  stretched.erase(event);
  if (!is_for_tasks(stream)) return;
  if (!timers().has(event)) {
    if (launching.end != nullptr) launched[event] = std::exchange(launching, {});
  } else if (launching.begin == nullptr) {
    launching = {event, nullptr, Clock::now()};
    stretched.insert(event);
  } else {
    launching.end = event;
  }
}

cudaError_t record_in_turn(cudaEvent_t event, cudaStream_t stream) {
  static const auto record = EWALD_REAL(cudaEventRecord);
  static const auto wait = EWALD_REAL(cudaStreamWaitEvent);
  thread_local std::unique_lock turn(timers().turn, std::defer_lock);
  if (!turn.owns_lock()) {
    turn.lock();
    if (timers().last_stop != nullptr) wait(stream, timers().last_stop, 0);
    return record(event, stream);
  }
  const cudaError_t status = record(event, stream);
  timers().last_stop = event;
  turn.unlock();
  return status;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  static const auto real = EWALD_REAL(cudaEventCreate);
  const cudaError_t status = real(event);
  const std::lock_guard lock(timers().events_mutex);
  if (status == cudaSuccess) timers().events.insert(*event);
  return status;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  static const auto real = EWALD_REAL(cudaEventRecord);
  static const bool takes_turns = std::getenv("EWALD_EMULATED_TURNS") != nullptr;
  if (slowdown() > 1) follow_slowed_task(event, stream);
  // Copies take no turns: StarPU holds their buffer's lock meanwhile, which would hold up the submitting thread.
  return takes_turns && timers().has(event) && is_for_tasks(stream) ? record_in_turn(event, stream)
                                                                    : real(event, stream);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t begin, cudaEvent_t end) {
  static const auto real = EWALD_REAL(cudaEventElapsedTime);
  const cudaError_t status = real(milliseconds, begin, end);
  if (!stretched.contains(begin)) return status;
  constexpr float launch = 0.01F;  // It takes as long on any card.
  *milliseconds += std::max(*milliseconds - launch, 0.0F) * static_cast<float>(slowdown() - 1);
  return status;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  static const auto real = EWALD_REAL(cudaEventQuery);
  const cudaError_t status = real(event);
  const auto found = launched.find(event);
  if (status != cudaSuccess || found == launched.end()) return status;
  float milliseconds = 0;
  cudaEventElapsedTime(&milliseconds, found->second.begin, found->second.end);
  const auto length =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<float, std::milli>(milliseconds));
  const Clock::time_point end = std::max(last_end, found->second.launched) + length;
  if (Clock::now() < end) return cudaErrorNotReady;
  last_end = end;
  launched.erase(found);
  return cudaSuccess;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
