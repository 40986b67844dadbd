// The drivers on frames of our own.
#include <fmt/core.h>

#include <set>

#include "runtime/io/dials/expt.hpp"
#include "runtime/io/hdf5.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/drivers/bragg/programs.hpp"

namespace ewald::testing {
namespace {

namespace synthetic = bragg::synthetic;
using ::testing::HasSubstr;

const Words integrate{"ewald-integrate"}, merge{"ewald-merge"};
const Words known_cell{"--cell", "52,52,71,90,90,90", "--space-group", "P422"};
const synthetic::Setup setup = synthetic::flat_setup(487, 407, 65);

/// Two crystals, one crystal, and a blank.
const std::vector<synthetic::Image>& images() {
  static const std::vector<synthetic::Image> made = [] {
    synthetic::Random random(21);
    const synthetic::Stills structure(random, {52, 52, 71}, "P422", 0, 2);
    std::vector<synthetic::Image> frames;
    for (const int crystals : {2, 1, 0}) {
      std::vector<bragg::Reflection> all;
      std::vector<double> intensities;
      for (int i = 0; i < crystals; ++i) {
        for (const auto& r : bragg::reference::predict(
                 setup, synthetic::random_crystal(random, structure.cell, "P422", {1200, 0.1}), 2)) {
          all.push_back(r);
          intensities.push_back(structure.truth({r.h, r.k, r.l}) * r.partiality / r.rlp);
        }
      }
      frames.push_back(synthetic::render(random, setup, all, intensities, 1 + crystals, 0.7));
    }
    return frames;
  }();
  return made;
}

class OwnFrames : public BraggDrivers {
 protected:
  OwnFrames() {
    for (const int i : {1, 2, 0})
      frames_.push_back(folder_.write(fmt::format("x_{}.cbf", 3 + 7 * i), synthetic::cbf_file(setup, images()[i])));
  }

  /// An Eiger master of the older kind, whose frames are in two other files.
  std::string write_master() const {
    const auto write = [&](const std::string& name, const auto& content) {
      OutputFile output(at(name));
      hdf5::Writer file(output);
      content(file);
      file.close();
      output.commit();
    };
    write("data_1.h5", [](hdf5::Writer& file) {
      write_chunks(file, "/frames", {images()[0], images()[1]}, bragg::Encoding::bitshuffle_lz4);
    });
    write("data_2.h5", [](hdf5::Writer& file) { write_chunks(file, "/frames", {images()[2]}, bragg::Encoding::lz4); });
    write("master.h5", [](hdf5::Writer& file) {
      const model::Panel& panel = setup.detector.panels[0];
      for (const auto& [name, value] : {std::pair{"beam/incident_wavelength", 1.0},
                                        {"detector/x_pixel_size", 172e-6},
                                        {"detector/detector_distance", 65.0},
                                        {"detector/beam_center_x", -panel.origin.x / 0.172},
                                        {"detector/beam_center_y", panel.origin.y / 0.172}}) {
        file.write<double>(std::string("/entry/instrument/") + name, {&value, 1});
      }
      file.attribute("/entry/instrument/detector/detector_distance", "units", "mm");
      file.write<int>("/entry/data/unrelated", std::vector{0});
      H5Lcreate_external("data_1.h5", "/frames", file.id(), "/entry/data/data_000001", H5P_DEFAULT, H5P_DEFAULT);
      H5Lcreate_external("data_2.h5", "/frames", file.id(), "/entry/data/data_000002", H5P_DEFAULT, H5P_DEFAULT);
    });
    return at("master.h5");
  }

