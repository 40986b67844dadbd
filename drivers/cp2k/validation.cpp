#include "drivers/cp2k/validation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

namespace ewald::cp2k {

void* Validation::forget(const void* handle) {
  void* const twin = twins_[handle];
  twins_.erase(handle);
  return twin;
}

void Validation::expect(std::string name, std::span<const double> values, double tolerance) {
  expected_.push_back({std::move(name), values, {values.begin(), values.end()}, tolerance});
}

void Validation::compare() {
  ++calls_;
  for (const auto& [name, memory, values, tolerance] : std::exchange(expected_, {})) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (std::abs(memory[i] - values[i]) <= tolerance * std::max(1.0, std::abs(values[i]))) continue;
      throw std::runtime_error(
          fmt::format("VALIDATE: element {} of {} is {}, but CP2K's own code gives {}", i, name, memory[i], values[i]));
    }
  }
}

}  // namespace ewald::cp2k
