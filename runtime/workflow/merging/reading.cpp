// What files leave to be computed: DIALS's corrections and partialities from its experiments, and a table's cell.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/workflow/merging/steps.hpp"

namespace ewald::workflow {
namespace {

/// The rows of one entry of the table.
struct Rows {
  std::size_t first, end;
};

/// Each reflection's ray comes from its indices, and in a sweep from its angle. Lorentz factor: Kabsch, Acta Cryst.
/// D66, 133 (2010).
template <class Real>
void compute_corrections(const model::Experiment& experiment, std::span<const bragg::PanelGeometry> panels,
                         const model::ReflectionTable& table, Rows rows, const Array<Real>& rlp) {
  const bragg::BeamGeometry beam = bragg::to_geometry(experiment.beam);
  const Mat3 reciprocal = experiment.sweep.mount * experiment.crystal->reciprocal();
  for (std::size_t i = rows.first; i < rows.end; ++i) {
    const Vec3 q = reciprocal * table.hkl[i].vector();
    Vec3 ray{NAN, NAN, NAN};
    double inverse_lorentz = 1;
    if (experiment.is_sweep()) {
      ray = unit(experiment.beam.s0() + rotation(table.phi[i] * degree * experiment.sweep.axis) * q);
      inverse_lorentz = std::abs(dot(experiment.sweep.axis, cross(ray, beam.direction)));
    } else if (bragg::Passage passage{}; bragg::to_sphere(beam, q, passage)) {
      ray = passage.ray;
    }
    const auto panel = static_cast<std::size_t>(table.panel[i]);
    const double efficiency = panel < panels.size() ? bragg::quantum_efficiency(panels[panel], ray) : NAN;
    rlp[i] = static_cast<Real>(inverse_lorentz / (bragg::polarization(beam, ray) * efficiency));
  }
}

void compute_partialities(const model::Crystal& crystal, const model::ReflectionTable& table, Rows rows) {
  const bragg::Lattice lattice = bragg::to_lattice(crystal);
  const Mat3 reciprocal = crystal.reciprocal();
  for (std::size_t i = rows.first; i < rows.end; ++i) {
    const double width = lattice.sigma0 / length(reciprocal * table.hkl[i].vector()) + lattice.eta;
    table.partiality[i] = static_cast<float>(std::exp(-0.5 * std::pow(table.dpsi[i] / width, 2)));
  }
}

}  // namespace

io::Observations read_observations(Engine& engine, std::vector<io::ObservationInput> inputs) {
  for (const io::ObservationInput& input : inputs) {
    const auto has_crystal = [](const model::Experiment& own) { return own.crystal.has_value(); };
    if (input.lacks_corrections && !std::ranges::all_of(input.experiments, has_crystal)) {
      throw InputError(fmt::format(
          "{}: it has no column 'lp'; give an .expt file with its crystals, from which the polarisation and "
          "the other corrections follow",
          input.name));
    }
  }
  io::Observations all = io::read_observations(engine, inputs);
  const model::Detector* detector = nullptr;
  std::vector<bragg::PanelGeometry> panels;  // Of that.
  auto entry = all.table.crystals.cbegin();
  Rows rows{0, 0};
  for (std::size_t source = 0; source < inputs.size(); ++source) {
    const io::ObservationInput& input = inputs[source];
    if (input.read[io::ObservationInput::d])
      all.sources[source].fitted_cells = fit_cells(input, all.table.hkl.span().subspan(rows.end, input.size()));
    for (const auto end = entry + std::ssize(input.crystals); entry != end; ++entry) {
      const model::Experiment& experiment = all.experiments[entry->experiment];
      rows = {rows.end, rows.end + entry->count};
      if (input.lacks_partiality && experiment.crystal && experiment.crystal->mosaic)
        compute_partialities(*experiment.crystal, all.table, rows);
      if (!input.lacks_corrections) continue;
      if (detector != experiment.detector.get()) panels = bragg::to_geometry(*experiment.detector, experiment.beam);
      detector = experiment.detector.get();
      std::visit([&](const auto& rlp) { compute_corrections(experiment, panels, all.table, rows, rlp); },
                 all.table.rlp);
    }
  }
  if (std::ranges::any_of(inputs, [](const io::ObservationInput& input) { return !input.read_panel; }))
    all.table.panel = {};
  return all;
}

}  // namespace ewald::workflow
