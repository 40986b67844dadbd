// The lines of a miniCBF header, after DECTRIS's "PILATUS CBF Header Specification".
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/io/images/header_models.hpp"

namespace ewald::io {

/// The n-th number in the text, whatever stands between them.
std::optional<double> nth_number(std::string_view text, int n = 0);

class PilatusHeader {
 public:
  /// Keeps views of the text.
  explicit PilatusHeader(std::string_view text);

  bool has_beam_centre() const { return lines_.contains("beam_xy"); }
  std::optional<double> wavelength() const { return number("wavelength"); }
  std::optional<double> polarization() const;
  /// These throw InputError.
  FlatDetector flat_detector(int width, int height) const;
  void describe_sensor(model::Panel& panel, double wavelength) const;
  /// A start that is not given is NaN.
  model::Sweep scan() const;

 private:
  /// Nothing for a value that the beamline has not set.
  std::optional<double> number(const std::string& keyword, int n = 0) const;
  /// From metres, unless the line says mm.
  std::optional<double> millimetres(const std::string& keyword, int n = 0) const;
  bool mentions(const std::string& keyword, std::string_view word) const;

  std::map<std::string, std::string_view> lines_;  // What follows each keyword, which is in lower case.
  std::string material_;
};

}  // namespace ewald::io
