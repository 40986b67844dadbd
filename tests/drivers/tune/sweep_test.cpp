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
    return Words{"sweep", "--repeat", "3", "--csv", at("rows.csv")} + options + Words{"--"} + command;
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
    EXPECT_LE(number(row, "lower_bound_seconds"), seconds);
    EXPECT_NEAR(number(row, "idle_share"), 1 - work / seconds, 1e-3);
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
  const std::string before = read_text(at("rows.csv"));
  EXPECT_EQ(rows_of("rows.csv").size(), 2U);

  EXPECT_THAT(succeed(words), HasSubstr("2 of 4"));
  EXPECT_THAT(read_text(at("rows.csv")), ::testing::StartsWith(before));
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
  EXPECT_EQ(testing::evaluate_in_browser(read_text(at("report.html")), R"(
    return [$('table').rows.length, $$('option').length, $('.lanes').textContent, $$('circle').length >= 4,
            $$('b').length, $('pre').textContent.includes('<b>shot & co')];)"),
            R"([3,2,"cpu 0cpu 1",true,0,true])");
}

}  // namespace
}  // namespace ewald::tune
