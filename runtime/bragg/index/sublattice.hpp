// Tells a cell that is a multiple of the true one: it explains every spot, but a regular part of its reflections is
// empty.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "runtime/bragg/integrate/sweep.hpp"
#include "runtime/model/verdict.hpp"

namespace ewald::bragg {

/// Tries every reflection condition modulo 2, 3 and 5 (Sauter et al., J. Appl. Cryst. 37, 399, 2004). It takes measured
/// intensities and not spots, so that the faint reflections of a pseudo-translation count.
class SublatticeTest {
 public:
  explicit SublatticeTest(const model::SpaceGroup& group);

  /// Passes over NaN.
  void add(model::Hkl hkl, double intensity);
  /// These take only as many reflections as the answer needs.
  void add(const FrameResult& still);
  void add(const SweepResult& sweep);
  /// A failure if the reflections outside some condition have no intensity, and a doubt if they have very little.
  model::Verdict verdict() const;

 private:
  static constexpr std::size_t enough = 30'000;
  static constexpr std::array moduli{2, 3, 5};

  struct Sums {
    double count = 0, sum = 0, squares = 0;
  };

  Mat3 to_primitive_;
  std::array<std::vector<Sums>, moduli.size()> classes_;  // By the residues of the three primitive indices.
  std::size_t count_ = 0;
  bool is_crowded_ = false;  // So that each disc has a part of its neighbours.
};

}  // namespace ewald::bragg
