#include "drivers/report/charts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "drivers/report/text.hpp"

namespace ewald::report {
namespace {

constexpr double width = 560;
constexpr double right = width - 28;
constexpr double room_for_x_axis = 42;

/// From values to pixels.
class Scale {
 public:
  Scale(const Axis& axis, const std::vector<double>& values, double from, double to)
      : axis_(axis), from_(from), to_(to) {
    std::vector<double> places;
    for (const double value : values) {
      if (shows(value)) places.push_back(place_of(value));
    }
    if (places.empty() || (axis.from_zero && !axis.logarithmic)) places.push_back(0);
    low_ = std::ranges::min(places);
    high_ = std::ranges::max(places);
    if (high_ - low_ <= 1e-9 * std::abs(high_)) high_ = low_ + std::max(0.1 * std::abs(low_), low_ == 0 ? 1.0 : 0.0);
    const double rough = std::max((high_ - low_) / 6, axis.logarithmic ? 1.0 : 1e-300);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    step_ = decade * (rough <= decade ? 1 : rough <= 2 * decade ? 2 : rough <= 5 * decade ? 5 : 10);
    low_ = std::floor(low_ / step_);
    high_ = std::ceil(high_ / step_);
  }

  bool shows(double value) const { return std::abs(value) < 1e300 && (!axis_.logarithmic || value > 0); }
  double operator()(double value) const {
    return from_ + (to_ - from_) * (place_of(value) / step_ - low_) / (high_ - low_);
  }
  double base() const { return axis_.logarithmic ? from_ : (*this)(0); }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (int i = 0; i <= high_ - low_; ++i) {
      const double place = (low_ + i) * step_;
      values.push_back(axis_.logarithmic ? std::pow(10, place) : place);
    }
    return values;
  }
  std::string text_of(double value) const {
    return html_text(axis_.format != nullptr ? axis_.format(value) : fmt::format("{:.6g}", value));
  }

 private:
  double place_of(double value) const { return axis_.logarithmic ? std::log10(value) : value; }

  Axis axis_;
  double from_, to_;
  double step_;
  double low_, high_;  // In steps.
};

std::string line(const char* kind, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line class="{}" x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", kind, x1, y1, x2, y2);
}

std::string text(const char* anchor, double x, double y, const std::string& markup) {
  return fmt::format(R"(<text text-anchor="{}" x="{:.1f}" y="{:.1f}">{}</text>)", anchor, x, y, markup);
}

std::string box(double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"/>)", std::min(x1, x2),
                     std::min(y1, y2), std::abs(x2 - x1), std::abs(y2 - y1));
}

std::string x_axis(const Axis& axis, const Scale& x, double left, double top, double bottom) {
  std::string svg = text("middle", (left + right) / 2, bottom + 36, html_text(axis.label));
  for (const double tick : x.ticks()) {
    svg += line("rule", x(tick), top, x(tick), bottom) + text("middle", x(tick), bottom + 17, x.text_of(tick));
  }
  return svg;
}

Html figure(const std::string& title, double bottom, const std::string& svg, const std::string& legend = {}) {
  return {fmt::format(R"(<figure><figcaption>{0}</figcaption><svg role="img" aria-label="{0}" viewBox="0 0 {1} {2}">)"
                      R"({3}</svg><div class="legend">{4}</div></figure>)",
                      html_text(title), width, bottom + room_for_x_axis, svg, legend)};
}

double spacing_of(const Curve& curve) { return curve.x.size() > 1 ? std::abs(curve.x[1] - curve.x[0]) : 1; }

std::string draw(const Curve& curve, const Scale& x, const Scale& y) {
  using enum Curve::Style;
  std::string path, marks;
  for (std::size_t i = 0; i < std::min(curve.x.size(), curve.y.size()); ++i) {
    if (!x.shows(curve.x[i]) || !y.shows(curve.y[i])) continue;
    const double across = x(curve.x[i]), up = y(curve.y[i]);
    if (curve.style == columns) {
      const double half = x(curve.x[i] + 0.45 * spacing_of(curve)) - across;
      marks += box(across - half, up, across + half, y.base());
    }
    if (curve.style == line || curve.style == line_and_points) path += fmt::format("{:.1f},{:.1f} ", across, up);
    if (curve.style == points || curve.style == line_and_points) {
      marks += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill-opacity="0.7"/>)", across, up);
    }
  }
  return fmt::format(R"(<polyline fill="none" stroke="currentColor" stroke-width="1.8" points="{}"/>{})", path, marks);
}

}  // namespace

