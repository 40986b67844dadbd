#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "codelets/core/error.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/still_step.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/model/principal_axes.hpp"

namespace ewald::io {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t largest_file = std::size_t{1} << 30, max_images = 1 << 21;
constexpr int deepest_nesting = 100;

/// A value and the way to it, for messages.
class Node {
 public:
  Node(const Json& value, std::string place) : value_(&value), place_(std::move(place)) {}

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError(place_.empty() ? cause : place_ + ": " + cause);
  }
  bool has(const char* key) const { return value_->is_object() && value_->contains(key) && !(*value_)[key].is_null(); }
  Node operator[](const char* key) const {
    if (value_->is_object() && value_->contains(key) && !has(key))
      fail(std::string("the key '") + key + "' is null or not finite");
    if (!has(key)) fail(std::string("the key '") + key + "' is missing" + misspelling_of(key));
    return {(*value_)[key], place_.empty() ? key : place_ + "." + key};
  }
  std::size_t size() const {
    if (!value_->is_array()) fail("expected a list");
    return value_->size();
  }
  Node at(std::size_t i) const {
    if (i >= size()) fail("the list has no entry " + std::to_string(i));
    return {(*value_)[i], place_ + "[" + std::to_string(i) + "]"};
  }
  double number() const {
    if (!value_->is_number()) fail("expected a number");
    return value_->get<double>();
  }
  int integer(int least = 0) const {
    const double value = number();
    if (value != std::floor(value) || value < least || value > 1e9) fail("expected a whole number in range");
    return static_cast<int>(value);
  }
  std::string text() const {
    if (!value_->is_string()) fail("expected a string");
    return value_->get<std::string>();
  }
  Vec3 vector() const {
    if (size() != 3) fail("expected three numbers");
    return {at(0).number(), at(1).number(), at(2).number()};
  }
  Mat3 matrix() const {
    if (size() != 9) fail("expected nine numbers");
    const auto row = [&](std::size_t i) { return Vec3{at(i).number(), at(i + 1).number(), at(i + 2).number()}; };
    return from_rows(row(0), row(3), row(6));
  }
  bool is_list() const { return value_->is_array(); }
  void refuse_keys_ending(std::string_view ending, const std::string& cause) const {
    for (auto own = value_->begin(); value_->is_object() && own != value_->end(); ++own) {
      if (own.key().ends_with(ending) && !own->empty()) fail(own.key() + ": " + cause);
    }
  }
  Vec3 direction() const {
    if (!(length(vector()) > 0)) fail("a direction must not be zero");
    return unit(vector());
  }
  double number_or(const char* key, double otherwise) const { return has(key) ? (*this)[key].number() : otherwise; }
  std::string text_or_empty(const char* key) const { return has(key) ? (*this)[key].text() : ""; }

  /// Runs a check of the model, and gives its error this place.
  void check(const auto& function) const {
    try {
      function();
    } catch (const InputError& error) {
      fail(error.what());
    }
  }

 private:
  std::string misspelling_of(const std::string& key) const {
    for (auto other = value_->begin(); value_->is_object() && other != value_->end(); ++other) {
      if (other.key() != key && !suggestion(other.key(), {&key, 1}).empty())
        return "; is '" + other.key() + "' meant for it?";
    }
    return "";
  }

  const Json* value_;
  std::string place_;
};

model::Beam read_beam(const Node& node) {
  model::Beam beam;
  beam.direction = Vec3{} - node["direction"].direction();
  beam.wavelength = node["wavelength"].number();
  if (!(beam.wavelength > 0)) node["wavelength"].fail("must be positive");
  if (node.has("polarization_normal")) beam.polarization_normal = node["polarization_normal"].direction();
  beam.polarization_fraction = node.number_or("polarization_fraction", beam.polarization_fraction);
  if (beam.polarization_fraction < 0 || beam.polarization_fraction > 1) {
    node["polarization_fraction"].fail("must lie between 0 and 1");
  }
  return beam;
}

