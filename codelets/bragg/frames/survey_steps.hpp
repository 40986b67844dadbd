// What the codelets of survey.hpp do for one tile, one probe and one pixel.
#pragma once

#include <cmath>

#include "codelets/bragg/frames/survey.hpp"

namespace ewald::bragg {

EWALD_HOST_DEVICE inline void survey_tile(const SurveyFrame::Params& params, int column, int row,
                                          const std::int32_t* image, PixelHistory* histories, float* readings) {
  constexpr float bright_factor = 2, bright_margin = 20;
  const Tiling& tiling = params.tiling;
  const int side = tiling.side, width = tiling.shape.width, height = tiling.shape.height;
  const int first_row = params.band * tiling.band_rows(), first_pixel = first_row * side * width;
  const int x0 = column * side, x1 = x0 + side < width ? x0 + side : width;
  const int y0 = row * side, y1 = y0 + side < height ? y0 + side : height;
  std::int64_t sum = 0;
  std::int32_t count = 0, lowest = saturated_pixel, highest = masked_pixel;
  for (int y = y0; y < y1; ++y) {
    for (int at = y * width + x0; at < y * width + x1; ++at) {
      const std::int32_t v = image[at];
      if (v == masked_pixel) continue;
      PixelHistory& history = histories[at - first_pixel];
      ++history.frames;
      if (v == saturated_pixel) {
        history.sum = INFINITY;
        continue;
      }
      history.sum += static_cast<float>(v);
      sum += v;
      ++count;
      lowest = v < lowest ? v : lowest;
      highest = v > highest ? v : highest;
    }
  }
  const float bright = bright_factor * static_cast<float>(lowest > 0 ? lowest : 0) + bright_margin;
  const bool has_bright_pixel = static_cast<float>(highest) > bright;
  for (int y = y0; has_bright_pixel && y < y1; ++y) {
    for (int at = y * width + x0; at < y * width + x1; ++at) {
      if (static_cast<float>(image[at]) > bright) ++histories[at - first_pixel].bright_frames;
    }
  }
  const int tile = (row - first_row) * tiling.columns() + column;
  const int x = tiling.probe_x(column, row), y = tiling.probe_y(column, row);
  const std::int32_t single = x < width && y < height ? image[y * width + x] : masked_pixel;
  readings[2 * tile] =
      2 * count >= side * side ? static_cast<float>(sum * side * side) / static_cast<float>(count) : NAN;
  readings[2 * tile + 1] = is_valid(single) ? static_cast<float>(single) : NAN;
}

/// The buffers of all bands, as one array.
template <class T>
struct Banded {
  const T* of_band[max_survey_bands];
  int band_size;

