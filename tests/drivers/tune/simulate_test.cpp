// The replay, on recordings whose makespan is known.
#include "runtime/io/runs/trace_file.hpp"
#include "tests/drivers/tune/lab.hpp"

namespace ewald::tune {
namespace {

using enum Access;

/// A stream on one GPU. Each unit is read by a core, if `reading` is set, and then copied, computed and sent home.
struct Stream {
  int units = 200;
  double kernel = 1e-3;
  double submission = 1e-6;
  double reading = 0;
  std::uint64_t bytes_in = 8, bytes_out = 8;
  bool in_series = true;  // Otherwise each unit waits for the one before.
  std::size_t owners = 0;

  cli::Report recorded() const {
    cli::Report report{"stream", "dmdas", {.cuda = 1, .host_only = 1}, 6, {{}}};
    Statistics& run = report.runs[0].statistics;
    double clock = 0;
    const auto add = [&](TraceEvent event, bool is_unit) {
      constexpr double blocked = 1;  // What the thread waited must not show in a prediction.
      const std::uint64_t item = event.item = event.submission.number = run.items.size() + 1;
      event.submission.time = clock += blocked + (is_unit ? submission : 0);
      run.items.push_back({item, 0, clock, clock, clock, is_unit && in_series, blocked, {item - 1}});
      if (owners > 0) event.submission.owner = item % owners;
      run.trace.push_back(std::move(event));
    };
    for (int unit = 0; unit < units; ++unit) {
      if (reading > 0) add(task("cpu 0", reading), false);
      BufferUse output = uses(2 * unit + 3, write, bytes_out);
      output.on_host = output.output = true;
      add(task("cuda 0", kernel, {uses(1, read, 1000), uses(2 * unit + 2, read, bytes_in), output}), true);
    }
    report.runs[0].seconds = clock;
    return report;
  }
};

class Simulate : public Lab {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(testing::build_path("libexec/ewald-replay"))) {
      GTEST_SKIP() << "ewald-replay is not built: run scripts/build-replay";
    }
  }

  std::vector<Row> predict(const Stream& stream, const Words& options = {}, const std::string& more = "") {
    const std::string node = folder_.write("node.json", R"({"cores": 32, "gpus": 8, "to_gpu_GB_per_s": 10,
        "from_gpu_GB_per_s": 5, "link_latency_us": 0, "task_overhead_us": 0)" +
                                                            more + "}");
    const Words gpus = std::ranges::count(options, "--gpus") > 0 ? Words{} : Words{"--gpus", "1,8"};
    EXPECT_THAT(succeed(Words{"simulate", write_recording(stream.recorded()), "--node", node, "--csv", at("rows.csv")} +
                        gpus + options),
                HasSubstr("simulated"));
    return rows_of("rows.csv");
  }

  static void expect(const Row& row, double seconds, const std::string& limit) {
    EXPECT_NEAR(number(row, "simulated_seconds"), seconds, 0.06 * seconds) << row.at("policy") << row.at("gpus");
    EXPECT_EQ(row.at("most_loaded"), limit);
  }
};

TEST_F(Simulate, DividesKernelsAmongGpusUnderEachPolicy) {
  const std::vector<Row> rows = predict({}, {"--sched", "eager,dmdas,ewald", "--html", at("report.html")});
  ASSERT_EQ(rows.size(), 6U);
  for (const Row& row : rows) {
    const double gpus = number(row, "gpus");
    expect(row, 0.2 / gpus, "GPU kernels");
    EXPECT_NEAR(number(row, "efficiency"), 1, 0.06);
    EXPECT_EQ(number(row, "bytes_moved"), 1000 * gpus + 200 * 16);
  }
  EXPECT_THAT(testing::read_text(at("report.html")), HasSubstr("cuda 7"));
  expect(predict({}, {}, R"(, "gpu_speed": 4)").at(0), 0.05, "GPU kernels");
}

TEST_F(Simulate, GivesUnlikeGpusWorkInProportionToTheirSpeeds) {
  const Row row = predict({}, {"--gpus", "2", "--sched", "ewald"}, R"(, "gpu_shares": [1, 0.25])").at(0);
  expect(row, 0.2 / 1.25, "GPU kernels");
}

TEST_F(Simulate, DealsOwnersToTheGpusThatWouldNotHoldTheOthersUp) {
  const auto seconds = [&](const std::string& shares) {
    const Words options{"--gpus", "2", "--sched", "ewald"};
    return number(predict({.owners = 2}, options, R"(, "gpu_shares": )" + shares).at(0), "simulated_seconds");
  };
  EXPECT_NEAR(seconds("[1, 0.625]"), 0.1 / 0.625, 0.01);
  EXPECT_NEAR(seconds("[0.25, 1]"), 0.2, 0.012);
}

