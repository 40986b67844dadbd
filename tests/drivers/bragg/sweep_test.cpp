// The drivers on rotation sweeps: the reference data, and frames of our own.
#include <fmt/core.h>

#include <cstring>
#include <map>

#include "runtime/bragg/spots/chains.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/hdf5.hpp"
#include "tests/codelets/bragg/synthetic_sweep.hpp"
#include "tests/drivers/bragg/programs.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {
namespace {

namespace synthetic = bragg::synthetic;
using ::testing::HasSubstr;

const Words integrate{"ewald-integrate"}, merge{"ewald-merge"};

std::string data(const std::string& name) { return shared_path("bragg/data/rotation/" + name); }

class RealSweeps : public BraggDrivers {
 protected:
  void SetUp() override { EWALD_SKIP_WITHOUT("bragg/data/rotation"); }

  void expect_agreement(const std::string& mode, const std::string& reference) const {
    const Outcome outcome =
        run_program({python(), "-B", shared_path("bragg/compare_rotation.py"), mode, at("r.csv"), data(reference)});
    EXPECT_EQ(outcome.status, 0) << mode << '\n' << outcome.out << outcome.err;
  }

  /// Merges the real observations after `change` has had its way with each row's rlp.
  void merge_changed(const std::function<double(const TextTable&, std::size_t)>& change,
                     const std::string& name) const {
    const TextTable table(data("unscaled.csv.gz"), {.known = {"sweep", "frame", "h", "k", "l", "z", "phi", "d", "i_prf",
                                                              "sigma_prf", "partiality", "rlp"},
                                                    .ignore_others = true});
    std::string text;
    for (const std::string& column : table.names()) text += column + (column == "rlp" ? '\n' : ',');
    for (std::size_t row = 0; row < table.rows(); ++row) {
      for (const std::string& column : table.names())
        text += column == "rlp" ? fmt::format("{}\n", table.reals(column)[row] * change(table, row))
                                : fmt::format("{},", table.reals(column)[row]);
    }
    succeed_on_all_workers(merge + cysteine_ + Words{folder_.write("changed.csv", text), "--csv", at(name)});
  }

