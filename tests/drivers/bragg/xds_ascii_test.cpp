// XDS_ASCII files, read with the formulas of XDS's manual.
#include "runtime/io/reflections/xds_ascii.hpp"

#include <iterator>
#include <sstream>

#include "codelets/core/error.hpp"
#include "tests/drivers/bragg/programs.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {
namespace {

using ::testing::HasSubstr;

struct XdsFile {
  enum Item { h, k, l, iobs, sigma, xd, yd, zd, rlp, peak, corr, psi, iset };

  explicit XdsFile(std::string content) : text(std::move(content)) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      std::istringstream words(line);
      if (!line.starts_with('!'))
        rows.emplace_back(std::istream_iterator<double>(words), std::istream_iterator<double>());
    }
  }

  /// Up to three numbers, from the n-th line that has the keyword.
  Vec3 values(const std::string& keyword, int n = 1) const {
    std::size_t at = 0;
    for (int i = 0; i < n; ++i) at = text.find(keyword + '=', at + 1);
    Vec3 v;
    std::istringstream(text.substr(at + keyword.size() + 1, 60)) >> v.x >> v.y >> v.z;
    return v;
  }

  /// Each row must lie on the Ewald sphere at its ZD, and its ray must meet the detector at XD and YD.
  void expect_consistency(double pixels, double sphere) const {
    ASSERT_FALSE(rows.empty());
    for (const std::vector<double>& row : rows) {
      const auto of = [&](const char* keyword) {
        return values(keyword, row.size() > iset ? static_cast<int>(row[iset]) : 1);
      };
      const Mat3 axes = from_rows(of("A-AXIS"), of("B-AXIS"), of("C-AXIS"));
      const double phi = of("STARTING_ANGLE").x + of("OSCILLATION_RANGE").x * (row[zd] - of("STARTING_FRAME").x + 1);
      const Vec3 s1 = of("INCIDENT_BEAM_DIRECTION") +
                      rotation(phi * degree * of("ROTATION_AXIS")) * (inverse(axes) * Vec3{row[h], row[k], row[l]});
      ASSERT_GT(of("OSCILLATION_RANGE").x, 0);
      ASSERT_NEAR(length(s1) * of("X-RAY_WAVELENGTH").x, 1, sphere);
      const Vec3 x = of("DETECTOR_X-AXIS"), y = of("DETECTOR_Y-AXIS");
      const double path = of("DETECTOR_DISTANCE").x / dot(s1, cross(x, y));
      ASSERT_NEAR(of("ORGX").x + path * dot(s1, x) / of("QX").x, row[xd], pixels);
      ASSERT_NEAR(of("ORGY").x + path * dot(s1, y) / of("QY").x, row[yd], pixels);
    }
  }

  std::string text;
  std::vector<std::vector<double>> rows;
};

/// Sweeps whose observations are given as they come from merging. The intensity of row i is 100 + i.
class XdsAscii : public ::testing::Test {
 protected:
  struct Row {
    model::Miller hkl;
    double x, y, z;
  };

  void add(const model::Experiment& experiment, const std::vector<Row>& rows, const Mat3& reindexing = {}) {
    experiments_.push_back(experiment);
    for (const Row& row : rows) {
      const auto number = static_cast<std::uint32_t>(rows_.size());
      set_.table.crystals.push_back({static_cast<std::int64_t>(std::ceil(row.z)), 1, false, &row == rows.data(),
                                     static_cast<std::uint32_t>(experiments_.size() - 1)});
      const Vec3 hkl = model::to_vector(row.hkl) * reindexing;
      set_.result.observations.push_back(
          {{static_cast<std::int16_t>(hkl.x), static_cast<std::int16_t>(hkl.y), static_cast<std::int16_t>(hkl.z)},
           number,
           100.F + static_cast<float>(number),
           3,
           0.8F,
           static_cast<float>(experiment.sweep.angle_at(row.z)),
           number});
      set_.result.reindexings.push_back(reindexing);
      rows_.push_back(row);
    }
  }

