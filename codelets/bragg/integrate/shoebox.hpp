// The pixels about one reflection, and the memory that the stages of Integrate share.
#pragma once

#include <cmath>
#include <cstdint>

#include "codelets/bragg/integrate/integrate.hpp"
#include "codelets/bragg/team.hpp"

namespace ewald::bragg {

inline constexpr int profile_shells = 6;  // The profile after them is that of the whole frame.
/// A shell with fewer strong reflections takes the frame's profile, and a frame with fewer keeps its box sums.
inline constexpr int min_strong_for_shell_profile = 20, min_strong_for_frame_profile = 10;
inline constexpr int min_background_pixels = 20;
inline constexpr int largest_grid = 2 * static_cast<int>(Radii::largest_disc) + 1;
/// Centres are rounded to this fraction of a pixel, which makes every test of a distance exact.
inline constexpr int subpixels = 1024;

/// Pixels whose squared distance, in subpixels, is below `limit`.
struct Circle {
  EWALD_HOST_DEVICE explicit Circle(double radius)
      : limit(static_cast<int>(std::ceil(radius * radius * subpixels * subpixels))),
        reach(static_cast<int>(std::ceil(radius))) {}
  int limit, reach;
};

/// The pixels about a circle, row by row.
class Square {
 public:
  EWALD_HOST_DEVICE explicit Square(const Circle& circle)
      : reach_(circle.reach), side_(2 * reach_ + 1), inverse_side_((1 << 20) / side_ + 1) {}

  EWALD_HOST_DEVICE int cells() const { return side_ * side_; }
  /// Counted from the centre.
  EWALD_HOST_DEVICE int row_of(int cell) const { return (cell * inverse_side_ >> 20) - reach_; }
  EWALD_HOST_DEVICE int column_of(int cell) const { return cell - (row_of(cell) + reach_) * side_ - reach_; }

 private:
  int reach_, side_, inverse_side_;
};

/// The columns first to last of a row, counted from the pixel that holds the centre.
struct Span {
  int first, last;
};

/// What boxsum leaves for the later stages.
struct BoxSum {
  double background, background_variance;  // Of the estimate.
  std::int64_t sum;
  std::int32_t pixels, background_pixels;
  std::int32_t cut;  // The greatest value that counts as background.
  bool has_masked, has_saturated, owns_disc;
  float read_variance;  // What the scatter of the background has beyond that of counting.

  EWALD_HOST_DEVICE bool is_usable() const { return background_pixels >= min_background_pixels && !has_saturated; }
  /// Stands for the background in every variance, so that sigma is positive on an empty one.
  EWALD_HOST_DEVICE double positive_background() const {
    return std::fmax(background, 1.0 / background_pixels) + read_variance;
  }
};

/// Sums over the background pixels (i, j) with values v. The last two wrap around.
struct BackgroundMoments {
  std::int32_t i = 0, j = 0, ii = 0, ij = 0, jj = 0;
  std::uint32_t vi = 0, vj = 0;
};

/// What one annulus says of the background along the distance R from the beam centre, in pixels.
struct AnnulusSlope {
  double radius = 0;  // R at the reflection's centre.
  double offset = 0;  // From there to the mean R of the background pixels.
  double weight = 0;  // The sum of their squared distances from that mean; 0 if there is no slope.
  double slope = 0;   // Relative to the level.
  double first_moment = 0, second_moment = 0;  // Of R about the centre: the disc's less the annulus's.
};

/// In fixed point, with x counted from the bin's middle: the sums of w, w x, w x², w slope and w x slope.
struct SlopeBin {
  static constexpr int count = 1024;  // Further ones wrap around.
  std::int64_t sums[5];
};
enum class SlopePass : std::uint8_t { plain, robust };

struct Learning {
  std::int64_t moments[profile_shells + 1][3];  // Sums of w u², w t² and w.
  std::int32_t counts[profile_shells + 1];
  double min_inv_d2, max_inv_d2;
  float variances[profile_shells + 1][2];  // Along the radius and across it.
};

/// One frame's view of a task.
struct IntegrationFrame {
  EWALD_HOST_DEVICE IntegrationFrame(const Integrate::Params& params, std::byte* scratch) : params(params) {
    const std::size_t cells = params.mode == Mode::empirical ? (profile_shells + 1) * largest_grid * largest_grid : 0;
    ScratchAllocator allocator(scratch);
    guards = allocator.take<std::uint64_t>(params.shape.stride() / 64 + 1);
    learning = allocator.take<Learning>(1);
    grids = allocator.take<std::int64_t>(cells);
    radial_sums = allocator.take<std::int64_t>(2 * params.radial_bins);
    slope_bins = allocator.take<SlopeBin>(2 * SlopeBin::count);
    bytes_to_clear = allocator.used();
    profiles = allocator.take<float>(cells);
    radial_means = allocator.take<double>(params.radial_bins);
    sums = allocator.take<BoxSum>(params.capacity);
    moments = allocator.take<BackgroundMoments>(params.capacity);
    slopes = allocator.take<AnnulusSlope>(params.capacity);
    owners = allocator.take<std::uint32_t>(params.overlap ? params.shape.stride() : 0);
    bytes = allocator.used();
  }

