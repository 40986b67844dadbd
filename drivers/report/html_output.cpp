#include "drivers/report/html_output.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "drivers/report/text.hpp"

namespace ewald::io {
namespace {

using bragg::ShellStatistics;
using report::Axis;
using report::Curve;
using report::rounded_to;

/// The mean I/σ in bins of one width.
class BinnedIOverSigma {
 public:
  explicit BinnedIOverSigma(double width) : width_(width) {}

  void add(double place, double intensity, double sigma) {
    if (!std::isfinite(intensity / sigma)) return;
    auto& [sum, count] = bins_[std::floor(place / width_)];
    sum += intensity / sigma;
    ++count;
  }

  Curve curve(std::string name = "") const {
    Curve made{std::move(name)};
    for (const auto& [bin, sums] : bins_) {
      made.x.push_back((bin + 0.5) * width_);
      made.y.push_back(sums.first / sums.second);
    }
    return made;
  }

 private:
  double width_;
  std::map<double, std::pair<double, double>> bins_;
};

constexpr double shell_width = 0.02;  // Å⁻²
constexpr double min_charted_partiality = 0.5;

void add_signal_by_resolution(report::Page& page, const BinnedIOverSigma& signal) {
  if (const Curve curve = signal.curve(); !curve.x.empty())
    page.add(report::xy_chart({"Single observations", resolution_axis(), Axis{"Mean I/σ"}, {curve}}));
}

Curve points_of(const char* name, const auto& list, const model::Detector& detector) {
  Curve curve{.name = name, .style = Curve::Style::points};
  for (const auto& one : list) {
    const Vec3 position = detector.panels[one.panel].position(one.x, one.y);
    curve.x.push_back(position.x);
    curve.y.push_back(position.y);
  }
  return curve;
}

report::Chart frame_chart(std::int64_t number, const auto& predictions, const bragg::FrameResult& result) {
  return {
      fmt::format("Frame {}", number),
      Axis{"x (mm)"},
      Axis{"y (mm)"},
      {points_of("Predictions", predictions, *result.detector), points_of("Spots", result.spots, *result.detector)}};
}

class HtmlOutput final : public FrameOutput {
 public:
  HtmlOutput(const OutputFile& file, const model::Verdict& verdict) : file_(file), verdict_(verdict) {}

  void add(const FrameName& name, const bragg::FrameResult& result) override {
    ++frames_;
    hits_ += result.is_hit() ? 1 : 0;
    indexed_ += result.crystals.empty() ? 0 : 1;
    for (std::size_t i = 0; i < result.reflections.size(); ++i) {
      const double d = result.reflections[i].d;
      signal_.add(1 / (d * d), result.measurements[i].i_prf, result.measurements[i].sigma_prf);
    }
    if (const std::pair merit{!result.crystals.empty(), result.spots.size()}; merit > best_) {
      best_ = merit;
      shown_ = frame_chart(name.number, result.reflections, result);
    }
  }

  void close() override {
    report::Page page("Integration");
    add_verdict(page, verdict_);
    page.add(report::table(
        {{"Frames", "Hits", "Indexed"}, {std::to_string(frames_), std::to_string(hits_), std::to_string(indexed_)}}));
    if (!shown_.curves.empty()) page.add(report::xy_chart(shown_));
    add_signal_by_resolution(page, signal_);
    file_.write([&](std::ostream& out) { page.write(out); });
  }

