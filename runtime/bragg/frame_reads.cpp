#include "runtime/bragg/frame_reads.hpp"

#include <algorithm>
#include <atomic>
#include <exception>

#include "runtime/engine/host_task.hpp"

namespace ewald::bragg {
namespace {

struct Read {
  static constexpr char name[] = "bragg.read";
  static constexpr double seconds = 2e-3;
};

}  // namespace

struct FrameReads::Frames {
  explicit Frames(std::size_t count) : frames(count), errors(count), unread(count) {}

  void read(std::size_t place, const std::function<Frame(std::size_t)>& reader, std::size_t index) {
    keeping_error(place, [&] { frames[place] = reader(index); });
    if (--unread > 0) return;
    std::vector<StoredImage*> images;
    images.reserve(frames.size());
    for (Frame& frame : frames) images.push_back(&frame.image);
    had_digests = std::ranges::any_of(frames, [](const Frame& frame) { return frame.image.md5.has_value(); });
    check_digests(images);
    for (std::size_t i = 0; i < frames.size(); ++i) {
      if (!errors[i] && frames[i].pixels.empty()) keeping_error(i, [&] { frames[i].image.check(); });
    }
  }

  void keeping_error(std::size_t place, const auto& step) {
    try {
      step();
    } catch (...) {
      errors[place] = std::current_exception();
    }
  }

  std::vector<Frame> frames;
  std::vector<std::exception_ptr> errors;
  std::atomic<std::size_t> unread;
  bool had_digests = false;
};

FrameReads::FrameReads(Engine& engine, const std::function<Frame(std::size_t)>& read,
                       std::span<const std::size_t> indices)
    : frames_(std::make_shared<Frames>(indices.size())) {
  try {
    for (const std::size_t index : indices) {
      reads_.push_back(run_on_host<Read>(engine, [frames = frames_, place = reads_.size(), &read, index] {
        frames->read(place, read, index);
        return true;
      }));
    }
  } catch (...) {
    wait();
    throw;
  }
}

bool FrameReads::ready() const { return std::ranges::all_of(reads_, &Future<bool>::ready); }

void FrameReads::wait() const { std::ranges::for_each(reads_, &Future<bool>::wait); }

bool FrameReads::had_digests() const {
  wait();
  return frames_->had_digests;
}

Frame FrameReads::take() {
  wait();
  const std::size_t place = taken_++;
  reads_[place].get();
  if (frames_->errors[place]) std::rethrow_exception(frames_->errors[place]);
  return std::move(frames_->frames[place]);
}

}  // namespace ewald::bragg
