// Any frames in photons, and as CBF or NXmx.
#pragma once

#include <filesystem>
#include <span>

#include "runtime/workflow/frame_series.hpp"

namespace ewald::workflow {

/// A frame's image, with bragg::masked_pixel and bragg::saturated_pixel. The future throws DamagedFrame.
Future<Array<std::int32_t>> photons_of(Engine& engine, const bragg::Integrator& decoder, bragg::Frame frame);
/// The detector of that image: its gain is 1, and its trusted ranges are in photons.
model::Detector in_photons(model::Detector detector);

/// Writes the frames in photons: as one NXmx file, or for a name like x_####.cbf as a file for each. A masked pixel
/// lies below the trusted range, and a saturated one above. Waits. Throws InputError before it writes anything, if the
/// format cannot hold their geometry or an output is one of `inputs`.
void write_frames(Engine& engine, const FrameSeries& series, const std::filesystem::path& name,
                  std::span<const std::filesystem::path> inputs = {});

}  // namespace ewald::workflow
