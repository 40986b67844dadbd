// The engine's own calls to CUDA. In a build without it there are no devices, and nothing else here is reached.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "codelets/core/view.hpp"
#include "runtime/engine/placement/gpu.hpp"

struct CUevent_st;

namespace ewald::detail {

/// 0 without a driver.
int device_count();
std::string device_name(int device);
Gpu describe_device(int device);
/// Makes their contexts. Throws for a GPU that is full or taken, where StarPU would abort.
void open_devices(const std::vector<int>& devices);

/// The GPU that holds this memory, or nothing for host memory.
std::optional<int> device_of(const void* memory);

/// Returns whether it worked. Memory that could not be pinned is only slower to copy.
bool pin(void* memory, std::size_t bytes);
void unpin(void* memory);

/// Throws if a launch on this thread has failed since the last call.
void check_launches(const char* codelet);
void forget_failed_launches();

/// Times what is queued on a stream of the current device between start and stop.
class StreamTimer {
 public:
  void start(Stream stream);
  void stop(Stream stream);
  bool started() const { return begin_ != nullptr; }
  bool done() const;
  /// Once done. Frees the timer's events for another to use.
  double take_seconds();

  static void destroy_spare_events();

 private:
  int device_ = 0;
  CUevent_st* begin_ = nullptr;
  CUevent_st* end_ = nullptr;
};

}  // namespace ewald::detail
