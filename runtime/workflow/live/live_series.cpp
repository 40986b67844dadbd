#include "runtime/workflow/live/live_series.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ewald::workflow {
namespace {

using io::stream::ReceivedSeries;
using io::stream::Recording;

class StreamedSeries : public LiveSeries {
 public:
  StreamedSeries(Engine& engine, std::shared_ptr<ReceivedSeries> frames, io::FrameList::Options options)
      : engine_(engine), frames_(std::move(frames)), options_(std::move(options)) {}

  FrameSeries open(const std::function<void(const std::string&)>& note) override {
    std::size_t first = 0;
    while (frames_->wait_for(first, {}, true) && frames_->at(first).is_missing) ++first;
    if (!frames_->wait_for(first, {}, true)) throw InputError("the series has no frame that can be used");
    const io::stream::SeriesHeader& header = *frames_->description().header;
    if (header.turning_axes > 1 && !options_.are_stills && !options_.oscillation)
      throw InputError("two axes turn at once, which is not supported");
    if (header == io::stream::SeriesHeader{} && options_.experiment.empty())
      throw InputError("the series' start message is missing, and with it the geometry; give --experiment X.geom");
    first_image_ = frames_->read(engine_, frames_->at(first).id);
    // The number of a sweep's frames changes the last bits of its step.
    constexpr std::size_t max_likely_frames = 100'000;
    const bool may_turn = header.step != 0 || options_.oscillation;
    const bool is_planned = may_turn && header.planned_frames > 0 && header.planned_frames <= max_likely_frames;
    models_ = models_for(is_planned ? header.planned_frames : 1);
    for (const std::string& line : models_->notes) note(line);

    FrameSeries series = by_id(models_);
    if (!series.sampled_frames && !models_->sweep) series.sampled_frames = io::stream::sampled_stills;
    if (models_->sweep && is_planned && series.sampled_frames) planned_ = header.planned_frames;
    series.source.count = planned_;
    series.source.read = [this, read = series.source.read](std::size_t index) {
      const ReceivedSeries::Place place = frames_->at(index);
      if (place.is_missing) throw bragg::DamagedFrame("it did not come in time");
      return read(place.id);
    };
    series.source.wait_for = [this](std::size_t index, const std::stop_token& stop) {
      return frames_->wait_for(index, stop, true);
    };
    series.name = [this, name = series.name](std::size_t index) { return name(frames_->at(index).id); };
    series.describe = [this, describe = series.describe](std::size_t index) { return describe(frames_->at(index).id); };
    return series;
  }

  std::vector<FrameSeries> so_far() override {
    const bool has_ended = frames_->reception().has_ended;
    const std::size_t count = frames_->settled();
    const bool is_another_sweep = has_ended && models_->sweep && std::cmp_not_equal(models_->sweep->scan.frames, count);
    FrameSeries series = by_id(is_another_sweep ? models_for(count) : models_);
    series.source.count = count;
    if (models_->sweep) series.known.sweep.frames = static_cast<int>(count);
    return {series};
  }

  bool wait_for(std::size_t index, const std::stop_token& stop) override {
    return frames_->wait_for(index, stop, false);
  }
  Clock::time_point arrival(std::size_t index) const override { return frames_->arrival(frames_->at(index).id); }
  void release_before(std::size_t index, std::optional<std::size_t> spared) override {
    frames_->release_before(index, spared);
  }
  bool needs_second_pass() const override {
    const io::stream::Reception now = frames_->reception();
    if (!models_->sweep) return frames_->has_late_frames() && now.saved == now.received;
    return !planned_ || frames_->has_late_frames() || (now.has_ended && frames_->settled() != planned_);
  }
  bool wait_for_end(Clock::duration patience) override { return frames_->wait_for_end(patience); }
  io::stream::Reception reception() const override { return frames_->reception(); }

 private:
  using Models = std::shared_ptr<const Recording::Models>;

  Models models_for(std::size_t count) const {
    const ReceivedSeries::Description& own = frames_->description();
    return std::make_shared<const Recording::Models>(Recording::models_of(
        engine_, own.folder / "first frame", *own.header, own.format, first_image_.bytes.span(), count, options_));
  }

