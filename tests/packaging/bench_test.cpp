// scripts/bench --publish and --ncu, on results that are made up.
#include <gmock/gmock.h>

#include <regex>

#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Publish : public ::testing::Test {
 protected:
  /// The roofline bound of flux normalisation is 792 MB through memory, so 10 ms here.
  std::string run_of(const std::string& hardware, const std::string& rows) const {
    return folder_.write(
        "run.json", R"({"format": "ewald-bench", "version": 2, "machines": [{"hardware": ")" + hardware +
                        R"(", "limits": {"core": {"operations": 1e9, "memory": 79.2e9}}, "rows": [)" + rows + "]}]}");
  }
  static std::string row(const std::string& workload, double seconds, const std::string& peer) {
    return R"({"workload": ")" + workload + R"(", "setup": "core", "seconds": )" + std::to_string(seconds) +
           R"(, "baseline": {"name": ")" + peer + R"(", "seconds": 2}})";
  }
  Outcome publish(const std::string& run) const {
    return run_program({source_path("scripts/bench"), "--publish", run, "--docs", folder_.path()});
  }
  std::string page() const { return read_text(folder_ / "speed.md"); }

  void SetUp() override { folder_.write("speed.md", read_text(source_path("docs/speed.md"))); }

  TemporaryFolder folder_;
};

TEST_F(Publish, ALaterRunReplacesOnlyItsOwnRows) {
  const std::string still = "bragg/frame_indexing", sweep = "bragg/sweep_900_whole_process";
  const std::string rows = row(still, 0.5, "recorded") + ',' + row(sweep, 20, "timed in this run");
  ASSERT_EQ(publish(run_of("<b>A|B", rows)).status, 0);
  ASSERT_EQ(publish(run_of("<b>A|B", row(still, 0.1, "recorded"))).status, 0);
  EXPECT_THAT(page(), HasSubstr("| 100 ms | DIALS 3.26: 2.00 s, recorded | 20.0 | \\<b\\>A\\|B | `'" + still));
  EXPECT_THAT(page(), HasSubstr("| 20.0 s | DIALS 3.26: 2.00 s | 0.100 |"));
  EXPECT_THAT(page(), Not(HasSubstr("| 500 ms |")));
}

TEST_F(Publish, AnotherFileIsRefusedAndChangesNothing) {
  const std::string before = page();
  const Outcome outcome = publish(folder_.write("stats.json", R"({"version": 1})"));
  EXPECT_EQ(outcome.status, 2);
  EXPECT_THAT(outcome.err, HasSubstr("stats.json: cannot be read as results"));
  EXPECT_EQ(page(), before);
}

TEST_F(Publish, TheManualShowsTheRecordedResults) {
  ASSERT_EQ(publish(source_path("docs/speed.json")).status, 0);
  EXPECT_EQ(page(), read_text(source_path("docs/speed.md"))) << "run scripts/bench --publish";
}

TEST_F(Publish, ATimeThatBeatsTheHardwareIsRefused) {
  const std::string flux = "bragg/flux_66m_resident";
  EXPECT_THAT(publish(run_of("A", row(flux, 0.009, "recorded"))).err, HasSubstr("beats its roofline bound"));
  EXPECT_EQ(publish(run_of("A", row(flux, 0.011, "recorded"))).status, 0);
}

/// Three rows of a driver that does nothing, under an ncu that logs these launches. Only the last is a sound one on a
/// GPU.
Outcome profile_with(const std::string& launches) {
  const TemporaryFolder folder;
  const std::string script = R"(#!/bin/bash
while [ "$1" != --log-file ]; do [ "$1" != --metrics ] || metrics=$2; shift; done
cat >"$2" <<END
==PROF== Connected to $3
"ID","Kernel Name","${metrics//,/\",\"}"
"","","ns","%","%","%","%","%"
)" + launches + "END\n";
  std::filesystem::permissions(folder.write("ncu", script), std::filesystem::perms::owner_all);
  folder.write("stats.json", "{}");
  const char* const rows = R"(
from benchmarks.harness import *
folder = Path(sys.argv[1])
bench = Bench([], [], folder, [], Machine("", {}), None, with_ncu=True, shared=folder, programs=Path("/bin"))
def row(setup, is_right):
    bench.drive(setup, 1, "true")
    if not is_right: raise Failure("wrong")
    return 1.0
bench.time("failed", "gpu", lambda: row("gpu", False))
bench.time("on cores", "cores", lambda: row("cores", True))
print("last row")
bench.time("sound", "gpu", lambda: row("gpu", True))
print(bench.failures, "failed")
)";
  return run_program({"env", "PATH=" + folder.path().string() + ":/usr/bin:/bin",
                      "PYTHONPATH=" + source_path("scripts").string(), "python3", "-c", rows, folder.path()});
}

TEST(KernelProfile, WeighsLaunchesByTheirTimeAndPutsTheLongestKernelFirst) {
  const Outcome outcome = profile_with(R"csv("0","unnamed>::pad<(int)4>(int)","500,000","1","2","3","4","5"
"1","void grid::<unnamed>::sum<grid::<unnamed>::Kind<1, 4>>(Job)","1,000,000","80","0","4","8","100"
"2","void unnamed>::sum<unnamed>::Kind<1, 4>>(Job)","3,000,000","40","20","4","0","0"
)csv");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(std::regex_replace(outcome.out, std::regex(" +"), " "),
              ::testing::EndsWith("\n sum<Kind<1, 4>> 2 4.000 ms 50 % 15 % 4 % 2 % 25 %\n"
                                  " pad<(int)4> 1 0.500 ms 1 % 2 % 3 % 4 % 5 %\n1 failed\n"));
  EXPECT_GT(outcome.out.find("launches"), outcome.out.find("last row"));
}

TEST(KernelProfile, FailsInTheProfilersWordsIfNothingWasMeasured) {
  const Outcome outcome = profile_with("==ERROR== ERR_NVGPUCTRPERM\n");
  EXPECT_THAT(outcome.out, ::testing::AllOf(HasSubstr("ncu measured no kernel"), HasSubstr("ERR_NVGPUCTRPERM"),
                                            HasSubstr("2 failed")));
}

}  // namespace
}  // namespace ewald::testing
