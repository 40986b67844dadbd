// Preloaded over the CUDA runtime, shows $EWALD_EMULATED_GPUS devices that are all the first real one. That tests the
// answers with several GPU workers and memories. It shows neither their speed nor a pointer used on the wrong device.
// emulated_timers.cpp can also make them take turns, or slow them.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "tests/support/emulated_gpus.hpp"

namespace {

thread_local int current_device = 0;

int emulated_count() {
  const char* const count = std::getenv("EWALD_EMULATED_GPUS");
  return count != nullptr ? std::max(1, std::atoi(count)) : 4;
}

bool is_emulated(int device) { return device >= 0 && device < emulated_count(); }

}  // namespace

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
  if (const int slowdown = ewald::testing::slowdown_of(device); slowdown > 1) {
    const std::string name = "slowed " + std::to_string(slowdown) + " times";
    std::copy_n(name.c_str(), name.size() + 1, properties->name);
  }
  return status;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (!is_emulated(device)) return cudaErrorInvalidDevice;
  const cudaError_t status = EWALD_REAL(cudaDeviceGetAttribute)(value, attribute, 0);
  if (attribute == cudaDevAttrSingleToDoublePrecisionPerfRatio) *value *= ewald::testing::slowdown_of(device);
  return status;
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

/// A reset of one would destroy the memory of all.
cudaError_t cudaDeviceReset() { return cudaSuccess; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
