#include <algorithm>

#include "tests/drivers/bragg/programs.hpp"
#include "tests/runtime/io/frames.hpp"

namespace ewald::testing {
namespace {

namespace fs = std::filesystem;

class Masters : public Frames {
 protected:
  void SetUp() override {
    static const TemporaryFolder written;
    static const Outcome outcome =
        run_program({python(), source_path("tests/runtime/io/write_headers.py"), written.path()});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    fs::copy(written.path(), folder_.path(), fs::copy_options::recursive);
  }

  /// An experiment on one frame of a master, or with a sweep on several.
  fs::path write_list(const std::string& master, std::size_t index, const model::Sweep& sweep = {}) const {
    const bragg::Frame frame = read(master, {}, index);
    model::Detector detector = *frame.detector;
    detector.stack_panels();
    return folder_.write("list.expt", io::format_expt({{.beam = frame.beam,
                                                        .detector = std::make_shared<model::Detector>(detector),
                                                        .sweep = sweep,
                                                        .crystal = model::Crystal{30.0 * Mat3{}},
                                                        .images = {{folder_ / master, index}}}}));
  }

  const Vec3 origin_{-1.2, 0.7, -50};
};

TEST_F(Masters, PlaceTheDetectorAlikeHoweverTheySayIt) {
  for (const std::string name : {"plain", "older", "upstream", "centreless", "lab_directions"})
    EXPECT_LT(misfit(panel_of(name + ".h5"), origin_), 1e-9) << name;
  EXPECT_LT(misfit(panel_of("older_mirrored.h5"), {1.2, 0.7, -50}, {-1, 0, 0}), 1e-9);
  EXPECT_LT(misfit(panel_of("moving.h5", {}, 3), 2.0 * origin_), 1e-9);
  EXPECT_LT(misfit(panel_of("plain.h5", {.geometry = {.beam_centre = {{2, 3}}, .distance = 80}}), {-0.2, 0.3, -80}),
            1e-9);
}

TEST_F(Masters, FollowTheStandardInItsRarerParts) {
  EXPECT_LT(misfit(panel_of("untyped.h5"), origin_, {-1, 0, 0}, {0, 1, 0}), 1e-9);
  const model::Panel region = panel_of("region.h5");
  EXPECT_EQ(std::pair(region.image_y, region.height), std::pair(5, 15));
  EXPECT_NEAR(read("energy.h5").beam.wavelength, 0.5, 1e-6);
  EXPECT_THAT([&] { open({"spectra.h5"}); }, refused("no weights"));
  EXPECT_EQ(open({"signal.h5"})->size(), 2U);
  EXPECT_EQ(open({"data_of_detector.h5"})->size(), 6U);
  EXPECT_EQ(panel_of("corrected.h5").mu, 0);
}

TEST_F(Masters, AreRefusedForALengthInTheWrongUnit) {
  EXPECT_THAT([&] { open({"thickness_in_wrong_unit.h5"}); }, refused("sensor thickness is 450 mm"));
  EXPECT_THAT([&] { open({"distance_in_wrong_unit.h5"}); }, refused("distance is 50000 mm"));
  EXPECT_LT(misfit(panel_of("distance_in_wrong_unit.h5", {.geometry = {.distance = 50}}), origin_), 1e-9);
}

TEST_F(Masters, TurnTheDetectorOnItsArmOrAskForItsAxis) {
  const double c = std::sqrt(0.75), s = 0.5;
  const Vec3 origin{-1.2, 0.7 * c + 50 * s, 0.7 * s - 50 * c}, slow{0, -c, -s};
  EXPECT_LT(misfit(panel_of("lab_directions_on_arm.h5"), origin, {1, 0, 0}, slow), 1e-9);
  EXPECT_LT(
      misfit(panel_of("older_on_arm.h5", {.geometry = {.two_theta_axis = Vec3{1, 0, 0}}}), origin, {1, 0, 0}, slow),
      1e-9);
  EXPECT_THAT([&] { open({"older_on_arm.h5"}); }, refused("two_theta is 30"));
}

TEST_F(Masters, GiveTheirScaleSensorAndPolarization) {
  const bragg::Frame frame = read("described.h5", {}, 3);
  const model::Panel& panel = frame.detector->panels[0];
  EXPECT_DOUBLE_EQ((500 - panel.pedestal) / panel.gain, 10);
  // NIST's tables have 12.0 cm²/g for CdTe at 24.8 keV.
  EXPECT_NEAR(panel.mu, 12.0 * 5.85 / 10, 0.15);
  EXPECT_TRUE(panel.parallax);
  EXPECT_DOUBLE_EQ(frame.beam.wavelength, 0.51);
  EXPECT_DOUBLE_EQ(frame.beam.polarization_fraction, 0.9);
  EXPECT_NEAR(std::abs(frame.beam.polarization_normal.x), 1, 1e-12);
  for (const std::size_t dark : {2, 4}) EXPECT_THROW(read("described.h5", {}, dark), bragg::DamagedFrame);
}

TEST_F(Masters, NeverTrustTheirFlagsOrOverloads) {
  EXPECT_EQ(panel_of("plain.h5", {.trusted_range = {{0, 65535}}}).trusted_max, 65533);
  EXPECT_EQ(panel_of("module_cutoff.h5").trusted_max, 2500);
  EXPECT_EQ(panel_of("widened.h5").trusted_max, 65533);
  EXPECT_EQ(panel_of("summed.h5").trusted_max, 700000);
  EXPECT_GT(panel_of("unset_saturation.h5").trusted_max, 1e9);
}

TEST_F(Masters, AddAMaskFileToTheirOwnMask) {
  const auto masked = [&](const std::string& mask) {
    return std::ranges::count(*read("masked.h5", {.mask = folder_ / mask}).bad_pixels, 1);
  };
  EXPECT_EQ(masked("mask.h5"), 40);
  EXPECT_EQ(masked("mask.h5:/my/mask"), 40);
  EXPECT_EQ(masked("masked.h5"), 20);
  EXPECT_EQ(masked("masked_below.h5"), 39);
  EXPECT_THAT([&] { masked("inverted.h5"); }, refused("most of the detector"));
}

TEST_F(Masters, HaveASweepForEachRunOfAngles) {
  EXPECT_EQ(scans_of("sweep.h5"), (Scans{{1, 6, 357, 1}}));
  EXPECT_EQ(scans_of("triggers.h5"), (Scans{{1, 3, 0, 0.5}, {4, 3, 0, 0.5}}));
  EXPECT_EQ(scans_of("screening.h5", {.image_range = {2, 3}}), (Scans{{2, 1, 45, 0.5}, {3, 1, 90, 0.5}}));
  EXPECT_EQ(scans_of("moving.h5"), (Scans{{1, 3, 0, 1}, {4, 3, 3, 1}}));
  EXPECT_EQ(scans_of("phi.h5"), (Scans{{1, 6, 5, -0.25}}));
  EXPECT_EQ(scans_of("one_end.h5"), (Scans{{1, 6, 0, 1}}));
  EXPECT_EQ(scans_of("width_alone.h5"), (Scans{{1, 6, 0, 0.25}}));
  EXPECT_EQ(scans_of("turned_stills.h5"), Scans{});
  EXPECT_EQ(scans_of("plain.h5", {.oscillation = {{0.5, 10}}, .image_range = {3, 9}}), (Scans{{3, 4, 11, 0.5}}));
}

TEST_F(Masters, KeepToTheImageRangeAndTheModulesOfAList) {
  const model::Sweep part{.first_frame = 2, .frames = 3, .start = 358, .step = 1};
  EXPECT_EQ(scans_of("sweep.h5", {.experiment = write_list("sweep.h5", 1, part)}), (Scans{{2, 3, 358, 1}}));
  EXPECT_EQ(scans_of("plain.h5", {.experiment = write_list("plain.h5", 0, {.frames = 1, .step = 1e-6})}), Scans{});
  EXPECT_EQ(panel_of("modules.h5", {.experiment = write_list("modules.h5", 0)}).image_y, 10);
}

TEST_F(Masters, TakeTheCrystalsOfAListOnlyIfItIsTheirs) {
  const Options options{.experiment = write_list("first/run.h5", 1)};
  EXPECT_EQ(read("copy/run.h5", options, 1).crystals.size(), 1U);
  EXPECT_EQ(read("second/run.h5", options, 1).crystals.size(), 0U);
  EXPECT_NEAR(read("first/run.h5", options, 4).beam.wavelength, 1.04, 1e-12);
  EXPECT_THAT([&] { read("moving.h5", options, 4); }, refused("does not list it"));
  fs::rename(folder_ / "first", folder_ / "moved");
  const auto moved = open({"moved/run.h5"}, options);
  EXPECT_EQ(moved->read(shared_engine(), 1).crystals.size(), 0U);
  EXPECT_THAT(moved->notes(), ::testing::Contains(::testing::HasSubstr("too few spots")));
}

TEST_F(Masters, ShareFramesThatCountOnce) {
  fs::copy(folder_ / "plain.h5", folder_ / "copy.h5");
  EXPECT_EQ(open({"plain.h5", "copy.h5"})->size(), 6U);
  EXPECT_EQ(open({"first/run.h5", "second/run.h5"})->size(), 12U);
  EXPECT_EQ(open({"frames_0_3.h5", "frames_0_5.h5"})->size(), 5U);
  EXPECT_EQ(open({"frames_0_3.h5", "frames_2_6.h5"})->size(), 6U);
  EXPECT_EQ(open({"frames_0_3.h5", "frames_2_6.h5"}, {.image_range = {1, 2}})->size(), 4U);
  EXPECT_EQ(open({"frames_0_3.h5", "plain.h5"})->name(0).image.file, folder_ / "plain.h5");
  const auto listed = open({"plain.h5", "copy.h5"}, {.experiment = write_list("copy.h5", 1)});
  EXPECT_EQ(listed->read(shared_engine(), 1).crystals.size(), 1U);
}

TEST_F(Masters, AreRefusedIfAnyChunkOfAnAssembledSourceIsShort) {
  EXPECT_EQ(open({"halves_of_sound.h5"})->size(), 6U);
  for (const std::string source : {"short_gzip.h5", "short_lz4.h5"})
    EXPECT_THAT([&] { open({"halves_of_" + source}); }, refused("cannot be unpacked")) << source;
}

TEST_F(Masters, CountOnceAndHoldFewFilesOpen) {
  fs::create_symlink("plain.h5", folder_ / "link.h5");
  EXPECT_EQ(open({"plain.h5", "link.h5", "./plain.h5"})->size(), 6U);

  Words names;
  for (int i = 0; i < 40; ++i)
    names.push_back(folder_.write(std::to_string(i) + ".h5", read_text(folder_ / "masked.h5") + std::to_string(i)));
  const auto open_files = [] { return std::distance(fs::directory_iterator("/proc/self/fd"), {}); };
  const auto before = open_files();
  const auto frames = open(names);
  ASSERT_EQ(frames->size(), 240U);
  const bragg::Frame first = frames->read(shared_engine(), 0);
  for (std::size_t i = 0; i < frames->size(); ++i)
    ASSERT_EQ(frames->read(shared_engine(), i).bad_pixels, first.bad_pixels);
  EXPECT_LE(open_files(), before + 16);
}

}  // namespace
}  // namespace ewald::testing
