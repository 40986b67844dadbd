#include "drivers/simulate/many_cases.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <iostream>
#include <map>
#include <set>

#include "drivers/cli/progress.hpp"
#include "drivers/simulate/picture.hpp"
#include "drivers/simulate/result_file.hpp"

namespace ewald::simulate {
namespace {

namespace fs = std::filesystem;

struct Running {
  std::size_t number;
  Case given;
  Future<diffraction::Result> result;
};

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
  const std::size_t most_running = 2 * static_cast<std::size_t>(engine.workers().cpu + engine.workers().cuda);
  SideFiles side_files([&]() -> Engine& { return engine; });
  std::set<std::size_t> refused;
  const auto attempt = [&](std::size_t number, const std::function<void()>& step) {
    try {
      step();
    } catch (const InputError& error) {
      if (refused.insert(number).second) std::cerr << "ewald-simulate: " << error.what() << '\n';
    }
  };

  double likelihood_target = 0;
  run.measure([&] {
    cli::Progress progress("shots", files.size(), run.quiet());
    diffraction::Simulator simulator(engine);
    std::deque<Running> running;
    likelihood_target = 0;
    const auto finish_oldest = [&] {
      Running& shot = running.front();
      attempt(shot.number, [&] {
        diffraction::Result result;
        shot.given.naming_files([&] { result = shot.result.get(); });
        if (result.likelihood) likelihood_target += result.likelihood->target;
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
      progress.update(shot.number + 1);
      running.pop_front();
    };
    for (std::size_t number = 0; number < files.size(); ++number) {
      attempt(number, [&] {
        Running shot{number, read_case(files[number], side_files), {}};
        if (running.size() == most_running) finish_oldest();
        shot.given.naming_files([&] { shot.result = simulator.submit(shot.given.shot, shot.given.request); });
        running.push_back(std::move(shot));
      });
      while (!running.empty() && running.front().result.ready()) finish_oldest();
    }
    while (!running.empty()) finish_oldest();
  });

  run.add_figure("shots", static_cast<double>(files.size() - refused.size()));
  run.add_figure("likelihood_target", likelihood_target);
  if (refused.empty()) return;
  throw InputError(fmt::format("{} of {} cases were refused, and have no output", refused.size(), files.size()));
}

}  // namespace ewald::simulate
