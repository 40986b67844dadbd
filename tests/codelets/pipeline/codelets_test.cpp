// Noise and encoding against plain references, on each SIMD target and on CUDA.
#include <lz4.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "codelets/pipeline/attenuate.hpp"
#include "codelets/pipeline/encode.hpp"
#include "codelets/pipeline/noise.hpp"
#include "codelets/pipeline/point_spread.hpp"
#include "tests/support/backends.hpp"

namespace ewald::pipeline {
namespace {

using Words = std::array<std::uint32_t, 2>;

Words reference_threefry(Words key, Words x) {
  constexpr std::array turns{13, 15, 26, 6, 17, 29, 16, 24};
  const std::array keys{key[0], key[1], 0x1BD11BDA ^ key[0] ^ key[1]};
  x = {x[0] + keys[0], x[1] + keys[1]};
  for (std::uint32_t round = 1; round <= 20; ++round) {
    x[0] += x[1];
    x[1] = std::rotl(x[1], turns[(round - 1) % 8]) ^ x[0];
    if (round % 4 == 0) x = {x[0] + keys[round / 4 % 3], x[1] + keys[(round / 4 + 1) % 3] + round / 4};
  }
  return x;
}

/// The least whole number at which the distribution reaches the word's place in (0, 1).
int reference_poisson(double mean, std::uint32_t word) {
  if (mean == 0) return 0;
  int count = static_cast<int>(std::max(0.0, mean - 9 * std::sqrt(mean)));
  for (double left = ((word >> 9) + 0.5) / (1 << 23);; ++count) {
    left -= std::exp(count * std::log(mean) - mean - std::lgamma(count + 1.0));
    if (left <= 0) return count;
  }
}

int reference_rounded_normal(double sigma, std::uint32_t word) {
  int value = -1000;
  while (std::erfc(-(value + 0.5) / sigma / std::sqrt(2.0)) / 2 < ((word >> 9) + 0.5) / (1 << 23)) {
    value += value < -7 * sigma - 20 ? 20 : 1;
  }
  return value;
}

std::vector<std::int32_t> reference_decode(const std::vector<std::uint8_t>& chunk) {
  std::size_t at = 0;
  const auto number = [&](int width) {
    std::size_t value = 0;
    while (width-- > 0) value = value << 8 | chunk.at(at++);
    return value;
  };
  std::vector<std::int32_t> pixels(number(8) / 4);
  const std::size_t block = number(4) / 4, grouped = pixels.size() / 8 * 8;
  for (std::size_t first = 0; first < grouped; first += block) {
    const std::size_t count = std::min(block, grouped - first), size = number(4);
    std::vector<char> planes(4 * count);
    EXPECT_EQ(LZ4_decompress_safe(reinterpret_cast<const char*>(&chunk.at(at)), planes.data(), size, planes.size()),
              planes.size());
    at += size;
    for (std::size_t bit = 0; bit < 32 * count; ++bit) {
      pixels[first + bit % count] |= static_cast<std::int32_t>((planes[bit / 8] >> bit % 8 & 1U) << bit / count);
    }
  }
  EXPECT_EQ(chunk.size() - at, 4 * (pixels.size() - grouped));
  std::copy(chunk.begin() + at, chunk.end(), reinterpret_cast<std::uint8_t*>(pixels.data() + grouped));
  return pixels;
}

class PipelineCodelets : public testing::BackendTest {
 protected:
  std::vector<std::int32_t> noisy(const Noise::Params& params, const std::vector<double>& image,
                                  const std::vector<float>& background) {
    std::vector<std::int32_t> pixels(image.size(), -999);
    testing::run_on<Noise>(GetParam(), params, image, background, pixels);
    return pixels;
  }

