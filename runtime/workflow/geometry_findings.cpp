#include "runtime/workflow/geometry_findings.hpp"

#include <fmt/format.h>

#include <cmath>

#include "runtime/bragg/spots/chains.hpp"

namespace ewald::workflow {
namespace {

/// Every header is off by less.
constexpr double min_noted_shift_px = 2, min_noted_distance_change = 0.01, min_noted_cell_change = 0.005;
constexpr double min_explained_share = 0.4;  // Of a sweep's spots.

void note_move(const model::Experiment& header, const model::Experiment& refined, model::Verdict& verdict) {
  const auto [x, y, distance] = header_error(header, refined);
  if (std::hypot(x, y) >= min_noted_shift_px)
    verdict.note(fmt::format("The beam centre is corrected by {:+.1f}, {:+.1f} pixels", x, y));
  const double was = header.detector->panels[0].distance(), is = refined.detector->panels[0].distance();
  if (std::abs(distance) >= min_noted_distance_change)
    verdict.note(fmt::format("The distance is corrected from {:.2f} to {:.2f} mm", was, is));
}

std::string text_of(const model::UnitCell& cell) {
  return fmt::format("{:.2f},{:.2f},{:.2f},{:.2f},{:.2f},{:.2f}", cell.a, cell.b, cell.c, cell.alpha, cell.beta,
                     cell.gamma);
}

void note_cell(const model::UnitCell& given, const model::UnitCell& refined, model::Verdict& verdict) {
  verdict.note(
      fmt::format("The cell is refined from {} to {}, for the given wavelength", text_of(given), text_of(refined)));
}

}  // namespace

HeaderError header_error(const model::Experiment& header, const model::Experiment& refined) {
  constexpr double min_slant = 0.5;  // A panel that the beam grazes has no beam centre to speak of.
  const bragg::PanelGeometry before = bragg::to_geometry(*header.detector, header.beam)[0];
  const bragg::PanelGeometry after = bragg::to_geometry(*refined.detector, refined.beam)[0];
  const double distance = refined.detector->panels[0].distance() / header.detector->panels[0].distance() - 1;
  if (std::abs(dot(before.normal, header.beam.direction)) <= min_slant) return {.distance = distance};
  return {after.beam_x - before.beam_x, after.beam_y - before.beam_y, distance};
}

model::Verdict findings_of(const bragg::DetectorRefinement& refined, const bragg::FrameResult& hit,
                           const model::UnitCell& given) {
  model::Verdict verdict;
  note_move({hit.beam, hit.detector},
            {hit.beam, std::make_shared<const model::Detector>(refined.move.apply(*hit.detector))}, verdict);
  if (refined.cell) note_cell(given, *refined.cell, verdict);
  return verdict;
}

model::Verdict findings_of(const bragg::SweepResult& sweep, const model::Experiment& header,
                           const std::optional<bragg::KnownCell>& known) {
  model::Verdict verdict;
  if (!sweep.fit) return verdict;
  note_move(header, sweep.experiment, verdict);
  if (known && sweep.experiment.crystal) {
    const model::UnitCell given = known->cell, cell = sweep.experiment.crystal->cell();
    const auto differs = [](double was, double is) { return std::abs(is / was - 1) >= min_noted_cell_change; };
    if (differs(given.a, cell.a) || differs(given.b, cell.b) || differs(given.c, cell.c))
      note_cell(given, cell, verdict);
  }
  const Vec3 axis = sweep.experiment.sweep.axis;
  const std::string text = fmt::format("{:.3f},{:.3f},{:.3f}", axis.x, axis.y, axis.z);
  if (sweep.fit->is_axis_refined) verdict.note("The spots show the rotation axis to be " + text);
  if (const double step = sweep.experiment.sweep.step; step != header.sweep.step)
    verdict.note(fmt::format("The spots show a frame's width to be {:.4g}°, not {:g}°", step, header.sweep.step));
  if (sweep.fit->slips) verdict.note("The crystal slips, so its orientation is followed in short steps");
  for (const auto [first, last] : sweep.fit->unfit_frames)
    verdict.note(fmt::format("Frames {} to {} are left out, since it slips too fast there", first, last));
  if (const std::size_t others = sweep.fit->other_crystals.size(); others > 0) {
    verdict.note(fmt::format("Of {} lattices the first is integrated, without its {} reflections that another overlaps",
                             others + 1, sweep.overlapped));
  }
  // No further lattice is likely to explain more than the first.
  const auto lattices = static_cast<double>(sweep.fit->other_crystals.size() + 1);
  if (lattices * sweep.fit->kept < min_explained_share * sweep.fit->chains) {
    verdict.doubt(
        fmt::format("The integrated lattice explains only {} of {} spots", sweep.fit->kept, sweep.fit->chains));
  }
  if (sweep.fit->is_axis_assumed) {
    verdict.doubt(fmt::format(
        "The wedge is too thin to show its rotation axis, so {} is assumed; any other changes the Lorentz factors",
        text));
  }
  return verdict;
}

model::Verdict spacing_findings(const model::Crystal& crystal, const model::Beam& beam,
                                const model::Detector& detector) {
  constexpr double min_spacing = 2.9;  // Pixels. The smallest discs overlap below 3.
  model::Verdict verdict;
  if (const double spacing = bragg::spot_spacing(crystal, beam, detector); spacing < min_spacing)
    verdict.doubt(
        fmt::format("spots come as close as {:.1f} pixels, so neighbours add to each other's intensities", spacing));
  return verdict;
}

}  // namespace ewald::workflow
