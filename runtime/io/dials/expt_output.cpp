#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>
#include <utility>

#include "runtime/io/dials/expt.hpp"

namespace ewald::io {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(Vec3 v) { return {v.x, v.y, v.z}; }

Json to_json(const model::Beam& beam) {
  return {{"__id__", "monochromatic"},
          {"direction", to_json(-beam.direction)},
          {"wavelength", beam.wavelength},
          {"divergence", 0.0},
          {"sigma_divergence", 0.0},
          {"polarization_normal", to_json(beam.polarization_normal)},
          {"polarization_fraction", beam.polarization_fraction},
          {"flux", 0.0},
          {"transmission", 1.0}};
}

Json to_json(const model::Panel& panel) {
  Json json, mask = Json::array();
  for (const model::Rectangle& box : panel.mask) mask.push_back({box.x0, box.y0, box.x1, box.y1});
  json["name"] = panel.name;
  json["type"] = "SENSOR_PAD";
  json["fast_axis"] = to_json(panel.fast);
  json["slow_axis"] = to_json(panel.slow);
  json["origin"] = to_json(panel.origin);
  json["raw_image_offset"] = {panel.image_x, panel.image_y};
  json["image_size"] = {panel.width, panel.height};
  json["pixel_size"] = {panel.pixel_fast, panel.pixel_slow};
  json["trusted_range"] = {panel.trusted_min, panel.trusted_max};
  json["thickness"] = panel.thickness;
  json["material"] = panel.material;
  json["mu"] = panel.mu;
  json["mask"] = mask;
  json["gain"] = panel.gain;
  json["pedestal"] = panel.pedestal;
  json["px_mm_strategy"]["type"] = panel.parallax ? "ParallaxCorrectedPxMmStrategy" : "SimplePxMmStrategy";
  return json;
}

Json to_json(const model::Detector& detector) {
  model::Panel root;
  root.slow = {0, 1, 0};
  Json json;
  json["hierarchy"] = to_json(root);
  for (std::size_t i = 0; i < detector.panels.size(); ++i) {
    json["panels"].push_back(to_json(detector.panels[i]));
    json["hierarchy"]["children"][i]["panel"] = i;
  }
  return json;
}

Json to_json(const model::Crystal& crystal) {
  Json json;
  json["__id__"] = "crystal";
  json["real_space_a"] = to_json(crystal.axes.row[0]);
  json["real_space_b"] = to_json(crystal.axes.row[1]);
  json["real_space_c"] = to_json(crystal.axes.row[2]);
  json["space_group_hall_symbol"] = " " + crystal.space_group.hall();
  if (crystal.mosaic) {
    json["ML_half_mosaicity_deg"] = crystal.mosaic->half_mosaicity_deg();
    json["ML_domain_size_ang"] = crystal.mosaic->domain_size();
  }
  return json;
}

Json to_json(const model::ImageName& image) {
  Json json;
  json["__id__"] = "ImageSet";
  json["images"].push_back(image.file.string());
  if (image.index) json["single_file_indices"].push_back(*image.index);
  for (const char* key : {"mask", "gain", "pedestal", "dx", "dy"}) json[key] = nullptr;
  json["params"] = Json::object();
  return json;
}

Json to_json(const Mat3& matrix) {
  Json json;
  for (int i = 0; i < 9; ++i) json.push_back(matrix.row[i / 3][i % 3]);
  return json;
}

Json to_json(const model::SpotModel& spots) {
  Json json{{"scale", spots.scale},
            {"b_factor", spots.b_factor},
            {"domain_covariance", to_json(spots.domain_covariance)},
            {"mosaic_covariance", to_json(spots.mosaic_covariance)},
            {"divergence_mrad", spots.divergence_mrad},
            {"bandwidth", spots.bandwidth}};
  if (spots.lines.empty()) return json;
  for (const model::SpotModel::Line& line : spots.lines) json["lines"].push_back({line.wavelength, line.weight});
  json["mosaic_blocks"] = spots.mosaic_blocks;
  json["oversample"] = spots.oversample;
  json["sensor_layers"] = spots.sensor_layers;
  return json;
}

/// Adds a sweep's own models, after its crystal and its imageset.
void add_sweep(Json& root, Json& entry, const model::Experiment& experiment) {
  const model::Sweep& sweep = experiment.sweep;
  const auto add = [&](const char* kind) -> Json& {
    entry[kind] = root[kind].size();
    return root[kind].emplace_back();
  };
  Json &goniometer = add("goniometer"), &scan = add("scan");
  const double sense = sweep.step < 0 ? -1 : 1;  // DIALS predicts only for angles that rise.
  goniometer["rotation_axis"] = to_json(sense * sweep.axis);
  goniometer["fixed_rotation"] = to_json(sweep.mount);
  goniometer["setting_rotation"] = to_json(Mat3{});
  scan["image_range"] = {sweep.first_frame, sweep.first_frame + sweep.frames - 1};
  scan["batch_offset"] = 0;
  scan["oscillation"] = {sense * sweep.start, sense * sweep.step};
  scan["exposure_time"] = scan["epochs"] = std::vector<double>(sweep.frames);
  scan["valid_image_ranges"] = Json::object();
  if (experiment.profile.mosaicity > 0) {
    add("profile") = {{"__id__", "gaussian_rs"},
                      {"n_sigma", experiment.profile.window},
                      {"sigma_b", nominal_divergence(*experiment.detector)},
                      {"sigma_m", experiment.profile.mosaicity},
                      {"ewald_broadening", experiment.profile.broadening}};
  }
  const model::Drift& drift = experiment.drift;
  for (int i = 0; i <= sweep.frames && drift.reciprocals.size() > 1; ++i) {
    const double position = (sweep.first_frame - 1 + i - drift.first_z) / (drift.last_z - drift.first_z) *
                            static_cast<double>(drift.reciprocals.size() - 1);
    const std::size_t below = std::min(static_cast<std::size_t>(position), drift.reciprocals.size() - 2);
    const Mat3& own = drift.reciprocals[below];
    root["crystal"].back()["A_at_scan_points"].push_back(
        to_json(own + (position - static_cast<double>(below)) * (drift.reciprocals[below + 1] - own)));
  }
  if (experiment.images.empty()) return;
  Json& imageset = root["imageset"].back();
  std::string name = experiment.images[0].file.string();
  imageset.erase("images");
  imageset["__id__"] = "ImageSequence";
  if (const std::optional<std::size_t> index = experiment.images[0].index) {
    for (std::size_t i = 1; std::cmp_less(i, sweep.frames); ++i) imageset["single_file_indices"].push_back(*index + i);
  } else {
    const std::size_t end = name.find_last_of("0123456789", name.ends_with(".bz2") ? name.size() - 2 : name.size()) + 1;
    for (std::size_t i = end; i > 0 && std::isdigit(static_cast<unsigned char>(name[i - 1])) != 0; --i)
      name[i - 1] = '#';
  }
  imageset["template"] = name;
}

}  // namespace

