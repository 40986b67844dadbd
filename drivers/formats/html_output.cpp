#include "drivers/formats/html_output.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>

namespace ewald::formats {
namespace {

using bragg::ShellStatistics;
using report::Axis;
using report::Curve;

std::string rounded_to(double value, int digits) {
  return std::isfinite(value) ? fmt::format("{:.{}f}", value, digits) : "-";
}

class HtmlOutput final : public FrameOutput {
 public:
  explicit HtmlOutput(const OutputFile& file) : file_(file) {}

  void add(const FrameName& name, const bragg::FrameResult& result) override {
    ++frames_;
    hits_ += result.is_hit() ? 1 : 0;
    indexed_ += result.crystals.empty() ? 0 : 1;
    for (std::size_t i = 0; i < result.reflections.size(); ++i) {
      const double ratio = result.measurements[i].i_prf / result.measurements[i].sigma_prf;
      if (!std::isfinite(ratio)) continue;
      auto& [sum, count] = signal_[std::floor(1 / (result.reflections[i].d * result.reflections[i].d) / shell_width)];
      sum += ratio;
      ++count;
    }
    if (const std::pair merit{!result.crystals.empty(), result.spots.size()}; merit > best_) {
      best_ = merit;
      shown_ = {fmt::format("Frame {}", name.number),
                Axis{"x (mm)"},
                Axis{"y (mm)"},
                {points_of("Predictions", result.reflections, *result.detector),
                 points_of("Spots", result.spots, *result.detector)}};
    }
  }

  void close() override {
    report::Page page("Integration");
    page.add(report::table(
        {{"Frames", "Hits", "Indexed"}, {std::to_string(frames_), std::to_string(hits_), std::to_string(indexed_)}}));
    if (!shown_.curves.empty()) page.add(report::xy_chart(shown_));
    Curve signal;
    for (const auto& [shell, sums] : signal_) {
      signal.x.push_back((shell + 0.5) * shell_width);
      signal.y.push_back(sums.first / sums.second);
    }
    if (!signal_.empty())
      page.add(report::xy_chart({"Single observations", resolution_axis(), Axis{"Mean I/σ"}, {signal}}));
    file_.write([&](std::ostream& out) { page.write(out); });
  }

 private:
  static constexpr double shell_width = 0.02;  // Å⁻²

  static Curve points_of(const char* name, const auto& list, const model::Detector& detector) {
    Curve curve{.name = name, .style = Curve::Style::points};
    for (const auto& one : list) {
      const Vec3 position = detector.panels[one.panel].position(one.x, one.y);
      curve.x.push_back(position.x);
      curve.y.push_back(position.y);
    }
    return curve;
  }

  const OutputFile& file_;
  std::size_t frames_ = 0, hits_ = 0, indexed_ = 0;
  std::map<double, std::pair<double, double>> signal_;
  std::pair<bool, std::size_t> best_{false, 0};
  report::Chart shown_;
};

}  // namespace

report::Axis resolution_axis() {
  return {.label = "Resolution (Å)", .format = [](double x) { return x > 0 ? rounded_to(1 / std::sqrt(x), 2) : "∞"; }};
}

double middle_of(const ShellStatistics& shell) { return (std::pow(shell.d_max, -2) + std::pow(shell.d_min, -2)) / 2; }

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

void write_merging_report(std::ostream& out, std::span<const ShellStatistics> shells) {
  report::Page page("Merging");
  add_merging_statistics(page, shells);
  page.write(out);
}

std::unique_ptr<FrameOutput> open_html(const OutputFile& file) { return std::make_unique<HtmlOutput>(file); }

}  // namespace ewald::formats