 private:
  const OutputFile& file_;
  const model::Verdict& verdict_;
  std::size_t frames_ = 0, hits_ = 0, indexed_ = 0;
  BinnedIOverSigma signal_{shell_width};
  std::pair<bool, std::size_t> best_{false, 0};
  report::Chart shown_;
};

}  // namespace

report::Axis resolution_axis() {
  return {.label = "Resolution (Å)", .format = [](double x) { return x > 0 ? rounded_to(1 / std::sqrt(x), 2) : "∞"; }};
}

double middle_of(const ShellStatistics& shell) { return (std::pow(shell.d_max, -2) + std::pow(shell.d_min, -2)) / 2; }

void add_verdict(report::Page& page, const model::Verdict& verdict) {
  page.heading(fmt::format("Verdict: {}", name_of(verdict.grade())));
  if (verdict.findings.empty()) return;
  report::Table rows{{"Grade", "Reason"}};
  for (const auto& [grade, reason] : verdict.findings) rows.push_back({std::string(name_of(grade)), reason});
  page.add(report::table(rows));
}

void add_merging_statistics(report::Page& page, std::span<const ShellStatistics> shells) {
  const auto curve = [&](const char* name, double ShellStatistics::*figure) {
    Curve made{name};
    for (const ShellStatistics& shell : shells.first(shells.size() - 1)) {
      made.x.push_back(middle_of(shell));
      made.y.push_back(shell.*figure);
    }
    return made;
  };
  page.heading("Statistics against resolution");
  page.add(report::xy_chart({"Agreement of halves",
                             resolution_axis(),
                             Axis{.label = "", .from_zero = true},
                             {curve("CC½", &ShellStatistics::cc_half), curve("R split", &ShellStatistics::r_split),
                              curve("Completeness", &ShellStatistics::completeness)}}));
  page.add(report::xy_chart({"Merged signal",
                             resolution_axis(),
                             Axis{.label = "Mean I/σ", .from_zero = true},
                             {curve("", &ShellStatistics::i_over_sigma)}}));
  report::Table rows{{"Shell (Å)", "Observations", "Unique", "Completeness", "I/σ", "R split", "CC½"}};
  for (const ShellStatistics& s : shells) {
    rows.push_back({&s == &shells.back() ? "All" : fmt::format("{:.2f} to {:.2f}", s.d_max, s.d_min),
                    std::to_string(s.observations), std::to_string(s.unique), rounded_to(s.completeness, 3),
                    rounded_to(s.i_over_sigma, 1), rounded_to(s.r_split, 3), rounded_to(s.cc_half, 3)});
  }
  page.add(report::table(rows));
}

void write_sweep_report(std::ostream& out, std::span<const bragg::SweepResult> sweeps, const SweepFrame& shown,
                        const model::Verdict& verdict) {
  report::Table rows{{"Sweep", "Frames", "Step (°)", "3D spots", "Misfit (pixels)", "Mosaicity (°)", "Reflections"}};
  BinnedIOverSigma by_resolution(shell_width);
  report::Chart along{"Along the sweep", Axis{"Angle (°)"}, Axis{.label = "Mean I/σ", .from_zero = true}};
  for (const bragg::SweepResult& result : sweeps) {
    const model::Sweep& sweep = result.experiment.sweep;
    const std::vector<std::uint32_t> measured = listed_passages(result);
    BinnedIOverSigma by_angle(std::abs(sweep.step) * std::ceil(sweep.frames / 60.0));
    for (const std::uint32_t i : measured) {
      const bragg::SweepPassage& passage = result.passages[i];
      const bragg::Combined& own = result.combined[i];
      if (own.partiality < min_charted_partiality) continue;
      by_resolution.add(1 / (passage.d * passage.d), own.i_prf, own.sigma_prf);
      by_angle.add(sweep.angle_at(passage.z), own.i_prf, own.sigma_prf);
    }
    if (!measured.empty()) along.curves.push_back(by_angle.curve(fmt::format("Sweep {}", rows.size())));
    rows.push_back({std::to_string(rows.size()), std::to_string(sweep.frames), fmt::format("{:.4g}", sweep.step),
                    std::to_string(result.chains), rounded_to(result.fit ? result.fit->rms_distance : NAN, 2),
                    rounded_to(result.experiment.crystal ? result.experiment.profile.mosaicity : NAN, 4),
                    std::to_string(measured.size())});
  }
  report::Page page("Integration");
  add_verdict(page, verdict);
  page.add(report::table(rows));
  if (!shown.result.spots.empty())
    page.add(report::xy_chart(frame_chart(shown.number, predictions_on(sweeps[0], shown.number), shown.result)));
  add_signal_by_resolution(page, by_resolution);
  if (!along.curves.empty()) page.add(report::xy_chart(along));
  page.write(out);
}

std::unique_ptr<FrameOutput> open_html(const OutputFile& file, const model::Verdict& verdict) {
  return std::make_unique<HtmlOutput>(file, verdict);
}

}  // namespace ewald::io
