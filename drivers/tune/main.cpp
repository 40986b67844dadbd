#include <fmt/format.h>

#include <algorithm>
#include <boost/program_options.hpp>
#include <cmath>
#include <iostream>
#include <sstream>

#include "codelets/core/error.hpp"
#include "drivers/cli/command_line.hpp"
#include "drivers/tune/commands.hpp"
#include "runtime/io/output_file.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::tune {
namespace {

namespace po = boost::program_options;

struct Command {
  std::string name;
  int (*run)(const Options&);
  std::string arguments;
  std::string purpose;
  std::vector<std::pair<std::string, std::string>> options;  // With what each means here.
};

const std::vector<Command>& commands() {
  constexpr char own[] = "the command is a program of your own that links Ewald";
  static const std::vector<Command> all{
      {"sweep",
       sweep,
       "-- COMMAND...",
       "times a driver with every combination of the settings, and ranks them",
       {{"sched", "policies, as in eager,dmdas"},
        {"cpus", "numbers of CPU workers"},
        {"gpus", "numbers of GPU workers"},
        {"grain", "leaves in a task; auto is the engine's choice"},
        {"ranks", "numbers of MPI ranks"},
        {"launcher", "what comes before that number (default 'mpirun -n')"},
        {"env", "values of an environment variable"},
        {"arg", "values for {NAME} in the command"},
        {"job", "the same, with a ranking and a result for each value"},
        {"own", own},
        {"repeat", "timed runs in each process (default 5)"},
        {"warmup", "runs before those (default 1)"},
        {"rounds", "the most rounds in which two settings are compared (default 30)"},
        {"budget", "seconds after which no round starts (default 60, but three rounds in any case)"},
        {"margin", "settings that differ by less than this share are tied (default 0.02)"},
        {"tolerance", "for results to match, relative to their largest value (default 1e-9)"},
        {"timeout", "seconds after which a setting counts as failed"},
        {"csv", "write a row for each setting; an interrupted sweep resumes from it"},
        {"html", "write the report"},
        {"save", "write the best setting, for a driver's --settings"},
        {"fresh", "measure every setting again"}}},
      {"calibrate",
       calibrate,
       "[-- COMMAND...]",
       "stores each codelet's measured speed, from your work or samples",
       {{"repeat", "runs on each kind of worker (default 8)"},
        {"reset", "remove what is stored; then only a COMMAND is timed"}}},
      {"simulate",
       simulate,
       "TRACE | -- COMMAND...",
       "predicts a recorded run on a described node, with SimGrid",
       {{"node", "the node, as JSON (default: the recorded workers with an H100's links)"},
        {"sched", "policies (default: the recorded one; from cores to GPUs, ewald)"},
        {"cpus", "numbers of CPU workers"},
        {"gpus", "numbers of GPU workers (default: the node's)"},
        {"own", own},
        {"rank-per-gpu", "a process for each GPU and its part of the cores, as under mpirun"},
        {"csv", "write a row for each prediction"},
        {"html", "write the report"},
        {"trace", "write the last prediction's timeline, for Perfetto"}}},
      {"graph",
       graph,
       "TRACE | -- COMMAND...",
       "writes a run's task graph as DOT",
       {{"output,o", "the file to write (default: standard output)"},
        {"items", "only the first N items"},
        {"own", own}}},
      {"overhead",
       overhead,
       "",
       "measures the shortest task that keeps half of the workers' throughput",
       {{"sched", "policies"},
        {"cpus", "numbers of CPU workers (default: all, if --gpus is not given)"},
        {"gpus", "numbers of GPU workers (default: all, if --cpus is not given)"},
        {"csv", "write every measured point"}}},
      {"doctor",
       doctor,
       "",
       "describes this machine, and says what is wrong with it",
       {{"node", "write its description, for simulate"}}},
      {"fxt",
       fxt,
       "-o FOLDER -- COMMAND...",
       "records an FxT trace, and converts it for StarVZ and ViTE",
       {{"output,o", "the folder to write into"}}}};
  return all;
}

Words list_in(const std::string& option, std::string text) {
  std::ranges::replace(text, ';', ',');
  std::istringstream stream(text);
  Words list;
  for (std::string each; std::getline(stream, each, ',');) {
    const std::string word(trimmed(each));
    if (!word.empty() && std::ranges::count(list, word) == 0) list.push_back(word);
  }
  if (list.empty()) throw InputError(fmt::format("--{} is empty", option));
  return list;
}

int count_in(const std::string& option, const std::string& text, int min) {
  const double value = parse_real(trimmed(text)).value_or(-1);
  if (value >= min && value <= 1e9 && value == std::floor(value)) return static_cast<int>(value);
  throw InputError(fmt::format("--{} has '{}', but takes whole numbers from {}", option, text, min));
}

double amount_in(const std::string& option, const std::string& text) {
  const double value = parse_real(trimmed(text)).value_or(-1);
  if (value >= 0 && std::isfinite(value)) return value;
  throw InputError(fmt::format("--{} is '{}', but must be a number from 0", option, text));
}

/// Semicolons separate the values if there are any, so that a value may hold commas.
Factor factor_in(const std::string& option, const std::string& text) {
  const std::size_t equals = text.find('=');
  Factor factor{std::string(trimmed(std::string_view(text).substr(0, equals))), {}};
  if (equals == std::string::npos || factor.name.empty())
    throw InputError(fmt::format("--{} is '{}', but must be NAME=VALUE,VALUE,...", option, text));
  const char separator = text.find(';') == std::string::npos ? ',' : ';';
  std::istringstream values(text.substr(equals + 1));
  for (std::string each; std::getline(values, each, separator);) {
    const std::string value(trimmed(each));
    if (std::ranges::count(factor.values, value) == 0) factor.values.push_back(value);
  }
  if (factor.values.empty()) throw InputError(fmt::format("--{} gives {} no value", option, factor.name));
  return factor;
}

po::value_semantic* bind(const std::string& option, Options& options) {
  const auto value = [](const char* kind, std::function<void(const std::string&)> store) {
    return po::value<std::string>()->value_name(kind)->notifier(std::move(store));
  };
  const auto counts = [&](std::vector<int>& list, int min = 0) {
    return value("N,...", [&list, option, min](const std::string& text) {
      for (const std::string& word : list_in(option, text)) {
        const int count = option == "grain" && folded(word) == "auto" ? 0 : count_in(option, word, min);
        if (std::ranges::count(list, count) == 0) list.push_back(count);
      }
    });
  };
  const auto count = [&](auto& target, int min) {
    return value("N", [&target, option, min](const std::string& text) { target = count_in(option, text, min); });
  };
  const auto amount = [&](auto& target) {
    return value("X", [&target, option](const std::string& text) { target = amount_in(option, text); });
  };
  const auto factors = [&](std::vector<Factor>& list) {
    return po::value<Words>()->value_name("NAME=VALUE,...")->notifier([&list, option](const Words& texts) {
      for (const std::string& text : texts) list.push_back(factor_in(option, text));
    });
  };
  if (option == "sched") return value("NAME,...", [&](const auto& text) { options.sched = list_in("sched", text); });
  if (option == "cpus") return counts(options.cpus);
  if (option == "gpus") return counts(options.gpus);
  if (option == "grain") return counts(options.grain);
  if (option == "ranks") return counts(options.ranks, 1);
  if (option == "launcher") return po::value(&options.launcher)->value_name("WORDS");
  if (option == "env") return factors(options.variables);
  if (option == "arg") return factors(options.arguments);
  if (option == "job") return factors(options.jobs);
  if (option == "own") return po::bool_switch(&options.own_program);
  if (option == "rounds") return count(options.rounds, 1);
  if (option == "repeat") return count(options.repeat, 1);
  if (option == "warmup") return count(options.warm_up, 0);
  if (option == "items") return count(options.items, 1);
  if (option == "fresh") return po::bool_switch(&options.fresh);
  if (option == "reset") return po::bool_switch(&options.reset);
  if (option == "rank-per-gpu") return po::bool_switch(&options.rank_per_gpu);
  if (option == "tolerance") return amount(options.tolerance);
  if (option == "timeout") return amount(options.timeout);
  if (option == "budget") return amount(options.budget);
  if (option == "margin") return amount(options.margin);
  const std::map<std::string, std::string*> files{{"csv", &options.csv},     {"html", &options.html},
                                                  {"save", &options.save},   {"node", &options.node},
                                                  {"trace", &options.trace}, {"output,o", &options.output}};
  return po::value(files.at(option))->value_name("FILE");
}

int run_command(const Command& command, const Words& words) {
  Options options;
  const auto separator = std::ranges::find(words, "--");
  if (separator != words.end()) options.command.assign(separator + 1, words.end());
  po::options_description described("Options", 110);
  for (const auto& [name, text] : command.options)
    described.add_options()(name.c_str(), bind(name, options), text.c_str());
  described.add_options()("overwrite", po::bool_switch()->notifier(allow_overwriting),
                          "let outputs replace files of other kinds");
  described.add_options()("quiet,q", po::bool_switch(&options.quiet), "print no progress")("help,h", "print this text");

  const po::parsed_options parsed =
      cli::parse_command_line(described, {words.begin(), separator}, command.name + " has no option",
                              "a driver's own options go with its command, after --");
  po::variables_map values;
  po::store(parsed, values);
  if (values.count("help") > 0) {
    std::cout << fmt::format("Usage: ewald-tune {} [options] {}\n\nIt {}.\n\n", command.name, command.arguments,
                             command.purpose)
              << described;
    return 0;
  }
  po::notify(values);
  if (options.margin >= 1) throw InputError("--margin is a share below 1, as in 0.05 for 5 %");

  Words others = po::collect_unrecognized(parsed.options, po::include_positional);
  if (command.arguments.starts_with("TRACE") && others.size() == 1) options.recording = std::exchange(others, {})[0];
  if (command.arguments.empty()) others = others + options.command;
  if (!others.empty()) {
    throw InputError(fmt::format("'{}' is not expected; the usage is: ewald-tune {} [options] {}", others[0],
                                 command.name, command.arguments));
  }
  return command.run(options);
}

int run(const Words& words) {
  if (!words.empty() && words[0] == "--version") {
    std::cout << "ewald-tune " EWALD_VERSION "\n";
    return 0;
  }
  Words names;
  std::string usage = "Usage: ewald-tune WHAT [options] [-- COMMAND...]\n\n";
  for (const Command& command : commands()) {
    if (!words.empty() && command.name == words[0]) return run_command(command, {words.begin() + 1, words.end()});
    names.push_back(command.name);
    usage += fmt::format("  {:<11}{}\n", command.name, command.purpose);
  }
  if (!words.empty() && words[0] != "--help" && words[0] != "-h") {
    throw InputError(fmt::format("the first word is '{}', but must be one of {}{}", words[0], fmt::join(names, ", "),
                                 suggestion(words[0], names)));
  }
  (words.empty() ? std::cerr : std::cout)
      << usage << "\n'ewald-tune WHAT --help' lists the options; see docs/tune.md.\n";
  return words.empty() ? 2 : 0;
}

}  // namespace
}  // namespace ewald::tune

int main(int argc, char** argv) {
  ewald::remove_drafts_on_signals();
  try {
    return ewald::tune::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    const bool may_overwrite = dynamic_cast<const ewald::NeedsOverwriting*>(&error) != nullptr;
    std::cerr << "ewald-tune: " << error.what() << (may_overwrite ? ", or give --overwrite\n" : "\n");
    const bool is_input = dynamic_cast<const ewald::InputError*>(&error) != nullptr ||
                          dynamic_cast<const boost::program_options::error*>(&error) != nullptr;
    return is_input ? 2 : 1;
  }
}
