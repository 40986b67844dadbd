// The whole experiment: through the library, and as a user runs it.
#include "runtime/pipeline/pipeline.hpp"

#include <gmock/gmock.h>

#include <numeric>

#include "drivers/density/model_file.hpp"
#include "tests/drivers/report/browser.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::pipeline {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using testing::Outcome;
using testing::read_text;
using Words = std::vector<std::string>;

std::string example(const std::string& name) { return testing::source_path("docs/examples/" + name); }

Experiment small_experiment() {
  return {.d_min = 3,
          .crystals = {.domain_size = 250},
          .beam = {.energies = 3},
          .detector = {.distance_mm = 55, .width = 391, .height = 370}};
}

Truth truth_in(Engine& engine, const Experiment& experiment) {
  return truth_of(engine, density::read_model(example("helices.pdb")), experiment);
}

TEST(Beamline, ShotsVaryAsAskedAndPreferNoOrientation) {
  Engine& engine = testing::shared_engine();
  const Beamline beamline(engine, small_experiment(), truth_in(engine, small_experiment()));
  constexpr int shots = 20000;
  double flux = 0, square = 0, upright = 0;
  Mat3 mean = zero_matrix;
  for (int frame = 0; frame < shots; ++frame) {
    const Exposure shot = beamline.exposure(frame);
    flux += shot.flux / shots;
    square += shot.flux * shot.flux / shots;
    mean = mean + (1.0 / shots) * shot.orientation;
    upright += std::pow(shot.orientation.row[2].z, 2) / shots;
  }
  EXPECT_NEAR(flux, 1, 0.015);  // Each bound is about four standard errors.
  EXPECT_NEAR(std::sqrt(square - flux * flux), 0.5, 0.02);
  EXPECT_LT(std::sqrt(dot(mean, mean)), 0.025);
  EXPECT_NEAR(upright, 1.0 / 3, 0.009);
}

TEST(Beamline, ASeedGivesTheSameFrameOnEverySchedule) {
  std::vector<std::int32_t> first;
  testing::for_each_cpu_schedule([&](Engine& engine) {
    const Array<std::int32_t> pixels =
        Beamline(engine, small_experiment(), truth_in(engine, small_experiment())).frame(5).get();
    if (first.empty()) first.assign(pixels.begin(), pixels.end());
    EXPECT_TRUE(std::ranges::equal(first, pixels));
  });
  Engine& engine = testing::shared_engine();
  Experiment other = small_experiment();
  other.seed = 2;
  EXPECT_FALSE(std::ranges::equal(first, Beamline(engine, other, truth_in(engine, other)).frame(5).get()));
}

TEST(Pipeline, AFrameNeverLeavesItsMemory) {
  Engine& engine = testing::remote_memory_engine();
  const Truth truth = truth_in(engine, small_experiment());
  const Beamline beamline(engine, small_experiment(), truth);
  std::vector<std::size_t> frames(12);
  std::iota(frames.begin(), frames.end(), 0);
  Harvest harvest;
  stream_frames(engine, beamline, {truth.structure.cell, truth.structure.space_group, 3}, frames, false,
                [&](const FrameRecord& record) {
                  EXPECT_EQ(record.frame, harvest.frames);
                  harvest.add(record);
                });
  EXPECT_GE(harvest.indexed, 11);
  const Statistics statistics = engine.take_statistics();
  EXPECT_GT(statistics.bytes_of("background"), 0);
  EXPECT_EQ(statistics.bytes_of("image") + statistics.bytes_of("frame") + statistics.bytes_of("images"), 0);
  EXPECT_TRUE(merge_settings(truth).reference.empty()) << "merging must not see the truth";
}

class PipelineProgram : public ::testing::Test {
 protected:
  std::string at(const std::string& name) const { return folder_ / name; }

  Outcome run(const std::string& file, const std::string& output, Words options) const {
    options.insert(options.begin(), {"ewald-pipeline", file, "--quiet", "-o", at(output)});
    return testing::run_driver(options);
  }

