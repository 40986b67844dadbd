#include "runtime/workflow/live/live_job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "runtime/engine/interruption.hpp"
#include "runtime/model/median.hpp"

namespace ewald::workflow {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;
using Stage = FrameReport::Stage;

constexpr std::chrono::milliseconds status_period = 1s, min_renewal_period = 2s, short_pause = 100ms;
/// The time between renewals, in units of the last one's, so that they leave most of the machine to the frames.
constexpr int pause_in_renewals = 3;
constexpr double first_wedge_deg = 5;
/// Renewals have a copy of the observations. Beyond this, they would cost more than they tell.
constexpr std::size_t max_renewed_observations = 20'000'000;
constexpr std::size_t latest_hits = 100;

void call(const auto& callback, const auto&... arguments) {
  if (callback) callback(arguments...);
}

std::string worst_of(const model::Verdict& verdict) {
  return verdict.findings.empty() ? "" : std::ranges::max(verdict.findings, {}, &model::Finding::grade).reason;
}

std::size_t frames_of(const std::vector<FrameSeries>& all) {
  return std::accumulate(all.begin(), all.end(), std::size_t{0}, [](std::size_t sum, const FrameSeries& series) {
    return sum + series.source.count.value_or(0);
  });
}

}  // namespace

LiveJob::LiveJob(Engine& engine, LiveSeries& series, ProcessingSettings settings, LiveCallbacks callbacks)
    : engine_(engine), series_(series), settings_(std::move(settings)), callbacks_(std::move(callbacks)) {
  settings_.keeps_unmerged = true;
}

LiveResult LiveJob::run(const IntegrationOutputs& outputs) {
  teller_ = std::jthread([this](const std::stop_token& stop) {
    for (Clock::duration wait = short_pause; pause(stop, wait); wait = status_period) tell_status();
  });
  LiveResult result;
  Merged& merged = result.processed.merged;
  try {
    process_series(outputs, result);
    if (!result.lattice.cell) merged.verdict = result.lattice.verdict;
  } catch (const std::exception& error) {
    merged = {};
    merged.verdict.fail(error.what());
  }
  if (merged.sets.empty()) give_up(worst_of(merged.verdict));
  wait_for_end();
  watcher_.request_stop();
  {
    const std::scoped_lock lock(renewing_);
    renewer_.request_stop();
  }
  result.reception = series_.reception();
  if (result.reception.was_interrupted)
    merged.verdict.note(fmt::format("interrupted after {} frames", result.reception.received));
  merged.verdict.add(io::stream::verdict_on(result.reception.faults));
  if (!merged.sets.empty()) show_merge(merged, result.processed.integrated.counts.frames);
  return result;
}

void LiveJob::finish(const std::string& failure) {
  teller_ = {};
  {
    const std::scoped_lock lock(mutex_);
    status_.state = failure.empty() ? LiveStatus::State::done : LiveStatus::State::failed;
    status_.remark = failure;
  }
  tell_status();
}

void LiveJob::process_series(IntegrationOutputs outputs, LiveResult& result) {
  const FrameSeries coming = series_.open([&](const std::string& line) { call(callbacks_.note, line); });
  const bool is_sweep = coming.known.is_sweep();
  if (is_sweep) outputs.crystfel_stream = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    status_.is_sweep = is_sweep;
    start_ = series_.arrival(0) == Clock::time_point() ? Clock::now() : series_.arrival(0);
  }
  is_watching_ = true;
  watcher_ = std::jthread([this, coming](const std::stop_token& stop) { watch_spots(stop, coming); });
  renewer_ = std::jthread([this, is_sweep](const std::stop_token& stop) {
    const Interruption at_end([&] {  // The final results then have the machine to themselves.
      if (stop.stop_requested() || series_.reception().has_ended) throw Superseded{};
    });
    std::invoke(is_sweep ? &LiveJob::renew_sweep : &LiveJob::renew_stills, this, stop);
  });
  std::exception_ptr failure;
  try {
    process_as_they_come(coming, outputs, result);
  } catch (const Superseded&) {
  } catch (const InputError& error) {
    set_remark(error.what());
    failure = std::current_exception();
  }
  if (is_sweep) wait_for_end();  // It may yet turn out to be shorter or longer than was planned.
  if (!series_.needs_second_pass()) {
    if (failure) std::rethrow_exception(failure);
    return;
  }
  wait_for_end();
  process_whole(outputs, result);
}

Context LiveJob::context_with(std::function<void(const Progress&)> progress) const {
  return {engine_, Ranks::alone(), {std::move(progress), callbacks_.unreadable, callbacks_.note}};
}

