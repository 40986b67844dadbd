// CrystFEL's geometry files and streams, against the formulas of its manual.
#include <fmt/core.h>

#include <map>
#include <sstream>

#include "runtime/io/crystfel/geom_file.hpp"
#include "runtime/io/crystfel/stream_output.hpp"
#include "runtime/io/dials/expt.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/drivers/bragg/programs.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {
namespace {

namespace synthetic = bragg::synthetic;
using ::testing::HasSubstr;

class Geom : public ::testing::Test {
 protected:
  model::Experiment read(const std::string& text) const {
    return io::GeomFile(folder_.write("x.geom", text)).experiment();
  }
  const std::string text_ = read_text(source_path("tests/fuzz/inputs/geom/two_panels.geom"));
  TemporaryFolder folder_;
};

TEST_F(Geom, PlacesPanelsInDialssFrame) {
  const model::Experiment still = read(text_);
  EXPECT_NEAR(still.beam.wavelength, 0.999873, 1e-6);
  const model::Panel &left = still.detector->panels.at(0), &right = still.detector->panels.at(1);
  EXPECT_LT(length(left.origin - Vec3{-2.15, 1.72, -70.5}), 1e-5);
  EXPECT_LT(length(left.fast - Vec3{1, 0, 0}) + length(left.slow - Vec3{0, -1, 0}), 1e-12);
  EXPECT_LT(length(right.position(10, 5) - Vec3{14 * 0.172, 11.5 * 0.172, -72.5}), 1e-5);
  EXPECT_EQ(std::tuple(right.image_x, right.image_y, right.width, right.height), std::tuple(10, 0, 20, 20));
  EXPECT_EQ(std::tuple(right.gain, right.trusted_min, right.trusted_max), std::tuple(2, 0, 65534));
}

TEST_F(Geom, MasksBadRegionsAndEdges) {
  const model::Experiment still = read(text_);
  for (const model::Panel& panel : still.detector->panels) {
    for (int i = 0; i < panel.width * panel.height; ++i) {
      const int x = i % panel.width, y = i / panel.width;
      const Vec3 at = panel.position(x + 0.5, y + 0.5) / 0.172;
      const bool is_in_stop = -at.x > -14 && -at.x < 5 && at.y > -2 && at.y < 2.2;
      const bool is_listed = panel.name == "right" && (x % 19 == 0 || y % 19 == 0 || (y == 3 && x >= 2 && x <= 5));
      const auto holds = [&](const model::Rectangle& r) { return x >= r.x0 && x < r.x1 && y >= r.y0 && y < r.y1; };
      ASSERT_EQ(std::ranges::any_of(panel.mask, holds), is_in_stop || is_listed) << panel.name << ' ' << x << ' ' << y;
    }
  }
}

TEST_F(Geom, TakesOtherUnitsAndLineEnds) {
  std::string other = replaced(replaced(text_, "70.5 mm", "0.0705"), "photon_energy = 12.4 keV", "wavelength=1e-10 m");
  other = "\xEF\xBB\xBF" + replaced(other, "adu_per_photon = 2\n", "adu_per_eV\t= 0.001\r\n");
  const model::Experiment still = read(other);
  EXPECT_NEAR(still.beam.wavelength, 1, 1e-12);
  EXPECT_NEAR(still.detector->panels[0].distance(), 70.5, 1e-9);
  EXPECT_NEAR(still.detector->panels[0].gain, 12.39842, 1e-5);
}

TEST_F(Geom, NamesTheLineOfWhatItCannotHonour) {
  for (const auto& [from, to, words] : std::vector<std::array<std::string, 3>>{
           {"70.5 mm", "/LCLS/encoder", "x.geom: line 4: clen = /LCLS/encoder: Ewald does not look it up"},
           {"70.5 mm", "70.5", "line 4: clen = 70.5: with coffset that is 70.5 m"},
           {"70.5 mm", "70,5 mm", "with a decimal point"},
           {"12.4 keV", "12.4", "line 2: photon_energy = 12.4: that is 999.873 Å"},
           {"12.4 keV", "/entry/energy", "no header gives one"},
           {"5813.95", "0.172", "pixels per metre"},
           {"bandwidth", "saturation_map", "line 3: saturation_map"},
           {"left/corner_x", "left/cornerx", "did you mean 'corner_x'"},
           {"left/corner_x", "; ", "line 19: left has no corner_x"},
           {"right/coffset = 0.002", "right/dim0 = 1", "line 32: right/dim0 = 1: Ewald reads all panels from one two"},
           {"right/coffset = 0.002", "right/data = /other", "line 32: right/data"},
           {"pixel_mask", "bad", "--mask"},
           {"0x00", "0x01", "only 0"},
           {"65535", "17", "line 12: flag_equal"},
           {"right/min_fs = 10", "right/min_fs = 9", "line 26: the panels right and left"},
           {"left/fs = -x", "left/fs = -y", "parallel"},
           {"left/fs = -x", "left/fs = -1", "expected a direction"},
           {"panel = right", "panel = middle", "no such panel"},
           {"; Two", "Two", "line 1: expected key = value"},
           {"; Two", std::string(5 << 20, ';'), "x.geom"}}) {
    const std::string text = replaced(text_, from, to);
    EXPECT_THAT([&] { read(text); }, ::testing::ThrowsMessage<InputError>(HasSubstr(words)));
  }
}

/// As much of a stream as places its spots.
struct StreamFile {
  struct Row {
    Vec3 q;  // 1/nm
    double intensity, fs, ss;
    std::string panel;
  };

