#include <algorithm>
#include <cfloat>

#include "codelets/core/cuda.cuh"
#include "codelets/core/thread_ops.hpp"
#include "codelets/refine/boxes.hpp"

#undef EWALD_INLINE
#define EWALD_INLINE __device__ __forceinline__

namespace ewald::refine {
namespace {

namespace op = thread_ops;

using RealTag = op::Tag<double>;
using Real = double;
using Mask = bool;
constexpr int lanes = 32, team_size = lanes, batch = 1;

struct PixelLanes {
  Real observed, background;
};

// clang-format off
EWALD_INLINE int rank() { return threadIdx.x % lanes; }
EWALD_INLINE void synchronise() { __syncwarp(); }
EWALD_INLINE Real real(double value) { return value; }
EWALD_INLINE Real nearest_whole(Real a) { return rint(a); }
EWALD_INLINE Real exponential(Real a) { return exp(a); }
EWALD_INLINE Real logarithm(Real a) { return log(a); }
EWALD_INLINE Real lane_numbers() { return rank(); }
EWALD_INLINE Mask both(Mask a, Mask b) { return a && b; }
EWALD_INLINE bool any(Mask mask) { return mask; }  // A thread skips by itself.
EWALD_INLINE double sum_of_lanes(Real a) { return warp_sum(a); }
template <class T> EWALD_INLINE Real load(const T* first, int count) { return rank() < count ? first[rank()] : 0; }
template <class T> EWALD_INLINE void store(Real a, T* first, int count) { if (rank() < count) first[rank()] = static_cast<T>(a); }
// clang-format on

/// The lanes past `count` are not trusted.
EWALD_INLINE PixelLanes load(In<BoxPixel> pixels, std::size_t first, int count) {
  const BoxPixel pixel = rank() < count ? pixels[first + rank()] : BoxPixel{NAN, 0};
  return {pixel.observed, pixel.background};
}

#include "codelets/refine/boxes_math.inc"

constexpr unsigned warps = 4, block_threads = warps * lanes;  // A block's sums of the information fill 27 kB.
constexpr unsigned summing_warps = 16;

__device__ std::size_t warp_index() { return thread_index() / lanes; }

/// Calls add(box, rows) for the warp's boxes, and leaves the sum of the block's rows among the partial sums.
template <int Rows, class F>
__device__ __forceinline__ void sum_over_block(std::size_t boxes, SpotVector* partial_sums, const F& add) {
  __shared__ SpotVector sums[warps][Rows];
  const unsigned warp = threadIdx.x / lanes;
  for (int row = 0; row < Rows; ++row) sums[warp][row][rank()] = 0;
  synchronise();
  for (std::size_t box = warp_index(); box < boxes; box += gridDim.x * warps) add(box, sums[warp]);
  __syncthreads();
  for (unsigned row = warp; row < Rows; row += warps) {
    double sum = 0;
    for (unsigned other = 0; other < warps; ++other) sum += sums[other][row][rank()];
    partial_sums[row * gridDim.x + blockIdx.x][rank()] = sum;
  }
}

/// Each block adds up one row.
__global__ void __launch_bounds__(summing_warps* lanes)
    total_kernel(const SpotVector* partial_sums, unsigned count, SpotVector* total) {
  __shared__ SpotVector sums[summing_warps];
  const unsigned warp = threadIdx.x / lanes;
  double sum = 0;
  for (unsigned i = warp; i < count; i += summing_warps) sum += partial_sums[blockIdx.x * count + i][rank()];
  sums[warp][rank()] = sum;
  __syncthreads();
  if (warp != 0) return;
  for (unsigned other = 1; other < summing_warps; ++other) sum += sums[other][rank()];
  total[blockIdx.x][rank()] = sum;
}

__global__ void __launch_bounds__(block_threads)
    image_kernel(const __grid_constant__ SpotInputs in, Out<double> image) {
  if (warp_index() < in.boxes.size) draw_box(in, warp_index(), image);
}

__global__ void __launch_bounds__(block_threads)
    likelihood_kernel(const __grid_constant__ SpotInputs in, SpotVector* partial_sums, Out<BoxSlopes> of_boxes) {
  sum_over_block<1>(in.boxes.size, partial_sums,
                    [&](std::size_t box, SpotVector* sums) { add_likelihood(in, box, *sums, of_boxes); });
}

__global__ void __launch_bounds__(block_threads)
    information_kernel(const __grid_constant__ SpotInputs in, SpotVector* partial_sums, Out<double> of_intensities,
                       Out<BoxCouplings> couplings) {
  __shared__ Moments<SpotVector> changes[warps];
  sum_over_block<spot_input::count>(in.boxes.size, partial_sums, [&](std::size_t box, SpotVector* sums) {
    add_information(in, box, changes[threadIdx.x / lanes], sums, of_intensities, couplings);
  });
}

__global__ void __launch_bounds__(block_threads)
    residual_kernel(const __grid_constant__ BoxParams params, In<SpotBox> boxes, In<BoxPixel> pixels, In<double> image,
                    Out<BoxResidual> residuals) {
  if (warp_index() >= boxes.size) return;
  const BoxResidual found = residual_of(params, boxes[warp_index()], pixels, image);
  if (rank() == 0) residuals[warp_index()] = found;
}

__global__ void weight_kernel(PixelWeights::Params params, In<BoxPixel> pixels, In<double> image, Out<float> weights) {
  if (warp_index() * lanes < pixels.size) weigh_pixels(params, pixels, image, warp_index() * lanes, weights);
}

/// The boxes alone decide it, so a sum has the same order on every GPU.
unsigned summing_blocks(std::size_t boxes) { return std::min<unsigned>(blocks_for(boxes, warps), max_partial_sums); }

}  // namespace

void SpotImage::cuda(Stream stream, const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                     Out<double> image) {
  fill_with_zeros(stream, image);
  image_kernel<<<blocks_for(boxes.size, warps), block_threads, 0, stream>>>({params, boxes, moved_q, intensities},
                                                                            image);
}

void SpotLikelihood::cuda(Stream stream, const Params& params, In<SpotBox> boxes, In<Vec3> moved_q,
                          In<double> intensities, In<BoxPixel> pixels, In<float> pixel_weights, Out<SpotVector> total,
                          Out<BoxSlopes> of_boxes, Scratch<SpotVector> scratch) {
  const SpotInputs in{params, boxes, moved_q, intensities, pixels, pixel_weights};
  const unsigned blocks = summing_blocks(boxes.size);
  likelihood_kernel<<<blocks, block_threads, 0, stream>>>(in, scratch.data, of_boxes);
  total_kernel<<<1, summing_warps * lanes, 0, stream>>>(scratch.data, blocks, total.data);
}

void SpotInformation::cuda(Stream stream, const Params& params, In<SpotBox> boxes, In<Vec3> moved_q,
                           In<double> intensities, In<BoxPixel> pixels, In<float> pixel_weights, Out<SpotVector> total,
                           Out<double> of_intensities, Out<BoxCouplings> couplings, Scratch<SpotVector> scratch) {
  const SpotInputs in{params, boxes, moved_q, intensities, pixels, pixel_weights};
  const unsigned blocks = summing_blocks(boxes.size);
  information_kernel<<<blocks, block_threads, 0, stream>>>(in, scratch.data, of_intensities, couplings);
  total_kernel<<<spot_input::count, summing_warps * lanes, 0, stream>>>(scratch.data, blocks, total.data);
}

void Residuals::cuda(Stream stream, const Params& params, In<SpotBox> boxes, In<BoxPixel> pixels, In<double> image,
                     Out<BoxResidual> residuals) {
  residual_kernel<<<blocks_for(boxes.size, warps), block_threads, 0, stream>>>(params, boxes, pixels, image, residuals);
}

void PixelWeights::cuda(Stream stream, const Params& params, In<BoxPixel> pixels, In<double> image,
                        Out<float> weights) {
  weight_kernel<<<blocks_for(pixels.size, block_threads), block_threads, 0, stream>>>(params, pixels, image, weights);
}

}  // namespace ewald::refine
