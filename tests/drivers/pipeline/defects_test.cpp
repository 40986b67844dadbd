// The defects of an experiment: that they are in the frames, and what processing makes of them.
#include <numeric>

#include "runtime/io/atoms/model_file.hpp"
#include "runtime/pipeline/pipeline.hpp"
#include "tests/drivers/pipeline/program.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {
namespace {

using pipeline::Experiment;
using ::testing::HasSubstr;

class Defects : public PipelineProgram {
 protected:
  static constexpr int side = 200;

  /// The last of ten stills, bright enough for its noise not to matter.
  std::vector<double> frame(const Experiment::Defects& defects, double fluence = 1e13, double air = 0) const {
    Experiment experiment{.frames = 10, .d_min = 3, .defects = defects};
    experiment.crystals.domain_size = 200;
    experiment.beam = {.energies = 1, .fluence_per_um2 = fluence, .flux_spread = 0};
    experiment.background = {air, 0};
    experiment.detector = {.distance_mm = 50, .pixel_size_mm = 0.2, .width = side, .height = side};
    experiment.detector.beam_stop_mm = 0;
    experiment.detector.saturation_photons = 10'000'000;
    const pipeline::Beamline beamline(shared_engine(), experiment, truth_of(shared_engine(), structure_, experiment));
    const Array<std::int32_t> pixels = beamline.frame(9).get();
    return {pixels.begin(), pixels.end()};
  }
  static double total(const std::vector<double>& pixels) { return std::reduce(pixels.begin(), pixels.end()); }

  std::string sweep_file(const std::string& defects) const {
    return folder_.write("sweep.toml", "model = '" + example("helices.pdb") + R"('
      frames = 60
      d_min_A = 3
      sweep.step_deg = 1
      crystals = {size_um = 20, domain_size_A = 500, mosaic_blocks = 2}
      beam = {energies = 1, divergence_mrad = 1.5, fluence_per_um2 = 4e7}
      detector = {distance_mm = 65, pixel_size_mm = 0.172, size_px = [280, 280], saturation_photons = 1000000}
      [defects]
      )" + defects);
  }

