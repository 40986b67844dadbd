#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/diffraction.hpp"
#include "runtime/diffraction/parameter_table.hpp"
#include "runtime/diffraction/plan.hpp"
#include "runtime/diffraction/table_states.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::diffraction {
namespace {

using List = RowError::List;

void validate_source(const Beam& beam, std::size_t row) {
  const Source& source = beam.sources[row];
  check({List::sources, row, "the wavelength"}, source.wavelength, Rule::positive);
  check({List::sources, row, "the wavelength after wavelength_offset_A and wavelength_scale"},
        beam.wavelength_offset + beam.wavelength_scale * source.wavelength, Rule::positive);
  check({List::sources, row, "weight"}, source.weight, Rule::not_negative);
  if (source.direction) check_direction({List::sources, row, "dir_x dir_y dir_z"}, *source.direction);
  check({List::sources, row, "channel"}, source.channel, Rule::not_negative);
  check_count({List::sources, row, "channel"}, source.channel, 0, limits::channels - 1);
  for (const auto& pair : {source.anomalous, source.anomalous_directions[0], source.anomalous_directions[1]}) {
    if (pair) check({List::sources, row, "fp, fdp or their directions"}, Vec3{pair->real(), pair->imag(), 0});
  }
}

void validate_beam(const Beam& beam) {
  check_direction("beam.direction", beam.direction);
  check("beam.fluence_per_um2", beam.fluence_per_um2, Rule::not_negative);
  check("beam.polarization_fraction", beam.polarization_fraction);
  if (std::abs(beam.polarization_fraction) > 1) {
    refuse("beam.polarization_fraction", fmt::format("{} is not between -1 and 1", beam.polarization_fraction));
  }
  check_direction("beam.polarization_axis", beam.polarization_axis);
  if (length(cross(unit(beam.polarization_axis), unit(beam.direction))) < 1e-6) {
    refuse("beam.polarization_axis", "it lies along the beam; give the direction of the electric field");
  }
  for (const double divergence : beam.divergence_mrad) check("beam.divergence_mrad", divergence, Rule::not_negative);
  check("beam.wavelength_offset_A", beam.wavelength_offset);
  check("beam.wavelength_scale", beam.wavelength_scale);
  check_count("beam.spectrum", beam.sources.size(), 1, limits::sources);
  for (std::size_t row = 0; row < beam.sources.size(); ++row) validate_source(beam, row);
  if (std::ranges::none_of(beam.sources, [](const Source& source) { return source.weight > 0; })) {
    refuse("beam.spectrum", "the weights sum to zero");
  }
}

void validate_cell(const std::array<double, 6>& cell) {
  for (const double entry : cell) check("crystal.unit_cell", entry, Rule::positive);
  const Vec3 c{std::cos(cell[3] * degree), std::cos(cell[4] * degree), std::cos(cell[5] * degree)};
  if (std::max({cell[3], cell[4], cell[5]}) >= 180 || 1 - dot(c, c) + 2 * c.x * c.y * c.z < 1e-12) {
    refuse("crystal.unit_cell",
           fmt::format("a cell with the angles {}, {} and {} has no volume", cell[3], cell[4], cell[5]));
  }
}

void validate_crystal(const Crystal& crystal) {
  validate_cell(crystal.unit_cell);
  check_rotation("crystal.orientation", crystal.orientation);
  check("crystal.misset_deg", crystal.misset_deg);
  for (const Vec3& row : crystal.basis_change.row) check("crystal.basis_change", row);
  if (determinant(crystal.basis_change) < 1e-12) refuse("crystal.basis_change", "its determinant is not positive");

  const Vec3 n = crystal.ncells;
  const Vec3 off = crystal.ncells_def;
  check("crystal.ncells", n, Rule::positive);
  check_count("crystal.ncells", std::max({n.x, n.y, n.z}), 0, 1e9);
  check("crystal.ncells_def", off);
  if (off != Vec3{} && crystal.shape != Shape::gauss) refuse("crystal.ncells_def", "it needs shape = \"gauss\"");
  if (n.x * n.y <= off.x * off.x ||
      determinant(from_rows({n.x, off.x, off.z}, {off.x, n.y, off.y}, {off.z, off.y, n.z})) <= 0) {
    refuse("crystal.ncells_def", "with ncells, it gives a domain size that is not positive definite");
  }
  if (crystal.shape == Shape::square && rounded(n) != n) {
    refuse("crystal.ncells", "shape = \"square\" needs whole numbers");
  }
  check("crystal.sharpness", crystal.sharpness, Rule::positive);
  check("crystal.scale", crystal.scale, Rule::not_negative);
  if (crystal.d_min) check("crystal.d_min_A", *crystal.d_min, Rule::positive);
}

void validate_divergence(const Shot& shot) {
  const double divergence = std::ranges::max(shot.beam.divergence_mrad);
  if (divergence == 0) return;
  if (shot.crystal.shape == Shape::square)
    refuse("beam.divergence_mrad", "it needs a Gaussian shape; for \"square\", list the directions in a spectrum");
  if (const double most = max_divergence_mrad(shot); divergence > most) {
    refuse("beam.divergence_mrad",
           fmt::format("above {:.3g}, this cell's spots run into each other; list the directions in a spectrum", most));
  }
}

void validate_orientations(const Shot& shot) {
  double count = 1;
  if (shot.mosaic) {
    check("mosaic.spread_deg", shot.mosaic->spread_deg, Rule::positive);
    count = shot.mosaic->blocks.size();
    check_count("mosaic.blocks", count, 1, limits::orientations);
    for (std::size_t row = 0; row < shot.mosaic->blocks.size(); ++row) {
      check_direction({List::blocks, row, "axis_x axis_y axis_z"}, shot.mosaic->blocks[row].axis);
      check({List::blocks, row, "deviate"}, shot.mosaic->blocks[row].deviate);
    }
  }
  if (shot.rotation) {
    check_count("rotation.steps", shot.rotation->steps, 0, limits::orientations);
    check_count("rotation.steps times mosaic.blocks", count * shot.rotation->steps, 0, limits::orientations);
  }
}

void validate_sampling(const Shot& shot) {
  const Sampling sampling = choose_sampling(shot);
  const double rays = 1.0 * sampling.oversample * sampling.oversample * shot.detector.sensor_layers;
  check_count("the steps of one pixel (subpixels x layers x sources x angles x blocks)",
              rays * shot.beam.sources.size() * sampling.steps() * (shot.mosaic ? shot.mosaic->blocks.size() : 1), 1,
              limits::steps_per_pixel);
}

void validate_diffuse(const Diffuse& diffuse, const StructureFactors::State& table) {
  check(diffuse.gamma_in_cells ? "diffuse.gamma_cells" : "diffuse.gamma_A", diffuse.gamma, Rule::positive);
  check("diffuse.sigma_A", diffuse.sigma, Rule::not_negative);
  check_rotation("diffuse.principal_axes", diffuse.principal_axes);
  if (!diffuse.operations.empty()) check_operations("diffuse.point_group", diffuse.operations);
  check("diffuse.stencil", diffuse.stencil, Rule::not_negative);
  check_count("diffuse.stencil", diffuse.stencil, 0, limits::stencil);
  check("diffuse.scale", diffuse.scale, Rule::not_negative);
  if (diffuse.stencil > 0 && (table.has_intensities || table.has_phases)) {
    refuse("diffuse.stencil", "a stencil above 0 needs amplitudes without phases");
  }
}

void validate_panel(const Panel& panel, std::size_t number) {
  try {
    check("origin_mm", panel.origin_mm);
    check_direction("fast_axis", panel.fast_axis);
    check_direction("slow_axis", panel.slow_axis);
    check("rotation_deg", panel.rotation_deg);
    check("pivot_mm", panel.pivot_mm.value_or(Vec3{}));
    check("shift_mm", panel.shift_mm);
    const Vec3 fast = unit(panel.fast_axis);
    const Vec3 slow = unit(panel.slow_axis);
    if (std::abs(dot(fast, slow)) > 1e-6) refuse("slow_axis", "it is not perpendicular to fast_axis, to 1e-6");
    const double least = 1e-9 * length(panel.origin_mm);
    if (std::abs(dot(cross(fast, slow), panel.origin_mm)) <= least) {
      refuse("origin_mm", "the panel's plane holds the crystal");
    }
    if (distance_of(place_panel(panel)) <= least) {
      refuse("shift_mm", "after rotation_deg and shift_mm, the panel's plane holds the crystal or has passed it");
    }
  } catch (const InputError& error) {
    throw InputError(fmt::format("detector.panel[{}].{}", number, error.what()));
  }
}

void validate_detector(const Detector& detector) {
  check("detector.pixel_size_mm", detector.pixel_size_mm, Rule::positive);
  check_count("detector.panel_size_px", detector.panel_width, 1, limits::panel_edge);
  check_count("detector.panel_size_px", detector.panel_height, 1, limits::panel_edge);
  check_count("detector.oversample", detector.oversample, 0, limits::oversample);
  check("detector.sensor_thickness_mm", detector.sensor_thickness_mm, Rule::not_negative);
  check_count("detector.sensor_layers", detector.sensor_layers, 1, limits::layers);
  if (detector.sensor_thickness_mm > 0) {
    check("detector.sensor_thickness_mm", detector.sensor_thickness_mm, Rule::positive);
    check("detector.attenuation_length_mm", detector.attenuation_length_mm, Rule::positive);
  } else if (detector.sensor_layers > 1) {
    refuse("detector.sensor_layers", "a sensor of no thickness has one layer; give sensor_thickness_mm");
  }
  check_count("detector.panel", detector.panels.size(), 1, limits::panels);
  for (std::size_t number = 0; number < detector.panels.size(); ++number) {
    validate_panel(detector.panels[number], number);
  }
}

bool fits(const Shoebox& box, const Detector& detector) {
  return static_cast<std::size_t>(box.panel) < detector.panels.size() &&
         1.0 * box.fast + box.n_fast <= detector.panel_width && 1.0 * box.slow + box.n_slow <= detector.panel_height;
}

void validate_pixels(const Shot& shot) {
  if (shot.pixels.state() != nullptr && !fits(shot.pixels.state()->bounds, shot.detector)) {
    validate(shot.pixels.boxes(), shot.detector);
  }
  check_count("detector.panel_size_px times the panels", shot.pixel_count(), 1, limits::pixels);
  const Observations::State* const observed = shot.observations.state();
  if (observed != nullptr && observed->pixels.buffer.size() != shot.pixel_count()) {
    refuse("likelihood.file", fmt::format("it has {} rows, but {} pixels are computed", observed->pixels.buffer.size(),
                                          shot.pixel_count()));
  }
}

/// What the shot lacks for this derivative, or nothing.
std::string_view obstacle_to(Parameter parameter, const Shot& shot) {
  const ParameterTraits& traits = traits_of(parameter);
  const StructureFactors::State& table = *shot.structure_factors.state();
  if (traits.moves_any(input_bit::ncells_def) && shot.crystal.shape != Shape::gauss) return "needs shape = \"gauss\"";
  if (traits.moves_any(input_bit::ncells) && shot.crystal.shape == Shape::square) return "needs a Gaussian shape";
  if (traits.moves_any(input_bit::spread) && !shot.mosaic) return "needs [mosaic]";
  if ((traits.moves_any(input_bit::gamma) || traits.moves_any(input_bit::sigma)) && !shot.diffuse) {
    return "needs [diffuse]";
  }
  if (traits.moves_any(input_bit::divergence) && shot.crystal.shape == Shape::square) return "needs a Gaussian shape";
  if (parameter == Parameter::amplitude && table.has_intensities) return "needs amplitudes, and these are intensities";
  if (parameter == Parameter::amplitude && shot.diffuse && shot.diffuse->stencil > 0) return "needs stencil = 0";
  if (parameter == Parameter::intensity && !table.has_intensities) return "needs a reflection file of intensities";
  if (traits.motion == Motion::anomalous) {
    if (table.atoms == 0) return "needs heavy_atoms";
    const auto has_it = [&](const Source& source) { return source.anomalous_directions.at(traits.axis).has_value(); };
    if (!std::ranges::all_of(shot.beam.sources, has_it)) return "needs its dfp and dfdp columns in the spectrum";
  }
  return {};
}

void validate_request(const Shot& shot, const Request& request) {
  for (const Parameter parameter : request.parameters) {
    const std::string_view obstacle =
        std::ranges::count(request.parameters, parameter) > 1 ? "is listed twice" : obstacle_to(parameter, shot);
    if (!obstacle.empty()) refuse("derivatives.parameters", fmt::format("{} {}", name_of(parameter), obstacle));
  }
  const double images =
      1.0 * request.parameters.size() * ((request.derivative_images ? 1 : 0) + (request.curvatures ? 1 : 0));
  check_count("derivatives.parameters times the pixels", images * shot.pixel_count(), 0, limits::derivative_values);
  check("output.mean_floor_photons", request.mean_floor_photons, Rule::positive);
  if (request.scale_gradient || request.scale_hessian) {
    const char* const key = request.scale_gradient ? "likelihood.scale_gradient" : "likelihood.scale_hessian";
    if (shot.observations.state() == nullptr) refuse(key, "it needs observations");
    if (shot.structure_factors.rows() == 0) refuse(key, "it needs a reflection file");
    check_count(key, 1.0 * shot.beam.channels() * shot.structure_factors.rows(), 1, limits::scale_factors);
  }
}

}  // namespace

