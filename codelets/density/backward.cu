// The codelets of backward.hpp and direct.hpp on a GPU. A thread owns a reflection or a site.
#include "codelets/core/cuda.cuh"
#include "codelets/density/backward_sums.hpp"
#include "codelets/density/direct_sums.hpp"

namespace ewald::density {
namespace {

constexpr unsigned block_threads = 32;  // Sites are few and slow, so they spread best in small blocks.

__global__ void spread_kernel(const __grid_constant__ Spread::Params params, In<std::array<int, 3>> indices,
                              In<Operation> operations, In<ReflectionWeight> weights, double* coefficients) {
  const std::size_t i = thread_index();
  if (i < indices.size) spread(params, indices[i], operations, weights[i], coefficients);
}

/// One row of the map.
struct Row {
  __device__ Row(const MapMoments& map, int y, int z)
      : period(map.box().period[0]), own(map.plane(y) + map.offset(z)), opposite(map.plane(-y) + map.offset(-z)) {}

  __device__ double at(int x) const {
    const int u = wrap(x, period);
    if (2 * u <= period) return double{own[u].re} - own[u].im;
    return double{opposite[period - u].re} + opposite[period - u].im;
  }

  int period;
  const Complex<float>* own;
  const Complex<float>* opposite;
};

/// One thread walks the rows of a Gaussian.
struct RowSums {
  __device__ Moments operator()(const Mat3& form, Vec3 centre) const {
    const Mat3 spread = inverse(form);
    const double reach_y = std::sqrt(MapGradient::cutoff * spread.row[1].y);
    const double reach_z = std::sqrt(MapGradient::cutoff * spread.row[2].z);
    const double xx = form.row[0].x;
    const double bend = std::exp(-2 * xx);
    Moments sums;
    for (int z = static_cast<int>(std::ceil(centre.z - reach_z)); z <= centre.z + reach_z; ++z) {
      for (int y = static_cast<int>(std::ceil(centre.y - reach_y)); y <= centre.y + reach_y; ++y) {
        const Vec3 across{0, y - centre.y, z - centre.z};
        const double slope = dot(form.row[0], across);
        const double base = dot(across, form * across);
        const double discriminant = slope * slope - xx * (base - MapGradient::cutoff);
        if (discriminant <= 0) continue;
        const int first = static_cast<int>(std::ceil(centre.x - (slope + std::sqrt(discriminant)) / xx));
        const int last = static_cast<int>(std::floor(centre.x - (slope - std::sqrt(discriminant)) / xx));
        // Each value of the Gaussian is the one before times a ratio, which itself shrinks by a constant factor.
        double t = first - centre.x;
        double value = std::exp(-(xx * t + 2 * slope) * t - base);
        double ratio = std::exp(-xx * (2 * t + 1) - 2 * slope);
        const Row row(map, y, z);
        double along[3] = {0, 0, 0};
        for (int x = first; x <= last; ++x) {
          const double term = value * row.at(x);
          along[0] += term;
          along[1] += term * t;
          along[2] += term * t * t;
          t += 1;
          value *= ratio;
          ratio *= bend;
        }
        const Vec3 moment = Vec3{along[1], 0, 0} + along[0] * across;
        sums.total += along[0];
        sums.first = sums.first + moment;
        sums.second =
            sums.second + from_rows(Vec3{along[2], 0, 0} + along[1] * across, across.y * moment, across.z * moment);
      }
    }
    return sums;
  }

  const MapMoments& map;
};

__global__ void map_gradient_kernel(const __grid_constant__ MapMoments moments, In<Site> sites,
                                    SiteGradient* gradients) {
  const std::size_t i = thread_index();
  if (i < sites.size) moments.add(sites[i], gradients[i], RowSums{moments});
}

__global__ void direct_factors_kernel(const __grid_constant__ DirectSums sums, double* plus, double* minus) {
  if (thread_index() < sums.indices.size) sums.add_factor(thread_index(), plus, minus);
}

__global__ void direct_gradient_kernel(const __grid_constant__ DirectSums sums, const ReflectionWeight* weights,
                                       SiteGradient* gradients) {
  const std::size_t i = thread_index();
  if (i < sums.sites.size) sums.add_gradient(sums.sites[i], weights, gradients[i]);
}

}  // namespace

void Spread::cuda(Stream stream, const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                  In<ReflectionWeight> weights, Out<double> coefficients) {
  fill_with_zeros(stream, coefficients);
  spread_kernel<<<blocks_for(indices.size, block_threads), block_threads, 0, stream>>>(params, indices, operations,
                                                                                       weights, coefficients.data);
}

void MapGradient::cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms,
                       Many<In<Complex<float>>> map, InOut<SiteGradient> gradients) {
  map_gradient_kernel<<<blocks_for(sites.size, block_threads), block_threads, 0, stream>>>(
      MapMoments(params, forms, map), sites, gradients.data);
}

void DirectFactors::cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms,
                         In<std::array<int, 3>> indices, In<Operation> operations, InOut<std::complex<double>> plus,
                         InOut<std::complex<double>> minus) {
  const DirectSums sums{params, sites, forms, indices, operations};
  direct_factors_kernel<<<blocks_for(indices.size, block_threads), block_threads, 0, stream>>>(sums, parts_of(plus),
                                                                                               parts_of(minus));
}

void DirectGradient::cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms,
                          In<std::array<int, 3>> indices, In<Operation> operations, In<ReflectionWeight> weights,
                          InOut<SiteGradient> gradients) {
  const DirectSums sums{params, sites, forms, indices, operations};
  direct_gradient_kernel<<<blocks_for(sites.size, block_threads), block_threads, 0, stream>>>(sums, weights.data,
                                                                                              gradients.data);
}

}  // namespace ewald::density
