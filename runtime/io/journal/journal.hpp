// Every frame's result, kept beside the outputs until they are whole, so that an interrupted run can go on from there.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runtime/bragg/bragg.hpp"
#include "runtime/io/background_writer.hpp"

namespace ewald::io {

/// A run that starts anew leaves the journals of interrupted ones whole, and takes the first free name of NAME, NAME.1,
/// NAME.2 and so on. One that resumes takes the longest of its own fingerprint.
class Journal {
 public:
  /// A run was to be resumed, but only others have left journals.
  class OfAnotherRun : public InputError {
   public:
    using InputError::InputError;
  };
  using Note = std::function<void(const std::string&)>;

  /// With an empty name it keeps nothing. `fingerprint` stands for the settings and the input. Throws OfAnotherRun.
  Journal(Engine& engine, std::filesystem::path name, std::uint64_t fingerprint, bool resumes, Note note = {});
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  /// Gives the sink the next results of the earlier run, up to `count`. Returns how many. A result that the sink
  /// refuses as a bragg::ForeignResult is dropped, with all that follow.
  std::size_t replay(std::optional<std::size_t> count, const bragg::FrameSink& sink);
  /// If this cannot be written, the run goes on without a journal.
  void add(const bragg::FrameResult& result);
  /// For a run that failed for good: removes the journal, unless it holds an earlier run's results.
  void abandon();
  /// For a run whose outputs are written. Returns the file to remove once they are in place, if there is one.
  std::filesystem::path finish();

 private:
  struct Found {
    std::filesystem::path path;
    std::uintmax_t size;
    bool is_same_run;
  };

  struct Write {
    static constexpr char name[] = "bragg.write_journal";
    static constexpr double seconds = 2e-3;
  };
  using Group = std::vector<bragg::FrameResult>;

  std::vector<Found> find_interrupted() const;
  bool create();
  void write(const Group& results);
  void close();
  void give_up();
  void say(const std::string& line) const;

  Engine& engine_;
  std::filesystem::path name_, path_;
  std::string header_;
  Note note_;
  int file_ = -1;
  bool is_kept_, has_resumed_ = false, is_replaying_ = false;
  std::atomic<bool> has_failed_ = false;
  Group waiting_;
  BackgroundWriter<Write, Group> writer_;
  std::chrono::steady_clock::time_point last_write_ = std::chrono::steady_clock::now();
};

}  // namespace ewald::io
