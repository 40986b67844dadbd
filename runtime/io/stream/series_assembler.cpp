#include "runtime/io/stream/series_assembler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

namespace ewald::io::stream {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

/// For frames that an end or the next start has overtaken; for a start or an end that is overdue; and for a sender
/// to come back.
constexpr auto straggler_patience = 1s, message_patience = 2s, sender_patience = 5s;
constexpr std::size_t max_early_bytes = std::size_t{256} << 20, max_early_messages = 1 << 14;

std::string name_of(const std::pair<std::uint64_t, std::string>& identity) {
  return identity.second.empty() ? fmt::format("series {}", identity.first)
                                 : fmt::format("series {} '{}'", identity.first, identity.second);
}

std::vector<std::string_view> changes_between(const SeriesHeader& a, const SeriesHeader& b) {
  std::vector<std::string_view> changes;
  if (a.wavelength != b.wavelength) changes.emplace_back("the wavelength");
  if (a.distance != b.distance) changes.emplace_back("the distance");
  if (a.beam_centre != b.beam_centre) changes.emplace_back("the beam centre");
  if (std::tie(a.width, a.height, a.pixel_x, a.pixel_y) != std::tie(b.width, b.height, b.pixel_x, b.pixel_y))
    changes.emplace_back("the pixels");
  return changes;
}

}  // namespace

std::string safe_name(std::string_view text) {
  constexpr std::size_t max_length = 48;
  std::string name(text.substr(0, max_length));
  std::ranges::replace_if(
      name, [](unsigned char c) { return c > 'z' || (std::isalnum(c) == 0 && c != '-'); }, '_');
  return name;
}

SeriesAssembler::SeriesAssembler(ReceiverSettings settings,
                                 std::function<void(std::shared_ptr<ReceivedSeries>)> publish)
    : settings_(std::move(settings)),
      publish_(std::move(publish)),
      budget_(std::make_shared<MemoryBudget>()),
      idle_faults_(std::make_shared<FaultLog>(settings_.warn)) {
  budget_->limit = settings_.memory_bytes;
}

SeriesAssembler::Open* SeriesAssembler::find(const Identity& identity) {
  const auto found = std::ranges::find(open_.rbegin(), open_.rend(), identity, &Open::identity);
  return found == open_.rend() ? nullptr : &*found;
}

FaultLog& SeriesAssembler::current_faults() { return open_.empty() ? *idle_faults_ : *open_.back().faults; }

SeriesAssembler::Open& SeriesAssembler::open(const Identity& identity, std::shared_ptr<const SeriesHeader> header) {
  std::shared_ptr<FaultLog> faults = std::exchange(idle_faults_, std::make_shared<FaultLog>(settings_.warn));
  return open_.emplace_back(Open{identity, std::move(header), std::move(faults), Clock::now()});
}

void SeriesAssembler::take(const SharedBytes& bytes) {
  Parsed parsed{{}, bytes.owner, bytes.bytes.size(), Clock::now()};
  last_heard_ = parsed.arrival;
  try {
    parsed.message = read_message(bytes.bytes);
  } catch (const InputError& error) {
    return current_faults().add(Fault::malformed_messages, error.what());
  }
  if (parsed.message.type == Message::Type::start) return take_start(parsed);
  if (parsed.message.type != Message::Type::other) route(std::move(parsed));
}

void SeriesAssembler::take(const PullSocket::Event& event) {
  if (event.kind == PullSocket::Event::Kind::cut_off) {
    current_faults().add(Fault::oversized_messages,
                         fmt::format("{} sent over {} MB at once, or is no ZeroMQ sender, so it was connected anew",
                                     event.address, max_message_bytes >> 20));
  } else if (!open_.empty() && !open_.back().has_end) {
    current_faults().add(Fault::sender_reconnected, event.address);
  }
}