  explicit StreamFile(const std::string& text) {
    std::istringstream lines(text);
    for (std::string line, part; std::getline(lines, line);) {
      std::istringstream words(line);
      if (line.starts_with("Peaks from") || line.starts_with("Reflections") || line.starts_with("End of")) part = line;
      if (const std::size_t equals = line.find(" = "); equals != std::string::npos)
        values[line.substr(0, equals)] = line.substr(equals + 3);
      Row row;
      Vec3 hkl;
      double unused = 0;
      if (part.starts_with("Peaks") && words >> row.fs >> row.ss >> row.q.x >> row.intensity >> row.panel)
        peaks.push_back(row);
      if (part.starts_with("Reflections") && words >> hkl.x >> hkl.y >> hkl.z >> row.intensity >> unused >> unused >>
                                                 unused >> row.fs >> row.ss >> row.panel) {
        row.q = hkl.x * vector("astar") + hkl.y * vector("bstar") + hkl.z * vector("cstar");
        reflections.push_back(row);
      }
    }
  }

  double number(const std::string& key) const { return std::stod(values.at(key)); }
  Vec3 vector(const std::string& key) const {
    std::string text = values.at(key);
    std::erase_if(text, [](char c) { return c >= 'x' && c <= 'z'; });
    Vec3 v;
    std::istringstream(text) >> v.x >> v.y >> v.z;
    return v;
  }
  double wave_number() const { return number("photon_energy_eV") / 1239.841984; }

  /// In pixels from the sample.
  Vec3 position(const Row& row) const {
    const std::string p = row.panel + '/';
    return Vec3{number(p + "corner_x"), number(p + "corner_y"),
                (number("clen") + number(p + "coffset")) * number("res")} +
           (row.fs - number(p + "min_fs")) * vector(p + "fs") + (row.ss - number(p + "min_ss")) * vector(p + "ss");
  }

  /// The largest distance, in pixels, of a reflection from the ray of its indices once they are turned onto the sphere.
  double worst_miss() const {
    double worst = 0;
    for (const Row& row : reflections) {
      const double two_theta = 2 * std::asin(length(row.q) / (2 * wave_number()));
      const Vec3 ray = std::sin(two_theta) * unit({row.q.x, row.q.y, 0}) + Vec3{0, 0, std::cos(two_theta)};
      EXPECT_NEAR(length(row.q + Vec3{0, 0, wave_number()}), wave_number(), 0.05);
      worst = std::max(worst, length(position(row) - length(position(row)) * ray));
    }
    return worst;
  }

