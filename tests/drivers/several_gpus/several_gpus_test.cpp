// Every system's driver on emulated GPUs, which are all one real card with a memory of their own each.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <future>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/io/runs/compare.hpp"
#include "tests/drivers/several_gpus/inputs.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {
namespace {

using Words = std::vector<std::string>;

Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Words on_gpus(int count) { return {"--cpus", "0", "--gpus", std::to_string(count)}; }

const Words on_cores{"--gpus", "0", "--cpus", "3"};
const Words known_cell{"--cell", "52,52,71,90,90,90", "--space-group", "P422"};
const Words indexing = known_cell + Words{"--d-min", "2", "--no-refine-detector"};

struct Workload {
  Words command;  // Ends with the option that names the output.
  Words trusted;  // The workers whose answer is right, as the system's own tests show.
  double tolerance;
  Words tables{};
  Words fine_grain{"--grain", "1"};
  std::string answer{};  // Within the output, if that holds timings too.
};

struct Finished {
  Outcome outcome;
  std::filesystem::path output;
  std::set<std::string> busy_gpus;
  std::map<std::string, std::map<std::string, std::uint64_t>> received;  // Bytes by buffer name, then by GPU.
};

class SeveralGpus : public ::testing::Test {
 protected:
  void SetUp() override {
    if (gpu_count() == 0) GTEST_SKIP() << "no GPU here";
  }

  std::future<Finished> start(const Workload& workload, const Words& options, const Words& variables = {}) {
    const std::filesystem::path output = folder_ / fmt::format("output{}", ++started_);
    const std::string trace = output.string() + ".json";
    Words command = Words{"env",
                          "--unset=STARPU_NCPU",
                          "LD_PRELOAD=" + build_path("lib/libewald_emulated_gpus.so").string(),
                          "EWALD_EMULATED_GPUS=8",
                          "STARPU_WORKERS_NOBIND=1",
                          "STARPU_SCHED="} +
                    variables + Words{"timeout", "120", build_path("bin/" + workload.command[0])};
    command = command + Words(workload.command.begin() + 1, workload.command.end());
    command = command + Words{output, "--quiet", "--trace", trace} + options;
    return std::async(std::launch::async, [=] {
      Finished run{run_program(command), output};
      if (run.outcome.status == 0) read_trace(trace, run);
      return run;
    });
  }

  static void read_trace(const std::string& file, Finished& run) {
    std::map<int, std::string> lanes;
    const nlohmann::json trace = nlohmann::json::parse(read_text(file));
    for (const nlohmann::json& event : trace["traceEvents"]) {
      if (event["name"] == "thread_name") lanes[event["tid"]] = event["args"]["name"];
      const std::string kind = event.value("cat", ""), lane = lanes[event.value("tid", 0)];
      if (kind == "task" && lane.starts_with("cuda")) run.busy_gpus.insert(lane);
      if (const std::size_t to = lane.find("to gpu"); kind == "copy" && to != std::string::npos) {
        run.received[event["name"]][lane.substr(to)] += event["args"]["bytes"].get<std::uint64_t>();
      }
    }
  }

  static void expect_answer(const Workload& workload, const Finished& trusted, const Finished& run) {
    ASSERT_EQ(trusted.outcome.status, 0) << trusted.outcome.err;
    ASSERT_EQ(run.outcome.status, 0) << run.outcome.err;
    const io::Difference difference =
        io::compare_outputs(trusted.output.string() + workload.answer, run.output.string() + workload.answer);
    EXPECT_LE(difference.relative, workload.tolerance) << difference.where;
  }

  /// `alone` is one run on one GPU, and `run` is eight runs. A task list grows a little with the number of its chunks.
  static void expect_tables_once(const Workload& workload, Finished& alone, Finished& run) {
    for (const std::string& table : workload.tables) {
      const std::uint64_t once = alone.received[table]["to gpu 0"];
      EXPECT_GT(once, 0U) << table;
      for (const auto& [gpu, bytes] : run.received[table]) EXPECT_LE(bytes, once + once / 4) << table << " " << gpu;
    }
  }

