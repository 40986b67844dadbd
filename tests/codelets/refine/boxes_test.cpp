// The reference evaluates the Gaussian in reciprocal space at every subpixel, and differentiates by finite differences.
#include "codelets/refine/boxes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/backends.hpp"

namespace ewald::refine {
namespace {

using Numbers = std::vector<double>;
using testing::run_on;

struct Shot {
  BoxParams params{.read_variance = 0.3};
  std::vector<SpotBox> boxes;
  std::vector<Vec3> moved_q;
  Numbers intensities{40, 900, 7, -0.2};
  std::vector<BoxPixel> pixels;
  std::vector<float> pixel_weights;

  /// For an intensity of 1.
  Numbers photons(std::size_t number) const {
    const SpotBox& box = boxes[number];
    const PeakModel& peaks = params.peaks;
    const double step = 1.0 / box.subpixels;
    Mat3 covariance = peaks.peak_covariance + peaks.spectral_variance * outer(box.q, box.q);
    for (const Vec3 edge : {box.by_x, box.by_y}) covariance = covariance + step * step / 12 * outer(edge, edge);
    for (int i = 0; i < 9; ++i) {
      covariance = covariance + peaks.mosaic_covariance.row[i / 3][i % 3] *
                                    outer(cross(Mat3{}.row[i / 3], box.q), cross(Mat3{}.row[i % 3], box.q));
    }
    const double height = std::exp(peaks.log_strength - peaks.b_factor * dot(box.q, box.q) / 2) * box.acceptance /
                          std::sqrt(determinant(covariance));
    const Mat3 precision = inverse(covariance);
    Numbers sums(static_cast<std::size_t>(box.width) * box.height);
    for (int y = 0; y < box.height * box.subpixels; ++y) {
      for (int x = 0; x < box.width * box.subpixels; ++x) {
        const Vec3 offset = moved_q[number] + ((x + 0.5) * step - box.x) * box.by_x +
                            ((y + 0.5) * step - box.y) * box.by_y - peaks.reciprocal * box.hkl;
        sums[y / box.subpixels * box.width + x / box.subpixels] +=
            height * step * step * std::exp(-dot(offset, precision * offset) / 2);
      }
    }
    return sums;
  }

  Numbers image() const {
    Numbers all;
    for (std::size_t number = 0; number < boxes.size(); ++number) {
      for (const double one : photons(number)) all.push_back(intensities[boxes[number].row] * one);
    }
    return all;
  }

  /// The same shot with one of the spot_inputs changed.
  Shot nudged(int input, double by) const {
    Shot other = *this;
    PeakModel& peaks = other.params.peaks;
    const auto axis = [](int i) { return Mat3{}.row[i % 3]; };
    const auto symmetric = [&](int i) {
      return i < 3 ? outer(axis(i), axis(i)) : outer(axis(i), axis(i + 1)) + outer(axis(i + 1), axis(i));
    };
    if (input < spot_input::peak_covariance) {
      peaks.reciprocal = peaks.reciprocal + by * outer(axis(input / 3), axis(input));
    } else if (input < spot_input::mosaic_covariance) {
      peaks.peak_covariance = peaks.peak_covariance + by * symmetric(input - spot_input::peak_covariance);
    } else if (input < spot_input::spectral_variance) {
      peaks.mosaic_covariance = peaks.mosaic_covariance + by * symmetric(input - spot_input::mosaic_covariance);
    } else if (input < spot_input::q) {
      *std::array{&peaks.spectral_variance, &peaks.b_factor, &peaks.log_strength}.at(
          input - spot_input::spectral_variance) += by;
    } else {
      for (Vec3& q : other.moved_q) q = q + by * axis(input - spot_input::q);
    }
    return other;
  }

  Numbers slope_of_image(int input) const {
    const double step = input == spot_input::b_factor || input == spot_input::log_strength ? 1e-5
                        : input < spot_input::peak_covariance || input >= spot_input::q    ? 1e-9
                                                                                           : 1e-12;
    Numbers slopes = nudged(input, step).image();
    const Numbers below = nudged(input, -step).image();
    for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - below[i]) / (2 * step);
    return slopes;
  }

