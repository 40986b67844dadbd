#include "runtime/diffraction/parameters.hpp"

#include <array>

#include "runtime/diffraction/parameter_table.hpp"

namespace ewald::diffraction {
namespace {

using namespace input_bit;

// In the order of the enumeration.
constexpr std::array<ParameterTraits, 44> table{{
    {"misset_x", true, 1 << misset},
    {"misset_y", true, 2 << misset},
    {"misset_z", true, 4 << misset},
    {"cell_a", true, 1 << edges},
    {"cell_b", true, 2 << edges},
    {"cell_c", true, 4 << edges},
    {"cell_alpha", true, 1 << angles},
    {"cell_beta", true, 2 << angles},
    {"cell_gamma", true, 4 << angles},
    {"cell_ab", true, 3 << edges},
    {"cell_abc", true, 7 << edges},
    {"cell_angles", true, 7 << angles},
    {"ncells_a", true, 1 << ncells},
    {"ncells_b", true, 2 << ncells},
    {"ncells_c", true, 4 << ncells},
    {"ncells", true, 7 << ncells},
    {"ncells_d", true, 1 << ncells_def},
    {"ncells_e", true, 2 << ncells_def},
    {"ncells_f", true, 4 << ncells_def},
    {"mosaic_x", true, 1 << spread},
    {"mosaic_y", true, 2 << spread},
    {"mosaic_z", true, 4 << spread},
    {"mosaic", true, 7 << spread},
    {"panel_x", false, 0, Motion::panel_shift, 0},
    {"panel_y", false, 0, Motion::panel_shift, 1},
    {"panel_z", false, 0, Motion::panel_shift, 2},
    {"panel_rot_normal", false, 0, Motion::panel_rotation, 0},
    {"panel_rot_fast", false, 0, Motion::panel_rotation, 1},
    {"panel_rot_slow", false, 0, Motion::panel_rotation, 2},
    {"wavelength_offset", false, 1 << wavelength},
    {"wavelength_scale", false, 2 << wavelength},
    {"amplitude", true, 0, Motion::amplitude},
    {"intensity", true, 0, Motion::intensity},
    {"anomalous_1", false, 0, Motion::anomalous, 0},
    {"anomalous_2", false, 0, Motion::anomalous, 1},
    {"diffuse_gamma_1", false, 1 << gamma},
    {"diffuse_gamma_2", false, 2 << gamma},
    {"diffuse_gamma_3", false, 4 << gamma},
    {"diffuse_sigma_1", false, 1 << sigma},
    {"diffuse_sigma_2", false, 2 << sigma},
    {"diffuse_sigma_3", false, 4 << sigma},
    {"divergence_1", false, 1 << divergence},
    {"divergence_2", false, 2 << divergence},
    {"divergence", false, 3 << divergence},
}};
static_assert(table.size() == static_cast<std::size_t>(Parameter::divergence) + 1);

}  // namespace

const ParameterTraits& traits_of(Parameter parameter) { return table.at(static_cast<std::size_t>(parameter)); }

std::vector<Parameter> all_parameters() {
  std::vector<Parameter> all(table.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Parameter>(i);
  return all;
}

std::string_view name_of(Parameter parameter) { return traits_of(parameter).name; }

std::optional<Parameter> parameter_named(std::string_view name) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i].name == name) return static_cast<Parameter>(i);
  }
  return std::nullopt;
}

bool has_curvature(Parameter parameter) { return traits_of(parameter).has_curvature; }

bool is_per_panel(Parameter parameter) {
  const Motion motion = traits_of(parameter).motion;
  return motion == Motion::panel_shift || motion == Motion::panel_rotation;
}

}  // namespace ewald::diffraction