  const Words cysteine_{"--cell", "5.48154,8.21578,12.1457,90,90,90", "--space-group", "P222"};
};

TEST_F(RealSweeps, ArePredictedAsDialsDoes) {
  for (const auto& [kind, d_min] : {std::pair<std::string, const char*>{"static", "0.6"}, {"varying", "2.5"}}) {
    succeed_on_all_workers(integrate + Words{"--experiment", data(kind + ".expt"), "--predict-only", "--d-min", d_min,
                                             "--csv", at("r.csv")});
    expect_agreement(kind, kind + ".csv.gz");
  }
}

TEST_F(RealSweeps, AreIndexedAndIntegratedAsDialsDoes) {
  for (const int sweep : {1, 2}) {
    Words command = integrate + Words{"--d-min", "0.6", "--csv", at("r.csv")};
    for (int frame = 1; frame <= 15; ++frame)
      command.push_back(data(fmt::format("l-cyst_0{}_{:05}.cbf.bz2", sweep, frame)));
    succeed_on_all_workers(command + Words{"--experiment", data(fmt::format("sweep{}.expt", sweep))});
    expect_agreement("given", fmt::format("sweep{}.csv", sweep));
    succeed_on_all_workers(command + Words{"--experiment", data(fmt::format("geometry{}.expt", sweep)), "--cell",
                                           "5.43,8.14,12.04,90,90,90", "--space-group", "P212121"});
    expect_agreement("indexed", fmt::format("sweep{}.csv", sweep));
  }
  succeed(integrate +
          Words{data("l-cyst_01_00007.cbf.bz2"), "--experiment", data("sweep1.expt"), "--csv", at("r.csv")});
  EXPECT_THAT(column(at("r.csv"), "frame"), ::testing::AllOf(::testing::Each(7), ::testing::SizeIs(::testing::Gt(9))));
}

TEST_F(RealSweeps, GiveTheChainsOfAThinWedgeDialsIndices) {
  const model::Experiment listed = io::read_expt(data("dna.expt"))[0];
  const TextTable table(data("dna_spots.csv.gz"),
                        {.known = {"x", "y", "z", "intensity", "first", "last", "h", "k", "l"}});
  const auto value = [&](const char* name, std::size_t i) { return table.reals(name)[i]; };
  std::vector<bragg::Chain> chains(table.rows());
  for (std::size_t i = 0; i < chains.size(); ++i)
    chains[i] = {value("x", i),
                 value("y", i),
                 value("z", i),
                 value("intensity", i),
                 0,
                 static_cast<int>(value("first", i)),
                 static_cast<int>(value("last", i))};
  model::Experiment experiment{listed.beam, listed.detector, listed.sweep};
  const bragg::KnownCell known{{42.2, 42.2, 39.7}, model::SpaceGroup::from_name("P422")};
  const bragg::SweepFit fit =
      bragg::index_sweep(shared_engine(), {{.known_cell = known}}, experiment, chains).value_or(bragg::SweepFit{});
  const bragg::ChainGeometry geometry(experiment.beam, *experiment.detector, experiment.sweep);
  const auto reduced = [&](Vec3 v) {
    return known.space_group.reduce({static_cast<int>(v.x), static_cast<int>(v.y), static_cast<int>(v.z)}).hkl;
  };
  int same = 0;
  for (std::size_t i = 0; i < chains.size(); ++i) {
    const Vec3 own = rounded(experiment.crystal.value_or(model::Crystal{}).axes * geometry.map(chains[i]).q);
    same += own != Vec3{} && reduced(own) == reduced({value("h", i), value("k", i), value("l", i)}) ? 1 : 0;
  }
  EXPECT_GE(same, 550);
  EXPECT_LE(fit.rms_distance, 0.8);
}

TEST_F(RealSweeps, AreScaledAsDialsDoesAlsoWhenDistorted) {
  succeed_on_all_workers(merge + cysteine_ + Words{data("unscaled.csv.gz"), "--csv", at("r.csv")});
  expect_agreement("merged", "merged.csv.gz");
  merge_changed(
      [](const TextTable& table, std::size_t row) {
        const double t = table.reals("z")[row] / 1700;
        return std::exp(0.4 * std::sin(5 * t + table.reals("sweep")[row]) -
                        0.75 * t / std::pow(table.reals("d")[row], 2));
      },
      "r.csv");
  expect_agreement("merged", "merged.csv.gz");
}

TEST_F(RealSweeps, LosePlantedOutliers) {
  using Key = std::array<double, 3>;
  const auto counts = [&](const std::string& name) {
    const TextTable table(at(name), {.known = {"h", "k", "l", "n"}, .ignore_others = true});
    std::map<Key, double> all;
    for (std::size_t i = 0; i < table.rows(); ++i)
      all[{table.reals("h")[i], table.reals("k")[i], table.reals("l")[i]}] = table.reals("n")[i];
    return all;
  };
  merge_changed([](const TextTable& /*table*/, std::size_t /*row*/) { return 1; }, "clean.csv");
  std::map<Key, double> before = counts("clean.csv"), planted;
  merge_changed(
      [&](const TextTable& table, std::size_t row) {
        const Key key{std::abs(table.reals("h")[row]), std::abs(table.reals("k")[row]),
                      std::abs(table.reals("l")[row])};
        if (row % 29 != 0 || planted.size() == 60 || before[key] < 4 || planted.contains(key) ||
            table.reals("partiality")[row] < 0.5 || table.reals("i_prf")[row] < 10 * table.reals("sigma_prf")[row])
          return 1.0;
        return planted[key] = planted.size() % 2 == 0 ? 3 : 0.1;
      },
      "planted.csv");
  std::map<Key, double> after = counts("planted.csv");
  ASSERT_EQ(planted.size(), 60U);
  EXPECT_GE(std::ranges::count_if(planted, [&](const auto& own) { return after[own.first] < before[own.first]; }), 54);
}

/// Forty frames of a degree about -y, numbered from 3.
class OwnSweep : public BraggDrivers {
 protected:
  OwnSweep() {
    for (int i = 0; i < 40; ++i) {
      const std::string angles = fmt::format("# Start_angle {} deg.\r\n# Angle_increment 1.0", (340 + i) % 360);
      frames_.push_back(
          folder_.write(fmt::format("x_{:03}.cbf", i + 3),
                        replaced(replaced(synthetic::cbf_file(setup_, images()[i]), "# Angle_increment 0.0", angles),
                                 "thickness 0.000450", "thickness 0")));
    }
  }

  const std::vector<synthetic::Image>& images() const {
    static const std::vector<synthetic::Image> made = [&] {
      synthetic::Random random(35);
      const model::Experiment truth =
          synthetic::sweep_of(random, setup_, {24, 24, 31}, "P422", {{0, -1, 0}, {}, 3, 40, 340, 1}, 0.15);
      return synthetic::expose(
          random, truth, synthetic::passages_by_search(truth, 2.2),
          [&](const bragg::SweepPassage& own) {
            return 150 * synthetic::wilson_value(group_, {own.h, own.k, own.l}) / own.rlp;
          },
          0.2);
    }();
    return made;
  }