  static void write_chunks(const hdf5::Writer& file, const char* name, const std::vector<synthetic::Image>& chunks,
                           bragg::Encoding encoding) {
    const hsize_t chunk[] = {chunks[0].size() / 407 / 487, 407, 487}, shape[] = {chunk[0] * chunks.size(), 407, 487};
    const unsigned options[] = {0, 0, 2, 0, 2};
    const hdf5::Id space(H5Screate_simple(3, shape, nullptr)), properties(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_chunk(properties.get(), 3, chunk);
    H5Pset_filter(properties.get(), encoding == bragg::Encoding::lz4 ? 32004 : 32008, H5Z_FLAG_OPTIONAL, 5, options);
    const hdf5::Id dataset(
        H5Dcreate2(file.id(), name, H5T_NATIVE_UINT16, space.get(), H5P_DEFAULT, properties.get(), H5P_DEFAULT));
    for (hsize_t i = 0; i < chunks.size(); ++i) {
      const std::vector<std::uint8_t> bytes = synthetic::pack(chunks[i], encoding, 2);
      const hsize_t start[] = {i * chunk[0], 0, 0};
      ASSERT_GE(H5Dwrite_chunk(dataset.get(), H5P_DEFAULT, 0, start, bytes.size(), bytes.data()), 0);
    }
  }

  /// Under other names, since a file that is named twice counts once.
  Words links_to(const Words& files, std::size_t count) const {
    Words links;
    for (std::size_t i = 0; i < count; ++i) {
      links.push_back(at(fmt::format("link{}_{}.cbf", count, 100 + i)));
      std::filesystem::create_symlink(files[i % files.size()], links.back());
    }
    return links;
  }

  Words frames_;
};

TEST_F(OwnFrames, GoFromPixelsToTheSameMergeThroughEveryFormat) {
  const std::string said = succeed_on_all_workers(
      integrate + frames_ + known_cell +
      Words{"--d-min", "2", "-o", at("r.h5"), "--csv", at("r.csv"), "--expt", at("r.expt"), "--refl", at("r.refl")});
  EXPECT_THAT(said, HasSubstr("2 hits, 2 indexed (hit rate 67 %, indexing rate 100 %); 3 crystals"));
  const std::vector<double> numbers = column(at("r.csv"), "frame");
  EXPECT_EQ(std::pair(numbers.front(), numbers.back()), std::pair(3.0, 10.0));
  const std::vector<model::Experiment> written = io::read_expt(at("r.expt"));
  ASSERT_EQ(written.size(), 3U);
  EXPECT_NEAR(written[0].detector->panels[0].distance(), 65, 0.05);

  succeed_on_all_workers(merge + Words{at("r.h5"), "--csv", at("a.csv"), "--mtz", at("a.mtz")});
  succeed(merge + Words{at("r.expt"), at("r.refl"), "--csv", at("b.csv")});
  succeed(merge + known_cell + Words{at("r.h5"), "--csv", at("c.csv")});
  succeed(merge + known_cell + Words{at("r.csv"), "--csv", at("d.csv")});
  EXPECT_EQ(std::ranges::max(column(at("r.csv"), "crystal")), 1);
  expect_refusal(merge + Words{at("r.h5"), at("r.expt"), at("r.refl")}, {"r.refl", "same observations", "r.h5"});
  expect_refusal(merge + Words{at("r.h5"), "--no-absorption"}, {"stills", "--no-absorption"});
  const std::vector<double> merged = column(at("a.csv"), "intensity");
  EXPECT_GT(synthetic::correlation(merged, column(at("b.csv"), "intensity")), 0.99999);
  EXPECT_GT(synthetic::correlation(column(at("c.csv"), "intensity"), column(at("d.csv"), "intensity")), 1 - 1e-8);

  synthetic::Random random;
  const synthetic::Stills structure(random, {52, 52, 71}, "P422", 0, 2);
  const std::vector<double> h = column(at("a.csv"), "h"), k = column(at("a.csv"), "k"), l = column(at("a.csv"), "l");
  std::vector<double> truth;
  for (std::size_t i = 0; i < h.size(); ++i)
    truth.push_back(structure.truth({static_cast<int>(h[i]), static_cast<int>(k[i]), static_cast<int>(l[i])}));
  EXPECT_GT(synthetic::correlation(merged, truth), 0.8);

  // Three crystals do not tell their group, and a second run replaces the summary.
  for (const char* limit : {"auto", "3"})
    succeed(merge + Words{at("r.h5"), "--space-group", "auto", "--d-min", limit, "--summary", at("summary.json")});
  EXPECT_THAT(read_text(at("summary.json")), ::testing::AllOf(::testing::HasSubstr(R"("laue_group": null)"),
                                                              ::testing::HasSubstr(R"("d_min": 3.0,)")));
  expect_refusal(merge + Words{at("r.h5"), "--d-min", "fine"}, {"--d-min", "fine"});
  expect_refusal(merge + Words{at("r.h5"), "--small-molecule"}, {"--small-molecule", "auto"});

  // A reference of the higher symmetry cannot choose an indexing in a lower one, and the .expt file gives its frames
  // again.
  expect_refusal(merge + Words{at("r.h5"), "--space-group", "P4"}, {"twinned", "--reference"});
  expect_refusal(merge + Words{at("r.h5"), "--space-group", "P4", "--reference", at("a.mtz")},
                 {"a.mtz", "higher symmetry"});
  succeed(integrate + Words{"--experiment", at("r.expt"), "--d-min", "2", "--csv", at("again.csv")});
  EXPECT_EQ(column(at("again.csv"), "h"), column(at("r.csv"), "h"));
}

TEST_F(OwnFrames, GiveTheSameSpotsFromCbfGzipAndHdf5) {
  ASSERT_EQ(run_program({"gzip", frames_[0]}).status, 0);
  succeed(integrate + Words{folder_.path(), "--spots", at("cbf.csv")});
  succeed_on_all_workers(integrate + Words{write_master(), "--spots", at("hdf5.csv")});
  EXPECT_GT(column(at("cbf.csv"), "x").size(), 200U);
  EXPECT_EQ(column(at("cbf.csv"), "x"), column(at("hdf5.csv"), "x"));
  std::filesystem::remove(at("data_1.h5"));
  expect_refusal(integrate + Words{at("master.h5")}, {"master.h5", "data_1.h5", "missing"});
}

TEST_F(OwnFrames, TakeModulesAndTheirTransformationsFromNxmx) {
  const model::Panel& panel = setup.detector.panels[0];
  OutputFile output(at("modules.nxs"));
  hdf5::Writer file(output);
  const auto step = [&](const std::string& name, double value, const char* units, Vec3 vector, const char* depends_on) {
    const std::string path = "/entry/instrument/detector/" + name;
    file.write<double>(path, {&value, 1});
    file.attribute(path, "units", units);
    file.attribute(path, "depends_on", depends_on);
    file.attribute(path, "transformation_type", units == std::string("deg") ? "rotation" : "translation");
    const hsize_t three = 3;
    const hdf5::Id space(H5Screate_simple(1, &three, nullptr));
    const hdf5::Id attribute(H5Acreate_by_name(file.id(), path.c_str(), "vector", H5T_NATIVE_DOUBLE, space.get(),
                                               H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    H5Awrite(attribute.get(), H5T_NATIVE_DOUBLE, &vector);
  };
  // The modules are described a quarter turn back, which the chain undoes.
  step("distance", 6.5, "cm", {0, 0, 1}, ".");
  step("roll", 90, "deg", {0, 0, 1}, "distance");
  for (const auto& [name, row, rows] : {std::tuple<std::string, int, int>{"lower", 200, 207}, {"upper", 0, 200}}) {
    const Vec3 corner = panel.position(0, row);
    step(name + "/offset", 1, "mm", {corner.y, corner.x, 0}, "/entry/instrument/detector/roll");
    step(name + "/fast_pixel_direction", 172, "um", {0, 1, 0}, "offset");
    step(name + "/slow_pixel_direction", 172, "um", {-1, 0, 0}, "offset");
    file.write<int>("/entry/instrument/detector/" + name + "/data_origin", std::vector{row, 0});
    file.write<int>("/entry/instrument/detector/" + name + "/data_size", std::vector{rows, 487});
  }
  file.write<int>("/entry/definition", std::vector{0});
  file.write<double>("/entry/instrument/beam/incident_wavelength", std::vector{0.1});
  file.attribute("/entry/instrument/beam/incident_wavelength", "units", "nm");
  // One chunk of two frames, and a mask of the first rows: HDF5 unpacks both.
  synthetic::Image both = images()[1], mask(images()[1].size());
  both.insert(both.end(), images()[2].begin(), images()[2].end());
  std::fill_n(mask.begin(), 50 * 487, 4);
  file.write<int>("/entry/data/unrelated", std::vector{0});
  write_chunks(file, "/entry/data/data", {both}, bragg::Encoding::bitshuffle_lz4);
  write_chunks(file, "/entry/instrument/detector/pixel_mask", {mask}, bragg::Encoding::lz4);
  file.close();
  output.commit();

  succeed(integrate + known_cell +
          Words{at("modules.nxs"), "--no-refine-detector", "--expt", at("r.expt"), "--spots", at("s.csv")});
  const model::Experiment written = io::read_expt(at("r.expt")).at(0);
  const model::Panel& lower = written.detector->panels.at(0);
  EXPECT_NEAR(length(lower.position(400, 100) - panel.position(400, 300)), 0, 1e-9);
  EXPECT_NEAR(written.beam.wavelength, 1, 1e-12);
  succeed(integrate + Words{frames_[0], "--mask-rectangle", "0,0,487,50", "--spots", at("cbf.csv")});
  EXPECT_EQ(column(at("s.csv"), "x").front(), column(at("cbf.csv"), "x").front());
  EXPECT_EQ(column(at("s.csv"), "intensity").back(), column(at("cbf.csv"), "intensity").back());
}

TEST_F(OwnFrames, NeedNoMoreMemoryWhenThereAreTenTimesAsMany) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer holds on to freed memory";
#endif
  const auto peak_bytes = [&](std::size_t count) {
    Words copies;  // With its base name, so that the list gives each its crystal.
    for (std::size_t i = 0; i < count; ++i) {
      const std::filesystem::path folder = at(fmt::format("{}_{}", count, i));
      std::filesystem::create_directory(folder);
      copies.push_back(folder / "x_10.cbf");
      folder_.write(copies.back(), read_text(frames_[0]) + std::to_string(i));  // Equal files would count once.
    }
    return peak_of(integrate + copies +
                   Words{"--experiment", at("r.expt"), "-o", at("r.h5"), "--csv", at("r.csv"), "--refl", at("r.refl")});
  };
  succeed(integrate + known_cell + Words{frames_[0], "--expt", at("r.expt")});
  EXPECT_LT(peak_bytes(400), peak_bytes(40) + 5e6);  // The further frames hold 70 MB, and their reflections 15.
}

TEST_F(OwnFrames, WithoutCrystalsFailUnlessTheirSpotsAreWanted) {
  succeed(integrate + known_cell + Words{frames_[0], "--expt", at("r.expt")});
  const Words unlisted = integrate + Words{frames_[1], "--experiment", at("r.expt"), "--csv", at("r.csv")};
  const Outcome outcome = run_driver(on_cores(unlisted));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, ::testing::HasSubstr("has no crystal for any of these frames"));
  EXPECT_THAT(succeed(unlisted + Words{"--spots", at("s.csv")}), ::testing::HasSubstr("doubtful"));
}

TEST_F(OwnFrames, HaveNoSpotsWhereTheyAreMasked) {
  succeed(integrate + frames_ +
          Words{"--spots", at("s.csv"), "--mask-circle", "100,100,60", "--mask-rectangle", "300,0,487,150",
                "--mask-ring", "3,4"});
  const std::vector<double> x = column(at("s.csv"), "x"), y = column(at("s.csv"), "y");
  ASSERT_GT(x.size(), 100U);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double d = 1 / length(unit(setup.detector.panels[0].position(x[i], y[i])) - setup.beam.direction);
    EXPECT_FALSE(std::hypot(x[i] - 100, y[i] - 100) < 60 || (x[i] > 300 && y[i] < 150) || (d > 3 && d < 4))
        << x[i] << ", " << y[i];
  }
}

TEST_F(OwnFrames, AreProcessedPastDamagedOnes) {
  const std::string whole = read_text(frames_[0]);
  std::string miscoded = whole;
  miscoded[whole.size() - 50] = '\x80';
  const auto with = [&](const char* name, const char* from, const char* to) {
    return folder_.write(name, replaced(whole, from, to));
  };
  const Words damaged{
      with("x_20.cbf", "BYTE_OFFSET", "BYTE_OFF\x01"),
      with("x_21.cbf", "# Wavelength", "# Wav"),
      with("x_22.cbf", "signed 32", "sig"),
      with("x_23.cbf", "distance 0.065", "distance 1e-12"),
      with("x_24.cbf", "Wavelength 1", "Wavelength 1e-9"),
      with("x_25.cbf", "increment 0.0", "increment 9.0"),
      with("x_26.cbf", "172e-6 m x", "172e-16 m x"),
      folder_.write("x_4.cbf", whole.substr(0, 9000)),
      folder_.write("x_5.cbf", miscoded),
      folder_.write("x_6.cbf", ""),
      folder_.write("x_7.cbf",
                    replaced(whole, "X-Binary-Size:", "Content-MD5: 1B2M2Y8AsgTpgAmY7PhCfg==\r\nX-Binary-Size:"))};
  const Outcome outcome = run_driver(integrate + frames_ + damaged + Words{"--quiet", "--spots", at("s.csv")});
  EXPECT_EQ(outcome.status, 1);
  for (const std::string& words : damaged + Words{"11 of 14 frames damaged"})
    EXPECT_THAT(outcome.err, HasSubstr(words));
  const std::vector<double> numbers = column(at("s.csv"), "frame");
  EXPECT_EQ(std::set(numbers.begin(), numbers.end()), (std::set<double>{3, 10}));
  expect_refusal(integrate + Words{at("x_4.cbf")}, {"x_4.cbf", "cut short"});
}

TEST_F(OwnFrames, ResumeAfterAnySignalAndGiveTheSameFiles) {
  Words command = integrate + known_cell +
                  Words{"--d-min", "2", "--gpus", "0", "--cpus", "1", "--max-crystals", "1", "--no-refine-detector"};
  command = command + links_to(frames_, 36);
  const Words names{"r.h5", "r.csv", "s.csv", "r.expt", "r.refl"};
  command = command + Words{"-o",     at("r.h5"),   "--csv",  at("r.csv"),  "--spots",    at("s.csv"),
                            "--expt", at("r.expt"), "--refl", at("r.refl"), "--overwrite"};
  succeed(command);
  Words unbroken;
  for (const std::string& name : names) unbroken.push_back(read_text(at(name)));
  command[0] = build_path("bin/ewald-integrate");
  for (const std::string signal : {"KILL", "TERM"}) {
    folder_.write("r.csv", "older");
    const std::string script =
        R"(journal=$1; shift; "$@" & while kill -0 $! && ! find "$journal" -size +200k | grep -q .; do :; done; kill -$0 $!; wait $!)";
    ASSERT_GT(run_program(Words{"bash", "-c", script, signal, at("r.h5.resume")} + command).status, 128);
    EXPECT_EQ(read_text(at("r.csv")), "older");
    std::filesystem::resize_file(at("r.h5.resume"), std::filesystem::file_size(at("r.h5.resume")) - 7);
    EXPECT_THAT(run_program(command + Words{"--resume", "--overlap"}).err, HasSubstr("other options"));
    EXPECT_EQ(run_program(command + Words{"--resume", "--stats", "/dev/full"}).status, 1);
    EXPECT_THAT(run_program(command + Words{"--resume"}).err, HasSubstr("Resumed after"));
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path()))
      EXPECT_NE(entry.path().extension(), ".part");
    for (std::size_t i = 0; i < names.size(); ++i) EXPECT_TRUE(read_text(at(names[i])) == unbroken[i]) << names[i];
    EXPECT_FALSE(std::filesystem::exists(at("r.h5.resume")));
  }
}

