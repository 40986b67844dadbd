#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "codelets/core/error.hpp"
#include "drivers/cli/driver.hpp"
#include "runtime/engine/session/environment.hpp"
#include "tests/runtime/engine/probes.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

/// A driver that writes a sum to -o, and then fails if its argument says so.
Outcome run_sum_driver(const std::vector<std::string>& words) {
  stop_engine();
  detail::ScopedEnvironment restored;  // A driver may hide the GPUs from its process.
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  restored.set("CUDA_VISIBLE_DEVICES", visible != nullptr ? std::optional<std::string>(visible) : std::nullopt);
  gpu_count();  // CUDA reads that variable only once.

  std::string output = "/dev/null";
  cli::Program program{"sum", "usage: sum [FILE]"};
  program.options.add_options()("output,o", cli::po::value(&output), "where the sum goes");
  std::vector<const char*> argv{"sum"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  const int status = cli::run_program(program, static_cast<int>(argv.size()), argv.data(), [&](cli::Run& run) {
    for (const std::string& argument : run.arguments()) run.input(argument);
    const OutputFile& file = run.output(output);
    Engine& engine = run.engine();
    double sum = 0;
    run.measure([&] { sum = scaled_sum(engine, constant_of(engine, ramp(100)), constant_of(engine, {2})).get(); });
    run.add_figure("reproducible", engine.reproducible() ? 1 : 0);
    file.write([&](std::ostream& out) { out << sum; });
    if (run.arguments() == std::vector<std::string>{"bad"}) throw InputError("bad: key: cause");
    if (run.arguments() == std::vector<std::string>{"broken"}) throw std::runtime_error("it broke");
    return 0;
  });
  return {status, ::testing::internal::GetCapturedStdout(), ::testing::internal::GetCapturedStderr()};
}

TEST(Driver, LoadsSavedSettingsWhichOptionsBeat) {
  const TemporaryFolder folder;
  const std::string saved = folder.write("best.json", R"({"version": 1, "sched": "prio", "cpus": 3, "gpus": 0})");
  EXPECT_THAT(run_sum_driver({"--settings", saved}).err, HasSubstr("3 CPU and 0 GPU workers, policy prio"));
  EXPECT_THAT(run_sum_driver({"--settings", saved, "--cpus", "1"}).err,
              HasSubstr("1 CPU and 0 GPU workers, policy prio"));
  for (const auto& [text, cause] : {std::pair{R"({"version": 2})", "version 1"},
                                    {R"({"version": 1, "cpu": 2})", "'cpus'"},
                                    {R"({"version": 1, "cpus": -1})", "cpus is -1"},
                                    {"{\n,", "line 2"}}) {
    const Outcome outcome = run_sum_driver({"--settings", folder.write("bad.json", text)});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("bad.json"), HasSubstr(cause)));
  }
}

TEST(Driver, TakesEverySharedOption) {
  const TemporaryFolder folder;
  const Outcome outcome = run_sum_driver({"--cpus", "2", "--gpus", "0", "--sched", "eager", "--grain", "25",
                                          "--reproducible", "--repeat", "4", "--stats", folder / "my stats.json",
                                          "--trace", folder / "trace.json", "-o", folder / "sum é.txt"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.out, "");
  EXPECT_THAT(outcome.err, AllOf(HasSubstr("2 CPU and 0 GPU workers"), HasSubstr("probe.multiply")));
  EXPECT_EQ(read_text(folder / "sum é.txt"), "10100");

  const auto stats = nlohmann::json::parse(read_text(folder / "my stats.json"));
  EXPECT_EQ(stats["version"], 1);
  EXPECT_EQ(stats["policy"], "eager");
  EXPECT_EQ(stats["workers"], (nlohmann::json{{"cpu", 2}, {"cuda", 0}}));
  EXPECT_EQ(stats["reproducible"], 1);
  EXPECT_EQ(stats["codelets"]["probe.multiply"]["cpu"], 4);
  EXPECT_EQ(stats["bytes_moved"], 0);
  EXPECT_GT(stats["phase_seconds"]["kernels"], 0);
  EXPECT_GT(stats["peak_host_bytes"], 1000000);
  std::vector<double> runs = stats["seconds_of_each_run"];
  ASSERT_EQ(runs.size(), 4);
  std::sort(runs.begin() + 1, runs.end());
  EXPECT_EQ(stats["seconds"], runs[2]);

  const auto events = nlohmann::json::parse(read_text(folder / "trace.json"))["traceEvents"];
  EXPECT_EQ(
      std::count_if(events.begin(), events.end(), [](const auto& event) { return event.value("cat", "") == "task"; }),
      4 * 5);
}

TEST(Driver, AnswersHelpVersionAndQuiet) {
  EXPECT_THAT(run_sum_driver({"--help"}).out,
              AllOf(HasSubstr("usage: sum"), HasSubstr("--output"), HasSubstr("--sched")));
  EXPECT_THAT(run_sum_driver({"--version"}).out, HasSubstr("sum 0."));
  const Outcome quiet = run_sum_driver({"--quiet"});
  EXPECT_EQ(quiet.status, 0);
  EXPECT_EQ(quiet.out + quiet.err, "");
  EXPECT_EQ(run_sum_driver({}).status, 2);
}

TEST(Driver, AddsToALogThatItsOutputIsRedirectedTo) {
  const Outcome outcome = run_sum_driver({"-o", "/dev/stderr", "--stats", "/dev/stderr"});
  EXPECT_THAT(outcome.err, AllOf(::testing::StartsWith("10100{"), HasSubstr("}\nsum: ")));
}

TEST(Driver, RefusesBadUsageWithStatusTwo) {
  const TemporaryFolder folder;
  const std::string input = folder.write("input", "kept");
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{"--shed", "eager"}, "unknown option '--shed'; did you mean '--sched'?"},
      {{"--rep=2"}, "unknown option '--rep'"},
      {{"--sched", "fastest"}, "dmdas"},
      {{"--stats", "--quiet"}, "--stats needs a value"},
      {{"--cpus", "two"}, "'--cpus'"},
      {{"--cpus", "-1"}, "--cpus is -1"},
      {{"--repeat", "0"}, "--repeat is 0"},
      {{"--grain", "0"}, "--grain is 0"},
      {{"--stats", folder / "no/stats.json"}, "no/stats.json: cannot be written"},
      {{"-o", folder.path()}, "it is a folder"},
      {{input, "-o", folder / "./input"}, "this is an input"},
      {{input, "--overwrite", "--trace", input}, "this is an input"},
      {{"-o", folder / "a", "--stats", folder / "a"}, "two outputs"},
  };
  for (const auto& [words, message] : cases) {
    const Outcome outcome = run_sum_driver(words);
    EXPECT_EQ(outcome.status, 2) << message;
    EXPECT_THAT(outcome.err, AllOf(::testing::StartsWith("sum: "), HasSubstr(message)));
  }
  EXPECT_EQ(read_text(input), "kept");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Driver, WritesNothingIfItFails) {
  const TemporaryFolder folder;
  const std::string older = folder.write("sum", "older");
  for (const auto& [argument, status] : {std::pair{"bad", 2}, std::pair{"broken", 1}}) {
    EXPECT_EQ(run_sum_driver({argument, "--overwrite", "-o", older, "--stats", folder / "stats"}).status, status);
    EXPECT_EQ(read_text(older), "older");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  }
}

}  // namespace
}  // namespace ewald::testing
