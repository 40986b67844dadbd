#include "codelets/bragg/frames/survey.hpp"
#include "codelets/bragg/frames/survey_steps.hpp"
#include "codelets/core/cuda.cuh"

namespace ewald::bragg {
namespace {

constexpr int threads = 128;

__global__ void __launch_bounds__(threads) survey_tiles(const SurveyFrame::Params params, const std::int32_t* image,
                                                        PixelHistory* histories, float* readings) {
  const int tile = static_cast<int>(thread_index()), columns = params.tiling.columns();
  const int row = params.band * params.tiling.band_rows() + tile / columns;
  if (2 * tile < params.tiling.band_probes() && row < params.tiling.rows())
    survey_tile(params, tile % columns, row, image, histories, readings);
}

__global__ void __launch_bounds__(threads)
    find_flux(const __grid_constant__ SurveyReadings readings, int tiles, float* flux) {
  const int frame = static_cast<int>(thread_index());
  if (frame < readings.frames) flux[frame] = flux_of(readings.of_frame[frame], tiles);
}

__global__ void __launch_bounds__(threads)
    find_levels(const __grid_constant__ SurveyReadings readings, const float* flux, Out<ProbeLevel> levels) {
  const std::size_t probe = thread_index();
  if (probe < levels.size) levels[probe] = level_of(readings, flux, static_cast<int>(probe));
}

__global__ void __launch_bounds__(threads)
    find_peaks(const ImageShape shape, const __grid_constant__ Banded<PixelHistory> histories, Out<Peak> peaks) {
  const int at = static_cast<int>(thread_index());
  if (at < shape.width * shape.height)
    peaks[at] = peak_at(shape, histories, histories[at], at % shape.width, at / shape.width);
}

}  // namespace

void StartSurvey::cuda(Stream stream, const Params& /*params*/, Out<PixelHistory> histories) {
  fill_with_zeros(stream, histories);
}

void SurveyFrame::cuda(Stream stream, const Params& params, In<std::int32_t> image, InOut<PixelHistory> histories,
                       Out<float> readings) {
  survey_tiles<<<blocks_for(params.tiling.band_probes() / 2, threads), threads, 0, stream>>>(
      params, image.data, histories.data, readings.data);
}

void SummarizeSurvey::cuda(Stream stream, const Params& params, Many<In<PixelHistory>> histories,
                           Many<In<float>> readings, Out<float> flux, Out<ProbeLevel> levels, Out<Peak> peaks) {
  const ImageShape shape = params.tiling.shape;
  const SurveyReadings all = gather_readings(params.tiling, readings);
  find_flux<<<1, threads, 0, stream>>>(all, params.tiling.tiles(), flux.data);
  find_levels<<<blocks_for(levels.size, threads), threads, 0, stream>>>(all, flux.data, levels);
  find_peaks<<<blocks_for(shape.pixels(), threads), threads, 0, stream>>>(shape, join_bands<PixelHistory>(histories),
                                                                          peaks);
}

}  // namespace ewald::bragg
