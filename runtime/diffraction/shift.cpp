#include <fmt/core.h>

#include "runtime/diffraction/backward.hpp"
#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/parameter_table.hpp"

namespace ewald::diffraction {
namespace {

void shift_panels(Detector& detector, const ParameterTraits& traits, std::span<const double> steps) {
  for (std::size_t i = 0; i < detector.panels.size(); ++i) {
    Panel& panel = detector.panels[i];
    Vec3& value = traits.motion == Motion::panel_shift ? panel.shift_mm : panel.rotation_deg;
    value = value + steps[steps.size() == 1 ? 0 : i] * Mat3{}.row[traits.axis];
  }
}

void shift_dispersion(Beam& beam, const ParameterTraits& traits, double step) {
  for (Source& source : beam.sources) {
    const std::optional<std::complex<double>>& direction = source.anomalous_directions.at(traits.axis);
    if (!source.anomalous || !direction) {
      refuse(std::string(traits.name), "it needs fp, fdp and its dfp and dfdp columns in the spectrum");
    }
    *source.anomalous += step * *direction;
  }
}

void shift_inputs(Shot& shot, const ParameterTraits& traits, double step) {
  const auto add = [&](Vec3& value, int bit) {
    value = value + step * Vec3{traits.rate(bit), traits.rate(bit + 1), traits.rate(bit + 2)};
  };
  add(shot.crystal.misset_deg, input_bit::misset);
  for (int i = 0; i < 3; ++i) {
    shot.crystal.unit_cell[i] += step * traits.rate(input_bit::edges + i);
    shot.crystal.unit_cell[3 + i] += step * traits.rate(input_bit::angles + i);
  }
  add(shot.crystal.ncells, input_bit::ncells);
  add(shot.crystal.ncells_def, input_bit::ncells_def);
  shot.beam.wavelength_offset += step * traits.rate(input_bit::wavelength);
  shot.beam.wavelength_scale += step * traits.rate(input_bit::wavelength + 1);
  for (int i = 0; i < 2; ++i) shot.beam.divergence_mrad[i] += step * traits.rate(input_bit::divergence + i);
  if (traits.moves_any(input_bit::spread)) {
    if (!shot.mosaic) refuse(std::string(traits.name), "it needs [mosaic]");
    add(shot.mosaic->spread_deg, input_bit::spread);
  }
  if (traits.moves_any(input_bit::gamma) || traits.moves_any(input_bit::sigma)) {
    if (!shot.diffuse) refuse(std::string(traits.name), "it needs [diffuse]");
    add(shot.diffuse->gamma, input_bit::gamma);
    add(shot.diffuse->sigma, input_bit::sigma);
  }
}

}  // namespace

void shift(Shot& shot, Parameter parameter, std::span<const double> steps) {
  const ParameterTraits& traits = traits_of(parameter);
  const std::string name(traits.name);
  const std::size_t count = is_per_panel(parameter) ? shot.detector.panels.size() : 1;
  if (steps.size() != 1 && steps.size() != count) {
    refuse(name, fmt::format("it has {} steps, but takes {}", steps.size(), count));
  }
  for (const double step : steps) check(name, step);
  switch (traits.motion) {
    case Motion::none: return shift_inputs(shot, traits, steps[0]);
    case Motion::panel_shift:
    case Motion::panel_rotation: return shift_panels(shot.detector, traits, steps);
    case Motion::anomalous: return shift_dispersion(shot.beam, traits, steps[0]);
    case Motion::amplitude:
    case Motion::intensity: refuse(name, "it is no input; change the values of the reflections");
  }
}

}  // namespace ewald::diffraction