void LiveJob::process_as_they_come(const FrameSeries& coming, const IntegrationOutputs& outputs, LiveResult& result) {
  BestStill best;  // The report shows it.
  const auto require_wanted = [&] {
    if (series_.needs_second_pass() && (coming.known.is_sweep() || series_.reception().has_ended)) throw Superseded{};
  };
  const Context context = context_with([&](const Progress& progress) {
    require_wanted();
    if (progress.pass == Pass::sweep_spots) {
      if (report(Stage::spots, coming, progress.index, progress.result)) watcher_.request_stop();  // It has caught up.
      if (progress.index + 1 == progress.count) renewer_.request_stop();
    }
    if (progress.pass != Pass::stills) return;
    watcher_.request_stop();
    report(Stage::integrated, coming, progress.index, progress.result);
    best.offer(progress);
    series_.release_before(progress.index + 1, best.index);
  });
  require_wanted();
  result.lattice = choose_lattice(context, {coming}, settings_);
  show_lattice(result.lattice);
  if (result.lattice.cell) result.processed = process(context, {coming}, settings_, result.lattice, outputs);
}

void LiveJob::process_whole(const IntegrationOutputs& outputs, LiveResult& result) {
  watcher_.request_stop();
  renewer_.request_stop();
  const std::vector<FrameSeries> whole = series_.so_far();
  const Context context = context_with([&](const Progress& progress) {
    if (progress.pass == Pass::stills) report(Stage::repeated, whole[0], progress.index, progress.result);
    if (progress.pass == Pass::sweep_spots && progress.series == 0)
      report(Stage::spots, whole[0], progress.index, progress.result);
  });
  result = {choose_lattice(context, whole, settings_), {}, {}};
  show_lattice(result.lattice);
  if (result.lattice.cell) result.processed = process(context, whole, settings_, result.lattice, outputs);
}

void LiveJob::wait_for_end() {
  while (!series_.wait_for_end(1h)) continue;
}

/// The frames that still come are counted and saved, and have their spots sought.
void LiveJob::give_up(const std::string& cause) {
  set_remark(cause);
  if (!series_.reception().has_ended) call(callbacks_.note, "This series will have no result: " + cause);
  renewer_.request_stop();
  has_given_up_ = true;
  if (!is_watching_) series_.release_before(SIZE_MAX, {});
}

void LiveJob::watch_spots(const std::stop_token& stop, const FrameSeries& coming) {
  bragg::FrameSource source{coming.source.read};
  source.wait_for = std::bind_front(&LiveSeries::wait_for, &series_);
  source = source.until(stop);
  try {
    bragg::Settings finding = settings_.integration.processing;
    finding.forget_indexing();
    bragg::Integrator(engine_, finding).stream(source, [&](std::size_t index, const bragg::FrameResult& result) {
      if (stop.stop_requested()) return false;
      report(Stage::spots, coming, index, result);
      if (has_given_up_) series_.release_before(index + 1, {});
      return true;
    });
  } catch (const std::exception& error) {
    set_remark(error.what());  // The job meets it too.
  }
  is_watching_ = false;
  if (has_given_up_) series_.release_before(SIZE_MAX, {});
}

bool LiveJob::report(Stage stage, const FrameSeries& series, std::size_t index, const bragg::FrameResult& result) {
  FrameCounts own;
  own.add(result);
  FrameReport line{stage,
                   series.name(index).number,
                   own.spots,
                   own.crystals,
                   own.reflections,
                   result.is_hit(),
                   result.damage.empty(),
                   spot_d_min_of(result)};
  const std::scoped_lock in_turn(reporting_);
  {
    const std::scoped_lock lock(mutex_);
    if (stage == Stage::spots && index < status_.frames) return false;
    if (index == 0) status_.integrated = {};
    if (stage != Stage::spots) status_.integrated.add(result);
    if (index + 1 >= status_.frames) {  // The integration has the better count of hits, once it has caught up.
      status_.hits = stage == Stage::spots ? status_.hits + own.hits : status_.integrated.hits;
      status_.frames = index + 1;
      if (result.is_hit()) spot_d_mins_.push_back(line.spot_d_min);
      if (spot_d_mins_.size() > latest_hits) spot_d_mins_.pop_front();
    }
    if (stage == Stage::integrated && collects_stills_ && own.indexed > 0) unmerged_.emplace_back(line.frame, result);
  }
  if (series.source.wait_for && line.is_readable) line.latency = Seconds(Clock::now() - series_.arrival(index)).count();
  call(callbacks_.frame, line);
  return true;
}

