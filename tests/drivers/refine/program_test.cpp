// ewald-refine as a user runs it, on a few small frames.
#include <gmock/gmock.h>

#include "runtime/io/reflections/structure_factor_file.hpp"
#include "runtime/model/median.hpp"
#include "tests/drivers/refine/runs.hpp"
#include "tests/drivers/report/browser.hpp"
#include "tests/runtime/refine/errors.hpp"

namespace ewald::refine {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using testing::Outcome;
using testing::read_text;
using testing::run_driver;

class Refine : public ::testing::Test {
 protected:
  static const Shots& shots() {
    static const Shots made(6, {{"d_min_A", "3"},
                                {"size_px", "[440, 440]"},
                                {"fluence_per_um2", "2e11"},
                                {"bandwidth", "3e-4"},
                                {"mosaic_blocks", "2"},
                                {"energies", "3"},
                                {"saturation_photons", "1000000"}});
    return made;
  }
  static Words command(const char* what, const std::string& experiment) {
    return {"ewald-refine",    what, "--experiment", experiment, "--reference",  shots() / "truth.mtz",
            "--mosaic-blocks", "2",  "--energies",   "3",        "--oversample", "1",
            "--reproducible"};
  }
  static Words with_path(Words words) {
    words[0] = testing::build_path("bin") / words[0];
    return words;
  }
  std::string at(const std::string& name) const { return folder_ / name; }

  testing::TemporaryFolder folder_;
};

TEST_F(Refine, WritesTheTrueWidthsAndSoDoesIntegration) {
  const Shots made(8, {{"d_min_A", "3"},
                       {"size_px", "[440, 440]"},
                       {"fluence_per_um2", "2e11"},
                       {"domain_size_A", "600"},
                       {"mosaic_spread_deg", "0.25"},
                       {"mosaic_blocks", "12"},
                       {"energies", "1"},
                       {"saturation_photons", "1000000"}});
  const Outcome integrated = run_driver({"ewald-integrate", made / "frames.nxs", "--cell", "35.2,39.6,44.8,90,90,90",
                                         "--space-group", "P212121", "--expt", at("integrated.expt")});
  ASSERT_EQ(integrated.status, 0) << integrated.err;
  const Outcome refined = run_driver({"ewald-refine", "shots", "--experiment", at("integrated.expt"), "--reference",
                                      made / "truth.mtz", "--energies", "1", "-o", at("refined.expt")});
  ASSERT_EQ(refined.status, 0) << refined.err;
  // Integration has only the centroids of a hundred spots on each frame.
  for (const auto& [file, tolerance] :
       {std::pair{made / "truth.expt", 1e-9}, {at("refined.expt"), 0.03}, {at("integrated.expt"), 0.25}}) {
    std::vector<double> sizes, half_mosaicities;
    for (const model::Experiment& experiment : io::read_expt(file)) {
      const model::Mosaic mosaic = experiment.crystal.value_or(model::Crystal{}).mosaic.value_or(model::Mosaic{});
      sizes.push_back(mosaic.domain_size());
      half_mosaicities.push_back(mosaic.half_mosaicity_deg());
    }
    EXPECT_NEAR(model::median_of(sizes) / 600, 1, tolerance) << file;
    EXPECT_NEAR(model::median_of(half_mosaicities) / (0.25 * std::sqrt(3)), 1, tolerance) << file;
  }
}

TEST_F(Refine, ShotsWritesEveryOutputAndNamesWhatDidNotConverge) {
  model::Crystal other;
  const std::string start = shots().changed("one_wrong.expt", [&](model::Experiment& own, std::size_t i) {
    if (i < 5) other = displaced(own.crystal.value_or(other), i);
    own.crystal = other;
  });
  fs::create_symlink(shots() / "frames.nxs", at("frames.nxs"));
  const Outcome run =
      run_driver(command("shots", start) + Words{at("frames.nxs"), "-o", at("out.expt"), "--csv", at("out.csv"),
                                                 "--html", at("out.html"), "--free", "0.2", "--quiet"});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.err,
            "ewald-refine: " + at("frames.nxs") +
                ", frame 6: not converged: its shoeboxes do not show the spots of this crystal and reference\n");
  const CrystalErrors errors = median_errors(at("out.expt"), shots() / "truth.expt");
  EXPECT_LT(errors.orientation_deg, 0.005);
  EXPECT_LT(errors.cell_percent, 0.03);
  const std::vector<model::Experiment> written = io::read_expt(at("out.expt"));
  EXPECT_EQ(written.at(5).crystal.value_or(model::Crystal{}).axes, other.axes);
  EXPECT_EQ(written[2].identifier, "ewald-truth-3");
  EXPECT_EQ(written[2].images.at(0).index, 2U);
  auto columns = read_columns(at("out.csv"));
  for (int i = 0; i < 5; ++i) EXPECT_LT(columns["free_target_after"].at(i), columns["free_target_before"].at(i));
  EXPECT_THAT(read_text(at("out.csv")), HasSubstr("\n6,0,no_signal,"));
  EXPECT_THAT(read_text(at("out.html")), ::testing::AllOf(HasSubstr("data:image/png"), HasSubstr("did not converge")));
}

