// Charts as inline SVG. Values that are not finite, or not positive on a logarithmic axis, are left out.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "drivers/report/page.hpp"

namespace ewald::report {

/// A CSS colour. No two indices have the same.
std::string series_colour(std::size_t index);

struct Axis {
  std::string label;
  bool logarithmic = false;
  std::string (*format)(double) = nullptr;  // For the ticks, such as report::duration.
  bool from_zero = false;
};

struct Bar {
  std::string label;
  double value = 0;
  std::optional<double> mark{};                         // A stroke across the bar, for a bound or a reference.
  std::optional<std::pair<double, double>> interval{};  // An error bar.
};

/// Horizontal bars from zero. The axis's `logarithmic` is ignored.
Html bar_chart(const std::string& title, const Axis& axis, const std::vector<Bar>& bars);

struct Curve {
  enum class Style { line, points, line_and_points, columns };  // Columns at evenly spaced x make a histogram.
  std::string name;                                             // For the legend, unless it is empty.
  std::vector<double> x, y;
  Style style = Style::line_and_points;
  std::optional<std::size_t> colour{};  // For series_colour; by default its place among the curves.
};

struct Chart {
  std::string title;
  Axis x, y;
  std::vector<Curve> curves;
  bool diagonal = false;  // Gives both axes one range, and draws y = x.
};

Html xy_chart(const Chart& chart);

}  // namespace ewald::report
