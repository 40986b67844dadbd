#include "drivers/tune/sweep/design.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "codelets/core/error.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/machine.hpp"
#include "runtime/io/runs/input_list.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::tune {
namespace {

constexpr std::size_t max_settings = 10000;

bool varies(const Options& options, const std::string& variable) {
  return std::ranges::count(options.variables, variable, &Factor::name) > 0;
}

/// So that a typing error shows now, and not an hour into the sweep.
void check_policies(const Options& options) {
  if (options.sched.empty() || std::getenv("STARPU_SCHED_LIB") != nullptr || varies(options, "STARPU_SCHED_LIB"))
    return;
  const Words known = describe_machine(Engine({.cpus = 1, .gpus = 0, .sched = "eager"})).policies;
  for (const std::string& policy : options.sched) {
    if (names_library(policy) || std::ranges::count(known, policy) > 0) continue;
    throw InputError(fmt::format("unknown scheduling policy '{}'; the known ones are {}{}", policy,
                                 fmt::join(known, ", "), suggestion(policy, known)));
  }
}

/// A factor that has no effect would give rows that differ only by noise.
void check_factors(const Options& options) {
  const std::pair<const char*, bool> taken[] = {{"STARPU_SCHED", !options.sched.empty()},
                                                {"STARPU_NCPU", !options.cpus.empty()},
                                                {"STARPU_NCUDA", !options.gpus.empty()},
                                                {"EWALD_GRAIN", !options.grain.empty()},
                                                {"EWALD_TRACE", true},
                                                {io::input_list_variable, true}};
  for (const auto& [variable, is_taken] : taken) {
    if (is_taken && varies(options, variable))
      throw InputError(fmt::format("--env cannot vary {}, since the sweep sets that itself", variable));
  }
  std::set<std::string> names;
  for (const std::vector<Factor>* factors : {&options.variables, &options.arguments, &options.jobs}) {
    for (const Factor& factor : *factors) {
      if (!names.insert(factor.name).second)
        throw InputError(fmt::format("{} is varied twice; give all its values in one list", factor.name));
      const std::string place = '{' + factor.name + '}';
      const auto has_place = [&](const std::string& word) { return word.find(place) != std::string::npos; };
      if (factors != &options.variables && std::ranges::none_of(options.command, has_place))
        throw InputError(fmt::format("the command has no {}; write that where the values belong", place));
    }
  }
  if (!options.jobs.empty() && !options.save.empty())
    throw InputError("--save needs one ranking, but --job makes one for each value");
}

/// The factorial design so far. The factor that is crossed in last changes fastest.
struct Design {
  std::vector<Setting> settings{1};

  /// An empty list leaves the choice to the program.
  template <class T>
  void cross(const std::vector<T>& levels, const auto& assign) {
    if (levels.empty()) return;
    if (settings.size() * levels.size() > max_settings)
      throw InputError(fmt::format("a sweep has at most {} settings", max_settings));
    std::vector<Setting> crossed;
    for (const Setting& setting : settings) {
      for (const T& level : levels) assign(crossed.emplace_back(setting), level);
    }
    settings = std::move(crossed);
  }

  void cross(const std::vector<Factor>& factors, NamedValues Setting::*values) {
    for (const Factor& factor : factors) {
      cross(factor.values, [&](Setting& setting, const std::string& value) { (setting.*values)[factor.name] = value; });
    }
  }
};

}  // namespace

std::vector<Setting> settings_to_sweep(const Options& options) {
  check_factors(options);
  Design design;
  design.cross(options.jobs, &Setting::job);
  design.cross(options.sched, [](Setting& setting, const std::string& policy) { setting.sched = policy; });
  design.cross(options.cpus, [](Setting& setting, int cpus) { setting.cpus = cpus; });
  design.cross(options.gpus, [](Setting& setting, int gpus) { setting.gpus = gpus; });
  design.cross(options.grain, [](Setting& setting, int grain) { setting.grain = grain; });
  design.cross(options.ranks, [](Setting& setting, int ranks) { setting.ranks = ranks; });
  design.cross(options.variables, &Setting::variables);
  design.cross(options.arguments, &Setting::arguments);
  check_policies(options);

  const int present = available_gpus();
  std::erase_if(design.settings, [&](const Setting& setting) {
    return setting.gpus > present || (setting.cpus == 0 && setting.gpus.value_or(present) == 0);
  });
  if (design.settings.empty())
    throw InputError(fmt::format("no setting can run: each has no worker, or more than the {} GPUs here", present));
  if (std::ranges::any_of(options.gpus, [&](int count) { return count > present; }))
    std::cerr << fmt::format("ewald-tune: settings with more than the {} GPUs here are left out\n", present);
  return design.settings;
}

}  // namespace ewald::tune
