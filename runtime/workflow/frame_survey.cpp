#include "runtime/workflow/frame_survey.hpp"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "runtime/bragg/survey/survey.hpp"
#include "runtime/engine/over_ranks.hpp"
#include "runtime/workflow/geometry_findings.hpp"

namespace ewald::workflow {
namespace {

model::Verdict findings_of(const bragg::Survey& survey) {
  constexpr double doubtful_shade = 0.25;  // Of the image. No beam stop is as large.
  model::Verdict verdict;
  if (survey.hot_pixels > 0)
    verdict.note(fmt::format("masked {} hot pixel{}", survey.hot_pixels, survey.hot_pixels == 1 ? "" : "s"));
  if (survey.shaded_pixels > 0) {
    const double share = static_cast<double>(survey.shaded_pixels) / static_cast<double>(survey.mask.size());
    verdict.findings.push_back(
        {share > doubtful_shade ? model::Grade::doubtful : model::Grade::good,
         fmt::format("masked {} pixels in shadows, {:.2g} % of the image", survey.shaded_pixels, 100 * share)});
  }
  if (!survey.rings.empty()) {
    std::vector<std::string> ranges;
    ranges.reserve(survey.rings.size());
    for (const auto& ring : survey.rings) ranges.push_back(fmt::format("{:.3f}-{:.3f}", ring.d_max, ring.d_min));
    verdict.note(fmt::format("masked rings of ice or another powder at {} Å", fmt::join(ranges, ", ")));
  }
  return verdict;
}

}  // namespace

bool SeriesSurvey::is_outdated(const model::Experiment& header, const model::Experiment& refined) const {
  // Rings that were found have sharp edges. Those that were not can only hide behind a larger error.
  constexpr double max_shift_of_rings_px = 0.5, max_shift_px = 3, max_distance_change = 0.015;
  if (!unmasked.read) return false;
  const HeaderError error = header_error(header, refined);
  return std::hypot(error.x, error.y) > (has_rings ? max_shift_of_rings_px : max_shift_px) ||
         std::abs(error.distance) > max_distance_change;
}

std::optional<bragg::FrameSource> frames_to_survey(const FrameSeries& series) {
  const bragg::FrameSource& source = series.source;
  if (source.is_read_once) return std::nullopt;
  if (!series.sampled_frames) return source.wait_for || !source.count ? std::nullopt : std::optional(source);
  const std::size_t wanted = std::min(*series.sampled_frames, source.count.value_or(SIZE_MAX));
  std::size_t count = 0;
  while (count < wanted && (!source.wait_for || source.wait_for(count, {}))) ++count;
  return bragg::FrameSource{source.read, count};
}

SeriesSurvey mask_surveyed_defects(const Context& context, const bragg::Masks& given, FrameSeries& series) {
  const std::optional<bragg::FrameSource> sample = frames_to_survey(series);
  if (!sample) return {};
  const bool is_surveyed = series.survey.has_value();
  bragg::Survey survey = std::exchange(series.survey, {}).value_or(bragg::Survey{});
  if (context.ranks.rank() == 0 && !is_surveyed)
    survey = bragg::survey_frames(context.engine, given, *sample, series.known);
  survey.geometry = share_from_first_rank(context.ranks, survey.geometry);
  survey.mask = share_from_first_rank(context.ranks, std::move(survey.mask));
  SeriesSurvey done{series.source, !survey.rings.empty(), findings_of(survey)};
  series.source = bragg::with_mask(std::move(series.source), survey, series.known);
  return done;
}

}  // namespace ewald::workflow
