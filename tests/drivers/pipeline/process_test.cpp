// ewald-process on simulated frames, with nothing given.
#include <map>
#include <nlohmann/json.hpp>
#include <regex>

#include "runtime/io/reflections/structure_factor_file.hpp"
#include "tests/drivers/pipeline/program.hpp"

namespace ewald::testing {
namespace {

using ::testing::HasSubstr;

class Process : public PipelineProgram {
 protected:
  void simulate(const std::string& keys) const {
    const std::string file = folder_.write("experiment.toml", "model = '" + model_ + R"('
      d_min_A = 2.6
      detector = {distance_mm = 75, pixel_size_mm = 0.172, size_px = [360, 360], saturation_photons = 1000000}
      )" + keys);
    ASSERT_EQ(run(file, "in", {"--write-frames"}).status, 0);
  }
  void simulate_sweep(const std::string& defects = "") const {
    simulate(R"(frames = 120
      sweep.step_deg = 1
      crystals = {size_um = 20, domain_size_A = 500, mosaic_blocks = 2}
      beam = {energies = 1, divergence_mrad = 1.5, fluence_per_um2 = 4e7}
      )" + defects);
  }
  void simulate_stills() const {
    simulate(R"(frames = 200
      crystals = {size_um = 2, domain_size_A = 350, mosaic_blocks = 2}
      beam = {energies = 1, divergence_mrad = 1.5, fluence_per_um2 = 2e10})");
  }

  Words command(const std::string& output, const Words& options = {}) const {
    Words words{"ewald-process", at("in/frames.nxs"), "-o", at(output)};
    words.insert(words.end(), options.begin(), options.end());
    return words;
  }
  nlohmann::json summary(const std::string& output) const {
    return nlohmann::json::parse(read_text(at(output + "/summary.json")));
  }

  /// R of the merged intensities against the true ones, after one scale.
  double r_against_truth(const std::string& output) const {
    const io::StructureFactorList truth = io::read_structure_factors(at("in/truth.mtz"));
    const io::StructureFactorList merged =
        io::read_structure_factors(at(output + "/merged.mtz"), {.values = {"IMEAN"}});
    std::map<std::array<int, 3>, double> wanted;
    for (std::size_t i = 0; i < truth.indices.size(); ++i) wanted[truth.indices[i]] = truth.values[i] * truth.values[i];
    std::vector<std::pair<double, double>> pairs;
    double true_sum = 0, merged_sum = 0, misses = 0;
    for (std::size_t i = 0; i < merged.indices.size(); ++i) {
      if (!wanted.contains(merged.indices[i])) continue;
      pairs.emplace_back(merged.values[i], wanted[merged.indices[i]]);
      merged_sum += pairs.back().first;
      true_sum += pairs.back().second;
    }
    EXPECT_GT(pairs.size(), 0.8 * wanted.size());
    for (const auto& [own, right] : pairs) misses += std::abs(own * true_sum / merged_sum - right);
    return misses / true_sum;
  }

  void expect_helices(const std::string& output, double max_r) const {
    const nlohmann::json found = summary(output);
    EXPECT_EQ(found["space_group"], "P 21 21 21");
    for (int axis = 0; const double length : {35.2, 39.6, 44.8})
      EXPECT_NEAR(found["cell"][axis++], length, 0.005 * length);
    EXPECT_LT(r_against_truth(output), max_r);
  }

