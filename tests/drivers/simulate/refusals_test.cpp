// Every kind of bad input, with the words that its message must hold.
#include <gmock/gmock.h>

#include <cstring>

#include "tests/drivers/simulate/cases.hpp"

namespace ewald::simulate {
namespace {

void expect_refusal(const Changes& changes, const std::string& words) {
  EXPECT_THAT([&] { compute(changes); }, ::testing::ThrowsMessage<InputError>(::testing::AllOf(
                                             ::testing::HasSubstr("case.toml: "), ::testing::HasSubstr(words))));
}

Changes operator+(Changes a, Changes b) {
  b.merge(a);
  return b;
}

Changes spectrum(const std::string& text) {
  return {{"beam.wavelength_A", ""}, {"beam.spectrum", "'s.txt'"}, {"@s.txt", text}};
}
Changes rows(const std::string& text) { return {{"structure_factors.file", "'r.txt'"}, {"@r.txt", text}}; }
Changes by(const std::string& parameter) { return {{"derivatives.parameters", "['" + parameter + "']"}}; }
Changes pixels(const std::string& key, const std::string& text) {
  return {{"pixels." + key, "'p.txt'"}, {"@p.txt", text}};
}
Changes observed(const std::string& text) {
  return pixels("list", "panel fast slow\n0 1 1\n0 2 1\n") +
         Changes{{"likelihood.file", "'o.txt'"}, {"likelihood.readout_sigma_photons", "1"}, {"@o.txt", text}};
}
Changes halo() { return {{"diffuse.gamma_A", "50"}, {"diffuse.sigma_A", "0.4"}}; }
Changes phased() { return rows("h k l F phase_deg\n1 2 3 40 90\n"); }
Changes atoms() {
  return {{"structure_factors.heavy_atoms", "'a.txt'"}, {"@a.txt", "x y z B_A2 occupancy\n0 0 0 9 1\n"}};
}

TEST(SimulateRefuses, NothingInTheCasesThatTheOthersChange) {
  EXPECT_NO_THROW(compute(observed("observed\n1\n2\n") + halo() + phased() + atoms() + by("anomalous_1") +
                          spectrum("energy_eV fp fdp dfp_1 dfdp_1\n9000 1 2 3 4\n")));
}

TEST(SimulateRefuses, UnknownNames) {
  expect_refusal({{"mosiac.blocks", "2"}}, "mosiac: unknown table; did you mean 'mosaic'?");
  expect_refusal({{"crystal.ncell", "2"}}, "crystal.ncell: unknown key; did you mean 'ncells'?");
  expect_refusal({{"panel.colour", "2"}}, "detector.panel[0].colour: unknown key");
  expect_refusal(rows("h k l F PHIC\n1 2 3 4 5\n"), "PHIC");
  expect_refusal(rows("h k l F hpase_deg\n1 2 3 4 5\n"), "did you mean 'phase_deg'?");
  expect_refusal(by("cell_d"), "derivatives.parameters: unknown parameter 'cell_d'");
  expect_refusal({{"crystal.shape", "'round'"}}, "crystal.shape: 'round' is none of");
  expect_refusal({{"detector.solid_angle", "'flat'"}}, "detector.solid_angle: 'flat' is none of");
  expect_refusal({{"structure_factors.point_group", "'5'"}}, "structure_factors.point_group: '5' is none of");
  expect_refusal(halo() + Changes{{"diffuse.point_group", "'mmm'"}}, "diffuse.point_group: 'mmm' is none of");
}

TEST(SimulateRefuses, SlipsOfUnitOrFile) {
  expect_refusal({{"beam.wavelength_A", ""}, {"beam.energy_eV", "9.5"}}, "for 9.5 keV, write 9500");
  expect_refusal(spectrum("energy_eV\n9.5\n"), "for 9.5 keV, write 9500");
  expect_refusal({{"beam.wavelength_A", "9500"}}, "is it energy_eV?");
  expect_refusal({{"structure_factors.file", "'m.pdb'"}, {"@m.pdb", "CRYST1\nATOM      1  N\n"}}, "a model of atoms");
}

TEST(SimulateRefuses, WhatIsMissing) {
  expect_refusal({{"beam.wavelength_A", ""}}, "the table [beam] is missing");
  expect_refusal({{"structure_factors.default_value", ""}}, "the table [structure_factors] is missing");
  expect_refusal({{"beam.wavelength_A", ""}, {"beam.polarization", "true"}}, "give one of wavelength_A, energy_eV");
  for (const char* key : {"crystal.unit_cell", "crystal.ncells", "detector.pixel_size_mm", "detector.panel_size_px"}) {
    expect_refusal({{key, ""}}, std::string(key) + ": missing");
  }
  expect_refusal({{"panel.origin_mm", ""}}, "detector.panel: missing");
  expect_refusal({{"panel.origin_mm", ""}, {"detector.panel", "[]"}}, "detector.panel: 0 is too few");
  expect_refusal({{"detector.sensor_thickness_mm", "0.3"}}, "detector.attenuation_length_mm: missing");
  expect_refusal({{"mosaic.blocks", "2"}}, "mosaic.spread_deg: missing");
  expect_refusal({{"diffuse.sigma_A", "0.1"}}, "give one of gamma_A, gamma_cells");
  expect_refusal(rows("h k F\n1 2 3\n"), "r.txt");
  expect_refusal(rows("h k l\n1 2 3\n"), "exactly one of the columns F and I");
  expect_refusal(spectrum("energy_eV dir_x dir_y\n9000 0 0\n"), "dir_z");
  expect_refusal(spectrum("energy_eV fp\n9000 0\n"), "fdp");
  expect_refusal(pixels("list", "panel fast slow h\n0 1 1 3\n"), "p.txt");
  expect_refusal(pixels("shoeboxes", "panel fast slow n_fast\n0 1 1 3\n"), "n_slow");
}

TEST(SimulateRefuses, BothOfTwoAlternatives) {
  expect_refusal({{"beam.energy_eV", "9000"}}, "beam.energy_eV: wavelength_A is given too");
  expect_refusal({{"crystal.orientation", "[[1,0,0],[0,1,0],[0,0,1]]"}}, "orientation is given too");
  expect_refusal({{"mosaic.spread_deg", "1"}, {"mosaic.blocks", "2"}, {"mosaic.file", "'b'"}}, "blocks is given too");
  expect_refusal(halo() + Changes{{"diffuse.gamma_cells", "1"}}, "gamma_A is given too");
  expect_refusal({{"pixels.list", "'a'"}, {"pixels.shoeboxes", "'b'"}}, "list is given too");
  expect_refusal(rows("h k l F I\n1 2 3 4 5\n"), "exactly one of the columns F and I");
  expect_refusal(rows("h k l I phase_deg\n1 2 3 4 5\n"), "phases need amplitudes");
  expect_refusal(spectrum("energy_eV wavelength_A\n9000 1.3\n"), "exactly one of the columns wavelength_A and");
}

TEST(SimulateRefuses, WrongTypesAndLengths) {
  expect_refusal({{"beam.wavelength_A", "'1.2'"}}, "line 2: beam.wavelength_A: expected a number");
  expect_refusal({{"beam.polarization", "1"}}, "beam.polarization: expected true or false");
  expect_refusal({{"detector.oversample", "1.5"}}, "detector.oversample: expected a whole number");
  expect_refusal({{"structure_factors.point_group", "422"}}, "point_group: expected a string");
  expect_refusal({{"crystal.unit_cell", "[1, 2, 3]"}}, "crystal.unit_cell: expected a list of 6");
  expect_refusal({{"crystal.ncells", "[1, 2]"}}, "crystal.ncells: expected one number, or a list of 3");
  expect_refusal({{"crystal.basis_change", "[1, 0, 0]"}}, "crystal.basis_change: expected a list of 3 rows");
  expect_refusal({{"mosaic", "3"}}, "mosaic: expected a table");
  expect_refusal({{"beam.wavelength_A", "1,2"}}, "line 2, column");
  expect_refusal(rows("h k l F\n1 2.5 3 4\n"), "r.txt: line 2");
}

TEST(SimulateRefuses, NumbersThatAreNotFiniteOrOutOfRange) {
  expect_refusal({{"crystal.scale", "nan"}}, "crystal.scale: nan is not a finite number");
  expect_refusal({{"panel.shift_mm", "[0, inf, 0]"}}, "shift_mm: inf is not a finite number");
  expect_refusal(rows("h k l F\n1 2 3 inf\n"), "r.txt: line 2");
  expect_refusal({{"beam.polarization_fraction", "1.01"}}, "beam.polarization_fraction: 1.01 is not between");
  expect_refusal({{"output.mean_floor_photons", "0"}}, "output.mean_floor_photons: 0 is not positive");
  expect_refusal(observed("observed trusted\n1 1\n2 2\n"), "o.txt: line 3");
  expect_refusal(observed("observed multiplicity\n1 1\n2 0\n"), "o.txt: line 3: multiplicity");
  expect_refusal(spectrum("energy_eV channel\n9000 -1\n"), "s.txt: line 2: channel");
  expect_refusal(rows("h k l F scale_1\n1 2 3 4 5\n"), "scale_1 has no channel");
}

TEST(SimulateRefuses, SideFilesThatAreMissingRaggedOrEmpty) {
  expect_refusal({{"structure_factors.file", "'none.txt'"}}, "structure_factors.file: there is no file");
  expect_refusal(rows("h k l F\n1 2 3 4\n1 2 4\n"), "r.txt: line 3");
  expect_refusal(rows("h k l F\n# nothing\n"), "r.txt");
  expect_refusal(rows(""), "r.txt");
}

TEST(SimulateRefuses, WhatMustBePositiveOrNotNegative) {
  for (const char* key : {"beam.wavelength_A", "detector.pixel_size_mm", "crystal.ncells", "crystal.sharpness",
                          "crystal.d_min_A", "detector.attenuation_length_mm"}) {
    expect_refusal({{key, "0"}}, std::string(key) + ": 0 is not positive");
  }
  for (const char* key : {"detector.oversample", "detector.sensor_layers", "rotation.steps"}) {
    expect_refusal({{key, "0"}}, std::string(key) + ": 0 is too few");
  }
  expect_refusal({{"beam.wavelength_A", ""}, {"beam.energy_eV", "-9000"}}, "beam.energy_eV: -9000 is not positive");
  expect_refusal(spectrum("wavelength_A\n1.2\n0\n"), "s.txt: line 3");
  expect_refusal({{"beam.wavelength_offset_A", "-1.2"}}, "after wavelength_offset_A and wavelength_scale: 0 is not");
  expect_refusal({{"detector.panel_size_px", "[10, 0]"}}, "detector.panel_size_px: 0 is too few");
  expect_refusal(pixels("shoeboxes", "panel fast slow n_fast n_slow\n0 1 1 0 3\n"), "p.txt: line 2: n_fast");
  expect_refusal({{"mosaic.spread_deg", "[1, 0, 1]"}, {"mosaic.blocks", "2"}}, "mosaic.spread_deg: 0 is not positive");
  expect_refusal(halo() + Changes{{"diffuse.gamma_A", "0"}}, "diffuse.gamma_A: 0 is not positive");
  expect_refusal({{"detector.sensor_thickness_mm", "-1"}}, "detector.sensor_thickness_mm: -1 is negative");
  expect_refusal(halo() + Changes{{"diffuse.stencil", "-1"}}, "diffuse.stencil: -1 is negative");
  expect_refusal(spectrum("wavelength_A weight\n1.2 1\n\n1.3 -1\n"), "s.txt: line 4: weight: -1 is negative");
  expect_refusal(rows("h k l F\n1 2 3 -4\n"), "r.txt: line 2: the amplitude: -4 is negative");
  expect_refusal({{"structure_factors.default_value", "-1"}}, "structure_factors.default_value: -1 is negative");
  expect_refusal(spectrum("wavelength_A weight\n1.2 0\n"), "beam.spectrum: the weights sum to zero");
  expect_refusal({{"mosaic.spread_deg", "1"}, {"mosaic.blocks", "3"}}, "mosaic.blocks: 3 is not an even number");
  expect_refusal({{"mosaic.spread_deg", "1"}, {"mosaic.blocks", "0"}}, "mosaic.blocks: 0 is not an even number");
}

TEST(SimulateRefuses, ImpossibleDirections) {
  for (const char* key : {"beam.direction", "beam.polarization_axis", "rotation.axis", "panel.fast_axis"}) {
    expect_refusal({{key, "[0, 0, 0]"}}, std::string(std::strchr(key, '.')) + ": a direction cannot be zero");
  }
  expect_refusal(spectrum("energy_eV dir_x dir_y dir_z\n9000 0 0 0\n"), "s.txt: line 2: dir_x dir_y dir_z");
  expect_refusal(
      {{"mosaic.spread_deg", "1"}, {"mosaic.file", "'b'"}, {"@b", "axis_x axis_y axis_z deviate\n0 0 0 1\n"}},
      "b: line 2: axis_x axis_y axis_z: a direction cannot be zero");
  expect_refusal({{"beam.polarization_axis", "[0, 0, 2]"}}, "beam.polarization_axis: it lies along the beam");
  expect_refusal({{"beam.polarization_axis", "[0, 0, 2]"}, {"beam.polarization", "false"}}, "lies along the beam");
}

TEST(SimulateRefuses, ImpossibleGeometry) {
  expect_refusal({{"crystal.unit_cell", "[9, 9, 9, 120, 120, 120]"}}, "crystal.unit_cell: a cell with the angles");
  expect_refusal({{"crystal.unit_cell", "[9, 0, 9, 90, 90, 90]"}}, "crystal.unit_cell: 0 is not positive");
  expect_refusal({{"crystal.basis_change", "[[0,1,0],[1,0,0],[0,0,1]]"}}, "basis_change: its determinant is not");
  expect_refusal({{"crystal.ncells_def", "[9, 0, 0]"}}, "not positive definite");
  expect_refusal({{"crystal.ncells_def", "[20, 20, 20]"}}, "not positive definite");
  for (const char* matrix : {"[[1,0,0],[0,1,0],[0,0,-1]]", "[[1,0.00001,0],[0,1,0],[0,0,1]]"}) {
    expect_refusal({{"crystal.orientation_deg", ""}, {"crystal.orientation", matrix}}, "orientation: not a rotation");
    expect_refusal(halo() + Changes{{"diffuse.principal_axes", matrix}}, "diffuse.principal_axes: not a rotation");
  }
  expect_refusal({{"panel.slow_axis", "[0.00001, -1, 0]"}}, "detector.panel[0].slow_axis: it is not perpendicular");
  expect_refusal({{"panel.origin_mm", "[2, 14, 0]"}},
                 "detector.panel[0].origin_mm: the panel's plane holds the crystal");
  expect_refusal({{"panel.shift_mm", "[0, 0, 60]"}}, "plane holds the crystal");
  expect_refusal(pixels("list", "panel fast slow\n0 1 1\n0 24 1\n"),
                 "p.txt: line 3: panel 0, fast 24, slow 1 is outside");
  expect_refusal(pixels("list", "panel fast slow\n1 1 1\n"), "p.txt: line 2: panel 1");
  expect_refusal(pixels("list", "panel fast slow\n0 -1 1\n"), "p.txt: line 2: panel 0, fast -1");
  expect_refusal(pixels("shoeboxes", "panel fast slow n_fast n_slow\n0 1 10 3 7\n"), "slow 16 is outside");
  expect_refusal({{"detector.sensor_layers", "2"}}, "detector.sensor_layers: a sensor of no thickness");
}

TEST(SimulateRefuses, ReflectionsThatCollideOrLackWhatTheyNeed) {
  const Changes fourfold{{"structure_factors.point_group", "'4'"}};
  const Changes friedel{{"structure_factors.friedel", "true"}};
  const Changes stencil = halo() + Changes{{"diffuse.stencil", "1"}};
  expect_refusal(rows("h k l F\n1 2 3 4\n1 2 3 5\n"), "r.txt: line 3: 1 2 3 and the earlier row 1 2 3 both reach");
  expect_refusal(rows("h k l F\n1 2 3 4\n-2 1 3 5\n") + fourfold, "r.txt: line 3: -2 1 3 and the earlier row 1 2 3");
  expect_refusal(rows("h k l F\n1 2 3 4\n-1 -2 -3 5\n") + friedel, "both reach");
  expect_refusal(phased() + fourfold, "phases need point_group");
  expect_refusal(phased() + friedel, "phases need point_group");
  expect_refusal(rows("h k l F\n1 2 3 4\n") + atoms(), "heavy_atoms: heavy atoms need reflections with phases");
  expect_refusal(phased() + atoms(), "heavy_atoms: heavy atoms need a spectrum with the columns fp and fdp");
  expect_refusal(stencil + rows("h k l I\n1 2 3 4\n"), "diffuse.stencil: a stencil above 0");
  expect_refusal(stencil + phased(), "diffuse.stencil: a stencil above 0");
  expect_refusal(stencil + by("amplitude"), "amplitude needs stencil = 0");
}

TEST(SimulateRefuses, WhatAShapeDoesNotHave) {
  const Changes square{{"crystal.shape", "'square'"}};
  const Changes star{{"crystal.shape", "'gauss_star'"}};
  expect_refusal(star + Changes{{"crystal.ncells_def", "[1, 0, 0]"}}, "crystal.ncells_def: it needs shape");
  expect_refusal(star + by("ncells_e"), "ncells_e needs shape");
  expect_refusal(square + Changes{{"crystal.ncells", "7.5"}}, "crystal.ncells: shape = \"square\" needs whole numbers");
  expect_refusal(square + by("ncells"), "ncells needs a Gaussian shape");
  expect_refusal(square + by("ncells_d"), "ncells_d needs shape");
}

TEST(SimulateRefuses, DerivativesOfWhatIsAbsent) {
  expect_refusal(by("mosaic_y"), "derivatives.parameters: mosaic_y needs [mosaic]");
  expect_refusal(by("diffuse_sigma_3"), "diffuse_sigma_3 needs [diffuse]");
  expect_refusal(by("anomalous_1"), "anomalous_1 needs heavy_atoms");
  expect_refusal(by("anomalous_2") + phased() + atoms() + spectrum("energy_eV fp fdp dfp_1 dfdp_1\n9000 1 2 3 4\n"),
                 "anomalous_2 needs its dfp and dfdp columns");
  expect_refusal(by("amplitude") + rows("h k l I\n1 2 3 4\n"), "amplitude needs amplitudes");
  expect_refusal(by("intensity"), "intensity needs a reflection file of intensities");
  expect_refusal({{"derivatives.images", "false"}}, "derivatives.images: without images");
  for (const std::string key : {"likelihood.scale_gradient", "likelihood.scale_hessian"}) {
    expect_refusal(observed("observed\n1\n2\n") + Changes{{key, "true"}}, key + ": it needs a reflection file");
  }
}

TEST(SimulateRefuses, ObservationsThatDoNotFit) {
  expect_refusal(observed("observed\n1\n2\n3\n"), "likelihood.file: it has 3 rows, but 2 pixels are computed");
  expect_refusal(observed("observed background\n1 0\n2 -1e9\n"),
                 "o.txt: line 3: the pixel is trusted, but its variance");
}

TEST(SimulateRefuses, ALongListAsSoonAsItShowsItsFault) {
  const auto ending_badly = [](std::string text, const std::string& row) {
    for (int i = 0; i < 30000; ++i) text += row;
    return text + "rubbish\n";
  };
  expect_refusal(rows(ending_badly("h k l F\n1 2 3000 4\n", "1 2 3 4\n")),
                 "line 2: the index 1 2 3000 is past the limit");
  expect_refusal(rows(ending_badly("h k l F\n900 900 0 4\n0 0 900 4\n", "1 2 3 4\n")),
                 "line 3: the indices so far span");
  expect_refusal(pixels("list", ending_badly("panel fast slow\n7 1 1\n", "0 1 1\n")), "line 2: panel 7");
  expect_refusal(Changes{{"detector.panel_size_px", "[30000, 30000]"}} +
                     pixels("shoeboxes", ending_badly("panel fast slow n_fast n_slow\n", "0 0 0 900 900\n")),
                 "its pixels are past the limit");
  expect_refusal(observed(ending_badly("observed\n", "1\n")), "rows, but 2 pixels are computed");
}

TEST(SimulateRefuses, SizesPastItsLimits) {
  expect_refusal({{"detector.panel_size_px", "[60000, 60000]"}}, "past the limit");
  expect_refusal({{"detector.oversample", "3000000000"}}, "past the limit");
  expect_refusal({{"mosaic.spread_deg", "1"}, {"mosaic.blocks", "2000000000"}}, "mosaic.blocks");
  expect_refusal({{"mosaic.spread_deg", "1"}, {"mosaic.blocks", "2000"}, {"rotation.steps", "2000"}}, "past the limit");
  expect_refusal(rows("h k l F\n1 2 300000 4\n"), "r.txt: line 2: the index 1 2 300000 is past the limit");
  expect_refusal(rows("h k l F\n1000 1000 1000 4\n"), "past the limit");
  expect_refusal(halo() + Changes{{"diffuse.stencil", "1000"}}, "diffuse.stencil: 1000 is past the limit");
  expect_refusal(halo() + Changes{{"diffuse.gamma_A", "1e12"}}, "diffuse.gamma_A: past the limit");
  expect_refusal({{"crystal.scale", "1e300"}}, "crystal.scale: 1e+300 is past the limit");
  expect_refusal(pixels("shoeboxes", "panel fast slow n_fast n_slow\n0 0 0 60000 17000\n"), "slow 16999 is outside");
  expect_refusal({{"detector.panel_size_px", "[32000, 32000]"},
                  {"derivatives.curvatures", "true"},
                  {"derivatives.parameters", "['cell_a', 'cell_b', 'cell_c']"}},
                 "derivatives.parameters times the pixels");
  std::string sources = "energy_eV\n";
  for (int i = 0; i <= diffraction::limits::sources; ++i) sources += "9000\n";
  expect_refusal(spectrum(sources), "s.txt: line 100002: it is past the limit of 100000 rows");
  const testing::TemporaryFolder folder;
  const auto gzip = [&](const std::string& text) {
    return testing::run_program({"gzip", "-9c", folder.write("text", text)}).out;
  };
  const std::string mebibyte = gzip(std::string(std::size_t{1} << 20, '#') + "\n");
  std::string streams = gzip("h k l F\n1 2 3 4\n");
  for (int i = 0; i < 100; ++i) streams += mebibyte;
  expect_refusal(rows(streams), "r.txt: it unpacks to over 400 times its size");
  std::string deep = "beam.a";
  for (int i = 0; i < 100000; ++i) deep += ".a";
  expect_refusal({{deep, "1"}}, "a key has over");
}

}  // namespace
}  // namespace ewald::simulate