  EWALD_HOST_DEVICE void select(int frame, const std::int32_t* images, const PanelGeometry* all_panels,
                                const FrameState* frames, const Reflection* all_reflections,
                                Measurement* all_measurements) {
    image = images + frame * params.shape.stride();
    panels = all_panels;
    radii = frames[frame].radii;
    count = frames[frame].is_damaged != 0 ? 0 : frames[frame].reflections;
    reflections = all_reflections + static_cast<std::size_t>(frame) * params.capacity;
    measurements = all_measurements + static_cast<std::size_t>(frame) * params.capacity;
  }

  EWALD_HOST_DEVICE bool is_guarded(std::size_t pixel) const { return (guards[pixel / 64] >> pixel % 64 & 1) != 0; }
  /// Whether the frame has a profile to fit.
  EWALD_HOST_DEVICE bool has_profile() const {
    return params.mode != Mode::boxsum &&
           (params.fixed_variance > 0 || learning->counts[profile_shells] >= min_strong_for_frame_profile);
  }
  EWALD_HOST_DEVICE int shell_of(double d) const {
    const double range = learning->max_inv_d2 - learning->min_inv_d2;
    const double position = range > 0 ? profile_shells * (1 / (d * d) - learning->min_inv_d2) / range : 0;
    return position < profile_shells ? static_cast<int>(position) : profile_shells - 1;
  }

  Integrate::Params params;
  std::uint64_t* guards;  // A bit for each pixel.
  Learning* learning;
  std::int64_t* grids;
  std::int64_t* radial_sums;  // Pairs of sum and count.
  SlopeBin* slope_bins;       // For each pass.
  float* profiles;
  double* radial_means;
  BoxSum* sums;
  BackgroundMoments* moments;  // On a GPU.
  AnnulusSlope* slopes;
  std::uint32_t* owners;  // Defined on the guards only.
  std::size_t bytes_to_clear, bytes;

  const std::int32_t* image = nullptr;
  const PanelGeometry* panels = nullptr;
  Radii radii;
  int count = 0;
  const Reflection* reflections = nullptr;
  Measurement* measurements = nullptr;
};

class Shoebox {
 public:
  EWALD_HOST_DEVICE Shoebox(const IntegrationFrame& frame, int index) : width_(frame.params.shape.width) {
    const Reflection& reflection = frame.reflections[index];
    const PanelGeometry& panel = frame.panels[reflection.panel];
    const int x = static_cast<int>(reflection.x), y = static_cast<int>(reflection.y);
    shift_x_ = subpixels / 2 - static_cast<int>(std::rint((reflection.x - x) * subpixels));
    shift_y_ = subpixels / 2 - static_cast<int>(std::rint((reflection.y - y) * subpixels));
    columns_ = {-x, panel.width - 1 - x};
    rows_ = {-y, panel.height - 1 - y};
    centre_ = static_cast<std::int64_t>(y + panel.image_y) * width_ + x + panel.image_x;
    from_beam = {reflection.x - panel.beam_x, reflection.y - panel.beam_y};
  }