/// In files of version 1, ewald-refine and ewald-pipeline gave the mosaic spread as ML_half_mosaicity_deg. Only
/// ewald-integrate wrote identifiers like ewald-0123456789abcdef-7-0, and the only sweep with a spread is a true one.
bool holds_spread(const Node& root, const model::Experiment& experiment) {
  if (root.number_or("ewald_version", 0) != 1) return false;
  return experiment.identifier.starts_with("ewald-truth-") ||
         !(experiment.is_sweep() || experiment.identifier.starts_with("ewald-"));
}

model::Crystal read_crystal(const Node& node, bool holds_spread) {
  model::Crystal crystal;
  crystal.axes = from_rows(node["real_space_a"].vector(), node["real_space_b"].vector(), node["real_space_c"].vector());
  node.check([&] { crystal.cell().validate(); });
  const Node symbol = node["space_group_hall_symbol"];
  symbol.check([&, hall = symbol.text()] { crystal.space_group = model::SpaceGroup::from_hall(hall); });
  if (node.has("ML_domain_size_ang") && node.has("ML_half_mosaicity_deg")) {
    const double size = node["ML_domain_size_ang"].number(), half_mosaicity = node["ML_half_mosaicity_deg"].number();
    if (size < 0) node["ML_domain_size_ang"].fail("must not be negative");
    // DIALS writes a size of 0 before it has an estimate.
    if (size > 0) crystal.mosaic = model::Mosaic(size, half_mosaicity);
    if (size > 0 && holds_spread) crystal.mosaic = model::Mosaic::of_spread(size, half_mosaicity);
  }
  return crystal;
}

model::SpotModel read_spot_model(const Node& node) {
  const auto within = [](const Node& own, double least, double most) {
    if (!(own.number() >= least && own.number() <= most)) own.fail("expected a number in range");
    return own.number();
  };
  const auto covariance = [&](const char* key, double least) {
    const Mat3 matrix = node[key].matrix(), skew = matrix - transposed(matrix);
    const Vec3 variances = model::principal_axes(matrix).values;
    if (!(dot(skew, skew) <= 1e-12 * dot(matrix, matrix) && variances.x >= least && variances.z < 1))
      node[key].fail("expected a symmetric matrix with eigenvalues between 0 and 1");
    return matrix;
  };
  model::SpotModel spots{
      .scale = within(node["scale"], 0, 1e100),
      .b_factor = within(node["b_factor"], -1000, 1000),
      .domain_covariance = covariance("domain_covariance", 1e-20),
      .mosaic_covariance = covariance("mosaic_covariance", -1e-20),
      .divergence_mrad = {within(node["divergence_mrad"].at(0), 0, 100), within(node["divergence_mrad"].at(1), 0, 100)},
      .bandwidth = within(node["bandwidth"], 0, 0.1)};
  if (!node.has("lines")) return spots;
  for (std::size_t i = 0; i < node["lines"].size(); ++i)
    spots.lines.push_back({node["lines"].at(i).at(0).number(), node["lines"].at(i).at(1).number()});
  spots.mosaic_blocks = node["mosaic_blocks"].integer();
  spots.oversample = node["oversample"].integer(1);
  spots.sensor_layers = node["sensor_layers"].integer(1);
  return spots;
}

