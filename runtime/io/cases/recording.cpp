#include "runtime/io/cases/recording.hpp"

#include <algorithm>
#include <cmath>

namespace ewald::simulate {
namespace {

bool has_same_pixels(const model::Detector& listed, const model::Detector& own) {
  return listed.panels.size() == own.panels.size() && listed.panels[0].width == own.panels[0].width &&
         listed.panels[0].height == own.panels[0].height;
}

Mat3 reciprocal_at(const model::Drift& drift, double z) {
  const auto intervals = static_cast<double>(drift.reciprocals.size() - 1);
  const double place = (z - drift.first_z) / (drift.last_z - drift.first_z) * intervals;
  const double below = std::clamp(std::floor(place), 0.0, intervals - 1);
  const Mat3* const knots = &drift.reciprocals[static_cast<std::size_t>(below)];
  return knots[0] + (place - below) * (knots[1] - knots[0]);
}

/// From the top of a layer to where it absorbs on average.
Vec3 depth_in_layer(const model::Panel& panel, int layers) {
  if (!panel.parallax) return {};
  const double depth = diffraction::mean_depth(panel.mu, panel.thickness / layers);
  return std::copysign(depth, dot(panel.normal(), panel.origin)) * unit(panel.normal());
}

}  // namespace

void read_recording(const TomlTable& root, const diffraction::Shot& shot, const model::Detector* listed,
                    Recording& recording) {
  const TomlTable background = root.table("background", {"water_um", "air_mm", "beam_stop_mm"});
  background.read("water_um", recording.background.water_um);
  background.read("air_mm", recording.background.air_mm);
  background.read("beam_stop_mm", recording.background.beam_stop_mm);

  pipeline::Readout& readout = recording.readout;
  if (listed != nullptr) {
    const model::Panel& panel = listed->panels[0];
    readout.saturation_photons = static_cast<int>(
        std::clamp<double>((panel.trusted_max - panel.pedestal) / panel.gain, 1, pipeline::Readout::max_saturation));
  }
  const TomlTable table =
      root.table("readout", {"seed", "point_spread_um", "read_noise_photons", "saturation_photons"});
  table.read("seed", readout.seed);
  table.read("point_spread_um", readout.point_spread_um);
  table.read("read_noise_photons", readout.read_noise_photons);
  table.read("saturation_photons", readout.saturation_photons);

  const model::Experiment models = diffraction::experiment_of(shot, {});
  model::Detector detector = *models.detector;
  for (std::size_t i = 0; i < detector.panels.size(); ++i) {
    model::Panel& panel = detector.panels[i];
    panel.material = listed != nullptr && !listed->panels[0].material.empty() ? listed->panels[0].material : "Si";
    if (listed != nullptr && has_same_pixels(*listed, detector)) panel.mask = listed->panels[i].mask;
    panel.parallax = panel.thickness > 0 && (panel.parallax || listed == nullptr || listed->panels[0].parallax);
    readout.describe(panel);
  }
  recording.beam = models.beam;
  recording.beam.polarization_fraction = shot.beam.polarization ? models.beam.polarization_fraction : 0.5;
  recording.detector = std::make_shared<const model::Detector>(std::move(detector));
}

void sink_to_mean_depth(diffraction::Detector& detector, const Recording& recording) {
  for (std::size_t i = 0; i < detector.panels.size(); ++i) {
    Vec3& shift = detector.panels[i].shift_mm;
    shift = shift + depth_in_layer(recording.detector->panels[i], detector.sensor_layers);
  }
}

void raise_header_to_surface(const diffraction::Detector& detector, Recording& recording) {
  model::Detector raised = *recording.detector;
  for (model::Panel& panel : raised.panels) panel.origin = panel.origin - depth_in_layer(panel, detector.sensor_layers);
  recording.detector = std::make_shared<const model::Detector>(std::move(raised));
}

void advance_to_frame(diffraction::Shot& shot, const Recording& recording, std::size_t frame) {
  const model::Sweep& sweep = recording.sweep;
  if (shot.rotation) shot.rotation->start_deg = sweep.start + static_cast<double>(frame) * sweep.step;
  if (recording.drift.reciprocals.size() < 2) return;
  const Mat3 reciprocal = reciprocal_at(recording.drift, sweep.first_frame - 0.5 + static_cast<double>(frame));
  const diffraction::Crystal drifted = diffraction::crystal_of({inverse(reciprocal)});
  shot.crystal.unit_cell = drifted.unit_cell;
  shot.crystal.orientation = drifted.orientation;
}

}  // namespace ewald::simulate