  /// Calls visit(box, pixel, weight) for the trusted pixels.
  void each_trusted(const auto& visit) const {
    for (std::size_t number = 0; number < boxes.size(); ++number) {
      const SpotBox& box = boxes[number];
      for (std::size_t i = box.first_pixel; i < box.first_pixel + static_cast<std::size_t>(box.width) * box.height;
           ++i) {
        if (pixels[i].is_trusted()) visit(number, i, box.weight * (pixel_weights.empty() ? 1 : pixel_weights[i]));
      }
    }
  }
};

/// Streaks in boxes of every size up to `max_edge`, some of which they overflow or miss.
Shot random_shot(std::size_t boxes, int max_edge, bool has_pixel_weights) {
  std::mt19937 random(boxes);
  const auto between = [&](double low, double high) { return low + (high - low) * (random() / 4294967296.0); };
  const auto vector = [&](double size) { return size * Vec3{between(-1, 1), between(-1, 1), between(-1, 1)}; };
  const auto covariance = [&](double sigma) {
    const Mat3 root = sigma * Mat3{} + from_rows(vector(sigma / 3), vector(sigma / 3), vector(sigma / 3));
    return root * transposed(root);
  };
  Shot shot;
  const Vec3 bend = vector(1e-2);
  shot.params.peaks = {
      0.02 * rotation(vector(2)), covariance(4e-4), covariance(1e-3) + outer(bend, bend), 1e-6, -22, 9};
  for (std::size_t i = 0; i < boxes; ++i) {
    const auto edge = [&] { return 1 + static_cast<int>(random() % max_edge); };
    SpotBox box{.hkl = rounded(vector(15)), .acceptance = between(0.5, 1), .weight = between(0.1, 1)};
    box.q = shot.params.peaks.reciprocal * box.hkl + vector(6e-4);
    box.by_x = 1e-3 * unit(vector(1));
    box.by_y = 1.2e-3 * perpendicular(box.by_x) + 0.1 * box.by_x;
    box.width = edge();
    box.height = edge();
    box.x = box.width / 2.0 + between(-1, 1) + (i % 11 == 7 ? 300 : 0);
    box.y = box.height / 2.0 + between(-1, 1);
    box.first_pixel = shot.pixels.size();
    box.row = static_cast<int>(i % shot.intensities.size());
    box.subpixels = std::array{1, 2, 3, 1, 7}.at(i % 5);
    shot.boxes.push_back(box);
    shot.moved_q.push_back(box.q + vector(2e-4));
    for (const double photons : shot.photons(i)) {
      const double background = between(1, 5),
                   mean = background + between(0.7, 1.3) * shot.intensities[box.row] * photons;
      const auto count = static_cast<float>(std::round(mean + between(-2, 2) * std::sqrt(mean)));
      shot.pixels.push_back({random() % 9 == 0 ? NAN : count, static_cast<float>(background)});
      if (has_pixel_weights) shot.pixel_weights.push_back(static_cast<float>(between(0.2, 1)));
    }
  }
  return shot;
}

/// The last has more boxes than a GPU has partial sums for.
const std::vector<Shot>& shots() {
  static const std::vector<Shot> all{random_shot(23, 19, true), random_shot(2, 5, false), random_shot(1100, 3, false)};
  return all;
}

/// Spots are cut off at 1e-7 of their height, where a derivative by their width is 32 times as large.
constexpr double tolerance = 2e-5;

/// A sum, with that of its terms' magnitudes.
struct Sum {
  void add(double term) {
    value += term;
    size += std::abs(term);
  }
  double value = 0, size = 0;
};

class BoxesTest : public testing::BackendTest {
 protected:
  std::pair<SpotVector, std::vector<BoxSlopes>> likelihood(const Shot& shot) {
    std::vector<SpotVector> total(1);
    std::vector<BoxSlopes> of_boxes(shot.boxes.size());
    run_on<SpotLikelihood>(GetParam(), shot.params, shot.boxes, shot.moved_q, shot.intensities, shot.pixels,
                           shot.pixel_weights, total, of_boxes, scratch_);
    return {total[0], of_boxes};
  }