model::Panel read_panel(const Node& node) {
  model::Panel panel;
  panel.name = node.text_or_empty("name");
  panel.origin = node["origin"].vector();
  panel.fast = node["fast_axis"].direction();
  panel.slow = node["slow_axis"].direction();
  panel.pixel_fast = node["pixel_size"].at(0).number();
  panel.pixel_slow = node["pixel_size"].at(1).number();
  panel.width = node["image_size"].at(0).integer();
  panel.height = node["image_size"].at(1).integer();
  if (node.has("raw_image_offset")) {
    panel.image_x = node["raw_image_offset"].at(0).integer();
    panel.image_y = node["raw_image_offset"].at(1).integer();
  }
  panel.material = node.text_or_empty("material");
  panel.thickness = node.number_or("thickness", 0);
  panel.mu = node.number_or("mu", 0);
  panel.parallax =
      node.has("px_mm_strategy") && node["px_mm_strategy"].text_or_empty("type") == "ParallaxCorrectedPxMmStrategy";
  if (node.has("trusted_range")) {
    panel.trusted_min = node["trusted_range"].at(0).number();
    panel.trusted_max = node["trusted_range"].at(1).number();
    if (panel.trusted_min == -1) panel.trusted_min = 0;  // Older files exclude the lower limit, and -1 is a gap.
  }
  panel.gain = node.number_or("gain", 1);
  panel.pedestal = node.number_or("pedestal", 0);
  for (std::size_t i = 0; node.has("mask") && i < node["mask"].size(); ++i) {
    const auto edge = [box = node["mask"].at(i)](std::size_t k) { return box.at(k).integer(-1000000); };
    panel.mask.push_back({edge(0), edge(1), edge(2), edge(3)});
  }
  return panel;
}

/// Carries the panels below `node` from their parent's frame, `turn` and `shift`, to the laboratory.
void place_panels(const Node& node, const Mat3& turn, Vec3 shift, model::Detector& detector, std::vector<bool>& placed,
                  int depth) {
  if (depth > 32) node.fail("the hierarchy is more than 32 levels deep");
  if (node.has("panel")) {
    const std::size_t index = node["panel"].integer();
    if (index >= placed.size() || placed[index]) node["panel"].fail("no such panel, or it is named twice");
    placed[index] = true;
    model::Panel& panel = detector.panels[index];
    panel.origin = turn * panel.origin + shift;
    panel.fast = turn * panel.fast;
    panel.slow = turn * panel.slow;
    return;
  }
  const Vec3 fast = node["fast_axis"].direction(), slow = node["slow_axis"].direction();
  const Mat3 own = turn * from_columns(fast, slow, cross(fast, slow));
  for (std::size_t i = 0; node.has("children") && i < node["children"].size(); ++i) {
    place_panels(node["children"].at(i), own, turn * node["origin"].vector() + shift, detector, placed, depth + 1);
  }
}

model::Detector read_detector(const Node& node) {
  model::Detector detector;
  if (node["panels"].size() > 4096) node.fail("the detector must have 1 to 4096 panels");
  for (std::size_t i = 0; i < node["panels"].size(); ++i) detector.panels.push_back(read_panel(node["panels"].at(i)));
  std::vector<bool> placed(detector.panels.size());
  if (node.has("hierarchy")) place_panels(node["hierarchy"], Mat3{}, Vec3{}, detector, placed, 0);
  node.check([&] { detector.validate(); });
  if (detector.panels_overlap_in_image()) detector.stack_panels();  // Most formats leave every offset at 0.
  return detector;
}

/// The first angle and the step, in degrees.
std::pair<double, double> read_oscillation(const Node& scan) {
  if (scan.has("oscillation")) return {scan["oscillation"].at(0).number(), scan["oscillation"].at(1).number()};
  if (!scan.has("properties") || !scan["properties"].has("oscillation")) return {};
  const Node properties = scan["properties"], angles = properties["oscillation"];
  if (angles.size() == 0) return {};
  const double first = angles.at(0).number();
  if (properties.has("oscillation_width")) return {first, properties["oscillation_width"].at(0).number()};
  return {first, angles.size() < 2
                     ? 0
                     : (angles.at(angles.size() - 1).number() - first) / static_cast<double>(angles.size() - 1)};
}

