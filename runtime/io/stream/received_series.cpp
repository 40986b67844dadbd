#include "runtime/io/stream/received_series.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ewald::io::stream {
namespace {

using namespace std::chrono_literals;

/// For a frame that later ones have overtaken.
constexpr auto gap_patience = 2s;
constexpr auto flush_delay = 10ms;
/// As many as a master may have.
constexpr std::size_t max_frames = std::size_t{1} << 22;
/// How far an id may lie beyond all before it: within the planned frames, and past them.
constexpr std::size_t max_leap = 1 << 16, max_leap_past_plan = 16;

std::string name_of(std::size_t id) { return fmt::format("frame {}", id + 1); }

}  // namespace

ReceivedSeries::ReceivedSeries(Description description, std::shared_ptr<MemoryBudget> budget,
                               std::shared_ptr<FaultLog> faults)
    : description_(std::move(description)), budget_(std::move(budget)), faults_(std::move(faults)) {
  if (!description_.saves) return;
  try {
    recording_ = std::make_shared<Recording>(file(), *description_.header, description_.format);
    recording_->publish();
  } catch (const std::exception& error) {
    save_error_ = error.what();
  }
}

ReceivedSeries::~ReceivedSeries() { budget_->used -= bytes_; }

bool ReceivedSeries::is_acceptable(std::size_t id) {
  const std::scoped_lock lock(mutex_);
  const std::size_t planned = description_.header->planned_frames;
  const std::size_t leap = planned > 0 && id >= planned ? max_leap_past_plan : slots_.empty() ? max_frames : max_leap;
  if (id >= std::min(max_frames, slots_.size() + leap)) {
    faults_->add(Fault::mismatched_frames, fmt::format("the image_id {} lies far beyond the others", id));
    return false;
  }
  if (id >= slots_.size() || slots_[id].state == Slot::State::awaited) return true;
  faults_->add(Fault::repeated_frames, name_of(id));
  return false;
}

bool ReceivedSeries::save(const ArrivedFrame& frame) {
  if (!description_.saves || !save_error_.empty()) return false;
  try {
    recording_->add(frame.id, frame.chunk.bytes);
    if (!flush_due_) flush_due_ = Clock::now() + flush_delay;
    return true;
  } catch (const std::exception& error) {
    save_error_ = error.what();
    return false;
  }
}

bool ReceivedSeries::spool(const ArrivedFrame& frame, Slot& slot) {
  if (!spool_error_.empty()) return false;
  try {
    if (!spool_) {
      auto made = std::make_shared<NamelessFile>(description_.folder);
      spool_bytes_ = 0;
      const std::scoped_lock lock(mutex_);
      spool_ = std::move(made);
    }
    const std::filesystem::path name = description_.folder / "waiting frames";
    require_room(name, spool_bytes_, slot.size);
    if (!spool_->write(spool_bytes_, frame.chunk.bytes.data(), slot.size))
      throw std::runtime_error(name.string() + ": writing failed");
    slot.spool_offset = std::exchange(spool_bytes_, spool_bytes_ + slot.size);
    return true;
  } catch (const std::exception& error) {
    spool_error_ = error.what();
    return false;
  }
}

/// Holding the sender back loses nothing, but it is a deadlock if the job cannot go on without further frames.
ReceivedSeries::Overflow ReceivedSeries::choose_overflow() {
  const std::scoped_lock lock(mutex_);
  if (release_limit_ > 0) {
    if (released_ < places_.size()) return Overflow::hold_back;
    settle(slots_.size());
    return Overflow::keep;
  }
  if (job_waits_since_ && Clock::now() > *job_waits_since_ + gap_patience) needs_every_frame_ = true;
  if (places_.empty()) settle(slots_.size());
  if (places_.empty()) return Overflow::keep;
  return needs_every_frame_ ? Overflow::drop : Overflow::hold_back;
}

