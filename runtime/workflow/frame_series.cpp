#include "runtime/workflow/frame_series.hpp"

namespace ewald::workflow {
namespace {

FrameSeries series_of_sweep(Engine& engine, const std::shared_ptr<const io::FrameList>& frames, std::size_t number) {
  const io::FrameList::Sweep& sweep = frames->sweeps()[number];
  FrameSeries series{
      .source = {[&engine, frames, &sweep](std::size_t place) { return frames->read(engine, sweep, place); },
                 sweep.frames.size()},
      .known = {.sweep = sweep.scan},
      .has_axis = sweep.has_axis,
      .name =
          [frames, &sweep](std::size_t place) {
            return io::FrameName{sweep.scan.first_frame + static_cast<std::int64_t>(place),
                                 frames->name(sweep.frames[place]).image};
          },
      .describe = [frames, &sweep](std::size_t place) { return frames->describe(sweep.frames[place]); },
      .sampled_frames = frames->sampled_frames()};
  if (const model::Experiment* listed = sweep.experiment) {
    series.known.crystal = listed->crystal;
    series.known.drift = listed->drift;
    if (listed->profile.mosaicity > 0) series.known.profile = listed->profile;
  }
  return series;
}

}  // namespace

std::vector<FrameSeries> series_of(Engine& engine, const std::shared_ptr<const io::FrameList>& frames) {
  std::vector<FrameSeries> all;
  for (std::size_t i = 0; i < frames->sweeps().size(); ++i) all.push_back(series_of_sweep(engine, frames, i));
  if (!all.empty()) return all;
  return {{.source = {[&engine, frames](std::size_t index) { return frames->read(engine, index); }, frames->size()},
           .name = [frames](std::size_t index) { return frames->name(index); },
           .describe = [frames](std::size_t index) { return frames->describe(index); },
           .sampled_frames = frames->sampled_frames()}};
}

std::vector<FrameSeries> open_frames(Engine& engine, const std::vector<std::string>& names,
                                     const io::FrameList::Options& options) {
  const auto frames = std::make_shared<io::FrameList>(names, options);
  frames->inspect(engine);
  return series_of(engine, frames);
}

}  // namespace ewald::workflow
