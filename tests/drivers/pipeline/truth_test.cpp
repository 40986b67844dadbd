// The simulator shares no formula with processing, so its structure factors judge the merged intensities.
#include <gemmi/mtz.hpp>
#include <map>

#include "tests/drivers/pipeline/program.hpp"
#include "tests/runtime/bragg/against_truth.hpp"

namespace ewald::testing {
namespace {

struct Case {
  std::string name, settings;
};
void PrintTo(const Case& own, std::ostream* out) { *out << own.name; }

class PipelineTruth : public PipelineProgram, public ::testing::WithParamInterface<Case> {
 protected:
  std::vector<IntensityAndTruth> judged() const {
    const gemmi::Mtz merged = gemmi::read_mtz_file(at("out/merged.mtz")),
                     truth = gemmi::read_mtz_file(at("out/truth.mtz"));
    const auto column = [](const gemmi::Mtz& file, const char* label) { return *file.column_with_label(label); };
    const auto indices = [](const gemmi::Mtz& file, int row) { return file.get_hkl(row * file.columns.size()); };
    std::map<gemmi::Miller, double> amplitudes;
    for (int row = 0; row < truth.nreflections; ++row) amplitudes[indices(truth, row)] = column(truth, "FC")[row];
    std::vector<IntensityAndTruth> all;
    for (int row = 0; row < merged.nreflections; ++row) {
      const gemmi::Miller hkl = indices(merged, row);
      if (!amplitudes.contains(hkl)) continue;  // A systematic absence.
      all.push_back({merged.cell.calculate_d(hkl), column(merged, "IMEAN")[row], column(merged, "SIGIMEAN")[row],
                     std::pow(amplitudes[hkl], 2)});
    }
    return all;
  }
};

TEST_F(PipelineTruth, OfTheExampleIsWhatTheOuterShellHolds) {
  const Outcome outcome = run(example("experiment.toml"), "out", {});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_NEAR(figure("outer_over_truth"), 1, 0.05);
  expect_true_intensities(judged());
}

TEST_P(PipelineTruth, IsRecoveredInEveryShellWithHonestSigmas) {
  const std::string file =
      folder_.write("case.toml", "model = '" + example("helices.pdb") + "'\nd_min_A = 2.5\n" + GetParam().settings);
  const Outcome outcome = run(file, "out", {});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  expect_true_intensities(judged());
}

Case stills(const std::string& name, int frames, const std::string& crystals, const std::string& beam) {
  return {name, "frames = " + std::to_string(frames) + "\ncrystals = {" + crystals + "}\nbeam = {" + beam +
                    "}\ndetector = {size_px = [600, 600], saturation_photons = 1000000}"};
}

Case sweep(const std::string& name, const std::string& fluence) {
  return {name, "beam = {energies = 1, divergence_mrad = 1.5, fluence_per_um2 = " + fluence + R"(}
    frames = 90
    sweep.step_deg = 1.5
    crystals = {size_um = 20, domain_size_A = 500, mosaic_blocks = 2}
    detector = {distance_mm = 62, pixel_size_mm = 0.172, size_px = [320, 320], saturation_photons = 1000000})"};
}

INSTANTIATE_TEST_SUITE_P(All, PipelineTruth,
                         ::testing::Values(stills("StrongStills", 120, "domain_size_A = 300, mosaic_spread_deg = 0.02",
                                                  "fluence_per_um2 = 1e12"),
                                           stills("MosaicStills", 150,
                                                  "domain_size_A = 600, mosaic_spread_deg = 0.3, mosaic_blocks = 20",
                                                  "fluence_per_um2 = 1e11, energies = 1"),
                                           stills("LargeDomains", 400, "domain_size_A = 3000, mosaic_blocks = 8",
                                                  "fluence_per_um2 = 1e11, divergence_mrad = 1"),
                                           stills("PinkBeam", 150, "domain_size_A = 500, mosaic_blocks = 2",
                                                  "fluence_per_um2 = 1e11, bandwidth = 0.01, energies = 15"),
                                           sweep("WeakSweepOnASolventRing", "2e6"), sweep("StrongSweep", "1e8")),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace ewald::testing
