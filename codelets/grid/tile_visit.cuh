// What both kinds of a task's visit to a tile share. Four lanes prepare a visit, and then each lane adds its column.
#pragma once

#include "codelets/grid/tile_scan.cuh"

namespace ewald::grid {
namespace {

constexpr int visit_lanes = warp_size / staged_visits;
constexpr int table_rows = 8;     // Entries along one axis that a lane computes.
constexpr int staged_degree = 3;  // Polynomials up to this degree are read from shared memory.
constexpr int staged_coefficients = monomial_count(staged_degree);
static_assert(tile_x == table_rows && layer_planes == visit_lanes);

/// One lane's part of a polynomial. It is loaded before the lane tabulates, which hides the loads' latency.
struct PolynomialPart {
  const double* whole;
  int count;  // Of the coefficients from this lane's first on.
  double coefficients[staged_coefficients / visit_lanes];

  __device__ __forceinline__ PolynomialPart(const Job& job, const Footprint& task, int part) {
    const Group& group = job.groups[task.group];
    const int added = job.params.added_degree;
    const int size = monomial_count(task.degree + added);
    whole = job.polynomials.at[group.chunk] + group.first_coefficient[added] +
            std::int64_t{task.pair - group.first_pair} * size;
    count = size <= staged_coefficients ? size - part : 0;
    const double* const own = opaque_address(whole + part);
    unrolled<staged_coefficients / visit_lanes>(
        [&](int i) { coefficients[i] = i * visit_lanes < count ? __ldg(own + i * visit_lanes) : 0; });
  }
  __device__ __forceinline__ void store(int part, double* staged) const {
    unrolled<staged_coefficients / visit_lanes>([&](int i) {
      if (i * visit_lanes < count) staged[i * visit_lanes + part] = coefficients[i];
    });
  }
};

/// Whether the task's box has any of a tile's columns from the step `x` on. If not, the tile reads the zeros with which
/// a stepped sphere's table starts.
__device__ __forceinline__ bool meets_x(const Footprint& task, int x) {
  return x <= task.box(0).hi && x + tile_x > task.box(0).lo;
}

/// The polynomial in y and z at this x.
template <int kDegree>
__device__ __forceinline__ void contract_x(const double* polynomial, double x, double* in_plane) {
  unrolled<kDegree + 1>([&](int ly) {
    repeat<kDegree, kDegree + 1>(kDegree - ly + 1, [&](int lz) {
      const int top = kDegree - ly - lz;
      double sum = polynomial[monomial_index(top, ly, lz)];
      repeat<kDegree, kDegree>(top, [&](int i) { sum = fma(sum, x, polynomial[monomial_index(top - 1 - i, ly, lz)]); });
      in_plane[triangle_index(ly, lz)] = sum;
    });
  });
}

/// That polynomial along y at this z, times `scale`.
template <int kDegree>
__device__ __forceinline__ void contract_z(const double* in_plane, double z, double scale, double* along_y) {
  unrolled<kDegree + 1>([&](int ly) {
    const int top = kDegree - ly;
    double sum = in_plane[triangle_index(ly, top)];
    repeat<kDegree, kDegree>(top, [&](int i) { sum = fma(sum, z, in_plane[triangle_index(ly, top - 1 - i)]); });
    along_y[ly] = sum * scale;
  });
}

}  // namespace
}  // namespace ewald::grid
