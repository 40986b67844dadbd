// What a run's verdict says of the geometry, the cell and the rotation axis that indexing has corrected or assumed.
#pragma once

#include "runtime/bragg/bragg.hpp"
#include "runtime/model/verdict.hpp"

namespace ewald::workflow {

/// What refinement adds to the first panel's beam centre, in pixels, and to its distance, as a share.
struct HeaderError {
  double x = 0, y = 0, distance = 0;
};
HeaderError header_error(const model::Experiment& header, const model::Experiment& refined);

/// `hit` has the header's geometry.
model::Verdict findings_of(const bragg::DetectorRefinement& refined, const bragg::FrameResult& hit,
                           const model::UnitCell& given);
model::Verdict findings_of(const bragg::SweepResult& sweep, const model::Experiment& header,
                           const std::optional<bragg::KnownCell>& known);

/// A doubt if the crystal's spots are too close to be measured apart.
model::Verdict spacing_findings(const model::Crystal& crystal, const model::Beam& beam,
                                const model::Detector& detector);

}  // namespace ewald::workflow