void read_goniometer(const Node& node, model::Sweep& sweep) {
  if (node.has("axes")) {
    std::vector<model::Circle> circles;
    for (std::size_t i = 0; i < node["axes"].size(); ++i)
      circles.push_back({node["axes"].at(i).direction(), node["angles"].at(i).number()});
    const std::size_t scanned = node["scan_axis"].integer();
    if (scanned >= circles.size()) node["scan_axis"].fail("there is no such axis");
    return model::mount_on(sweep, circles, scanned);
  }
  const auto turn = [&](const char* key) {
    const Mat3 matrix = node.has(key) ? node[key].matrix() : Mat3{}, error = matrix * transposed(matrix) - Mat3{};
    if (!(dot(error, error) < 1e-4)) node[key].fail("this is no rotation");
    return matrix;
  };
  sweep.axis = unit(turn("setting_rotation") * node["rotation_axis"].direction());
  sweep.mount = turn("setting_rotation") * turn("fixed_rotation");
}

/// `model(kind)` gives the experiment's own.
void read_sweep(const Node& entry, const auto& model, model::Experiment& experiment) {
  model::Sweep& sweep = experiment.sweep;
  const Node range = model("scan")["image_range"];
  sweep.first_frame = range.at(0).integer();
  sweep.frames = range.at(1).integer(sweep.first_frame) - sweep.first_frame + 1;
  read_goniometer(model("goniometer"), sweep);
  for (const char* kind : {"beam", "goniometer"})
    model(kind).refuse_keys_ending("_at_scan_points", "only the crystal may vary along a sweep");
  if (entry.has("profile") && model("profile").has("sigma_m")) {
    // A profile that varies along the scan has a list.
    const Node sigma = model("profile")["sigma_m"];
    experiment.profile.mosaicity = sigma.is_list() ? sigma.at(sigma.size() / 2).number() : sigma.number();
    experiment.profile.window = model("profile").number_or("n_sigma", 3);
    experiment.profile.broadening = model("profile").number_or("ewald_broadening", 0);
  }
  if (!entry.has("crystal") || !model("crystal").has("A_at_scan_points")) return;
  const Node points = model("crystal")["A_at_scan_points"];
  if (points.size() != 0 && std::cmp_not_equal(points.size(), sweep.frames + 1))
    points.fail("expected a matrix for each boundary between frames");
  experiment.drift = {sweep.first_frame - 1.0, sweep.first_frame - 1.0 + sweep.frames};
  for (std::size_t i = 0; i < points.size(); ++i) experiment.drift.reciprocals.push_back(points.at(i).matrix());
}

std::vector<model::ImageName> read_sequence(const Node& imageset, const Node& scan,
                                            const std::filesystem::path& folder) {
  const std::string pattern = imageset["template"].text();
  const int first = scan["image_range"].at(0).integer(), last = scan["image_range"].at(1).integer(first);
  const std::size_t end = pattern.rfind('#') + 1;
  const std::size_t start = end == 0 ? 0 : pattern.find_last_not_of('#', end - 1) + 1;
  std::vector<model::ImageName> images;
  for (int number = first; number <= last; ++number) {
    if (end == 0) {
      images.push_back({folder / pattern, std::max(number - 1, 0)});
      continue;
    }
    std::string digits = std::to_string(number);
    if (digits.size() < end - start) digits.insert(0, end - start - digits.size(), '0');
    images.push_back({folder / std::string(pattern).replace(start, end - start, digits), std::nullopt});
  }
  return images;
}

std::vector<model::ImageName> read_set(const Node& imageset, const std::filesystem::path& folder) {
  std::vector<model::ImageName> images;
  const Node files = imageset["images"];
  if (imageset.has("single_file_indices")) {
    const Node indices = imageset["single_file_indices"];
    for (std::size_t i = 0; i < indices.size(); ++i) {
      images.push_back({folder / files.at(files.size() == 1 ? 0 : i).text(), indices.at(i).integer()});
    }
  } else {
    for (std::size_t i = 0; i < files.size(); ++i) images.push_back({folder / files.at(i).text(), std::nullopt});
  }
  return images;
}