  EWALD_HOST_DEVICE const T& operator[](int i) const { return of_band[i / band_size][i % band_size]; }
};

template <class T>
Banded<T> join_bands(Many<In<T>> bands) {
  Banded<T> all{{}, static_cast<int>(bands[0].size)};
  for (std::size_t band = 0; band < bands.size(); ++band) all.of_band[band] = bands[band].data;
  return all;
}

struct SurveyReadings {
  Banded<float> of_frame[max_surveyed_frames];
  int frames;
};

inline SurveyReadings gather_readings(const Tiling& tiling, Many<In<float>> readings) {
  SurveyReadings all{};
  for (std::size_t first = 0; first < readings.size(); first += tiling.bands())
    all.of_frame[all.frames++] = join_bands<float>(readings.subspan(first, tiling.bands()));
  return all;
}

/// The background of a frame's tiles, from a sample of them. It is positive, also on an empty frame.
EWALD_HOST_DEVICE inline float flux_of(const Banded<float>& readings, int tiles) {
  constexpr int sample = 512, rounds = 3;
  constexpr float clip_factor = 4, clip_margin = 10, min_flux = 0.1F;
  float cut = INFINITY, mean = 0;
  for (int round = 0; round < rounds; ++round) {
    float sum = 0;
    int kept = 0;
    for (int tile = 0; tile < tiles; tile += (tiles / sample) | 1) {
      if (!(readings[2 * tile] <= cut)) continue;
      sum += readings[2 * tile];
      ++kept;
    }
    mean = sum > 0 ? sum / static_cast<float>(kept) : 0;
    cut = clip_factor * mean + clip_margin;
  }
  return mean + min_flux;
}

/// The mean for a frame of average flux, clipped from above until no more frames drop out.
EWALD_HOST_DEVICE inline ProbeLevel level_of(const SurveyReadings& readings, const float* flux, int probe) {
  constexpr float clip_factor = 1.5F, clip_sigmas = 3, clip_margin = 3;
  float photons[max_surveyed_frames];
  for (int frame = 0; frame < readings.frames; ++frame) photons[frame] = readings.of_frame[frame][probe];
  float ratio = 0;  // Of the probe's photons to the flux.
  float total_flux = 0;
  int valid = 0;
  for (int before = max_surveyed_frames + 1;;) {
    float sum = 0, kept_flux = 0;
    int kept = 0;
    for (int frame = 0; frame < readings.frames; ++frame) {
      const float v = photons[frame], expected = ratio * flux[frame];
      const float excess = v - clip_factor * expected - clip_margin;
      const bool is_high = excess > 0 && excess * excess > clip_sigmas * clip_sigmas * expected;
      if (valid == 0) total_flux += flux[frame];
      if (std::isnan(v) || (valid > 0 && is_high)) continue;
      sum += v;
      kept_flux += flux[frame];
      ++kept;
    }
    if (kept == 0) return {0, 0, 0};
    if (valid == 0) valid = kept;
    const float mean = sum / kept_flux * total_flux / static_cast<float>(readings.frames);
    if (kept >= before) return {mean, static_cast<std::uint16_t>(kept), static_cast<std::uint16_t>(valid - kept)};
    ratio = sum > 0 ? sum / kept_flux : 0;
    before = kept;
  }
}

/// The means of the pixels on the square `reach` pixels about one, in ascending order.
struct SquareOfMeans {
  EWALD_HOST_DEVICE SquareOfMeans(const ImageShape& shape, const Banded<PixelHistory>& histories, int x, int y,
                                  int reach) {
    for (int j = y - reach; j <= y + reach; ++j) {
      for (int i = x - reach; i <= x + reach; i += j == y - reach || j == y + reach ? 1 : 2 * reach) {
        if (i < 0 || j < 0 || i >= shape.width || j >= shape.height) continue;
        const PixelHistory& pixel = histories[j * shape.width + i];
        if (pixel.frames == 0) continue;
        const float mean = pixel.sum / static_cast<float>(pixel.frames);
        int place = count++;
        for (; place > 0 && means[place - 1] > mean; --place) means[place] = means[place - 1];
        means[place] = mean;
      }
    }
  }

  float means[16] = {};
  int count = 0;
};

/// Even the sharpest spot gives its neighbours a part of its photons, and a faulty pixel gives them none.
EWALD_HOST_DEVICE inline Peak peak_at(const ImageShape& shape, const Banded<PixelHistory>& histories,
                                      const PixelHistory& pixel, int x, int y) {
  constexpr int min_bright_frames = 4, min_neighbours = 3;
  constexpr float sharp_share = 0.02F, isolated_share = 0.01F;  // Of the peak's height, in a neighbour.
  if (pixel.bright_frames < min_bright_frames || 2 * pixel.bright_frames < pixel.frames || pixel.sum == INFINITY)
    return Peak::none;
  const SquareOfMeans near(shape, histories, x, y, 1), far(shape, histories, x, y, 2);
  if (near.count < min_neighbours || far.count < min_neighbours) return Peak::none;
  const float mean = pixel.sum / static_cast<float>(pixel.frames), background = far.means[far.count / 2];
  const float height = mean - background, highest = near.means[near.count - 1] - background;
  if (!(height > background && 2 * height > highest)) return Peak::none;
  if (highest < isolated_share * height && 10 * pixel.bright_frames >= 9 * pixel.frames) return Peak::isolated;
  if (near.means[near.count / 2] - background < sharp_share * height) return Peak::sharp;
  return height > highest ? Peak::soft : Peak::none;
}

}  // namespace ewald::bragg
