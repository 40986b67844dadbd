#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace ewald {

/// What Future::get throws after Future::cancel.
class Cancelled : public std::runtime_error {
 public:
  Cancelled() : std::runtime_error("the work was cancelled") {}
};

template <class R>
class Future;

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
  bool wait_until(std::chrono::steady_clock::time_point deadline) const;
  std::exception_ptr error() const;
  /// Only the first error counts. The tasks that have not started are skipped.
  void fail(std::exception_ptr error);

 private:
  std::shared_ptr<ItemState> state_;
};

template <class R>
struct FutureFor {
  using type = Future<R>;
};
template <class R>
struct FutureFor<Future<R>> {
  using type = Future<R>;
};

/// The future of what a function returns, which may itself be a future.
template <class F, class... Arguments>
using FutureOf = typename FutureFor<std::invoke_result_t<F&, Arguments...>>::type;

template <class F, class R>
struct Continued {
  using type = FutureOf<F, R>;
};
template <class F>
struct Continued<F, void> {
  using type = FutureOf<F>;
};

}  // namespace detail

/// The result of a frame, a shot or a call. One thread at a time may use it.
template <class R>
class [[nodiscard]] Future {
 public:
  Future() = default;
  /// `next` is called once the item has ended without error. It returns the result, or the future of further work.
  template <class F>
  Future(detail::Completion completion, F next) : completion_(std::move(completion)) {
    if constexpr (std::is_same_v<std::invoke_result_t<F&>, Future>) {
      continuation_ = std::move(next);
    } else {
      result_ = std::move(next);
    }
  }

  Future(Future&&) noexcept = default;
  /// The old item may use memory that its functions own, so it ends first.
  Future& operator=(Future&& other) noexcept {
    take_over(other);
    return *this;
  }

  bool valid() const { return result_ || continuation_; }
  /// Whether get would return without waiting. Runs the continuations that are due.
  bool ready() const {
    return advance([](const detail::Completion& item) { return item.ready(); });
  }

  void wait() const {
    advance([](const detail::Completion& item) {
      item.wait();
      return true;
    });
  }

  /// Returns whether the result is ready.
  bool wait_for(std::chrono::duration<double> limit) const {
    constexpr std::chrono::duration<double> century = std::chrono::years(100);  // Much more would overflow the clock.
    const auto deadline = std::chrono::steady_clock::now() +
                          std::chrono::ceil<std::chrono::nanoseconds>(limit < century ? limit : century);
    return advance([deadline](const detail::Completion& item) { return item.wait_until(deadline); });
  }

  /// Skips the tasks and continuations that have not started, without waiting. get then throws Cancelled, or an
  /// earlier error, and the outputs are undefined.
  void cancel() { completion_.fail(std::make_exception_ptr(Cancelled())); }

  /// Waits, then returns the result or rethrows the first error of the tasks and continuations. Call it once.
  R get() {
    if (!valid()) throw std::logic_error("this future has no result to give");
    wait();
    const std::function<R()> result = std::exchange(result_, nullptr);
    continuation_ = nullptr;
    if (const std::exception_ptr error = completion_.error()) std::rethrow_exception(error);
    return result();
  }

  /// The future of `next(result)`. `next` may submit more work and return its future. It runs on the thread that holds
  /// the new future, within ready, wait or get, and not after an error.
  template <class F>
  auto then(F next) && -> typename detail::Continued<F, R>::type {
    using Next = typename detail::Continued<F, R>::type;
    if (!valid()) throw std::logic_error("this future has no result to continue from");
    if (continuation_) {
      return Next(std::move(completion_), [first = std::exchange(continuation_, nullptr),
                                           next = std::move(next)]() mutable { return first().then(std::move(next)); });
    }
    return Next(std::move(completion_), [result = std::exchange(result_, nullptr), next = std::move(next)]() mutable {
      if constexpr (std::is_void_v<R>) {
        result();
        return next();
      } else {
        return next(result());
      }
    });
  }

 private:
  void take_over(const Future& other) const noexcept {
    completion_ = std::move(other.completion_);
    result_ = std::exchange(other.result_, nullptr);
    continuation_ = std::exchange(other.continuation_, nullptr);
  }

  bool advance(const auto& has_ended) const {
    while (has_ended(completion_)) {
      if (!continuation_ || completion_.error()) return true;
      try {
        const Future further = continuation_();
        if (!further.valid()) throw std::logic_error("a continuation returned a future without a result");
        take_over(further);
      } catch (...) {
        completion_.fail(std::current_exception());
      }
    }
    return false;
  }

  // A valid future has one of the two.
  mutable std::function<R()> result_;
  mutable std::function<Future()> continuation_;
  mutable detail::Completion completion_;
};

/// For a continuation that has no more work to submit.
template <class R>
Future<R> ready_future(R value) {
  return {detail::Completion(), [own = std::make_shared<R>(std::move(value))] { return std::move(*own); }};
}

}  // namespace ewald
