#include <deque>
#include <string>

#include "codelets/bragg/frames/md5_lanes.hpp"
#include "runtime/bragg/frame_reads.hpp"
#include "runtime/bragg/integrator.hpp"
#include "runtime/engine/arrivals.hpp"
#include "runtime/engine/ordered_stream.hpp"

namespace ewald::bragg {
namespace {

/// One feeder's frames, read by tasks ahead of their turn. It is the supply of feed_in_order.
class Reads {
 public:
  /// Frames with digests are read `hashed_groups` groups further ahead, since a group takes long to hash.
  Reads(const Feeder& feeder, const FrameSource& source, Arrivals& arrivals, std::size_t max_reads,
        std::size_t hashed_groups)
      : feeder_(feeder), source_(source), arrivals_(arrivals), max_reads_(max_reads), hashed_groups_(hashed_groups) {
    arrivals.subscribe(Series::waker());
  }

  bool ends_before(std::size_t place) const {
    return arrivals_.have_ended() && feeder_.unit_at(place) >= arrivals_.count();
  }

  bool can_prepare() const {
    return waiting_ + group_size() <= max_waiting() && feeder_.unit_at(started_) < arrivals_.count();
  }

  void prepare() {
    arrivals_.want(feeder_.unit_at(started_ - waiting_ + max_waiting()) + 1);
    while (can_prepare()) {
      std::vector<std::size_t> indices;
      while (indices.size() < group_size() && feeder_.unit_at(started_) < arrivals_.count())
        indices.push_back(feeder_.unit_at(started_++));
      waiting_ += indices.size();
      groups_.emplace_back(feeder_.engine(), source_.read, indices);
    }
  }

  /// A batch waits for frames that are being read, but not for those that have yet to arrive.
  std::size_t ready(std::size_t wanted) const {
    std::size_t count = 0;
    for (auto group = groups_.begin(); group != groups_.end() && count < wanted; ++group) {
      if (!group->ready()) return 0;
      count += group->size();
    }
    return std::min(count, wanted);
  }

  Frame take() {
    --waiting_;
    has_digests_ = has_digests_ == true || groups_.front().had_digests();
    if (groups_.front().size() > 1) return groups_.front().take();
    FrameReads last = std::move(groups_.front());
    groups_.pop_front();
    return last.take();
  }

 private:
  /// Until the first frame tells whether there are digests, as many are grouped as would be read anyway.
  std::size_t group_size() const {
    if (!has_digests_) return std::min(md5_lanes, max_reads_);
    return *has_digests_ ? md5_lanes : 1;
  }
  std::size_t max_waiting() const { return max_reads_ + (has_digests_ == true ? hashed_groups_ * md5_lanes : 0); }

  const Feeder& feeder_;
  const FrameSource& source_;
  Arrivals& arrivals_;
  std::size_t max_reads_, hashed_groups_;
  std::size_t started_ = 0, waiting_ = 0;
  std::optional<bool> has_digests_;
  std::deque<FrameReads> groups_;
};

void feed_frames(const Feeder& feeder, const Integrator& integrator, std::size_t group_size, const FrameSource& source,
                 Arrivals& arrivals, const Integrator::Receiver& receive) {
  const Workers workers = feeder.workers();
  const std::size_t cores = workers.cpu + workers.host_only, gpus = workers.cuda;
  // Hashing is nearly half of the cores' work for a GPU, and a tenth of it if they also process the frames.
  Reads reads(feeder, source, arrivals, gpus * group_size + cores, 1 + cores / (gpus > 0 ? 3 : 8));
  const auto submit = [&](Series& series, std::size_t /*first*/, std::size_t size) {
    std::vector<std::string> damage(size);  // Of each, and empty for those that could be read.
    std::vector<Frame> frames;
    for (std::string& cause : damage) {
      try {
        frames.push_back(reads.take());
      } catch (const DamagedFrame& error) {
        cause = error.what();
      }
    }
    if (gpus > 0) reads.prepare();  // Cores had better take the frames that they have first.
    series.take(size);
    Item item(feeder.engine());
    auto processed = item.finish(integrator.add_frames(item, std::move(frames)));
    return std::move(processed).then([damage = std::move(damage)](std::vector<FrameResult> results) {
      for (std::ptrdiff_t i = 0; i < std::ssize(damage); ++i) {
        if (!damage[i].empty()) results.insert(results.begin() + i, {damage[i]});
      }
      return results;
    });
  };
  feed_in_order<FrameResult>(feeder, group_size, 4 * cores + gpus * max_waiting_for_each_gpu, submit, receive, reads);
}

}  // namespace

FrameSource FrameSource::slice(std::size_t first, std::size_t step) const {
  FrameSource part = *this;
  part.read = [whole = read, first, step](std::size_t index) { return whole(first + index * step); };
  if (count) part.count = (*count - std::min(first, *count) + step - 1) / step;
  if (!wait_for) return part;
  part.wait_for = [whole = wait_for, first, step](std::size_t index, const std::stop_token& stop) {
    const std::size_t last = first + index * step;
    for (std::size_t next = index == 0 ? 0 : last - step + 1; next <= last; ++next) {
      if (!whole(next, stop)) return false;
    }
    return true;
  };
  return part;
}

FrameSource FrameSource::until(std::stop_token stop) const {
  FrameSource part = *this;
  if (!wait_for) return part;
  part.wait_for = [whole = wait_for, stop = std::move(stop)](std::size_t index, const std::stop_token& of_stream) {
    std::stop_source either;
    const auto request = [&] { either.request_stop(); };
    const std::stop_callback by_caller(stop, request), by_stream(of_stream, request);
    return whole(index, either.get_token());
  };
  return part;
}

void Integrator::stream(const FrameSource& source, const Receiver& receive) const {
  const std::size_t group_size = engine_->workers().cuda > 0 ? max_frames_in_batch : 1;
  Arrivals arrivals(source.count, source.wait_for);
  // Whatever ends the stream early must also release the feeders that wait for frames.
  const auto stopping_on_error = [&](const auto& step) {
    try {
      step();
    } catch (...) {
      arrivals.stop();
      throw;
    }
  };
  bool goes_on = true;
  const Receiver receive_or_stop = [&](std::size_t index, const FrameResult& result) {
    stopping_on_error([&] { goes_on = receive(index, result); });
    if (!goes_on) arrivals.stop();
    return goes_on;
  };
  feed_stream(*engine_, {source.count.value_or(unknown_length), group_size}, [&](const Feeder& feeder) {
    stopping_on_error([&] { feed_frames(feeder, *this, group_size, source, arrivals, receive_or_stop); });
  });
  if (!goes_on) return;
  arrivals.rethrow();
  if (source.count && arrivals.count() < *source.count) {
    throw InputError("the source ended after " + std::to_string(arrivals.count()) + " of its " +
                     std::to_string(*source.count) + " frames");
  }
}

}  // namespace ewald::bragg