  std::vector<std::uint8_t> encoded(const std::vector<std::int32_t>& pixels) {
    std::vector<std::uint32_t> sizes(Encode::slots_for(pixels.size()));
    std::vector<std::uint8_t> slots(sizes.size() * Encode::slot_bytes);
    testing::run_on<Encode>(GetParam(), {}, pixels, slots, sizes);
    return Encode::join(pixels.size(), slots, sizes);
  }
};

TEST(PipelineReference, GivesThreefrysPublishedAnswers) {
  EXPECT_EQ(reference_threefry({0, 0}, {0, 0}), (Words{0x6b200159, 0x99ba4efe}));
  EXPECT_EQ(reference_threefry({0x13198a2e, 0x03707344}, {0x243f6a88, 0x85a308d3}), (Words{0xc4923a9c, 0x483df7a0}));
}

TEST_P(PipelineCodelets, NoiseIsTheExactQuantileInAllButRareTies) {
  constexpr std::size_t size = 5003;
  for (const double mean : {0.0, 0.02, 1.5, 31.9, 32.0, 200.0, 5000.0}) {
    const Noise::Params params{7, 12, 2, mean < 100 ? 1.7F : 0, -99, 99999};
    const auto pixels = noisy(params, std::vector(size, mean / 2), std::vector(size, static_cast<float>(mean / 4)));
    int misses = 0;
    for (std::uint32_t i = 0; i < size; ++i) {
      const Words words = reference_threefry({7, 12}, {i, 0});
      const int expected =
          reference_poisson(mean, words[0]) + (mean < 100 ? reference_rounded_normal(1.7, words[1]) : 0);
      ASSERT_LE(std::abs(pixels[i] - expected), 1) << "pixel " << i << " at a mean of " << mean;
      misses += pixels[i] == expected ? 0 : 1;
    }
    EXPECT_LE(misses, mean < 32 ? 1 : size / 500) << "at a mean of " << mean;
  }
}

TEST_P(PipelineCodelets, GapsAndSaturationHaveTheirOwnValuesAtEveryTail) {
  for (const std::size_t size : {2, 15, 17, 1025}) {
    std::vector<double> image(size, 0);
    std::vector<float> background(size, 0);
    image[0] = 1e30;
    image.back() = 50;
    background.back() = -1;
    std::vector<std::int32_t> expected(size, 0);
    expected[0] = 1001;
    expected.back() = -4;
    EXPECT_EQ(noisy({1, 2, 1, 0, -3, 1000}, image, background), expected);
  }
}

TEST_P(PipelineCodelets, EncodedFramesDecodeToTheirPixels) {
  std::mt19937 generator(3);
  for (const std::size_t size : {3, 8, 24, 47, 2048, 2056, 4095, 10001}) {
    for (const std::uint32_t range : {1U, 9U, 0xFFFFFFFFU}) {
      std::vector<std::int32_t> pixels(size);
      for (std::int32_t& pixel : pixels) pixel = static_cast<std::int32_t>(generator() % range - range / 4);
      pixels[size / 2] = 70000;
      const std::vector<std::uint8_t> chunk = encoded(pixels);
      EXPECT_EQ(reference_decode(chunk), pixels) << size << " pixels within " << range;
      EXPECT_TRUE(size < 2048 || range > 9 || chunk.size() < size) << "small counts should take under a byte each";
    }
  }
}

TEST_P(PipelineCodelets, AttenuationFollowsTheAngleTheRayAndTheShadows) {
  constexpr std::size_t width = 37, height = 11;
  std::vector<float> transmission(width * height);
  for (std::size_t i = 0; i < transmission.size(); ++i) transmission[i] = static_cast<float>(i % 5) / 4;
  std::vector<double> image(transmission.size(), 3);
  testing::run_on<Attenuate>(GetParam(), {{-20, 5, -50}, {1, 0, 0}, {0, -2, 0}, width, 1.2, 15, {0.6, 0, 0.3}},
                             transmission, image);
  for (std::size_t i = 0; i < image.size(); ++i) {
    const std::size_t row = i / width;
    const double x = static_cast<double>(i % width) - 20, y = 5 - 2 * static_cast<double>(row);
    const double stol = std::sin(std::atan(std::hypot(x, y) / 50) / 2) / 1.2;
    const double out = (0.6 * x - 0.3 * 50) / std::hypot(x, y, 50.0);
    ASSERT_NEAR(image[i], 3 * transmission[i] * std::exp(-2 * 15 * stol * stol - out * out - 0.09), 1e-12) << i;
  }
}

TEST_P(PipelineCodelets, APointSpreadsAlongItsAxisAndNotOntoTheNextPanel) {
  constexpr std::size_t width = 5, height = 4;
  std::vector<double> image(2 * width * height), spread(image.size()), expected(image.size());
  const std::size_t corner = width * height - 1;
  image[corner] = 10;
  for (const std::size_t stride : {std::size_t{1}, width}) {
    testing::run_on<PointSpread>(GetParam(), {stride, static_cast<int>(stride == 1 ? width : height), 2, {4, 2, 1}},
                                 image, spread);
    std::ranges::fill(expected, 0);
    expected[corner] = 40;
    expected[corner - stride] = 20;
    expected[corner - 2 * stride] = 10;
    EXPECT_EQ(spread, expected) << "stride " << stride;
  }
}

EWALD_ON_ALL_BACKENDS(PipelineCodelets);

}  // namespace
}  // namespace ewald::pipeline
