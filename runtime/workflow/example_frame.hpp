#pragma once

#include <string>
#include <vector>

#include "runtime/workflow/frame_series.hpp"

namespace ewald::workflow {

/// One frame as the job saw it, for a report.
struct ExampleFrame {
  std::string name;
  int width = 0, height = 0;
  std::vector<std::int32_t> photons;             // Row by row, with bragg::masked_pixel and bragg::saturated_pixel.
  std::vector<bragg::Point> spots, predictions;  // In the pixels of the image.
  double radius = 0;                             // Of the disc that is integrated.
};

/// Reads the frame again. It has no pixels if it cannot be read. Waits.
ExampleFrame example_frame(Engine& engine, const FrameSeries& series, std::size_t index, bragg::Settings settings,
                           const std::vector<bragg::Reflection>& predictions);

}  // namespace ewald::workflow
