// A program that only links the engine, as the manual's example does.
#include <filesystem>

#include "codelets/core/error.hpp"
#include "drivers/tune/taskbench/task_graph.hpp"
#include "runtime/engine/session/environment.hpp"
#include "tests/drivers/tune/lab.hpp"
#include "tests/support/engines.hpp"

namespace ewald::tune {
namespace {

namespace fs = std::filesystem;
using testing::read_text;

class OwnProgram : public Lab {
 protected:
  void SetUp() override {
    if (!fs::exists(program_)) GTEST_SKIP() << "example-damp was not packed";
  }
  testing::Outcome run_with(const Words& variables) const {
    return testing::run_program(Words{"env", "STARPU_NCUDA=0", "STARPU_NCPU=1"} + variables + Words{program_});
  }

  const std::string program_ = testing::build_path("bin/example-damp");
};

TEST_F(OwnProgram, WritesATraceThatReplacesOnlyATrace) {
  for (int run = 0; run < 2; ++run) ASSERT_EQ(run_with({"EWALD_TRACE=" + at("trace.json")}).status, 0);
  const cli::Report report = io::read_trace(at("trace.json"));
  EXPECT_EQ(report.program, "example-damp");
  ASSERT_EQ(io::tasks_of(report.runs.at(0)).size(), 1U);
  EXPECT_GT(report.runs[0].seconds, io::tasks_of(report.runs[0])[0].seconds);

  EXPECT_THAT(run_with({"EWALD_TRACE=" + folder_.write("notes.txt", "mine").string()}).err, HasSubstr("is no trace"));
  EXPECT_EQ(read_text(at("notes.txt")), "mine");
  EXPECT_THAT(run_with({"EWALD_TRACE=" + at("no/trace.json")}).err, HasSubstr("cannot be written"));
  EXPECT_THAT(run_with({"EWALD_GRAIN=fine"}).err, HasSubstr("EWALD_GRAIN is 'fine'"));
}

TEST_F(OwnProgram, IsSweptAndDrawn) {
  succeed({"sweep", "--own", "--sched", "eager,dmdas", "--cpus", "1,2", "--rounds", "1", "--csv", at("rows.csv"), "--",
           program_});
  std::string settings;
  for (const Row& row : rows_of("rows.csv")) settings += row.at("policy") + row.at("cpus") + ' ';
  EXPECT_EQ(settings, "eager1 eager2 dmdas1 dmdas2 ");
  EXPECT_THAT(succeed({"graph", "--own", "--", program_}), HasSubstr("example.damp"));
  expect_refusal({"graph", "--", program_}, "give --own");
  expect_refusal({"sweep", "--own", "--repeat", "3", "--", program_}, "give --rounds");
  expect_refusal({"sweep", "--own", "--", "true"}, "must submit work");
  expect_refusal({"sweep", "--own", "--sched", "eager", "--", "ewald-taskbench", "--steps", "1", "--sched", "lws"},
                 "ran with lws");
}

TEST_F(OwnProgram, IsReplayed) {
  if (!fs::exists(testing::build_path("libexec/ewald-replay"))) GTEST_SKIP() << "ewald-replay is not built";
  succeed({"simulate", "--own", "--gpus", "1", "--csv", at("rows.csv"), "--", program_});
  EXPECT_EQ(number(rows_of("rows.csv").at(0), "bytes_moved"), 3 * 100 * sizeof(float));
}

TEST_F(Lab, AProgramsTraceHasUnawaitedWorkAndIsNotReplacedByASecondEngine) {
  testing::stop_engine();
  detail::ScopedEnvironment environment;
  environment.set("EWALD_TRACE", at("trace.json"));
  const EngineOptions options{.cpus = 1, .gpus = 0};
  {
    Engine engine(options);
    static_cast<void>(taskbench::submit(engine, {.width = 2, .steps = 3}));
  }
  EXPECT_THROW(Engine{options}, InputError);
  const cli::Report report = io::read_trace(at("trace.json"));
  EXPECT_EQ(io::tasks_of(report.runs.at(0)).size(), 6U);
}

// A driver takes its statistics after each run, as a program of one's own may.
TEST_F(Lab, AProgramsTraceHasWhatItTookAsStatisticsAndTheGrainOfTheVariable) {
  ASSERT_EQ(testing::run_program({"env", "EWALD_TRACE=" + at("trace.json"), "EWALD_GRAIN=8",
                                  testing::build_path("bin/ewald-simulate"), write_shot(), "--repeat", "3", "--gpus",
                                  "0", "--cpus", "2"})
                .status,
            0);
  const cli::Report report = io::read_trace(at("trace.json"));
  EXPECT_EQ(std::ranges::count(io::tasks_of(report.runs.at(0)), "diffraction.pixels", &TraceEvent::name), 3 * 32 / 8);
}

}  // namespace
}  // namespace ewald::tune
