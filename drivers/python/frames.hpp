#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "drivers/python/arrays.hpp"
#include "drivers/python/models.hpp"
#include "runtime/workflow/frame_series.hpp"

namespace ewald::python {

/// What an ewald.Frames holds: stills, or any number of sweeps. Every source has its count, and reads without the GIL.
struct Frames {
  /// For a step that takes stills or one sweep.
  const workflow::FrameSeries& only_series() const;
  /// The library's steps count stills from 1, but the jobs and the files have their own numbers.
  void renumber(model::Dataset& dataset) const;
  /// Gives the experiments of stills that have those numbers the names of their images.
  void name_images(model::Dataset& dataset) const;

  std::vector<workflow::FrameSeries> series;
  std::vector<std::filesystem::path> files{};
  bool has_given_geometry = false;  // From an experiment list, which is not refined by default.
};

/// Makes the library's frames from ewald.Frame. Those of a run share their detector and their mask, and so the tables
/// on the devices.
class FrameConverter {
 public:
  /// The pixels are the caller's own until for_tasks has had them, unless they were gathered from a GPU.
  bragg::Frame operator()(const Argument& given);

 private:
  void add_pixels(const Argument& given, bragg::Frame& frame);
  void add_mask(const Argument& given, bragg::Frame& frame);

  Detectors detectors_;
  std::shared_ptr<const std::vector<std::uint8_t>> mask_;
};

}  // namespace ewald::python
