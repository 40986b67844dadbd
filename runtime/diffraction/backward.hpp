// The backward pass of a shot: from a loss's derivatives by the pixels to those by the shot's inputs. Tasks sum them as
// they go, so no Jacobian is stored.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "runtime/diffraction/diffraction.hpp"

namespace ewald::diffraction {

struct GradientRequest {
  std::vector<Parameter> parameters;  // Any but amplitude and intensity, for which `values` stands.
  bool values = false;                // By each row's amplitude or intensity. It needs a diffuse stencil of 0.
};

struct Gradient {
  std::vector<std::vector<double>> parameters;  // For each one number, or one for each panel.
  std::vector<double> values;                   // For each row of the reflection table.
};

/// Thread-safe, like a Simulator.
class Backward {
 public:
  explicit Backward(Engine& engine) : engine_(&engine), simulator_(engine) {}

  /// Σ weight × ∂pixel/∂input. The weights, one for each pixel, are double or float, on the host or on one of the
  /// engine's GPUs, and are lent until the future is ready. The shot's observations are not used. Does not wait.
  template <class T>
  Future<Gradient> submit(const Shot& shot, const Strided<const T>& weights, const GradientRequest& request);

 private:
  Engine* engine_;
  Simulator simulator_;
  std::shared_ptr<std::atomic<int>> room_steps_ = std::make_shared<std::atomic<int>>(0);
};

/// Moves what a parameter is the derivative by, in its unit: by one step, or for is_per_panel by one for each panel.
/// Throws InputError if the shot has no such input.
void shift(Shot& shot, Parameter parameter, std::span<const double> steps);

}  // namespace ewald::diffraction
