// Small codelets, and a graph of them, for testing the engine.
#pragma once

#include <functional>
#include <stdexcept>
#include <vector>

#include "runtime/engine/input.hpp"
#include "runtime/engine/reduction.hpp"

namespace ewald::testing {

/// product = values[first ...] * factors[0]. One rounding, so that it has the same bits on every device.
struct Multiply {
  static constexpr char name[] = "probe.multiply";
  struct Params {
    std::size_t first = 0;
    bool fails = false;
  };
  static Cost cost(const Params& /*unused*/, std::size_t /*values*/, std::size_t /*factors*/, std::size_t count) {
    return Cost::of_bytes(16.0 * static_cast<double>(count));
  }
  static void cpu(const Params& params, In<double> values, In<double> factors, Out<double> product) {
    if (params.fails) throw std::domain_error("the probe failed");
    for (std::size_t i = 0; i < product.size; ++i) product[i] = values[params.first + i] * factors[0];
  }
  static void cuda(Stream stream, const Params& params, In<double> values, In<double> factors, Out<double> product);
};

/// Reverses a buffer in place, by way of scratch memory.
struct Reverse {
  static constexpr char name[] = "probe.reverse";
  struct Params {
    unsigned threads = 128;
  };
  static Cost cost(const Params& /*unused*/) { return {}; }
  static void cpu(const Params& /*unused*/, InOut<double> values, Scratch<double> scratch) {
    std::reverse_copy(values.begin(), values.end(), scratch.begin());
    std::copy_n(scratch.begin(), values.size, values.begin());
  }
  static void cuda(Stream stream, const Params& params, InOut<double> values, Scratch<double> scratch);
};

/// Host-only: calls a function.
struct Invoke {
  static constexpr char name[] = "probe.invoke";
  using Params = std::function<void()>;
  static Cost cost(const Params& /*unused*/) { return {}; }
  static void cpu(const Params& function, InOut<double> /*order*/) { function(); }
};

/// factor * the sum of the values, with a leaf for each value. `cost` is what the work claims to take.
inline Future<double> scaled_sum(Engine& engine, const Buffer<const double>& values, const Buffer<const double>& factor,
                                 bool fails = false, Cost cost = {0.01, 0.003}) {
  Item item(engine);
  std::vector<Buffer<double>> pieces;
  item.place<Multiply>(cost, values.size());
  for (const Range range : item.split(cost, values.size())) {
    pieces.push_back(engine.temporary<double>(range.count, "products"));
    item.submit<Multiply>({range.first, fails && range.first == 0}, values, factor, pieces.back());
  }
  const Array<double> sum = engine.array<double>(1);
  sum_leaves(item, pieces, item.output(sum, "sum"));
  return item.finish([sum] { return sum[0]; });
}

inline Buffer<const double> constant_of(Engine& engine, const std::vector<double>& values) {
  Input<double> input(engine, "constant");
  input.set(values);
  return input.buffer();
}

/// 1, 2, ... count.
inline std::vector<double> ramp(std::size_t count) {
  std::vector<double> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = static_cast<double>(i + 1);
  return values;
}

}  // namespace ewald::testing
