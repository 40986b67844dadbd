// A driver's start on nodes with many GPUs, and under launchers.
#include <gmock/gmock.h>

#include <sstream>

#include "runtime/engine/machine.hpp"
#include "runtime/io/output_claim.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Words = std::vector<std::string>;

class HollowGpus : public ::testing::Test {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "AddressSanitizer's library must be the first";
#endif
    if (!exists(library_)) GTEST_SKIP() << "this build has no CUDA";
    if (available_gpus() > 0) GTEST_SKIP() << "these devices do not mix with real ones";
  }

  /// A program that starts the engine, and names the devices of its GPU workers.
  Outcome start(int visible, const Words& variables = {}) const {
    Words command{"env",
                  "-u",
                  "STARPU_NCUDA",
                  "-u",
                  "STARPU_PERF_MODEL_DIR",
                  "STARPU_NCPU=1",
                  "LD_PRELOAD=" + library_.string(),
                  "EWALD_CACHE=" + cache_.path().string(),
                  "EWALD_HOLLOW_GPUS=" + std::to_string(visible)};
    command.insert(command.end(), variables.begin(), variables.end());
    command.push_back(build_path("bin/start-engine"));
    return run_program(command);
  }

  fs::path stored(const std::string& extension) const {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(cache_.path())) {
      if (entry.path().extension() == extension) return entry.path();
    }
    return {};
  }

  /// From main memory to the first GPU, in MB/s.
  double bandwidth() const {
    const std::string table = read_text(stored(".bandwidth"));
    std::istringstream row(table.substr(table.find('\n')));
    double value = 0;
    while (row >> value && value == 0) {
    }
    return value;
  }

  const fs::path library_ = build_path("lib/libewald_hollow_gpus.so");
  TemporaryFolder cache_, locks_;
};

TEST_F(HollowGpus, ServeOneProcessAtATimeFromTheFirstStart) {
  const Words exclusive{"EWALD_HOLLOW_LOCKS=" + locks_.path().string()};
  const Outcome first = start(2, exclusive), second = start(2, exclusive);
  EXPECT_EQ(first.out, "0 1\n") << first.err;
  EXPECT_THAT(first.err, HasSubstr("measuring the links between 2 GPUs"));
  EXPECT_EQ(second.out + second.err, "0 1\n");
}

TEST_F(HollowGpus, AreThoseThatStarPusVariableLists) {
  EXPECT_EQ(start(4, {"STARPU_WORKERS_CUDAID=2,3"}).out, "2 3\n");
  EXPECT_EQ(start(4, {"STARPU_WORKERS_CUDAID=3 0 1", "STARPU_NCUDA=2"}).out, "3 0\n");
  for (const std::string list : {"1,1", "4", "0-3"})
    EXPECT_THAT(start(4, {"STARPU_WORKERS_CUDAID=" + list}).err, HasSubstr("GPUs from 0 to 3, each once")) << list;
}

TEST_F(HollowGpus, PastTheSixteenthAreRefusedAtOnce) {
  EXPECT_THAT(start(20, {"STARPU_WORKERS_CUDAID=16"}).err,
              AllOf(HasSubstr("GPU 16"), HasSubstr("CUDA_VISIBLE_DEVICES"), Not(HasSubstr("measuring"))));
  EXPECT_EQ(start(20).out, "0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15\n");
  EXPECT_EQ(start(20, {"STARPU_WORKERS_CUDAID=15,9"}).out, "15 9\n");
}

TEST_F(HollowGpus, HaveTheirLinksMeasuredAgainAndKeepTheBestSpeed) {
  const auto speed_after = [&](int days, const char* microseconds) {
    if (days > 0) last_write_time(stored(".seal"), fs::file_time_type::clock::now() - std::chrono::days(days));
    EXPECT_EQ(start(1, {std::string("EWALD_HOLLOW_COPY_US=") + microseconds}).out, "0\n");
    return bandwidth();
  };
  const double busy = speed_after(0, "5000");
  EXPECT_EQ(speed_after(0, "0"), busy);
  const double idle = speed_after(2, "0");
  EXPECT_GT(idle, 3 * busy);
  EXPECT_EQ(speed_after(5, "5000"), idle);
  EXPECT_EQ(read_text(stored(".count")), "3\n");
}

TEST(SecondWriter, OfOneOutputIsRefusedWhileTheFirstLives) {
  const TemporaryFolder folder;
  const auto simulate = [&](const std::string& output) {
    return run_program({"env", "SLURM_STEP_NUM_TASKS=4", build_path("bin/ewald-simulate"),
                        source_path("docs/examples/still.toml"), "--gpus", "0", "--cpus", "1", "--explain", "0,1,1",
                        "--stats", folder / output});
  };
  {
    const OutputClaim first(canonical(folder.path()) / "stats.json");
    const Outcome second = simulate("stats.json");
    EXPECT_EQ(second.status, 2);
    EXPECT_THAT(second.err, AllOf(HasSubstr("stats.json: another job is writing"), HasSubstr("--mpi=pmix")));
    EXPECT_EQ(simulate("other.json").status, 0);
  }
  EXPECT_EQ(simulate("stats.json").status, 0);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 2);
}

}  // namespace
}  // namespace ewald::testing
