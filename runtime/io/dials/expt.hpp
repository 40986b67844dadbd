// DIALS's experiment lists.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "runtime/model/experiment.hpp"

namespace ewald::io {

/// The file may be compressed with gzip or bzip2. Throws InputError, naming the file and the key.
std::vector<model::Experiment> read_expt(const std::filesystem::path& file);

/// The text of an .expt file. A still is on one image, and a sweep names its first.
std::string format_expt(const std::vector<model::Experiment>& experiments);

/// Other programs need a standard deviation of the spots' angles, which Ewald does not fit. It is one pixel's, in
/// degrees.
inline double nominal_divergence(const model::Detector& detector) {
  return detector.panels[0].pixel_fast / detector.panels[0].distance() / degree;
}

}  // namespace ewald::io