/// Experiments share imagesets, so a small file can name any number.
void limit_images(const Node& root) {
  std::size_t images = 0;
  for (std::size_t i = 0; i < root["experiment"].size(); ++i) {
    const Node entry = root["experiment"].at(i);
    if (!entry.has("imageset")) continue;
    const Node imageset = root["imageset"].at(entry["imageset"].integer());
    if (imageset.has("template")) {
      const Node range = root["scan"].at(entry["scan"].integer())["image_range"];
      images += range.at(1).integer(range.at(0).integer()) - range.at(0).integer() + 1;
    }
    for (const char* key : {"images", "single_file_indices"}) images += imageset.has(key) ? imageset[key].size() : 0;
    if (images > max_images) entry.fail("the experiments name more than 2 million images");
  }
}

std::vector<model::Experiment> read_list(const Node& root, const std::filesystem::path& folder) {
  if (!root.has("experiment")) root.fail("not a DIALS experiment list: it has no 'experiment' key");
  if (root["experiment"].size() == 0) root.fail("it holds no experiment");
  limit_images(root);
  std::map<int, std::shared_ptr<const model::Detector>> detectors;
  std::vector<model::Experiment> experiments(root["experiment"].size());
  for (std::size_t i = 0; i < experiments.size(); ++i) {
    const Node entry = root["experiment"].at(i);
    const auto model = [&](const char* kind) { return root[kind].at(entry[kind].integer()); };
    model::Experiment& experiment = experiments[i];
    experiment.identifier = entry.text_or_empty("identifier");
    experiment.beam = read_beam(model("beam"));
    auto& detector = detectors[entry["detector"].integer()];
    if (!detector) detector = std::make_shared<const model::Detector>(read_detector(model("detector")));
    experiment.detector = detector;
    if (entry.has("scan")) std::tie(experiment.sweep.start, experiment.sweep.step) = read_oscillation(model("scan"));
    experiment.sweep.step = step_or_zero(experiment.sweep.step);
    if (entry.has("crystal")) experiment.crystal = read_crystal(model("crystal"), holds_spread(root, experiment));
    if (entry.has("crystal") && model("crystal").has("ewald_spot_model"))
      experiment.spot_model = read_spot_model(model("crystal")["ewald_spot_model"]);
    if (experiment.is_sweep()) read_sweep(entry, model, experiment);
    if (!entry.has("imageset")) continue;
    const Node imageset = model("imageset");
    if (imageset.has("images")) experiment.images = read_set(imageset, folder);
    if (imageset.has("template")) experiment.images = read_sequence(imageset, model("scan"), folder);
    for (const char* key : {"mask", "gain", "pedestal", "dx", "dy"}) {
      if (!imageset.text_or_empty(key).empty()) experiment.unreadable_correction = key;
    }
  }
  return experiments;
}

/// Python writes NaN and Infinity, which JSON lacks, as DIALS does for a covariance that it could not estimate.
/// This also refuses a nesting that would take long to parse.
std::string with_nulls(std::string_view text) {
  std::string strict;
  strict.reserve(text.size());
  int depth = 0;
  for (bool is_quoted = false; !text.empty();) {
    std::size_t taken = is_quoted && text[0] == '\\' ? std::min<std::size_t>(2, text.size()) : 1;
    std::string_view piece = text.substr(0, taken);
    is_quoted = is_quoted != (text[0] == '"');
    if (!is_quoted) depth += text[0] == '[' || text[0] == '{' ? 1 : text[0] == ']' || text[0] == '}' ? -1 : 0;
    if (depth > deepest_nesting) throw InputError("it is nested more than 100 levels deep");
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!is_quoted && text[0] == word[0] && text.starts_with(word)) {
        piece = "null";
        taken = word.size();
      }
    }
    strict += piece;
    text.remove_prefix(taken);
  }
  return strict;
}

}  // namespace

std::vector<model::Experiment> read_expt(const std::filesystem::path& file) {
  const std::string text = plain_text(read_decompressed(file, largest_file));
  try {
    const Json root = Json::parse(with_nulls(text));
    return read_list(Node(root, ""), file.parent_path());
  } catch (const Json::exception& error) {
    const std::string cause = error.what();
    throw InputError(file.string() + ": not valid JSON:" + cause.substr(cause.find(']') + 1, 200));
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
}

}  // namespace ewald::io
