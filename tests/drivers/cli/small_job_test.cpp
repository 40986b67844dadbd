#include "runtime/engine/small_job.hpp"

#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

class SmallJobs : public ::testing::Test {
 protected:
  /// With the default workers, whatever the suite's variables ask for.
  nlohmann::json statistics_of(const std::string& shape, int side, std::vector<std::string> options = {}) const {
    const std::string size = std::to_string(side);
    const std::string file = folder_.write("case.toml", R"(
beam = {wavelength_A = 1}
crystal = {unit_cell = [50, 60, 70, 90, 90, 90], ncells = 20, shape = ")" +
                                                            shape + R"("}
structure_factors = {default_value = 10}
[detector]
pixel_size_mm = 0.1
oversample = 1
panel = [{origin_mm = [-10, 10, -100]}]
panel_size_px = [)" + size + ", " + size + "]\n");
    options.insert(options.begin(), {"env", "-u", "STARPU_NCPU", "-u", "STARPU_SCHED", build_path("bin/ewald-simulate"),
                                     file, "--stats", folder_ / "stats.json"});
    const auto outcome = run_program(options);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return nlohmann::json::parse(std::ifstream(folder_ / "stats.json"));
  }

  TemporaryFolder folder_;
};

TEST_F(SmallJobs, LeaveTheGpusAloneByAnEstimateThatFollowsTheWork) {
  if (!built_with_cuda) GTEST_SKIP() << "there is no CUDA to start";
  const nlohmann::json small = statistics_of("gauss", 100);
  EXPECT_EQ(small["workers"]["cuda"], 0);
  const double seconds = small["estimated_core_seconds"];
  EXPECT_GT(seconds, 0);
  EXPECT_GT(statistics_of("gauss", 200)["estimated_core_seconds"], 3 * seconds);
  EXPECT_GT(statistics_of("square", 100)["estimated_core_seconds"], seconds);
}

TEST_F(SmallJobs, KeepTheWorkersThatTheUserChoseOrTimes) {
  for (const std::vector<std::string>& options :
       {std::vector<std::string>{"--reproducible"}, {"--repeat", "2"}, {"--cpus", "1"}, {"--sched", "eager"}}) {
    EXPECT_FALSE(statistics_of("gauss", 100, options).contains("estimated_core_seconds")) << options[0];
  }
  EXPECT_EQ(core_seconds_of_cuda_start({.gpus = 1}), 0);
}

}  // namespace
}  // namespace ewald::testing
