#include "drivers/process/report_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "drivers/report/frame_view.hpp"
#include "drivers/report/html_output.hpp"
#include "drivers/report/text.hpp"

namespace ewald::process {
namespace {

using bragg::ShellStatistics;
using report::Curve;
using report::rounded_to;

std::string text_of(const model::UnitCell& cell) {
  return fmt::format("{:.2f} {:.2f} {:.2f} {:.2f} {:.2f} {:.2f}", cell.a, cell.b, cell.c, cell.alpha, cell.beta,
                     cell.gamma);
}

void add_lattices(report::Page& page, const workflow::LatticeFinding& lattice) {
  if (lattice.candidates.empty()) return;
  report::Table rows{{"Lattice", "Obliquity (°)", "R.m.s. (pixels)", "Cell", "Fits"}};
  for (const auto& [own, cell, rms_distance, fits] : lattice.candidates)
    rows.push_back(
        {own.symbol, rounded_to(own.obliquity, 2), rounded_to(rms_distance, 2), text_of(cell), fits ? "yes" : "no"});
  page.heading("Lattice").add(report::table(rows));
}

void add_symmetry(report::Page& page, const bragg::LaueChoice& laue) {
  report::Table rows{{"Rotation", "Order", "Correlation", "Error", "In the group"}};
  for (const auto& [name, order, agreement, is_in_group] : laue.rotations) {
    rows.push_back({name, std::to_string(order), rounded_to(agreement.correlation, 2), rounded_to(agreement.error, 2),
                    is_in_group ? "yes" : "no"});
  }
  if (rows.size() > 1) page.heading("Symmetry").add(report::table(rows));
}

/// How many values share a point, so that a chart of a million crystals stays small.
std::size_t run_for(std::size_t values) {
  constexpr std::size_t max_points = 600;
  return values / max_points + 1;
}

/// The means of runs of values.
Curve thinned(std::span<const double> values, std::size_t run) {
  Curve curve{.style = Curve::Style::points};
  for (std::size_t first = 0; first < values.size(); first += run) {
    double sum = 0, count = 0;
    for (const double value : values.subspan(first, std::min(run, values.size() - first))) {
      if (std::isnan(value)) continue;
      sum += value;
      ++count;
    }
    curve.x.push_back(static_cast<double>(first + 1));
    curve.y.push_back(sum / count);
  }
  return curve;
}

/// In degrees: a sweep's standard deviation, or DIALS's half mosaicity of a still.
double mosaicity_of(const model::Experiment& experiment) {
  if (experiment.is_sweep()) return experiment.profile.mosaicity;
  return experiment.crystal && experiment.crystal->mosaic ? experiment.crystal->mosaic->half_mosaicity_deg() : NAN;
}

void add_scales(report::Page& page, const workflow::Merged& merged, const io::MergedSet& set) {
  std::vector<double> scales, b_factors, mosaicities;
  for (const model::ReflectionTable::Crystal& own : set.table.crystals)
    mosaicities.push_back(mosaicity_of(merged.experiments[own.experiment]));
  for (const bragg::CrystalScale& own : set.result.scales) {
    const bool is_merged = own.standing == bragg::Standing::merged;
    scales.push_back(is_merged ? std::exp(own.log_scale) : NAN);
    b_factors.push_back(is_merged ? own.b_factor : NAN);
  }
  const std::size_t run = run_for(scales.size());
  Curve r_meas = thinned(scales, run);
  r_meas.y = bragg::r_meas_by_frame(set.result, merged.settings.space_group, run);
  const bool are_stills = set.table.phi.empty();
  const report::Axis along{are_stills ? "Crystal" : "Frame"}, plain{.from_zero = true};
  page.heading(are_stills ? "By crystal" : "By frame");
  page.add(report::xy_chart({"Scale", along, plain, {thinned(scales, run)}}));
  page.add(report::xy_chart({"Relative B factor", along, report::Axis{"Å²"}, {thinned(b_factors, run)}}));
  page.add(report::xy_chart({"R meas", along, plain, {r_meas}}));
  page.add(report::xy_chart({are_stills ? "Half mosaicity" : "Mosaicity (σ, one for each sweep)",
                             along,
                             report::Axis{.label = "°", .from_zero = true},
                             {thinned(mosaicities, run)}}));
}

void add_hit_rate(report::Page& page, std::span<const workflow::StillOutcome> stills) {
  using enum workflow::StillOutcome;
  constexpr std::size_t min_run = 10, max_points = 100;
  if (stills.size() < 2 * min_run) return;
  std::vector<Curve> curves;
  for (const auto& [name, lowest] : {std::pair{"hits", hit}, {"indexed", indexed}}) {
    std::vector<double> percent;
    for (const workflow::StillOutcome outcome : stills) percent.push_back(outcome >= lowest ? 100 : 0);
    Curve& curve = curves.emplace_back(thinned(percent, std::max(min_run, stills.size() / max_points)));
    curve.name = name;
    curve.style = Curve::Style::line;
  }
  page.heading("Hit rate");
  page.add(report::xy_chart(
      {"Share of the frames", report::Axis{"Frame"}, report::Axis{.label = "%", .from_zero = true}, curves}));
}

void add_cell_histograms(report::Page& page, std::span<const model::Experiment> crystals) {
  constexpr std::size_t bins = 30;
  if (crystals.size() < bins) return;
  page.heading("Cells");
  for (const int axis : {0, 1, 2}) {
    std::vector<double> lengths;
    for (const model::Experiment& each : crystals) {
      if (each.crystal) lengths.push_back(length(each.crystal->axes.row[axis]));
    }
    if (lengths.empty()) return;
    const auto [least, most] = std::ranges::minmax(lengths);
    const double width = std::max(most - least, 0.01) / (bins - 1);
    Curve histogram{.y = std::vector<double>(bins), .style = Curve::Style::columns};
    for (std::size_t bin = 0; bin < bins; ++bin) histogram.x.push_back(least + static_cast<double>(bin) * width);
    for (const double own : lengths) ++histogram.y[std::lrint((own - least) / width)];
    page.add(report::xy_chart({std::string(1, "abc"[axis]),
                               report::Axis{"Å"},
                               report::Axis{.label = "Crystals", .from_zero = true},
                               {histogram}}));
  }
}

}  // namespace

report::Table table_one(const workflow::Processed& processed) {
  const workflow::Merged& merged = processed.merged;
  const io::MergedSet& set = merged.sets[0];
  const ShellStatistics &all = set.shells.back(), &outer = set.shells[std::max<std::size_t>(set.shells.size(), 2) - 2];
  const workflow::FrameCounts& counts = processed.integrated.counts;
  const bool are_stills = processed.integrated.sweeps.empty();
  report::Table rows{{"", "Overall (outer shell)"},
                     {"Space group", merged.settings.space_group.name()},
                     {"Cell (Å, °)", text_of(merged.settings.cell)},
                     {"Wavelength (Å)", rounded_to(set.wavelength, 5)},
                     {"Frames", are_stills ? fmt::format("{}, with {} hits and {} crystals", counts.frames, counts.hits,
                                                         counts.crystals)
                                           : std::to_string(counts.frames)}};
  const auto add = [&](const char* name, const auto& text) {
    rows.push_back({name, fmt::format("{} ({})", text(all), text(outer))});
  };
  const auto figure = [](double ShellStatistics::*own, int digits, double factor = 1) {
    return [=](const ShellStatistics& shell) { return rounded_to(factor * (shell.*own), digits); };
  };
  add("Resolution (Å)", [](const ShellStatistics& s) { return fmt::format("{:.2f} to {:.2f}", s.d_max, s.d_min); });
  add("Observations", [](const ShellStatistics& s) { return s.observations; });
  add("Unique reflections, mates apart", [](const ShellStatistics& s) { return s.unique; });
  add("Multiplicity", [](const ShellStatistics& s) {
    return rounded_to(static_cast<double>(s.observations) / static_cast<double>(s.unique), 1);
  });
  add("Completeness (%)", figure(&ShellStatistics::completeness, 1, 100));
  add("Mean I/σ", figure(&ShellStatistics::i_over_sigma, 1));
  if (are_stills) add("R split", figure(&ShellStatistics::r_split, 3));
  if (!are_stills) add("R meas", figure(&ShellStatistics::r_meas, 3));
  if (!are_stills) add("R pim", figure(&ShellStatistics::r_pim, 3));
  add("CC½", figure(&ShellStatistics::cc_half, 3));
  const auto [cc_anom, isa, wilson_b, mean_l] = merged.intensity_statistics[0];
  rows.insert(rows.end(), {{"CC anomalous", rounded_to(cc_anom, 3)},
                           {"ISa", rounded_to(isa, 1)},
                           {"Wilson B (Å²)", rounded_to(wilson_b, 1)},
                           {"Mean |L| (0.375 if twinned)", rounded_to(mean_l, 3)}});
  return rows;
}

void write_report(std::ostream& out, const workflow::LatticeFinding& lattice, const workflow::Processed& processed) {
  const workflow::Merged& merged = processed.merged;
  report::Page page("Processing");
  io::add_verdict(page, merged.verdict);
  page.heading("Table 1").add(report::table(table_one(processed)));
  if (!processed.example.photons.empty())
    page.heading("A frame").paragraph(processed.example.name).add(report::frame_view(processed.example));
  for (const io::MergedSet& set : merged.sets) {
    if (merged.sets.size() > 1) page.heading(fmt::format("At {:.5f} Å", set.wavelength));
    io::add_merging_statistics(page, set.shells);
    add_scales(page, merged, set);
  }
  add_hit_rate(page, processed.stills);
  add_cell_histograms(page, merged.experiments);
  add_lattices(page, lattice);
  if (merged.symmetry) add_symmetry(page, merged.symmetry->laue);
  page.write(out);
}

}  // namespace ewald::process