TEST_F(Refine, AFitThatIsUnfinishedOrPoorHasTheStatus1AndItsOutputs) {
  const std::string start = shots().displaced();
  for (const char* what : {"shots", "geometry", "amplitudes"}) {
    for (const auto& [options, verdict] :
         {std::pair{Words{"--max-evaluations", "2"}, ",unfinished,"},
          {{"--fix", "domain,mosaic,bandwidth", "--domain-size", "130"}, ",poor_fit,"}}) {
      const Outcome run =
          run_driver(Words{"ewald-refine", what, "--experiment", start, "--reference", shots() / "truth.mtz", "--csv",
                           at("out.csv"), "--quiet", "--image-range", "1,3"} +
                     options);
      EXPECT_EQ(run.status, 1) << what << verdict << run.err;
      EXPECT_NE(run.err, "");
      EXPECT_THAT(read_text(at("out.csv")), HasSubstr(verdict)) << what;
    }
    EXPECT_GT(model::median_of(read_columns(at("out.csv")).at("chi2")), 2) << what;
  }
}

TEST_F(Refine, GeometryGivesTheWidthsStraightFromIntegrationAndItsResultIsAStart) {
  const Shots made(8, {{"d_min_A", "2.5"},
                       {"size_px", "[560, 560]"},
                       {"fluence_per_um2", "2e11"},
                       {"domain_size_A", "900"},
                       {"mosaic_spread_deg", "0.08"},
                       {"mosaic_blocks", "40"},
                       {"detector.oversample", "3"},
                       {"saturation_photons", "1000000"}});
  const Outcome integrated = run_driver({"ewald-integrate", made / "frames.nxs", "--cell", "35.2,39.6,44.8,90,90,90",
                                         "--space-group", "P212121", "--expt", at("integrated.expt")});
  ASSERT_EQ(integrated.status, 0) << integrated.err;
  const Words known{"--reference", made / "truth.mtz", "--csv", at("out.csv")};
  const Outcome run = run_driver(
      Words{"ewald-refine", "geometry", "--experiment", at("integrated.expt"), "-o", at("out.expt")} + known);
  ASSERT_EQ(run.status, 0) << run.err;
  auto first = read_columns(at("out.csv"));
  EXPECT_NEAR(model::median_of(first["domain_size_A"]) / 900, 1, 0.1);
  EXPECT_NEAR(model::median_of(first["mosaic_spread_deg"]) / 0.08, 1, 0.15);

  const Words held{"--fix", "domain,mosaic,bandwidth,b-factor"};
  ASSERT_EQ(run_driver(Words{"ewald-refine", "shots", "--experiment", at("out.expt")} + known + held).status, 0);
  auto second = read_columns(at("out.csv"));
  for (const char* name :
       {"domain_min_A", "domain_max_A", "mosaic_min_deg", "mosaic_max_deg", "bandwidth", "b_factor_A2"})
    EXPECT_NEAR(second[name].at(3) / first[name].at(3), 1, 1e-6) << name;
}

