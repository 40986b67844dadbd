#include "runtime/engine/interruption.hpp"

#include <utility>

namespace ewald {
namespace {

thread_local Interruption* innermost = nullptr;

}  // namespace

Interruption::Interruption(std::function<void()> check)
    : check_(std::move(check)),
      due_(std::chrono::steady_clock::now() + interval),
      outer_(std::exchange(innermost, this)) {}

Interruption::~Interruption() { innermost = outer_; }

Interruption* Interruption::of_this_thread() { return innermost; }

std::exception_ptr Interruption::poll() {
  const auto now = std::chrono::steady_clock::now();
  if (error_ || now < due_) return error_;
  due_ = now + interval;
  try {
    check_();
  } catch (...) {
    error_ = std::current_exception();
  }
  return error_;
}

}  // namespace ewald
