// The large parts of a shot. Each is immutable and cheap to copy, and goes to each device once however many shots use
// it. Constructors check their input, throw InputError or RowError, and do not wait.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "codelets/core/linear.hpp"
#include "runtime/engine/engine.hpp"

namespace ewald::diffraction {

using Miller = std::array<int, 3>;

/// The rows of a reflection table. Each also stands for its images under the operations.
struct ReflectionList {
  std::vector<Miller> indices;
  std::vector<Mat3> operations{Mat3{}};  // A group of whole matrices that act on the column (h, k, l).
  bool friedel = false;
};

struct HeavyAtom {
  Vec3 position;  // Fractional.
  double b_factor = 0;
  double occupancy = 1;
};

struct ReflectionValues {
  std::vector<double> values;  // One amplitude or intensity for each row.
  bool are_intensities = false;
  double default_value = 0;
  std::vector<double> phases_deg;  // One for each row, or none.
  std::vector<HeavyAtom> heavy_atoms;
};

class StructureFactors {
 public:
  StructureFactors() = default;
  StructureFactors(Engine& engine, const ReflectionList& rows, const ReflectionValues& values);

  /// The same rows with other values, which are all that is sent again.
  StructureFactors with_values(Engine& engine, const ReflectionValues& values) const;
  /// Every row's scale factor in channel 0, then in channel 1, and so on for each of the beam's channels. With none,
  /// all are 1. They are all that is sent again.
  StructureFactors with_scale_factors(Engine& engine, std::span<const double> factors) const;
  /// Every intensity times exp(−B / 2d²), heavy atoms included. `reciprocal` takes an index to q, in 1/Å. The default
  /// value has no resolution, so it must be 0.
  StructureFactors with_b_factor(Engine& engine, const Mat3& reciprocal, double b_factor) const;

  std::size_t rows() const;
  /// A copy of what with_values takes.
  ReflectionValues values() const;
  /// What it holds in each memory that it reaches.
  std::size_t bytes() const;

  struct State;
  explicit StructureFactors(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State* state() const { return state_.get(); }

 private:
  std::shared_ptr<const State> state_;
};

/// A rectangle of pixels; by default one pixel.
struct Shoebox {
  int panel = 0;
  int fast = 0;
  int slow = 0;
  int n_fast = 1;
  int n_slow = 1;
  std::optional<Miller> nominal_index;  // Given for every box or for none.
};

/// Pixels box after box, with fast varying fastest. The default is the whole detector.
class PixelSelection {
 public:
  PixelSelection() = default;
  PixelSelection(Engine& engine, std::vector<Shoebox> boxes);

  /// Empty for the whole detector.
  std::span<const Shoebox> boxes() const;
  /// What it holds in host memory.
  std::size_t bytes() const;

  struct State;
  const State* state() const { return state_.get(); }

 private:
  std::shared_ptr<const State> state_;
};

/// In photons.
struct Observation {
  double observed = 0;
  double background = 0;
  bool trusted = true;
  int multiplicity = 1;
};

/// One observation for each computed pixel. The default is none, and so no likelihood.
class Observations {
 public:
  Observations() = default;
  Observations(Engine& engine, std::span<const Observation> pixels, double readout_sigma);

  struct State;
  explicit Observations(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State* state() const { return state_.get(); }

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace ewald::diffraction
