#include <deque>

#include "runtime/bragg/host_task.hpp"
#include "runtime/bragg/integrator.hpp"

namespace ewald::bragg {
namespace {

struct Reading {
  static constexpr char name[] = "bragg.read";
  static constexpr double seconds = 2e-3;
};

/// Frames that were submitted together. Those that could not be read have only their damage.
struct Group {
  std::vector<std::string> damage;
  Future<std::vector<FrameResult>> results;
};

/// Waits for the reads that are left, since they call the caller's reader.
struct Reads : std::deque<Future<Frame>> {
  ~Reads() {
    for (const Future<Frame>& read : *this) read.wait();
  }
};

}  // namespace

void Integrator::stream(std::size_t count, const Reader& read, const Receiver& receive) const {
  const Workers workers = engine_->workers();
  const std::size_t cores = workers.cpu + workers.host_only, gpus = workers.cuda;
  const std::size_t group_size = gpus > 0 ? most_frames_in_batch : 1;
  const std::size_t most_reads = gpus > 0 ? group_size + cores : cores,
                    most_groups = gpus > 0 ? 4 * gpus : 2 * cores - 1;

  Reads reads;
  std::deque<Group> groups;
  std::size_t started = 0, received = 0;
  const auto start_reads = [&] {
    for (; started < count && reads.size() < most_reads; ++started) {
      reads.push_back(run_on_host<Reading>(*engine_, [&read, index = started] {
        Frame frame = read(index);
        if (frame.pixels.empty()) frame.image.locate_blocks();
        return frame;
      }));
    }
  };
  const auto submit_group = [&] {
    Group group;
    std::vector<Frame> frames;
    while (group.damage.size() < group_size && (start_reads(), !reads.empty())) {
      Future<Frame> next = std::move(reads.front());
      reads.pop_front();
      try {
        frames.push_back(next.get());
        group.damage.emplace_back();
      } catch (const DamagedFrame& error) {
        group.damage.emplace_back(error.what());
      }
    }
    group.results = process(std::move(frames));
    groups.push_back(std::move(group));
  };

  while (received < count) {
    while ((started < count || !reads.empty()) && groups.size() < most_groups &&
           (groups.empty() || !groups.front().results.ready())) {
      submit_group();
    }
    start_reads();
    const std::vector<FrameResult> results = groups.front().results.get();
    auto result = results.begin();
    for (const std::string& damage : groups.front().damage) {
      if (!receive(received++, damage.empty() ? *result++ : FrameResult{damage})) return;
    }
    groups.pop_front();
  }
}

}  // namespace ewald::bragg
