#include "tests/support/backends.hpp"

#include <hwy/targets.h>

#include <cstring>
#include <stdexcept>

#include "tests/support/engines.hpp"

#ifdef EWALD_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ewald::testing {
namespace {

#ifdef EWALD_WITH_CUDA
void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
#endif

}  // namespace

std::vector<Backend> all_backends() {
  static const std::int64_t supported = hwy::SupportedTargets();
  std::vector<Backend> backends;
  for (std::int64_t left = HWY_TARGETS; left != 0; left &= left - 1) {
    const std::int64_t target = left & -left;
    backends.push_back({hwy::TargetName(target), target, (supported & target) != 0});
  }
  backends.push_back({"CUDA", 0, gpu_count() > 0});
  return backends;
}

void BackendTest::SetUp() {
  if (!GetParam().available) GTEST_SKIP() << GetParam().name << " is not available here";
  hwy::SetSupportedTargetsForTest(GetParam().simd_target);
}

void BackendTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

void* Staging::stage(const void* host, std::size_t bytes, Access access) {
  if (bytes == 0) return nullptr;
  void* const own = const_cast<void*>(host);
  if (access == Access::write || access == Access::scratch) std::memset(own, 0xFF, bytes);
  if (!cuda_) return own;
  Copy& copy = copies_.emplace_back(Copy{own, nullptr, bytes, access != Access::read});
#ifdef EWALD_WITH_CUDA
  check(cudaMalloc(&copy.device, bytes));
  check(cudaMemcpy(copy.device, host, bytes, cudaMemcpyHostToDevice));
#endif
  return copy.device;
}

void Staging::finish() {
#ifdef EWALD_WITH_CUDA
  if (!cuda_) return;
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  for (const Copy& copy : copies_) {
    if (copy.comes_back) check(cudaMemcpy(copy.host, copy.device, copy.bytes, cudaMemcpyDeviceToHost));
  }
#endif
}

Staging::~Staging() {
#ifdef EWALD_WITH_CUDA
  for (const Copy& copy : copies_) cudaFree(copy.device);
#endif
}

}  // namespace ewald::testing
