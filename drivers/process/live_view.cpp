#include "drivers/process/live_view.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "drivers/process/results.hpp"
#include "drivers/report/html_output.hpp"
#include "drivers/report/text.hpp"

namespace ewald::process {
namespace {

using report::rounded_to;
using workflow::LiveStatus;

constexpr char page_name[] = "live.html";
constexpr char clear_line[] = "\r\x1b[K";

bool has_ended(const LiveStatus& status) { return status.state >= LiveStatus::State::done; }
std::string percent(double share) { return std::isfinite(share) ? report::percent(share) : "–"; }

std::string cell_of(const LiveStatus& status) {
  if (!status.cell) return "–";
  const auto [a, b, c, alpha, beta, gamma] = status.cell->cell;
  return fmt::format("{:.1f} {:.1f} {:.1f} {:.0f} {:.0f} {:.0f} {}", a, b, c, alpha, beta, gamma,
                     status.cell->space_group.name());
}

std::string line_of(const LiveStatus& status) {
  std::string line = fmt::format("{} frames, {:.0f}/s, hits {}", status.reception.received, status.received_per_second,
                                 percent(status.hit_rate()));
  if (status.integrated.hits > 0) line += ", indexed " + percent(status.indexing_rate());
  if (const double d_min = status.shells.empty() ? status.spot_d_min : status.d_min; std::isfinite(d_min))
    line += fmt::format(", {:.2f} Å", d_min);
  if (status.cell) line += ", " + cell_of(status);
  const std::size_t waiting = status.reception.received - std::min(status.reception.received, status.frames);
  if (static_cast<double>(waiting) > std::max(status.received_per_second, 1.0))
    line += fmt::format(", {} wait", waiting);
  return status.state == LiveStatus::State::finishing ? "Finishing: " + line : line;
}

report::Table table_of(const LiveStatus& status) {
  const io::stream::Reception& reception = status.reception;
  report::Table rows{{"State", std::string(name_of(status.state))},
                     {"Frames planned", reception.planned > 0 ? std::to_string(reception.planned) : "–"},
                     {"Frames received", std::to_string(reception.received)},
                     {"Frames saved", std::to_string(reception.saved)},
                     {"Frames processed", std::to_string(status.frames)},
                     {"Frames a second", rounded_to(status.received_per_second, 1)},
                     {"Hit rate", percent(status.hit_rate())}};
  if (!status.is_sweep) rows.push_back({"Indexing rate", percent(status.indexing_rate())});
  rows.push_back({"Resolution of the spots, Å", rounded_to(status.spot_d_min, 2)});
  rows.push_back({"Resolution of the merged data, Å", rounded_to(status.d_min, 2)});
  rows.push_back({"Cell", cell_of(status)});
  return rows;
}

}  // namespace

void Terminal::print(const std::string& line) {
  const std::scoped_lock lock(mutex_);
  std::fprintf(stderr, "%s%s\n", std::exchange(has_status_, false) ? clear_line : "", line.c_str());
}

void Terminal::say(const std::string& line) {
  if (!quiet_) print(line);
}

void Terminal::warn(const std::string& line) { print("ewald-process: " + line); }

void Terminal::show_status(const std::string& line) {
  constexpr std::size_t statuses_for_log_line = 5;
  if (quiet_) return;
  const std::scoped_lock lock(mutex_);
  if (isatty(STDERR_FILENO) != 0) {
    std::fprintf(stderr, "%s\x1b[?7l%s\x1b[?7h", clear_line, line.c_str());  // A line that wraps could not be cleared.
    has_status_ = !line.empty();
  } else if (!line.empty() && ++statuses_ % statuses_for_log_line == 0) {
    std::fprintf(stderr, "%s\n", line.c_str());
  }
}

LiveView::LiveView(const std::filesystem::path& folder, Terminal& terminal)
    : folder_(folder), terminal_(terminal), statuses_(folder / "status.jsonl"), frames_(folder / "frames.jsonl") {
  OutputFile page(folder / page_name, FileKind::report);
  page.write([&](std::ostream& out) { write_page(out, {}, "Waiting for frames"); });
  page.commit();
}

workflow::LiveCallbacks LiveView::callbacks(const std::string& title) {
  return {.frame = [this](const auto& report) { attempt("frames", [&] { frames_.add(json_members(report)); }); },
          .status = [this, title](const LiveStatus& status) { show(status, title); },
          .renewed =
              [this](const workflow::Merged& merged) {
                replace(ResultFiles::merged_name, FileKind::merged_mtz,
                        [&](std::ostream& out) { workflow::write_mtz(out, merged); });
                replace(ResultFiles::summary_name, FileKind::summary,
                        [&](std::ostream& out) { workflow::write_summary(out, merged); });
              },
          .unreadable =
              [this](const std::string& frame, const std::string& cause) {
                constexpr std::size_t max_named = 10;  // The verdict counts all.
                if (++unreadable_ <= max_named) terminal_.warn(fmt::format("{}: damaged: {}", frame, cause));
              },
          .note = [this](const std::string& line) { terminal_.say(line); }};
}

void LiveView::attempt(const char* name, const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    const std::scoped_lock lock(mutex_);
    if (unwritten_.insert(name).second) terminal_.warn(error.what());
  }
}