TEST_F(OwnFrames, LeaveOlderOutputsIntactWhenNoMoreCanBeWritten) {
  succeed(integrate + known_cell + Words{frames_[0], "--expt", at("r.expt"), "-o", at("r.h5")});
  const Words limited{"bash", "-c", R"(trap '' XFSZ; ulimit -f 1; exec "$@")", "-"};
  const auto expect_failure = [&](const Words& command, const char* option) {
    const Outcome outcome = run_program(limited + on_cores(command) +
                                        Words{option, folder_.write("old", "older"), "--overwrite", "--quiet"});
    EXPECT_EQ(outcome.status, 1) << option << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr("old: writing")) << option;
    EXPECT_EQ(read_text(at("old")), "older");
  };
  for (const char* option : {"-o", "--csv", "--spots", "--expt", "--refl"})
    expect_failure({build_path("bin/ewald-integrate"), "--experiment", at("r.expt")}, option);
  for (const char* option : {"--mtz", "--csv"}) expect_failure({build_path("bin/ewald-merge"), at("r.h5")}, option);
}

TEST_F(OwnFrames, KeepTheirReflectionsWhenTheyHaveReadNoise) {
  succeed(integrate + known_cell + Words{frames_[0], "--expt", at("r.expt")});
  succeed(integrate + Words{"--experiment", at("r.expt"), "--radii", "3,4,8", "--csv", at("clean.csv")});
  synthetic::Random random(23);
  synthetic::Image noisy = images()[1];
  for (std::int32_t& v : noisy) v += static_cast<std::int32_t>(std::lround(std::normal_distribution(0.0, 2.0)(random)));
  folder_.write(frames_[0], synthetic::cbf_file(setup, noisy));
  EXPECT_THAT(succeed(integrate + Words{"--experiment", at("r.expt")}), HasSubstr("--trusted-range"));
  succeed(integrate +
          Words{"--experiment", at("r.expt"), "--radii", "3,4,8", "--trusted-range=-99,1e6", "--csv", at("noisy.csv")});
  EXPECT_EQ(column(at("noisy.csv"), "h"), column(at("clean.csv"), "h"));
  EXPECT_THAT(succeed(integrate + known_cell + Words{frames_[0], "--csv", at("own.csv")}),
              HasSubstr("negative pixels count"));
  EXPECT_GT(column(at("own.csv"), "h").size(), 0.8 * column(at("clean.csv"), "h").size());
}

