// Runs one codelet by itself, without StarPU, on each SIMD target and on CUDA.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "codelets/core/view.hpp"
#include "runtime/engine/codelet.hpp"

namespace ewald::testing {

struct Backend {
  std::string name;
  std::int64_t simd_target = 0;  // 0 for CUDA.
  bool available = false;
  bool is_cuda() const { return simd_target == 0; }
};

std::vector<Backend> all_backends();
inline void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }

/// Selects its back end for the test, or skips visibly. Derive a suite from it and use EWALD_ON_ALL_BACKENDS.
class BackendTest : public ::testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;
  void TearDown() override;
};

#define EWALD_ON_ALL_BACKENDS(suite)                                                          \
  INSTANTIATE_TEST_SUITE_P(All, suite, ::testing::ValuesIn(::ewald::testing::all_backends()), \
                           ::testing::PrintToStringParamName())

/// Host memory as a back end sees it: itself, or a copy on the GPU that finish() brings back.
class Staging {
 public:
  explicit Staging(const Backend& backend) : cuda_(backend.is_cuda()) {}
  ~Staging();
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;

  /// Memory that is only to be written is first filled with 0xFF (NaN, or -1), so that a missed element shows.
  void* stage(const void* host, std::size_t bytes, Access access);
  void finish();

  template <class T, Access A>
  View<T, A> view(auto& values, std::type_identity<View<T, A>> /*unused*/) {
    T* const host = values.data();
    return {static_cast<T*>(stage(host, values.size() * sizeof(T), A)), values.size()};
  }
  template <class V>
  std::vector<V> view(auto& pieces, std::type_identity<Many<V>> /*unused*/) {
    std::vector<V> views;
    views.reserve(pieces.size());
    for (auto& piece : pieces) views.push_back(view(piece, std::type_identity<V>{}));
    return views;
  }

 private:
  struct Copy {
    void* host;
    void* device;
    std::size_t bytes;
    bool comes_back;
  };
  bool cuda_;
  std::vector<Copy> copies_;
};

/// Runs codelet K with a vector or span for each view, and a vector of them for a Many.
template <class K, class... Arguments>
void run_on(const Backend& backend, const typename K::Params& params, Arguments&&... arguments) {
  Staging staging(backend);
  [&]<class... P>(void (*cpu)(const typename K::Params&, P...)) {
    if (!backend.is_cuda()) return cpu(params, staging.view(arguments, std::type_identity<P>{})...);
    if constexpr (detail::runs_on_cuda<K>) {
      K::cuda(nullptr, params, staging.view(arguments, std::type_identity<P>{})...);
    } else {
      FAIL() << K::name << " has no CUDA implementation";
    }
  }(&K::cpu);
  staging.finish();
}

}  // namespace ewald::testing
