// Preloaded over the CUDA runtime, shows $EWALD_EMULATED_GPUS devices that are all the first real one. That tests the
// answers with several GPU workers and memories. It shows neither their speed nor a pointer used on the wrong device.
// With $EWALD_EMULATED_TURNS set, tasks and copies take turns on the card, so a trace has the time of each by itself.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>
#include <shared_mutex>

namespace {

thread_local int current_device = 0;

int emulated_count() {
  const char* const count = std::getenv("EWALD_EMULATED_GPUS");
  return count != nullptr ? std::max(1, std::atoi(count)) : 4;
}

bool is_emulated(int device) { return device >= 0 && device < emulated_count(); }

/// The engine times a task or a copy between two events from cudaEventCreate. StarPU makes its own in another way.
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

bool takes_turns() {
  static const bool is_set = std::getenv("EWALD_EMULATED_TURNS") != nullptr;
  return is_set;
}

}  // namespace

#define EWALD_REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  const cudaError_t status = EWALD_REAL(cudaGetDeviceCount)(count);
  if (status == cudaSuccess && *count > 0) *count = emulated_count();
  return status;
}

cudaError_t cudaSetDevice(int device) {
  static const auto real = EWALD_REAL(cudaSetDevice);
  if (!is_emulated(device)) return cudaErrorInvalidDevice;
  current_device = device;
  return real(0);
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!is_emulated(device)) return cudaErrorInvalidDevice;
  const cudaError_t status = EWALD_REAL(cudaGetDeviceProperties)(properties, 0);
  properties->totalGlobalMem /= emulated_count();
  return status;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return is_emulated(device) ? EWALD_REAL(cudaDeviceGetAttribute)(value, attribute, 0) : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = device != peer ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int /*peer*/, unsigned /*flags*/) { return cudaSuccess; }

cudaError_t cudaMemcpyPeer(void* target, int /*to*/, const void* source, int /*from*/, size_t bytes) {
  return EWALD_REAL(cudaMemcpy)(target, source, bytes, cudaMemcpyDeviceToDevice);
}

cudaError_t cudaMemcpyPeerAsync(void* target, int /*to*/, const void* source, int /*from*/, size_t bytes,
                                cudaStream_t stream) {
  static const auto real = EWALD_REAL(cudaMemcpyAsync);
  return real(target, source, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  static const auto real = EWALD_REAL(cudaEventCreate);
  const cudaError_t status = real(event);
  const std::lock_guard lock(timers().events_mutex);
  if (status == cudaSuccess) timers().events.insert(*event);
  return status;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  static const auto record = EWALD_REAL(cudaEventRecord);
  if (!takes_turns() || !timers().has(event)) return record(event, stream);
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

/// A reset of one would destroy the memory of all.
cudaError_t cudaDeviceReset() { return cudaSuccess; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
