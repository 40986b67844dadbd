#include "runtime/io/stream/followed_files.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "runtime/io/digests.hpp"
#include "runtime/io/images/nxmx/nxmx_source.hpp"

namespace ewald::io::stream {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

/// The frames that a master is going to have, or 0 if it does not say.
std::size_t planned_frames(const fs::path& path) {
  if (!is_hdf5(path)) return 0;
  const NxmxMaster master(path);
  constexpr double max_planned = 1 << 22;  // No master may have more frames.
  const double stated = master.detector_number({"detectorSpecific/nimages"}).value_or(0) *
                        master.detector_number({"detectorSpecific/ntrigger"}).value_or(1);
  if (stated >= 1 && stated <= max_planned) return static_cast<std::size_t>(stated);
  const hdf5::Id frames(H5Dopen2(master.id(), (master.data + "/data").c_str(), H5P_DEFAULT));
  std::array<hsize_t, H5S_MAX_RANK> limits{};
  if (!frames || H5Sget_simple_extent_dims(hdf5::Id(H5Dget_space(frames.get())).get(), nullptr, limits.data()) < 1)
    return 0;
  return static_cast<double>(limits[0]) > max_planned ? 0 : limits[0];
}

Clock::duration age_of_newest(const std::vector<fs::path>& files) {
  auto age = Clock::duration::max();
  for (const fs::path& file : files) {
    std::error_code missing;
    const fs::file_time_type written = fs::last_write_time(file, missing);
    if (!missing) age = std::min<Clock::duration>(age, fs::file_time_type::clock::now() - written);
  }
  return std::clamp<Clock::duration>(age, 0s, 24h);
}

}  // namespace

FollowedFiles::FollowedFiles(Engine& engine, Settings settings, const std::atomic<bool>& interrupted)
    : engine_(engine),
      settings_(std::move(settings)),
      thread_([this, &interrupted](const std::stop_token& stop) { follow(stop, interrupted); }) {}

std::shared_lock<std::shared_mutex> FollowedFiles::lock_for_reading() const {
  const std::scoped_lock turn(turnstile_);
  return std::shared_lock(files_mutex_);
}

/// 0 if nothing is there.
std::uint64_t FollowedFiles::signature() const {
  std::vector<fs::path> paths(settings_.names.begin(), settings_.names.end());
  if (const Snapshot last = snapshot(); last.list) std::ranges::copy(last.list->files(), std::back_inserter(paths));
  std::uint64_t hash = 0;
  for (const fs::path& path : paths) {
    struct stat status {};
    std::error_code unreadable;
    if (stat(path.c_str(), &status) != 0 || (S_ISDIR(status.st_mode) && fs::is_empty(path, unreadable))) continue;
    for (const std::int64_t word : {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec})
      hash = hash_with(hash, word);
  }
  return hash;
}

/// Frames are written in their order, so a bisection finds the last that is whole.
std::size_t FollowedFiles::count_ready(const FrameList& list, std::size_t known) const {
  const auto is_whole = [&](std::size_t index) {
    try {
      list.read(engine_, index).image.check();
      return true;
    } catch (const InputError&) {
      return false;
    }
  };
  std::size_t low = std::min(known, list.size()), high = list.size();
  for (std::size_t probe = high - 1; low < high; probe = (low + high) / 2) {
    if (is_whole(probe)) {
      low = probe + 1;
    } else {
      high = probe;
    }
  }
  return low;
}

bool FollowedFiles::look() {
  Snapshot next = snapshot();
  std::size_t planned = 0;
  try {
    const std::scoped_lock turn(turnstile_);
    const std::scoped_lock files(files_mutex_);
    close_frame_datasets();  // HDF5 would answer from what it has cached of an open file.
    const auto list = std::make_shared<FrameList>(settings_.names, settings_.options);
    list->inspect(engine_);
    for (const std::string& name : settings_.names) {
      const std::size_t own = planned_frames(name);
      if (own == 0) {
        planned = 0;
        break;
      }
      planned += list->count_selected(name, own);
    }
    next = {list, count_ready(*list, next.ready)};
  } catch (const std::exception& error) {
    next.error = error.what();
  }
  const std::scoped_lock lock(mutex_);
  if (!next.list && snapshot_.error.empty() && settings_.note) settings_.note("Waiting for frames: " + next.error);
  snapshot_ = next;
  if (next.error.empty()) reception_.planned = planned;
  reception_.received = next.ready;
  arrivals_.resize(std::max(arrivals_.size(), next.ready), Clock::now());
  changed_.notify_all();
  return planned > 0 && next.ready >= planned;
}

void FollowedFiles::follow(const std::stop_token& stop, const std::atomic<bool>& interrupted) {
  constexpr auto min_pause = 20ms;
  constexpr auto max_time_between_looks = 1s;  // A file's times are too coarse to show every change.
  constexpr int pause_in_looks = 3;
  Clock::time_point last_frame = Clock::now(), last_look;
  std::uint64_t seen = 0;
  bool is_complete = false;
  for (bool is_first = true; !is_complete && !stop.stop_requested(); is_first = false) {
    const Clock::time_point start = Clock::now();
    const std::uint64_t now_seen = signature();
    const bool is_silent = Seconds(start - last_frame).count() > settings_.timeout.value_or(usual_timeout);
    const bool is_last = is_silent || interrupted;
    const std::size_t before = snapshot().ready;
    if (std::exchange(seen, now_seen) != now_seen || is_last || start > last_look + max_time_between_looks) {
      is_complete = look();
      last_look = Clock::now();
    }
    const Snapshot after = snapshot();
    const bool has_grown = after.ready > before;
    if (has_grown || (now_seen == 0 && !settings_.timeout)) last_frame = Clock::now();
    if (has_grown && is_first) last_frame -= age_of_newest(after.list->files());  // It may have ended long ago.
    if (is_complete || (is_last && (interrupted || !has_grown))) break;
    const Clock::time_point next =
        Clock::now() + std::max<Clock::duration>(min_pause, pause_in_looks * (Clock::now() - start));
    while (Clock::now() < next && !interrupted && !stop.stop_requested()) std::this_thread::sleep_for(min_pause);
  }
  const std::scoped_lock lock(mutex_);
  reception_.has_ended = true;
  reception_.was_interrupted = interrupted && !is_complete;
  if (const std::size_t ready = snapshot_.ready; !reception_.was_interrupted && reception_.planned > ready) {
    reception_.faults.push_back({Fault::missing_frames, reception_.planned - ready,
                                 fmt::format("frame {} of {}", ready + 1, reception_.planned)});
  }
  changed_.notify_all();
}

FollowedFiles::Snapshot FollowedFiles::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return snapshot_;
}

Reception FollowedFiles::reception() const {
  const std::scoped_lock lock(mutex_);
  return reception_;
}

bool FollowedFiles::wait_for(std::size_t index, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, stop, [&] { return index < snapshot_.ready || reception_.has_ended; });
  return index < snapshot_.ready && !stop.stop_requested();
}

bool FollowedFiles::wait_for_end(Clock::duration patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return reception_.has_ended; });
}

Clock::time_point FollowedFiles::arrival(std::size_t index) const {
  const std::scoped_lock lock(mutex_);
  return arrivals_.at(index);
}

}  // namespace ewald::io::stream