bool ReceivedSeries::offer(const ArrivedFrame& frame) {
  if (!is_acceptable(frame.id)) return true;
  const std::size_t size = frame.chunk.bytes.size();
  Slot slot{.state = Slot::State::kept, .size = static_cast<std::uint32_t>(size), .arrival = frame.arrival};
  const bool fits = budget_->used + size <= budget_->limit;
  if (fits) {
    slot.chunk = frame.chunk;
  } else {
    slot.is_saved = save(frame);
    slot.is_spooled = !slot.is_saved && spool(frame, slot);
  }
  if (!fits && !slot.is_saved && !slot.is_spooled) {
    const Overflow overflow = choose_overflow();
    if (overflow == Overflow::hold_back) return false;
    if (overflow == Overflow::keep) {
      slot.chunk = frame.chunk;
    } else {
      slot.state = Slot::State::dropped;
      faults_->add(Fault::dropped_frames, fmt::format("{}; {}", name_of(frame.id), spool_error_));
    }
  }
  {
    const std::scoped_lock lock(mutex_);
    place(frame, slot);
  }
  changed_.notify_all();
  if (!description_.saves) return true;
  if (slot.is_saved || (fits && save(frame))) {  // The job need not wait for the disk.
    const std::scoped_lock lock(mutex_);
    slots_[frame.id].is_saved = true;
    ++saved_;
  } else {
    faults_->add(Fault::unsaved_frames, fmt::format("{}; {}", name_of(frame.id), save_error_));
  }
  return true;
}

void ReceivedSeries::place(const ArrivedFrame& frame, const Slot& slot) {
  if (frame.id < slots_.size()) faults_->add(Fault::reordered_frames, name_of(frame.id));
  slots_.resize(std::max(slots_.size(), frame.id + 1));
  slots_[frame.id] = slot;
  last_id_ = frame.id;
  ++received_;
  received_of_planned_ += frame.id < description_.header->planned_frames ? 1 : 0;
  spooled_ += slot.is_spooled ? 1 : 0;
  bytes_ += slot.chunk.bytes.size();
  budget_->used += slot.chunk.bytes.size();
  if (frame.id < settled_) {
    faults_->take_back(Fault::missing_frames);
    faults_->add(Fault::late_frames, name_of(frame.id));
    places_.push_back({static_cast<std::uint32_t>(frame.id), false});
    has_late_frames_ = true;
  }
  settle(0);
}

void ReceivedSeries::settle(std::size_t give_up_before) {
  for (; settled_ < slots_.size(); ++settled_) {
    const bool is_missing = slots_[settled_].state == Slot::State::awaited;
    if (is_missing && settled_ >= give_up_before) break;
    if (is_missing) faults_->add(Fault::missing_frames, name_of(settled_));
    places_.push_back({static_cast<std::uint32_t>(settled_), is_missing});
  }
  release_due();
}

void ReceivedSeries::flush() {
  flush_due_.reset();
  try {
    recording_->flush();
  } catch (const std::exception& error) {
    save_error_ = error.what();
    faults_->add(Fault::unsaved_frames, "the last that were written; " + save_error_);
  }
}

void ReceivedSeries::tick(Clock::time_point now) {
  if (flush_due_ && now >= *flush_due_) flush();
  std::shared_ptr<NamelessFile> emptied;  // It is closed outside the lock.
  const std::scoped_lock lock(mutex_);
  if (spool_ && spooled_ == 0 && spool_error_.empty()) emptied = std::move(spool_);
  const std::size_t before = settled_;
  // One id that leaps ahead does not make the frames overdue that are still coming in their order.
  while (settled_ < last_id_) {
    std::size_t next = settled_;
    while (slots_[next].state == Slot::State::awaited) ++next;
    if (now < slots_[next].arrival + gap_patience) break;
    settle(next);
  }
  if (settled_ > before) changed_.notify_all();
}

bool ReceivedSeries::is_complete() const {
  const std::scoped_lock lock(mutex_);
  return received_of_planned_ > 0 && received_of_planned_ == description_.header->planned_frames &&
         received_ == slots_.size();
}