TEST_F(Refine, MasksHotPixelsAndGeometryFindsWidthsFarFromItsStart) {
  const Shots made(6, {{"d_min_A", "3"},
                       {"size_px", "[440, 440]"},
                       {"fluence_per_um2", "2e11"},
                       {"domain_size_A", "1500"},
                       {"mosaic_blocks", "2"},
                       {"energies", "1"},
                       {"saturation_photons", "1000000\n[defects]\nhot_pixels = 40"}});
  const Outcome run = run_driver({"ewald-refine", "geometry", "--experiment", made / "truth.expt", "--reference",
                                  made / "truth.mtz", "--energies", "1", "--mosaic-blocks", "2", "--domain-size", "400",
                                  "--groups", "detector", "--csv", at("out.csv")});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.err, HasSubstr(" hot pixels"));
  EXPECT_NEAR(model::median_of(read_columns(at("out.csv")).at("domain_size_A")) / 1500, 1, 0.1);
}

TEST_F(Refine, GeometryWritesTheMovedDetector) {
  const model::Detector whole = *io::read_expt(shots() / "truth.expt")[0].detector;
  const auto moved = std::make_shared<const model::Detector>(quartered(whole, 1));
  const std::string start =
      shots().changed("moved.expt", [&](model::Experiment& own, std::size_t) { own.detector = moved; });
  const Outcome run = run_driver(command("geometry", start) +
                                 Words{"--groups", "0; 1; 2-2; 3", "--fix", "Tilt, cell", "-o", at("out.expt")});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_LT(panel_error_pixels(*io::read_expt(at("out.expt")).at(5).detector, quartered(whole, 0)), 0.1);
}

TEST_F(Refine, AmplitudesHaveTheSameBitsOnTwoRanksAndAfterAKill) {
  const Words amplitudes = with_path(command("amplitudes", shots().displaced())) + Words{"--anomalous"};
  const auto outputs = [&](const std::string& name) {
    return Words{"-o", at(name + ".mtz"), "--reflections", at(name + ".csv"), "--expt", at(name + ".expt")};
  };
  const auto content = [&](const std::string& name) {
    return read_text(at(name + ".mtz")) + read_text(at(name + ".csv")) + read_text(at(name + ".expt"));
  };
  const Outcome alone = testing::run_program(amplitudes + outputs("alone"));
  ASSERT_EQ(alone.status, 0) << alone.err;
  EXPECT_GT(io::read_structure_factors(at("alone.mtz"), {{"I(+)", "I(-)"}}).values.size(), 500U);

  // A pipe that nobody reads keeps the run from ending before it is killed.
  const std::string script = R"(mkfifo "$0.pipe"; "$@" --html "$0.pipe" --checkpoint-every 0 & run=$!
    while [ ! -e "$0" ] && kill -0 $run; do sleep 0.05; done; sleep 0.2; kill -9 $run; wait $run)";
  const Outcome killed =
      testing::run_program(Words{"bash", "-c", script, at("killed.mtz.resume")} + amplitudes + outputs("killed"));
  ASSERT_EQ(killed.status, 137) << killed.err;
  const Words resume = amplitudes + outputs("killed") + Words{"--resume"};
  const Outcome refused = testing::run_program(resume + Words{"--d-max", "20"});
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("the options or the input files have changed"));
  const std::string kept = testing::read_text(at("killed.mtz.resume"));
  EXPECT_EQ(testing::run_program(amplitudes + outputs("killed") + Words{"--checkpoint-every", "0"}).status, 0);
  EXPECT_TRUE(testing::read_text(at("killed.mtz.resume")) == kept);
  const Outcome resumed = testing::run_program(resume);
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_THAT(resumed.err, ::testing::ContainsRegex("Resuming after [1-6] shots"));
  EXPECT_TRUE(content("killed") == content("alone"));
  EXPECT_FALSE(fs::exists(at("killed.mtz.resume")));

  if (!fs::exists(testing::build_path("lib/libewald_mpi.so")) ||
      testing::run_program({"sh", "-c", "mpirun --version | grep 'Open MPI'"}).status != 0) {
    GTEST_SKIP() << "the rest needs Open MPI";
  }
  const Outcome shared =
      testing::run_program(Words{"timeout", "200", "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"} +
                           amplitudes + outputs("ranks"));
  ASSERT_EQ(shared.status, 0) << shared.err;
  EXPECT_TRUE(content("ranks") == content("alone"));
}