std::size_t Shot::pixel_count() const {
  if (pixels.state() != nullptr) return pixels.state()->pixels.values.size();
  return detector.panels.size() * detector.panel_width * detector.panel_height;
}

void validate(std::span<const Shoebox> boxes, const Detector& detector) {
  validate_detector(detector);
  const auto box = std::ranges::find_if_not(boxes, [&](const Shoebox& one) { return fits(one, detector); });
  if (box == boxes.end()) return;
  throw RowError(List::pixels, box - boxes.begin(),
                 fmt::format("panel {}, fast {}, slow {} is outside the detector, which has {} panels of {} x {}",
                             box->panel, box->fast + (box->n_fast - 1.0), box->slow + (box->n_slow - 1.0),
                             detector.panels.size(), detector.panel_width, detector.panel_height));
}

double max_divergence_mrad(const Shot& shot) {
  const auto& [a, b, c, alpha, beta, gamma] = shot.crystal.unit_cell;
  const Mat3 edges = shot.crystal.basis_change * model::UnitCell{a, b, c, alpha, beta, gamma}.axes();
  const double longest = std::max({length(edges.row[0]), length(edges.row[1]), length(edges.row[2])});
  return 1e3 * limits::divergence_in_indices * shot.beam.mean_wavelength() / longest;
}