  XdsFile write(const model::UnitCell& cell, const std::string& group) {
    set_.table.x = shared_engine().array<double>(rows_.size());
    set_.table.y = shared_engine().array<double>(rows_.size());
    set_.table.phi = shared_engine().array<float>(are_stills_ ? 0 : rows_.size());
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      set_.table.x[i] = rows_[i].x;
      set_.table.y[i] = rows_[i].y;
    }
    bragg::MergeSettings settings;
    settings.cell = cell;
    settings.space_group = model::SpaceGroup::from_name(group, cell);
    settings.lists_observations = true;
    std::ostringstream out;
    io::write_xds_ascii(out, {&set_, 1}, experiments_, settings);
    return XdsFile(out.str());
  }

  /// On a tilted detector and a goniometer with another circle. Bisection finds each passage.
  void add_sweep(const model::UnitCell& cell, const std::string& name, double step, const Mat3& reindexing = {}) {
    const Mat3 tilt = rotation({0.1, -0.2, 0.05});
    const model::Panel panel{
        "Panel", tilt * Vec3{-40, 45, -90}, tilt * Vec3{1, 0, 0}, tilt * Vec3{0, -1, 0}, 0.1, 0.15, 800, 600};
    const model::SpaceGroup group = model::SpaceGroup::from_name(name, cell);
    const model::Experiment experiment{{unit({0.01, 0.02, -1}), 1.1},
                                       std::make_shared<const model::Detector>(model::Detector{{panel}}),
                                       {unit({1, 0.1, 0}), rotation({0.3, 0.2, -0.4}), 11, 60, 340, step},
                                       model::Crystal{cell.axes() * rotation({1, 2, 0.5}), group, {}}};
    const model::Sweep& sweep = experiment.sweep;
    std::vector<Row> rows;
    for (int i = 0; i < 9 * 9 * 9; ++i) {
      const model::Miller hkl{i / 81 - 4, i / 9 % 9 - 4, i % 9 - 4};
      const Vec3 q = sweep.mount * experiment.crystal->reciprocal() * model::to_vector(hkl);
      const auto ray = [&](double z) {
        return experiment.beam.s0() + rotation(sweep.angle_at(z) * degree * sweep.axis) * q;
      };
      const auto is_inside = [&](double z) { return length(ray(z)) < 1 / experiment.beam.wavelength; };
      double from = 10, to = 70;
      if (group.is_absent(hkl) || is_inside(from) == is_inside(to)) continue;
      while (to - from > 1e-6) (is_inside((from + to) / 2) == is_inside(from) ? from : to) = (from + to) / 2;
      const Vec3 on_plane = inverse(from_columns(panel.fast, panel.slow, panel.origin)) * ray(from);
      rows.push_back(
          {hkl, on_plane.x / on_plane.z / panel.pixel_fast, on_plane.y / on_plane.z / panel.pixel_slow, from});
    }
    add(experiment, rows, reindexing);
  }

  io::MergedSet set_;
  std::vector<model::Experiment> experiments_;
  std::vector<Row> rows_;
  bool are_stills_ = false;
};

// ZD has two decimals, which is 0.0025° here.
constexpr double pixel_tolerance = 0.05, sphere_tolerance = 5e-5;

TEST_F(XdsAscii, HeaderPredictsEveryRowInTheStandardSetting) {
  struct Case {
    model::UnitCell cell;
    std::string group, standard;
    double step;
  };
  for (const Case& own : {Case{{20, 25, 30}, "P212121", "P212121", 0.5},
                          {{20, 25, 30}, "P22121", "P21212", -0.5},
                          {{20, 25, 30, 90, 100, 90}, "I121", "C121", 0.5},
                          {{20, 20, 20, 75, 75, 75}, "R32", "H32", 0.5}}) {
    SCOPED_TRACE(own.group);
    set_ = {};
    rows_.clear();
    add_sweep(own.cell, own.group, own.step);
    const XdsFile file = write(own.cell, own.group);
    file.expect_consistency(pixel_tolerance, sphere_tolerance);
    const model::SpaceGroup standard = model::SpaceGroup::from_name(own.standard);
    EXPECT_EQ(file.values("SPACE_GROUP_NUMBER").x, standard.number());
    const model::UnitCell cell =
        model::UnitCell::of_axes(from_rows(file.values("A-AXIS"), file.values("B-AXIS"), file.values("C-AXIS")));
    EXPECT_NO_THROW(standard.require_compatible(cell));
    EXPECT_LT(length(file.values("UNIT_CELL_CONSTANTS") - Vec3{cell.a, cell.b, cell.c}), 2e-3);
    if (own.group == "P22121") {
      EXPECT_NEAR(cell.c, 20, 1e-3);
    }
    ASSERT_EQ(file.rows.size(), rows_.size());
    for (const std::vector<double>& row : file.rows) {
      EXPECT_FALSE(standard.is_absent({static_cast<int>(row[0]), static_cast<int>(row[1]), static_cast<int>(row[2])}));
      EXPECT_NEAR(row[XdsFile::zd], rows_.at(static_cast<std::size_t>(row[XdsFile::iobs]) - 100).z, 0.006);
      EXPECT_EQ(std::pair(row[XdsFile::sigma], row[XdsFile::peak]), std::pair(3.0, 80.0));
    }
  }
}

