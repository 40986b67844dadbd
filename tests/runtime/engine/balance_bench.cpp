// What cores and a GPU gain from each other, on a codelet for which the GPU is as fast as all cores together.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <stdexcept>
#include <vector>

#include "runtime/engine/item.hpp"
#include "runtime/engine/series.hpp"
#include "tests/runtime/engine/balance.hpp"

namespace ewald::testing {

void Converge::cpu(const Params& params, Out<double> values) {
  constexpr std::size_t chains = 16;
  for (std::size_t first = 0; first < values.size; first += chains) {
    double own[chains] = {}, goals[chains];
    for (std::size_t i = 0; i < chains; ++i) goals[i] = static_cast<double>(params.first + first + i);
    for (int done = 0; done < params.core_steps; ++done) {
      for (std::size_t i = 0; i < chains; ++i) own[i] = step(own[i], goals[i]);
    }
    std::copy_n(own, chains, values.data + first);
  }
}

namespace {

constexpr std::size_t leaves_of_call = 8192, items_of_stream = 128, leaves_of_item = 32;

Future<void> submit(Engine& engine, Converge::Params params, std::size_t leaves) {
  const Array<double> values = engine.array<double>(leaves * Converge::leaf);
  const Cost whole = Converge::cost(params, values.size());
  Item item(engine);
  item.place<Converge>(whole, leaves);
  for (const Range& range : item.split(whole, leaves)) {
    params.first = range.first * Converge::leaf;
    item.submit<Converge>(params, item.output(values.slice(params.first, range.count * Converge::leaf), "values"));
  }
  return item.finish([values] {
    for (std::size_t i = 0; i < values.size(); i += Converge::leaf - 1) {
      if (!(std::abs(values[i] - static_cast<double>(i)) < 1e-6)) throw std::runtime_error("a value is wrong");
    }
  });
}

void call(Engine& engine, const Converge::Params& params) { submit(engine, params, leaves_of_call).get(); }

void stream(Engine& engine, const Converge::Params& params) {
  Series series(engine, items_of_stream);
  std::vector<Future<void>> items;
  while (items.size() < items_of_stream) {
    series.wait_until([&] { return series.room() > 0; });
    series.take();
    items.push_back(submit(engine, params, leaves_of_item));
  }
  for (Future<void>& item : items) item.get();
}

struct Timing {
  double first, later;  // In a new engine: the first run, and the median of the next five.
};

Timing time(const EngineOptions& options, const auto& job, const Converge::Params& params) {
  Engine engine(options);
  std::vector<double> seconds;
  for (int run = 0; run < 6; ++run) {
    const double start = engine.now();
    job(engine, params);
    seconds.push_back(engine.now() - start);
  }
  std::sort(seconds.begin() + 1, seconds.end());
  return {seconds[0], seconds[3]};
}

void compare() {
  constexpr int steps = 3000;
  const Cost by_operations = Cost::of_flops(2.0 * steps * Converge::leaf);
  Converge::Params params{0, steps, steps, by_operations};
  const EngineOptions cores{.gpus = 0}, gpu{.cpus = 0, .gpus = 1};
  const double on_cores = time(cores, call, params).later;
  params.gpu_steps = static_cast<int>(steps * on_cores / time(gpu, call, params).later);
  const Cost to_scale{by_operations.cpu, on_cores / leaves_of_call};

  fmt::print("job     estimate       cores, ms  GPU, ms  all, ms  gain  first run: all, ms  gain\n");
  for (const auto& [name, job] : {std::pair{"call", &call}, {"stream", &stream}}) {
    params.cost_of_leaf = to_scale;
    const Timing of_cores = time(cores, job, params), of_gpu = time(gpu, job, params);
    for (const auto& [estimate, cost] : {std::pair{"GPU's to scale", to_scale}, {"by operations", by_operations}}) {
      params.cost_of_leaf = cost;
      const Timing all = time({}, job, params);
      fmt::print("{:8}{:15}{:9.1f}{:9.1f}{:9.1f}{:6.2f}{:20.1f}{:6.2f}\n", name, estimate, 1e3 * of_cores.later,
                 1e3 * of_gpu.later, 1e3 * all.later, std::min(of_cores.later, of_gpu.later) / all.later,
                 1e3 * all.first, std::min(of_cores.first, of_gpu.first) / all.first);
    }
  }
}

}  // namespace
}  // namespace ewald::testing

int main() try { ewald::testing::compare(); } catch (const std::exception& error) {
  fmt::print(stderr, "bench-balance: {}\n", error.what());
  return 1;
}