  std::map<std::string, std::string> values;  // The last of each key.
  std::vector<Row> peaks, reflections;
};

class CrystfelStream : public BraggDrivers {
 protected:
  /// A frame that could not be read, and one on two tilted panels in an oblique beam.
  std::string write(const model::UnitCell& cell, const std::string& group) {
    synthetic::Setup setup = synthetic::two_panel_setup();
    setup.beam.direction = unit({0.02, -0.01, -1});
    for (model::Panel& panel : setup.detector.panels) panel.parallax = false;
    synthetic::Random random(3);
    const model::Crystal crystal = synthetic::random_crystal(random, cell, group);
    const std::vector<bragg::Reflection> predicted = bragg::reference::predict(setup, crystal, 2.5);
    result_.beam = setup.beam;
    result_.detector = std::make_shared<const model::Detector>(setup.detector);
    result_.crystals = {{crystal}};
    result_.reflections = shared_engine().array<bragg::Reflection>(predicted.size());
    result_.measurements = shared_engine().array<bragg::Measurement>(predicted.size());
    result_.spots = shared_engine().array<bragg::Spot>(predicted.size());
    for (std::size_t i = 0; i < predicted.size(); ++i) {
      result_.reflections[i] = predicted[i];
      result_.measurements[i] = {};
      result_.measurements[i].i_sum = i == 0 ? NAN : 5;
      result_.measurements[i].i_prf = i < 2 ? NAN : 7;
      result_.spots[i] = {predicted[i].x, predicted[i].y, 9, 3, predicted[i].panel};
    }
    bragg::FrameResult damaged;
    damaged.damage = "short";
    OutputFile file(at("x.stream"), FileKind::crystfel_stream);
    const auto output = io::open_crystfel_stream(shared_engine(), file, {});
    output->add({1, {"master.h5", 0}}, damaged);
    output->add({2, {"master.h5", 1}}, result_);
    output->close();
    file.commit();
    return read_text(at("x.stream"));
  }

  std::string geometry_of(const std::string& stream) const {
    const std::size_t start = stream.find("wavelength =");
    return folder_.write("x.geom", stream.substr(start, stream.find("----- End geometry") - start));
  }