void ReceivedSeries::end(bool is_interrupted) {
  if (flush_due_) flush();
  const std::scoped_lock lock(mutex_);
  settle(slots_.size());
  const std::size_t planned = description_.header->planned_frames;
  if (!is_interrupted && planned > slots_.size())
    faults_->add(Fault::missing_frames, fmt::format("{} of {}", name_of(slots_.size()), planned),
                 planned - slots_.size());
  has_ended_ = true;
  was_interrupted_ = is_interrupted;
  changed_.notify_all();
  ended_.notify_all();
}

Reception ReceivedSeries::reception() const {
  const std::scoped_lock lock(mutex_);
  return {
      description_.header->planned_frames, received_, saved_, bytes_, has_ended_, was_interrupted_, faults_->counts()};
}

std::size_t ReceivedSeries::settled() const {
  const std::scoped_lock lock(mutex_);
  return settled_;
}

bool ReceivedSeries::has_late_frames() const {
  const std::scoped_lock lock(mutex_);
  return has_late_frames_;
}

ReceivedSeries::Place ReceivedSeries::at(std::size_t place) const {
  const std::scoped_lock lock(mutex_);
  return places_.at(place);
}

bool ReceivedSeries::wait_for(std::size_t place, const std::stop_token& stop, bool needs) {
  std::unique_lock lock(mutex_);
  if (needs) job_waits_since_ = Clock::now();
  changed_.wait(lock, stop, [&] { return place < places_.size() || has_ended_; });
  if (needs) job_waits_since_.reset();
  return place < places_.size() && !stop.stop_requested();
}

bool ReceivedSeries::wait_for_end(Clock::duration patience) {
  std::unique_lock lock(mutex_);
  needs_every_frame_ = true;
  return ended_.wait_for(lock, patience, [&] { return has_ended_; });
}

bragg::StoredImage ReceivedSeries::read(Engine& engine, std::size_t id) const {
  std::unique_lock lock(mutex_);
  const Slot slot = id < slots_.size() ? slots_[id] : Slot{};
  const std::shared_ptr<NamelessFile> spool = slot.is_spooled ? spool_ : nullptr;
  lock.unlock();
  if (slot.state == Slot::State::awaited) throw bragg::DamagedFrame("it did not come");
  if (!slot.chunk.owner && !slot.is_saved && !spool) throw bragg::DamagedFrame("it could not be kept");
  const PixelFormat& format = description_.format;
  bragg::StoredImage image{engine.array<std::uint8_t>(slot.size),
                           {format.encoding, format.element_bytes, format.is_signed, 0, slot.size},
                           format.width,
                           format.height};
  if (slot.chunk.owner) {
    std::ranges::copy(slot.chunk.bytes, image.bytes.begin());
  } else if (slot.is_saved) {
    recording_->read(id, image.bytes.span());
  } else if (!spool->read(slot.spool_offset, image.bytes.data(), slot.size)) {
    throw bragg::DamagedFrame("it cannot be read back from the disk");
  }
  return image;
}

Clock::time_point ReceivedSeries::arrival(std::size_t id) const {
  const std::scoped_lock lock(mutex_);
  return slots_.at(id).arrival;
}

void ReceivedSeries::release_before(std::size_t place, std::optional<std::size_t> spared) {
  const std::scoped_lock lock(mutex_);
  const std::optional<std::size_t> former = std::exchange(spared_, spared);
  if (former && former != spared && *former < released_) release(*former);
  release_limit_ = std::max(release_limit_, place);
  release_due();
}

void ReceivedSeries::release_due() {
  for (; released_ < std::min(release_limit_, places_.size()); ++released_) {
    if (released_ != spared_) release(released_);
  }
}

void ReceivedSeries::release(std::size_t place) {
  Slot& slot = slots_[places_[place].id];
  if (places_[place].is_missing || slot.state != Slot::State::kept) return;
  bytes_ -= slot.chunk.bytes.size();
  budget_->used -= slot.chunk.bytes.size();
  spooled_ -= std::exchange(slot.is_spooled, false) ? 1 : 0;
  slot.chunk = {};
  slot.state = Slot::State::released;
}

}  // namespace ewald::io::stream
