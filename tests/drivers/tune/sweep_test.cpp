#include <filesystem>

#include "tests/drivers/report/browser.hpp"
#include "tests/drivers/tune/lab.hpp"

namespace ewald::tune {
namespace {

namespace fs = std::filesystem;
using testing::read_text;

class Sweep : public Lab {
 protected:
  Words sweep(const Words& options, const Words& command) const {
    return Words{"sweep", "--rounds", "1", "--repeat", "3", "--csv", at("rows.csv")} + options + Words{"--"} + command;
  }

  /// A script that logs its call, runs `before`, and then ewald-simulate on $shot.
  Words wrapper(const std::string& before) const {
    const fs::path script = folder_.write(
        "wrapper", fmt::format("#!/bin/sh\ncd {}\necho \"$*\" >>calls\nshot=shot.toml\n{}\nexec {} $shot \"$@\"\n",
                               folder_.path().string(), before, testing::build_path("bin/ewald-simulate").string()));
    fs::permissions(script, fs::perms::owner_all);
    return {script, "-o", at("out.h5")};
  }
  std::size_t calls() const { return std::ranges::count(read_text(at("calls")), '\n'); }

  const Words simulate_{"ewald-simulate", write_shot(), "-o", at("out.h5")};
};

TEST_F(Sweep, MeasuresEveryCombinationAndSavesTheBest) {
  succeed(sweep({"--sched", "eager, dmdas", "--cpus", "1,2", "--gpus", "0", "--grain", "auto,4", "--save",
                 at("best.json"), "--html", at("report.html")},
                simulate_));
  const std::vector<Row> rows = rows_of("rows.csv");
  std::string settings;
  for (const Row& row : rows) {
    settings += row.at("policy") + row.at("cpus") + row.at("gpus") + row.at("grain") + " ";
    EXPECT_EQ(row.at("matched"), "true");
    EXPECT_EQ(row.at("repeats"), "3");
    EXPECT_EQ(row.at("bytes_moved"), "0");
    const double seconds = number(row, "seconds"), work = number(row, "work_bound_seconds");
    EXPECT_GT(work, 0);
    EXPECT_EQ(number(row, "lower_bound_seconds"), std::max(work, number(row, "critical_path_seconds")));
    EXPECT_LE(number(row, "lower_bound_seconds"), number(row, "seconds_min"));
    EXPECT_LE(number(row, "idle_share"), 1 - work / seconds + 1e-3);
    EXPECT_NEAR(number(row, "spread"), (number(row, "seconds_max") - number(row, "seconds_min")) / seconds, 1e-3);
  }
  ASSERT_EQ(settings, "eager10auto eager104 eager20auto eager204 dmdas10auto dmdas104 dmdas20auto dmdas204 ");
  EXPECT_THAT(read_text(at("report.html")), HasSubstr("<td>diffraction.pixels</td>"));

  const Row best = std::ranges::min(rows, {}, [](const Row& row) { return number(row, "seconds"); });
  EXPECT_THAT(testing::run_driver(simulate_ + Words{"--settings", at("best.json")}).err,
              HasSubstr(fmt::format("on {} CPU and 0 GPU workers, policy {},", best.at("cpus"), best.at("policy"))));
}

TEST_F(Sweep, CountsTheBytesThatMove) {
  succeed(sweep({"--cpus", "2", "--sched", "random", "--grain", "1"}, simulate_),
          {"HWLOC_SYNTHETIC=numa:2 core:1 pu:1", "STARPU_USE_NUMA=1"});
  EXPECT_GT(number(rows_of("rows.csv").at(0), "bytes_moved"), 256);  // One leaf of the image.
}

TEST_F(Sweep, ResumesWhereItWasKilled) {
  const Words command = wrapper(R"(case "$*" in *lws*) mkdir killed && kill -KILL $PPID && exit; esac)");
  const Words words = sweep({"--sched", "eager,ws,lws,prio"}, command);
  ASSERT_EQ(tune(words).status, 128 + 9);
  const std::vector<Row> before = rows_of("rows.csv");
  ASSERT_EQ(before.size(), 2U);

  EXPECT_THAT(succeed(words), HasSubstr("2 of 4"));
  EXPECT_EQ(rows_of("rows.csv").at(1).at("seconds"), before[1].at("seconds"));
  EXPECT_EQ(rows_of("rows.csv").at(3).at("matched"), "true");
  EXPECT_EQ(calls(), 5U);
  succeed(words);
  EXPECT_EQ(calls(), 5U);
  succeed(sweep({"--sched", "eager", "--fresh"}, command));
  EXPECT_EQ(calls(), 6U);
}

TEST_F(Sweep, StartsAgainWhenAnInputHasChanged) {
  succeed(sweep({}, simulate_));
  const std::string before = read_text(at("rows.csv"));
  write_shot("shot.toml", 20);
  EXPECT_THAT(succeed(sweep({}, simulate_)), Not(HasSubstr("Resuming")));
  EXPECT_EQ(read_text(at("rows.csv.old")), before);
  EXPECT_NE(read_text(at("rows.csv")), before);
}

TEST_F(Sweep, NoticesAFileThatOnlyAnotherNames) {
  succeed(sweep({}, simulate_));
  EXPECT_THAT(succeed(sweep({}, simulate_)), HasSubstr("Resuming"));
  folder_.write("observed.txt", read_text(at("observed.txt")) + "\n");
  EXPECT_THAT(succeed(sweep({}, simulate_)), HasSubstr("is now " + at("rows.csv.old")));

  const testing::Outcome outcome =
      tune(sweep({"--sched", "eager,lws"}, wrapper(R"(case "$*" in *lws*) echo >>observed.txt; esac)")));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("observed.txt changed during the sweep"));
}

TEST_F(Sweep, VariesVariablesAndArguments) {
  const Words command = wrapper("echo $COLOUR >>colours") + Words{"--grain={leaves}"};
  const Words words = sweep({"--env", "COLOUR=red, dark blue", "--arg", "leaves=4,8"}, command);
  succeed(words);
  EXPECT_EQ(read_text(at("colours")), "red\nred\ndark blue\ndark blue\n");
  EXPECT_THAT(read_text(at("calls")), ::testing::ContainsRegex("grain=4.*grain=8.*grain=4.*grain=8"));
  const Row last = rows_of("rows.csv").at(3);
  EXPECT_EQ(last.at("variables") + last.at("arguments") + last.at("matched"), "COLOUR='dark blue'leaves=8true");
  EXPECT_THAT(succeed(words), HasSubstr("4 of 4"));
}

TEST_F(Sweep, ComparesResultsOnlyWithinAJob) {
  write_shot("other.toml", 2);
  const Words command{"ewald-simulate", at("{case}.toml"), "-o", at("{case}.h5")};
  EXPECT_THAT(tune(sweep({"--arg", "case=shot,other"}, command)).err, HasSubstr("the result differs"));
  const Words words = sweep({"--job", "case=shot,other", "--sched", "eager,lws", "--html", at("report.html")}, command);
  succeed(words);
  std::string rows;
  for (const Row& row : rows_of("rows.csv")) rows += row.at("job") + row.at("matched") + row.at("rank_worst") + ' ';
  EXPECT_EQ(rows, "case=shottrue2 case=shottrue2 case=othertrue2 case=othertrue2 ");
  EXPECT_THAT(read_text(at("report.html")), HasSubstr("Ranking for case=other"));
  EXPECT_THAT(succeed(words), HasSubstr("Resuming"));
  write_shot("other.toml", 3);
  EXPECT_THAT(succeed(words), Not(HasSubstr("Resuming")));
}

TEST_F(Sweep, VariesTheRanks) {
  if (!fs::exists(testing::build_path("lib/libewald_mpi.so")) ||
      testing::run_program({"sh", "-c", "mpirun --version | grep 'Open MPI'"}).status != 0) {
    GTEST_SKIP() << "no Open MPI";
  }
  const Words ranks{"--ranks", "1,2", "--cpus", "1", "--launcher", "mpirun --allow-run-as-root --oversubscribe -n"};
  succeed(sweep(ranks, {"ewald-simulate", at("shot.toml"), write_shot("second.toml", 2), "-o", at("results")}));
  const std::vector<Row> rows = rows_of("rows.csv");
  EXPECT_EQ(rows.at(0).at("ranks") + rows.at(1).at("ranks") + rows.at(1).at("matched"), "12true");
  EXPECT_NE(tune(sweep(ranks, {"ewald-taskbench", "--steps", "1"})).status, 0);  // It would only repeat its work.
}

TEST_F(Sweep, RanksAWrongResultLastAlsoWhenItIsAddedLater) {
  write_shot("other.toml", 2);
  const Words command = wrapper(R"(case "$*" in *lws*) shot=other.toml; esac)");
  succeed(sweep({"--sched", "eager"}, command));
  const testing::Outcome outcome = tune(sweep({"--sched", "lws,eager", "--save", at("best.json")}, command));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the result differs"));
  const std::vector<Row> rows = rows_of("rows.csv");
  EXPECT_EQ(rows.at(0).at("matched") + rows.at(1).at("matched"), "falsetrue");
  EXPECT_THAT(read_text(at("best.json")), HasSubstr("eager"));
}

TEST_F(Sweep, GoesOnAfterASettingFailsOrHangs) {
  const Words command = wrapper(R"(case "$*" in *lws*) echo =broken; exit 3;; *prio*) exec sleep 60; esac)");
  const testing::Outcome outcome = tune(sweep({"--sched", "lws,eager"}, command));
  EXPECT_EQ(outcome.status, 1);
  const std::vector<Row> rows = rows_of("rows.csv");
  EXPECT_EQ(rows.at(0).at("seconds") + rows.at(0).at("note"), "wrapper failed (status 3): =broken");
  EXPECT_GT(number(rows.at(1), "seconds"), 0);
  EXPECT_THAT(tune(sweep({"--sched", "prio", "--timeout", "0.2"}, command)).err, HasSubstr("stopped after 0.2 s"));
}

TEST_F(Sweep, ComparesAFolderOfOutputsAndSaysWhenThereAreNone) {
  const Words shots{"ewald-simulate", at("shot.toml"), write_shot("second.toml", 2)};
  succeed(sweep({"--cpus", "1,2"}, shots + Words{"--output=" + at("results"), "--stats", at("stats.json")}));
  EXPECT_EQ(rows_of("rows.csv").at(1).at("matched"), "true");
  succeed(sweep({"--cpus", "1,2"}, shots));
  EXPECT_EQ(rows_of("rows.csv").at(1).at("matched"), "unchecked");
}

TEST_F(Sweep, ComparesTheResultsBesideAReportButNotItsTimes) {
  const Words pipeline{"ewald-pipeline", testing::source_path("docs/examples/experiment.toml"), "--frames", "4", "-o",
                       at("result")};
  succeed(sweep({"--cpus", "1,2", "--gpus", "0"}, pipeline));
  ASSERT_TRUE(fs::exists(at("result/report.html")));
  EXPECT_EQ(rows_of("rows.csv").at(1).at("matched"), "true");
}

TEST_F(Sweep, LeavesOutWorkersThatAreNotThere) {
  EXPECT_THAT(succeed(sweep({"--cpus", "0,1", "--gpus", "0,1"}, simulate_)), HasSubstr("left out"));
  EXPECT_EQ(rows_of("rows.csv").size(), 1U);
}

TEST_F(Sweep, RefusesBadUsageAndLeavesNothingBehind) {
  expect_refusal(sweep({"--sched", "eager,dmads"}, simulate_), "dmdas");
  expect_refusal(sweep({"--cpus", "1,two"}, simulate_), "'two'");
  expect_refusal(sweep({"--cpus", "1.5"}, simulate_), "whole numbers");
  expect_refusal(sweep({"--gpus", "1"}, simulate_), "no setting can run");
  expect_refusal(sweep({"--grian", "1"}, simulate_), "did you mean '--grain'");
  expect_refusal(sweep({"--html", "--fresh"}, simulate_), "--html needs a value");
  expect_refusal(sweep({"--html", at("no/report.html")}, simulate_), "folder does not exist");
  expect_refusal(sweep({"--html", at("shot.toml")}, simulate_), "named twice");
  expect_refusal(sweep({"--html", at("rows.csv")}, simulate_), "named twice");
  expect_refusal(sweep({"--cpus", "1"}, simulate_ + Words{"--cpus=2"}), "sets --cpus itself");
  expect_refusal(sweep({"--env", "COLOUR"}, simulate_), "NAME=VALUE");
  expect_refusal(sweep({"--env", "A=1", "--env", "A=2"}, simulate_), "varied twice");
  expect_refusal(sweep({"--env", "STARPU_NCPU=1,2", "--cpus", "1"}, simulate_), "cannot vary STARPU_NCPU");
  expect_refusal(sweep({"--arg", "size=1,2"}, simulate_), "has no {size}");
  expect_refusal(sweep({"--job", "n=1", "--save", at("best.json")}, simulate_ + Words{"{n}"}), "one ranking");
  expect_refusal(sweep({"--ranks", "0"}, simulate_), "whole numbers from 1");
  expect_refusal(sweep({"--margin", "5"}, simulate_), "0.05");
  expect_refusal(sweep({}, {}), "after --");
  expect_refusal(sweep({}, {"ewald-simulat"}), "no such program");
  expect_refusal(sweep({}, {"true"}), "wrote no trace");
  expect_refusal(sweep({"--cpus", "1,2"}, {"ewald-simulate", at("missing.toml")}), "missing.toml");
  expect_refusal({"swep"}, "did you mean 'sweep'");
  EXPECT_FALSE(fs::exists(at("rows.csv")) || fs::exists(at("rows.csv.state")));

  folder_.write("rows.csv.state/mine.txt", "kept");
  expect_refusal(sweep({}, simulate_), "another name");
  EXPECT_EQ(read_text(at("rows.csv.state/mine.txt")), "kept");
}

TEST_F(Sweep, WritesAReportThatABrowserShows) {
  EWALD_SKIP_WITHOUT_BROWSER();
  const std::string shot = write_shot("<b>shot & co.toml");
  succeed(sweep({"--sched", "eager,lws", "--cpus", "2", "--html", at("report.html")}, {"ewald-simulate", shot}));
  EXPECT_EQ(testing::evaluate_in_browser(read_text(at("report.html")), R"js(
    return [$('table').rows.length, $$('option').length, $('.lanes').textContent.replace(/ \(.*\)/, ''), $$('circle').length >= 4,
            $$('b').length, new Set($$('.legend span').map((entry) => entry.textContent + entry.firstChild.style.background)).size,
            $('pre').textContent.includes('<b>shot & co')];)js"),
            R"([3,2,"submittingreadycpu 0cpu 1",true,0,2,true])");
}

}  // namespace
}  // namespace ewald::tune
