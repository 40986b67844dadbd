// What the codelets of sweep.hpp do for one row of indices, and for one passage.
#pragma once

#include <cmath>

#include "codelets/bragg/integrate/predict_steps.hpp"
#include "codelets/bragg/integrate/sweep.hpp"
#include "codelets/bragg/team.hpp"
#include "codelets/core/thread_ops.hpp"

namespace ewald::bragg {

inline constexpr double min_zeta = 0.05;
inline constexpr double widest_reach = 20 * degree;

EWALD_HOST_DEVICE inline double reach_of(const PredictPassages::Params& params, double d) {
  return std::fmin(rocking_angle(params.reach, params.broadening, d), widest_reach);
}

/// Completes the passage at `z`. False if it is not predicted.
EWALD_HOST_DEVICE inline bool place_passage(const PredictPassages::Params& params, In<PanelGeometry> panels,
                                            const Crossing& crossing, double z, SweepPassage& passage) {
  if (!(std::abs(crossing.zeta) >= min_zeta)) return false;
  const double reach = params.sweep.width(reach_of(params, passage.d), crossing.zeta);
  const double first = std::fmax(std::floor(z - reach) + 1, 1.0 * params.sweep.first_frame);
  const double last = std::fmin(std::floor(z + reach) + 1, 1.0 * params.sweep.last_frame);
  Point pixel{};
  const int panel = first <= last ? find_panel(panels, crossing.ray, pixel) : -1;
  if (panel < 0) return false;
  passage.x = pixel.x;
  passage.y = pixel.y;
  passage.z = z;
  passage.zeta = static_cast<float>(crossing.zeta);
  passage.rlp =
      static_cast<float>(std::abs(crossing.zeta) * length(cross(crossing.ray, params.beam.direction)) /
                         (polarization(params.beam, crossing.ray) * quantum_efficiency(panels[panel], crossing.ray)));
  passage.first_frame = static_cast<int>(first);
  passage.last_frame = static_cast<int>(last);
  passage.panel = static_cast<std::int16_t>(panel);
  return true;
}

template <class Take>
EWALD_TEAM void for_each_passage(const PredictPassages::Params& params, In<PanelGeometry> panels, In<Mat3> knots,
                                 Vec3 hkl, SweepPassage passage, const Take& take) {
  const SweepGeometry& sweep = params.sweep;
  const auto q_at = [&](double z) {
    return sweep.mount *
           ((knots.empty() ? params.reciprocal
                           : Between(z, params.first_z, params.last_z, static_cast<int>(knots.size)).of(knots.data)) *
            hkl);
  };
  const double turn = 2 * pi / std::abs(sweep.step);
  for (int root = 0; root < 2; ++root) {
    Crossing middle{};
    if (!cross_sphere(params.beam, sweep.axis, q_at(0.5 * (params.first_z + params.last_z)), root == 0, middle)) return;
    // A crystal that drifts may bring a reflection from a few degrees further.
    const double margin = sweep.width(reach_of(params, passage.d) + (knots.empty() ? 0 : degree),
                                      std::fmax(std::abs(middle.zeta), min_zeta)) +
                          1;
    const double earliest = sweep.z_near(sweep.first_frame - 1 - margin + turn / 2, middle.angle);
    for (int turns = 0; earliest + turns * turn < sweep.last_frame + margin; ++turns) {
      Crossing crossing = middle;
      double z = earliest + turns * turn;
      bool crosses = true;
      for (int i = 0; i < 3 && crosses && !knots.empty(); ++i) {
        crosses = cross_sphere(params.beam, sweep.axis, q_at(z), root == 0, crossing);
        z = sweep.z_near(z, crossing.angle);
      }
      if (crosses && place_passage(params, panels, crossing, z, passage)) take(passage);
    }
  }
}

#ifndef EWALD_INLINE
#define EWALD_INLINE inline
#endif

namespace one_row {
namespace op = thread_ops;
#include "codelets/bragg/integrate/predict_math.inc"
}  // namespace one_row

/// With the crystal in the middle of the sweep, every point that has a passage lies in a shell about the Ewald sphere.
/// The shell of a wedge is thin, so few points are tried in vain.
class SweptShell {
 public:
  template <class Team>
  EWALD_TEAM SweptShell(const Team& team, const PredictPassages::Params& params, In<Mat3> knots)
      : params_(params), sphere_(params.beam, in_the_middle(params.sweep) * params.reciprocal, params.q_max) {
    const Mat3 axes = inverse(params.reciprocal);
    for (std::size_t i = team.rank(); i < knots.size; i += team.size()) {
      const Mat3 strain = (knots[i] - params.reciprocal) * axes;
      drift_ = std::fmax(drift_, std::sqrt(dot(strain, strain)));
    }
    drift_ = team.max(drift_) * params.q_max + 1e-9;
  }

  /// Two ranges of l, each as first and count.
  EWALD_TEAM void cross_row(int h, int k, double (&ranges)[4]) const {
    const Vec3 start = params_.reciprocal * Vec3{1.0 * h, 1.0 * k, 0}, c = params_.reciprocal.column(2);
    const double radius = sphere_.outer, width = half_width(length(c) / length(cross(start, c)));
    Shell shell = sphere_;
    shell.outer = std::sqrt(radius * (radius + 2 * width)) + drift_;
    shell.inner = std::fmax(std::sqrt(radius * std::fmax(radius - 2 * width, 0.0)) - drift_, 0.0);
    one_row::cross_shell(thread_ops::Tag<double>{}, shell, 1.0 * h, 1.0 * k, ranges);
  }

