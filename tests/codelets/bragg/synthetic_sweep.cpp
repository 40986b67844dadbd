#include "tests/codelets/bragg/synthetic_sweep.hpp"

#include <algorithm>
#include <tuple>

namespace ewald::bragg::synthetic {
namespace {

/// The panel, or -1.
int land(const model::Detector& detector, Vec3 ray, double& x, double& y) {
  for (std::size_t i = 0; i < detector.panels.size(); ++i) {
    const model::Panel& panel = detector.panels[i];
    const double reach = dot(panel.origin, panel.normal()) / dot(ray, panel.normal());
    x = dot(reach * ray - panel.origin, panel.fast) / panel.pixel_fast;
    y = dot(reach * ray - panel.origin, panel.slow) / panel.pixel_slow;
    if (reach > 0 && x >= 0 && y >= 0 && x < panel.width && y < panel.height) return static_cast<int>(i);
  }
  return -1;
}

Mat3 setting_at(const model::Experiment& experiment, double z) {
  Mat3 reciprocal = experiment.crystal.value_or(model::Crystal{}).reciprocal();
  if (const model::Drift& drift = experiment.drift; !drift.reciprocals.empty()) {  // Of two knots.
    const double share = std::clamp((z - drift.first_z) / (drift.last_z - drift.first_z), 0.0, 1.0);
    reciprocal = (1 - share) * drift.reciprocals[0] + share * drift.reciprocals[1];
  }
  return rotation(experiment.sweep.angle_at(z) * degree * experiment.sweep.axis) * experiment.sweep.mount * reciprocal;
}

void add_passage(const model::Experiment& experiment, const model::Miller& hkl, double z,
                 std::vector<SweepPassage>& passages) {
  const model::Sweep& sweep = experiment.sweep;
  const Vec3 e = experiment.beam.direction,
             u = unit(experiment.beam.s0() + setting_at(experiment, z) * model::to_vector(hkl));
  const double zeta = dot(sweep.axis, unit(cross(u, e)));
  SweepPassage own{.z = z,
                   .d = 1 / length(experiment.crystal.value_or(model::Crystal{}).reciprocal() * model::to_vector(hkl)),
                   .zeta = static_cast<float>(zeta)};
  if (std::abs(zeta) < 0.05) return;
  const double reach = experiment.profile.window *
                       std::hypot(experiment.profile.mosaicity, experiment.profile.broadening * own.d) /
                       std::abs(zeta * sweep.step);
  own.first_frame = std::max(static_cast<int>(std::floor(z - reach)) + 1, sweep.first_frame);
  own.last_frame = std::min(static_cast<int>(std::floor(z + reach)) + 1, sweep.first_frame + sweep.frames - 1);
  own.panel = static_cast<std::int16_t>(land(*experiment.detector, u, own.x, own.y));
  own.rlp = static_cast<float>(std::abs(zeta) * length(cross(u, e)) / (1 - 0.999 * u.x * u.x - 0.001 * u.y * u.y));
  std::tie(own.h, own.k, own.l) = std::tuple_cat(hkl);
  if (own.panel >= 0 && own.first_frame <= own.last_frame) passages.push_back(own);
}

}  // namespace

model::Experiment sweep_of(Random& random, Setup setup, const model::UnitCell& cell, const std::string& group,
                           const model::Sweep& sweep, double mosaicity) {
  for (model::Panel& panel : setup.detector.panels) {
    panel.parallax = false;
    panel.mu = panel.thickness = 0;
  }
  return {setup.beam, std::make_shared<const model::Detector>(setup.detector),
          sweep,      random_crystal(random, cell, group),
          {},         {mosaicity}};
}

std::vector<SweepPassage> passages_by_search(const model::Experiment& experiment, double d_min) {
  const model::Sweep& sweep = experiment.sweep;
  const model::Crystal crystal = experiment.crystal.value_or(model::Crystal{});
  const double longest = std::max({crystal.cell().a, crystal.cell().b, crystal.cell().c});
  const double stride = 1 / std::abs(sweep.step),
               margin = (20 * experiment.profile.window *
                             (experiment.profile.mosaicity + experiment.profile.broadening * longest) +
                         1) *
                        stride;
  std::vector<std::pair<double, Mat3>> settings;
  for (int i = 0; (i - 1) * stride < sweep.frames + 2 * margin; ++i) {
    const double z = sweep.first_frame - 1 - margin + i * stride;
    settings.emplace_back(z, setting_at(experiment, z));
  }
  std::vector<SweepPassage> passages;
  const int most = static_cast<int>(longest / d_min), side = 2 * most + 1;
  const Mat3 reciprocal = crystal.reciprocal(), primitive = crystal.space_group.to_primitive();
  for (int n = 0; n < side * side * side; ++n) {
    const model::Miller hkl{n / side / side - most, n / side % side - most, n % side - most};
    const Vec3 v = model::to_vector(hkl);
    if (length(reciprocal * v) * d_min > 1 || length(primitive * v - rounded(primitive * v)) > 1e-6) continue;
    const auto is_inside = [&](const Mat3& setting) {
      return dot(setting * v, setting * v + 2 * experiment.beam.s0()) < 0;
    };
    for (std::size_t i = 1; i < settings.size(); ++i) {
      const bool was_inside = is_inside(settings[i - 1].second);
      if (is_inside(settings[i].second) == was_inside) continue;
      double low = settings[i - 1].first, high = settings[i].first;
      for (int step = 0; step < 32; ++step)
        (is_inside(setting_at(experiment, (low + high) / 2)) == was_inside ? low : high) = (low + high) / 2;
      add_passage(experiment, hkl, low, passages);
    }
  }
  return passages;
}

std::vector<Image> expose(Random& random, const model::Experiment& experiment,
                          const std::vector<SweepPassage>& passages,
                          const std::function<double(const SweepPassage&)>& counts, double background,
                          const std::vector<double>& flux) {
  const model::Sweep& sweep = experiment.sweep;
  const int width = experiment.detector->image_width(), pixels = width * experiment.detector->image_height();
  const auto flux_of = [&](int frame) { return flux.empty() ? 1 : flux[frame]; };
  const double brightest = flux.empty() ? 1 : std::ranges::max(flux);
  std::vector<Image> images(sweep.frames, Image(pixels));
  for (int frame = 0; frame < sweep.frames; ++frame) {
    for (int photons = std::poisson_distribution(background * flux_of(frame) * pixels)(random); photons > 0; --photons)
      ++images[frame][(random() >> 32) * pixels >> 32];
  }
  std::normal_distribution normal;
  const Vec3 s0 = experiment.beam.s0();
  for (const SweepPassage& passage : passages) {
    const Vec3 q = setting_at(experiment, passage.z) * Vec3{1.0 * passage.h, 1.0 * passage.k, 1.0 * passage.l},
               ahead = cross(sweep.axis, q);
    for (int photons = std::poisson_distribution(brightest * counts(passage) + 1e-9)(random); photons > 0; --photons) {
      // Both turns are small, and taken as linear.
      const Vec3 block =
          cross(experiment.profile.mosaicity * degree * Vec3{normal(random), normal(random), normal(random)}, q);
      const double delay = -dot(s0, block) / dot(s0, ahead);
      const int frame = static_cast<int>(std::floor(passage.z + delay / degree / sweep.step)) + 1 - sweep.first_frame;
      if (frame < 0 || frame >= sweep.frames ||
          brightest * std::generate_canonical<double, 53>(random) > flux_of(frame))
        continue;
      double x = 0, y = 0;
      const int panel = land(*experiment.detector, s0 + q + block + delay * ahead, x, y);
      if (panel < 0) continue;
      const model::Panel& own = experiment.detector->panels[panel];
      x += 0.8 * normal(random);
      y += 0.8 * normal(random);
      if (x >= 0 && y >= 0 && x < own.width && y < own.height)
        ++images[frame][(static_cast<int>(y) + own.image_y) * width + static_cast<int>(x) + own.image_x];
    }
  }
  return images;
}

}  // namespace ewald::bragg::synthetic