  /// A policy that predicts may rightly leave GPUs idle on a small input. Under `random` with a fine grain none is, and
  /// most intermediate results cross from one GPU to another.
  void check(const Workload& workload, bool default_policy_needs_all) {
    Finished alone = start(workload, on_gpus(1)).get();  // By itself, since the first run measures the links.
    auto expected = start(workload, workload.trusted);
    std::map<std::pair<int, bool>, std::future<Finished>> runs;
    for (const int gpus : {2, 4, 8}) {
      const Words options = on_gpus(gpus) + Words{"--repeat", "8"};
      runs[{gpus, false}] = start(workload, options);
      runs[{gpus, true}] = start(workload, options + workload.fine_grain + Words{"--sched", "random"});
    }
    const Finished trusted = expected.get();
    expect_answer(workload, trusted, alone);
    for (auto& [setting, future] : runs) {
      const auto [gpus, scattered] = setting;
      SCOPED_TRACE(fmt::format("{} GPUs, {} policy", gpus, scattered ? "random" : "default"));
      Finished run = future.get();
      expect_answer(workload, trusted, run);
      expect_tables_once(workload, alone, run);
      if (scattered || default_policy_needs_all) {
        EXPECT_THAT(run.busy_gpus, ::testing::SizeIs(gpus));
      }
    }
  }

  void check_in_96_mebibytes(const Workload& workload) {
    auto expected = start(workload, workload.trusted);
    const auto under = [&](const char* policy) {
      return start(workload, on_gpus(2) + workload.fine_grain + Words{"--sched", policy}, {"STARPU_LIMIT_CUDA_MEM=96"});
    };
    std::pair<const char*, std::future<Finished>> runs[] = {{"ewald", under("ewald")}, {"dmdas", under("dmdas")}};
    const Finished trusted = expected.get();
    for (auto& [policy, future] : runs) {
      SCOPED_TRACE(policy);
      const Finished run = future.get();
      expect_answer(workload, trusted, run);
      EXPECT_THAT(run.busy_gpus, ::testing::SizeIs(2));
    }
  }

