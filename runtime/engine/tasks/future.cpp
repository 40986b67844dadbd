#include "runtime/engine/future.hpp"

#include "runtime/engine/interruption.hpp"
#include "runtime/engine/tasks/item_state.hpp"
#include "runtime/engine/tasks/waits.hpp"

namespace ewald::detail {

void ItemState::wait() const {
  Waits& waits = Waits::of_this_thread();
  if (is_traced) waits.items.push_back(number);
  std::unique_lock lock(mutex_);
  if (!is_complete()) waits.time([&] { completed_.wait(lock, [this] { return is_complete(); }); });
}

bool ItemState::wait_until(std::chrono::steady_clock::time_point deadline) const {
  Waits& waits = Waits::of_this_thread();
  std::unique_lock lock(mutex_);
  if (!is_complete()) waits.time([&] { completed_.wait_until(lock, deadline, [this] { return is_complete(); }); });
  if (is_traced && is_complete()) waits.items.push_back(number);
  return is_complete();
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
  if (!state_) return;
  if (Interruption* const interruption = Interruption::of_this_thread()) {
    while (!interruption->poll()) {
      if (state_->wait_until(std::chrono::steady_clock::now() + Interruption::interval)) return;
    }
    state_->fail(interruption->error());
  }
  state_->wait();
}

bool Completion::wait_until(std::chrono::steady_clock::time_point deadline) const {
  return !state_ || state_->wait_until(deadline);
}

std::exception_ptr Completion::error() const { return state_ ? state_->error() : nullptr; }

void Completion::fail(std::exception_ptr error) {
  if (!state_) {
    state_ = std::make_shared<ItemState>(0);
    state_->complete();
  }
  state_->fail(std::move(error));
}

}  // namespace ewald::detail
