// The backward pass over grids (Agarwal, Acta Cryst. A34, 791, 1978). The loss's derivative by the density is a Fourier
// series, and an atom's derivatives are moments of that map under its Gaussians.
//
// The map is real, so it is also a Hartley series, Σ a(k) (cos + sin)(2π k·x) with real a. That is Re − Im of the
// forward transform of a, so the codelets of fft.hpp serve both directions.
#pragma once

#include "codelets/core/cost.hpp"
#include "codelets/density/sites.hpp"

namespace ewald::density {

/// Where the coefficients a of a grid's map lie. Its transform keeps every point of the cell.
inline Box series_box(const Box& grid) {
  Box box = grid;
  for (int i = 0; i < 3; ++i) {
    box.stored[i] = 2 * grid.highest[i] + 1;
    box.shift[i] = wrap(-grid.highest[i], grid.period[i]);
    box.highest[i] = grid.period[i] / 2;
  }
  return box;
}

/// The adjoint of Factors: from the reflections' weights to the coefficients. No two reflections may be equivalent.
struct Spread {
  static constexpr char name[] = "density.spread";
  struct Params {
    Box box;               // From series_box.
    Mat3 reciprocal_axes;  // These are as for Factors.
    double reach, scale, blur;
    bool is_imaginary;
  };
  static Cost cost(const Params& /*unused*/, std::size_t reflections, std::size_t operations, std::size_t /*unused*/,
                   std::size_t coefficients) {
    return Cost{3e-8, 1e-10} * static_cast<double>(reflections * operations) +
           Cost::of_bytes(8.0 * static_cast<double>(coefficients));
  }
  static void cpu(const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                  In<ReflectionWeight> weights, Out<double> coefficients);
  static void cuda(Stream stream, const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                   In<ReflectionWeight> weights, Out<double> coefficients);
};

/// Adds to each site's gradient what its Gaussians on one grid give. `map` is the transform of the coefficients.
struct MapGradient {
  static constexpr char name[] = "density.map_gradient";
  static constexpr std::size_t max_pieces = 64;
  /// A Gaussian ends where it has fallen by this exponent. Its second moments reach further than its density.
  static constexpr double cutoff = 17;
  struct Params {
    Box box;                  // From series_box.
    std::int32_t piece_rows;  // The values of k in each piece of the transform but the last.
    Mat3 steps;               // As rows, in Å.
    double blur;
    double min_b, end_b;  // The grid has the Gaussians whose narrowest B factor, without the blur, is in this range.
    double points;        // About how many they have.
  };
  static Cost cost(const Params& params) { return Cost::in_doubles(3e-9, 5e-11) * params.points; }
  static void cpu(const Params& params, In<Site> sites, In<Form> forms, Many<In<Complex<float>>> map,
                  InOut<SiteGradient> gradients);
  static void cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms, Many<In<Complex<float>>> map,
                   InOut<SiteGradient> gradients);
};

}  // namespace ewald::density
