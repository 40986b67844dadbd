#include "runtime/engine/future.hpp"

#include "runtime/engine/item_state.hpp"
#include "runtime/engine/waits.hpp"

namespace ewald::detail {

void ItemState::wait() const {
  Waits& waits = Waits::of_this_thread();
  if (is_traced) waits.items.push_back(number);
  std::unique_lock lock(mutex_);
  if (!is_complete()) waits.time([&] { completed_.wait(lock, [this] { return is_complete(); }); });
}

Completion& Completion::operator=(Completion&& other) noexcept {
  const Completion replaced(std::exchange(state_, std::move(other.state_)));
  return *this;
}

Completion::~Completion() {
  if (state_ && state_->borrows_memory) state_->wait();
}

bool Completion::ready() const { return !state_ || state_->is_complete(); }

void Completion::wait() const {
  if (state_) state_->wait();
}

void Completion::wait_and_rethrow() const {
  wait();
  if (const std::exception_ptr error = state_ ? state_->error() : nullptr) std::rethrow_exception(error);
}

}  // namespace ewald::detail