std::string series_colour(std::size_t index) {
  constexpr std::size_t in_style_sheet = 10;
  constexpr double golden_angle = 137.508;  // Keeps any number of hues far apart.
  if (index < in_style_sheet) return fmt::format("var(--c{})", index);
  return fmt::format("hsl({:.1f},65%,{}%)", std::fmod(golden_angle * static_cast<double>(index), 360),
                     index % 2 == 0 ? 34 : 48);
}

Html bar_chart(const std::string& title, const Axis& axis, const std::vector<Bar>& bars) {
  constexpr double pitch = 22;
  std::vector<double> values;
  std::size_t letters = 0;
  for (const Bar& bar : bars) {
    values.insert(values.end(), {bar.value, bar.mark.value_or(0)});
    if (bar.interval) values.push_back(bar.interval->second);
    letters = std::max(letters, bar.label.size());
  }
  const double left = std::clamp(7.0 * static_cast<double>(letters) + 12, 30.0, width / 2);
  const double bottom = pitch * static_cast<double>(bars.size());
  const Scale x({.format = axis.format, .from_zero = true}, values, left, right);
  std::string svg = x_axis(axis, x, left, 0, bottom);
  double top = 0;
  for (const Bar& bar : bars) {
    svg += fmt::format("<g fill=\"{}\"><title>{}: {}</title>", series_colour(0), html_text(bar.label),
                       x.text_of(bar.value));
    svg += text("end", left - 8, top + 15, html_text(bar.label));
    if (x.shows(bar.value)) svg += box(x.base(), top + 4, x(bar.value), top + pitch - 4);
    if (bar.mark && x.shows(*bar.mark)) svg += line("mark", x(*bar.mark), top + 1, x(*bar.mark), top + pitch - 1);
    if (bar.interval && x.shows(bar.interval->second))
      svg += line("interval", x(bar.interval->first), top + pitch / 2, x(bar.interval->second), top + pitch / 2);
    svg += "</g>";
    top += pitch;
  }
  return figure(title, bottom, svg);
}

Html xy_chart(const Chart& chart) {
  constexpr double left = 84, top = 10, bottom = 300;
  std::vector<double> xs, ys;
  for (const Curve& curve : chart.curves) {
    const double half = curve.style == Curve::Style::columns ? spacing_of(curve) / 2 : 0;
    for (const double value : curve.x) xs.insert(xs.end(), {value - half, value + half});
    ys.insert(ys.end(), curve.y.begin(), curve.y.end());
    if (half > 0) ys.push_back(0);
  }
  if (chart.diagonal) {
    xs.insert(xs.end(), ys.begin(), ys.end());
    ys = xs;
  }
  const Scale x(chart.x, xs, left, right), y(chart.y, ys, bottom, top);
  std::string svg = x_axis(chart.x, x, left, top, bottom);
  for (const double tick : y.ticks()) {
    svg += line("rule", left, y(tick), right, y(tick)) + text("end", left - 6, y(tick) + 4, y.text_of(tick));
  }
  svg += "<g transform=\"rotate(-90)\">" + text("middle", -(top + bottom) / 2, 12, html_text(chart.y.label)) + "</g>";
  if (chart.diagonal) svg += line("guide", left, bottom, right, top);
  std::string legend;
  for (std::size_t i = 0; i < chart.curves.size(); ++i) {
    const std::string name = html_text(chart.curves[i].name);
    const std::string colour = series_colour(chart.curves[i].colour.value_or(i));
    svg += fmt::format(R"(<g fill="currentColor" style="color:{}"><title>{}</title>{}</g>)", colour, name,
                       draw(chart.curves[i], x, y));
    if (!name.empty()) legend += fmt::format(R"(<span><i style="background:{}"></i>{}</span>)", colour, name);
  }
  return figure(chart.title, bottom, svg, legend);
}

}  // namespace ewald::report
