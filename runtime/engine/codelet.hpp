// The one adapter from a descriptor to a codelet. docs/architecture.md says what a descriptor holds.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "runtime/engine/buffer.hpp"

namespace ewald::detail {

/// One buffer of a task. `data` is filled in on the worker, and stays null for an empty buffer.
struct Operand {
  Handle* handle;
  Access access;
  std::size_t size;
  void* data = nullptr;
};

/// A task with its types erased. Only this reaches the code that knows StarPU.
class Call {
 public:
  virtual ~Call() = default;
  virtual void run_on_cpu() const = 0;
  virtual void run_on_cuda(Stream stream) const = 0;

  const char* name = nullptr;
  bool has_cuda = false;
  Cost cost;
  std::vector<Operand> operands;
};

/// How one parameter of a codelet takes its buffers at submission, and makes its views on the worker.
template <class Parameter>
struct Binding;

template <class T, Access A>
struct Binding<View<T, A>> {
  static std::size_t add(std::vector<Operand>& operands, const Buffer<T>& buffer) {
    operands.push_back({buffer.handle().get(), A, buffer.size()});
    return buffer.size();
  }
  static View<T, A> view(std::span<const Operand> own) { return {static_cast<T*>(own[0].data), own[0].size}; }
};

template <class V>
struct Binding<Many<V>> {
  static std::size_t add(std::vector<Operand>& operands, const auto& buffers) {
    std::size_t total = 0;
    for (const auto& buffer : buffers) total += Binding<V>::add(operands, buffer);
    return total;
  }
  static std::vector<V> view(std::span<const Operand> own) {
    std::vector<V> views(own.size());
    for (std::size_t i = 0; i < own.size(); ++i) views[i] = Binding<V>::view(own.subspan(i, 1));
    return views;
  }
};

template <class K>
constexpr bool runs_on_cuda =
#ifdef EWALD_WITH_CUDA
    requires {
  &K::cuda;
};
#else
    false;
#endif

template <class K, class = decltype(&K::cpu)>
class TypedCall;

template <class K, class... P>
class TypedCall<K, void (*)(const typename K::Params&, P...)> final : public Call {
 public:
  template <class... B>
  explicit TypedCall(const typename K::Params& params, const B&... buffers) : params_(params) {
    static_assert(sizeof...(B) == sizeof...(P), "give one buffer for each view that the codelet takes");
    name = K::name;
    has_cuda = runs_on_cuda<K>;
    operands.reserve(sizeof...(P));
    [[maybe_unused]] std::size_t next = 0;
    const std::array<std::size_t, sizeof...(P)> sizes{add<P>(++next, buffers)...};
    if constexpr (requires { K::cost(params); }) {
      cost = K::cost(params);
    } else {
      cost = std::apply([&](auto... size) { return K::cost(params, size...); }, sizes);
    }
  }

  void run_on_cpu() const override {
    with_views([&](const auto&... views) { K::cpu(params_, views...); }, std::index_sequence_for<P...>{});
  }

  void run_on_cuda([[maybe_unused]] Stream stream) const override {
    if constexpr (runs_on_cuda<K>) {
      static_assert(std::is_same_v<decltype(&K::cuda), void (*)(Stream, const typename K::Params&, P...)>,
                    "cpu and cuda must take the same views");
      with_views([&](const auto&... views) { K::cuda(stream, params_, views...); }, std::index_sequence_for<P...>{});
    }
  }

 private:
  template <class Parameter>
  std::size_t add(std::size_t next, const auto& buffers) {
    const std::size_t size = Binding<Parameter>::add(operands, buffers);
    first_[next] = operands.size();
    return size;
  }

  template <std::size_t... I>
  void with_views(const auto& function, std::index_sequence<I...> /*unused*/) const {
    function(Binding<P>::view({operands.data() + first_[I], first_[I + 1] - first_[I]})...);
  }

  typename K::Params params_;
  std::array<std::size_t, sizeof...(P) + 1> first_{};  // Where each parameter's operands start.
};

}  // namespace ewald::detail
