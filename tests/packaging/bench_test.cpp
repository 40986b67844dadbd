// scripts/bench --publish, on results that are made up.
#include <gmock/gmock.h>

#include <regex>

#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

class Publish : public ::testing::Test {
 protected:
  /// The floor of flux normalisation is 792 MB through memory, so 10 ms here.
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
  const std::string flux = "bragg/flux_66m_resident";
  const std::string rows = row(flux, 0.1, "DIALS, recorded") + ',' + row("other", 0.5, "gemmi, timed in this run");
  ASSERT_EQ(publish(run_of("<b>A|B", rows)).status, 0);
  ASSERT_EQ(publish(run_of("<b>A|B", row(flux, 0.04, "DIALS, recorded"))).status, 0);
  EXPECT_THAT(page(), HasSubstr("### \\<b\\>A\\|B\n"));
  EXPECT_THAT(page(), HasSubstr("| " + flux + " | **40.0 ms**, 50.0 ×<sup>1</sup>, 25 % |\n"));
  EXPECT_THAT(page(), HasSubstr("| other | **500 ms**, 4.00 ×<sup>2</sup> |\n"));
  EXPECT_THAT(page(), HasSubstr("1. DIALS, recorded (**not timed in the same run**)\n2. gemmi, timed in this run\n"));
  EXPECT_THAT(page(), Not(HasSubstr("**100 ms**")));
  EXPECT_THAT(read_text(folder_ / "speed.svg"), HasSubstr("One core: &lt;b&gt;A|B"));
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
  for (const char* const file : {"speed.md", "speed.svg"}) {
    EXPECT_EQ(read_text(folder_ / file), read_text(source_path("docs") / file)) << "run scripts/bench --publish";
  }
}

TEST_F(Publish, EveryTimeInTheManualHasAFloorThatItDoesNotBeat) {
  const std::string text = page();
  const std::regex cell(R"(\| \*\*[0-9.]+ m?s\*\*[^|]*)");
  const std::sregex_iterator first(text.begin(), text.end(), cell), end;
  EXPECT_GT(std::distance(first, end), 100);
  for (auto found = first; found != end; ++found) {
    EXPECT_THAT(found->str(), ::testing::ContainsRegex(", (under 0\\.1|[0-9]\\.[0-9]|[0-9][0-9]) % $"));
  }
}

}  // namespace
}  // namespace ewald::testing
