// Whether crystals belong to frames, by the peaks on those frames.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/model/experiment.hpp"

namespace ewald::io {

class CrystalEvidence {
 public:
  /// `number` is the frame's, in a sweep. Pixels that are not of the experiment's detector add nothing.
  void add(const model::Experiment& experiment, std::span<const std::int32_t> pixels, int number);

  /// The crystals index more of the peaks than chance would.
  bool confirms() const;
  /// They do not, although there are enough peaks to tell.
  bool refutes() const;
  std::size_t indexed() const { return indexed_; }

 private:
  std::size_t peaks_ = 0, indexed_ = 0;
};

}  // namespace ewald::io
