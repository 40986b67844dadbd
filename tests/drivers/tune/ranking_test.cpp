// A sweep's statistics, on seeded times. No test here reads a clock.

#include <cmath>
#include <filesystem>
#include <random>
#include <set>

#include "drivers/tune/sweep/outcome.hpp"
#include "drivers/tune/sweep/watched_files.hpp"
#include "runtime/engine/machine.hpp"
#include "runtime/io/digests.hpp"
#include "tests/drivers/tune/lab.hpp"

namespace ewald::tune {
namespace {

namespace fs = std::filesystem;
using testing::read_text;

/// Runs rounds for as long as the ranking asks. The machine's speed changes by a third from round to round.
std::vector<Standing> race(const std::vector<double>& truths, double noise, std::mt19937& random) {
  std::normal_distribution<double> normal;
  std::vector<RoundTimes> times(truths.size());
  for (int round = 0;; ++round) {
    std::vector<Standing> standings = standings_of(times, {});
    if (std::ranges::none_of(standings, &Standing::needs_round)) return standings;
    const double drift = 0.3 * normal(random);
    for (std::size_t i = 0; i < truths.size(); ++i) {
      if (standings[i].needs_round) times[i][round] = truths[i] * std::exp(drift + noise * normal(random));
    }
  }
}

std::string ranks_in(const std::vector<Standing>& standings) {
  std::string text;
  for (const Standing& each : standings)
    text += fmt::format("{}-{}{} ", each.best_rank, each.worst_rank, each.is_settled ? "" : "?");
  return text;
}

TEST(Ranking, OrdersCopiesOfOneSettingInUnderOneSweepOfTwenty) {
  std::mt19937 random(1);
  int ordered = 0;
  for (int sweep = 0; sweep < 400; ++sweep) {
    ordered += std::ranges::max(race({1, 1, 1, 1}, 0.1, random), {}, &Standing::best_rank).best_rank > 1 ? 1 : 0;
  }
  EXPECT_LE(ordered, 20);
}

TEST(Ranking, FindsSmallDifferencesBeneathALargeDrift) {
  std::mt19937 random(2);
  int right = 0;
  for (int sweep = 0; sweep < 100; ++sweep)
    right += ranks_in(race({1.05, 1, 2, 1}, 0.005, random)) == "3-3 1-2 4-4 1-2 " ? 1 : 0;
  EXPECT_GE(right, 95);
}

TEST(Ranking, TiesWhatLiesWithinTheMarginAndNeedsThreeCommonRounds) {
  const RoundTimes one{{0, 1}, {1, 2}, {2, 3}};
  const RoundTimes slower{{0, 1.01}, {1, 2.02}, {2, 3.03}};
  const RoundTimes later{{1, 20}, {2, 30}, {3, 40}};
  EXPECT_EQ(ranks_in(standings_of(std::vector{one, slower}, {})), "1-2 1-2 ");
  EXPECT_EQ(ranks_in(standings_of(std::vector{one, slower}, {.margin = 0.005})), "1-1 2-2 ");
  EXPECT_EQ(ranks_in(standings_of(std::vector{one, later}, {})), "1-2? 1-2? ");
}

TEST(Ranking, GivesStudentsInterval) {
  // The logarithms have the mean 1 and the standard error 1 / sqrt(3). Tables give t = 4.303 for two degrees of
  // freedom.
  const auto [low, high] = confidence_interval({{0, 1}, {1, M_E}, {2, M_E * M_E}}).value_or(std::pair(1, 1));
  EXPECT_NEAR(std::log(low), 1 - 4.303 / std::sqrt(3), 1e-3);
  EXPECT_NEAR(std::log(high), 1 + 4.303 / std::sqrt(3), 1e-3);
  EXPECT_FALSE(confidence_interval({{0, 1}}));
}

TEST(Ranking, IntervalsHoldTheTruthNineteenTimesOfTwenty) {
  std::mt19937 random(4);
  std::lognormal_distribution<double> noise(0, 0.1);
  int held = 0;
  for (int sweep = 0; sweep < 2000; ++sweep) {
    RoundTimes times;
    for (int round = 0; round < 5; ++round) times[round] = 0.7 * noise(random);
    const auto [low, high] = confidence_interval(times).value_or(std::pair(1, 1));
    held += low < 0.7 && 0.7 < high ? 1 : 0;
  }
  EXPECT_NEAR(held, 1900, 30);  // Three standard deviations.
}

TEST(LowerBound, IsBelowEveryRunOfEveryPolicyOnTheSameWorkers) {
  const auto outcome = [](const std::string& policy, int cpus, const std::vector<double>& runs) {
    cli::Report report{"program", policy, {.cpu = cpus}};
    for (const double seconds : runs) {
      report.runs.push_back({seconds});
      report.runs.back().statistics.trace = {task("cpu 0", 0.9 * seconds)};
    }
    return Outcome{.asked = {policy}, .measurements = {measurement_of(report)}, .kept = kept_run_of("", report)};
  };
  std::vector<Outcome> outcomes{outcome("eager", 1, {10, 6, 9}), outcome("lws", 1, {5, 8, 8}),
                                outcome("lws", 2, {3, 2, 3})};
  share_bounds(outcomes, 0);
  EXPECT_DOUBLE_EQ(outcomes[0].bounds.larger(), 4.5);
  EXPECT_DOUBLE_EQ(outcomes[1].bounds.larger(), 4.5);
  EXPECT_DOUBLE_EQ(outcomes[2].bounds.larger(), 1.8);
}

/// The command is a stand-in for a driver. It takes its time from line N of its policy's file, if it is the Nth call.
class Rounds : public Lab {
 protected:
  Rounds() {
    write_recording({"stand-in", "POLICY", {.cpu = 1}, 2, {{0.125}}});
    const std::string script = fmt::format(R"sh(#!/bin/sh
cd {}
while [ $# -gt 0 ]; do case $1 in --sched) policy=$2;; --trace) trace=$2;; esac; shift; done
echo $policy >>calls
seconds=$(sed -n "$(wc -l <calls)p" $policy.times)
[ "$seconds" != killed ] || exec kill -KILL $PPID
[ "$seconds" != failed ] || exit 3
sed "s/0.125/$seconds/; s/POLICY/$policy/" recording.json >$trace
)sh",
                                           folder_.path().string());
    fs::permissions(folder_.write("stand-in", script), fs::perms::owner_all);
  }