  bragg::FrameResult result_;
};

TEST_F(CrystfelStream, AxesAndGeometryPredictItsReflections) {
  const std::string text = write({40, 50, 60, 90, 105, 90}, "C2");
  const StreamFile stream(text);
  ASSERT_EQ(stream.reflections.size(), result_.reflections.size() - 1);
  EXPECT_EQ(std::pair(stream.reflections[0].intensity, stream.reflections[1].intensity), std::pair(5.0, 7.0));
  EXPECT_LT(stream.worst_miss(), 0.02);  // Positions have two decimals.
  EXPECT_GT(determinant(from_rows(stream.vector("astar"), stream.vector("bstar"), stream.vector("cstar"))), 0);
  ASSERT_EQ(stream.peaks.size(), result_.spots.size());
  for (std::size_t i = 0; i < stream.peaks.size(); ++i) {
    EXPECT_NEAR(stream.peaks[i].q.x, 10 / result_.reflections[i].d, 0.006);
    EXPECT_NEAR(stream.wave_number() * length(unit(stream.position(stream.peaks[i])) - Vec3{0, 0, 1}),
                stream.peaks[i].q.x, 0.006);
  }
  EXPECT_THAT(text, HasSubstr("End unit cell -----\n----- Begin chunk -----\nImage filename: master.h5\nEvent: //1\n"));
  EXPECT_THAT(text, HasSubstr("Cell parameters 4.00000 5.00000 6.00000 nm, 90.00000 105.00000 90.00000 deg\n"));
}

TEST_F(CrystfelStream, NamesLatticesAsCrystfelDoes) {
  for (const auto& [cell, group, lines] : std::vector<std::tuple<model::UnitCell, std::string, std::string>>{
           {{20, 25, 30, 90, 105, 90}, "C2", "monoclinic\ncentering = C\nunique_axis = b\n"},
           {{20, 25, 30}, "I222", "orthorhombic\ncentering = I\nunique_axis = *\n"},
           {{20, 20, 30}, "P43212", "tetragonal\ncentering = P\nunique_axis = c\n"},
           {{20, 20, 30, 90, 90, 120}, "P3121", "hexagonal\ncentering = P\nunique_axis = c\n"},
           {{20, 20, 30, 90, 90, 120}, "R3", "hexagonal\ncentering = H\nunique_axis = c\n"},
           {{20, 20, 20, 70, 70, 70}, "R3", "rhombohedral\ncentering = R\nunique_axis = *\n"}})
    EXPECT_THAT(write(cell, group), HasSubstr("lattice_type = " + lines));
}

TEST_F(CrystfelStream, ItsGeometryIndexesTheFramesAgain) {
  synthetic::Random random(21);
  const synthetic::Setup setup = synthetic::flat_setup(487, 407, 65);
  const model::Crystal crystal = synthetic::random_crystal(random, {52, 52, 71}, "P422", {1200, 0.1});
  const std::vector<bragg::Reflection> predicted = bragg::reference::predict(setup, crystal, 2);
  const synthetic::Image image =
      synthetic::render(random, setup, predicted, synthetic::wilson_intensities(random, predicted, 2000), 2, 0.7);
  const Words integrate{"ewald-integrate", "--cell", "52,52,71,90,90,90",
                        "--space-group",   "P422",   "--no-refine-detector"};
  const std::string frame = folder_.write("x_1.cbf", synthetic::cbf_file(setup, image));
  succeed(integrate + Words{frame, "--stream-file", at("x.stream"), "--csv", at("r.csv"), "--spots", at("s.csv")});
  const std::string text = read_text(at("x.stream"));
  const StreamFile stream(text);
  EXPECT_THAT(text, HasSubstr("c = 71.000 A\n"));
  EXPECT_EQ(stream.reflections.size(), column(at("r.csv"), "h").size());
  EXPECT_EQ(stream.peaks.size(), column(at("s.csv"), "x").size());
  EXPECT_NEAR(stream.reflections.at(0).intensity, column(at("r.csv"), "i_prf")[0], 0.006);
  EXPECT_LT(stream.worst_miss(), 0.1);  // What one depth leaves of the parallax, which reaches 0.5 pixels.

  // This header cannot place the detector, and the geometry leaves the wavelength to it.
  const std::string lost = folder_.write("y_1.cbf", replaced(read_text(frame), "# Detector_distance", "# Unknown"));
  const std::string geom = geometry_of(replaced(text, "wavelength = ", "wavelength = /entry/wavelength ; "));
  succeed(integrate + Words{lost, "--experiment", geom, "--expt", at("y.expt")});
  const model::Experiment found = io::read_expt(at("y.expt")).at(0);
  EXPECT_LT(synthetic::misfit(found.crystal->axes, crystal.axes), 0.1);
  EXPECT_EQ(std::pair(found.beam.wavelength, found.detector->panels[0].thickness), std::pair(1.0, 0.45));
  EXPECT_LT(length(found.detector->panels[0].origin - setup.detector.panels[0].origin), 0.2);

  geometry_of(replaced(text, "max_ss = 406", "max_ss = 400"));
  expect_refusal(integrate + Words{frame, "--experiment", geom}, {"x.geom has 487 x 401"});
  expect_refusal(integrate + Words{frame, "--oscillation", "0.1", "--stream-file", at("y.stream")}, {"is for stills"});
}

}  // namespace
}  // namespace ewald::testing