void SeriesAssembler::take_start(const Parsed& start) {
  const Identity identity = start.identity();
  const std::shared_ptr<const SeriesHeader>& header = start.message.header;
  if (Open* const same = find(identity); same != nullptr && !same->has_end && *same->header == *header)
    return same->faults->add(Fault::repeated_start, name_of(identity));
  for (Open& older : open_) {
    if (!std::exchange(older.is_superseded, true) && !older.has_end && older.frames)
      older.faults->add(Fault::sender_restarted, name_of(identity));
  }
  // Frames of the same name can no longer be told apart. An arming without frames makes way too.
  std::erase_if(open_, [&](Open& older) {
    const bool ends = older.identity == identity || (!older.frames && !settings_.keeps_running);
    if (ends && older.frames) close(older, false);
    if (ends && !older.frames) idle_faults_ = older.faults;
    return ends;
  });
  if (!settings_.keeps_running && published_ > 0)
    return current_faults().add(Fault::stray_messages, name_of(identity) + " began; only one series is taken");

  FaultLog& faults = *open(identity, header).faults;
  if (!header->mask_error.empty()) faults.add(Fault::unusable_mask, header->mask_error);
  if (const std::vector changes = changes_between(last_header_ ? *last_header_ : *header, *header); !changes.empty())
    faults.add(Fault::geometry_changed, fmt::format("{}; each series has its own", fmt::join(changes, ", ")));
  last_header_ = header;
  adopt_early_messages(identity);
}

void SeriesAssembler::route(Parsed parsed) {
  Open* const series = find(parsed.identity());
  if (series != nullptr && parsed.message.type == Message::Type::end) {
    series->has_end = true;
    series->last_heard = Clock::now();
  } else if (series != nullptr) {
    held_.push_back(std::move(parsed));
    deliver_held();
  } else if (!settings_.keeps_running && published_ > 0) {
    current_faults().add(Fault::stray_messages, "of " + name_of(parsed.identity()));
  } else {
    early_bytes_ += parsed.size;
    early_.push_back(std::move(parsed));
  }
}

void SeriesAssembler::adopt_early_messages(const Identity& identity) {
  early_bytes_ = 0;
  for (Parsed& parsed : std::exchange(early_, {})) {
    if (parsed.identity() == identity) {
      route(std::move(parsed));
    } else {
      early_bytes_ += parsed.size;
      early_.push_back(std::move(parsed));
    }
  }
}

void SeriesAssembler::settle_early_messages(bool is_urgent) {
  while (!early_.empty() && (is_urgent || early_bytes_ > max_early_bytes || early_.size() > max_early_messages ||
                             Clock::now() > early_.front().arrival + message_patience)) {
    const Identity identity = early_.front().identity();
    const bool was_open = closed_ && closed_->identity == identity;
    const bool is_wanted = settings_.keeps_running || (open_.empty() && published_ == 0);
    if (early_.front().message.type == Message::Type::end || !is_wanted || (was_open && closed_->had_end)) {
      current_faults().add(Fault::stray_messages, "of " + name_of(identity));
      early_bytes_ -= early_.front().size;
      early_.pop_front();
      continue;
    }
    // Another series' geometry could be wrong in ways that no one would notice, so only its own will do.
    Open& series = open(identity, was_open ? closed_->header : std::make_shared<const SeriesHeader>());
    if (!was_open) series.faults->add(Fault::missing_start, name_of(identity));
    adopt_early_messages(identity);
  }
}

void SeriesAssembler::deliver_held() {
  for (; !held_.empty(); held_.pop_front()) {
    Open* const series = find(held_.front().identity());
    if (series == nullptr) {
      current_faults().add(Fault::stray_messages, "of " + name_of(held_.front().identity()));
      continue;
    }
    if (!deliver(*series, held_.front())) return;
    series->last_heard = Clock::now();
  }
}

bool SeriesAssembler::deliver(Open& series, const Parsed& image) {
  const SeriesHeader& header = *series.header;
  const std::vector<Channel>& channels = image.message.channels;
  const auto channel =
      header.channels.empty() ? channels.begin() : std::ranges::find(channels, header.channels[0], &Channel::name);
  const auto refuse = [&](Fault fault, std::string_view cause) {
    series.faults->add(fault, fmt::format("the image_id {} {}", image.message.image_id, cause));
    return true;
  };
  if (channel == channels.end()) return refuse(Fault::mismatched_frames, "lacks the channel " + header.channels[0]);
  const PixelFormat& format = channel->format;
  if (header.width > 0 && (format.width != header.width || format.height != header.height)) {
    return refuse(Fault::mismatched_frames, fmt::format("has {} x {} pixels, and its start {} x {}", format.width,
                                                        format.height, header.width, header.height));
  }
  if (series.frames && format != series.frames->description().format)
    return refuse(Fault::mismatched_frames, "has another size, type or compression than the first");
  if (channel->chunk.size() > format.max_chunk_bytes())
    return refuse(Fault::oversized_messages, fmt::format("has {} bytes, twice its pixels'", channel->chunk.size()));
  if (!series.frames) {
    series.frames = std::make_shared<ReceivedSeries>(
        ReceivedSeries::Description{name_of(series.identity), make_folder(series.identity), series.header, format,
                                    settings_.saves},
        budget_, series.faults);
    ++published_;
    publish_(series.frames);
  }
  SharedBytes chunk{image.owner, channel->chunk};
  constexpr std::size_t max_overhead = 1 << 12;
  if (image.size > chunk.bytes.size() + max_overhead) {  // The budget counts no other channel, and no user's data.
    const auto copy = std::make_shared<const std::vector<std::uint8_t>>(chunk.bytes.begin(), chunk.bytes.end());
    chunk = {copy, *copy};
  }
  return series.frames->offer({image.message.image_id, std::move(chunk), image.arrival});
}

