#include "codelets/refine/cut.hpp"

#include <cmath>
#include <random>

#include "tests/support/backends.hpp"

namespace ewald::refine {
namespace {

class CutTest : public testing::BackendTest {
 protected:
  static constexpr int width = 400, height = 300;

  std::int32_t& at(int x, int y) { return image_[y * width + x]; }
  void fill(const auto& value_at) {
    for (int i = 0; i < width * height; ++i) image_[i] = value_at(i % width, i / width);
  }
  /// Nine pixels a side, with a ring of three.
  void add_box(int x, int y, const std::vector<Disc>& near = {}) {
    boxes_.push_back({{x - 4, y - 4, x + 5, y + 5},
                      {x - 7, y - 7, x + 8, y + 8},
                      x + 0.5,
                      y + 0.5,
                      static_cast<std::uint32_t>(81 * boxes_.size()),
                      static_cast<std::uint32_t>(neighbours_.size()),
                      static_cast<std::uint32_t>(near.size())});
    neighbours_.insert(neighbours_.end(), near.begin(), near.end());
  }
  void cut() {
    pixels_.resize(81 * boxes_.size());
    backgrounds_.resize(boxes_.size());
    testing::run_on<Cut>(GetParam(), {width}, image_, boxes_, neighbours_, pixels_, backgrounds_);
  }

  std::vector<std::int32_t> image_ = std::vector<std::int32_t>(std::size_t{width} * height), pixels_;
  std::vector<CutBox> boxes_;
  std::vector<Disc> neighbours_;
  std::vector<Background> backgrounds_;
};

TEST_P(CutTest, FindsAPlaneDespiteZingersMasksAndANeighbour) {
  fill([](int x, int y) { return 5000 + 3 * x - 2 * y; });
  at(44, 55) = 1'000'000;
  at(43, 60) = at(50, 61) = Cut::untrusted;
  at(52, 53) = at(49, 58) = INT32_MAX;
  at(57, 60) += 300;  // Too little to be an outlier.
  add_box(50, 60, {{56.5, 60.5, 2}});
  cut();
  EXPECT_NEAR(backgrounds_[0].level, 5030, 1e-3);  // The restraint on the slopes has 1e-4 of their weight.
  EXPECT_NEAR(backgrounds_[0].slope_x, 3, 1e-3);
  EXPECT_NEAR(backgrounds_[0].slope_y, -2, 1e-3);
  EXPECT_EQ(backgrounds_[0].pixels, 15 * 15 - 81 - 3 - 11);  // Of the disc's 13 pixels, two lie outside the ring.
  for (int i = 0; i < 81; ++i) {
    const int x = 46 + i % 9, y = 56 + i / 9;
    const bool is_trusted = x < 53;
    EXPECT_EQ(pixels_[i], is_trusted ? at(x, y) : Cut::untrusted) << x << ", " << y;
  }
}

TEST_P(CutTest, IsUnbiasedAndFindsTheReadNoiseAtAnyLevel) {
  for (int i = 0; i < 26 * 20; ++i) add_box(7 + 15 * (i % 26), 7 + 15 * (i / 26));
  for (const auto& [level, sigma] : {std::pair{0.05, 0.5}, {2.0, 0.8}, {100.0, 1.0}, {0.2, 5.0}, {8.0, 4.0}}) {
    std::mt19937 random(1);
    std::poisson_distribution<int> photons(level);
    std::normal_distribution<double> read_noise(0, sigma);
    fill([&](int, int) { return photons(random) + static_cast<int>(std::lround(read_noise(random))); });
    cut();
    double mean = 0, excess = 0;
    for (const Background& own : backgrounds_) {
      mean += own.level / 520;
      excess += own.excess / 520;
    }
    const double read_variance = sigma * sigma + 1.0 / 12, variance = level + read_variance, pixels = 520 * 144;
    EXPECT_NEAR(mean, level, 4 * std::sqrt(variance / pixels));
    EXPECT_NEAR(excess, read_variance, 4 * variance * std::sqrt(2 / pixels) + 0.015 * variance);
  }
}

TEST_P(CutTest, AMaskedRingGivesNoBackground) {
  fill([](int, int) { return Cut::untrusted; });
  add_box(20, 20);
  cut();
  EXPECT_EQ(backgrounds_[0].pixels, 0);
  EXPECT_EQ(backgrounds_[0].level, 0);
}

EWALD_ON_ALL_BACKENDS(CutTest);

}  // namespace
}  // namespace ewald::refine
