// What the engine itself costs, on the workers that STARPU_NCPU and STARPU_NCUDA choose.
#include <benchmark/benchmark.h>

#include "runtime/engine/prefer_gpus.hpp"
#include "tests/runtime/engine/probes.hpp"

namespace ewald::testing {
namespace {

/// From a new input in host memory, through tasks that each need the one before, to a result in host memory.
void chain(benchmark::State& state, Engine* engine) {
  const Buffer<const double> one = constant_of(*engine, {1});
  for ([[maybe_unused]] auto round : state) {
    Item item(*engine);
    prefer_gpus(item);
    Buffer<const double> value = constant_of(*engine, {2});
    for (std::int64_t left = state.range(0); left > 0; --left) {
      const auto next = left == 1 ? item.output(engine->array<double>(1), "result") : engine->temporary<double>(1);
      item.submit<Multiply>({}, value, one, next);
      value = next;
    }
    item.finish().get();
  }
}

/// Independent tasks that each read and write a tile of two pinned arrays.
void tiles(benchmark::State& state, Engine* engine) {
  const std::size_t count = state.range(0), size = state.range(1);
  const Array<double> source = engine->array<double>(count * size), target = engine->array<double>(count * size);
  std::fill(source.begin(), source.end(), 1.5);
  const Buffer<const double> one = constant_of(*engine, {1});
  for ([[maybe_unused]] auto round : state) {
    Item item(*engine);
    prefer_gpus(item);
    for (std::size_t i = 0; i < count; ++i) {
      item.submit<Multiply>({}, item.input(source.slice(i * size, size), "source"), one,
                            item.output(target.slice(i * size, size), "target"));
    }
    item.finish().get();
  }
}

}  // namespace
}  // namespace ewald::testing

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  ewald::Engine engine;
  for (auto* const timed : {benchmark::RegisterBenchmark("chain", ewald::testing::chain, &engine)->Arg(1)->Arg(11),
                            benchmark::RegisterBenchmark("tiles", ewald::testing::tiles, &engine)
                                ->Args({100, 1})
                                ->Args({1, 4000000})
                                ->Args({8, 500000})}) {
    timed->UseRealTime()->Unit(benchmark::kMicrosecond);
  }
  benchmark::RunSpecifiedBenchmarks();
}
