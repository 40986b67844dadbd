#include "runtime/bragg/geometry_tables.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/bragg/symmetry/settings.hpp"

namespace ewald::bragg {

BeamGeometry to_geometry(const model::Beam& beam) {
  return {beam.direction, beam.wavelength, beam.polarization_normal, beam.polarization_fraction};
}

std::vector<PanelGeometry> to_geometry(const model::Detector& detector, const model::Beam& beam) {
  const auto to_pixel_value = [](double value) {
    return static_cast<std::int32_t>(std::clamp(value, masked_pixel + 1.0, saturated_pixel - 1.0));
  };
  std::vector<PanelGeometry> panels;
  for (const model::Panel& panel : detector.panels) {
    const Mat3 to_plane = inverse(from_columns(panel.fast, panel.slow, panel.origin));
    Vec3 centre = to_plane * beam.direction;
    if (std::abs(centre.z) * panel.distance() < 1e-6) centre.z = 1e-6 / panel.distance();  // A panel along the beam.
    panels.push_back({panel.origin,
                      panel.fast,
                      panel.slow,
                      unit(panel.normal()),
                      to_plane,
                      panel.pixel_fast,
                      panel.pixel_slow,
                      panel.thickness,
                      panel.mu,
                      centre.x / centre.z / panel.pixel_fast,
                      centre.y / centre.z / panel.pixel_slow,
                      panel.gain,
                      panel.pedestal,
                      to_pixel_value(std::ceil(panel.trusted_min)),
                      to_pixel_value(std::floor(panel.trusted_max)),
                      panel.width,
                      panel.height,
                      panel.image_x,
                      panel.image_y,
                      panel.parallax && panel.mu > 0 && panel.thickness > 0});
  }
  return panels;
}

SweepGeometry to_geometry(const model::Sweep& sweep) {
  return {sweep.axis,          sweep.mount,       sweep.start * degree,
          sweep.step * degree, sweep.first_frame, sweep.first_frame + sweep.frames - 1};
}

Lattice to_lattice(const model::Crystal& crystal) {
  Lattice lattice{crystal.axes};
  lattice.centring = crystal.space_group.centring();
  if (crystal.mosaic) {
    lattice.sigma0 = crystal.mosaic->sigma0;
    lattice.eta = std::max(crystal.mosaic->eta, 0.0);
  }
  return lattice;
}

model::Crystal to_crystal(const Lattice& lattice, const model::SpaceGroup& space_group) {
  return {lattice.axes, space_group, model::Mosaic::of_sigmas(lattice.sigma0, lattice.eta)};
}

IndexTarget to_target(const KnownCell& known) {
  const Mat3 axes = known.space_group.symmetrized(known.cell).axes();
  IndexTarget target{reduced_axes(known.space_group.to_primitive() * axes)};
  target.to_conventional = axes * inverse(target.primitive);
  for (Vec3& row : target.to_conventional.row) row = rounded(row);
  target.centring = known.space_group.centring();
  const auto is_square = [&](int i, int j) {
    return std::abs(dot(unit(target.primitive.row[i]), unit(target.primitive.row[j]))) < 1e-9;
  };
  target.is_half_turn_enough = is_square(0, 1) && is_square(0, 2);
  target.is_one_sign_enough = is_square(1, 2) && (is_square(0, 1) || is_square(0, 2));

  // A strain keeps the symmetry if the group's rotations leave it alone, as they do the mean of its images.
  std::fill_n(target.strains, 6, zero_matrix);
  int count = 0;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j <= i; ++j) {
      const Mat3 shear = outer(Mat3{}.row[i], Mat3{}.row[j]);
      Mat3 strain = zero_matrix;
      for (const Mat3& rotation : known.space_group.rotations()) {
        const Mat3 turn = inverse(axes) * transposed(rotation) * axes;
        strain = strain + turn * (shear + transposed(shear)) * transposed(turn);
      }
      for (int k = 0; k < count; ++k) strain = strain - dot(strain, target.strains[k]) * target.strains[k];
      if (dot(strain, strain) > 1e-9) target.strains[count++] = 1 / std::sqrt(dot(strain, strain)) * strain;
    }
  }
  return target;
}

ImageShape shape_of(const model::Detector& detector) {
  detector.validate();
  const ImageShape shape{detector.image_width(), detector.image_height()};
  if (shape.pixels() > max_pixels) throw InputError("the detector's image has more than 2^28 pixels");
  if (detector.panels_overlap_in_image()) throw InputError("two panels share pixels of the detector's image");
  return shape;
}

double widest_angle(const model::Detector& detector, const model::Beam& beam) {
  double min_cosine = 1;
  for (const model::Panel& panel : detector.panels) {
    for (const int x : {0, panel.width}) {
      for (const int y : {0, panel.height})
        min_cosine = std::min(min_cosine, dot(unit(panel.position(x, y)), beam.direction));
    }
  }
  return min_cosine > 0 ? std::acos(min_cosine) : pi;  // Behind the sample, a corner need not be the widest.
}

void check_reach(const model::UnitCell& cell, double q_max) {
  if (std::max({cell.a, cell.b, cell.c}) * q_max > 2000) {
    throw InputError("the cell's indices would pass 2000 on this detector; give a resolution limit, d_min");
  }
}

int count_radial_bins(std::span<const PanelGeometry> panels) {
  double furthest = 0;
  for (const PanelGeometry& panel : panels) {
    furthest = std::max(furthest, std::hypot(std::max(panel.beam_x, panel.width - panel.beam_x),
                                             std::max(panel.beam_y, panel.height - panel.beam_y)));
  }
  if (furthest > 16384) throw InputError("the radial correction needs every pixel within 16384 of the beam centre");
  return static_cast<int>(furthest) + 2;
}

double normal_quantile(double probability) {
  double low = 0, high = 10;
  while (high - low > 1e-9)
    (0.5 * std::erfc((low + high) / 2 / std::sqrt(2.0)) > probability ? low : high) = (low + high) / 2;
  return std::round(1000 * low) / 1000;
}

}  // namespace ewald::bragg
