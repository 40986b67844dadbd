// What turns a case's shot into frames: its scan, its background and its detector's readout.
#pragma once

#include <memory>

#include "runtime/diffraction/diffraction.hpp"
#include "runtime/io/text/toml_table.hpp"
#include "runtime/pipeline/pipeline.hpp"

namespace ewald::simulate {

struct Recording {
  /// As the frames' header gives them. The panels lie below one another in the image.
  model::Beam beam;
  std::shared_ptr<const model::Detector> detector;
  model::Sweep sweep{.frames = 1};  // A still's step is 0. The mount is already in the shot's orientation.

  model::Drift drift;  // Empty unless the crystal is a scan-varying one of the experiment.
  pipeline::Background background;
  pipeline::Readout readout;
};

/// Reads [background] and [readout], and describes the shot's beam and detector. `listed` is the experiment's detector,
/// if there is one: it gives the sensor's material, the masks and the saturation.
void read_recording(const TomlTable& root, const diffraction::Shot& shot, const model::Detector* listed,
                    Recording& recording);

/// The model samples each layer of a sensor at its top, but readers of a frame expect a photon at its mean depth. This
/// moves the model's panels by the difference.
void sink_to_mean_depth(diffraction::Detector& detector, const Recording& recording);
/// For a detector that has been moved so already: moves the header's panels back.
void raise_header_to_surface(const diffraction::Detector& detector, Recording& recording);

/// Turns the first frame's shot into that of a later one.
void advance_to_frame(diffraction::Shot& shot, const Recording& recording, std::size_t frame);

}  // namespace ewald::simulate
