// What stays from frame to frame: the background without the spots, and the pixels that are always bright.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/bragg/records.hpp"
#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::bragg {

inline constexpr int max_surveyed_frames = 24, max_survey_bands = 16;

/// Square tiles that cover the image, row by row. Each has two probes: all of its pixels, and then just one.
struct Tiling {
  ImageShape shape;
  int side = 4;       // A power of two.
  int max_bands = 1;  // Of whole rows of tiles. Each has buffers of its own, so that cores can share a frame.

  EWALD_HOST_DEVICE int columns() const { return (shape.width + side - 1) / side; }
  EWALD_HOST_DEVICE int rows() const { return (shape.height + side - 1) / side; }
  EWALD_HOST_DEVICE int tiles() const { return columns() * rows(); }
  EWALD_HOST_DEVICE std::size_t probes() const { return 2 * static_cast<std::size_t>(tiles()); }
  EWALD_HOST_DEVICE int band_rows() const { return (rows() + max_bands - 1) / max_bands; }
  EWALD_HOST_DEVICE int bands() const { return (rows() + band_rows() - 1) / band_rows(); }
  /// The last band may use fewer.
  EWALD_HOST_DEVICE int band_pixels() const { return band_rows() * side * shape.width; }
  EWALD_HOST_DEVICE int band_probes() const { return 2 * band_rows() * columns(); }
  /// The single pixel changes its place from tile to tile, so that a thin ring meets its share. It may be off the
  /// image.
  EWALD_HOST_DEVICE int probe_x(int column, int row) const { return column * side + ((column + row) & (side - 1)); }
  EWALD_HOST_DEVICE int probe_y(int column, int row) const { return row * side + ((column / 2 + row) & (side - 1)); }
};

/// One pixel, over the frames on which it is not masked.
struct PixelHistory {
  float sum;  // Infinite once it is saturated.
  std::uint16_t frames;
  std::uint16_t bright_frames;  // On which it is far above the lowest pixel of its tile.
};

struct StartSurvey {
  static constexpr char name[] = "bragg.start_survey";
  struct Params {
    Tiling tiling;
  };
  static Cost cost(const Params& params) { return Cost::of_bytes(8.0 * params.tiling.band_pixels()); }
  static void cpu(const Params& params, Out<PixelHistory> histories);
  static void cuda(Stream stream, const Params& params, Out<PixelHistory> histories);
};

/// Adds one band of a frame to the survey.
struct SurveyFrame {
  static constexpr char name[] = "bragg.survey_frame";
  struct Params {
    Tiling tiling;
    int band = 0;
  };
  static Cost cost(const Params& params) { return Cost::of_bytes(20.0 * params.tiling.band_pixels()); }
  /// `readings` gets the photons of every probe: NaN where most of it is masked or saturated.
  static void cpu(const Params& params, In<std::int32_t> image, InOut<PixelHistory> histories, Out<float> readings);
  static void cuda(Stream stream, const Params& params, In<std::int32_t> image, InOut<PixelHistory> histories,
                   Out<float> readings);
};

/// A probe's photons on a frame of average flux, without a spot.
struct ProbeLevel {
  float mean;
  std::uint16_t frames, outliers;  // The frames that enter the mean, and those clipped from it.
};

/// Of a pixel that is bright on at least half of the frames, and is not the flank of a brighter one.
enum class Peak : std::uint8_t {
  none,
  soft,      // It falls off as a spot does.
  sharp,     // Most of its neighbours are background.
  isolated,  // All are, and it is bright on nearly every frame.
};

struct SummarizeSurvey {
  static constexpr char name[] = "bragg.summarize_survey";
  struct Params {
    Tiling tiling;
  };
  static Cost cost(const Params& params) { return Cost::of_bytes(40.0 * params.tiling.shape.pixels()); }
  /// `readings` has every band of each frame in turn, and `flux` gets a value for each frame.
  static void cpu(const Params& params, Many<In<PixelHistory>> histories, Many<In<float>> readings, Out<float> flux,
                  Out<ProbeLevel> levels, Out<Peak> peaks);
  static void cuda(Stream stream, const Params& params, Many<In<PixelHistory>> histories, Many<In<float>> readings,
                   Out<float> flux, Out<ProbeLevel> levels, Out<Peak> peaks);
};

}  // namespace ewald::bragg
