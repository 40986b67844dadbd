#pragma once

#include "drivers/report/page.hpp"
#include "runtime/workflow/example_frame.hpp"

namespace ewald::report {

/// The frame's pixels and masks, with its spots and predictions, to zoom and to drag. Of a very large frame it shows
/// the brightest of every few pixels.
Html frame_view(const workflow::ExampleFrame& frame);

}  // namespace ewald::report
