#include "runtime/workflow/lattice_finding.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/engine/over_ranks.hpp"

namespace ewald::workflow {
namespace {

constexpr std::size_t sampled_hits = 32, max_searched_sweeps = 5;
/// A wedge starts this wide, and doubles until the sample has enough spots.
constexpr double first_wedge_deg = 2;
constexpr std::size_t enough_spots = 1000;

std::vector<bragg::Pattern> sample_stills(const Context& context, const bragg::Integrator& finder,
                                          const FrameSeries& series) {
  bragg::FrameSource source = series.source;
  source.read = [&](std::size_t index) {
    bragg::Frame frame = series.source.read(index);
    frame.crystals.clear();
    return frame;
  };
  std::vector<bragg::Pattern> hits;
  FrameCounts counts;
  finder.stream(source, [&](std::size_t index, const bragg::FrameResult& result) {
    counts.add(result);
    if (context.callbacks.progress)
      context.callbacks.progress({Pass::hits_for_detector, 0, index, source.count, result, counts});
    if (!result.is_hit()) return true;
    bragg::Pattern& hit = hits.emplace_back(bragg::Pattern{{result.beam, result.detector}, {}});
    for (const bragg::Spot& spot : result.spots) hit.spots.push_back({spot.x, spot.y, 0, spot.intensity, spot.panel});
    return hits.size() < sampled_hits;
  });
  return hits;
}

/// The spots of wedges at the start of a sweep, 45° on and 90° on, or spread over a shorter one.
class SweepSample {
 public:
  SweepSample(const bragg::Integrator& finder, const FrameSeries& series)
      : finder_(finder), series_(series), pattern_{series.known, {}} {
    const model::Sweep& sweep = series.known.sweep;
    const double frames_in_degree = 1 / std::abs(sweep.step);
    const int stride = static_cast<int>(std::min(45 * frames_in_degree, std::ceil(sweep.frames / 3.0)));
    constexpr double min_frames = 3;
    auto width =
        static_cast<int>(std::min<double>(std::max(first_wedge_deg * frames_in_degree, min_frames), sweep.frames));
    for (; pattern_.spots.size() < enough_spots && std::ssize(spots_) < sweep.frames; width *= 2) {
      std::vector<int> places;
      for (int place = 0; place < sweep.frames; ++place) {
        const int start = std::min(place / std::max(stride, 1), 2) * stride;
        if (place - start < width && !spots_.contains(place)) places.push_back(place);
      }
      find_spots(places);
      link();
    }
  }

  const bragg::Pattern& pattern() const { return pattern_; }

 private:
  void find_spots(const std::vector<int>& places) {
    const auto read = [&](std::size_t i) {
      bragg::Frame frame = series_.source.read(places[i]);
      frame.crystals.clear();
      if (!series_.known.detector) return frame;
      frame.beam = series_.known.beam;
      frame.detector = series_.known.detector;
      return frame;
    };
    finder_.stream(places.size(), read, [&](std::size_t i, const bragg::FrameResult& result) {
      spots_[places[i]].assign(result.spots.begin(), result.spots.end());
      if (pattern_.experiment.detector || !result.damage.empty()) return true;
      pattern_.experiment.beam = result.beam;
      pattern_.experiment.detector = result.detector;
      return true;
    });
  }

  void link() {
    bragg::ChainLinker linker;
    const int first = series_.known.sweep.first_frame;
    for (const auto& [place, spots] : spots_) {
      linker.add(first + place, spots);
      if (!spots_.contains(place + 1)) linker.add(first + place + 1, {});
    }
    // Where a wedge cuts a spot, its angle is wrong.
    const auto is_cut = [&](const bragg::Chain& chain) {
      const auto is_unread = [&](int place) {
        return place >= 0 && place < series_.known.sweep.frames && !spots_.contains(place);
      };
      return is_unread(chain.first_frame - first - 1) || is_unread(chain.last_frame - first + 1);
    };
    pattern_.spots = linker.chains();
    std::erase_if(pattern_.spots, is_cut);
  }

  const bragg::Integrator& finder_;
  const FrameSeries& series_;
  std::map<int, std::vector<bragg::Spot>> spots_;  // By the frame's place.
  bragg::Pattern pattern_;
};

bragg::Autoindexing search(const Context& context, FrameSeries series, const IntegrationSettings& settings) {
  bragg::Settings finding = settings.processing;
  finding.forget_indexing();
  if (settings.masks_defects) mask_surveyed_defects({context.engine}, finding.masks, series);
  const bragg::Integrator finder(context.engine, finding);
  if (!series.known.is_sweep()) return bragg::autoindex(context.engine, sample_stills(context, finder, series));
  if (series.sampled_frames) {
    series.source = frames_to_survey(series).value();
    series.known.sweep.frames = static_cast<int>(series.source.count.value());
  }
  bragg::Pattern sweep = SweepSample(finder, series).pattern();
  if (!sweep.experiment.detector) throw InputError("every frame of the sweep is damaged");
  if (settings.axis) sweep.experiment.sweep.axis = *settings.axis;
  return bragg::autoindex(context.engine, {&sweep, 1}, likely_axes(series, settings));
}

}  // namespace

LatticeFinding find_lattice(const Context& context, std::vector<FrameSeries> series,
                            const IntegrationSettings& settings) {
  LatticeFinding best;
  best.verdict.fail("there are no frames");
  const std::size_t searched = context.ranks.rank() == 0 ? std::min(series.size(), max_searched_sweeps) : 0;
  std::vector<bragg::KnownCell> cells;
  std::map<std::size_t, bragg::Survey> surveys;
  for (std::size_t i = 0; i < searched; ++i) {
    const std::size_t number = i * series.size() / searched;
    FrameSeries& own = series[number];
    if (own.source.is_read_once) throw InputError("finding the lattice needs frames that can be read twice");
    if (own.source.wait_for && own.known.is_sweep() && !own.sampled_frames)
      throw InputError("finding the lattice of a sweep needs frames that are all there, or sampled_frames");
    if (const auto sample = settings.masks_defects ? frames_to_survey(own) : std::nullopt)
      own.survey = surveys[number] =
          bragg::survey_frames(context.engine, settings.processing.masks, *sample, own.known);
    const bragg::Autoindexing found = search(context, own, settings);
    const bool is_confirmed = found.cell && std::ranges::any_of(cells, [&](const bragg::KnownCell& other) {
                                return other.space_group == found.cell->space_group &&
                                       bragg::cell_mismatch(other.cell, found.cell->cell) < bragg::max_cell_mismatch;
                              });
    if (i == 0 || is_confirmed || found.verdict.grade() < best.verdict.grade())
      best = {found.cell, found.candidates, found.verdict};
    if (is_confirmed) break;
    if (found.cell) cells.push_back(*found.cell);
  }
  best.surveys = std::move(surveys);
  if (best.verdict.grade() == model::Grade::failed) best.cell.reset();
  if (best.cell)
    best.verdict.note(fmt::format("found the lattice {} without a cell", best.candidates.back().lattice.symbol));

  const bragg::KnownCell own = best.cell.value_or(bragg::KnownCell{});
  const model::UnitCell cell = share_from_first_rank(context.ranks, own.cell);
  const int number = share_from_first_rank(context.ranks, best.cell ? own.space_group.number() : 0);
  if (number > 0) best.cell = {cell, model::SpaceGroup::from_name(std::to_string(number), cell)};
  return best;
}

}  // namespace ewald::workflow
