#pragma once

#include "drivers/formats/png.hpp"
#include "runtime/pipeline/pipeline.hpp"

namespace ewald::pipeline {

/// The photons in grey, the gaps in blue, and a red ring on each prediction. A large frame is binned.
formats::Picture draw_frame(const model::Panel& panel, std::span<const std::int32_t> pixels,
                            std::span<const bragg::Reflection> predictions);

}  // namespace ewald::pipeline