  double correlation_with_truth(const std::string& name) const {
    const std::vector<double> h = column(at(name), "h"), k = column(at(name), "k"), l = column(at(name), "l");
    std::vector<double> truth(h.size());
    for (std::size_t i = 0; i < h.size(); ++i)
      truth[i] =
          synthetic::wilson_value(group_, {static_cast<int>(h[i]), static_cast<int>(k[i]), static_cast<int>(l[i])});
    return synthetic::correlation(column(at(name), "intensity"), truth);
  }

  /// The first batch header of u.mtz must put the reflections of r.csv on the Ewald sphere.
  void expect_oriented_batch() const {
    const std::string mtz = read_text(at("u.mtz"));
    constexpr std::size_t before_floats = 3 * 80 + 29 * 4;
    std::array<float, 156> header{};
    std::memcpy(header.data(), &mtz.at(mtz.find("MTZBATS") + before_floats), sizeof header);
    const auto vector_at = [&](int i) { return Vec3{header[i], header[i + 1], header[i + 2]}; };
    EXPECT_EQ(std::pair(header[36], header[37]), std::pair(340.0F, 341.0F));
    EXPECT_LT(length(vector_at(38) - Vec3{0, 0, 1}) + length(vector_at(83) + Vec3{1, 0, 0}), 0.01);
    const std::vector<double> h = column(at("r.csv"), "h"), k = column(at("r.csv"), "k"), l = column(at("r.csv"), "l"),
                              phi = column(at("r.csv"), "phi");
    for (std::size_t i = 0; i < h.size(); ++i) {
      const Vec3 q =
          h[i] / header[0] * vector_at(6) + k[i] / header[1] * vector_at(9) + l[i] / header[2] * vector_at(12);
      ASSERT_NEAR(length(rotation(phi[i] * degree * vector_at(38)) * q - vector_at(83) / header[86]), 1, 1e-3)
          << "row " << i;
    }
  }

  /// The BATCH records of u.mtz must list the numbers of its 40 batch headers, once.
  void expect_listed_batches() const {
    const std::string mtz = read_text(at("u.mtz"));
    const int first = std::stoi(mtz.substr(mtz.find("MTZBATS") + 83, 8));
    std::string records;
    for (int i = 0; i < 40; i += 12) {
      std::string line = "BATCH ";
      for (int j = i; j < std::min(i + 12, 40); ++j) line += fmt::format("{:6}", first + j);
      records += fmt::format("{:80}", line);
    }
    EXPECT_EQ(mtz.substr(mtz.find("BATCH ", mtz.find("NDIF ")), records.size() + 4), records + "END ");
  }