  double figure(const std::string& key, const std::string& file = "out/summary.json") const {
    const std::string text = read_text(at(file));
    return std::stod(text.substr(text.find('"' + key + "\":") + key.size() + 3));
  }

  std::string small_file(const std::string& more = "") const {
    return folder_.write("small.toml",
                         "model = '" + example("helices.pdb") +
                             "'\nframes = 6\nd_min_A = 3\ncrystals.domain_size_A = 250\n"
                             "detector = {distance_mm = 55, size_px = [391, 370], read_noise_photons = 0.4}\n" +
                             more);
  }

  testing::TemporaryFolder folder_;
};

TEST_F(PipelineProgram, TheExampleRecoversItsTruthAndItsFramesProcessAlike) {
  ASSERT_EQ(run(example("experiment.toml"), "out", {"--frames", "40", "--write-frames"}).err, "");
  EXPECT_EQ(figure("frames"), 40);
  EXPECT_GE(figure("indexed_within_1_deg"), 38);
  EXPECT_GT(figure("cc_truth"), 0.98);
  EXPECT_GT(figure("cc_truth_outer"), 0.5);
  EXPECT_GT(figure("cc_flux"), 0.95);
  for (const char* name : {"out/merged.mtz", "out/truth.mtz"}) EXPECT_TRUE(read_text(at(name)).starts_with("MTZ "));

  // With the true crystals and geometry, the written frames give reflections that agree with each other.
  ASSERT_EQ(
      testing::run_driver({"ewald-integrate", "--experiment", at("out/truth.expt"), "--d-min", "2", "-o",
                           at("again.h5"), "--html", at("integrated.html"), "--stats", at("again.json"), "--quiet"})
          .err,
      "");
  EXPECT_EQ(figure("crystals", "again.json"), 40);
  ASSERT_EQ(testing::run_driver({"ewald-merge", at("again.h5"), "--statistics", at("shells.csv"), "--html",
                                 at("merged.html"), "--quiet"})
                .err,
            "");
  const std::string shells = read_text(at("shells.csv"));
  EXPECT_LT(std::stod(shells.substr(shells.rfind(',') + 1)), 0.2) << "R split";
  EXPECT_THAT(read_text(at("integrated.html")), HasSubstr("Predictions"));
  EXPECT_THAT(read_text(at("merged.html")), HasSubstr("Statistics against resolution"));
}

TEST_F(PipelineProgram, RanksAndPoliciesGiveTheSameFiles) {
  const std::string file = small_file("title = '<b>mine</b>'\n");
  ASSERT_EQ(run(file, "one", {"--write-frames", "--reproducible", "--cpus", "1"}).err, "");
  EXPECT_THAT(read_text(at("one/report.html")), HasSubstr("&#60;b&#62;mine"));
  const auto expect_same = [&](const std::string& folder) {
    for (const std::string name : {"/frames.nxs", "/merged.mtz", "/summary.json", "/truth.expt"}) {
      EXPECT_TRUE(read_text(at("one" + name)) == read_text(at(folder + name))) << folder << name;
    }
  };
  ASSERT_EQ(run(file, "two", {"--write-frames", "--reproducible", "--cpus", "2", "--sched", "random"}).err, "");
  expect_same("two");

  if (!fs::exists(testing::build_path("lib/libewald_mpi.so")) ||
      testing::run_program({"sh", "-c", "mpirun --version | grep 'Open MPI'"}).status != 0) {
    GTEST_SKIP() << "no Open MPI";
  }
  const Outcome ranks = testing::run_program({"timeout", "200", "mpirun", "--allow-run-as-root", "--oversubscribe",
                                              "-n", "3", testing::build_path("bin/ewald-pipeline"), file, "-o",
                                              at("three"), "--write-frames", "--reproducible"});
  ASSERT_EQ(ranks.status, 0) << ranks.err;
  expect_same("three");
}

