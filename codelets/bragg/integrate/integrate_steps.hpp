// The stages of Integrate, each for one reflection or one frame. A back end supplies the two innermost loops: the
// sums over the background, and those of the fit.
#pragma once

#include <cmath>
#include <cstdint>

#include "codelets/bragg/integrate/shoebox.hpp"
#include "codelets/bragg/spots/spot_steps.hpp"

namespace ewald::bragg {

inline constexpr double learning_unit = 1 << 30;

/// With the scratch's first bytes cleared, this is the stage reset.
template <class Team>
EWALD_TEAM void find_resolution_range(const Team& team, const IntegrationFrame& frame) {
  double least = INFINITY, greatest = 0;
  for (int i = team.rank(); i < frame.count; i += team.size()) {
    const double inv_d2 = 1 / (frame.reflections[i].d * frame.reflections[i].d);
    least = inv_d2 < least ? inv_d2 : least;
    greatest = inv_d2 > greatest ? inv_d2 : greatest;
  }
  least = -team.max(-least);
  greatest = team.max(greatest);
  if (team.rank() == 0) {
    frame.learning->min_inv_d2 = least;
    frame.learning->max_inv_d2 = greatest;
  }
}

/// Only the guards are ever read, so only they are cleared.
template <class Team>
EWALD_TEAM void reset_owners(const Team& team, const IntegrationFrame& frame, int index) {
  const Shoebox box(frame, index);
  box.for_each(team, Circle(frame.radii.guard), [&](int i, int j) {
    if (box.is_on_panel(i, j)) frame.owners[box.pixel(i, j)] = 0xFFFFFFFF;
  });
}

template <class Team>
EWALD_TEAM void mark_mask(const Team& team, const IntegrationFrame& frame, int index) {
  const Shoebox box(frame, index);
  const Circle guard(frame.radii.guard);
  for (int j = team.rank() - guard.reach; j <= guard.reach; j += team.size()) {
    const Span row = box.span_on_panel(guard, j);
    if (row.last < row.first) continue;
    const std::size_t first = box.pixel(row.first, j);
    const std::uint64_t bits = (std::uint64_t{2} << (row.last - row.first)) - 1, spilt = bits >> 1 >> (63 - first % 64);
    team.set_bits(frame.guards[first / 64], bits << first % 64);
    if (spilt != 0) team.set_bits(frame.guards[first / 64 + 1], spilt);
  }
  if (!frame.params.overlap) return;
  const double guard_squared = static_cast<double>(frame.radii.guard) * frame.radii.guard * subpixels;
  box.for_each(team, guard, [&](int i, int j) {
    const auto nearness = static_cast<std::uint32_t>(box.squared_distance(i, j) / guard_squared);
    if (box.is_on_panel(i, j)) team.lower(frame.owners[box.pixel(i, j)], nearness << owner_index_bits | index);
  });
}

struct PixelSums {
  std::int64_t sum = 0;
  std::int32_t count = 0, greatest = masked_pixel;
};

struct DiscSums {
  std::int64_t sum = 0;  // Of the valid pixels.
  std::int32_t pixels = 0;
  bool has_masked = false, has_saturated = false, has_foreign = false;
};

template <class Team>
EWALD_TEAM DiscSums sum_disc(const Team& team, const IntegrationFrame& frame, const Shoebox& box, int index) {
  DiscSums own;
  box.for_each(team, Circle(frame.radii.disc), [&](int i, int j) {
    const std::int32_t v = box.is_on_panel(i, j) ? frame.image[box.pixel(i, j)] : masked_pixel;
    own.has_masked |= v == masked_pixel;
    own.has_saturated |= v == saturated_pixel;
    if (!is_valid(v)) return;
    own.sum += v;
    own.pixels += 1;
    own.has_foreign |= !owns(frame, box.pixel(i, j), index);
  });
  return {team.sum(own.sum), team.sum(own.pixels), team.any(own.has_masked), team.any(own.has_saturated),
          team.any(own.has_foreign)};
}

template <class Team>
EWALD_TEAM double scatter_of_background(const Team& team, const IntegrationFrame& frame, const Shoebox& box,
                                        std::int32_t cut, const PixelSums& sums) {
  if (sums.count < 2) return 0;
  constexpr std::int64_t most = 1 << 23;  // Keeps the sum within 64 bits.
  const std::int64_t near_mean = sums.sum / sums.count;
  std::int64_t squares = 0;
  for_each_background_pixel(team, frame, box, cut, [&](int /*i*/, int /*j*/, std::int32_t v) {
    const std::int64_t miss = v - near_mean;
    squares += miss > most || miss < -most ? most * most : miss * miss;
  });
  const auto rest = static_cast<double>(sums.sum - near_mean * sums.count);
  return (static_cast<double>(team.sum(squares)) - rest * rest / sums.count) / (sums.count - 1);
}

/// `background_up_to(cut)` returns the PixelSums of the background pixels that do not exceed the cut. With read noise,
/// their scatter stands for their mean wherever it is larger.
template <class Team, class Background>
EWALD_TEAM BoxSum boxsum(const Team& team, const IntegrationFrame& frame, int index, const Shoebox& box,
                         const DiscSums& disc, const Background& background_up_to) {
  const bool is_noisy = frame.panels[frame.reflections[index].panel].has_read_noise();
  std::int32_t cut = saturated_pixel - 1;
  PixelSums background = background_up_to(cut);
  const std::int32_t greatest = background.greatest;
  const auto mean = [&] { return background.count > 0 ? static_cast<double>(background.sum) / background.count : 0; };
  double scatter = is_noisy ? scatter_of_background(team, frame, box, cut, background) : 0;
  for (int pass = 0; pass < 2; ++pass) {
    const double b = mean(), positive = b > 0 ? b : 0;
    const std::int32_t before = cut;
    cut = floor_to_pixel((frame.params.radial_bins > 0 ? b + positive : b) +
                         4 * std::sqrt(positive > scatter ? positive : scatter) + 3);
    if (cut == before || (cut >= greatest && before >= greatest)) break;
    background = background_up_to(cut);
    if (is_noisy) scatter = scatter_of_background(team, frame, box, cut, background);
  }

  BoxSum result{
      mean(), 0, disc.sum, disc.pixels, background.count, cut, disc.has_masked, disc.has_saturated, !disc.has_foreign,
      0};
  if (is_noisy) result.read_variance = static_cast<float>(std::fmax(scatter - result.positive_background(), 0.0));
  if (background.count > 0) result.background_variance = result.positive_background() / background.count;
  return result;
}

/// The box sum as the result, in the place of the fit too.
EWALD_HOST_DEVICE inline Measurement report_box_sum(const BoxSum& box) {
  Measurement m{
      NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, NAN, static_cast<std::int16_t>(box.pixels), false, box.has_saturated};
  if (box.background_pixels > 0) m.background = static_cast<float>(box.background);
  if (!box.is_usable() || box.has_masked) return m;
  const double intensity = static_cast<double>(box.sum) - box.pixels * box.background;
  const double variance = box.pixels * (box.positive_background() + box.pixels * box.background_variance);
  const double sigma = std::sqrt((intensity > 0 ? intensity : 0) + variance);
  m.i_sum = m.i_prf = static_cast<float>(intensity);
  m.sigma_sum = m.sigma_prf = static_cast<float>(sigma);
  m.var_bkg_sum = m.var_bkg_prf = static_cast<float>(variance);
  constexpr double strong_i_over_sigma = 5;  // Profiles are learnt from such reflections.
  m.is_strong = intensity >= strong_i_over_sigma * sigma && box.owns_disc;
  return m;
}

/// Reports the box sum, finds a strong reflection's centroid, and adds it to its shell's profile and the frame's.
template <class Team>
EWALD_TEAM void learn_profile(const Team& team, const IntegrationFrame& frame, const Shoebox& box, int index,
                              const BoxSum& sum) {
  Measurement measurement = report_box_sum(sum);
  if (measurement.is_strong) {
    const Circle disc(frame.radii.disc);
    const Point outward = box.outward();
    const int shell = frame.shell_of(frame.reflections[index].d), side = 2 * disc.reach + 1;
    const double scale = 1 / (static_cast<double>(sum.sum) - sum.pixels * sum.background);
    double moments[5] = {};
    box.for_each(team, disc, [&](int i, int j) {
      const double w = (frame.image[box.pixel(i, j)] - sum.background) * scale, x = box.dx(i), y = box.dy(j);
      const double u = x * outward.x + y * outward.y, t = y * outward.x - x * outward.y;
      moments[0] += w * u * u;
      moments[1] += w * t * t;
      moments[2] += w;
      moments[3] += w * x;
      moments[4] += w * y;
      if (frame.params.mode != Mode::empirical) return;
      const int cell = (j + disc.reach) * side + i + disc.reach;
      const auto fixed = static_cast<std::int64_t>(w * learning_unit);
      team.add(frame.grids[shell * side * side + cell], fixed);
      team.add(frame.grids[profile_shells * side * side + cell], fixed);
    });
    team.sum_each(moments);
    measurement.shift_x = static_cast<float>(moments[3]);
    measurement.shift_y = static_cast<float>(moments[4]);
    for (int part = team.rank(); part < 2; part += team.size()) {
      const int set = part == 0 ? shell : profile_shells;
      for (int i = 0; i < 3; ++i)
        team.add(frame.learning->moments[set][i], static_cast<std::int64_t>(moments[i] * learning_unit));
      team.add(frame.learning->counts[set], 1);
    }
  }
  if (team.rank() == 0) frame.measurements[index] = measurement;
}

template <class Team>
EWALD_TEAM void build_profile(const Team& team, const IntegrationFrame& frame, int shell) {
  Learning& learning = *frame.learning;
  const int set = learning.counts[shell] >= min_strong_for_shell_profile ? shell : profile_shells;
  for (int axis = team.rank(); axis < 2; axis += team.size()) {
    const double variance =
        static_cast<double>(learning.moments[set][axis]) / static_cast<double>(learning.moments[set][2]);
    learning.variances[shell][axis] =
        frame.params.fixed_variance > 0 ? frame.params.fixed_variance : static_cast<float>(std::fmax(variance, 0.25));
  }
  if (frame.params.mode != Mode::empirical) return;
  const int side = 2 * Circle(frame.radii.disc).reach + 1, cells = side * side;
  for (int cell = team.rank(); cell < cells; cell += team.size()) {  // The fit normalises it over each disc.
    const std::int64_t sum = frame.grids[set * cells + cell];
    frame.profiles[shell * cells + cell] = sum > 0 ? static_cast<float>(sum / learning_unit / learning.counts[set]) : 0;
  }
}

/// One reflection's profile, before it is normalised: exp(xx x² + xy x y + yy y²), or the cells of a grid.
struct Profile {
  EWALD_HOST_DEVICE Profile(const IntegrationFrame& frame, const Shoebox& box, int index) {
    const int shell = frame.shell_of(frame.reflections[index].d);
    const double radial = -0.5 / frame.learning->variances[shell][0],
                 across = -0.5 / frame.learning->variances[shell][1];
    const Point n = box.outward();
    xx = static_cast<float>(radial * n.x * n.x + across * n.y * n.y);
    xy = static_cast<float>(2 * (radial - across) * n.x * n.y);
    yy = static_cast<float>(radial * n.y * n.y + across * n.x * n.x);
    side = 2 * Circle(frame.radii.disc).reach + 1;
    if (frame.params.mode == Mode::empirical) centre = frame.profiles + shell * side * side + side * side / 2;
  }

