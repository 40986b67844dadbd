#include "drivers/tune/setting.hpp"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>

namespace ewald::tune {

std::string text_of(const NamedValues& values) {
  Words words;
  for (const auto& [name, value] : values) words.push_back(fmt::format("{}={}", name, command_line({value})));
  return fmt::format("{}", fmt::join(words, " "));
}

Words Setting::options() const {
  Words words;
  if (!sched.empty()) words = words + Words{"--sched", sched};
  if (cpus) words = words + Words{"--cpus", std::to_string(*cpus)};
  if (gpus) words = words + Words{"--gpus", std::to_string(*gpus)};
  if (grain > 0) words = words + Words{"--grain", std::to_string(grain)};
  return words;
}

NamedValues Setting::engine_variables() const {
  NamedValues values;
  if (!sched.empty()) values["STARPU_SCHED"] = sched;
  if (cpus) values["STARPU_NCPU"] = std::to_string(*cpus);
  if (gpus) values["STARPU_NCUDA"] = std::to_string(*gpus);
  if (grain > 0) values["EWALD_GRAIN"] = std::to_string(grain);
  return values;
}

Words Setting::filled_in(Words command) const {
  for (const NamedValues* values : {&arguments, &job}) {
    for (const auto& [name, value] : *values) {
      for (std::string& word : command) boost::replace_all(word, '{' + name + '}', value);
    }
  }
  return command;
}

std::string Setting::extras() const {
  return text_of(variables) + (variables.empty() || arguments.empty() ? "" : " ") + text_of(arguments);
}

std::string Setting::label() const {
  Words parts;
  const auto add_count = [&](std::optional<int> count, const char* what) {
    if (count > 0) parts.push_back(fmt::format("{} {}{}", *count, what, count > 1 ? "s" : ""));
  };
  if (!job.empty()) parts.push_back(text_of(job));
  if (!sched.empty()) parts.push_back(sched);
  add_count(cpus, "CPU");
  add_count(gpus, "GPU");
  if (grain > 0) parts.push_back(fmt::format("grain {}", grain));
  add_count(ranks, "rank");
  if (!extras().empty()) parts.push_back(extras());
  return parts.empty() ? "the default" : fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace ewald::tune