  FrameSeries by_id(const Models& models) const {
    FrameSeries series;
    series.source.read = [this, models](std::size_t id) {
      bragg::Frame frame = models->frame;
      frame.image = frames_->read(engine_, id);
      return frame;
    };
    series.name = [file = frames_->description().saves ? frames_->file() : ""](std::size_t id) {
      return io::FrameName{static_cast<std::int64_t>(id) + 1,
                           file.empty() ? model::ImageName{} : model::ImageName{file, id}};
    };
    series.describe = [](std::size_t id) { return fmt::format("frame {}", id + 1); };
    if (models->sweep) {
      series.known.sweep = models->sweep->scan;
      series.has_axis = models->sweep->has_axis;
    }
    series.sampled_frames = models->sampled_frames;
    return series;
  }

  Engine& engine_;
  std::shared_ptr<ReceivedSeries> frames_;
  io::FrameList::Options options_;
  bragg::StoredImage first_image_;
  Models models_;
  std::optional<std::size_t> planned_;  // Of a sweep that is processed as it comes.
};

class FollowedSeries : public LiveSeries {
 public:
  FollowedSeries(Engine& engine, io::stream::FollowedFiles::Settings settings, const std::atomic<bool>& interrupted)
      : engine_(engine), files_(engine, std::move(settings), interrupted) {}

  FrameSeries open(const std::function<void(const std::string&)>& note) override {
    files_.wait_for(1, {});  // One angle does not show a sweep.
    const Snapshot first = files_.snapshot();
    if (first.ready == 0) throw InputError(first.error.empty() ? "no frame was written" : first.error);
    for (const std::string& line : first.list->notes()) note(line);
    FrameSeries series;
    if (!first.list->sweeps().empty()) series.known.sweep = first.list->sweeps()[0].scan;
    series.source.read = [this](std::size_t index) {
      const auto lock = files_.lock_for_reading();
      const Snapshot now = files_.snapshot();
      if (index >= now.list->size()) throw bragg::DamagedFrame("it has been removed");
      return now.list->read(engine_, index);
    };
    series.source.wait_for = [this](std::size_t index, const std::stop_token& stop) { return wait_for(index, stop); };
    series.name = [this](std::size_t index) {
      const Snapshot now = files_.snapshot();
      return now.list->name(std::min(index, now.list->size() - 1));
    };
    series.sampled_frames = io::stream::sampled_stills;
    return series;
  }

  std::vector<FrameSeries> so_far() override {
    const io::stream::Reception reception = files_.reception();
    const bool is_whole = reception.has_ended && !reception.was_interrupted;
    const Snapshot now = files_.snapshot();
    if (is_whole && !now.error.empty()) throw InputError(now.error);
    std::vector<FrameSeries> all = series_of(engine_, now.list);
    for (std::size_t i = 0; i < all.size(); ++i) {
      bragg::FrameSource& source = all[i].source;
      source.read = [this, read = source.read](std::size_t index) {
        const auto lock = files_.lock_for_reading();
        return read(index);
      };
      if (is_whole) continue;
      source.count = now.ready;
      if (!all[i].known.is_sweep()) continue;
      const auto is_ready = [&](std::size_t index) { return index < now.ready; };
      all[i].known.sweep.frames = static_cast<int>(std::ranges::count_if(now.list->sweeps()[i].frames, is_ready));
      source.count = all[i].known.sweep.frames;
    }
    std::erase_if(all, [](const FrameSeries& series) { return series.source.count == 0; });
    if (all.empty()) throw InputError("no frame was written");
    return all;
  }

  bool wait_for(std::size_t index, const std::stop_token& stop) override { return files_.wait_for(index, stop); }
  Clock::time_point arrival(std::size_t index) const override { return files_.arrival(index); }
  bool needs_second_pass() const override { return true; }  // Their survey is spread over all of them.
  bool wait_for_end(Clock::duration patience) override { return files_.wait_for_end(patience); }
  io::stream::Reception reception() const override { return files_.reception(); }

 private:
  using Snapshot = io::stream::FollowedFiles::Snapshot;

  Engine& engine_;
  io::stream::FollowedFiles files_;
};

}  // namespace

std::unique_ptr<LiveSeries> live_series_of(Engine& engine, std::shared_ptr<ReceivedSeries> frames,
                                           io::FrameList::Options options) {
  return std::make_unique<StreamedSeries>(engine, std::move(frames), std::move(options));
}

std::unique_ptr<LiveSeries> follow_files(Engine& engine, io::stream::FollowedFiles::Settings settings,
                                         const std::atomic<bool>& interrupted) {
  return std::make_unique<FollowedSeries>(engine, std::move(settings), interrupted);
}

}  // namespace ewald::workflow
