#pragma once

#include <functional>
#include <memory>
#include <stdexcept>
#include <utility>

namespace ewald {
namespace detail {

class ItemState;

/// The end of one item. If the item uses its caller's memory, destruction waits for it.
class Completion {
 public:
  Completion() = default;
  explicit Completion(std::shared_ptr<ItemState> state) : state_(std::move(state)) {}
  Completion(Completion&&) noexcept = default;
  Completion& operator=(Completion&& other) noexcept;
  ~Completion();

  bool ready() const;
  void wait() const;
  void wait_and_rethrow() const;

 private:
  std::shared_ptr<ItemState> state_;
};

}  // namespace detail

/// The result of one item: a frame, a shot or a call.
template <class R>
class [[nodiscard]] Future {
 public:
  Future() = default;
  Future(detail::Completion completion, std::function<R()> result)
      : result_(std::move(result)), completion_(std::move(completion)) {}

  Future(Future&&) noexcept = default;
  /// The old item may use memory that its result function owns, so it ends first.
  Future& operator=(Future&& other) noexcept {
    completion_ = std::move(other.completion_);
    result_ = std::exchange(other.result_, nullptr);
    return *this;
  }

  bool valid() const { return static_cast<bool>(result_); }
  bool ready() const { return completion_.ready(); }
  void wait() const { completion_.wait(); }

  /// Waits, then returns the result or rethrows the first error of the item's tasks. Call it once.
  R get() {
    if (!valid()) throw std::logic_error("this future has no result to give");
    const std::function<R()> result = std::exchange(result_, nullptr);
    completion_.wait_and_rethrow();
    return result();
  }

 private:
  std::function<R()> result_;
  detail::Completion completion_;
};

}  // namespace ewald
