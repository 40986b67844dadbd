// Preloaded over the CUDA runtime, shows $EWALD_HOLLOW_GPUS devices on a machine without any. They hold no data and run
// no kernel, which is enough for the engine's start. With $EWALD_HOLLOW_LOCKS, a folder, each serves only one process
// at a time, as in the mode EXCLUSIVE_PROCESS. $EWALD_HOLLOW_COPY_US is the time of a large copy.
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace {

constexpr std::size_t device_bytes = std::size_t{1} << 30;
thread_local int current_device = 0;
std::mutex mutex;
std::map<int, int> locks;  // By device.

int setting(const char* name) { return std::getenv(name) != nullptr ? std::atoi(std::getenv(name)) : 0; }

cudaError_t open_context() {
  const char* const folder = std::getenv("EWALD_HOLLOW_LOCKS");
  const std::scoped_lock guard(mutex);
  if (folder == nullptr || locks.contains(current_device)) return cudaSuccess;
  const std::string name = std::string(folder) + '/' + std::to_string(current_device);
  const int lock = open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
    close(lock);
    return cudaErrorDevicesUnavailable;
  }
  locks[current_device] = lock;
  return cudaSuccess;
}

cudaError_t copy(std::size_t bytes) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::microseconds(bytes > 1 << 20 ? setting("EWALD_HOLLOW_COPY_US") : 0);
  while (Clock::now() <= end) {
  }
  return cudaSuccess;
}

cudaError_t allocate(void** memory, std::size_t bytes) {
  *memory = std::malloc(bytes);
  return open_context();
}

cudaError_t release(void* memory) {
  std::free(memory);
  return open_context();
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  *count = setting("EWALD_HOLLOW_GPUS");
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= setting("EWALD_HOLLOW_GPUS")) return cudaErrorInvalidDevice;
  current_device = device;
  return open_context();
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaDeviceReset() {
  const std::scoped_lock guard(mutex);
  if (const auto lock = locks.extract(current_device)) close(lock.mapped());
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  ("hollow " + std::to_string(device)).copy(properties->name, sizeof properties->name - 1);
  properties->totalGlobalMem = device_bytes;
  properties->concurrentKernels = 1;
  properties->unifiedAddressing = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = 0;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = device_bytes;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = device != peer ? 1 : 0;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) { return allocate(memory, bytes); }
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) { return allocate(memory, bytes); }
cudaError_t cudaFree(void* memory) { return release(memory); }
cudaError_t cudaFreeHost(void* memory) { return release(memory); }
cudaError_t cudaMemcpy(void*, const void*, size_t bytes, cudaMemcpyKind) { return copy(bytes); }
cudaError_t cudaMemcpyPeer(void*, int, const void*, int, size_t bytes) { return copy(bytes); }
cudaError_t cudaMemset(void*, int, size_t) { return cudaSuccess; }
cudaError_t cudaHostRegister(void*, size_t, unsigned) { return cudaSuccess; }
cudaError_t cudaHostUnregister(void*) { return cudaSuccess; }
cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t*, unsigned) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