  TemporaryFolder folder_;
  int started_ = 0;
};

Workload shots(const Words& files) {
  return {Words{"ewald-simulate"} + files + Words{"-o"}, on_cores, 1e-9, {"structure_factors", "reflections"}};
}

Workload grid_call(const Words& call, const std::string& input) {
  return {Words{"ewald-grid"} + call + Words{input, "-o"}, on_cores, 1e-11, {"task list", "basis"}};
}

/// Cores and GPUs round single precision differently, and so may index a crystal in different, equivalent ways.
Workload frames(const std::string& folder) {
  const Words command = Words{"ewald-integrate", folder, "--reproducible"} + indexing + Words{"--csv"};
  return {command, on_gpus(1), 0, {"mask", "panels", "ring_map", "search_table"}, {}};
}

TEST_F(SeveralGpus, SimulateAStreamOfShots) {
  Workload workload = shots(write_shots(folder_, 16, 192, 400));
  workload.fine_grain = {"--grain", "64"};
  check(workload, true);
}

TEST_F(SeveralGpus, Collocate) { check(grid_call({"collocate"}, write_task_list(folder_, 6000, 6, 48)), false); }

TEST_F(SeveralGpus, IntegrateWithForces) {
  check(grid_call({"integrate", "--forces", "--virial"}, write_task_list(folder_, 6000, 6, 48)), false);
}

// A list that is long enough to get owners.
TEST_F(SeveralGpus, ShareOneGridCallAndKeepItsBits) {
  const std::string input = write_task_list(folder_, 60000, 8, 112);
  for (const Words& call : {Words{"collocate"}, Words{"integrate", "--forces", "--virial", "--pageable"}}) {
    SCOPED_TRACE(call[0]);
    Workload workload = grid_call(call + Words{"--reproducible"}, input);
    workload.tolerance = 0;
    const Finished alone = start(workload, on_gpus(1)).get();
    std::pair<int, std::future<Finished>> runs[] = {
        {3, start(workload, {"--gpus", "3"})},
        {8, start(workload, on_gpus(8) + Words{"--repeat", "2"})},
        {2, start(workload, on_gpus(2) + Words{"--repeat", "2"}, {"STARPU_LIMIT_CUDA_MEM=64"})}};
    for (auto& [gpus, future] : runs) {
      const Finished run = future.get();
      expect_answer(workload, alone, run);
      EXPECT_GT(2 * std::ssize(run.busy_gpus), gpus);
    }
  }
}

TEST_F(SeveralGpus, IntegrateAStreamOfFrames) { check(frames(write_frames(folder_, 256, 450)), true); }

TEST_F(SeveralGpus, Merge) {
  const Words integration = Words{"ewald-integrate", write_frames(folder_, 48, 450), "-o", folder_ / "seen.h5"};
  ASSERT_EQ(run_driver(integration + indexing + on_cores).status, 0);
  check({{"ewald-merge", folder_ / "seen.h5", "--reproducible", "--csv"}, on_gpus(1), 0}, false);
}

// Its transforms are in single precision.
TEST_F(SeveralGpus, ComputeStructureFactors) {
  const std::string model = source_path("docs/examples/helices.pdb");
  const Words command{"ewald-density", model, "--d-min", "1.5", "--solvent", "--csv"};
  check({command, on_cores, 1e-5, {"symmetry"}, {"--grain", "64"}}, false);
}

TEST_F(SeveralGpus, RunAnExperimentOfStillsOrASweep) {
  for (const auto& [name, frames] : {std::pair{"experiment", "128"}, {"sweep", "64"}}) {
    SCOPED_TRACE(name);
    const std::string file = source_path(fmt::format("docs/examples/{}.toml", name));
    const Words command{"ewald-pipeline", file, "--frames", frames, "--reproducible", "-o"};
    check({command, on_gpus(1), 0, {}, {}, "/merged.mtz"}, false);
  }
}

TEST_F(SeveralGpus, RefineShots) {
  const Words experiment{"ewald-pipeline", source_path("docs/examples/experiment.toml"), "--frames", "4"};
  ASSERT_EQ(run_driver(experiment + Words{"--write-frames", "-o", folder_ / "run"} + on_cores).status, 0);
  const Words inputs{"--experiment", folder_ / "run/truth.expt", "--reference", folder_ / "run/truth.mtz"};
  const Words command =
      Words{"ewald-refine", "shots"} + inputs + Words{"--mosaic-blocks", "12", "--reproducible", "-o"};
  check({command, on_gpus(1), 0, {}, {"--grain", "64"}}, false);
}

// Four images of 2560 x 2560 doubles, twice: 400 MiB.
TEST_F(SeveralGpus, SimulateMoreThanFitsThem) {
  Workload workload = shots(write_shots(folder_, 2, 2560, 2));
  workload.fine_grain = {"--grain", "4096"};
  check_in_96_mebibytes(workload);
}

// 32 levels of 112^3 doubles are 343 MiB, and integration keeps a padded copy of each to its end.
TEST_F(SeveralGpus, CollocateAndIntegrateMoreThanFitsThem) {
  const std::string input = write_task_list(folder_, 6000, 32, 112);
  for (const Words& call : {Words{"collocate"}, Words{"integrate", "--forces"}}) {
    SCOPED_TRACE(call[0]);
    Workload workload = grid_call(call, input);
    workload.fine_grain = {"--grain", "8"};
    check_in_96_mebibytes(workload);
  }
}

// Each GPU has 48 frames in flight, which decode to 300 MiB.
TEST_F(SeveralGpus, IntegrateMoreFramesThanFitThem) {
  Workload workload = frames(write_frames(folder_, 96, 1280));
  workload.fine_grain = {"--grain", "1"};
  check_in_96_mebibytes(workload);
}

}  // namespace
}  // namespace ewald::testing
