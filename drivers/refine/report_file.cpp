#include "drivers/refine/report_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "drivers/refine/shoebox_picture.hpp"
#include "drivers/report/charts.hpp"

namespace ewald::refine {
namespace {

using report::Curve;

constexpr std::size_t max_points = 3000, max_listed = 200;

std::size_t stride_for(std::size_t points) { return points / max_points + 1; }

void add_examples(report::Page& page, const Results& results) {
  if (results.outcome.examples.empty()) return;
  page.heading("Shoeboxes")
      .paragraph(
          "From the shot that agrees best with the reference to the worst, and from each one's strongest spot to weak "
          "ones. Top: observed. Middle: modelled, on the same square-root scale. Bottom: the residual, from blue at −5 "
          "standard deviations to red at 5. Yellow pixels are masked or a neighbour's.");
  for (const ExampleShot& example : results.outcome.examples) {
    std::vector<std::string> names;
    for (const ExampleBox& own : example.boxes) names.push_back(fmt::format("({})", fmt::join(own.hkl, " ")));
    const io::FrameName frame = results.shots.frame_name(example.shot);
    page.add(report::picture(
        io::encode_png(draw_shoeboxes(example)),
        fmt::format("{}, frame {}: {}", frame.image.file.filename().string(), frame.number, fmt::join(names, " "))));
  }
}

void add_unconverged(report::Page& page, const Results& results) {
  report::Table rows{{"Shot", "Why"}};
  std::size_t count = 0;
  for (std::size_t shot = 0; shot < results.shots.size(); ++shot) {
    const Verdict verdict = results.outcome.fits[shot].verdict;
    if (verdict != Verdict::converged && ++count <= max_listed)
      rows.push_back({results.shots.describe(shot), std::string(explanation_of(verdict))});
  }
  if (count == 0) return;
  page.heading("Shots that did not converge or fit").add(report::table(rows));
  if (count > max_listed) page.paragraph(fmt::format("There are {} more; --csv lists all.", count - max_listed));
}

void add_shots(report::Page& page, const Results& results) {
  const auto plot = [&](const char* title, report::Axis x, report::Axis y, bool diagonal, const auto& point_of) {
    Curve curve{.style = Curve::Style::points};
    for (std::size_t shot = 0; shot < results.shots.size(); shot += stride_for(results.shots.size())) {
      const ShotFit& fit = results.outcome.fits[shot];
      if (!fit.has_model()) continue;
      const std::pair<double, double> point = point_of(fit);
      curve.x.push_back(point.first);
      curve.y.push_back(point.second);
    }
    if (!curve.x.empty()) page.add(report::xy_chart({title, std::move(x), std::move(y), {curve}, diagonal}));
  };
  page.heading("Shots");
  plot("Cell", {"a (Å)"}, {"c (Å)"}, false, [](const ShotFit& fit) {
    return std::pair{length(fit.crystal.axes.row[0]), length(fit.crystal.axes.row[2])};
  });
  plot("Peak shape", {"Domain size (Å)"}, {"Mosaic spread (°)"}, false, [](const ShotFit& fit) {
    return std::pair{fit.crystal.domain_size, fit.crystal.mosaic_spread_deg};
  });
  plot("Turn from the start", {"Scale", true}, {.label = "Turn (°)", .from_zero = true}, false, [](const ShotFit& fit) {
    return std::pair{fit.crystal.scale, fit.crystal.turn_deg};
  });
  plot("Fit", {"Reduced χ²", true}, {.label = "Misfit of the strongest spots", .from_zero = true}, false,
       [](const ShotFit& fit) {
         return std::pair{fit.chi2, fit.misfit};
       });
  if (!results.settings.assesses) return;
  plot("Distance between observed and modelled centroids", {"Before (pixels)"}, {"After (pixels)"}, true,
       [](const ShotFit& fit) {
         return std::pair{fit.before.centroid_distance, fit.after.centroid_distance};
       });
}

void add_descent(report::Page& page, const std::vector<double>& targets) {
  if (targets.empty()) return;
  const double least = std::ranges::min(targets);
  Curve curve;
  for (const double target : targets) {
    curve.x.push_back(static_cast<double>(curve.x.size() + 1));
    curve.y.push_back(target - least);
  }
  page.add(report::xy_chart({"The fit over all shots", {"Round"}, {"Target above its least", true}, {curve}}));
}

void add_intensities(report::Page& page, const Results& results) {
  if (results.intensities.empty()) return;
  Curve against{.style = Curve::Style::points}, signal = against;
  for (std::size_t i = 0; i < results.intensities.size(); i += stride_for(results.intensities.size())) {
    const RefinedIntensity& own = results.intensities[i];
    const Reference::Row& row = results.reference.rows()[own.row];
    against.x.push_back(row.is_known ? row.intensity : NAN);
    against.y.push_back(own.intensity);
    signal.x.push_back(1 / row.d);
    signal.y.push_back(own.intensity / own.sigma);
  }
  page.heading("Intensities")
      .add(report::xy_chart({"Refined against the reference", {"Reference", true}, {"Refined", true}, {against}, true}))
      .add(report::xy_chart({"Signal", {"1/d (1/Å)"}, {"I/σ", true}, {signal}}));
  if (results.shells.empty()) return;
  page.paragraph("One shot's estimate of an intensity I, with the Hessian H, has the variance a² / H + (b I)².")
      .add(report::table(table_of_errors(results)));
}

}  // namespace

report::Table table_of_moves(const Results& results) {
  report::Table rows{{"Group", "Along fast (mm)", "Along slow (mm)", "Away (mm)", "About fast (°)", "About slow (°)",
                      "About normal (°)"}};
  for (const GroupMove& move : results.moves) {
    report::Cells cells{std::to_string(rows.size() - 1)};
    for (int i = 0; i < 6; ++i) cells.push_back(fmt::format("{:.4f}", i < 3 ? move.shift_mm[i] : move.turn_deg[i - 3]));
    rows.push_back(std::move(cells));
  }
  return rows;
}

report::Table table_of_errors(const Results& results) {
  report::Table rows{{"From (Å)", "To (Å)", "a", "b"}};
  for (const ErrorShell& shell : results.shells) {
    rows.push_back({fmt::format("{:.2f}", shell.d_max), fmt::format("{:.2f}", shell.d_min),
                    fmt::format("{:.3f}", shell.a), fmt::format("{:.4f}", shell.b)});
  }
  return rows;
}

void write_report(std::ostream& out, const std::string& command, const Results& results) {
  report::Page page("ewald-refine " + command);
  report::Table figures{{"Figure", "Value"}};
  for (const Figure& figure : figures_of(results)) figures.push_back({figure.label, format_figure(figure.value)});
  page.add(report::table(figures));
  add_examples(page, results);
  if (!results.moves.empty()) page.heading("Panels").add(report::table(table_of_moves(results)));
  add_intensities(page, results);
  add_shots(page, results);
  add_descent(page, results.outcome.targets);
  add_unconverged(page, results);
  page.write(out);
}

}  // namespace ewald::refine