  float xx, xy, yy;
  int side;
  const float* centre = nullptr;
};

/// Whether a pixel of the disc enters the fit, and its value if so.
EWALD_HOST_DEVICE inline bool is_fitted(const IntegrationFrame& frame, const Shoebox& box, int index, int i, int j,
                                        std::int32_t& value) {
  if (!box.is_on_panel(i, j)) return false;
  value = frame.image[box.pixel(i, j)];
  return value != masked_pixel && owns(frame, box.pixel(i, j), index);
}

/// Over the fitted pixels, with V = background + signal * P: the sums of P² / V, P (v - b) / V and P / V.
struct FitSums {
  float weight, signal, profile;
};

/// `sums_for(background, signal)` returns FitSums with the profile as it is, which adds up to `whole` over the disc and
/// to `fitted` over the fitted pixels.
template <class Sums>
EWALD_TEAM void fit(const BoxSum& box, float whole, float fitted, const Sums& sums_for, Measurement& m) {
  m.i_prf = m.sigma_prf = m.var_bkg_prf = NAN;
  if (!(whole > 0 && fitted >= 0.75F * whole)) return;
  const auto background = static_cast<float>(box.positive_background());
  const auto variance = [&](const FitSums& sums) {
    const float gain = whole * sums.profile / sums.weight;
    return whole * whole / sums.weight + gain * gain * static_cast<float>(box.background_variance);
  };
  const FitSums empty = sums_for(background, 0.0F);
  FitSums sums = empty;
  float intensity = m.i_sum;
  for (int iteration = 0; iteration < 4; ++iteration) {
    sums = intensity > 0 ? sums_for(background, intensity / whole) : empty;
    intensity = whole * sums.signal / sums.weight;
  }
  m.i_prf = intensity;
  m.sigma_prf = std::sqrt(variance(sums));
  m.var_bkg_prf = variance(empty);
}

}  // namespace ewald::bragg
