#pragma once

#include "runtime/model/verdict.hpp"
#include "runtime/workflow/context.hpp"
#include "runtime/workflow/frame_series.hpp"

namespace ewald::workflow {

struct SeriesSurvey {
  /// Rings are sought about the header's beam centre, so another geometry needs another survey. For the first rank.
  bool is_outdated(const model::Experiment& header, const model::Experiment& refined) const;

  bragg::FrameSource unmasked{};  // Without a reader if there was no survey.
  bool has_rings = false;
  model::Verdict findings{};
};

/// What a survey chooses from. Nothing if the frames can be read only once, or are still arriving and the series has
/// no `sampled_frames`. Waits for those.
std::optional<bragg::FrameSource> frames_to_survey(const FrameSeries& series);

/// Surveys the series on the first rank, and adds what that finds to the masks of its frames on every rank. One without
/// frames to survey stays as it is. Waits.
SeriesSurvey mask_surveyed_defects(const Context& context, const bragg::Masks& given, FrameSeries& series);

}  // namespace ewald::workflow