bool LiveJob::pause(const std::stop_token& stop, Clock::duration time) {
  std::unique_lock lock(mutex_);
  stopped_.wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

void LiveJob::renew_stills(const std::stop_token& stop) {
  ProcessingSettings settings = settings_;
  settings.merging.scaling.lists_observations = false;  // A renewal has no unmerged file.
  bragg::ReflectionCollector collector;
  std::size_t merged_size = 0, merged_frames = 0, frames = 0;
  Clock::time_point due = Clock::now() + min_renewal_period;
  while (merged_size < max_renewed_observations && pause(stop, short_pause)) {
    std::unique_lock lock(mutex_);
    const auto stills = std::exchange(unmerged_, {});
    if (collects_stills_) frames = status_.integrated.frames;
    lock.unlock();
    try {
      for (const auto& [number, result] : stills) collector.add(number, result);
      if (collector.size() >= max_renewed_observations) {
        const std::scoped_lock again(mutex_);
        collects_stills_ = false;
      }
      const Clock::time_point start = Clock::now();
      if (start < due || collector.size() == 0 || frames == merged_frames || series_.reception().has_ended) continue;
      merged_size = collector.size();
      merged_frames = frames;
      due = start + min_renewal_period;
      publish(stop, merge_in_best_group(engine_, collector.dataset(engine_), settings), frames);
      due = std::max(due, Clock::now() + pause_in_renewals * (Clock::now() - start));
    } catch (const Superseded&) {
      break;
    } catch (const std::exception& error) {
      set_remark(error.what());  // As a rule, there are too few data yet.
    }
  }
  const std::scoped_lock lock(mutex_);
  collects_stills_ = false;
}

void LiveJob::renew_sweep(const std::stop_token& stop) {
  const Context context{engine_, Ranks::alone(), {[&](const Progress& /*progress*/) {
                          if (stop.stop_requested()) throw Superseded{};
                        }}};
  std::size_t merged_frames = 0;
  for (Clock::duration wait = short_pause; pause(stop, wait);) {
    const Clock::time_point start = Clock::now();
    wait = short_pause;
    try {
      std::vector<FrameSeries> so_far = series_.so_far();
      for (FrameSeries& each : so_far) each.sampled_frames.reset();  // Or each would be planned twice.
      const model::Sweep& first = so_far[0].known.sweep;
      const bool is_too_short = so_far.size() == 1 && first.frames * std::abs(first.step) < first_wedge_deg;
      if (is_too_short || series_.reception().has_ended || frames_of(so_far) == merged_frames) continue;
      merged_frames = frames_of(so_far);
      const LatticeFinding lattice = choose_lattice(context, so_far, settings_);
      if (stop.stop_requested()) return;
      show_lattice(lattice);
      if (lattice.cell) publish(stop, process(context, so_far, settings_, lattice).merged, merged_frames);
    } catch (const Superseded&) {
      return;
    } catch (const std::exception& error) {
      if (!stop.stop_requested()) set_remark(error.what());
    }
    const Clock::duration spent = Clock::now() - start;
    wait = std::max<Clock::duration>(min_renewal_period - spent, pause_in_renewals * spent);
  }
}

void LiveJob::publish(const std::stop_token& stop, Merged merged, std::size_t frames) {
  const std::scoped_lock lock(renewing_);
  if (stop.stop_requested()) return;
  if (merged.sets.empty()) return set_remark(worst_of(merged.verdict));
  merged.verdict.doubt(fmt::format("provisional: of the first {} frames of a series that had not ended", frames));
  call(callbacks_.renewed, merged);
  show_merge(merged, frames);
}

void LiveJob::show_lattice(const LatticeFinding& lattice) {
  const std::scoped_lock lock(mutex_);
  if (lattice.cell && status_.shells.empty()) status_.cell = lattice.cell;
  status_.remark = lattice.cell ? "" : worst_of(lattice.verdict);
}

void LiveJob::show_merge(const Merged& merged, std::size_t frames) {
  const model::SpaceGroup& group = merged.settings.space_group;
  const std::scoped_lock lock(mutex_);
  status_.cell = {group.symmetrized(merged.settings.cell), group};
  status_.merged_frames = frames;
  status_.d_min = merged.d_min;
  status_.shells = merged.sets[0].shells;
  status_.remark.clear();
}

void LiveJob::set_remark(const std::string& remark) {
  const std::scoped_lock lock(mutex_);
  status_.remark = remark;
}

void LiveJob::tell_status() {
  std::unique_lock lock(mutex_);
  LiveStatus status = status_;
  if (start_) status.seconds = Seconds(Clock::now() - *start_).count();
  std::vector<double> d_mins(spot_d_mins_.begin(), spot_d_mins_.end());
  lock.unlock();
  status.spot_d_min = model::median_of(std::move(d_mins));
  status.reception = series_.reception();
  if (status.state == LiveStatus::State::running && status.reception.has_ended)
    status.state = LiveStatus::State::finishing;
  if (const double seconds = status.seconds - last_told_.seconds; seconds > 0) {
    const auto rate = [&](std::size_t now, std::size_t before) {
      return static_cast<double>(now - std::min(now, before)) / seconds;
    };
    status.received_per_second = rate(status.reception.received, last_told_.reception.received);
    status.processed_per_second = rate(status.frames, last_told_.frames);
  }
  last_told_ = status;
  call(callbacks_.status, status);
}

}  // namespace ewald::workflow