TEST_F(PipelineProgram, BadInputGetsStatusTwoAndNoFolder) {
  for (const auto& [line, words] :
       {std::pair{"beam.enrgy_eV = 9000", "small.toml: line 6: beam.enrgy_eV: unknown key; did you mean 'energy_eV'?"},
        {"beam.flux_spread = -1", "small.toml: beam.flux_spread: -1 is not between 0 and 3"},
        {"crystals.mosaic_blocks = 3", "crystals.mosaic_blocks: give an even number"}}) {
    const Outcome outcome = run(small_file(line), "out", {});
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
  EXPECT_EQ(run(small_file(), "out", {"--frames", "0"}).status, 2);
  EXPECT_THAT(run(small_file(), "out", {"--model", at("none.pdb")}).err, HasSubstr("none.pdb"));
  EXPECT_FALSE(fs::exists(at("out")));
}

TEST_F(PipelineProgram, AnExperimentThatCannotWorkSaysSoAndKeepsItsReport) {
  const Outcome outcome = run(small_file("beam.fluence_per_um2 = 1"), "out", {});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("0 of 6 frames were indexed"));
  EXPECT_THAT(read_text(at("out/summary.json")), HasSubstr("\"cc_truth\": null"));
  EXPECT_THAT(read_text(at("out/report.html")), HasSubstr("Nothing was merged"));
  EXPECT_FALSE(fs::exists(at("out/merged.mtz")));
}

TEST_F(PipelineProgram, TheReportShowsEveryPartInABrowser) {
  EWALD_SKIP_WITHOUT_BROWSER();
  ASSERT_EQ(run(small_file(), "out", {"--frames", "20"}).err, "");
  EXPECT_EQ(testing::evaluate_in_browser(read_text(at("out/report.html")),
                                         "return [$('img').naturalWidth, $$('svg').length >= 5, $$('h2').length];"),
            "[391,true,3]");
}

TEST_F(PipelineProgram, DialsIndexesTheFramesToTheTruth) {
  EWALD_SKIP_UNLESS_FULL();
  const Outcome installed = testing::run_program({testing::source_path("scripts/install-dials")});
  if (installed.status != 0) GTEST_SKIP() << installed.err;
  // The example's 50 broad spots are too few for DIALS to refine every cell to 1 %.
  const std::string bright = folder_.write(
      "bright.toml", "beam.fluence_per_um2 = 1e11\ncrystals.domain_size_A = 600\ndetector.oversample = 2\n");
  ASSERT_EQ(run(bright, "out", {"--model", example("helices.pdb"), "--frames", "8", "--write-frames"}).err, "");
  const Outcome checked =
      testing::run_program({"env", "-C", at("out"), installed.out.substr(0, installed.out.find('\n')) + "/bin/python",
                            testing::source_path("tests/drivers/pipeline/check_with_dials.py")});
  EXPECT_EQ(checked.status, 0) << checked.out << checked.err;
}

TEST_F(PipelineProgram, ARealProteinAtALowDose) {
  EWALD_SKIP_UNLESS_FULL();
  EWALD_SKIP_WITHOUT("density/1orc.pdb");
  ASSERT_EQ(
      run(example("experiment.toml"), "out", {"--model", testing::shared_path("density/1orc.pdb"), "--frames", "2000"})
          .err,
      "");
  EXPECT_LT(figure("outer_single_i_over_sigma"), 3);
  EXPECT_GE(figure("indexed_within_1_deg"), 1900);
  EXPECT_GE(figure("cc_truth"), 0.98);
  EXPECT_GE(figure("cc_flux"), 0.95);
}

TEST_F(PipelineProgram, SeleniumsAnomalousDifferencesDespiteAnAmbiguousLattice) {
  EWALD_SKIP_UNLESS_FULL();
  EWALD_SKIP_WITHOUT("density/5i55.cif");
  ASSERT_EQ(run(example("selenium.toml"), "out", {"--model", testing::shared_path("density/5i55.cif")}).err, "");
  EXPECT_THAT(read_text(at("out/summary.json")), HasSubstr("reindexed_by_reference"));
  EXPECT_GE(figure("cc_anomalous"), 0.7);
}

}  // namespace
}  // namespace ewald::pipeline