TEST_F(OwnFrames, MayComeFromTheMiddleOfAnExperimentsRange) {
  succeed(integrate + known_cell + Words{frames_[0], "--expt", at("r.expt")});
  succeed(integrate + Words{"--experiment", at("r.expt"), "--csv", at("a.csv")});
  std::string text = replaced(read_text(at("r.expt")), "\"images\"", R"("template": "x_##.cbf", "unused")");
  text = replaced(replaced(text, "\"scan\": []", R"("scan": [{"image_range": [1, 19], "oscillation": [0, 0]}])"),
                  "\"beam\": 0", R"("beam": 0, "scan": 0)");
  succeed(integrate + Words{frames_[0], "--experiment", folder_.write("e.expt", text), "--csv", at("b.csv")});
  EXPECT_EQ(read_text(at("a.csv")), read_text(at("b.csv")));
}

TEST_F(OwnFrames, MayHaveMimeHeadersInAnyLetterCase) {
  succeed(integrate + Words{frames_[0], "--spots", at("a.csv")});
  folder_.write(frames_[0], replaced(replaced(read_text(frames_[0]), "x-CBF_BYTE", "X-CBF_BYTE"),
                                     "X-Binary-Size:", "x-binary-size:"));
  succeed(integrate + Words{frames_[0], "--spots", at("b.csv")});
  EXPECT_EQ(read_text(at("a.csv")), read_text(at("b.csv")));
}

TEST_F(OwnFrames, TakeTheirCellAndCorrectionsAsPeopleTypeThem) {
  const std::string whole = read_text(frames_[0]);
  succeed(integrate + known_cell + Words{frames_[0], "--csv", at("a.csv")});
  folder_.write(frames_[0],
                replaced(replaced(whole, "distance 0.065", "distance 0.3"), "Wavelength 1", "Wavelength 0"));
  succeed(integrate + Words{"--cell", "52", "52,", "71", "90", "90", "90", "--space-group", "P", "4", "2", "2"} +
          frames_ +
          Words{"--distance", "65", "--wavelength", "1", "--image-range", "4", "20", "--exclude-images", "11-19,5",
                "--csv", at("b.csv")});
  EXPECT_EQ(column(at("a.csv"), "h"), column(at("b.csv"), "h"));
  for (const Words& slip :
       {Words{"--distance", "0.065", "metres"}, {"--wavelength", "12400", "eV"}, {"--image-range", "9-2", "rising"}})
    expect_refusal(integrate + frames_ + Words{slip[0], slip[1]}, {slip[0], slip[2]});
}

TEST_F(OwnFrames, AreRefusedWithTheCause) {
  const std::string whole = read_text(frames_[0]);
  for (const Words& change : {Words{"x-CBF_BYTE_OFFSET", "x-CBF_NIBBLE_OFFSET", "x-CBF_NIBBLE"},
                              Words{"# Wavelength", "# Colour", "--wavelength"},
                              Words{"# Angle", "# Detector_2theta 30 deg.\r\n# Angle", "--two-theta-axis"}}) {
    expect_refusal(integrate + Words{folder_.write("bad.cbf", replaced(whole, change[0], change[1]))},
                   {"bad.cbf", change[2]});
  }
  expect_refusal(integrate + Words{at("absent.cbf")}, {"absent.cbf"});
  expect_refusal(integrate + frames_ + Words{"--mode", "gausian"}, {"did you mean 'gaussian'"});
  expect_refusal(integrate + frames_ + Words{"--radii", "6,4,10"}, {"radii"});
  expect_refusal(integrate + frames_ + Words{"--cell", "52,60,71,90,90,90", "--space-group", "P4"}, {"tetragonal"});

  const std::string other =
      io::format_expt({{.detector = std::make_shared<model::Detector>(synthetic::two_panel_setup().detector),
                        .images = {{"x_3.cbf"}}}});
  const auto with = [&](const std::string& text) {
    return integrate + frames_ + Words{"--experiment", folder_.write("e.expt", text)};
  };
  expect_refusal(with(other), {"x_3.cbf", "487 x 407", "502 x 487"});
  expect_refusal(with(replaced(other, "\"mask\": null", "\"mask\": \"pixels.mask\"")), {"e.expt", "imageset.mask"});
  expect_refusal(with(replaced(other, "\"wavelength\"", "\"colour\"")), {"e.expt", "beam[0]", "wavelength"});
  expect_refusal(with(replaced(other, "\"wavelength\"", "\"wavelenght\"")), {"e.expt", "is 'wavelenght' meant"});
  expect_refusal(with(other.substr(0, 300)), {"e.expt", "JSON"});
  expect_refusal(with(std::string(1000000, '[')), {"e.expt", "nested"});
  expect_refusal(
      with(
          R"({"experiment": [{"imageset": 0, "scan": 0}], "imageset": [{"template": "x_#.cbf"}], "scan": [{"image_range": [1, 9e8]}]})"),
      {"e.expt", "2 million images"});
}

TEST_F(BraggDrivers, ReadPanelsRelativeToTheirHierarchy) {
  const std::string text =
      R"({"experiment": [{"beam": 0, "detector": 0, "identifier": "\"NaN", "other": [NaN, -Infinity]}],
    "beam": [{"direction": [0, 0, 2], "wavelength": 1}],
    "detector": [{"panels": [{"fast_axis": [1, 0, 0], "slow_axis": [0, -1, 0], "origin": [3, 0, 0], "image_size": [9, 9],
                              "pixel_size": [0.1, 0.1], "trusted_range": [-1, 99]}],
      "hierarchy": {"fast_axis": [0, 1, 0], "slow_axis": [-1, 0, 0], "origin": [0, 0, -100],
        "children": [{"fast_axis": [0, 1, 0], "slow_axis": [-1, 0, 0], "origin": [10, 0, 0], "children": [{"panel": 0}]}]}}]})";
  const model::Experiment experiment = io::read_expt(folder_.write("h.expt", "\xEF\xBB\xBF" + text))[0];
  const model::Panel& panel = experiment.detector->panels[0];
  EXPECT_EQ(panel.origin, (Vec3{-3, 10, -100}));
  EXPECT_EQ(panel.fast, (Vec3{-1, 0, 0}));
  EXPECT_EQ(panel.trusted_min, 0);
  EXPECT_EQ(experiment.identifier, "\"NaN");
  EXPECT_EQ(experiment.beam.direction, (Vec3{0, 0, -1}));
}

}  // namespace
}  // namespace ewald::testing
