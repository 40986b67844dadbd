// Defects planted in simulated frames, and clean frames that resemble them.
#include "runtime/bragg/survey/survey.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "runtime/bragg/geometry_tables.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/support/engines.hpp"

namespace ewald::bragg {
namespace {

constexpr int side = 300;
constexpr std::array first_ice_rings{3.897, 3.669, 3.441};

class SurveyTest : public ::testing::Test {
 protected:
  /// The expected photons of a pixel, from its place about the beam and its 1/d.
  using Background = std::function<double(double x, double y, double q)>;

  static double solvent(double q) { return 0.5 + std::exp(-0.5 * std::pow((q - 0.3) / 0.04, 2)); }

  static Point centre_of(int pixel) {
    const int row = pixel / side;
    return {pixel % side + 0.5, row + 0.5};
  }
  Point from_beam(int pixel) const { return {centre_of(pixel).x - panel_.beam_x, centre_of(pixel).y - panel_.beam_y}; }
  double q_at(int pixel) const {
    const Vec3 ray = unit(detector_->panels[0].position(centre_of(pixel).x, centre_of(pixel).y));
    return length(ray - setup_.beam.direction) / setup_.beam.wavelength;
  }

  void expose(const Background& background) {
    images_.assign(24, synthetic::Image(side * side));
    for (int pixel = 0; pixel < side * side; ++pixel) {
      const Point at = from_beam(pixel);
      std::poisson_distribution<int> photons(background(at.x, at.y, q_at(pixel)) + 1e-9);
      for (synthetic::Image& image : images_) image[pixel] = photons(random_);
    }
  }

  void add_spot(synthetic::Image& image, Point centre, int photons, double width) {
    std::normal_distribution<double> offset(0, width);
    for (int i = 0; i < photons; ++i) {
      const double x = centre.x + offset(random_), y = centre.y + offset(random_);
      if (x >= 0 && x < side && y >= 0 && y < side) ++image[static_cast<int>(y) * side + static_cast<int>(x)];
    }
  }
  Point anywhere() { return {side * uniform_(random_), side * uniform_(random_)}; }
  void add_spots(int on_each_frame) {
    for (synthetic::Image& image : images_) {
      for (int i = 0; i < on_each_frame; ++i) add_spot(image, anywhere(), 300, 1);
    }
  }

  FrameSource source() {
    const auto read = [this](std::size_t index) {
      if (images_[index].empty()) throw DamagedFrame("cut short");
      constexpr std::uint32_t size = 4 * side * side;
      Frame frame{.image = {engine_.array<std::uint8_t>(size), {Encoding::raw, 4, true, 0, size}, side, side},
                  .beam = setup_.beam,
                  .detector = detector_};
      std::memcpy(frame.image.bytes.data(), images_[index].data(), size);
      return frame;
    };
    return {read, images_.size()};
  }
  Survey survey() { return survey_frames(engine_, {}, source()); }

