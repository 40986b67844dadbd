#pragma once

#include <optional>
#include <span>

#include "runtime/bragg/geometry/refinement.hpp"
#include "runtime/bragg/integrator.hpp"

namespace ewald::bragg {

struct DetectorRefinement {
  DetectorMove move;
  int crystals = 0, spots = 0;              // That it rests on.
  double rms_distance = 0;                  // Of those spots from their predictions, in pixels.
  FitStatus status = FitStatus::converged;  // Otherwise the move is none.
  std::optional<model::UnitCell> cell{};    // If the spots contradict the known one. The move belongs to it.
  bool has_shared_frames = false;           // Whether it is common for a hit to have several crystals.
};

/// Indexes the hits, and refines the detector's three translations and two tilts together with their orientations and
/// a common cell. It searches for the beam centre and the distance if the hits' own do not explain the spots. The beam
/// stays as it is. Empty if no hit is indexed. Waits.
std::optional<DetectorRefinement> refine_detector(Engine& engine, const KnownCell& known,
                                                  std::span<const FrameResult> hits);

}  // namespace ewald::bragg