TEST_F(XdsAscii, SeveralSweepsAreSetsWithTheirOwnIndexing) {
  add_sweep({20, 20, 30}, "P4", 0.5);
  add_sweep({20, 20, 30}, "P4", -0.5, from_rows({0, 1, 0}, {1, 0, 0}, {0, 0, -1}));
  const XdsFile file = write({20, 20, 30}, "P4");
  EXPECT_THAT(file.text, HasSubstr("!ITEM_ISET=13\n"));
  EXPECT_TRUE(std::ranges::any_of(file.rows, [](const auto& row) { return row.at(XdsFile::iset) == 2; }));
  file.expect_consistency(pixel_tolerance, sphere_tolerance);
}

/// The geometry, the frames and the angles are those of a thaumatin file that XDS wrote.
TEST_F(XdsAscii, PsiAndOrderAreThoseOfXds) {
  const Mat3 to_dials = from_rows({1, 0, 0}, {0, -1, 0}, {0, 0, -1});
  const Mat3 axes = from_rows({41.594, 10.018, 39.112}, {-13.760, 56.310, 0.209}, {-98.311, -24.435, 110.810});
  add({{to_dials * unit({0.001783, 0.003139, 1.024269}), 0.9763},
       nullptr,
       {to_dials * Vec3{0.999999, -0.001347, -0.000967}, {}, 1, 1800, 0, 0.1},
       model::Crystal{axes * to_dials, {}, {}}},
      {{{0, 0, 9}, 0, 0, 795.0}, {{0, 0, -4}, 0, 0, 762.9}, {{0, 0, 3}, 0, 0, 780.2}});
  const XdsFile file = write({57.967, 57.967, 150.137}, "P422");
  for (std::size_t i = 0; const double psi : {-27.01, 25.88, -27.98})
    EXPECT_NEAR(file.rows.at(i++)[XdsFile::psi], psi, 0.011);
}

TEST_F(XdsAscii, RefusesStillsAndSweepsWithoutGeometry) {
  add_sweep({20, 25, 30}, "P1", 0.5);
  const auto refused = [](const char* words) { return ::testing::ThrowsMessage<InputError>(HasSubstr(words)); };
  experiments_[0].crystal.reset();
  EXPECT_THAT([&] { write({20, 25, 30}, "P1"); }, refused("needs each sweep's crystal"));
  are_stills_ = true;
  EXPECT_THAT([&] { write({20, 25, 30}, "P1"); }, refused("of stills"));
}

using XdsAsciiOfMerge = BraggDrivers;

TEST_F(XdsAsciiOfMerge, RefusesStillsByName) {
  const std::string table = folder_.write("stills.csv", "frame,h,k,l,intensity,sigma\n1,1,2,3,10,1\n");
  expect_refusal({"ewald-merge", table, "--xds-ascii", at("XDS_ASCII.HKL")},
                 {"stills.csv holds stills", "--xds-ascii"});
}

TEST_F(XdsAsciiOfMerge, DescribesARealSweep) {
  EWALD_SKIP_WITHOUT("bragg/data/rotation");
  const std::filesystem::path data = shared_path("bragg/data/rotation");
  Words frames;
  for (int i = 101; i <= 115; ++i)
    frames.push_back(data / ("l-cyst_01_000" + std::to_string(i).substr(1) + ".cbf.bz2"));
  succeed(Words{"ewald-integrate", "--experiment", data / "sweep1.expt", "--d-min", "0.6", "-o", at("o.h5")} + frames);
  for (int run = 0; run < 2; ++run)  // The second replaces the file.
    succeed({"ewald-merge", at("o.h5"), "--no-scale", "--xds-ascii", at("XDS_ASCII.HKL")});
  // XD and YD include the parallax of 0.32 mm of silicon, and the header has the crystal without its drift.
  XdsFile(read_text(at("XDS_ASCII.HKL"))).expect_consistency(1, 1e-3);
}

}  // namespace
}  // namespace ewald::testing