  const synthetic::Setup setup_ = synthetic::flat_setup(487, 407, 65);
  const model::SpaceGroup group_ = model::SpaceGroup::from_name("P422");
  const Words cell_{"--cell", "24,24,31,90,90,90", "--space-group", "P422"}, limit_{"--d-min", "2.2"};
  Words frames_;
};

TEST_F(OwnSweep, GoesFromHeadersToMtzThroughEveryFormat) {
  EXPECT_THAT(succeed_on_all_workers(integrate + frames_ + cell_ + limit_ +
                                     Words{"-o", at("r.h5"), "--csv", at("r.csv"), "--expt", at("r.expt"), "--partials",
                                           at("p.csv"), "--refl", at("r.refl"), "--flux"}),
              HasSubstr("about the axis 0.000,-1.000,0.000"));
  EXPECT_GT(column(at("p.csv"), "var_bkg").size(), 2 * column(at("r.csv"), "phi").size());
  succeed(merge + Words{at("r.h5"), "--csv", at("a.csv"), "--unmerged-mtz", at("u.mtz")});
  succeed(merge + cell_ + Words{at("r.csv"), "--csv", at("b.csv")});
  EXPECT_GT(correlation_with_truth("a.csv"), 0.99);
  EXPECT_EQ(column(at("a.csv"), "n"), column(at("b.csv"), "n"));
  double observations = 0;
  for (const double count : column(at("a.csv"), "n")) observations += count;
  EXPECT_THAT(read_text(at("u.mtz")), HasSubstr(fmt::format("NCOL {:8} {:12} {:8}", 12, observations, 40)));
  expect_listed_batches();
  expect_oriented_batch();
  succeed(merge + Words{at("r.expt"), at("r.refl"), "--csv", at("d.csv")});
  EXPECT_TRUE(read_text(at("d.csv")) == read_text(at("a.csv")));
  expect_refusal(merge + Words{at("r.h5"), at("r.h5")}, {"r.h5", "twice"});
  expect_refusal(merge + Words{at("r.h5"), at("r.csv")}, {"r.csv", "same observations", "r.h5"});
  expect_refusal(merge + Words{at("r.h5"), "--no-post-refine"}, {"sweeps", "--no-post-refine"});

  succeed(integrate + limit_ + Words{"--experiment", at("r.expt"), "-o", at("again.h5")});
  succeed(merge + Words{at("again.h5"), "--csv", at("c.csv")});
  EXPECT_GT(correlation_with_truth("c.csv"), 0.99);
  expect_refusal(
      merge + cell_ + Words{at("r.h5"), folder_.write("still.csv", "frame,h,k,l,intensity,sigma\n1,1,0,0,5,1\n")},
      {"sweeps", "stills"});
}

TEST_F(OwnSweep, GoesThroughDialsScaleAndBack) {
  EWALD_SKIP_UNLESS_FULL();
  const Outcome installed = run_program({source_path("scripts/install-dials")});
  if (installed.status != 0) GTEST_SKIP() << installed.err;
  succeed(integrate + frames_ + cell_ + limit_ + Words{"--expt", at("r.expt"), "--refl", at("r.refl")});
  const std::string program = installed.out.substr(0, installed.out.find('\n')) + "/bin/dials.scale";
  const Outcome scaled = run_program({"env", "-C", folder_.path(), program, "r.expt", "r.refl", "output.html=None"});
  ASSERT_EQ(scaled.status, 0) << scaled.out << scaled.err;
  succeed(merge + Words{at("scaled.expt"), at("scaled.refl"), "--csv", at("a.csv")});
  EXPECT_GT(correlation_with_truth("a.csv"), 0.99);
}

TEST_F(OwnSweep, TakesItsAxesFromNxmx) {
  OutputFile output(at("master.h5"));
  hdf5::Writer file(output);
  const auto circle = [&](const std::string& name, const std::vector<double>& angles, Vec3 vector,
                          const char* depends_on) {
    file.write<double>(name, angles);
    for (const auto& [key, value] :
         {std::pair{"units", "deg"}, {"transformation_type", "rotation"}, {"depends_on", depends_on}})
      file.attribute(name, key, value);
    const hsize_t three = 3;
    const hdf5::Id space(H5Screate_simple(1, &three, nullptr));
    H5Awrite(hdf5::Id(H5Acreate_by_name(file.id(), name.c_str(), "vector", H5T_NATIVE_DOUBLE, space.get(), H5P_DEFAULT,
                                        H5P_DEFAULT, H5P_DEFAULT))
                 .get(),
             H5T_NATIVE_DOUBLE, &vector);
  };
  std::vector<double> angles;
  synthetic::Image pixels;
  for (const synthetic::Image& image : images()) {
    angles.push_back(340.0 + angles.size());
    pixels.insert(pixels.end(), image.begin(), image.end());
  }
  // The outer circle turns the scanned one onto -y.
  circle("/phi", {33}, {0, 0.6, 0.8}, "/omega");
  circle("/omega", angles, {1, 0, 0}, "/roll");
  circle("/roll", {-90}, {0, 0, 1}, ".");
  file.write<int>("/entry/data/data", pixels, {40, 407, 487});
  file.write<int>("/entry/sample/unused", std::vector{0});
  const hdf5::Id text(H5Tcopy(H5T_C_S1)), scalar(H5Screate(H5S_SCALAR));
  H5Tset_size(text.get(), 5);
  H5Dwrite(hdf5::Id(H5Dcreate2(file.id(), "/entry/sample/depends_on", text.get(), scalar.get(), H5P_DEFAULT,
                               H5P_DEFAULT, H5P_DEFAULT))
               .get(),
           text.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, "/phi");
  for (const auto& [name, value] : {std::pair{"beam/incident_wavelength", 1.0},
                                    {"detector/x_pixel_size", 172e-6},
                                    {"detector/detector_distance", 0.065},
                                    {"detector/beam_center_x", 246.8},
                                    {"detector/beam_center_y", 201.9}}) {
    file.write<double>(std::string("/entry/instrument/") + name, {&value, 1});
  }
  file.close();
  output.commit();
  succeed(integrate + cell_ + limit_ + Words{at("master.h5"), "-o", at("r.h5"), "--csv", at("r.csv")});
  succeed(merge + Words{at("r.h5"), "--csv", at("a.csv"), "--unmerged-mtz", at("u.mtz")});
  expect_oriented_batch();
  EXPECT_GT(correlation_with_truth("a.csv"), 0.99);
}

TEST_F(OwnSweep, DoesWithoutExcludedFramesAndMayTurnBackwards) {
  frames_.erase(frames_.begin() + 20);
  EXPECT_THAT(succeed(integrate + frames_ + cell_ + limit_ +
                      Words{"--exclude-images", "23,30-31", "--oscillation", "20", "-1", "--flux", "-o", at("r.h5"),
                            "--expt", at("r.expt")}),
              HasSubstr("40 frames of -1°"));
  succeed(merge + Words{at("r.h5"), "--csv", at("a.csv")});
  EXPECT_GT(correlation_with_truth("a.csv"), 0.99);
  const model::Sweep written = io::read_expt(at("r.expt")).at(0).sweep;
  EXPECT_EQ(std::pair(written.start, written.step), std::pair(-20.0, 1.0));
  EXPECT_LT(length(written.axis - Vec3{0, -1, 0}), 0.01);
}

TEST_F(OwnSweep, CorrectsAWrongScanUnlessItsCrystalIsGiven) {
  succeed(integrate + frames_ + cell_ + limit_ + Words{"--csv", at("right.csv"), "--expt", at("r.expt")});
  EXPECT_THAT(succeed(integrate + frames_ + cell_ + limit_ +
                      Words{"--axis", "0,1,0", "--oscillation", "0.5", "--csv", at("r.csv")}),
              ::testing::AllOf(HasSubstr("axis to be 0.000,-1.000,0.000"), HasSubstr("width to be 1°, not 0.5°")));
  EXPECT_NEAR(column(at("r.csv"), "h").size(), column(at("right.csv"), "h").size(), 5);
  expect_refusal(integrate + Words{"--experiment", at("r.expt"), "--axis", "0,1,0"}, {"indexed about another axis"});
}

TEST_F(OwnSweep, ResumesInItsSecondPass) {
  Words command = integrate + frames_ + cell_ + limit_ + Words{"--gpus", "0", "--cpus", "1", "--csv", at("r.csv")};
  succeed(command);
  const std::string unbroken = read_text(at("r.csv"));
  command[0] = build_path("bin/ewald-integrate");
  // An output that cannot be written leaves the journal behind.
  std::filesystem::create_symlink("/dev/full", at("full"));
  EXPECT_EQ(run_program(command + Words{"--partials", at("full")}).status, 1);
  std::filesystem::resize_file(at("r.csv.resume"), std::filesystem::file_size(at("r.csv.resume")) * 2 / 3);
  EXPECT_THAT(run_program(command + Words{"--resume"}).err,
              ::testing::ContainsRegex("Resumed after 40 of 40 frames\nResumed after"));
  EXPECT_TRUE(read_text(at("r.csv")) == unbroken);
}

TEST_F(OwnSweep, NamesWhatIsWrong) {
  expect_refusal(integrate + frames_ + Words{"--cell", "37,37,53,90,90,90", "--space-group", "P422"},
                 {"x_003.cbf", "--axis"});
  const std::string no_angles = folder_.write("nan.csv", "frame,h,k,l,intensity,sigma,phi\n1,1,0,0,5,1,nan\n");
  expect_refusal(merge + cell_ + Words{no_angles}, {"nan.csv", "no phi is a number"});
  folder_.write(frames_[1], read_text(frames_[1]).substr(0, 5000));
  const Outcome outcome = run_driver(on_cores(integrate + frames_ + cell_ + Words{"--csv", at("r.csv")}));
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, ::testing::AllOf(HasSubstr("x_004.cbf: damaged"), HasSubstr("1 of 40 frames")));
  folder_.write(frames_[9], replaced(read_text(frames_[9]), "angle 349", "angle 340"));
  expect_refusal(integrate + frames_, {"x_012.cbf", "Start_angle"});
  frames_.erase(frames_.begin() + 1);
  expect_refusal(integrate + frames_, {"frame 4 of its sweep is missing", "--stills"});
  EXPECT_THAT(succeed(integrate + frames_ + Words{"--stills"}), HasSubstr("39 frames"));
}

}  // namespace
}  // namespace ewald::testing
