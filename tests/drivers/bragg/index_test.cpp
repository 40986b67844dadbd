#include <fmt/core.h>
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "runtime/io/dials/expt.hpp"
#include "tests/codelets/bragg/synthetic_sweep.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using nlohmann::json;
using ::testing::HasSubstr;
namespace synthetic = bragg::synthetic;

class IndexProgram : public ::testing::Test {
 protected:
  Outcome index(const std::string& spots, const std::string& experiment) const {
    return run_driver({"ewald-index", spots, "--experiment", experiment, "-o", folder_ / "indexed.expt", "--summary",
                       folder_ / "summary.json"});
  }
  json summary() const { return json::parse(read_text(folder_ / "summary.json")); }

  TemporaryFolder folder_;
};

TEST_F(IndexProgram, LinksTheSpotsOfFramesAndNamesWhatIsWrongWithThem) {
  synthetic::Random random(1);
  model::Experiment sweep = synthetic::sweep_of(random, synthetic::flat_setup(981, 1043, 160), {58, 58, 33}, "P422",
                                                {{1, 0, 0}, {}, 1, 30, 0, 0.3}, 0.05);
  std::string rows = "frame,panel,x,y,intensity,pixels\n";
  for (const bragg::SweepPassage& passage : synthetic::passages_by_search(sweep, 3)) {
    const auto frame = static_cast<int>(std::lround(passage.z));
    if (frame < 1 || frame >= 30) continue;
    const double later = passage.z - frame + 0.5;
    rows += fmt::format("{0},0,{2},{3},{4},5\n{1},0,{2},{3},{5},5\n", frame, frame + 1, passage.x, passage.y,
                        100 * (1 - later), 100 * later);
  }
  sweep.crystal.reset();
  sweep.images = {{folder_ / "x_001.cbf"}};
  const std::string geometry = folder_.write("geometry.expt", io::format_expt({sweep}));
  for (int run = 0; run < 2; ++run) ASSERT_EQ(index(folder_.write("spots.csv", rows), geometry).status, 0);
  EXPECT_EQ(summary()["bravais"], "tP");
  EXPECT_NEAR(summary()["cell"][0], 58, 0.05);
  EXPECT_NEAR(summary()["reduced_cell"][0], 33, 0.05);
  EXPECT_GT(summary()["indexed_share"], 0.99);
  EXPECT_NEAR(io::read_expt(folder_ / "indexed.expt").at(0).crystal.value_or(model::Crystal{}).cell().c, 33, 0.05);

  for (const auto& [row, cause] :
       {std::pair{"31,0,5,5", "frames 1 to 30"}, {"1,1,5,5", "panels 0 to 0"}, {"1,0,981,5", "981 pixels wide"}}) {
    const Outcome refused = index(folder_.write("bad.csv", std::string("frame,panel,x,y\n") + row), geometry);
    EXPECT_EQ(refused.status, 2);
    EXPECT_THAT(refused.err, ::testing::AllOf(HasSubstr("bad.csv"), HasSubstr(cause)));
  }
  EXPECT_EQ(index(folder_.write("few.csv", "frame,x,y\n1,5,5\n"), geometry).status, 1);
  EXPECT_EQ(summary()["verdict"], "failed");
}

TEST_F(IndexProgram, FindsTheLatticesOfRealSpotsAndCallsNoWrongOneGood) {
  EWALD_SKIP_UNLESS_FULL();
  EWALD_SKIP_WITHOUT("bragg/indexing");
  const std::filesystem::path data = shared_path("bragg/indexing");
  const json all = json::parse(read_text(data / "expected.json")), cases = all.value("cases", all);
  int right = 0;
  for (const auto& [name, known] : cases.items()) {
    SCOPED_TRACE(name);
    const Outcome outcome = index(data / name / "spots.csv.gz", data / name / "geometry.expt");
    ASSERT_LT(outcome.status, 2) << outcome.err;
    const json found = summary();
    if (found["verdict"] != "good") continue;
    ++right;
    EXPECT_EQ(found["bravais"], known["bravais"]);
    for (const int axis : {0, 1, 2})
      EXPECT_NEAR(found["cell"][axis].get<double>() / known["conventional_cell"][axis].get<double>(), 1, 0.02);
    for (const char* run : {"dials_unaided", "dials_cell_given"}) {
      if (known.contains(run)) {
        EXPECT_GE(found["indexed_share"], 0.95 * known[run].value("indexed_share", 0.0));
      }
    }
  }
  EXPECT_GE(right, 13);
}

}  // namespace
}  // namespace ewald::testing
