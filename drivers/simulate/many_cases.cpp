#include "drivers/simulate/many_cases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <list>
#include <map>
#include <numeric>
#include <set>

#include "drivers/cli/message.hpp"
#include "drivers/cli/progress.hpp"
#include "drivers/simulate/picture.hpp"
#include "drivers/simulate/result_file.hpp"
#include "runtime/engine/series.hpp"

namespace ewald::simulate {
namespace {

namespace fs = std::filesystem;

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

void write_file(const fs::path& path, const Case& given, const std::function<void(const OutputFile&)>& write) {
  std::error_code failure;
  for (const fs::path& input : given.inputs) {
    if (fs::equivalent(input, path, failure))
      throw InputError(path.string() + ": this is an input, not to be replaced");
  }
  fs::create_directories(path.parent_path(), failure);
  OutputFile file(path);
  write(file);
  file.commit();
}

void check_folder(const fs::path& folder) {
  std::error_code failure;
  if (fs::exists(folder, failure) && !fs::is_directory(folder, failure)) {
    throw InputError(folder.string() + ": with several cases, outputs go into a folder, and this is a file");
  }
}

}  // namespace

std::vector<std::string> output_names(const std::vector<std::string>& case_files) {
  std::vector<std::string> names(case_files.size());
  std::ranges::transform(case_files, names.begin(),
                         [](const std::string& file) { return fs::path(file).stem().string(); });
  const std::size_t stems = std::set(names.begin(), names.end()).size();
  if (stems == names.size()) return names;

  const auto folder_of = [](const std::string& file) { return fs::absolute(file).lexically_normal().parent_path(); };
  fs::path common = folder_of(case_files[0]);
  for (const std::string& file : case_files) {
    while (*folder_of(file).lexically_relative(common).begin() == "..") common = common.parent_path();
  }
  std::map<std::string, std::size_t> owners;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const fs::path folder = folder_of(case_files[i]).lexically_relative(common);
    names[i] = (stems == 1 && folder != "." ? folder : (folder / names[i]).lexically_normal()).generic_string();
    std::ranges::replace(names[i], '/', '_');
    const auto [owner, is_new] = owners.emplace(names[i], i);
    if (!is_new) {
      throw InputError(fmt::format("{} and {} would both be written as '{}'; give each case once, and rename one",
                                   case_files[owner->second], case_files[i], names[i]));
    }
  }
  return names;
}

void simulate_many(cli::Run& run, const fs::path& result_folder, const fs::path& picture_folder) {
  const std::vector<std::string>& files = run.arguments();
  const bool writes = !result_folder.empty() || !picture_folder.empty();
  const std::vector<std::string> names = writes ? output_names(files) : std::vector<std::string>();
  check_folder(result_folder);
  check_folder(picture_folder);
  for (const std::string& file : files) run.input(file);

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

  std::vector<double> targets(files.size());  // Shots end in any order, and the sum must not show it.
  run.measure([&] {
    cli::Progress progress("shots", files.size(), run.quiet());
    diffraction::Simulator simulator(engine);
    Series series(engine, share);
    std::list<Running> running;
    std::size_t largest_output = 0, finished = 0;
    std::ranges::fill(targets, 0);
    const auto finish = [&](Running& shot) {
      attempt(shot.number, [&] {
        diffraction::Result result;
        shot.given.naming_files([&] { result = shot.result.get(); });
        largest_output = std::max(largest_output, bytes_of(result));
        if (result.likelihood) targets[shot.number] = result.likelihood->target;
        if (!result_folder.empty()) {
          write_file(result_folder / (names[shot.number] + ".h5"), shot.given,
                     [&](const OutputFile& file) { write_result(file, shot.given, result); });
        }
        if (!picture_folder.empty()) {
          write_file(picture_folder / (names[shot.number] + ".png"), shot.given, [&](const OutputFile& file) {
            formats::write_png(file, draw(shot.given.shot, result.image.span()));
          });
        }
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
    for (std::size_t place = 0; place < share; ++place) {
      const std::size_t number = ranks.thing_at(place);
      attempt(number, [&] {
        Running shot{number, read_case(files[number], side_files), {}};
        finish_until([&] { return is_all_running() && has_room(); });
        const Series::Turn turn = series.take();
        shot.given.naming_files([&] { shot.result = simulator.submit(shot.given.shot, shot.given.request); });
        running.push_back(std::move(shot));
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
