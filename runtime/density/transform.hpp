// The second half of the graph: from densities on grids to structure factors.
#pragma once

#include <complex>
#include <span>
#include <vector>

#include "codelets/density/box.hpp"
#include "runtime/density/sampling.hpp"
#include "runtime/engine/item.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::density {

/// One density on one grid.
struct Layer {
  Sampling sampling;
  std::vector<Buffer<double>> slabs;  // In order.
  double weight = 1;                  // For the sum over the primitive operations.
  double blur = 0;                    // The B factor that it has too much, in Å².
  bool is_imaginary = false;
};

/// Consecutive reflections in a graph.
struct Reflections {
  Buffer<const model::Miller> hkl;
  Buffer<std::complex<double>> plus, minus;
};

/// In pieces of consecutive k, as from FftColumns.
struct Transform {
  std::vector<Buffer<Complex<float>>> pieces;
  int piece_rows;
};

Transform submit_fft(Item& item, const Box& box, std::span<const Buffer<double>> slabs);

/// Adds the layer's transform to the reflections.
void submit_transform(Item& item, const Layer& layer, const Mat3& cell_axes, const Buffer<const Operation>& operations,
                      std::span<const Reflections> reflections);

}  // namespace ewald::density