TEST_F(Simulate, HasASubmittingThreadForEachGpu) {
  for (const Row& row : predict({.submission = 0.5e-3})) expect(row, 0.2 / number(row, "gpus"), "GPU kernels");
  for (const Row& row : predict({.submission = 2e-3})) expect(row, 0.4 / number(row, "gpus"), "submission");
  const Row ranks = predict({.submission = 0.5e-3}, {"--gpus", "4", "--rank-per-gpu"}).at(0);
  expect(ranks, 0.05, "GPU kernels");
  EXPECT_EQ(number(ranks, "bytes_moved"), 1000 * 4 + 200 * 16);
}

TEST_F(Simulate, IsBoundByALinkOrByAllOfThem) {
  expect(predict({.bytes_out = 20000000}).at(0), 0.8, "a link");
  for (const Row& row : predict({.units = 400, .bytes_in = 20000000}, {"--sched", "dmdas,ewald"})) {
    expect(row, 0.8 / number(row, "gpus"), "a link");
  }
  expect(predict({.bytes_in = 20000000}, {"--sched", "eager"}, R"(, "all_links_GB_per_s": 20)").at(1), 0.2, "a link");
}

TEST_F(Simulate, IsBoundByTheCoresThatRead) {
  const std::vector<Row> rows = predict({.units = 720, .reading = 24e-3}, {"--gpus", "8"});
  expect(rows.at(0), 0.72, "work on cores");
}

TEST_F(Simulate, WaitsWhereTheProgramWaitedAndPaysForEachTask) {
  const Stream calls{.in_series = false};
  EXPECT_NEAR(number(predict(calls).at(1), "simulated_seconds"), 0.2, 0.002);
  EXPECT_NEAR(number(predict(calls, {}, R"(, "task_overhead_us": 500)").at(1), "simulated_seconds"), 0.305, 0.003);
}

TEST_F(Simulate, KeepsOnlyAFewUnitsInFlight) {
  predict({.units = 40}, {"--gpus", "1", "--trace", at("simulated.json")});
  const cli::Report report = io::read_trace(at("simulated.json"));
  const std::vector<ItemTimes>& items = report.runs[0].statistics.items;
  ASSERT_EQ(items.size(), 40U);
  for (std::size_t i = 8; i < items.size(); ++i) {
    EXPECT_GE(items[i].opened, items[i - 8].ended);
    EXPECT_LT(items[i].opened, items[i - 7].ended);
  }
}

TEST_F(Simulate, ReplaysACommandThatRanOnCores) {
  const std::string said = succeed({"simulate", "--gpus", "0,2", "--csv", at("rows.csv"), "--", "ewald-simulate",
                                    write_shot(), "--cpus", "1", "--grain", "4"});
  EXPECT_THAT(said, HasSubstr("The recording had no GPU"));
  const std::vector<Row> rows = rows_of("rows.csv");
  EXPECT_EQ(number(rows.at(0), "gpu_share"), 0);
  EXPECT_EQ(number(rows.at(1), "core_share"), 0);
  EXPECT_GT(number(rows.at(1), "bytes_moved"), 32 * 32 * 8);
}

TEST_F(Simulate, RefusesWhatCannotRun) {
  const Words simulate{"simulate", write_recording(Stream{.units = 2, .bytes_in = 1U << 30}.recorded())};
  expect_refusal(simulate + Words{"--sched", "fastest"}, "unknown scheduling policy");
  expect_refusal(simulate + Words{"--gpus", "4", "--rank-per-gpu"}, "no stream");
  expect_refusal(simulate + Words{"--gpus", "9"}, "do not fit");
  expect_refusal(simulate + Words{"--node", folder_.write("node.json", R"({"gpu_memory_GiB": 1})")}, "1024 MiB");
}

TEST_F(Lab, SimulateRefusesABadNode) {
  const auto expect_bad = [&](const std::string& text, const std::string& mention) {
    expect_refusal({"simulate", "any.json", "--node", folder_.write("node.json", text)}, "node.json: " + mention);
  };
  expect_bad(R"({"gpus": 9})", "gpus is 9, but must be a whole number from 0 to 8");
  expect_bad(R"({"cores": 1.5})", "cores is 1.5");
  expect_bad(R"({"to_gpu_GB_per_s": "fast"})", "to_gpu_GB_per_s is \"fast\"");
  expect_bad(R"({"corse": 4})", "unknown key 'corse'; did you mean 'cores'?");
  expect_bad(R"({"version": 2})", "this is no description");
  expect_bad("{\n\"gpus\" 2}", "parse error at line 2");
}

}  // namespace
}  // namespace ewald::tune