void LiveView::replace(const char* name, FileKind kind, const std::function<void(std::ostream&)>& content) {
  attempt(name, [&] {
    OutputFile file(folder_ / name, kind);
    file.write(content);
    file.commit();
  });
}

void LiveView::show(const LiveStatus& status, const std::string& title) {
  terminal_.show_status(has_ended(status) ? "" : line_of(status));
  remember(status);
  replace(page_name, FileKind::report, [&](std::ostream& out) { write_page(out, status, title); });
  attempt("statuses", [&] { statuses_.add(json_members(status)); });
}

/// Each point is of the frames since the last, and the points thin out as the series goes on.
void LiveView::remember(const LiveStatus& status) {
  constexpr std::size_t max_points = 400;
  if (status.state != LiveStatus::State::running || ++skipped_ < stride_) return;
  skipped_ = 0;
  const auto gain = [](std::size_t now, std::size_t then) {
    return static_cast<double>(now) - static_cast<double>(then);
  };
  const LiveStatus& last = remembered_;
  history_.push_back({status.seconds,
                      gain(status.reception.received, last.reception.received) / (status.seconds - last.seconds),
                      100 * gain(status.hits, last.hits) / gain(status.frames, last.frames),
                      100 * gain(status.integrated.indexed_hits, last.integrated.indexed_hits) /
                          gain(status.integrated.hits, last.integrated.hits)});
  remembered_ = status;
  if (history_.size() < max_points) return;
  for (std::size_t i = 0; i < max_points / 2; ++i) history_[i] = history_[2 * i + 1];
  history_.resize(max_points / 2);
  stride_ *= 2;
}

void LiveView::write_page(std::ostream& out, const LiveStatus& status, const std::string& title) const {
  report::Page page(title);
  if (!has_ended(status)) page.add({R"(<meta http-equiv="refresh" content="2">)"});
  page.add(report::table(table_of(status)));
  if (!status.remark.empty()) page.paragraph(status.remark);
  if (status.state == LiveStatus::State::done) page.add({R"(<p><a href="report.html">The full report</a></p>)"});
  if (!status.reception.faults.empty()) page.heading("Faults");
  for (const io::stream::FaultCount& fault : status.reception.faults) page.paragraph(fault.text());
  const auto curve = [&](const char* name, double Moment::*figure) {
    report::Curve own{.name = name, .style = report::Curve::Style::line};
    for (const Moment& moment : history_) {
      own.x.push_back(moment.seconds);
      own.y.push_back(moment.*figure);
    }
    return own;
  };
  if (history_.size() > 1) {
    const report::Axis time{"Seconds"};
    std::vector shares{curve("hits", &Moment::hit_rate)};
    if (!status.is_sweep) shares.push_back(curve("indexed, of the hits", &Moment::indexing_rate));
    page.add(report::xy_chart({"Frames a second", time, report::Axis{.from_zero = true}, {curve("", &Moment::rate)}}));
    page.add(report::xy_chart({"Hits", time, report::Axis{.label = "%", .from_zero = true}, shares}));
  }
  if (!status.shells.empty()) {
    page.paragraph(fmt::format("The merged data are of {} frames.", status.merged_frames));
    io::add_merging_statistics(page, status.shells);
  }
  page.write(out);
}

}  // namespace ewald::process
