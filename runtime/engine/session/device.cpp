#include "runtime/engine/session/device.hpp"

#ifdef EWALD_WITH_CUDA
#include <cuda_runtime_api.h>

#include <future>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>
#endif

namespace ewald::detail {

#ifdef EWALD_WITH_CUDA
namespace {

/// CUDA also keeps a failure for the thread's next check, where it would be blamed on something else.
bool succeeded(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

struct SpareEvents {
  std::mutex mutex;
  std::map<int, std::vector<cudaEvent_t>> by_device;
};

SpareEvents& spare_events() {
  static auto* const spare = new SpareEvents;  // Never destroyed: a host program may stop the engine from atexit.
  return *spare;
}

cudaEvent_t record_event(int device, Stream stream) {
  cudaEvent_t event = nullptr;
  {
    const std::lock_guard lock(spare_events().mutex);
    if (auto& spare = spare_events().by_device[device]; !spare.empty()) {
      event = spare.back();
      spare.pop_back();
    }
  }
  if (event == nullptr && !succeeded(cudaEventCreate(&event))) return nullptr;
  succeeded(cudaEventRecord(event, stream));
  return event;
}

}  // namespace

int device_count() {
  int count = 0;
  return succeeded(cudaGetDeviceCount(&count)) ? count : 0;
}

std::string device_name(int device) {
  cudaDeviceProp properties{};
  return succeeded(cudaGetDeviceProperties(&properties, device)) ? properties.name : "unknown GPU";
}

Gpu describe_device(int device) {
  const auto attribute = [device](cudaDeviceAttr which) {
    int value = 0;
    return succeeded(cudaDeviceGetAttribute(&value, which, device)) ? value : 0;
  };
  Gpu gpu{device, device_name(device)};
  const int multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  if (multiprocessors == 0) return gpu;
  gpu.multiprocessors = multiprocessors;
  // No attribute gives the single-precision units of a multiprocessor. They doubled with compute capability 8.6.
  const int capability =
      10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
  const double fp32 = 2e3 * attribute(cudaDevAttrClockRate) * multiprocessors * (capability >= 86 ? 128 : 64);
  if (const int ratio = attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio); ratio > 0 && fp32 > 0) {
    gpu.fp64_per_second = fp32 / ratio;
  }
  const double bytes = 2e3 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  if (bytes > 0) gpu.bytes_per_second = bytes;
  return gpu;
}

void open_devices(const std::vector<int>& devices) {
  std::vector<std::future<void>> opened;
  opened.reserve(devices.size());
  for (const int device : devices) {
    opened.push_back(std::async(std::launch::async, [device] {
      cudaError_t status = cudaSetDevice(device);
      if (status == cudaSuccess) status = cudaFree(nullptr);
      if (status == cudaSuccess) return;
      throw std::runtime_error("GPU " + std::to_string(device) + " cannot be used: " + cudaGetErrorString(status) +
                               "; CUDA_VISIBLE_DEVICES or --gpus 0 leaves it out");
    }));
  }
  for (std::future<void>& each : opened) each.get();
}

std::optional<int> device_of(const void* memory) {
  cudaPointerAttributes attributes{};
  if (!succeeded(cudaPointerGetAttributes(&attributes, memory)) || attributes.type != cudaMemoryTypeDevice) return {};
  return attributes.device;
}

bool pin(void* memory, std::size_t bytes) {
  return succeeded(cudaHostRegister(memory, bytes, cudaHostRegisterPortable));
}

void unpin(void* memory) { succeeded(cudaHostUnregister(memory)); }

void check_launches(const char* codelet) {
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    throw std::runtime_error(std::string(codelet) + ": " + cudaGetErrorString(status));
  }
}

void forget_failed_launches() { cudaGetLastError(); }

void StreamTimer::start(Stream stream) {
  succeeded(cudaGetDevice(&device_));
  begin_ = record_event(device_, stream);
}

void StreamTimer::stop(Stream stream) { end_ = record_event(device_, stream); }

bool StreamTimer::done() const { return end_ == nullptr || cudaEventQuery(end_) != cudaErrorNotReady; }

double StreamTimer::take_seconds() {
  float milliseconds = 0;
  if (begin_ != nullptr && end_ != nullptr) succeeded(cudaEventElapsedTime(&milliseconds, begin_, end_));
  const std::lock_guard lock(spare_events().mutex);
  for (cudaEvent_t event : {begin_, end_}) {
    if (event != nullptr) spare_events().by_device[device_].push_back(event);
  }
  begin_ = end_ = nullptr;
  return 1e-3 * milliseconds;
}

void StreamTimer::destroy_spare_events() {
  const std::lock_guard lock(spare_events().mutex);
  for (const auto& [device, events] : spare_events().by_device) {
    for (cudaEvent_t event : events) succeeded(cudaEventDestroy(event));
  }
  spare_events().by_device.clear();
}

#else

int device_count() { return 0; }
void open_devices(const std::vector<int>& /*devices*/) {}
std::string device_name(int /*device*/) { return {}; }
Gpu describe_device(int /*device*/) { return {}; }
std::optional<int> device_of(const void* /*memory*/) { return {}; }
bool pin(void* /*memory*/, std::size_t /*bytes*/) { return false; }
void unpin(void* /*memory*/) {}
void check_launches(const char* /*codelet*/) {}
void forget_failed_launches() {}
void StreamTimer::start(Stream /*stream*/) {}
void StreamTimer::stop(Stream /*stream*/) {}
bool StreamTimer::done() const { return true; }
double StreamTimer::take_seconds() { return 0; }
void StreamTimer::destroy_spare_events() {}

#endif

}  // namespace ewald::detail
