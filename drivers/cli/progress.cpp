#include "drivers/cli/progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

namespace ewald::cli {

constexpr char clear_line[] = "\r\x1b[K";

Progress::Progress(std::string things, std::size_t total, bool quiet)
    : things_(std::move(things)), total_(total), enabled_(!quiet && isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (shown_) std::fputs(clear_line, stderr);
}

void Progress::update(std::size_t done, std::string_view detail) {
  const Clock::time_point now = Clock::now();
  if (!enabled_ || now < next_) return;
  next_ = now + std::chrono::milliseconds(200);
  shown_ = true;
  const double rate = static_cast<double>(done) / std::chrono::duration<double>(now - start_).count();
  fmt::print(stderr, "{}{} of {} {}, {:.1f} a second{}{}", clear_line, done, total_, things_, rate,
             detail.empty() ? "" : ", ", detail);
}

}  // namespace ewald::cli
