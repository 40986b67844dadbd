#include "codelets/density/fft.hpp"

#include <cufft.h>

#include <array>
#include <map>
#include <utility>

#include "codelets/core/cuda.cuh"

namespace ewald::density {
namespace {

constexpr unsigned block_threads = 256;
constexpr std::size_t max_plans = 64;

void check_cufft(cufftResult status, const char* what) {
  if (status != CUFFT_SUCCESS)
    throw std::runtime_error(std::string(what) + " failed with code " + std::to_string(status));
}

/// A batch of real planes of `rows` x `length`, or with no rows a batch of complex lines. A worker makes each plan at
/// its first use, and never destroys those that it has at its end, since its device may be gone by then.
cufftHandle plan_for(Stream stream, int rows, int length, int batch, Term* work, std::size_t work_size) {
  thread_local std::map<std::array<int, 3>, cufftHandle> plans;
  const std::array key{rows, length, batch};
  if (!plans.contains(key)) {
    if (plans.size() == max_plans) {
      check_cuda(cudaStreamSynchronize(stream), "cudaStreamSynchronize");
      for (const auto& entry : std::exchange(plans, {})) cufftDestroy(entry.second);
    }
    cufftHandle plan = 0;
    std::size_t bytes = 0;
    int sizes[] = {rows, length};
    check_cufft(cufftCreate(&plan), "cufftCreate");
    check_cufft(cufftSetAutoAllocation(plan, 0), "cufftSetAutoAllocation");
    check_cufft(cufftMakePlanMany(plan, rows > 0 ? 2 : 1, sizes + (rows > 0 ? 0 : 1), nullptr, 1, 0, nullptr, 1, 0,
                                  rows > 0 ? CUFFT_R2C : CUFFT_C2C, batch, &bytes),
                "cufftMakePlanMany");
    if (bytes > work_size * sizeof(Term)) throw std::runtime_error("cuFFT needs more working memory than it was given");
    plans[key] = plan;
  }
  check_cufft(cufftSetStream(plans[key], stream), "cufftSetStream");
  check_cufft(cufftSetWorkArea(plans[key], work), "cufftSetWorkArea");
  return plans[key];
}

/// Calls `function` with each x, y and z below the sizes. x runs fastest.
template <class F>
__global__ void each_kernel(int nx, int ny, int nz, F function) {
  const std::size_t i = thread_index();
  if (i < std::size_t(nx) * ny * nz) function(int(i % nx), int(i / nx % ny), int(i / nx / ny));
}

template <class F>
void for_each(Stream stream, int nx, int ny, int nz, const F& function) {
  each_kernel<<<blocks_for(std::size_t(nx) * ny * nz, block_threads), block_threads, 0, stream>>>(nx, ny, nz, function);
}

struct PadPlanes {
  Box box;
  int planes;
  const double* slab;
  float* reals;

  __device__ void operator()(int x, int y, int z) const {
    const bool is_stored = x < box.stored[0] && y < box.stored[1] && z < planes;
    reals[(std::size_t(z) * box.period[1] + box.place(1, y)) * box.period[0] + box.place(0, x)] =
        is_stored ? static_cast<float>(slab[(std::size_t(z) * box.stored[1] + y) * box.stored[0] + x]) : 0;
  }
};

struct CropPlanes {
  Box box;
  const Term* whole;
  Term* out;

  __device__ void operator()(int h, int k, int z) const {
    out[(std::size_t(z) * box.kept(1) + k) * box.kept(0) + h] =
        whole[(std::size_t(z) * box.period[1] + box.frequency(1, k)) * (box.period[0] / 2 + 1) + h];
  }
};

/// The lines are [k][h][z].
struct GatherLines {
  Box box;
  int first_row, first_plane;
  const Term* slab;
  Term* lines;

  __device__ void operator()(int z, int h, int k) const {
    lines[(std::size_t(k) * box.kept(0) + h) * box.period[2] + box.place(2, first_plane + z)] =
        slab[(std::size_t(z) * box.kept(1) + first_row + k) * box.kept(0) + h];
  }
};

struct CropLines {
  Box box;
  const Term* lines;
  Term* out;

  __device__ void operator()(int h, int l, int k) const {
    out[(std::size_t(k) * box.kept(2) + l) * box.kept(0) + h] =
        lines[(std::size_t(k) * box.kept(0) + h) * box.period[2] + box.frequency(2, l)];
  }
};

cufftComplex* as_cufft(Term* terms) { return reinterpret_cast<cufftComplex*>(terms); }

}  // namespace

void FftPlanes::cuda(Stream stream, const Params& params, In<double> slab, Scratch<Term> scratch, Out<Term> planes) {
  const Box& box = params.box;
  const int each = batch(box);
  const std::size_t terms = aligned_terms(plane_terms(box) * each);
  auto* const reals = reinterpret_cast<float*>(scratch.data);
  Term* const whole = scratch.data + terms;
  const cufftHandle plan = plan_for(stream, box.period[1], box.period[0], each, whole + terms, work_terms(terms));
  const int total = params.planes.count;
  for (int first = 0; first < total; first += each) {
    const int count = std::min(each, total - first);
    for_each(stream, box.period[0], box.period[1], each,
             PadPlanes{box, count, &slab[(params.planes.first + first) * box.plane_size()], reals});
    check_cufft(cufftExecR2C(plan, reals, as_cufft(whole)), "cufftExecR2C");
    for_each(stream, box.kept(0), box.kept(1), count, CropPlanes{box, whole, &planes[output_size(box, first)]});
  }
}

void FftColumns::cuda(Stream stream, const Params& params, Many<In<Term>> planes, Scratch<Term> scratch,
                      Out<Term> rows) {
  const Box& box = params.box;
  const int each = batch(box);
  const Scratch<Term> lines{scratch.data, aligned_terms(row_terms(box) * each)};
  const cufftHandle plan = plan_for(stream, 0, box.period[2], each * box.kept(0), lines.end(), work_terms(lines.size));
  for (int first = 0; first < params.rows.count; first += each) {
    const int count = std::min(each, params.rows.count - first);
    fill_with_zeros(stream, lines);
    int z = 0;
    for (const In<Term>& slab : planes) {
      const int depth = static_cast<int>(slab.size / FftPlanes::output_size(box, 1));
      for_each(stream, depth, box.kept(0), count,
               GatherLines{box, params.rows.first + first, z, slab.data, lines.data});
      z += depth;
    }
    check_cufft(cufftExecC2C(plan, as_cufft(lines.data), as_cufft(lines.data), CUFFT_FORWARD), "cufftExecC2C");
    for_each(stream, box.kept(0), box.kept(2), count,
             CropLines{box, lines.data, &rows[output_size({box, {0, first}})]});
  }
}

}  // namespace ewald::density