  std::string model_ = example("helices.pdb");
};

TEST_F(Process, TakesASweepWithAWrongHeaderToTheTruth) {
  simulate_sweep("defects = {beam_centre_error_px = [7, -5], distance_error = 0.03, hot_pixels = 20}");
  EXPECT_THAT(run_driver(command("out", {"--stream-file", at("run.stream")})).err, HasSubstr("is for stills"));
  const Outcome outcome = run_driver(command("out", {"--xds-ascii", at("XDS_ASCII.HKL")}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  expect_helices("out", 0.03);
  EXPECT_EQ(summary("out")["verdict"], "good");
  EXPECT_THAT(outcome.out, HasSubstr("P 21 21 21"));
  EXPECT_THAT(read_text(at("XDS_ASCII.HKL")),  // A pixel subtends 0.13 degrees.
              ::testing::ContainsRegex("NUMBER= +19\n.*!REFLECTING_RANGE_E.S.D.= +0\\.[0-9]+\n"
                                       "!BEAM_DIVERGENCE_E.S.D.= +0\\.13"));
  EXPECT_THAT(read_text(at("out/report.html")), HasSubstr("Table 1"));
  run_on_cores({"ewald-merge", at("out/integrated.expt"), at("out/integrated.refl"), "--mtz", at("again.mtz")});
  EXPECT_GT(std::filesystem::file_size(at("out/unmerged.mtz")), std::filesystem::file_size(at("again.mtz")));
}

TEST_F(Process, TakesStillsToTheTruth) {
  simulate_stills();
  EXPECT_THAT(run_driver(command("out", {"--xds-ascii", at("XDS_ASCII.HKL")})).err, HasSubstr("is for rotation"));
  const Outcome outcome = run_driver(command("out", {"--stream-file", at("run.stream")}));
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  expect_helices("out", 0.06);
  EXPECT_THAT(read_text(at("run.stream")), HasSubstr("Reflections measured after indexing"));
  EXPECT_THAT(read_text(at("out/report.html")), ::testing::AllOf(HasSubstr("Hit rate"), HasSubstr("Half mosaicity")));
}

TEST_F(Process, FreesACellThatOnlyLooksOrthorhombic) {
  const std::regex symmetry("CRYST1.*");
  model_ = folder_.write("monoclinic.pdb",
                         std::regex_replace(read_text(model_), symmetry,
                                            "CRYST1   35.200   39.600   44.800  90.00  90.25  90.00 P 1 21 1"));
  for (const bool is_sweep : {true, false}) {
    SCOPED_TRACE(is_sweep ? "a sweep" : "stills");
    std::filesystem::remove_all(at("in"));
    if (is_sweep) simulate_sweep();
    if (!is_sweep) simulate_stills();
    run_on_cores(command("out"));
    const nlohmann::json found = summary("out");
    EXPECT_THAT(found["space_group"].get<std::string>(), ::testing::AnyOf("P 1 21 1", "P 1 2 1"));
    EXPECT_NEAR(found["cell"][1], 39.6, 0.1);
    EXPECT_NEAR(found["cell"][4], 90.25, 0.05);
  }
}

TEST_F(Process, TakesACellOrASpaceGroupOrBoth) {
  simulate_sweep();
  const std::string cell = "35.2,39.6,44.8,90,90,90";
  for (const Words& given : {Words{"--cell", "44.8,35.2,39.6,90,90,90"},
                             {"--space-group", "19"},
                             {"--cell", cell, "--space-group", "P212121"}}) {
    run_on_cores(command("out", given));
    expect_helices("out", 0.03);
  }
  run_on_cores(command("out", {"--space-group", "P21", "--d-min", "3.5"}));
  EXPECT_EQ(summary("out")["space_group"], "P 1 21 1");
  EXPECT_NEAR(summary("out")["d_min"], 3.5, 0.02);

  run_on_cores(command("out", {"--space-group", "P 21 2 21"}));
  EXPECT_EQ(summary("out")["space_group"], "P 21 2 21");

  const std::string before = read_text(at("out/merged.mtz"));
  const Outcome refused = run_driver(command("out", {"--space-group", "P6"}));
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("has no cell for the space group P 6"));
  EXPECT_TRUE(read_text(at("out/merged.mtz")) == before);
}

TEST_F(Process, WritesTheSameBytesOnThreeRanks) {
  if (!has_mpi()) GTEST_SKIP() << "Open MPI is missing";
  simulate_sweep();
  run_on_cores(command("alone"));
  run_on_three_ranks(command("ranks", {"--cpus", "1", "--gpus", "0"}));
  EXPECT_TRUE(read_text(at("alone/merged.mtz")) == read_text(at("ranks/merged.mtz")));
}

TEST_F(Process, FailsWithoutALatticeAndWritesNothing) {
  simulate_sweep();
  const Outcome outcome = run_driver(command("out", {"--mask-ring", "100,1"}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("no lattice"));
  EXPECT_TRUE(std::filesystem::is_empty(at("out")));
}

}  // namespace
}  // namespace ewald::testing