  Engine& engine_ = ewald::testing::shared_engine();
  synthetic::Random random_{20};
  std::uniform_real_distribution<double> uniform_;
  synthetic::Setup setup_ = synthetic::flat_setup(side, side, 65);
  std::shared_ptr<const model::Detector> detector_ = std::make_shared<const model::Detector>(setup_.detector);
  PanelGeometry panel_ = to_geometry(setup_.detector, setup_.beam)[0];
  std::vector<synthetic::Image> images_;
};

TEST_F(SurveyTest, MasksNothingOnCleanFramesOfAnyBackground) {
  for (const double level : {0.0, 0.003, 0.05, 1.0, 200.0}) {
    expose([&](double /*x*/, double /*y*/, double q) { return level * solvent(q); });
    add_spots(300);
    EXPECT_TRUE(survey().mask.empty()) << level << " photons";
  }
  expose([](double /*x*/, double /*y*/, double q) { return 30 * (solvent(q) - 0.49); });
  EXPECT_TRUE(survey().mask.empty()) << "in a vacuum";
  expose([](double x, double y, double /*q*/) { return 1 + 300 / (1 + std::pow(std::hypot(x - 15, y) / 10, 2)); });
  EXPECT_TRUE(survey().mask.empty()) << "a halo about a beam that is not where the header says";
}

TEST_F(SurveyTest, TakesNoNoiseOfARepeatedFrameForADefect) {
  expose([](double, double, double q) { return 3 * solvent(q); });
  add_spots(30);
  images_.assign(24, synthetic::Image(images_[0]));
  EXPECT_TRUE(survey().mask.empty());
}

TEST_F(SurveyTest, MasksABeamStopAndAnObliqueArm) {
  const auto beyond_edge = [](double x, double y) {
    return std::min(std::hypot(x - 3, y + 2) - 20, x + y > 0 ? std::abs(x - y) / std::sqrt(2) - 7 : INFINITY);
  };
  for (const double level : {0.3, 50.0}) {
    expose([&](double x, double y, double q) { return level * solvent(q) * (beyond_edge(x, y) < 0 ? 0.02 : 1); });
    const Survey found = survey();
    ASSERT_FALSE(found.mask.empty());
    EXPECT_TRUE(found.rings.empty());
    for (int pixel = 0; pixel < side * side; ++pixel) {
      const double distance = beyond_edge(from_beam(pixel).x, from_beam(pixel).y);
      if (distance > 0 && distance < 16) continue;  // Up to three tiles, along their diagonal.
      ASSERT_EQ(found.mask[pixel], distance <= 0 ? 1 : 0) << level << " photons, pixel " << pixel;
    }
  }
}

TEST_F(SurveyTest, FindsTheSameShadowThoughHalfOfTheFramesAreDark) {
  expose([](double x, double y, double q) { return std::abs(y) < 8 && x > 0 ? 0 : 20 * solvent(q); });
  add_spots(100);
  const Survey lit = survey();
  EXPECT_GT(lit.shaded_pixels, 16U * side / 2);
  for (std::size_t i = 0; i < images_.size(); i += 2) std::ranges::fill(images_[i], 0);
  const Survey flickering = survey();
  EXPECT_NEAR(1.0 * flickering.shaded_pixels / lit.shaded_pixels, 1, 0.05);  // Noise moves a few tiles of the edge.
  EXPECT_TRUE(flickering.rings.empty());
}

TEST_F(SurveyTest, MasksHotPixelsButNoReflectionThatStays) {
  expose([](double /*x*/, double /*y*/, double q) { return solvent(q); });
  add_spots(100);
  const std::vector<int> hot{40 * side + 77, 200 * side + 9, 200 * side + 10};
  for (synthetic::Image& image : images_) {
    for (const int pixel : hot) image[pixel] += 400;
    add_spot(image, {250.5, 150.5}, 3000, 0.5);
  }
  images_[3].clear();
  const Survey found = survey();
  ASSERT_EQ(found.hot_pixels, hot.size());
  const Frame masked = with_mask(source(), found).read(0);
  for (const int pixel : hot) EXPECT_EQ(masked.bad_pixels->at(pixel), 1);
  EXPECT_EQ(std::ranges::count(*masked.bad_pixels, 1), std::ssize(hot));
}

TEST_F(SurveyTest, TellsAHotPixelFromTheSharpSpotsOfOneOrientation) {
  expose([](double /*x*/, double /*y*/, double q) { return solvent(q); });
  for (int i = 0; i < 200; ++i) {
    const Point centre = anywhere();
    for (synthetic::Image& image : images_) add_spot(image, centre, 20 + 5 * i, 0.35);
  }
  for (synthetic::Image& image : images_) image[40 * side + 77] = 5000;
  const Survey found = survey();
  ASSERT_EQ(found.hot_pixels, 1U);
  EXPECT_EQ(found.mask[40 * side + 77], 1);
  EXPECT_EQ(found.shaded_pixels, 0U);
}

TEST_F(SurveyTest, MasksRingsAsWideAsTheyAreThoughTheDistanceIsWrong) {
  for (const double width : {0.001, 0.0025}) {
    const auto ice = [&](double q) {
      double sum = 0;
      for (const double d : first_ice_rings) sum += 20 * std::exp(-0.5 * std::pow((q - 1.05 / d) / width, 2));
      return sum;
    };
    expose([&](double /*x*/, double /*y*/, double q) { return solvent(q) + ice(q); });
    add_spots(100);
    const Survey found = survey();
    ASSERT_FALSE(found.mask.empty());
    EXPECT_EQ(found.shaded_pixels + found.hot_pixels, 0U);
    for (int pixel = 0; pixel < side * side; ++pixel) {
      const double photons = ice(q_at(pixel));
      if (photons > 1e-6 && photons < 2) continue;
      ASSERT_EQ(found.mask[pixel], photons >= 2 ? 1 : 0) << "width " << width << ", 1/d " << q_at(pixel);
    }
  }
}

TEST_F(SurveyTest, ReadsEightLargeFramesFromAllOverTheSource) {
  constexpr int large = 2048;
  const auto detector = std::make_shared<const model::Detector>(synthetic::flat_setup(large, large, 300).detector);
  StoredImage image{
      engine_.array<std::uint8_t>(large * large), {Encoding::raw, 1, false, 0, large * large}, large, large};
  std::ranges::fill(image.bytes, 1);
  image.bytes[1000 * large + 77] = 200;
  std::array<std::atomic<int>, 8> reads_in_eighth{};
  const auto read = [&](std::size_t index) {
    ++reads_in_eighth.at(index / 100);
    return Frame{.image = image, .detector = detector};
  };
  EXPECT_EQ(survey_frames(engine_, {}, {read, 800}).hot_pixels, 1U);
  for (const std::atomic<int>& reads : reads_in_eighth) EXPECT_EQ(reads, 1);
}

TEST_F(SurveyTest, MasksIceThatHasOnlySpots) {
  expose([](double /*x*/, double /*y*/, double q) { return solvent(q); });
  add_spots(20);
  for (synthetic::Image& image : images_) {
    for (int i = 0; i < 18; ++i) {
      const double two_theta = 2 * std::asin(setup_.beam.wavelength / 2 / first_ice_rings[i % 3]);
      const double radius = 65 / panel_.pixel_fast * std::tan(two_theta), angle = 2 * pi * uniform_(random_);
      add_spot(image, {panel_.beam_x + radius * std::cos(angle), panel_.beam_y + radius * std::sin(angle)}, 200, 0.6);
    }
  }
  const Survey found = survey();
  ASSERT_EQ(found.rings.size(), first_ice_rings.size());
  for (std::size_t i = 0; i < first_ice_rings.size(); ++i) {
    EXPECT_GT(found.rings[i].d_max, first_ice_rings[i]);
    EXPECT_LT(found.rings[i].d_min, first_ice_rings[i]);
  }
}

}  // namespace
}  // namespace ewald::bragg
