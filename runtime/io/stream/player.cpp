#include "runtime/io/stream/player.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <random>
#include <thread>

#include "runtime/io/images/frame_list.hpp"
#include "runtime/io/stream/messages.hpp"

namespace ewald::io::stream {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr char channel_name[] = "threshold_1";

SeriesHeader header_of(const FrameList& list, const bragg::Frame& first) {
  const model::Panel& panel = first.detector->panels[0];
  const model::Panel upright;
  constexpr double max_tilt = 1e-6;
  if (first.detector->panels.size() > 1 || length(panel.fast - upright.fast) > max_tilt ||
      length(panel.slow - upright.slow) > max_tilt || panel.gain != 1 || panel.pedestal != 0)
    throw InputError("a stream can describe only one panel that is square to the beam, and counts photons");
  if (list.sweeps().size() > 1) throw InputError("a series can hold only one sweep");
  if (first.image.packing.encoding == bragg::Encoding::byte_offset) throw InputError("only NXmx files can be sent");
  SeriesHeader header{.width = panel.width,
                      .height = panel.height,
                      .channels = {channel_name},
                      .wavelength = first.beam.wavelength,
                      .distance = panel.distance(),
                      .pixel_x = panel.pixel_fast,
                      .pixel_y = panel.pixel_slow,
                      .beam_centre = {{-panel.origin.x / panel.pixel_fast, panel.origin.y / panel.pixel_slow}},
                      .thickness = panel.thickness,
                      .saturation = std::max(panel.trusted_max, 0.0),
                      .material = panel.material,
                      .description = "played by Ewald"};
  if (!list.sweeps().empty()) {
    header.start_angle = list.sweeps()[0].scan.start;
    header.step = list.sweeps()[0].scan.step;
  }
  if (first.bad_pixels) header.mask.assign(first.bad_pixels->begin(), first.bad_pixels->end());
  return header;
}

/// DECTRIS's pixels are unsigned, and all ones is their flag. Any other negative number needs its sign.
bool needs_sign(const bragg::Frame& frame) {
  return frame.image.packing.is_signed && frame.detector->panels[0].trusted_min < 0;
}

/// A frame's bytes, with room for the head of its message in front of them.
struct LoadedFrame {
  static constexpr std::size_t head_room = 512;

  LoadedFrame(const bragg::StoredImage& image, bool is_signed)
      : format{image.width, image.height, image.packing.encoding, image.packing.element_bytes, is_signed} {
    bytes.reserve(head_room + image.packing.size);
    bytes.resize(head_room);
    const std::span<const std::uint8_t> packed = image.bytes.span().subspan(image.packing.start, image.packing.size);
    bytes.insert(bytes.end(), packed.begin(), packed.end());
  }

  std::span<const std::uint8_t> chunk() const { return std::span(bytes).subspan(head_room); }
  std::span<const std::uint8_t> with_head(std::span<const std::uint8_t> head) {
    if (head.size() > head_room) throw std::logic_error("a message's head is larger than its room");
    const std::span<std::uint8_t> message = std::span(bytes).subspan(head_room - head.size());
    std::ranges::copy(head, message.begin());
    return message;
  }

  PixelFormat format;
  std::vector<std::uint8_t> bytes;
};

/// Keeps frames that have left for when they are sent again, since loading costs more than sending.
class SentFrames {
 public:
  explicit SentFrames(std::size_t count) : frames_(count) {}

  std::unique_ptr<LoadedFrame> take(std::size_t index) {
    const std::scoped_lock lock(mutex_);
    if (frames_[index]) bytes_ -= frames_[index]->bytes.size();
    return std::move(frames_[index]);
  }
  void keep(std::size_t index, std::unique_ptr<LoadedFrame> frame) {
    constexpr std::size_t max_bytes = std::size_t{2} << 30;
    const std::scoped_lock lock(mutex_);
    if (frames_[index] || bytes_ + frame->bytes.size() > max_bytes) return;
    bytes_ += frame->bytes.size();
    frames_[index] = std::move(frame);
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<LoadedFrame>> frames_;
  std::size_t bytes_ = 0;
};

}  // namespace

Player::Player(PlayerSettings settings) : settings_(std::move(settings)) {
  if (settings_.addresses.empty()) throw InputError("a stream needs an address");
  const auto patience = std::chrono::duration_cast<std::chrono::milliseconds>(Seconds(settings_.patience));
  for (const std::string& address : settings_.addresses) sockets_.emplace_back(address, patience);
}

std::vector<std::string> Player::addresses() const {
  std::vector<std::string> all;
  std::ranges::transform(sockets_, std::back_inserter(all), &PushSocket::address);
  return all;
}

Player::Played Player::play(Engine& engine, const std::filesystem::path& file) {
  FrameList list({file}, {});
  list.inspect(engine);
  const bragg::Frame first = list.read(engine, 0);
  SeriesHeader header = header_of(list, first);
  const std::size_t count = header.planned_frames = settings_.frames.value_or(list.size());
  if (header.step != 0 && count > list.size())
    throw InputError(fmt::format("the sweep has only {} frames to send", list.size()));
  header.count_time = header.frame_time = settings_.rate ? 1 / *settings_.rate : 0;
  std::random_device random;
  const std::string id = fmt::format("ewald-{:08x}", random());

  for (PushSocket& socket : sockets_) socket.wait_for_receiver();
  sockets_.front().send(format_message({Message::Type::start, 1, id, std::make_shared<SeriesHeader>(header)}));
  const Clock::time_point start = Clock::now();
  std::atomic<std::size_t> bytes = 0;
  const auto sent = std::make_shared<SentFrames>(list.size());
  const auto send_share = [&](PushSocket& socket, std::size_t offset) {
    for (std::size_t i = offset; i < count; i += sockets_.size()) {
      const std::size_t index = i % list.size();
      std::unique_ptr<LoadedFrame> loaded = sent->take(index);
      if (!loaded) loaded = std::make_unique<LoadedFrame>(list.read(engine, index).image, needs_sign(first));
      const auto let_go = [sent, index, comes_again = i + list.size() < count](LoadedFrame* own) {
        std::unique_ptr<LoadedFrame> frame(own);
        if (comes_again) sent->keep(index, std::move(frame));
      };
      const std::shared_ptr<LoadedFrame> frame(loaded.release(), let_go);
      const Message image{Message::Type::image, 1, id, nullptr, i, {{channel_name, frame->format, frame->chunk()}}};
      std::this_thread::sleep_until(start + Seconds(static_cast<double>(i) * header.frame_time));
      socket.lend({frame, frame->with_head(format_message(image))});
      bytes += frame->chunk().size();
    }
  };
  std::vector<std::future<void>> shares;
  for (PushSocket& socket : sockets_)
    shares.push_back(std::async(std::launch::async, send_share, std::ref(socket), shares.size()));
  for (std::future<void>& share : shares) share.get();
  sockets_.front().send(format_message({Message::Type::end, 1, id}));
  return {count, bytes, Seconds(Clock::now() - start).count()};
}

}  // namespace ewald::io::stream