TEST_F(Refine, RefusesBadInputAndWritesNothing) {
  const std::string truth = shots() / "truth.expt";
  const auto with = [&](const char* name,
                        const std::function<void(model::Experiment&, model::Crystal&, std::size_t)>& change) {
    return shots().changed(name, [&](model::Experiment& own, std::size_t i) {
      if (own.crystal) change(own, *own.crystal, i);
    });
  };
  const std::string bare = with("bare.expt", [](auto& own, auto&, auto) { own.crystal.reset(); });
  const std::string large = with("large.expt", [](auto&, auto& crystal, auto) { crystal.axes = 1.5 * crystal.axes; });
  const std::string mixed = with("mixed.expt", [](auto&, auto& crystal, auto i) {
    if (i == 2) crystal.space_group = {};
  });
  const std::string apart = with("apart.expt", [](auto& own, auto&, auto i) {
    if (i == 2) own.detector = std::make_shared<const model::Detector>(quartered(*own.detector, 0));
  });
  const std::string flat = with("flat.expt", [](auto& own, auto&, auto) { own.spot_model.emplace(); });
  const std::vector<std::pair<Words, const char*>> cases{
      {command("shot", truth), "did you mean 'shots'"},
      {{"ewald-refine", "shots", "--experiment", truth}, "--reference"},
      {command("shots", bare), "bare.expt: it has no crystal"},
      {command("shots", large), "truth.mtz: its cell is"},
      {command("shots", mixed), "frame 3 is P 1, but"},
      {command("geometry", apart), "frame 3 has another detector"},
      {command("shots", truth) + Words{"--anomalous"}, "only for ewald-refine amplitudes"},
      {command("shots", truth) + Words{"--fix", "tilt"}, "'tilt' is none of"},
      {command("shots", truth) + Words{"--restrain", "cell=0.1"}, "needs a per cent sign"},
      {command("shots", truth) + Words{"--divergence", "0.5"}, "the sampled model has no divergence"},
      {command("shots", truth) + Words{"--divergence", "1,2,3"}, "not one or two angles"},
      {command("shots", flat), "ewald_spot_model.domain_covariance: expected a symmetric matrix"},
      {command("shots", truth) + Words{"--box-size", "1000"}, "must be from 3 to 99"},
      {command("shots", truth) + Words{"--d-min", "90"}, "no positive value within the limits"},
      {command("shots", truth) + Words{"--columns", "FP"}, "no column 'FP'"},
      {command("shots", truth) + Words{"--csv", truth}, "this is an input"},
      {command("geometry", truth) + Words{"--groups", "0-3"}, "not among the panels"},
      {command("amplitudes", truth), "writes an MTZ file there"}};
  for (const auto& [words, message] : cases) {
    const Outcome run = run_driver(words + Words{"-o", at("out.expt")});
    EXPECT_EQ(run.status, 2) << message;
    EXPECT_THAT(run.err, HasSubstr(message));
  }
  EXPECT_TRUE(fs::is_empty(folder_.path()));
  folder_.write("out.expt.resume", "not HDF5");
  EXPECT_THAT(run_driver(command("shots", truth) + Words{"-o", at("out.expt"), "--resume"}).err,
              HasSubstr("out.expt.resume: "));
}

TEST_F(Refine, TheReportShowsShoeboxesInABrowserAndKeepsNamesAsText) {
  EWALD_SKIP_WITHOUT_BROWSER();
  const std::string frames = at("<img src=x onerror=fail()>.nxs");
  fs::create_symlink(shots() / "frames.nxs", frames);
  const std::string start =
      shots().changed("named.expt", [&](model::Experiment& own, std::size_t) { own.images[0].file = frames; });
  ASSERT_EQ(run_driver(command("amplitudes", start) + Words{"--html", at("out.html")}).status, 0);
  EXPECT_EQ(testing::evaluate_in_browser(read_text(at("out.html")),
                                         "return [$$('img').map((one) => one.naturalWidth > 3 * one.naturalHeight / 2),"
                                         "        $('figcaption').textContent.includes('onerror')];"),
            "[[true,true,true,true],true]");
}

}  // namespace
}  // namespace ewald::refine