void validate_geometry(const Shot& shot) {
  validate_beam(shot.beam);
  validate_crystal(shot.crystal);
  validate_divergence(shot);
  if (shot.rotation) {
    check_direction("rotation.axis", shot.rotation->axis);
    check("rotation.start_deg", shot.rotation->start_deg);
    check("rotation.range_deg", shot.rotation->range_deg);
  }
  validate_detector(shot.detector);
}

void validate(const Shot& shot, const Request& request) {
  validate_geometry(shot);
  validate_orientations(shot);
  validate_pixels(shot);

  const StructureFactors::State* const table = shot.structure_factors.state();
  if (table == nullptr) refuse("structure_factors", "the shot has none");
  const std::size_t factors = table->scale_factors.values.size();
  if (factors != 0 && factors != shot.structure_factors.rows() * shot.beam.channels()) {
    refuse("structure_factors", fmt::format("there are scale factors for {} channels, but the beam has {}",
                                            factors / shot.structure_factors.rows(), shot.beam.channels()));
  }
  if (table->atoms > 0 &&
      !std::ranges::all_of(shot.beam.sources, [](const Source& source) { return source.anomalous.has_value(); })) {
    refuse("structure_factors.heavy_atoms", "heavy atoms need a spectrum with the columns fp and fdp");
  }
  if (shot.diffuse) validate_diffuse(*shot.diffuse, *table);
  if (!takes_spot_path(shot, request)) validate_sampling(shot);
  validate_request(shot, request);
}

}  // namespace ewald::diffraction