  density::Structure structure_ = density::read_model(example("helices.pdb"));
};

TEST_F(Defects, ChangeTheSpotsAsTheyShould) {
  const std::vector<double> sound = frame({});
  // Cores and GPUs round differently, which changes a few draws of the noise.
  const auto change = [&](const Experiment::Defects& defects) {
    const auto distance = [](double a, double b) { return std::abs(a - b); };
    return std::transform_reduce(sound.begin(), sound.end(), frame(defects).begin(), 0.0, std::plus(), distance) /
           total(sound);
  };
  EXPECT_LT(change({.distance_error = 0.1}), 0.01);
  EXPECT_EQ(total(frame({.first_dark_frame = 10, .last_dark_frame = 10})), 0);
  EXPECT_LT(change({.first_dark_frame = 1, .last_dark_frame = 9}), 0.01);
  EXPECT_GT(total(frame({.further_lattices = 2, .further_volume = 1})), 1.3 * total(sound));
  EXPECT_LT(total(frame({.absorption = 3})), 0.95 * total(sound));
  EXPECT_GT(change({.cell_spread = 0.01}), 0.02);
  for (const Experiment::Defects& defects : {Experiment::Defects{.spot_elongation = 2}, {.halo_share = 0.5}}) {
    const auto lit = [](const std::vector<double>& own) { return std::ssize(own) - std::ranges::count(own, 0); };
    EXPECT_GT(lit(frame(defects)), 1.3 * lit(sound));
  }
  const std::vector<double> decayed = frame({.decay_b = 40});
  double expected = 0;
  for (int i = 0; i < side * side; ++i) {
    const int row = i / side;
    const double theta = std::atan(0.2 * std::hypot(i % side - 99.5, row - 99.5) / 50) / 2;
    expected += sound[i] * std::exp(-2 * 38 * std::pow(std::sin(theta) / 1.0332, 2));  // 95 % of the way.
  }
  EXPECT_NEAR(total(decayed) / expected, 1, 0.01);
}

TEST_F(Defects, ChangeTheBackgroundAsTheyShould) {
  const auto at_pixel = [](const std::vector<double>& own, int x, int y) { return own[y * side + x]; };
  const std::vector<double> shaded = frame({.shadow_radius_mm = 3, .arm_width_mm = 2}, 1e13, 100);
  EXPECT_EQ(at_pixel(shaded, 90, 95) + at_pixel(shaded, 190, 102), 0);
  EXPECT_GT(std::min(at_pixel(shaded, 10, 102), at_pixel(shaded, 190, 110)), 40);
  EXPECT_EQ(std::ranges::count_if(frame({.hot_pixels = 7}, 0), [](double own) { return own > 800; }), 7);
  const std::vector<double> rings = frame({.ice_ring_photons = 1000}, 0);
  // The ring at 3.897 Å is 68.1 pixels from the beam, which is 0.73 sigma from this pixel.
  EXPECT_NEAR(at_pixel(rings, 168, 100), 770, 100);
  EXPECT_EQ(at_pixel(rings, 150, 100), 0);
  EXPECT_GT(total(frame({.ice_spots = 50}, 0)), 2000);
}

TEST_F(Defects, ACrystalThatLeavesTheBeamCostsOnlyItsDarkFrames) {
  Words shorter = on_cores;
  shorter.insert(shorter.end(), {"--frames", "40"});
  ASSERT_EQ(run(sweep_file(""), "sound", shorter).status, 0);
  const Outcome outcome = run(sweep_file("dark_frames = [41, 60]\ndecay_B_A2 = 3\n"), "out", on_cores);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_LT(figure("r_truth"), 1.5 * figure("r_truth", "sound/summary.json"));
  EXPECT_THAT(read_text(at("out/summary.json")), HasSubstr("\"verdict\": \"good\""));
  for (const char* file : {"out/summary.json", "out/report.html"})
    EXPECT_THAT(read_text(at(file)), HasSubstr("left out frames 40 to 60"));
}

TEST_F(Defects, CostLittleOnceProcessingHasFoundThem) {
  ASSERT_EQ(run(sweep_file(""), "sound", on_cores).status, 0);
  for (const auto& [defects, reason] :
       {std::pair{"beam_centre_error_px = [9, -6]\ndistance_error = 0.05\ncell_error = 0.01\n", "beam"},
        {"hot_pixels = 20\nshadow_radius_mm = 3\narm_width_mm = 2\n", "shadow"},
        {"beam_centre_error_px = [3, 12]\nice_ring_photons = 15\n", "rings of ice"},
        {"cell_error = -0.03\n", "cell is refined"},
        {"further_lattices = 1\n", "Of 2 lattices"},
        {"slip_deg = 1.5\nslip_frames = [30, 31]\n", "slips"}}) {
    const Outcome outcome = run(sweep_file(defects), "out", on_cores);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_LT(figure("r_truth"), 1.5 * figure("r_truth", "sound/summary.json")) << defects;
    EXPECT_THAT(read_text(at("out/summary.json")), HasSubstr(reason));
  }
}

TEST_F(Defects, CostStillsLittle) {
  const auto stills_file = [&](const std::string& defects) {
    return folder_.write("stills.toml", "model = '" + example("helices.pdb") + R"('
      frames = 60
      d_min_A = 3
      crystals = {size_um = 3, domain_size_A = 350, mosaic_blocks = 2}
      beam = {energies = 1, divergence_mrad = 1.5, fluence_per_um2 = 2e10}
      detector = {distance_mm = 65, pixel_size_mm = 0.172, size_px = [280, 280], saturation_photons = 1000000}
      [defects]
      )" + defects);
  };
  ASSERT_EQ(run(stills_file(""), "sound", on_cores).status, 0);
  for (const char* defects :
       {"absorption = 0.3\n", "further_lattices = 1\n", "beam_centre_error_px = [9, 8]\nice_ring_photons = 15\n"}) {
    const Outcome outcome = run(stills_file(defects), "out", on_cores);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_LT(figure("r_truth"), 1.5 * figure("r_truth", "sound/summary.json")) << defects;
  }
}

TEST_F(Defects, AreRefusedOutsideTheirRanges) {
  for (const char* key : {"dark_frames = [9, 3]", "cell_spread = 0.01", "halo_share = 1", "slip_frames = [9, 3]"}) {
    const Outcome outcome = run(sweep_file(key), "out", on_cores);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(std::string(key, 10)));
  }
}

}  // namespace
}  // namespace ewald::testing
