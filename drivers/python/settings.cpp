#include "drivers/python/settings.hpp"

#include <algorithm>

#include "drivers/python/models.hpp"

namespace ewald::python {
namespace {

io::FrameList::NumberRange range_from(const Argument& given) {
  if (PyIndex_Check(given.value.ptr()) != 0 && PySequence_Check(given.value.ptr()) == 0)
    return {as<std::int64_t>(given), as<std::int64_t>(given)};
  const auto [first, last] = as<std::array<std::int64_t, 2>>(given);
  given.require(first <= last, "the range must rise");
  return {first, last};
}

std::optional<Vec3> direction_from(Options& options, const char* key) {
  const std::optional<Argument> given = options[key];
  if (!given) return {};
  const auto direction = as<Vec3>(*given);
  given->require(length(direction) > 0, "it must not be zero");
  return unit(direction);
}

template <std::size_t N>
std::vector<std::array<double, N>> rows_of(Options& options, const char* key) {
  std::vector<std::array<double, N>> rows;
  options.take(key, rows);
  return rows;
}

}  // namespace

io::FrameList::Options frame_options(Options& options) {
  io::FrameList::Options input;
  options.take("experiment", input.experiment);
  options.take("stills", input.are_stills);
  options.take("check_md5", input.check_md5);
  options.take_positive("gain", input.gain);
  options.take_positive("distance", input.geometry.distance);
  options.take_positive("wavelength", input.geometry.wavelength);
  options.take("beam_centre", input.geometry.beam_centre);
  input.geometry.two_theta_axis = direction_from(options, "two_theta_axis");
  if (const auto mask = options["mask"]) input.mask = as<std::filesystem::path>(*mask);
  if (const auto range = options["image_range"]) input.image_range = range_from(*range);
  if (const auto ranges = options["exclude_images"])
    std::ranges::transform(ranges->items(), std::back_inserter(input.excluded_images), range_from);
  if (const auto range = options["trusted_range"]) {
    const auto [least, most] = as<std::array<double, 2>>(*range);
    range->require(least < most, "the range must rise");
    input.trusted_range = {least, most};
  }
  if (const auto given = options["oscillation"]) {
    const bool has_start = PySequence_Check(given->value.ptr()) != 0;
    const auto angles = has_start ? as<std::array<double, 2>>(*given) : std::array{0.0, as<double>(*given)};
    input.oscillation = {angles[1], has_start ? std::optional(angles[0]) : std::nullopt};
  }
  return input;
}

bragg::Masks masks_from(Options& options) {
  bragg::Masks masks;
  bool masks_ice = false;
  options.take("mask_ice", masks_ice);
  if (masks_ice) masks.rings = bragg::ice_rings();
  for (const auto& [a, b] : rows_of<2>(options, "mask_rings")) masks.rings.push_back({std::max(a, b), std::min(a, b)});
  for (const auto& [x, y, radius] : rows_of<3>(options, "mask_circles")) masks.discs.push_back({x, y, radius});
  if (const auto boxes = options["mask_rectangles"]) {
    for (const Argument& box : boxes->items()) read(box, masks.rectangles.emplace_back());
  }
  return masks;
}

bragg::Settings settings_from(Options& options) {
  bragg::Settings settings{.masks = masks_from(options)};
  if (const auto mode = options.choice("mode", {"gaussian", "empirical", "boxsum"}))
    settings.mode = static_cast<bragg::Mode>(*mode);
  if (const auto given = options["radii"]) {
    const auto [disc, guard, outer] = as<std::array<double, 3>>(*given);
    settings.radii = {static_cast<float>(disc), static_cast<float>(guard), static_cast<float>(outer)};
    given->check([&] { bragg::Settings{.radii = settings.radii}.validate(); });
  }
  options.take("overlap", settings.overlap);
  options.take("radial_background", settings.radial_background);
  options.take_positive("d_min", settings.d_min);
  options.take_positive("spot_probability", settings.spot_probability);
  settings.validate();
  return settings;
}

std::optional<bragg::KnownCell> known_cell_from(Options& options) {
  bragg::KnownCell known;
  options.take("max_crystals", known.most_crystals);
  const auto cell = options["cell"], space_group = options["space_group"];
  if (cell.has_value() != space_group.has_value()) throw InputError("cell and space_group go together");
  if (!cell) return {};
  read(*cell, known.cell);
  known.space_group = space_group_of(*space_group, known.cell);
  bragg::Settings{.known_cell = known}.validate();
  return known;
}

workflow::IntegrationSettings integration_settings(Options& options) {
  workflow::IntegrationSettings settings{.processing = settings_from(options), .axis = direction_from(options, "axis")};
  options.take("refine_detector", settings.refines_detector);
  options.take("auto_mask", settings.masks_defects);
  options.take_positive("mosaicity", settings.mosaicity);
  options.take("sweep_flux", settings.normalizes_flux);
  return settings;
}

void take_merging_settings(Options& options, workflow::MergingSettings& settings) {
  bragg::MergeSettings& scaling = settings.scaling;
  options.take("flux", scaling.normalize_flux);
  options.take("scale", scaling.scale);
  options.take("post_refine", scaling.post_refine);
  options.take("absorption", scaling.corrects_absorption);
  options.take("reject", scaling.reject_outliers);
  options.take("anomalous", scaling.anomalous);
  options.take("consistently_indexed", scaling.is_consistently_indexed);
  options.take("unmerged", scaling.lists_observations);
  options.take_positive("min_partiality", scaling.least_partiality);
  options.take("check_symmetry", settings.refuses_false_symmetry);
  options.take("pool_wavelengths", settings.pools_wavelengths);
  options.take("small_molecule", settings.is_small_molecule);
  if (const auto shells = options["shells"]; shells && PySequence_Check(shells->value.ptr()) != 0) {
    read(*shells, settings.shell_edges);
  } else if (shells) {
    constexpr int max_shells = 1000;
    settings.shells = static_cast<int>(whole_number(*shells, 1, max_shells));
  }
  if (const auto reference = options["reference"])
    workflow::read_reference(as<std::filesystem::path>(*reference), settings);
}

}  // namespace ewald::python