  EWALD_HOST_DEVICE std::size_t pixel(int i, int j) const {
    return centre_ + static_cast<std::int64_t>(j) * width_ + i;
  }
  /// From the predicted centre to the centre of a pixel.
  EWALD_HOST_DEVICE float dx(int i) const { return static_cast<float>(fine_x(i)) / subpixels; }
  EWALD_HOST_DEVICE float dy(int j) const { return static_cast<float>(fine_y(j)) / subpixels; }
  /// The same in subpixels.
  EWALD_HOST_DEVICE int fine_x(int i) const { return i * subpixels + shift_x_; }
  EWALD_HOST_DEVICE int fine_y(int j) const { return j * subpixels + shift_y_; }
  EWALD_HOST_DEVICE int squared_distance(int i, int j) const { return fine_x(i) * fine_x(i) + fine_y(j) * fine_y(j); }

  /// The part of a circle's square that lies on the panel.
  Span columns(const Circle& circle) const {
    return {std::max(-circle.reach, columns_.first), std::min(circle.reach, columns_.last)};
  }
  Span rows(const Circle& circle) const {
    return {std::max(-circle.reach, rows_.first), std::min(circle.reach, rows_.last)};
  }
  bool is_on_panel(const Circle& circle) const {
    return is_on_panel(-circle.reach, -circle.reach) && is_on_panel(circle.reach, circle.reach);
  }
  EWALD_HOST_DEVICE bool is_on_panel(int i, int j) const {
    return i >= columns_.first && i <= columns_.last && j >= rows_.first && j <= rows_.last;
  }
  /// The unit vector away from the beam centre.
  EWALD_HOST_DEVICE Point outward() const {
    const double distance = std::sqrt(from_beam.x * from_beam.x + from_beam.y * from_beam.y);
    return distance > 0 ? Point{from_beam.x / distance, from_beam.y / distance} : Point{1, 0};
  }

  EWALD_HOST_DEVICE Span span(const Circle& circle, int j) const {
    const int left = circle.limit - 1 - fine_y(j) * fine_y(j);
    if (left < 0) return {0, -1};
    const int half = static_cast<int>(std::sqrt(static_cast<double>(left)));
    return {-((half + shift_x_) >> 10), (half - shift_x_) >> 10};
  }
  EWALD_HOST_DEVICE Span span_on_panel(const Circle& circle, int j) const {
    if (j < rows_.first || j > rows_.last) return {0, -1};
    const Span whole = span(circle, j);
    return {whole.first > columns_.first ? whole.first : columns_.first,
            whole.last < columns_.last ? whole.last : columns_.last};
  }

  /// Shares the circle's pixels out among the team, also those off the panel.
  template <class Team, class F>
  EWALD_TEAM void for_each(const Team& team, const Circle& circle, const F& take) const {
    if constexpr (Team::size() == 1) {
      for (int j = -circle.reach; j <= circle.reach; ++j) {
        const Span row = span(circle, j);
        for (int i = row.first; i <= row.last; ++i) take(i, j);
      }
    } else {
      const Square square(circle);
      for (int cell = team.rank(); cell < square.cells(); cell += team.size()) {
        const int i = square.column_of(cell), j = square.row_of(cell);
        if (squared_distance(i, j) < circle.limit) take(i, j);
      }
    }
  }

  Point from_beam;

 private:
  std::int64_t centre_;
  int width_, shift_x_, shift_y_;
  Span columns_, rows_;
};

/// The low bits of an owner's key hold the reflection's index.
inline constexpr int owner_index_bits = 22;

EWALD_HOST_DEVICE inline bool owns(const IntegrationFrame& frame, std::size_t pixel, int index) {
  return !frame.params.overlap || static_cast<int>(frame.owners[pixel] % (1U << owner_index_bits)) == index;
}

/// Shares out the valid pixels of the annulus that lie in no reflection's guard and do not exceed `cut`.
template <class Team, class F>
EWALD_TEAM void for_each_background_pixel(const Team& team, const IntegrationFrame& frame, const Shoebox& box,
                                          std::int32_t cut, const F& take) {
  box.for_each(team, Circle(frame.radii.outer), [&](int i, int j) {
    if (!box.is_on_panel(i, j)) return;
    const std::int32_t v = frame.image[box.pixel(i, j)];
    if (!frame.is_guarded(box.pixel(i, j)) && v != masked_pixel && v <= cut) take(i, j, v);
  });
}

}  // namespace ewald::bragg
