// Vectors of a crystal's real lattice, from its spots in reciprocal space.
#pragma once

#include <span>
#include <vector>

#include "codelets/core/linear.hpp"
#include "runtime/engine/engine.hpp"

namespace ewald::bragg {

/// q·vector − phase is near a whole number for the spots of the lattice.
struct LatticeVector {
  Vec3 vector;
  double phase = 0;  // In turns.
  double power = 0;  // |Σ exp(2πi q·vector)|² over the square of the number of spots: from 0 to 1.

  double offset(Vec3 q) const {
    const double turns = dot(q, vector) - phase;
    return turns - std::rint(turns);
  }
};

LatticeVector measure_vector(Vec3 vector, std::span<const Vec3> q);

class VectorSearch {
 public:
  static constexpr std::size_t max_scanned_spots = 128;

  explicit VectorSearch(Engine& engine);

  /// The best and distinct ones, up to about 30 times the resolution of the spots. The first spots are scanned, and all
  /// refine what that finds. Waits.
  std::vector<LatticeVector> find(std::span<const Vec3> q) const;

 private:
  std::vector<Vec3> scan(std::span<const Vec3> q, double step) const;

  Engine& engine_;
  std::vector<float> directions_;
  Buffer<const float> table_;
};

}  // namespace ewald::bragg
