#include "codelets/bragg/frames/survey.hpp"

#include <algorithm>

#include "tests/codelets/bragg/batches.hpp"

namespace ewald::bragg {
namespace {

/// Frames of 2 and 4 photons in turn, whose size is no multiple of a tile's.
class SurveyCodeletsTest : public ewald::testing::BackendTest {
 protected:
  static constexpr int width = 45, height = 38, frames = 12;

  SurveyCodeletsTest() {
    for (int frame = 0; frame < frames; ++frame) images_.emplace_back(width * height, frame % 2 == 0 ? 2 : 4);
  }

  void set(int x, int y, std::int32_t value, int on_frames = frames) {
    for (int frame = 0; frame < on_frames; ++frame) images_[frame][y * width + x] = value;
  }

  void survey(int side, int max_bands) {
    tiling_ = {{width, height}, side, max_bands};
    const int bands = tiling_.bands();
    std::vector<std::vector<PixelHistory>> histories(bands, std::vector<PixelHistory>(tiling_.band_pixels()));
    std::vector<std::vector<float>> readings(frames * bands, std::vector<float>(tiling_.band_probes()));
    for (int band = 0; band < bands; ++band) {
      run_on<StartSurvey>(GetParam(), {tiling_}, histories[band]);
      for (int frame = 0; frame < frames; ++frame) {
        run_on<SurveyFrame>(GetParam(), {tiling_, band}, images_[frame], histories[band],
                            readings[frame * bands + band]);
      }
    }
    levels_.resize(tiling_.probes());
    run_on<SummarizeSurvey>(GetParam(), {tiling_}, histories, readings, std::vector<float>(frames), levels_, peaks_);
  }

  std::vector<std::vector<std::int32_t>> images_;
  Tiling tiling_;
  std::vector<ProbeLevel> levels_;
  std::vector<Peak> peaks_ = std::vector<Peak>(width * height, Peak::soft);
};

TEST_P(SurveyCodeletsTest, LevelsLeaveOutSpotsAndMaskedPixels) {
  set(0, 0, 5000, 2);
  set(1, 0, masked_pixel);
  set(2, 1, saturated_pixel);
  for (const int side : {4, 8}) {
    survey(side, side / 2);
    for (int tile = 0; tile < tiling_.tiles(); ++tile) {
      const int x = tile % tiling_.columns() * side, y = tile / tiling_.columns() * side;
      const bool is_half_there = 2 * std::min(side, width - x) * std::min(side, height - y) >= side * side;
      const ProbeLevel& whole = levels_[2 * tile];
      ASSERT_EQ(whole.outliers, tile == 0 ? 2 : 0) << "tile " << tile;
      ASSERT_EQ(whole.frames + whole.outliers, is_half_there ? frames : 0) << "tile " << tile;
      // Twelve fluxes are summed in single precision.
      ASSERT_NEAR(whole.mean, is_half_there ? 3.0 * side * side : 0, 1e-3) << "tile " << tile;
    }
    EXPECT_EQ(levels_[1].outliers, 2);
    EXPECT_NEAR(levels_[1].mean, 3, 1e-5);
    EXPECT_EQ(levels_[3].frames, frames);
  }
}

TEST_P(SurveyCodeletsTest, TellsHotPixelsFromSpots) {
  std::vector<Peak> expected(width * height, Peak::none);
  const auto plant = [&](int x, int y, std::int32_t value, Peak peak, int on_frames = frames) {
    set(x, y, value, on_frames);
    expected[y * width + x] = peak;
  };
  plant(5, 5, 50000, Peak::isolated);
  plant(0, 0, 60, Peak::isolated);
  plant(20, 5, 900, Peak::sharp);
  plant(21, 5, 800, Peak::sharp);
  plant(30, 5, 900, Peak::sharp, 7);
  plant(38, 5, 900, Peak::none, 5);
  plant(5, 20, saturated_pixel, Peak::none);
  for (int y = 19; y <= 21; ++y) {
    for (int x = 19; x <= 21; ++x) set(x, y, x == 20 || y == 20 ? 100 : 10);
  }
  plant(20, 20, 1000, Peak::soft);
  for (const int max_bands : {1, 2, max_survey_bands}) {  // Two meet in the middle of the spot.
    survey(4, max_bands);
    EXPECT_EQ(peaks_, expected);
  }
}
EWALD_ON_ALL_BACKENDS(SurveyCodeletsTest);

}  // namespace
}  // namespace ewald::bragg
