#pragma once

#include <array>
#include <complex>

#include "codelets/core/cost.hpp"
#include "codelets/density/box.hpp"

namespace ewald::density {

/// Adds one transform to the structure factors. The box holds only the asymmetric unit, so this sums over the images
/// of each reflection under the operations.
struct Factors {
  static constexpr char name[] = "density.factors";
  static constexpr std::size_t max_pieces = 64;
  struct Params {
    Box box;
    std::int32_t piece_rows;  // The values of k in each piece of the transform but the last.
    Mat3 reciprocal_axes;     // As rows, in 1/Å.
    double reach;             // The box adds nothing past this 1/d².
    double scale;
    double blur;        // The B factor that the density has too much, in Å².
    bool is_imaginary;  // The density is that of f''.
  };
  static Cost cost(const Params& /*unused*/, std::size_t reflections, std::size_t operations, std::size_t /*unused*/,
                   std::size_t /*unused*/, std::size_t /*unused*/) {
    return Cost{1e-8, 5e-11} * static_cast<double>(reflections * (operations + 2));
  }
  /// `minus` is for the opposite indices, and may be left out.
  static void cpu(const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                  Many<In<Complex<float>>> transform, InOut<std::complex<double>> plus,
                  InOut<std::complex<double>> minus);
  static void cuda(Stream stream, const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                   Many<In<Complex<float>>> transform, InOut<std::complex<double>> plus,
                   InOut<std::complex<double>> minus);
};

}  // namespace ewald::density
