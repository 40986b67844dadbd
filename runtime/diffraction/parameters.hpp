#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace ewald::diffraction {

/// What a derivative is taken with respect to, per unit of that input as it is given (degree, mrad, mm, Å or cell).
enum class Parameter : std::uint8_t {
  // clang-format off
  misset_x, misset_y, misset_z,
  cell_a, cell_b, cell_c, cell_alpha, cell_beta, cell_gamma, cell_ab, cell_abc, cell_angles,
  ncells_a, ncells_b, ncells_c, ncells, ncells_d, ncells_e, ncells_f,
  mosaic_x, mosaic_y, mosaic_z, mosaic,
  panel_x, panel_y, panel_z, panel_rot_normal, panel_rot_fast, panel_rot_slow,
  wavelength_offset, wavelength_scale,
  amplitude, intensity, anomalous_1, anomalous_2,
  diffuse_gamma_1, diffuse_gamma_2, diffuse_gamma_3, diffuse_sigma_1, diffuse_sigma_2, diffuse_sigma_3,
  divergence_1, divergence_2, divergence,
  // clang-format on
};

std::vector<Parameter> all_parameters();
std::string_view name_of(Parameter parameter);
std::optional<Parameter> parameter_named(std::string_view name);
bool has_curvature(Parameter parameter);
/// Whether it moves each pixel's own panel, so that the likelihood has one derivative for each panel.
bool is_per_panel(Parameter parameter);

}  // namespace ewald::diffraction
