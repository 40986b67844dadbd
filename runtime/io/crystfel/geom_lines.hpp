// The syntax of CrystFEL's geometry files. Every failure is an InputError that starts with the line.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "codelets/core/linear.hpp"

namespace ewald::io::geom {

struct Line {
  int number = 0;
  std::string_view name, value;  // The name is as typed, with its panel.

  [[noreturn]] void fail(std::string_view cause) const;
  /// Whether the value names an object of the frames' file.
  bool is_location() const { return value.starts_with('/'); }
  /// A finite number times the factor of its unit. The unit "" stands for none.
  double real(std::initializer_list<std::pair<std::string_view, double>> units = {{"", 1}}) const;
  double positive(std::initializer_list<std::pair<std::string_view, double>> units = {{"", 1}}) const;
  /// From 0 to 65535.
  int pixel() const;
  /// As in "-0.002x +0.999y".
  Vec3 direction() const;
};

/// A panel with the defaults that precede it, a bad region, or the lines that name neither.
struct Section {
  std::string name;
  int first_line = 0;
  std::map<std::string, Line, std::less<>> lines;

  const Line* find(std::string_view key) const;
  const Line& at(std::string_view key) const;
};

struct Sections {
  Section top;
  std::vector<Section> panels, bad_regions;
};

/// Leaves out the keys that change no result, and refuses unknown ones. The result refers to the text.
Sections parse(std::string_view text);

}  // namespace ewald::io::geom
