// How a call from Python gets the engine, and waits for it.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/future.hpp"
#include "runtime/engine/interruption.hpp"

namespace ewald::python {

namespace nb = nanobind;

/// It starts at the first call, which needs the GIL, and outlives every Python object. Throws in a forked child.
Engine& engine();

/// Whether this process was forked from one whose engine had started. It has no workers, and its locks may be taken.
bool is_forked();

/// For the callbacks of a job within without_gil. Throws Cancelled if a signal's handler has raised.
void check_signals();

/// While one lives, the end of the interpreter leaves the engine running. For a thread that uses it.
struct EngineUse {
  EngineUse();
  ~EngineUse();
  EngineUse(const EngineUse&) = delete;
  EngineUse& operator=(const EngineUse&) = delete;
};

/// An owner for what holds Python's objects. Any thread may drop it: without the GIL, it lasts until a call ends.
std::shared_ptr<void> for_any_thread(std::shared_ptr<void> held);

namespace detail {
void call_without_gil(const std::function<void()>& work);
/// With GPUs, polls for a moment. A thread that has slept wakes late and with cold caches, which costs Python and
/// PyTorch as much as a short call takes.
void poll_briefly(const std::function<bool()>& is_ready);
}  // namespace detail

/// Returns work(), which must not touch a Python object. Ctrl-C cancels the futures that it waits for.
template <class Work>
auto without_gil(Work&& work) {
  if constexpr (std::is_void_v<std::invoke_result_t<Work&>>) {
    detail::call_without_gil(std::ref(work));
  } else {
    std::optional<std::invoke_result_t<Work&>> result;
    detail::call_without_gil([&] { result.emplace(work()); });
    return std::move(*result);
  }
}

/// Within without_gil: the future's result. Unlike get(), it does not wait for the tasks that are running at Ctrl-C,
/// unless they use the caller's memory through gather or scatter.
template <class R>
R result_of(Future<R> future) {
  try {
    detail::poll_briefly([&] { return future.ready(); });
    while (!future.wait_for(Interruption::interval)) check_signals();
  } catch (...) {
    future.cancel();
    throw;
  }
  return future.get();
}

/// The exceptions, the engine's options and its statistics.
void bind_engine(nb::module_& module);

}  // namespace ewald::python
