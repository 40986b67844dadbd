#include "drivers/pipeline/report_file.hpp"

#include <fmt/core.h>

#include <cmath>

#include "drivers/pipeline/summary.hpp"
#include "drivers/report/html_output.hpp"
#include "drivers/report/timeline.hpp"

namespace ewald::pipeline {
namespace {

using report::Axis;
using report::Curve;

constexpr std::size_t max_points = 3000;

/// An even sample of the pairs.
Curve points_of(const Pairs& pairs, double factor = 1) {
  Curve curve{.style = Curve::Style::points};
  for (std::size_t i = 0; i < pairs.truth.size(); i += (pairs.truth.size() + max_points - 1) / max_points) {
    curve.x.push_back(pairs.truth[i]);
    curve.y.push_back(factor * pairs.found[i]);
  }
  return curve;
}

void add_figures(report::Page& page, const workflow::SimulatedExperiment& outcome) {
  report::Table rows{{"Figure", "Value"}};
  for (const Figure& figure : figures_of(outcome)) rows.push_back({figure.label, figure.text()});
  page.add(report::table(rows));
}

void add_comparison(report::Page& page, const workflow::SimulatedExperiment& outcome) {
  const Comparison& comparison = outcome.comparison;
  const double scale = 1 / comparison.intensities.found_over_truth();  // Merging leaves it open.
  page.heading("Against the truth");
  page.add(report::xy_chart({"Intensities",
                             Axis{"True F² (electrons²)", true},
                             Axis{"Merged, scaled", true},
                             {points_of(comparison.intensities, scale)},
                             true}));
  if (outcome.harvest.is_sweep) {
    page.add(report::xy_chart({"Volume in the beam on each frame",
                               Axis{"True (µm³)"},
                               Axis{"Recovered scale, scaled"},
                               {points_of(comparison.volume, 1 / comparison.volume.found_over_truth())},
                               true}));
  } else {
    page.add(report::xy_chart(
        {"Flux of each shot", Axis{"True, over its mean"}, Axis{"Recovered"}, {points_of(comparison.flux)}, true}));
  }
  if (outcome.settings.anomalous) {
    page.add(report::xy_chart({"Anomalous differences",
                               Axis{"True I(+) − I(−)"},
                               Axis{"Merged, scaled"},
                               {points_of(comparison.anomalous_differences, scale)},
                               true}));
  }
  Curve with_truth{"With the truth"}, of_halves{"CC½"};
  for (std::size_t i = 0; i < comparison.shells.size(); ++i) {
    with_truth.x.push_back(io::middle_of(outcome.shells[i]));
    with_truth.y.push_back(comparison.shells[i].intensities.correlation());
    of_halves.y.push_back(outcome.shells[i].cc_half);
  }
  of_halves.x = with_truth.x;
  page.add(report::xy_chart({"Correlation by shell", io::resolution_axis(), Axis{"CC"}, {with_truth, of_halves}}));
}

}  // namespace

void write_report(std::ostream& out, const cli::Run& run, const ExperimentFile& given,
                  const workflow::SimulatedExperiment& outcome, const FramePicture& frame) {
  const Known& known = outcome.harvest.known;
  const model::UnitCell& cell = known.cell;
  report::Page page(given.title.empty() ? "A simulated experiment" : given.title);
  page.paragraph(fmt::format(
      "{}: {} atoms in {}, cell {:.1f} {:.1f} {:.1f} Å, {:.1f} {:.1f} {:.1f}°, to {} Å. Every frame is simulated.",
      given.model.filename().string(), outcome.truth.structure.atoms.size(), known.space_group.name(), cell.a, cell.b,
      cell.c, cell.alpha, cell.beta, cell.gamma, known.d_min));
  io::add_verdict(page, outcome.verdict);
  page.add(report::picture(frame.png, frame.caption));
  add_figures(page, outcome);
  if (outcome.shells.empty()) {
    page.paragraph("Nothing was merged: " + outcome.why_unmerged);
  } else {
    add_comparison(page, outcome);
    io::add_merging_statistics(page, outcome.shells);
  }
  const cli::Report& timing = run.report();
  page.heading("Schedule");
  page.paragraph(fmt::format(
      "The run took {:.2f} s on {} CPU and {} GPU workers, under the policy {}. Its first {} tasks and copies:",
      timing.runs.back().seconds, timing.workers.cpu, timing.workers.cuda, timing.policy,
      timing.runs.back().statistics.trace.size()));
  const Statistics& recorded = timing.runs.back().statistics;
  page.add(report::timeline({{.name = "ewald-pipeline", .events = recorded.trace, .items = recorded.items}}));
  page.write(out);
}

}  // namespace ewald::pipeline
