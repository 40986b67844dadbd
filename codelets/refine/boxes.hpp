// The stages of a fit to one shot's shoeboxes. A core takes a box's pixels as vectors, and a GPU gives each box a warp.
// Sums over boxes have a fixed order on each.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/refine/gaussian_spot.hpp"

namespace ewald::refine {

/// In photons.
struct BoxPixel {
  float observed;  // NaN if it is not trusted.
  float background;

  bool is_trusted() const { return !std::isnan(observed); }
};

struct BoxParams {
  PeakModel peaks;
  double read_variance;
  std::size_t boxes, pixels;  // For the cost.

  Cost cost(double flops_of_box, double flops_of_pixel) const {
    constexpr Cost launch{0, 1e-5};
    return launch +
           Cost::of_flops(flops_of_box * static_cast<double>(boxes) + flops_of_pixel * static_cast<double>(pixels));
  }
};

/// On a GPU, each block of threads leaves its boxes' sum in the scratch buffer, which must have this size.
inline constexpr std::size_t max_partial_sums = 256;
inline constexpr std::size_t scratch_vectors = max_partial_sums * spot_input::count;

/// The first buffers of the next three codelets.
struct SpotInputs {
  BoxParams params;
  In<SpotBox> boxes;
  In<Vec3> moved_q;        // For each box, or left out if no panel has moved.
  In<double> intensities;  // For each row of the reference.
  In<BoxPixel> pixels;
  In<float> pixel_weights;  // Left out if all are 1.
};

/// The spots' photons in each pixel.
struct SpotImage {
  static constexpr char name[] = "refine.spot_image";
  using Params = BoxParams;
  static Cost cost(const Params& params) { return params.cost(1500, 25); }
  static void cpu(const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities, Out<double> image);
  static void cuda(Stream stream, const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                   Out<double> image);
};

/// One box's share of the likelihood's derivatives.
struct BoxSlopes {
  double by_intensity, hessian;  // The second is Fisher's.
  Vec3 by_q;
};

/// Poisson's negative log-likelihood, relative to empty boxes, with its slopes. Read noise counts as so many more
/// photons, observed and expected, which gives each pixel its variance and leaves the estimates unbiased (the shifted
/// Poisson model). `of_boxes` may be left out.
struct SpotLikelihood {
  static constexpr char name[] = "refine.spot_likelihood";
  /// Its place in the one `total`, after the slopes. It is infinite if a pixel has no variance.
  static constexpr int target = spot_input::count;
  using Params = BoxParams;
  static Cost cost(const Params& params) { return params.cost(3000, 60); }
  static void cpu(const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                  In<BoxPixel> pixels, In<float> pixel_weights, Out<SpotVector> total, Out<BoxSlopes> of_boxes,
                  Scratch<SpotVector> scratch);
  static void cuda(Stream stream, const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                   In<BoxPixel> pixels, In<float> pixel_weights, Out<SpotVector> total, Out<BoxSlopes> of_boxes,
                   Scratch<SpotVector> scratch);
};

/// The last four rows of one box's share of the information: by the logarithm of its intensity, and by its q.
struct BoxCouplings {
  SpotVector of_logarithm;
  std::array<SpotVector, 3> of_q;
};

/// Fisher's information of that likelihood: a row for each spot_input. The outputs for each box may be left out.
struct SpotInformation {
  static constexpr char name[] = "refine.spot_information";
  using Params = BoxParams;
  static Cost cost(const Params& params) { return params.cost(15'000, 70); }
  static void cpu(const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                  In<BoxPixel> pixels, In<float> pixel_weights, Out<SpotVector> total, Out<double> of_intensities,
                  Out<BoxCouplings> couplings, Scratch<SpotVector> scratch);
  static void cuda(Stream stream, const Params& params, In<SpotBox> boxes, In<Vec3> moved_q, In<double> intensities,
                   In<BoxPixel> pixels, In<float> pixel_weights, Out<SpotVector> total, Out<double> of_intensities,
                   Out<BoxCouplings> couplings, Scratch<SpotVector> scratch);
};

/// Added to a pixel's variance in the profile's χ² and in its weight. Without it, single photons on an empty
/// background would count as large errors.
inline constexpr double variance_floor = 1;

/// Sums over the trusted pixels of one box.
struct BoxResidual {
  double pixels;
  double chi2;    // Pearson's.
  double target;  // The Gaussian negative log-likelihood.
  /// The modelled spot's photons over their error by profile fitting, and the observed photons over the same error.
  double modelled_z, observed_z;
  double profile_chi2;  // Once the modelled spot has the observed photons.
  /// The r.m.s. residual beyond noise over the r.m.s. spot: as modelled, and once it has the observed photons.
  double misfit, profile_misfit;
};

/// `image` has the photons of either model, without the background.
struct Residuals {
  static constexpr char name[] = "refine.residuals";
  using Params = BoxParams;
  static Cost cost(const Params& params) { return params.cost(500, 70); }
  static void cpu(const Params& params, In<SpotBox> boxes, In<BoxPixel> pixels, In<double> image,
                  Out<BoxResidual> residuals);
  static void cuda(Stream stream, const Params& params, In<SpotBox> boxes, In<BoxPixel> pixels, In<double> image,
                   Out<BoxResidual> residuals);
};

/// Each pixel counts by the variance of photon noise over that with a relative error of the profile, so that a bright
/// core does not outweigh the flanks.
struct PixelWeights {
  static constexpr char name[] = "refine.pixel_weights";
  struct Params {
    double profile_error;
  };
  static Cost cost(const Params& /*unused*/, std::size_t pixels, std::size_t /*unused*/, std::size_t /*unused*/) {
    return Cost{0, 5e-6} +
           Cost::of_bytes(static_cast<double>(pixels * (sizeof(BoxPixel) + sizeof(double) + sizeof(float))));
  }
  static void cpu(const Params& params, In<BoxPixel> pixels, In<double> image, Out<float> weights);
  static void cuda(Stream stream, const Params& params, In<BoxPixel> pixels, In<double> image, Out<float> weights);
};

}  // namespace ewald::refine
