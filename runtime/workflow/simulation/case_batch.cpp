#include "runtime/workflow/simulation/case_batch.hpp"

#include <algorithm>
#include <list>
#include <mutex>
#include <numeric>
#include <set>

#include "runtime/engine/message.hpp"
#include "runtime/engine/series.hpp"
#include "runtime/workflow/simulation/case_queue.hpp"

namespace ewald::simulate {
namespace {

struct Running {
  std::size_t number;
  Case given;
  Future<diffraction::Result> result;

  bool has_ended() const { return result.ready(); }
};

/// Beyond two shots for each worker, which a GPU needs to stay busy while shots are small.
constexpr std::size_t spare_output_bytes = std::size_t{100} << 20;

std::size_t bytes_of(const diffraction::Result& result) {
  const std::size_t sums =
      result.likelihood ? result.likelihood->scale_gradient.size() + result.likelihood->scale_hessian.size() : 0;
  return sizeof(double) * (1 + sums + result.image.size() + result.derivatives.size() + result.curvatures.size() +
                           result.means.size() + result.solid_angle_polarization.size());
}

/// Completes the first rank's tally with the other ranks' shares.
void gather_tally(Ranks& ranks, std::vector<double>& targets, std::set<std::size_t>& refused) {
  if (ranks.rank() > 0) {
    MessageWriter message;
    message(targets, std::vector(refused.begin(), refused.end()));
    return ranks.send(0, std::move(message.bytes));
  }
  for (int other = 1; other < ranks.count(); ++other) {
    const std::vector<std::byte> bytes = ranks.receive(other);
    std::vector<double> their_targets;
    std::vector<std::size_t> their_refused;
    MessageReader message(bytes);
    message(their_targets, their_refused);
    std::ranges::transform(targets, their_targets, targets.begin(), std::plus());
    refused.insert(their_refused.begin(), their_refused.end());
  }
}

/// What the feeders of one run share.
struct ShotStream {
  const std::vector<std::string>& files;
  const std::vector<std::size_t>& to_do;
  SideFiles& side_files;
  ShotOutputs& outputs;
  std::vector<double>& targets;
  diffraction::Simulator simulator;
  /// On the calling thread, for each shot. The refusal is empty if it was computed.
  std::function<bool(std::size_t number, const std::string& refusal)> count;
  std::mutex writing{};  // HDF5 takes one thread at a time.
};

std::string refusal_by(const std::function<void()>& step) {
  try {
    step();
    return {};
  } catch (const InputError& error) {
    return error.what();
  }
}

void feed_shots(const Feeder& feeder, ShotStream& stream) {
  const auto workers = static_cast<std::size_t>(feeder.workers().cpu + feeder.workers().cuda);
  const std::size_t spare_bytes = spare_output_bytes / feeder.feeders();
  Series series(feeder);
  CaseQueue cases(feeder, stream.side_files, stream.files, stream.to_do);
  std::list<Running> running;
  std::size_t largest_output = 0, started = 0;
  const auto report = [&](std::size_t number, std::string refusal) {
    return feeder.deliver([&stream, number, refusal = std::move(refusal)] { return stream.count(number, refusal); });
  };
  const auto finish = [&](Running& shot) {
    diffraction::Result result;
    shot.given.naming_files([&] { result = shot.result.get(); });
    largest_output = std::max(largest_output, bytes_of(result));
    if (result.likelihood) stream.targets[shot.number] = result.likelihood->target;
    const std::scoped_lock lock(stream.writing);
    stream.outputs.write(shot.number, shot.given, result);
  };
  const auto start = [&](std::size_t number) {
    PlannedCase next = cases.take(stream.writing);
    series.take();
    running.push_back({number, std::move(next.given), stream.simulator.submit(next.shot)});
  };
  const auto can_start = [&] {
    return started < feeder.units() &&
           running.size() < 2 * workers + (largest_output > 0 ? spare_bytes / largest_output : 0) &&
           series.room() > 0 && cases.is_next_ready();
  };
  while (started < feeder.units() || !running.empty()) {
    auto ended = running.end();
    series.wait_until(
        [&] { return (ended = std::ranges::find_if(running, &Running::has_ended)) != running.end() || can_start(); });
    if (ended != running.end()) {
      if (!report(ended->number, refusal_by([&] { finish(*ended); }))) return;
      running.erase(ended);
    } else {
      const std::size_t number = stream.to_do[feeder.unit_at(started++)];
      const std::string refusal = refusal_by([&] { start(number); });
      if (!refusal.empty() && !report(number, refusal)) return;
    }
  }
}

}  // namespace

CaseBatch::CaseBatch(Engine& engine, Ranks& ranks, ShotOutputs& outputs)
    : engine_(engine),
      ranks_(ranks),
      outputs_(outputs),
      side_files_([&engine]() -> Engine& { return engine; }),
      share_(ranks.share_of(outputs.case_files().size())),
      kept_targets_(outputs.case_files().size()) {
  for (std::size_t place = 0; place < share_; ++place) {
    const std::size_t number = ranks.thing_at(place);
    const std::optional<double> target = outputs.finished(number);
    kept_targets_[number] = target.value_or(0);
    if (!target) to_do_.push_back(number);
  }
}

CaseBatch::Tally CaseBatch::run(const Listener& listener) {
  const std::vector<std::string>& files = outputs_.case_files();
  std::vector<double> targets = kept_targets_;  // By case, so that the sum does not depend on the schedule.
  std::set<std::size_t> refused;
  std::size_t finished = kept();
  const auto count = [&](std::size_t number, const std::string& refusal) {
    if (!refusal.empty()) refused.insert(number);
    listener(std::min(++finished * ranks_.count(), files.size()), refusal);
    ranks_.check_others();
    return true;
  };
  ShotStream stream{files, to_do_, side_files_, outputs_, targets, diffraction::Simulator(engine_), count};
  feed_stream(engine_, {to_do_.size()}, [&](const Feeder& feeder) { feed_shots(feeder, stream); });
  gather_tally(ranks_, targets, refused);
  return {refused.size(), std::accumulate(targets.begin(), targets.end(), 0.0)};
}

}  // namespace ewald::simulate
