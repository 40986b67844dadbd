#include "codelets/bragg/frames/survey.hpp"

#include <algorithm>

#include "codelets/bragg/frames/survey_steps.hpp"

namespace ewald::bragg {

void StartSurvey::cpu(const Params& /*params*/, Out<PixelHistory> histories) {
  std::fill(histories.begin(), histories.end(), PixelHistory{});
}

void SurveyFrame::cpu(const Params& params, In<std::int32_t> image, InOut<PixelHistory> histories,
                      Out<float> readings) {
  const Params own = params;  // No store can change a copy.
  const int columns = own.tiling.columns(), first = own.band * own.tiling.band_rows();
  const int end = std::min(first + own.tiling.band_rows(), own.tiling.rows());
  for (int row = first; row < end; ++row) {
    for (int column = 0; column < columns; ++column)
      survey_tile(own, column, row, image.data, histories.data, readings.data);
  }
}

void SummarizeSurvey::cpu(const Params& params, Many<In<PixelHistory>> histories, Many<In<float>> readings,
                          Out<float> flux, Out<ProbeLevel> levels, Out<Peak> peaks) {
  const SurveyReadings all = gather_readings(params.tiling, readings);
  for (int frame = 0; frame < all.frames; ++frame) flux[frame] = flux_of(all.of_frame[frame], params.tiling.tiles());
  for (int probe = 0; probe < 2 * params.tiling.tiles(); ++probe) levels[probe] = level_of(all, flux.data, probe);
  const ImageShape shape = params.tiling.shape;
  const Banded<PixelHistory> pixels = join_bands<PixelHistory>(histories);
  for (int y = 0; y < shape.height; ++y) {
    const PixelHistory* const row = &pixels[y * shape.width];
    for (int x = 0; x < shape.width; ++x) peaks[y * shape.width + x] = peak_at(shape, pixels, row[x], x, y);
  }
}

}  // namespace ewald::bragg