std::string format_expt(const std::vector<model::Experiment>& experiments) {
  Json root;
  root["__id__"] = "ExperimentList";
  root["ewald_version"] = 2;
  for (const char* kind :
       {"experiment", "imageset", "beam", "detector", "goniometer", "scan", "crystal", "profile", "scaling_model"}) {
    root[kind] = Json::array();
  }
  const model::Experiment* previous = nullptr;
  for (const model::Experiment& experiment : experiments) {
    Json entry;
    entry["__id__"] = "Experiment";
    entry["identifier"] = experiment.identifier;
    const auto refer = [&](const char* kind, bool is_as_before, const auto& model) {
      if (!is_as_before) root[kind].push_back(to_json(model));
      entry[kind] = root[kind].size() - 1;
    };
    refer("beam", previous != nullptr && previous->beam == experiment.beam, experiment.beam);
    refer("detector", previous != nullptr && *previous->detector == *experiment.detector, *experiment.detector);
    if (experiment.crystal) refer("crystal", false, *experiment.crystal);
    if (experiment.crystal && experiment.spot_model)
      root["crystal"].back()["ewald_spot_model"] = to_json(*experiment.spot_model);
    if (!experiment.images.empty()) refer("imageset", false, experiment.images.front());
    if (experiment.is_sweep()) add_sweep(root, entry, experiment);
    root["experiment"].push_back(std::move(entry));
    previous = &experiment;
  }
  return root.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace ewald::io