 private:
  EWALD_HOST_DEVICE static Mat3 in_the_middle(const SweepGeometry& sweep) {
    return rotation(sweep.angle_at(0.5 * (sweep.first_frame - 1.0 + sweep.last_frame)) * sweep.axis) * sweep.mount;
  }

  /// Bounds e = (|q + s0|² - |s0|²) / 2|s0| for points up to this d. As the crystal turns, e is a sinusoid. Where it is
  /// 0, its slope is at most |zeta q| and its curvature at most |q| (sin θ + |beam . axis|), and the sweep begins
  /// within reach / |zeta| of there.
  EWALD_TEAM double half_width(double d_max) const {
    const SweepGeometry& sweep = params_.sweep;
    const double q = params_.q_max + drift_;
    const double half_range = 0.5 * std::abs(sweep.step) * (sweep.last_frame - sweep.first_frame + 1.0);
    const double curvature = 0.5 * params_.beam.wavelength * q + std::abs(dot(params_.beam.direction, sweep.axis));
    const double bend = curvature * std::fmin(reach_of(params_, d_max) / min_zeta / 2, 1.0) / min_zeta;
    return q * (half_range + reach_of(params_, 1 / params_.q_max) * (1 + bend));
  }

  const PredictPassages::Params& params_;
  Shell sphere_;
  double drift_ = 0;  // How far the knots move a point, in 1/Å.
};

/// The team shares out the l of a row.
template <class Team, class Take>
EWALD_TEAM void predict_row(const Team& team, const PredictPassages::Params& params, const SweptShell& shell,
                            In<PanelGeometry> panels, In<Mat3> knots, int row, const Take& take) {
  const int h = params.first_h + row / (2 * params.k_max + 1), k = row % (2 * params.k_max + 1) - params.k_max;
  const Vec3 start = params.reciprocal * Vec3{1.0 * h, 1.0 * k, 0}, c = params.reciprocal.column(2);
  double ranges[4];
  shell.cross_row(h, k, ranges);
  for (int i = team.rank(); i < ranges[1] + ranges[3]; i += team.size()) {
    const int l = static_cast<int>(i < ranges[1] ? ranges[0] + i : ranges[2] + i - ranges[1]);
    const double q = length(start + l * c);
    if (q > params.q_max || q == 0 || !centring_allows(params.centring, h, k, l)) continue;
    const SweepPassage passage{.d = 1 / q,
                               .h = static_cast<std::int16_t>(h),
                               .k = static_cast<std::int16_t>(k),
                               .l = static_cast<std::int16_t>(l)};
    for_each_passage(params, panels, knots, {1.0 * h, 1.0 * k, 1.0 * l}, passage, take);
  }
}

/// Weights come from the background and the model: a partial's own sigma would bias the mean low.
EWALD_HOST_DEVICE inline Combined combine(const CombinePartials::Params& params, const SweepPassage& passage,
                                          In<double> flux, Partial* partials) {
  const double width = params.sweep.width(rocking_angle(params.mosaicity, params.broadening, passage.d), passage.zeta);
  const auto share_of = [&](int i) {
    return partials[i].partiality * (flux.empty() ? 1 : flux[passage.first_frame + i - params.sweep.first_frame]);
  };
  double partiality = 0, share = 0, background = 0, sum = 0, variance = 0, total = 0;
  int frames = 0;
  bool is_saturated = false;
  for (int i = 0; i < passage.frames(); ++i) {
    Partial& own = partials[i];
    own.partiality =
        static_cast<float>(share_between(passage.first_frame + i - 1, passage.first_frame + i, passage.z, width));
    is_saturated = is_saturated || own.is_saturated;
    if (std::isnan(own.i_prf)) continue;
    ++frames;
    partiality += own.partiality;
    share += share_of(i);
    background += double{own.partiality} * own.background;
    sum += own.i_sum;
    variance += own.var_bkg_sum;
    total += own.i_prf;
  }
  if (is_saturated || !(share > 0)) return {};
  total /= share;
  double weight = 0, squares = 0;
  for (int iteration = 0; iteration < 4; ++iteration) {
    double weighted = 0;
    weight = squares = 0;
    for (int i = 0; i < passage.frames(); ++i) {
      if (std::isnan(partials[i].i_prf)) continue;
      const double g = share_of(i), gain = g / (partials[i].var_bkg_prf + (total > 0 ? total * g : 0));
      weight += gain * g;
      weighted += gain * partials[i].i_prf;
      squares += gain * gain * partials[i].sigma_prf * partials[i].sigma_prf;
    }
    total = weighted / weight;
  }
  const auto narrow = [](double value) { return static_cast<float>(value); };
  return {narrow(sum),
          narrow(std::sqrt((sum > 0 ? sum : 0) + variance)),
          narrow(total * share),
          narrow(share * std::sqrt(squares) / weight),
          narrow(background / partiality),
          narrow(partiality),
          narrow(share / partiality),
          frames};
}

}  // namespace ewald::bragg