fs::path SeriesAssembler::make_folder(const Identity& identity) {
  if (!settings_.keeps_running) return settings_.folder;
  std::error_code failure;  // It shows again when a file is written there.
  for (const fs::directory_entry& entry : fs::directory_iterator(settings_.folder, failure)) {
    constexpr std::size_t max_number = 99'999;  // Above that it is a date, or the like.
    const std::size_t number = std::strtoul(entry.path().filename().c_str(), nullptr, 10);
    if (number <= max_number) folder_number_ = std::max(folder_number_, number);
  }
  const std::string name = safe_name(identity.second.empty() ? std::to_string(identity.first) : identity.second);
  for (;;) {
    fs::path folder = settings_.folder / fmt::format("{:04}_{}", ++folder_number_, name);
    if (fs::create_directory(folder, failure) || (failure && failure != std::errc::file_exists)) return folder;
  }
}

bool SeriesAssembler::is_over(Open& series, bool is_connected) {
  const Clock::time_point now = Clock::now();
  const Seconds silence = now - series.last_heard;
  if (series.has_end || series.is_superseded) return silence > straggler_patience;
  if (series.frames && series.frames->is_complete()) return silence > message_patience;
  if (!is_connected && silence > sender_patience && now > last_connected_ + sender_patience) {
    series.faults->add(Fault::sender_lost, fmt::format("no connection for {} s", sender_patience.count()));
    return true;
  }
  // An armed detector may wait long for its trigger.
  const double timeout =
      settings_.timeout.value_or(series.frames ? usual_timeout + series.header->frame_time : INFINITY);
  if (!(silence.count() > timeout)) return false;
  series.faults->add(Fault::sender_silent, fmt::format("no message for {:.3g} s", timeout));
  return true;
}

void SeriesAssembler::close(Open& series, bool is_interrupted) {
  if (!series.has_end && !is_interrupted) series.faults->add(Fault::missing_end, name_of(series.identity));
  if (series.frames) {
    series.frames->end(is_interrupted);
  } else {
    if (!is_interrupted && series.header->planned_frames > 0)
      series.faults->add(Fault::missing_frames, "all of " + name_of(series.identity), series.header->planned_frames);
    if (!settings_.keeps_running) idle_faults_ = series.faults;
  }
  closed_ = {series.identity, series.header, series.has_end};
  has_finished_ = has_finished_ || !settings_.keeps_running;
}

void SeriesAssembler::tick(bool is_connected, bool is_drained) {
  deliver_held();
  if (!is_holding_back()) settle_early_messages(false);
  const Clock::time_point now = Clock::now();
  if (is_connected) last_connected_ = now;
  std::erase_if(open_, [&](Open& series) {
    if (series.frames) series.frames->tick(now);
    const bool is_held = std::ranges::count(held_, series.identity, &Parsed::identity) > 0;
    // Unless it is older than the series that is held back, its messages may be among those that wait.
    const bool may_be_silent = is_drained || (is_holding_back() && !is_held && &series == &open_.front());
    const bool is_whole = series.has_end && series.frames && series.frames->is_complete() && !is_held;
    if (!is_whole && !(may_be_silent && !is_held && is_over(series, is_connected))) return false;
    close(series, false);
    return true;
  });
  if (is_holding_back()) last_heard_ = now;
  if (settings_.timeout && open_.empty() && early_.empty() && Seconds(now - last_heard_).count() > *settings_.timeout)
    has_finished_ = true;
}

void SeriesAssembler::interrupt() {
  settle_early_messages(true);
  deliver_held();
  if (!held_.empty()) current_faults().add(Fault::dropped_frames, "at the interruption", held_.size());
  held_.clear();
  for (Open& series : open_) close(series, true);
  open_.clear();
  has_finished_ = true;
}

}  // namespace ewald::io::stream