  std::vector<SpotVector> scratch_ = std::vector<SpotVector>(scratch_vectors);
};

TEST_P(BoxesTest, TheImageIsTheGaussianAtEachSubpixel) {
  for (Shot shot : shots()) {
    for (const bool has_moved : {true, false}) {
      if (!has_moved) std::ranges::transform(shot.boxes, shot.moved_q.begin(), &SpotBox::q);
      const Numbers expected = shot.image();
      Numbers image(expected.size());
      run_on<SpotImage>(GetParam(), shot.params, shot.boxes, has_moved ? shot.moved_q : std::vector<Vec3>(),
                        shot.intensities, image);
      const double top = std::ranges::max(expected);
      ASSERT_GT(top, 10);
      for (std::size_t i = 0; i < image.size(); ++i) ASSERT_NEAR(image[i], expected[i], 1e-6 * top) << "pixel " << i;
    }
  }
}

TEST_P(BoxesTest, TheLikelihoodIsPoissonsWithItsSlopes) {
  for (const Shot& shot : shots()) {
    const auto [total, of_boxes] = likelihood(shot);
    const Numbers image = shot.image();
    const auto empty = [&](std::size_t i) { return shot.pixels[i].background + shot.params.read_variance; };
    const auto observed = [&](std::size_t i) { return shot.pixels[i].observed + shot.params.read_variance; };
    Sum target;
    Numbers hessians(shot.boxes.size());
    shot.each_trusted([&](std::size_t box, std::size_t i, double weight) {
      target.add(weight * (image[i] - observed(i) * std::log1p(image[i] / empty(i))));
      hessians[box] += weight * std::pow(image[i] / shot.intensities[shot.boxes[box].row], 2) / (empty(i) + image[i]);
    });
    EXPECT_NEAR(total[SpotLikelihood::target], target.value, tolerance * target.size);

    for (int input = 0; input < spot_input::count; ++input) {
      const Numbers slopes = shot.slope_of_image(input);
      Sum all;
      Numbers by_box(shot.boxes.size());
      shot.each_trusted([&](std::size_t box, std::size_t i, double weight) {
        const double term = weight * (1 - observed(i) / (empty(i) + image[i])) * slopes[i];
        all.add(term);
        by_box[box] += term;
      });
      EXPECT_NEAR(total[input], all.value, tolerance * all.size) << "input " << input;
      for (std::size_t box = 0; input >= spot_input::log_strength && box < by_box.size(); ++box) {
        const BoxSlopes& own = of_boxes[box];
        const double found = input >= spot_input::q ? own.by_q[input - spot_input::q]
                                                    : own.by_intensity * shot.intensities[shot.boxes[box].row];
        ASSERT_NEAR(found, by_box[box], tolerance * all.size) << "input " << input << " of box " << box;
        ASSERT_NEAR(own.hessian, hessians[box], tolerance * std::ranges::max(hessians)) << "box " << box;
      }
    }
  }
}

TEST_P(BoxesTest, OnlyATrustedPixelWithoutVarianceMakesTheLikelihoodInfinite) {
  Shot shot = shots()[1];
  shot.intensities[1] = -1e6;
  EXPECT_EQ(likelihood(shot).first[SpotLikelihood::target], HUGE_VAL);
  for (std::size_t i = shot.boxes[1].first_pixel; i < shot.pixels.size(); ++i) shot.pixels[i].observed = NAN;
  EXPECT_TRUE(std::isfinite(likelihood(shot).first[SpotLikelihood::target]));
}

TEST_P(BoxesTest, TheInformationIsFishers) {
  for (const Shot& shot : shots()) {
    std::vector<SpotVector> total(spot_input::count);
    Numbers of_intensities(shot.boxes.size());
    std::vector<BoxCouplings> couplings(shot.boxes.size());
    run_on<SpotInformation>(GetParam(), shot.params, shot.boxes, shot.moved_q, shot.intensities, shot.pixels,
                            shot.pixel_weights, total, of_intensities, couplings, scratch_);
    const Numbers image = shot.image();
    std::vector<Numbers> slopes(spot_input::count);
    for (int input = 0; input < spot_input::count; ++input) slopes[input] = shot.slope_of_image(input);
    for (int a = 0; a < spot_input::count; ++a) {
      for (int b = 0; b < spot_input::count; ++b) {
        Numbers by_box(shot.boxes.size());
        shot.each_trusted([&](std::size_t box, std::size_t i, double weight) {
          by_box[box] += weight * slopes[a][i] * slopes[b][i] /
                         (shot.pixels[i].background + shot.params.read_variance + std::max(image[i], 0.0));
        });
        const double limit = tolerance * std::sqrt(total[a][a] * total[b][b]);
        ASSERT_NEAR(total[a][b], std::accumulate(by_box.begin(), by_box.end(), 0.0), limit) << a << ", " << b;
        for (std::size_t box = 0; a >= spot_input::log_strength && box < by_box.size(); ++box) {
          const BoxCouplings& own = couplings[box];
          ASSERT_NEAR((a < spot_input::q ? own.of_logarithm : own.of_q.at(a - spot_input::q))[b], by_box[box], limit);
          if (a != spot_input::log_strength || b != a) continue;
          ASSERT_NEAR(of_intensities[box] * std::pow(shot.intensities[shot.boxes[box].row], 2), by_box[box], limit);
        }
      }
    }
  }
}

BoxResidual reference_residual(const Shot& shot, const Numbers& image, std::size_t number) {
  struct Pixel {
    double signal, modelled, empty;
  };
  std::vector<Pixel> own;
  shot.each_trusted([&](std::size_t box, std::size_t i, double /*weight*/) {
    const double background = shot.pixels[i].background;
    if (box == number)
      own.push_back({shot.pixels[i].observed - background, image[i], background + shot.params.read_variance});
  });
  const auto sum = [&](const auto& term) {
    return std::transform_reduce(own.begin(), own.end(), 0.0, std::plus(), term);
  };
  const auto variance = [](const Pixel& p, double factor) { return p.empty + std::max(factor * p.modelled, 0.0); };
  const auto square = [](const Pixel& p, double factor) { return std::pow(p.signal - factor * p.modelled, 2); };
  const double norm = sum([&](const Pixel& p) { return p.modelled * p.modelled / variance(p, 1); });
  const double fitted =
      std::isnormal(norm) ? sum([&](const Pixel& p) { return p.signal * p.modelled / variance(p, 1); }) / norm : 0;
  const auto beyond_noise = [&](double factor) {
    return std::max(0.0, sum([&](const Pixel& p) { return square(p, factor) - variance(p, fitted); }));
  };
  const auto misfit = [&](double factor) {
    return beyond_noise(0) > 0 ? std::sqrt(beyond_noise(factor) / beyond_noise(0)) : 0;
  };
  const double chi2 = sum([&](const Pixel& p) { return square(p, 1) / variance(p, 1); });
  return {static_cast<double>(own.size()),
          chi2,
          (chi2 + sum([&](const Pixel& p) { return std::log(2 * pi * variance(p, 1)); })) / 2,
          std::sqrt(norm),
          fitted * std::sqrt(norm),
          sum([&](const Pixel& p) { return square(p, fitted) / (variance(p, fitted) + variance_floor); }),
          misfit(1),
          misfit(fitted)};
}

TEST_P(BoxesTest, ResidualsAndWeightsAreThoseOfPlainLoops) {
  for (const Shot& shot : shots()) {
    const Numbers image = shot.image();
    std::vector<BoxResidual> residuals(shot.boxes.size());
    run_on<Residuals>(GetParam(), shot.params, shot.boxes, shot.pixels, image, residuals);
    for (std::size_t box = 0; box < residuals.size(); ++box) {
      const BoxResidual expected = reference_residual(shot, image, box);
      for (const auto field :
           {&BoxResidual::pixels, &BoxResidual::chi2, &BoxResidual::target, &BoxResidual::modelled_z,
            &BoxResidual::observed_z, &BoxResidual::profile_chi2, &BoxResidual::misfit, &BoxResidual::profile_misfit})
        ASSERT_NEAR(residuals[box].*field, expected.*field, 1e-9 * (1 + std::abs(expected.*field))) << "box " << box;
    }

    std::vector<float> weights(image.size());
    run_on<PixelWeights>(GetParam(), {0.3}, shot.pixels, image, weights);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const double variance = shot.pixels[i].background + variance_floor + image[i];
      ASSERT_NEAR(weights[i], 1 / (1 + std::pow(0.3 * image[i], 2) / variance), 1e-6) << "pixel " << i;
    }
  }
}

EWALD_ON_ALL_BACKENDS(BoxesTest);

}  // namespace
}  // namespace ewald::refine
