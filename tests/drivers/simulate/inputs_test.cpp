// Structure factors from MTZ and mmCIF, and geometry from DIALS.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>

#include "runtime/io/compressed_file.hpp"
#include "tests/drivers/simulate/cases.hpp"

namespace ewald::simulate {
namespace {

using diffraction::agree;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr double alike = 1e-11;  // Two runs may fall to a core and to a GPU.

/// The half of reciprocal space with l > 0, and of that the half with k ≥ 0 that P 1 21 1 leaves distinct.
template <class F>
std::string each_row(const F& line) {
  std::string text;
  for (int i = 0; i < 17 * 9 * 8; ++i) {
    const int h = i % 17 - 8;
    const int k = i / 17 % 9;
    const int l = i / 17 / 9 + 1;
    text += line(h, k, l, 20.0F + static_cast<float>(i * 37 % 101),
                 static_cast<float>(k == 0 ? 180 * (i % 2) : i * 53 % 360));
  }
  return text;
}

/// Columns FP, PHIC, IMEAN, F(+) and F(-). Reflections with h = 3 have no FP.
std::string monoclinic_mtz() {
  const std::string data = each_row([](float h, float k, float l, float f, float phase) {
    const std::array<float, 8> row{h, k, l, h == 3 ? NAN : f, phase, f * f, f, k == 0 ? f : f + 9};
    return std::string(reinterpret_cast<const char*>(row.data()), sizeof(row));
  });
  std::string bytes = std::string("MTZ ....DA") + std::string(70, '\0') + data;
  const auto header_word = static_cast<std::int32_t>(bytes.size() / 4 + 1);
  std::memcpy(bytes.data() + 4, &header_word, 4);
  const auto record = [&](const std::string& text) { bytes += fmt::format("{:80}", text); };
  record("VERS MTZ:V1.1");
  record(fmt::format("NCOL 8 {} 0", data.size() / 32));
  record("CELL 24 27 30 90 100 90");
  record("SYMINF 2 2 P 4 'P 1 21 1' PG2");
  for (const char* column : {"H H", "K H", "L H", "FP F", "PHIC P", "IMEAN J", "F(+) G", "F(-) G"}) {
    record(fmt::format("COLUMN {} 0 0 0", column));
  }
  record("END");
  record("MTZENDOFHEADERS");
  return bytes;
}

std::string monoclinic_cif() {
  return "data_test\n_cell.length_a 24\n_cell.length_b 27\n_cell.length_c 30\n_cell.angle_alpha 90\n"
         "_cell.angle_beta 100\n_cell.angle_gamma 90\n_symmetry.space_group_name_H-M 'P 1 21 1'\n"
         "loop_\n_refln.index_h\n_refln.index_k\n_refln.index_l\n_refln.F_meas_au\n_refln.phase_calc\n" +
         each_row([](int h, int k, int l, float f, float phase) {
           return fmt::format("{} {} {} {} {}\n", h, k, l, h == 3 ? "?" : fmt::format("{}", f), phase);
         });
}

/// A detector all around the beam, so that every octant of indices is seen.
Changes with_table(const std::string& name, const std::string& content, Changes changes = {}) {
  changes.insert({{"structure_factors.file", "'" + name + "'"},
                  {"@" + name, content},
                  {"crystal.unit_cell", name.ends_with(".txt") ? "[24, 27, 30, 90, 100, 90]" : ""},
                  {"crystal.ncells", "4"},
                  {"detector.pixel_size_mm", "1.3"},
                  {"detector.panel_size_px", "[30, 30]"},
                  {"panel.origin_mm", "[-19, 19, -60]"}});
  return changes;
}

TEST(SimulateReads, AmplitudesSymmetryAndCellFromMtzAndMmcif) {
  const std::string text = "h k l F\n" + each_row([](int h, int k, int l, float f, float /*phase*/) {
                             return h == 3 ? "" : fmt::format("{} {} {} {}\n", h, k, l, f);
                           });
  const auto expected = compute(
      with_table("r.txt", text, {{"structure_factors.point_group", "'121'"}, {"structure_factors.friedel", "true"}}));
  EXPECT_TRUE(agree(compute(with_table("r.mtz", monoclinic_mtz())), expected, alike));
  EXPECT_TRUE(agree(compute(with_table("r-sf.cif", monoclinic_cif())), expected, alike));
  EXPECT_FALSE(agree(compute(with_table("r.mtz", monoclinic_mtz(), {{"structure_factors.columns", "'imean'"}})),
                     expected, 0.01));
}

TEST(SimulateReads, AnomalousPairsAsSeparateRows) {
  const std::string text = "h k l F\n" + each_row([](int h, int k, int l, float f, float /*phase*/) {
                             const std::string plus = fmt::format("{} {} {} {}\n", h, k, l, f);
                             return k == 0 ? plus : plus + fmt::format("{} {} {} {}\n", -h, -k, -l, f + 9);
                           });
  EXPECT_TRUE(agree(compute(with_table("r.mtz", monoclinic_mtz(), {{"structure_factors.columns", "['F(+)', 'F(-)']"}})),
                    compute(with_table("r.txt", text, {{"structure_factors.point_group", "'121'"}})), alike));
}

TEST(SimulateReads, PhasesExpandedThroughScrewAxes) {
  // The screw axis along b turns (h, k, l) into (−h, k, −l) and adds 180° k to the phase.
  const std::string text =
      "h k l F phase_deg\n" + each_row([](int h, int k, int l, float f, float phase) {
        const auto pair = [&](int sign) {
          return fmt::format("{} {} {} {} {}\n{} {} {} {} {}\n", sign * h, sign * k, sign * l, f, sign * phase,
                             -sign * h, sign * k, -sign * l, f, sign * (phase + 180 * k));
        };
        return h == 3 ? "" : k == 0 ? pair(1) : pair(1) + pair(-1);
      });
  const auto heavy = [](Changes changes) {
    changes.insert({{"beam.wavelength_A", ""},
                    {"beam.spectrum", "'s.txt'"},
                    {"@s.txt", "wavelength_A fp fdp\n1.2 -8 14\n"},
                    {"structure_factors.heavy_atoms", "'a.txt'"},
                    {"@a.txt", "x y z B_A2 occupancy\n0.1 0.2 0.33 9 1\n"}});
    return changes;
  };
  const auto expected = compute(with_table("r.txt", text, heavy({})));
  EXPECT_TRUE(
      agree(compute(with_table("r.mtz", monoclinic_mtz(), heavy({{"structure_factors.phase_column", "'PHIC'"}}))),
            expected, alike));
  EXPECT_TRUE(
      agree(compute(with_table("r.cif", monoclinic_cif(), heavy({{"structure_factors.phase_column", "'phase_calc'"}}))),
            expected, alike));
}

TEST(SimulateReads, NoDamagedOrMisdescribedReflectionFile) {
  const auto expect_refusal = [](const Changes& changes, const std::string& words) {
    EXPECT_THAT([&] { compute(changes); }, ThrowsMessage<InputError>(HasSubstr(words)));
  };
  const std::string mtz = monoclinic_mtz();
  expect_refusal(with_table("r.mtz", mtz, {{"structure_factors.columns", "'FC'"}}), "it has FP, IMEAN, F(+), F(-)");
  expect_refusal(with_table("r.mtz", mtz, {{"structure_factors.columns", "['FP', 'IMEAN']"}}), "of one pair");
  expect_refusal(with_table("r.mtz", mtz, {{"structure_factors.friedel", "true"}}),
                 "friedel: an MTZ or mmCIF file has");
  expect_refusal(with_table("r.cif", "data_x\n_cell.length_a 3\n"), "r.cif: it has no _refln table");
  expect_refusal(with_table("r.cif", "loop_ 'open"), "r.cif: ");
  for (const std::size_t size : {std::size_t{0}, std::size_t{10}, std::size_t{90}, mtz.size() - 900}) {
    expect_refusal(with_table("r.mtz", mtz.substr(0, size)), "r.mtz: ");
  }
  std::string lying = mtz;
  lying.replace(lying.find("NCOL"), 20, "NCOL 8 2000000000 0 ");
  expect_refusal(with_table("r.mtz", lying), "r.mtz: it is cut short or damaged");
}

std::string replaced(std::string text, const std::string& old, const std::string& fresh) {
  return text.replace(text.find(old), old.size(), fresh);
}

/// Puts these header records in the place of the one that starts with the key.
std::string with_records(std::string mtz, const char* key, const std::vector<std::string>& records) {
  return mtz.replace(mtz.rfind(key), 80, fmt::format("{:80}", fmt::join(records, "")));
}

TEST(SimulateReads, AnMtzFilesSymmetryFromItsOperationsAndItsCellFromTheDataset) {
  const std::string plain = monoclinic_mtz();
  const auto expected = compute(with_table("r.mtz", plain));
  for (const std::string& mtz :
       {with_records(plain, "SYMINF", {"SYMINF 2 2 P 0 'P2(1)-b' PG2", "SYMM X,Y,Z", "SYMM -X,Y+1/2,-Z"}),
        with_records(plain, "CELL", {"CELL 25 28 31 90 101 90", "PROJECT 0 p", "DCELL 0 24 27 30 90 100 90"})}) {
    EXPECT_TRUE(agree(compute(with_table("r.mtz", mtz)), expected, alike));
  }
  for (const auto& [record, cause] : {std::pair{"NCOL 8 1224 9999999", "unmerged"},
                                      {"SYMINF 2000000000 2 P 4 P21", "its header is damaged"},
                                      {"NCOL 5 2+9999999", "unmerged observations"},
                                      {"NCOL 5 2 + 9999999", "its header is damaged"},
                                      {"NDIF 2000000000", "its header is damaged"}}) {
    const Changes changes = with_table("r.mtz", with_records(plain, "VERS", {record}));
    EXPECT_THAT([&] { compute(changes); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  }
}

io::StructureFactorList list_of(const std::string& content, const io::StructureFactorColumns& columns = {}) {
  const testing::TemporaryFolder folder;
  return io::read_structure_factors(folder.write("reflections", content), columns);
}

TEST(SimulateReads, AnMtzColumnByItsCrystalAndDatasetWhereLabelsRepeat) {
  const std::string plain = monoclinic_mtz();
  const std::string twice = with_records(plain, "COLUMN IMEAN",
                                         {"COLUMN FP F 0 0 1", "PROJECT 0 p", "CRYSTAL 0 x", "DATASET 0 peak",
                                          "PROJECT 1 p", "CRYSTAL 1 x", "DATASET 1 remote"});
  EXPECT_EQ(list_of(twice, {{"x/peak/FP"}}).values.at(0), 20);
  EXPECT_EQ(list_of(twice, {{"x/remote/FP"}}).values.at(0), 400);
  EXPECT_THAT([&] { list_of(twice, {{"FP"}}); }, ThrowsMessage<InputError>(HasSubstr("it has x/peak/FP, x/remote/FP")));
  EXPECT_EQ(list_of(with_records(plain, "COLUMN IMEAN", {"COLUMN Fp F 0 0 0"}), {{"Fp"}}).values.at(0), 400);
}

TEST(SimulateReads, IndicesFromAnyColumnsOfAnMtzFile) {
  const std::string swapped =
      replaced(replaced(replaced(monoclinic_mtz(), "N H H", "N ? H"), "N L H", "N H H"), "N ? H", "N L H");
  EXPECT_EQ(list_of(swapped).indices.at(0), (std::array{1, 0, -8}));
}

TEST(SimulateReads, AFriedelMateThatIsMissingOrZeroWithoutSigmaFromTheOther) {
  const std::string head =
      "data_a\n_symmetry.space_group_name_H-M 'P 1'\nloop_\n_refln.index_h\n_refln.index_k\n_refln.index_l\n";
  const io::StructureFactorList rows = list_of(
      head + "_refln.F_meas_au\n_refln.F_meas_sigma_au\n1 0 0 5 1\n-1 0 0 6 1\n2 0 0 7 1\n3 0 0 8 1\n-3 0 0 0 0\n");
  EXPECT_EQ(rows.values, (std::vector<double>{5, 6, 7, 8, 7, 8}));
  EXPECT_EQ(rows.indices.back(), (std::array{-3, 0, 0}));
  const io::StructureFactorList pairs =
      list_of(head +
              "_refln.pdbx_F_plus\n_refln.pdbx_F_plus_sigma\n_refln.pdbx_F_minus\n_refln.pdbx_F_minus_sigma\n"
              "1 0 0 5 1 0 0\n2 0 0 7 1 0 1\n");
  EXPECT_EQ(pairs.values, (std::vector<double>{5, 5, 7, 0}));
}

TEST(SimulateReads, ATableWithFurtherColumns) {
  EXPECT_TRUE(agree(compute(with_table("r.txt", "h k l F SIGF status\n1 2 3 40 2 o\n")),
                    compute(with_table("r.txt", "h k l F\n1 2 3 40\n")), alike));
}

TEST(SimulateReads, NoMtzFileOfVaxNumbers) {
  std::string vax = monoclinic_mtz();
  vax[8] = 0x22;
  EXPECT_THAT([&] { list_of(vax); }, ThrowsMessage<InputError>(HasSubstr("its machine stamp")));
}

TEST(SimulateReads, PhasesAboutTheOriginOfTheListedOperations) {
  // With the screw axis at x = 1/4, (h, k, l) gives (−h, k, −l) a phase that is 180° (h + k) further.
  const std::string mtz = with_records(monoclinic_mtz(), "VERS", {"SYMM X,Y,Z", "SYMM -X+1/2,Y+1/2,-Z"});
  const std::string cif = monoclinic_cif() + "loop_ _space_group_symop.operation_xyz x,y,z -x+1/2,y+1/2,-z\n";
  for (const auto& list : {list_of(mtz, {{"FP"}, "PHIC"}), list_of(cif, {{"F_meas_au"}, "phase_calc"})}) {
    const auto phase = [&](const std::array<int, 3>& index) {
      return list.phases_deg.at(std::ranges::find(list.indices, index) - list.indices.begin());
    };
    EXPECT_NEAR(std::cos((phase({-1, 2, -1}) - phase({1, 2, 1})) * degree), -1, 1e-9);
  }
  std::string too_many = cif;
  for (int i = 0; i < 191; ++i) too_many += "x,y,z\n";
  EXPECT_THAT([&] { list_of(too_many); }, ThrowsMessage<InputError>(HasSubstr("it lists 193 symmetry operations")));
  EXPECT_THAT([&] { list_of(monoclinic_cif() + "loop_ _symmetry_equiv.pos_as_xyz x,y,z\n"); },
              ThrowsMessage<InputError>(HasSubstr("does not fit the operations")));
}

TEST(SimulateReads, TheSettingOfReflectionsFromTheirHallSymbol) {
  const std::string start = "data_x\n_symmetry.space_group_name_H-M 'P 21'\n";
  const std::string rows = "loop_ _refln.index_h _refln.index_k _refln.index_l _refln.F_calc 1 2 3 8\n";
  const Vec3 image = list_of(start + "_space_group.name_Hall 'P 2c'\n" + rows).crystal_operations.at(1) * Vec3{1, 2, 3};
  EXPECT_THAT((std::array{image.x, image.y, image.z}), ::testing::ElementsAre(-1, -2, 3));
  EXPECT_THAT([&] { list_of(start + "_space_group.name_Hall 'P 2 2'\n" + rows); },
              ThrowsMessage<InputError>(HasSubstr("does not fit the operations")));
}

TEST(SimulateReads, ReflectionsAsTheMmcifDictionaryDefinesThem) {
  const std::string rows =
      "loop_ _refln.index_h _refln.index_k _refln.index_l _refln.status _refln.F_meas_au _refln.F_calc\n"
      "_refln.pdbx_phase_cycle\n1 2 3 o 7.5(2) 8 1\n2 2 3 x 0 9 1\n";
  const std::string lengths = "data_x\n_cell.length_a 30\n_cell.length_b 30\n_cell.length_c 30\n";
  const std::string cubic = lengths + "loop_ _space_group.name_H-M_alt 'P 2 3'\n" + rows;
  EXPECT_THAT(list_of(cubic).unit_cell, ::testing::ElementsAre(30, 30, 30, 90, 90, 90));
  EXPECT_THAT(list_of(cubic).values, ::testing::ElementsAre(7.5));
  EXPECT_THAT(list_of(cubic, {{"F_calc"}}).values, ::testing::ElementsAre(8, 9));
  EXPECT_THAT(
      [&] {
        list_of(cubic, {{"F_calc"}, "pdbx_phase_cycle"});
      },
      ThrowsMessage<InputError>(HasSubstr("no column")));
  EXPECT_THAT([&] { list_of(replaced(cubic, "a 30", "a 30,5")); },
              ThrowsMessage<InputError>(HasSubstr("_cell.length_a: '30,5'")));

  // On rhombohedral axes the threefold axis permutes the indices, and so leaves (1, 1, 1) alone.
  const auto list = list_of(lengths +
                            "_cell.angle_alpha 80\n_cell.angle_beta 80\n_cell.angle_gamma 80\n"
                            "_symmetry.Int_Tables_number 146\n" +
                            rows);
  ASSERT_EQ(list.operations.size(), 3);
  for (const Mat3& operation : list.operations) EXPECT_EQ(length(operation * Vec3{1, 1, 1} - Vec3{1, 1, 1}), 0);
}

TEST(SimulateReads, SpaceGroupsInTheirUsualSpellings) {
  const std::string text = "h k l F\n" + each_row([](int h, int k, int l, float f, float /*phase*/) {
                             return h == 3 ? "" : fmt::format("{} {} {} {}\n", h, k, l, f);
                           });
  const auto from_text = [&](const std::string& key, const std::string& group) {
    return compute(
        with_table("r.txt", text, {{"structure_factors." + key, group}, {"structure_factors.friedel", "true"}}));
  };
  const auto expected = from_text("point_group", "'121'");
  for (const char* group : {"'P 1 21 1'", "'p21'", "'P2(1)'", "'P2_1'", "'4'", "4"}) {
    EXPECT_TRUE(agree(from_text("space_group", group), expected, alike)) << group;
  }
  const std::string line = "_symmetry.space_group_name_H-M 'P 1 21 1'";
  for (const char* other : {"_symmetry.Int_Tables_number 4", "_space_group.name_H-M_alt 'P2(1)'"}) {
    EXPECT_TRUE(agree(compute(with_table("r.cif", replaced(monoclinic_cif(), line, other))), expected, alike)) << other;
  }
  const std::string bare = replaced(monoclinic_cif(), line, "");
  EXPECT_TRUE(agree(compute(with_table("r.cif", bare, {{"structure_factors.space_group", "'P21'"}})), expected, alike));
  EXPECT_THAT([&] { from_text("space_group", "'P5'"); }, ThrowsMessage<InputError>(HasSubstr("space_group: unknown")));

  // A hexagonal operation is not its own transpose's inverse, so this tells rows from columns.
  const auto hexagonal = [](const std::string& key, const std::string& group) {
    return compute(with_table("r.txt", "h k l F\n1 2 0 900\n3 1 -1 700\n2 2 1 800\n4 1 0 600\n",
                              {{"structure_factors." + key, group}}));
  };
  EXPECT_TRUE(agree(hexagonal("space_group", "'P6122'"), hexagonal("point_group", "'622'"), alike));
  EXPECT_FALSE(agree(hexagonal("space_group", "'P6122'"), hexagonal("point_group", "'6'"), 0.01));
}

/// A C 1 2 1 crystal, whose amplitudes are deposited as unknown beside its intensities.
std::string centred_cif() {
  return replaced(
             replaced(monoclinic_cif().substr(0, monoclinic_cif().find("_refln.phase_calc")), "P 1 21 1", "C 1 2 1"),
             "F_meas_au", "F_meas_au\n_refln.intensity_meas") +
         each_row([](int h, int k, int l, float f, float /*phase*/) {
           return (h + k) % 2 == 0 ? fmt::format("{} {} {} ? {}\n", h, k, l, f) : "";
         });
}

TEST(SimulateReads, ACentredLatticeAlikeInItsConventionalAndPrimitiveCells) {
  const auto in_cell = [](const std::string& basis_change, const std::string& ncells) {
    return compute(with_table("r.cif", centred_cif(),
                              {{"crystal.shape", "'gauss_star'"},
                               {"structure_factors.default_value", "0"},
                               {"crystal.basis_change", basis_change},
                               {"crystal.ncells", ncells}}));
  };
  const auto expected = in_cell("", "[8, 8, 8]");
  ASSERT_GT(std::ranges::max(expected.at("image")), 0);
  EXPECT_TRUE(agree(in_cell("[[0.5, -0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]", "[8, 8, 16]"), expected, 1e-9));
  EXPECT_THAT([&] { in_cell("[[1, 0, 0], [0, 1, 0], [0, 0, 0.5]]", "8"); },
              ThrowsMessage<InputError>(HasSubstr("has no whole index in the working cell")));
}

TEST(SimulateReads, NoReflectionFileOnOtherAxesThanTheCrystals) {
  EXPECT_NO_THROW(
      compute(with_table("r.mtz", monoclinic_mtz(), {{"crystal.unit_cell", "[24.5, 27, 29, 90, 101, 90]"}})));
  EXPECT_THAT(
      [] {
        compute(with_table("r.mtz", monoclinic_mtz(), {{"crystal.unit_cell", "[30, 27, 24, 90, 100, 90]"}}));
      },
      ThrowsMessage<InputError>(HasSubstr("its cell (24 27 30 90 100 90) is not the crystal's")));
}

TEST(SimulateReads, AnMtzFileThatDialsWrote) {
  EWALD_SKIP_WITHOUT("bragg/data/cysteine/merged.mtz");
  const auto list = io::read_structure_factors(testing::shared_path("bragg/data/cysteine/merged.mtz"));
  EXPECT_TRUE(list.are_intensities && list.friedel);
  EXPECT_EQ(list.operations.size(), 4);
  EXPECT_EQ(list.indices.size(), 1480);
  EXPECT_NEAR(list.unit_cell[2], 12.1457, 1e-4);
}

TEST(SimulateReads, BeamCrystalAndDetectorFromAnExperiment) {
  const model::UnitCell cell{24, 27, 30, 85, 100, 95};
  model::Detector detector{{{.origin = {2, 14, -60},
                             .pixel_fast = 0.3,
                             .pixel_slow = 0.3,
                             .width = 24,
                             .height = 16,
                             .material = "Si",
                             .thickness = 0.4,
                             .mu = 4,
                             .parallax = true}}};
  const auto expt = [&] {
    model::Experiment experiment{
        .beam = {.direction = unit({0.01, 0, -1}), .wavelength = 1.1, .polarization_fraction = 0.9},
        .detector = std::make_shared<model::Detector>(detector),
        .crystal = model::Crystal{cell.axes(), {}, model::Mosaic{216, 0.01}},
        .identifier = "a",
        .images = {{"frame.cbf", {}}}};
    model::Experiment turned = experiment;
    turned.identifier = "b";
    turned.crystal = {cell.axes() * transposed(diffraction::rotation_xyz({23, -41, 67})), {}, model::Mosaic{216, 0.01}};
    return io::format_expt({experiment, turned});
  };
  const Changes typed{{"beam.wavelength_A", "1.1"},
                      {"beam.direction", "[0.01, 0, -1]"},
                      {"beam.polarization_fraction", "0.8"},
                      {"crystal.unit_cell", "[24, 27, 30, 85, 100, 95]"},
                      {"crystal.ncells", "[9, 8, 7.2]"},
                      {"mosaic.spread_deg", "0.005773502692"},
                      {"detector.sensor_thickness_mm", "0.4"},
                      {"detector.attenuation_length_mm", "0.25"},
                      {"detector.sensor_layers", "3"}};
  Changes read = from_experiment("e.expt", {{"@e.expt", expt()}, {"experiment.index", "1"}, {"crystal.ncells", ""}});
  EXPECT_TRUE(agree(compute(read), compute(typed), 1e-9));

  read["experiment.index"] = "2";
  EXPECT_THAT([&] { compute(read); }, ThrowsMessage<InputError>(HasSubstr("has 2 experiments")));
  detector.panels[0].pixel_slow = 0.2;
  EXPECT_THAT(
      [&] {
        compute(from_experiment("e.expt", {{"@e.expt", expt()}}));
      },
      ThrowsMessage<InputError>(HasSubstr("panel 0 has pixels of 0.3 x 0.2 mm")));
}

TEST(SimulateReads, AnExperimentWhoseSpotsFallWhereDialsPredictsThem) {
  EWALD_SKIP_WITHOUT("bragg/data/thaumatin/crystals.expt");
  std::istringstream table(io::read_decompressed(testing::shared_path("bragg/data/thaumatin/reflections.csv.gz")));
  std::vector<Vec3> indices;
  std::string pixels = "panel fast slow\n";
  for (std::string line; std::getline(table, line);) {
    std::ranges::replace(line, ',', ' ');
    std::array<double, 7> row{};
    std::istringstream cells(line);
    for (double& cell : row) cells >> cell;
    if (row[0] != 3) continue;  // The frame of the first experiment.
    indices.push_back({row[2], row[3], row[4]});
    pixels += fmt::format("0 {} {}\n", std::floor(row[5]), std::floor(row[6]));
  }
  ASSERT_GT(indices.size(), 100);
  auto found = compute(from_experiment(testing::shared_path("bragg/data/thaumatin/crystals.expt").string(),
                                       {{"crystal.ncells", "2"},
                                        {"pixels.list", "'p.txt'"},
                                        {"@p.txt", pixels},
                                        {"output.means", "true"},
                                        {"output.mean_floor_photons", "1e-20"}}));
  Vec3 mean_miss;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const Vec3 miss = Vec3{found["mean/h"][i], found["mean/k"][i], found["mean/l"][i]} - indices[i];
    EXPECT_EQ(rounded(miss), Vec3{}) << "reflection " << i;
    mean_miss = mean_miss + miss / static_cast<double>(indices.size());
  }
  EXPECT_LT(length(mean_miss), 0.03);  // A pixel is up to 0.1 of an index.
}

TEST(SimulateReads, FilesAsPeopleSaveThem) {
  const Changes clean = with_table("r.txt", "h k l F\n1 2 3 40.5\n-1 0 2 70\n", {{"crystal.shape", "'gauss_star'"}});
  const testing::TemporaryFolder folder;
  const auto file =
      write_case(folder, with_table("é r.txt", "\xEF\xBB\xBFMy table\r\nH;K;L;f\r\n1;2;3;40,5\r\n\r\n-1;0;2;7D1\r\n",
                                    {{"crystal.shape", "'Gauss Star'"}}));
  std::string text = "\xEF\xBB\xBF";
  for (const char c : testing::read_text(file)) text += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_TRUE(agree(compute(folder.write("case.toml", text)), compute(clean), alike));
}

}  // namespace
}  // namespace ewald::simulate
