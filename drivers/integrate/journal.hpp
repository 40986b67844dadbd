// Every frame's result, kept beside the outputs until they are whole, so that --resume can go on from there.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "drivers/integrate/rank_stream.hpp"

namespace ewald::integrate {

class Journal {
 public:
  /// With an empty path it keeps nothing. `fingerprint` stands for the options and the input. Throws InputError if a
  /// journal that is to be resumed has another.
  Journal(cli::Run& run, std::filesystem::path path, std::uint64_t fingerprint, bool resumes);
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  /// Gives the sink the next results of the earlier run, up to `count`. Returns how many.
  std::size_t replay(std::size_t count, const Sink& sink);
  /// If this cannot be written, the run goes on without a journal.
  void add(const bragg::FrameResult& result);
  void remove();
  /// For a run whose outputs are written. Returns the file to remove once they are in place, if there is one.
  std::filesystem::path finish() const { return file_ >= 0 ? path_ : std::filesystem::path(); }
  /// Whether it holds nothing but results of this run.
  bool is_new() const { return writing_.valid() && !has_resumed_; }

 private:
  bool open(bool creates);
  bool write(const std::vector<bragg::FrameResult>& results) const;
  void give_up(std::string_view cause);

  cli::Run& run_;
  std::filesystem::path path_;
  std::string header_;
  int file_ = -1;
  bool has_resumed_ = false, is_replaying_ = false;
  std::vector<bragg::FrameResult> waiting_;
  Future<bool> writing_;
  std::chrono::steady_clock::time_point last_write_ = std::chrono::steady_clock::now();
};

}  // namespace ewald::integrate