  /// The machine slows by 0.2 % with each call.
  void set_times(const std::string& policy, double seconds, double noise,
                 const std::map<int, std::string>& faults = {}) {
    std::normal_distribution<double> normal;
    std::string lines;
    for (int call = 1; call <= 200; ++call) {
      const double time = seconds * std::exp(0.002 * call + noise * normal(random_));
      lines += (faults.contains(call) ? faults.at(call) : std::to_string(time)) + '\n';
    }
    folder_.write(policy + ".times", lines);
  }

  Words sweep(const std::string& policies, const Words& options = {}) const {
    return Words{"sweep", "--sched", policies, "--repeat", "1", "--warmup", "0", "--csv", at("rows.csv")} + options +
           (std::ranges::count(options, "--budget") > 0 ? Words{} : Words{"--budget", "1e6"}) +
           Words{"--", at("stand-in")};
  }

  Words calls() const {
    std::istringstream lines(read_text(at("calls")));
    return {std::istream_iterator<std::string>(lines), {}};
  }

  std::string column(const std::string& name) const {
    std::string cells;
    for (const Row& row : rows_of("rows.csv")) cells += row.at(name) + ' ';
    return cells;
  }

  std::mt19937 random_{3};
};

TEST_F(Rounds, InterleaveCopiesAndCallThemTied) {
  for (const char* const policy : {"eager", "lws", "ws", "prio"}) set_times(policy, 0.7, 0.1);
  const std::string said = succeed(sweep("eager,lws,ws,prio", {"--rounds", "6"}));
  EXPECT_THAT(said, HasSubstr("4 settings are tied for first"));
  EXPECT_THAT(said, HasSubstr("a larger --rounds"));
  EXPECT_EQ(column("rank") + column("rank_worst") + column("rounds"), "1 1 1 1 4 4 4 4 6 6 6 6 ");
  for (const Row& row : rows_of("rows.csv")) {
    EXPECT_EQ(row.at("settled"), "false");
    EXPECT_LT(number(row, "seconds_low"), number(row, "seconds"));
    EXPECT_GT(number(row, "seconds_high"), number(row, "seconds"));
  }
  const Words order = calls();
  ASSERT_EQ(order.size(), 24U);
  std::set<Words> orders;
  for (auto round = order.begin(); round != order.end(); round += 4) {
    EXPECT_EQ(std::set(round, round + 4).size(), 4U);
    orders.emplace(round, round + 4);
  }
  EXPECT_GT(orders.size(), 3U);
}

TEST_F(Rounds, StopWhenSettledAndGoOnForASettingThatJoins) {
  set_times("eager", 5, 0.001);
  set_times("lws", 1, 0.01);
  set_times("ws", 1.06, 0.01);
  EXPECT_THAT(succeed(sweep("eager,lws,ws", {"--save", at("best.json")})),
              HasSubstr("The fastest is lws, 1 CPU. The ranking is settled."));
  EXPECT_EQ(column("rank") + column("rank_worst"), "3 1 2 3 1 2 ");
  EXPECT_THAT(read_text(at("best.json")), HasSubstr("\"lws\""));
  const std::vector<Row> rows = rows_of("rows.csv");
  EXPECT_EQ(rows[0].at("rounds"), "3");
  EXPECT_GT(number(rows[1], "rounds"), 3);
  EXPECT_LT(number(rows[1], "rounds"), 30);

  const std::size_t before = calls().size();
  succeed(sweep("eager,lws,ws"));
  EXPECT_EQ(calls().size(), before);
  EXPECT_EQ(rows_of("rows.csv"), rows);

  set_times("prio", 0.5, 0.001);
  succeed(sweep("eager,lws,ws,prio"));
  EXPECT_EQ(column("rank") + column("rank_worst"), "4 2 3 1 4 2 3 1 ");
}

TEST_F(Rounds, EndWithTheBudgetAndGoOnWithALargerOne) {
  set_times("eager", 2, 0.001);
  set_times("lws", 1, 0.001);
  EXPECT_THAT(succeed(sweep("eager,lws", {"--budget", "0"})), HasSubstr("a larger --budget"));
  EXPECT_EQ(column("rank") + column("rounds") + column("seconds_low"), "1 1 1 1   ");
  succeed(sweep("eager,lws"));
  EXPECT_EQ(column("rank") + column("rounds"), "2 1 3 3 ");
}

TEST_F(Rounds, ResumeWithinARoundAndOutliveALateFailure) {
  for (const char* const policy : {"eager", "lws"}) set_times(policy, 1, 0.1, {{4, "killed"}, {7, "failed"}});
  ASSERT_EQ(tune(sweep("eager,lws", {"--rounds", "2"})).status, 128 + 9);
  succeed(sweep("eager,lws", {"--rounds", "2"}));
  EXPECT_EQ(calls().size(), 5U);
  EXPECT_EQ(column("rounds"), "2 2 ");

  EXPECT_EQ(tune(sweep("eager,lws", {"--rounds", "5"})).status, 1);
  EXPECT_EQ(column("rounds"), calls().at(6) == "eager" ? "0 3 " : "3 0 ");
}

// The names, the stamp and the files are as version 0.1.0 wrote them.
TEST_F(Rounds, GoOnFromASweepOfTheFirstRelease) {
  if (std::getenv("EWALD_PACKED") != nullptr) GTEST_SKIP() << "packed programs do not start in an empty environment";
  const auto name_for = [](const std::string& text) { return fmt::format("{:016x}", hash_of(text)); };
  const std::string program = at("stand-in");
  const std::string identity = fmt::format("{} 1 0 {} ", program, available_cores().count);
  folder_.write("rows.csv.state/ewald-tune.lock", "");
  folder_.write("rows.csv.state/sweep",
                fmt::format("ewald-sweep 1 {} {}\n", name_for(identity), name_for(program + stamp_of(program))));
  const std::string setting = "rows.csv.state/" + name_for("--sched eager0");
  folder_.write(setting + ".match", "0 1 0 \"\"\n");
  folder_.write(setting + ".json",
                R"({"version":1,"program":"stand-in","policy":"eager","workers":{"cpu":1,"cuda":0},)"
                R"("host_only_workers":0,"items_in_flight":2,"runs":[{"start":0.0,"seconds":0.25}],"traceEvents":[]})");
  folder_.write(
      "rows.csv",
      "policy,cpus,gpus,grain,seconds,spread,seconds_min,seconds_max,lower_bound_seconds,critical_path_seconds,"
      "work_bound_seconds,idle_share,bytes_moved,repeats,matched,difference,note,version\n");
  set_times("eager", 1, 0);
  const testing::Outcome outcome = testing::run_program(
      Words{"env", "-i", "PATH=/usr/bin:/bin", "EWALD_CACHE=" + at("cache"), testing::build_path("bin/ewald-tune")} +
      sweep("eager"));
  EXPECT_THAT(outcome.err, HasSubstr("Resuming: 1 of 1"));
  EXPECT_EQ(calls().size(), 2U);
  EXPECT_EQ(column("seconds_min") + column("rounds"), "0.25 3 ");
}

}  // namespace
}  // namespace ewald::tune
