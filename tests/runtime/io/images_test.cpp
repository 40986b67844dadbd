#include <fmt/core.h>
#include <md5.h>

#include <algorithm>

#include "codelets/bragg/frames/md5_lanes.hpp"
#include "runtime/bragg/integrator.hpp"
#include "runtime/io/base64.hpp"
#include "runtime/io/images/image_file.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/drivers/bragg/programs.hpp"
#include "tests/runtime/io/frames.hpp"

namespace ewald::testing {
namespace {

namespace synthetic = bragg::synthetic;

std::string md5_of(std::string_view bytes) {
  MD5_CTX context;
  std::string digest(MD5_DIGEST_LENGTH, '\0');
  MD5Init(&context);
  MD5Update(&context, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  MD5Final(reinterpret_cast<std::uint8_t*>(digest.data()), &context);
  return digest;
}

TEST(Md5Lanes, AgreeWithOneAtATimeAtEveryPadding) {
  const std::vector<std::size_t> all{0,   1,     55,    56,    63,    64,    65,    119,
                                     120, 32759, 32760, 32767, 32768, 32769, 70000, 70000};
  synthetic::Random random(1);
  for (const std::size_t count : {1, 5, 16}) {
    const std::span sizes = std::span(all).last(count);
    std::vector<std::string> messages(count);
    for (std::size_t i = 0; i < count; ++i)
      std::generate_n(std::back_inserter(messages[i]), sizes[i], std::ref(random));
    std::vector<std::span<const std::uint8_t>> bytes;
    bytes.reserve(count);
    for (const std::string& message : messages)
      bytes.emplace_back(reinterpret_cast<const std::uint8_t*>(message.data()), message.size());
    const std::vector<bragg::Md5> digests = bragg::md5_of_each(bytes);
    for (std::size_t i = 0; i < count; ++i)
      EXPECT_EQ(base64(std::string(digests[i].begin(), digests[i].end())), base64(md5_of(messages[i]))) << sizes[i];
  }
}

class Images : public Frames {
 protected:
  /// Of 30 x 20 pixels, with its Content-MD5. `lines` take the place of its Angle_increment.
  std::string write(int number, const std::string& lines = "") const {
    const std::string text = synthetic::cbf_file(synthetic::flat_setup(30, 20, 50), synthetic::Image(600, number));
    const std::string md5 = base64(md5_of(text.substr(text.find('\xD5') + 1)));
    return folder_.write(fmt::format("x_{:03}.cbf", number),
                         replaced(replaced(text, "X-Binary-Size:", "Content-MD5: " + md5 + "\r\nX-Binary-Size:"),
                                  "# Angle_increment 0.0000 deg.", lines));
  }
  void write_turning(int number, double start, double step = 0.5) const {
    write(number, fmt::format("# Start_angle {:.4f} deg.\r\n# Angle_increment {:.4f} deg.", start, step));
  }
  static std::string kept(const std::string& name) { return source_path("tests/fuzz/inputs") / name; }
};

TEST_F(Images, WithAFlippedBitOrAGarbledDigestAreTheOnlyOnesLost) {
  std::vector<std::filesystem::path> files(100);
  for (int number = 0; number < 100; ++number) files[number] = write(number);
  std::string flipped = read_text(files[42]);
  flipped.back() ^= 16;
  folder_.write(files[42], flipped);
  folder_.write(files[99], replaced(read_text(files[99]), "Content-MD5: ", "Content-MD5: ?"));
  const auto damaged = [&](const io::FrameList::Options& options, std::size_t stride) {
    const auto frames = open({"."}, options);
    const bragg::FrameSource source{[&](std::size_t i) { return frames->read(shared_engine(), i); }, frames->size()};
    std::vector<std::size_t> numbers;
    bragg::Integrator(shared_engine(), {}).stream(source.slice(0, stride), [&](std::size_t i, const auto& result) {
      if (result.damage.find("Content-MD5") != std::string::npos) numbers.push_back(i * stride);
      return true;
    });
    return numbers;
  };
  for (const std::size_t stride : {1, 3}) EXPECT_THAT(damaged({}, stride), ::testing::ElementsAre(42, 99));
  EXPECT_THAT(damaged({.check_md5 = false}, 1), ::testing::IsEmpty());
  const bragg::Integrator integrator(shared_engine(), {});
  EXPECT_THAT(integrator.process({read(".", {}, 42)}).get()[0].damage, ::testing::HasSubstr("Content-MD5"));
}

TEST_F(Images, CountOnceIfTheyAreThereTwice) {
  ASSERT_EQ(run_program({"gzip", "-k", write(1), write(2)}).status, 0);
  std::filesystem::create_directory_symlink(".", folder_ / "again");
  EXPECT_EQ(open({".", "x_001.cbf", "again"})->size(), 2U);
}

TEST_F(Images, CountOnceUnderOtherNamesUnlessOneSeriesRepeatsThem) {
  for (const int number : {1, 2, 3}) write(number);
  std::filesystem::create_symlink("x_001.cbf", folder_ / "link_7.cbf");
  std::filesystem::create_symlink("x_001.cbf", folder_ / "link_8.cbf");
  std::filesystem::copy(folder_ / "x_002.cbf", folder_ / "copy_9.cbf");
  const auto frames = open({"."});
  ASSERT_EQ(frames->size(), 3U);
  EXPECT_EQ(frames->name(2).image.file.filename(), "x_003.cbf");
  EXPECT_THAT(frames->notes(), ::testing::Contains(::testing::HasSubstr("3 frames are given twice")));
  EXPECT_EQ(open({"link_7.cbf", "link_8.cbf"})->size(), 2U);
}

TEST_F(Images, CountOnceBesideTheirArchive) {
  for (const char* name : {"archive", "other"}) std::filesystem::create_directory(folder_ / name);
  const auto write_in = [&](const std::string& name, int value) {
    synthetic::Image pixels(600);
    pixels[5] = value;
    return folder_.write(name, synthetic::cbf_file(synthetic::flat_setup(30, 20, 50), pixels)).string();
  };
  write_in("x_1.cbf", 1);
  ASSERT_EQ(run_program({"gzip", write_in("archive/x_1.cbf", 1), write_in("other/x_1.cbf", 2)}).status, 0);
  EXPECT_EQ(open({"archive", "other", "."})->size(), 2U);
}

TEST_F(Images, TakeTheCrystalOfAFileThatIsGoneOnlyIfItIndexesTheirSpots) {
  synthetic::Random random(3);
  const auto setup = synthetic::flat_setup(400, 400, 60);
  const auto crystal = [&] { return synthetic::random_crystal(random, {60, 70, 80, 90, 90, 90}, "P222", {1200, 0.1}); };
  const model::Crystal own = crystal(), other = crystal();
  const std::vector<bragg::Reflection> reflections = bragg::reference::predict(setup, own, 2);
  const std::vector<double> intensities(reflections.size(), 500);
  folder_.write("x_1.cbf",
                synthetic::cbf_file(setup, synthetic::render(random, setup, reflections, intensities, 2, 0.7)));
  const bragg::Frame frame = read("x_1.cbf");
  const auto crystals_with = [&](const model::Crystal& listed) {
    const model::Experiment experiment{
        .beam = frame.beam, .detector = frame.detector, .crystal = listed, .images = {{folder_ / "gone/x_1.cbf"}}};
    return read("x_1.cbf", {.experiment = folder_.write("list.expt", io::format_expt({experiment}))}).crystals.size();
  };
  EXPECT_EQ(crystals_with(own), 1U);
  EXPECT_EQ(crystals_with(other), 0U);

  const model::Experiment present{
      .beam = frame.beam, .detector = frame.detector, .crystal = own, .images = {{folder_ / "x_1.cbf"}}};
  const std::filesystem::path list = folder_.write("list.expt", io::format_expt({present}));
  EXPECT_NO_THROW(open({"x_1.cbf"}, {.experiment = list, .geometry = {.distance = 60.01}}));
  EXPECT_THAT([&] { open({"x_1.cbf"}, {.experiment = list, .geometry = {.distance = 66}}); }, refused("own geometry"));
}

TEST_F(Images, OfSixteenBitsKeepTheirValuesButNotTheirFlags) {
  synthetic::Image pixels(600, 7);
  pixels[1] = -1;
  pixels[2] = 40000;
  const std::string file = folder_.write(
      "x.cbf",
      replaced(synthetic::cbf_file(synthetic::flat_setup(30, 20, 50), pixels), "signed 32-bit", "unsigned 16-bit"));
  pixels[1] = 65535;
  EXPECT_EQ(io::read_plain_image(file).pixels, pixels);
  EXPECT_EQ(panel_of(file).trusted_max, 65533);
}

TEST_F(Images, DoNotTrustTheSaturationOfACcd) {
  std::string text = read_text(kept("smv/adsc.img"));
  const std::string line = "CCD_IMAGE_SATURATION=60000;\n";
  text.erase(text.find('}') + 1, line.size()).insert(text.find('}'), line);
  EXPECT_EQ(panel_of(folder_.write("x.img", text), {.are_stills = true}).trusted_max, 59999);
}

TEST_F(Images, FormASweepForEachRunOfAngles) {
  for (const int number : {1, 2, 3}) write_turning(number, 9.5 + number / 2.0);
  EXPECT_EQ(scans_of("."), (Scans{{1, 3, 10, 0.5}}));
  write_turning(4, 90);
  write_turning(5, 90.5);
  write_turning(185, 180.5);
  EXPECT_EQ(scans_of("."), (Scans{{1, 3, 10, 0.5}, {4, 2, 90, 0.5}, {185, 1, 180.5, 0.5}}));

  const auto frames = open({"."}, {.image_range = {1, 3}, .excluded_images = {{2, 2}}});
  ASSERT_EQ(frames->sweeps().at(0).scan.frames, 3);
  EXPECT_EQ(std::ranges::count(*frames->read(shared_engine(), frames->sweeps()[0], 1).bad_pixels, 1), 600);
}

TEST_F(Images, TurnAboutAnyCircleButNotByAPlaceholder) {
  EXPECT_EQ(scans_of(write(1, "# Phi 7.0 deg.\r\n# Phi_increment 0.25 deg.")), (Scans{{1, 1, 7, 0.25}}));
  EXPECT_EQ(scans_of(write(1, "# Angle_increment 0.0010 deg.")), Scans{});
  EXPECT_EQ(scans_of(write(1, "# Phi -9999.0 deg.\r\n# Phi_increment -9999.0 deg.")), Scans{});
  EXPECT_EQ(read(write(1, "# Polarization 0.950")).beam.polarization_fraction, 0.95);
}

TEST_F(Images, MaySpellTheirLinesInAnyWayThatTheSpecificationAllows) {
  const std::string usual = read_text(write(1, "# Detector_2theta -9999.0 deg."));
  const bragg::Frame expected = read("x_001.cbf");
  const std::string respelled =
      replaced(replaced(replaced(usual, "# Wavelength ", "# Wavelength_spread 0.01 A\r\n#Wavelength: "), "# Beam_xy (",
                        "# Comment: # Beam_xy 1 2\r\n#  Beam_xy = "),
               "sensor, thickness", "sensor thickness:");
  const bragg::Frame frame = read(folder_.write("x_001.cbf", respelled));
  EXPECT_EQ(frame.beam, expected.beam);
  EXPECT_EQ(*frame.detector, *expected.detector);
  EXPECT_TRUE(frame.detector->panels[0].parallax);
}

TEST_F(Images, HaveTheirGapsMaskedIfThoseHoldZero) {
  synthetic::Image pixels(487 * 407, 1);
  const auto mask = [&] {
    return read(folder_.write("x.cbf", synthetic::cbf_file(synthetic::flat_setup(487, 407, 50), pixels))).bad_pixels;
  };
  EXPECT_EQ(mask(), nullptr);
  std::fill_n(&pixels[195 * 487], 17 * 487, 0);
  EXPECT_EQ(std::ranges::count(*mask(), 1), 17 * 487);
}

TEST_F(Images, MayServeAsMasks) {
  synthetic::Image flags(600);
  flags[7] = -2;
  flags[599] = 1;
  const std::string mask = folder_.write("mask", synthetic::cbf_file(synthetic::flat_setup(30, 20, 50), flags));
  const io::PixelMask masked = read(write(1), {.mask = mask}).bad_pixels;
  EXPECT_EQ(std::tuple(masked->at(7), masked->at(599), std::ranges::count(*masked, 1)), std::tuple(1, 1, 2));
  EXPECT_THAT([&] { open({write(1)}, {.mask = kept("smv/adsc.img")}); }, refused("adsc.img: it has 3 x 2 pixels"));
}

// CBFlib wrote these: two arrays of 16 x 12 pixels, the second on a hinge that is a quarter turn open.
TEST_F(Images, MayBeFullImgCifWithSeveralPackedArrays) {
  for (const char* name : {"packed.cbf", "packed_v2.cbf", "canonical.cbf", "reals.cbf"}) {
    SCOPED_TRACE(name);
    const bragg::Frame frame = read(kept("cbf/") + name);
    const std::vector<std::int32_t> pixels = io::unpack_rows(frame.image, frame.image.height);
    ASSERT_EQ(pixels.size(), 2U * 16 * 12);
    for (int i = 0; i < std::ssize(pixels); ++i) ASSERT_EQ(pixels[i], i * i % 1001) << i;
    EXPECT_LT(misfit(frame.detector->panels[0], {-1, 2, -80}), 1e-9);
    EXPECT_LT(misfit(frame.detector->panels.at(1), {-2, -1, -80}, {0, 1, 0}, {1, 0, 0}), 1e-9);
    EXPECT_EQ(frame.beam.wavelength, 1.3);
  }
}

// CBFlib wrote this in the layout of a CSPAD: two arrays of two layers of 16 x 6 pixels, and each half of a layer a
// section. The n-th section starts 2n mm along x.
TEST_F(Images, MayBeSectionsOfLayeredArrays) {
  const bragg::Frame frame = read(kept("cbf/sections.cbf"));
  const std::vector<std::int32_t> pixels = io::unpack_rows(frame.image, frame.image.height);
  ASSERT_EQ(pixels.size(), 8U * 8 * 6);
  for (int i = 0; i < std::ssize(pixels); ++i) {
    const int section = i / 48, stored = section / 2 * 96 + i % 48 / 8 * 16 + section % 2 * 8 + i % 8;
    ASSERT_EQ(pixels[i], stored * stored % 1001 - 20) << i;
  }
  const model::Panel& panel = frame.detector->panels.at(5);
  EXPECT_LT(misfit(panel, {10, 1, -80}), 1e-9);
  EXPECT_EQ(std::tuple(panel.trusted_min, panel.gain, panel.thickness, panel.parallax), std::tuple(-50, 2, 0.5, true));
}

/// Frames with a solvent ring, whose headers do not say all.
class Backgrounds : public Images {
 protected:
  static synthetic::Image ring_on(const model::Panel& panel) {
    synthetic::Random random(5);
    synthetic::Image pixels;
    for (int y = 0; y < panel.height; ++y) {
      for (int x = 0; x < panel.width; ++x) {
        const Vec3 ray = unit(panel.position(x + 0.5, y + 0.5));
        const double from_ring = (std::acos(-ray.z) / degree - 17) / 4;
        const double mean = (2 + 6 * std::exp(-from_ring * from_ring)) * (1 - ray.x * ray.x);
        pixels.push_back(std::poisson_distribution(mean * std::pow(dot(ray, panel.normal()), 3))(random));
      }
    }
    return pixels;
  }

  const synthetic::Setup setup_ = synthetic::flat_setup(300, 260, 60);
};

TEST_F(Backgrounds, ShowTheAxisOfAnArm) {
  const auto found_on = [&](const synthetic::Image& pixels, const std::string& angle = "20") {
    const std::string line = "# Detector_2theta " + angle + " deg.\r\n# Angle";
    return panel_of(folder_.write("x.cbf", replaced(synthetic::cbf_file(setup_, pixels), "# Angle", line)));
  };
  const model::Panel& square = setup_.detector.panels[0];
  for (const Vec3& axis : {Vec3{1, 0, 0}, Vec3{-1, 0, 0}, Vec3{0, 1, 0}, Vec3{0, -1, 0}, Vec3{}}) {
    const Mat3 arm = rotation(20 * degree * axis);
    model::Panel turned = square;
    for (Vec3* vector : {&turned.origin, &turned.fast, &turned.slow}) *vector = arm * *vector;
    EXPECT_LT(misfit(found_on(ring_on(turned)), turned.origin, turned.fast, turned.slow), 1e-2);
    EXPECT_EQ(read("x.cbf").beam.polarization_normal.y, 1);
  }
  const synthetic::Image flat(300 * 260, 3);
  EXPECT_THAT([&] { found_on(flat); }, refused("--two-theta-axis"));
  EXPECT_LT(misfit(found_on(flat, "0.2"), square.origin), 1e-2);
}

TEST_F(Backgrounds, ShowTheOrderOfAnSmvBeamCentre) {
  const model::Panel truth{.origin = {-22, 19, -60}, .pixel_fast = 0.2, .pixel_slow = 0.2, .width = 260, .height = 260};
  std::string pixels;
  for (const int value : ring_on(truth)) pixels += {static_cast<char>(value + 40), '\0'};
  for (const char* keys : {"BEAM_CENTER_X=19;\nBEAM_CENTER_Y=22", "BEAM_CENTER_X=22;\nBEAM_CENTER_Y=19",
                           "BEAM_CENTER_X=22;\nBEAM_CENTER_Y=33", "BEAM_CENTER_X=33;\nBEAM_CENTER_Y=30",
                           "BEAM_CENTER_X=1;\nBEAM_CENTER_Y=1;\nDENZO_XBEAM=19;\nDENZO_YBEAM=22"}) {
    const std::string header = fmt::format(
        "{{\nHEADER_BYTES=512;\nBYTE_ORDER=little_endian;\nSIZE1=260;\nSIZE2=260;\nPIXEL_SIZE=0.2;\nDISTANCE=60;\n"
        "WAVELENGTH=1;\nADC_OFFSET=40;\n{};\n}}",
        keys);
    EXPECT_LT(misfit(panel_of(folder_.write("x.img", fmt::format("{:512}", header) + pixels)), truth.origin), 1e-9)
        << keys;
  }
}

TEST_F(Backgrounds, ShowTheArmOfARealDetectorWhoseTablesAreGone) {
  EWALD_SKIP_WITHOUT("bragg/data/rotation");
  const Outcome unpacked = run_program({"bzcat", shared_path("bragg/data/rotation/l-cyst_01_00001.cbf.bz2")});
  const model::Panel full = panel_of(folder_.write("x.cbf", unpacked.out));
  std::string mini = unpacked.out;
  for (std::size_t at = 0; (at = mini.find("_array_structure_list_axis.", at)) < mini.find('\xD5');) mini[at++] = '#';
  const bragg::Frame frame = read(folder_.write("x.cbf", mini));
  const model::Panel& own = frame.detector->panels[0];
  // The tables have the detector on its side, so only its angles to the beam compare.
  EXPECT_NEAR(own.fast.z, full.fast.z, 1e-6);
  EXPECT_NEAR(own.slow.z, full.slow.z, 1e-6);
  EXPECT_NEAR(own.origin.z, full.origin.z, 0.1);
  EXPECT_NEAR(std::abs(dot(frame.beam.polarization_normal, own.fast)), std::abs(full.fast.y), 1e-6);
}

TEST_F(Images, OfARealDetectorOnAnArmLieWhereDialsRefinedThem) {
  EWALD_SKIP_WITHOUT("bragg/data/rotation");
  const auto frames = open({shared_path("bragg/data/rotation/l-cyst_02_00001.cbf.bz2")});
  const model::Experiment refined = io::read_expt(shared_path("bragg/data/rotation/geometry2.expt")).at(0);
  const model::Panel own = frames->read(shared_engine(), 0).detector->panels[0], &other = refined.detector->panels[0];
  EXPECT_LT(length(own.origin - other.origin), 2);  // Refinement moved it by 1.4 mm.
  EXPECT_LT(length(own.fast - other.fast) + length(own.slow - other.slow), 0.02);
  const model::Sweep& scan = frames->sweeps().at(0).scan;
  const Mat3 error = scan.mount - refined.sweep.mount;
  EXPECT_LT(dot(error, error) + length(scan.axis - refined.sweep.axis) + std::abs(scan.start - refined.sweep.start),
            1e-6);
}

TEST_F(Images, MayBeSmvInEitherByteOrder) {
  const std::string big = read_text(kept("smv/adsc.img"));
  std::string little = replaced(big, "=big_endian;   ", "=little_endian;");
  for (std::size_t i = 512; i < little.size(); i += 2) std::swap(little[i], little[i + 1]);
  for (const std::string& bytes : {big, little}) {
    const bragg::Frame frame = read(folder_.write("a_007.img", bytes));
    EXPECT_THAT(io::unpack_rows(frame.image, 2), ::testing::ElementsAre(40, 41, 300, 65535, 0, 4660));
    const model::Panel& panel = frame.detector->panels[0];
    EXPECT_LT(misfit(panel, {-0.2, 0.1, -150}), 1e-9);
    EXPECT_EQ(std::tuple(panel.pedestal, panel.trusted_min, panel.trusted_max), std::tuple(40, 1, 65534));
    EXPECT_EQ(scans_of("."), (Scans{{7, 1, 30, 1.5}}));
  }
  EXPECT_THAT([&] { read(folder_.write("a_007.img", big.substr(0, 520))); }, refused("cut short"));
}

}  // namespace
}  // namespace ewald::testing
