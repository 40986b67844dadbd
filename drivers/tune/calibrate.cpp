#include <fmt/core.h>

#include <iostream>

#include "codelets/core/error.hpp"
#include "drivers/report/page.hpp"
#include "drivers/tune/commands.hpp"
#include "drivers/tune/samples.hpp"
#include "runtime/engine/machine.hpp"
#include "runtime/engine/stored_models.hpp"

namespace ewald::tune {
namespace {

/// Under a policy that predicts, the slower kind of worker would get no task to learn from. So each runs alone, unless
/// the command names its workers.
void learn_from(Words command, const Options& options) {
  const std::string runs = take_option(command, "--repeat").value_or("8");
  std::vector<Words> kinds{{"--gpus", "0"}};
  if (available_gpus() > 0) kinds.push_back({"--cpus", "0", "--gpus", "1"});
  if (Words copy = command; take_option(copy, "--cpus") || take_option(copy, "--gpus")) kinds = {{}};
  for (const Words& workers : kinds) {
    const std::string name = std::filesystem::path(command[0]).filename();
    options.say(fmt::format("Timing {} {}", name, command_line(workers)));
    execute({command + workers + Words{"--repeat", options.repeat ? std::to_string(*options.repeat) : runs},
             {{"STARPU_CALIBRATE", "1"}}});
  }
}

}  // namespace

int calibrate(const Options& options) {
  if (options.reset) {
    const Words command = options.command.empty() ? Words{} : located(options.command);
    reset_models();
    options.say("Removed the stored models and link speeds.");
    if (command.empty()) return 0;
  }
  if (options.command.empty()) {
    const Scratch scratch;
    for (const Words& sample : write_samples(scratch, available_gpus() > 0 ? 32 : 2))
      learn_from(located(sample), options);
  } else {
    learn_from(located(options.command), options);
  }

  std::size_t stored = 0;
  for (const StoredModels& models : inspect_models()) {
    report::Table rows{{"codelet", "measured / built-in estimate"}};
    for (const auto& [codelet, factor] : models.factors) rows.push_back({codelet, fmt::format("{:.3g}", factor)});
    stored += models.factors.size();
    if (options.quiet || models.factors.empty()) continue;
    std::cout << fmt::format("{}, in {}\n{}", models.hardware, models.file.string(), report::plain_table(rows));
  }
  if (stored == 0) throw InputError("nothing was learnt: the command's tasks are too short to time; give it more work");
  return 0;
}

}  // namespace ewald::tune
