// Shows a live job: on the terminal, in files of JSON lines, and on a page that reloads itself.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "runtime/io/stream/line_log.hpp"
#include "runtime/workflow/live/live_job.hpp"

namespace ewald::process {

/// Standard error, with a line of status below the messages. Thread-safe.
class Terminal {
 public:
  explicit Terminal(bool quiet) : quiet_(quiet) {}

  void say(const std::string& line);
  /// Also if it is quiet.
  void warn(const std::string& line);
  /// A log gets only some of these. An empty one clears the line.
  void show_status(const std::string& line);

 private:
  void print(const std::string& line);

  bool quiet_;
  std::mutex mutex_;
  bool has_status_ = false;
  std::size_t statuses_ = 0;
};

class LiveView {
 public:
  /// Throws InputError if its files cannot be written.
  LiveView(const std::filesystem::path& folder, Terminal& terminal);

  /// They refer to this object. A file that cannot be written is named once, and the job goes on.
  workflow::LiveCallbacks callbacks(const std::string& title);

 private:
  struct Moment {
    double seconds, rate, hit_rate, indexing_rate;
  };

  void show(const workflow::LiveStatus& status, const std::string& title);
  void remember(const workflow::LiveStatus& status);
  void write_page(std::ostream& out, const workflow::LiveStatus& status, const std::string& title) const;
  void replace(const char* name, FileKind kind, const std::function<void(std::ostream&)>& content);
  void attempt(const char* name, const std::function<void()>& step);

  std::filesystem::path folder_;
  Terminal& terminal_;
  io::LineLog statuses_, frames_;
  std::vector<Moment> history_;
  workflow::LiveStatus remembered_;
  std::size_t stride_ = 1, skipped_ = 0, unreadable_ = 0;
  std::mutex mutex_;
  std::set<std::string> unwritten_;
};

}  // namespace ewald::process
