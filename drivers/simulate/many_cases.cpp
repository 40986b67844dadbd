#include "drivers/simulate/many_cases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <list>
#include <numeric>
#include <set>

#include "drivers/cli/message.hpp"
#include "drivers/cli/progress.hpp"
#include "drivers/simulate/case_queue.hpp"
#include "runtime/engine/series.hpp"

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
    cli::MessageWriter message;
    message(targets, std::vector(refused.begin(), refused.end()));
    return ranks.send(0, std::move(message.bytes));
  }
  for (int other = 1; other < ranks.count(); ++other) {
    const std::vector<std::byte> bytes = ranks.receive(other);
    std::vector<double> their_targets;
    std::vector<std::size_t> their_refused;
    cli::MessageReader message(bytes);
    message(their_targets, their_refused);
    std::ranges::transform(targets, their_targets, targets.begin(), std::plus());
    refused.insert(their_refused.begin(), their_refused.end());
  }
}

}  // namespace

void simulate_many(cli::Run& run, const OutputFolders& folders) {
  const std::vector<std::string>& files = run.arguments();
  ShotOutputs outputs(run, folders);

  Engine& engine = run.engine();
  Ranks& ranks = run.ranks();
  const std::size_t share = ranks.share_of(files.size());
  const auto workers = static_cast<std::size_t>(engine.workers().cpu + engine.workers().cuda);
  SideFiles side_files([&]() -> Engine& { return engine; });
  std::set<std::size_t> refused;
  const auto attempt = [&](std::size_t number, const std::function<void()>& step) {
    try {
      step();
    } catch (const InputError& error) {
      if (refused.insert(number).second) std::cerr << fmt::format("ewald-simulate: {}\n", error.what());
    }
  };

  std::vector<double> kept_targets(files.size());
  std::vector<std::size_t> to_do;
  for (std::size_t place = 0; place < share; ++place) {
    const std::size_t number = ranks.thing_at(place);
    const std::optional<double> target = outputs.finished(number);
    kept_targets[number] = target.value_or(0);
    if (!target) to_do.push_back(number);
  }
  if (folders.resume) {
    run.say(fmt::format("{} of {} shots were already done{}.", share - to_do.size(), share,
                        ranks.count() > 1 ? " on the first rank" : ""));
  }

  std::vector<double> targets;  // Shots end in any order, and the sum must not show it.
  run.measure([&] {
    cli::Progress progress("shots", files.size(), run.quiet());
    diffraction::Simulator simulator(engine);
    Series series(engine, to_do.size());
    CaseQueue cases(engine, side_files, files, to_do);
    std::list<Running> running;
    std::size_t largest_output = 0, finished = share - to_do.size();
    targets = kept_targets;
    const auto finish = [&](Running& shot) {
      attempt(shot.number, [&] {
        diffraction::Result result;
        shot.given.naming_files([&] { result = shot.result.get(); });
        largest_output = std::max(largest_output, bytes_of(result));
        if (result.likelihood) targets[shot.number] = result.likelihood->target;
        outputs.write(shot.number, shot.given, result);
      });
      progress.update(std::min(++finished * ranks.count(), files.size()));
    };
    const auto has_room = [&] {
      return running.size() < 2 * workers + (largest_output > 0 ? spare_output_bytes / largest_output : 0) &&
             series.room() > 0;
    };
    const auto finish_until = [&](const std::function<bool()>& enough) {
      while (true) {
        ranks.check_others();
        series.wait_until([&] { return enough() || std::ranges::any_of(running, &Running::has_ended); });
        if (enough()) return;
        const auto ended = std::ranges::find_if(running, &Running::has_ended);
        if (ended == running.end()) continue;
        finish(*ended);
        running.erase(ended);
      }
    };
    const auto is_all_running = [&] { return std::ranges::none_of(running, &Running::has_ended); };
    for (const std::size_t number : to_do) {
      attempt(number, [&] {
        finish_until([&] { return is_all_running() && has_room() && cases.is_next_ready(); });
        PlannedCase next = cases.take();
        const Series::Turn turn = series.take();
        running.push_back({number, std::move(next.given), simulator.submit(next.shot)});
      });
    }
    finish_until([&] { return running.empty(); });
    gather_tally(ranks, targets, refused);
  });
  if (ranks.rank() > 0) return;

  run.add_figure("shots", static_cast<double>(files.size() - refused.size()));
  run.add_figure("likelihood_target", std::accumulate(targets.begin(), targets.end(), 0.0));
  if (refused.empty()) return;
  throw InputError(fmt::format("{} of {} cases were refused, and have no output", refused.size(), files.size()));
}

}  // namespace ewald::simulate
