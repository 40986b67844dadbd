// The table that passes from spot finding through indexing, refinement and integration to scaling.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "codelets/core/hkl.hpp"
#include "runtime/engine/array.hpp"

namespace ewald::model {

/// A column in the precision that its source has, so that nothing is rounded before flux normalisation.
using Reals = std::variant<Array<float>, Array<double>>;

/// A row is a spot, a prediction or a measured reflection, on a still or in a sweep. Each column is empty or has a
/// value for every row, and copies of a table share their columns.
struct ReflectionTable {
  /// Consecutive rows: those of one crystal on a still, or those that peak on one frame of a sweep. The crystals of a
  /// frame are consecutive too.
  struct Crystal {
    std::int64_t frame;  // Its number.
    std::uint32_t count;
    bool shares_frame = false;  // With the entry before it.
    bool starts_sweep = false;
    std::uint32_t experiment = 0;  // In the list of experiments that goes with the table, if there is one.
  };
  std::vector<Crystal> crystals;

  Array<Hkl> hkl;
  Reals intensity, sigma;  // Recorded photons: the profile fit, if there is one.
  Reals background, rlp;   // Photons in a pixel; the factor that corrects the intensity. Both float or both double.
  Array<float> partiality;
  Array<float> dpsi;  // Stills: radians from the Ewald sphere.
  Array<float> phi;   // Sweeps: degrees. A table is of sweeps if it has this column.

  Array<float> i_sum, sigma_sum;  // The box sum beside a profile fit, or NaN.
  Array<float> flux;              // Sweeps: of the reflection's frames, relative to the mean. NaN counts as 1.
  Array<float> fit_share;         // Sweeps: what profile fits recover of the counts here. NaN counts as 1.

  Array<std::int16_t> panel;
  Array<double> x, y;          // Pixels on the panel.
  Array<double> z;             // Sweeps: frame n covers z from n - 1 to n.
  Array<std::int16_t> pixels;  // Spots: how many are strong.

  std::size_t size() const {
    std::size_t rows = 0;
    for (const Crystal& crystal : crystals) rows += crystal.count;
    return rows;
  }
};

}  // namespace ewald::model
