// Physical units, frames with background and noise, an experiment's scan, and a likelihood of frames.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "runtime/io/dials/refl_writer.hpp"
#include "runtime/io/images/frame_list.hpp"
#include "runtime/workflow/simulation/frames.hpp"
#include "tests/drivers/simulate/cases.hpp"

namespace ewald::simulate {
namespace {

namespace fs = std::filesystem;
using diffraction::agree;
using ::testing::HasSubstr;
using testing::shared_engine;
using testing::TemporaryFolder;
using ::testing::ThrowsMessage;

Changes with(Changes changes, const Changes& usual) {
  changes.insert(usual.begin(), usual.end());
  return changes;
}

Case read(const TemporaryFolder& folder, const Changes& changes) {
  SideFiles side_files(shared_engine);
  return read_case(write_case(folder, changes), side_files);
}

std::vector<double> recorded(const Changes& changes, std::size_t frame = 0) {
  const Array<std::int32_t> pixels = FrameSimulator(shared_engine(), read({}, changes)).pixels(frame).get();
  return {pixels.begin(), pixels.end()};
}

double sum_of(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

/// The reflection (0, 6, 0) of a cubic cell, alone and whole, in the middle of the detector.
const Changes one_spot{{"beam.wavelength_A", "1"},
                       {"beam.flux_per_s", "1e10"},
                       {"beam.exposure_s", "0.5"},
                       {"beam.size_um", "[50, 10]"},
                       {"crystal.size_um", "[20, 30, 40]"},
                       {"crystal.unit_cell", "[30, 30, 30, 90, 90, 90]"},
                       {"crystal.orientation_deg", ""},
                       {"crystal.ncells", ""},
                       {"crystal.domain_size_A", "1200"},
                       {"structure_factors.default_value", ""},
                       {"structure_factors.file", "'f.txt'"},
                       {"@f.txt", "h k l F\n0 6 0 300\n"},
                       {"rotation.start_deg", "1.74"},
                       {"rotation.range_deg", "8"},
                       {"detector.oversample", ""},
                       {"detector.pixel_size_mm", "0.1"},
                       {"detector.panel_size_px", "[21, 21]"},
                       {"panel.origin_mm", "[-1.05, 13.24, -60]"}};

TEST(SimulateFrames, ASpotHasThePhotonsOfDarwinsFormula) {
  const double fluence = 1e10 * 0.5 / (50e4 * 10e4), volume = 20e4 * 10e4 * 40e4, cell = 27000;  // In Å.
  const double lorentz = 1 / std::sin(2 * std::asin(0.1)), electron_radius = 2.81794e-5;
  const double darwin = fluence * std::pow(electron_radius * 300 / cell, 2) * volume * lorentz / (8 * degree);
  const auto share = [&](const Changes& changes) { return sum_of(compute(with(changes, one_spot))["image"]) / darwin; };
  EXPECT_NEAR(share({}), 1, 1e-3);
  EXPECT_NEAR(share({{"crystal.shape", "'gauss_star'"}, {"beam.divergence_mrad", "[1.5, 0.5]"}}), 1, 1e-3);
  EXPECT_NEAR(share({{"mosaic.spread_deg", "0.1"}, {"crystal.ncells_prefactor", "false"}}), 1, 1e-3);
  EXPECT_NEAR(share({{"crystal.b_factor_A2", "30"}}), std::exp(-2 * 30 * 0.1 * 0.1), 1e-3);
  // The oscillation misses the fringes' furthest tails.
  EXPECT_NEAR(share({{"crystal.shape", "'square'"}, {"crystal.domain_size_A", "450"}}), 1, 1e-2);
}

TEST(SimulateFrames, WaterAndAirScatterTheirKnownCrossSections) {
  const auto per_cm = [](const char* key, const char* one_cm) {
    const Case given = read({}, {{key, one_cm},
                                 {"beam.wavelength_A", "1"},
                                 {"beam.photons", "1"},
                                 {"beam.size_um", "1"},
                                 {"crystal.scale", "0"},
                                 {"detector.panel_size_px", "[1, 200]"},
                                 {"panel.origin_mm", "[-0.15, 0.15, -100]"}});
    const Array<float> photons = FrameSimulator(shared_engine(), given).background();
    std::vector<double> values(photons.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = photons[i] * std::pow(std::hypot(100, 0.3 * static_cast<double>(i)), 3) / (0.3 * 0.3 * 100);
    return values;
  };
  // Water's is the standard of small-angle scattering, 0.0163 / cm. Air has 2.5e19 molecules in a cm³, of 14.5
  // electrons.
  const std::vector<double> water = per_cm("background.water_um", "1e4"), air = per_cm("background.air_mm", "10");
  EXPECT_NEAR(water[0], 0.0163, 0.001);
  EXPECT_NEAR(air[0] / (2.5e19 * std::pow(14.5 * 2.818e-13, 2)), 1, 0.02);
  const auto top = static_cast<double>(std::ranges::max_element(water) - water.begin());
  EXPECT_NEAR(0.5 / std::sin(std::atan(0.3 * top / 100) / 2), 3.15, 0.15);
  EXPECT_TRUE(std::ranges::is_sorted(air, std::greater()));
}

const Changes noisy{{"beam.photons", "1e11"},
                    {"beam.size_um", "10"},
                    {"crystal.size_um", "3"},
                    {"background.water_um", "100"},
                    {"background.air_mm", "10"},
                    {"readout.read_noise_photons", "3"},
                    {"detector.panel_size_px", "[96, 80]"}};

TEST(SimulateFrames, PixelsScatterAboutTheModelByPhotonAndReadNoise) {
  const Changes changes = with({{"background.beam_stop_mm", "4"}}, noisy);
  const std::vector<double> image = compute(changes)["image"], pixels = recorded(changes);
  const Array<float> background = FrameSimulator(shared_engine(), read({}, changes)).background();
  double count = 0, sum = 0, squares = 0;
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    const std::size_t row = i / 96;
    const double radius = std::hypot(2.15 + 0.3 * static_cast<double>(i % 96), 13.85 - 0.3 * static_cast<double>(row));
    ASSERT_EQ(pixels[i] == -19, radius < 4) << "pixel " << i;
    if (radius < 4) continue;
    const double deviate = (pixels[i] - image[i] - background[i]) / std::sqrt(image[i] + background[i] + 9);
    ++count;
    sum += deviate;
    squares += deviate * deviate;
  }
  EXPECT_GT(std::ranges::max(image), 100);
  EXPECT_NEAR(sum / count, 0, 4 / std::sqrt(count));
  EXPECT_NEAR(squares / count, 1, 4 * std::sqrt(2 / count));
  EXPECT_NE(recorded(with({{"readout.seed", "2"}}, changes)), pixels);
}

TEST(SimulateFrames, APointSpreadAddsItsVarianceAndKeepsThePhotons) {
  const Changes bright = with({{"beam.flux_per_s", "1e13"}, {"readout.saturation_photons", "16000000"}}, one_spot);
  const auto moments = [](const std::vector<double>& pixels) {
    double squares = 0;
    for (std::size_t i = 0; i < pixels.size(); ++i) {
      const std::size_t row = i / 21;
      squares +=
          pixels[i] * (std::pow(static_cast<double>(i % 21) - 10, 2) + std::pow(static_cast<double>(row) - 10, 2));
    }
    return std::pair{sum_of(pixels), squares / sum_of(pixels)};
  };
  const auto [photons, variance] = moments(recorded(bright));
  ASSERT_GT(photons, 1e6);
  for (const double sigma_px : {0.3, 1.5}) {
    const auto [kept, wider] =
        moments(recorded(with({{"readout.point_spread_um", std::to_string(100 * sigma_px)}}, bright)));
    EXPECT_NEAR(kept / photons, 1, 5e-3);
    EXPECT_NEAR((wider - variance) / (2 * sigma_px * sigma_px), 1, 0.02);
  }
}

TEST(SimulateFrames, AModelGivesTheAmplitudesOfEwaldDensity) {
  const TemporaryFolder folder;
  const std::string model = testing::source_path("docs/examples/helices.pdb");
  ASSERT_EQ(testing::run_driver(
                {"ewald-density", model, "--d-min", "5", "--mtz", folder / "f.mtz", "--gpus", "0", "--cpus", "1"})
                .status,
            0);
  const Changes changes{{"crystal.unit_cell", ""}, {"crystal.d_min_A", "5"}, {"structure_factors.default_value", ""}};
  const diffraction::Datasets found = compute(with({{"structure_factors.model", "'" + model + "'"}}, changes));
  EXPECT_GT(std::ranges::max(found.at("image")), 0);
  // An MTZ file holds floats.
  EXPECT_TRUE(agree(
      found, compute(with({{"structure_factors.file", "'" + (folder / "f.mtz").string() + "'"}}, changes)), 1e-6));

  // A stream's tasks read the other cases, and one core must not wait for itself.
  const fs::path file = write_case(folder, with({{"structure_factors.model", "'" + model + "'"}}, changes));
  EXPECT_EQ(
      testing::run_driver({"ewald-simulate", file, write_case(folder, {}, "b.toml"), "--cpus", "1", "--gpus", "0"})
          .status,
      0);
}

/// Frames 11 to 14 on a tilted detector, with a tilted beam and a crystal that drifts on its mount.
model::Experiment sweep_with_panels(int count) {
  model::Detector detector;
  const Mat3 tilt = rotation({0.1, -0.2, 0.05});
  for (int i = 0; i < count; ++i) {
    detector.panels.push_back({.origin = {2 - 20.0 * i, 14, -60 - 1.0 * i},
                               .fast = tilt * Vec3{1, 0, 0},
                               .slow = tilt * Vec3{0, -1, 0},
                               .pixel_fast = 0.3,
                               .pixel_slow = 0.3,
                               .width = 48,
                               .height = 40,
                               .material = "Si",
                               .thickness = 0.32,
                               .mu = 7,
                               .parallax = true,
                               .trusted_max = 5e5,
                               .mask = {{3, 4, 5, 7}}});
  }
  detector.stack_panels();
  const Mat3 axes = model::UnitCell{24, 27, 30, 90, 90, 90}.axes();
  return {.beam = {.direction = unit({0.01, 0, -1}), .wavelength = 1.2, .polarization_fraction = 0.9},
          .detector = std::make_shared<model::Detector>(detector),
          .sweep = {unit({0.1, 1, 0}), diffraction::rotation_xyz({0, 0, 40}), 11, 4, 30, 0.5},
          .crystal = model::Crystal{axes, {}, {}},
          .drift = {10, 14, {inverse(axes), diffraction::rotation_xyz({0, 0, 0.4}) * inverse(axes)}}};
}

Changes of_experiment(const model::Experiment& experiment, const Changes& changes) {
  return from_experiment("e.expt", with(changes, {{"@e.expt", io::format_expt({experiment})}}));
}

TEST(SimulateFrames, AnExperimentGivesItsScanMountDriftAndMosaic) {
  model::Experiment experiment = sweep_with_panels(1);
  experiment.profile.mosaicity = 0.1;
  const Case scan = read({}, of_experiment(experiment, {{"experiment.image_range", "[12, 14]"}}));
  ASSERT_EQ(scan.frames(), 3);
  const Changes typed = of_experiment(experiment, {{"rotation.axis", "[0.1, 1, 0]"},
                                                   {"rotation.start_deg", "31"},
                                                   {"rotation.range_deg", "0.5"},
                                                   {"crystal.orientation_deg", "[0, 0, 40.25]"},
                                                   {"mosaic.spread_deg", "0.17320508"}});
  const diffraction::Result frame_13 = diffraction::Simulator(shared_engine()).submit(scan.shot_on(1)).get();
  // Between its scan points, a crystal's matrix is linear and not quite a rotation.
  EXPECT_TRUE(agree(diffraction::datasets_of(frame_13, {}), compute(typed), 2e-3));
  EXPECT_FALSE(agree(compute(of_experiment(experiment, {})), compute(typed), 0.1));
  EXPECT_THAT(
      [&] {
        read({}, of_experiment(experiment, {{"experiment.image_range", "[1, 12]"}}));
      },
      ThrowsMessage<InputError>(HasSubstr("from 11 to 14")));
}

TEST(SimulateFrames, FilesHoldThePixelsAndTheGeometry) {
  for (const auto& [name, panels] : {std::pair{"a.nxs", 1}, {"a.nxs", 3}, {"a_###.cbf", 1}}) {
    SCOPED_TRACE(fmt::format("{} with {} panels", name, panels));
    const TemporaryFolder folder;
    const model::Experiment experiment = sweep_with_panels(panels);
    const Changes changes =
        of_experiment(experiment, with({{"detector.panel_size_px", ""}, {"crystal.size_um", "[10, 10, 30]"}}, noisy));
    const Case given = read(folder, changes);
    write_frames(shared_engine(), given, folder / name);
    write_frames(shared_engine(), given, folder / name);  // Its own frames are no data, and may be replaced.
    const std::vector<fs::path> files = frame_file_names(given, folder / name);

    io::FrameList list({files.begin(), files.end()}, {});
    list.inspect(shared_engine());
    ASSERT_EQ(list.sweeps().size(), 1);
    const model::Sweep scan = list.sweeps()[0].scan;
    EXPECT_EQ(scan.frames, 4);
    EXPECT_NEAR(scan.start, 30, 1e-9);
    EXPECT_NEAR(scan.step, 0.5, 1e-9);
    const bragg::Frame frame = list.read(shared_engine(), 2);
    EXPECT_NEAR(frame.beam.polarization_fraction, 0.9, 1e-9);
    for (int i = 0; i < panels; ++i) {
      const model::Panel &found = frame.detector->panels.at(i), &expected = experiment.detector->panels[i];
      EXPECT_NEAR(found.thickness, 0.32, 1e-9);
      for (const auto& [x, y] : {std::pair{0, 0}, {48, 0}, {0, 40}}) {  // NXmx turns the laboratory as a whole.
        EXPECT_NEAR(length(found.position(x, y)), length(expected.position(x, y)), 1e-9);
        EXPECT_NEAR(dot(found.position(x, y), frame.beam.direction),
                    dot(expected.position(x, y), experiment.beam.direction), 1e-9);
        EXPECT_NEAR(dot(found.position(x, y), scan.axis), dot(expected.position(x, y), experiment.sweep.axis), 1e-9);
      }
    }

    std::string rows = "observed trusted\n";
    const std::vector<double> pixels = recorded(changes, 2);
    EXPECT_EQ(std::ranges::count(pixels, -19), 6 * panels);
    EXPECT_GT(std::ranges::max(pixels), 40000);
    for (const double pixel : pixels) rows += fmt::format("{} {:d}\n", pixel, pixel > -19 && pixel <= 5e5);
    const Changes fit = with({{"experiment.image_range", "[13, 13]"},
                              {"likelihood.readout_sigma_photons", "3"},
                              {"likelihood.background_photons", "20"}},
                             changes);
    const Changes of_frame{{"likelihood.frame", "'" + files[files.size() / 2].string() + "'"},
                           {"likelihood.frame_number", files.size() == 1 ? "3" : ""}};
    EXPECT_TRUE(agree(compute(with(of_frame, fit)),
                      compute(with({{"likelihood.file", "'o.txt'"}, {"@o.txt", rows}}, fit)), 1e-12));
  }
}

TEST(SimulateFrames, ShoeboxesComeFromAReflectionTableAndTheirBackgroundFromAroundThem) {
  const TemporaryFolder folder;
  const Changes flat = with({{"crystal.scale", "0"}, {"beam.photons", "5e9"}}, noisy);
  const Case given = read(folder, flat);
  write_frames(shared_engine(), given, folder / "a_1.cbf");
  io::ReflRows table(4);
  for (const auto& [id, box] : {std::pair{0, std::array{-2, 8, 5, 15, 0, 1}},
                                {1, {50, 60, 50, 60, 0, 1}},
                                {0, {40, 50, 30, 40, 0, 1}},
                                {0, {45, 55, 35, 45, 0, 1}}}) {
    table.put("id", "int", id);
    table.put("panel", "std::size_t", std::uint64_t{0});
    table.put("bbox", "int6", box);
    table.end_row();
  }
  OutputFile refl(folder / "a.refl");
  io::ReflWriter writer(refl);
  writer.add(table);
  writer.close(std::vector<std::string>{"first", "second"});
  refl.commit();
  const Changes fit = with({{"pixels.shoeboxes", "'" + (folder / "a.refl").string() + "'"},
                            {"likelihood.frame", "'" + (folder / "a_1.cbf").string() + "'"},
                            {"likelihood.readout_sigma_photons", "3"}},
                           flat);
  diffraction::Datasets known = compute(fit);
  EXPECT_EQ(known["image"].size(), 80 + 100 + 100);

  const std::vector<double> pixels = recorded(flat);
  const Array<float> background = FrameSimulator(shared_engine(), given).background();
  double target = 0;
  for (int i = 0; i < 96 * 80; ++i) {
    const auto in = [x = i % 96, y = i / 96](int x0, int y0) {
      return x >= x0 && x < x0 + 10 && y >= y0 && y < y0 + 10;
    };
    const double variance = background[i] + 9.0;
    if (in(-2, 5) || in(40, 30) || in(45, 35))
      target += (std::log(2 * pi * variance) + std::pow(pixels[i] - background[i], 2) / variance) / 2;
  }
  EXPECT_NEAR(known["likelihood/target"][0], target, 1e-6 * target);
  const Changes unknown = with({{"background.water_um", ""}, {"background.air_mm", ""}}, fit);
  EXPECT_NEAR(compute(unknown)["likelihood/target"][0], target, 0.03 * target);
}

TEST(SimulateFrames, TheLikelihoodRefusesAnotherFrameThanTheOneThatIsSimulated) {
  const TemporaryFolder folder;
  model::Experiment experiment = sweep_with_panels(1);
  write_frames(shared_engine(), read(folder, of_experiment(experiment, {})), folder / "a_##.cbf");
  const Changes fit{{"likelihood.frame", "'a_12.cbf'"},
                    {"likelihood.readout_sigma_photons", "1"},
                    {"likelihood.background_photons", "0"}};
  EXPECT_THAT([&] { read(folder, of_experiment(experiment, fit)); },
              ThrowsMessage<InputError>(HasSubstr("image_range = [12, 12]")));
  experiment.sweep = {};
  experiment.images = {{folder / "a_11.cbf", {}}};
  EXPECT_THAT([&] { read(folder, of_experiment(experiment, fit)); },
              ThrowsMessage<InputError>(HasSubstr("experiment 0 is on a_11.cbf")));
  experiment.images = {{folder / "a.nxs", 2}};
  const Changes other =
      with({{"likelihood.frame", "'a.nxs'"}, {"likelihood.frame_number", "1"}, {"@a.nxs", "unread"}}, fit);
  EXPECT_THAT([&] { read(folder, of_experiment(experiment, other)); },
              ThrowsMessage<InputError>(HasSubstr("simulates frame 3 of this file")));
}

TEST(SimulateFrames, ARefinedExperimentSimulatesBackToTheFrameThatItFitted) {
  const TemporaryFolder folder;
  const auto run = [](std::vector<std::string> command) {
    command.insert(command.end(), {"--gpus", "0", "--cpus", "1"});
    const testing::Outcome outcome = testing::run_driver(command);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
  };
  run({"ewald-density", testing::source_path("docs/examples/helices.pdb"), "--d-min", "2.5", "--mtz",
       folder / "f.mtz"});
  const model::Panel panel{.origin = {-30, 30, -70},
                           .pixel_fast = 0.15,
                           .pixel_slow = 0.15,
                           .width = 400,
                           .height = 400,
                           .material = "Si",
                           .thickness = 0.2,
                           .mu = 7.2,
                           .parallax = true};
  const model::Experiment start{
      .beam = {.wavelength = 1.2},
      .detector = std::make_shared<model::Detector>(model::Detector{{panel}}),
      .crystal = model::Crystal{model::UnitCell{35.2, 39.6, 44.8, 90, 90, 90}.axes() * rotation({0.3, -1, 2}),
                                model::SpaceGroup::from_name("P212121"), model::Mosaic(400, 0.1)},
      .images = {{folder / "a.nxs", 0}}};
  const Changes plain{{"structure_factors.file", "'f.mtz'"},
                      {"structure_factors.default_value", ""},
                      {"detector.oversample", ""},
                      {"crystal.ncells", ""}};
  const Case truth = read(folder, of_experiment(start, with({{"beam.photons", "1e10"},
                                                             {"beam.size_um", "10"},
                                                             {"crystal.size_um", "10"},
                                                             {"crystal.domain_size_A", "550"},
                                                             {"crystal.misset_deg", "[0.02, -0.02, 0.01]"},
                                                             {"crystal.b_factor_A2", "15"},
                                                             {"mosaic.spread_deg", "0.08"},
                                                             {"background.water_um", "20"}},
                                                            plain)));
  write_frames(shared_engine(), truth, folder / "a.nxs");
  run({"ewald-refine", "shots", "--experiment", folder / "e.expt", "--reference", folder / "f.mtz", "-o",
       folder / "refined.expt"});

  const Case refined = read(folder, from_experiment("refined.expt", plain));
  EXPECT_LT(length(refined.recording.detector->panels[0].origin - panel.origin), 1e-12);
  const Case layered = read(folder, from_experiment("refined.expt", with({{"detector.sensor_layers", "4"}}, plain)));
  EXPECT_LT(length(layered.recording.detector->panels[0].origin - panel.origin), 1e-12);
  diffraction::Simulator simulator(shared_engine());
  const Array<double> expected = simulator.submit(truth.shot).get().image,
                      found = simulator.submit(refined.shot).get().image;
  double squares = 0, errors = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    squares += expected[i] * expected[i];
    errors += std::pow(found[i] - expected[i], 2);
  }
  RecordProperty("relative_error", std::to_string(std::sqrt(errors / squares)));
  EXPECT_LT(std::sqrt(errors / squares), 0.05);  // What docs/refine.md allows for sampling the fit's Gaussian mosaic.
}

TEST(SimulateFrames, DialsImportsThemAndFindsTheTrueLattice) {
  EWALD_SKIP_UNLESS_FULL();
  const testing::Outcome installed = testing::run_program({testing::source_path("scripts/install-dials")});
  if (installed.status != 0) GTEST_SKIP() << installed.err;
  const std::string python = installed.out.substr(0, installed.out.find('\n')) + "/bin/python";
  struct Form {
    const char* name;
    int panels, width;
    bool is_sweep;
  };
  for (const Form& form : {Form{"a.nxs", 1, 400, true},
                           {"a.nxs", 2, 400, false},
                           {"a_###.cbf", 1, 487, true},
                           {"a_1.cbf", 1, 400, false}}) {
    const TemporaryFolder folder;
    model::Experiment truth = sweep_with_panels(form.panels);
    model::Detector detector = *truth.detector;
    for (model::Panel& panel : detector.panels) {
      panel.origin = panel.origin + Vec3{-35 - 70.0 * panel.image_y / 40, 20, -50};
      panel.pixel_fast = panel.pixel_slow = 0.172;
      panel.width = form.width;
      panel.height = 407;
      if (form.panels > 1) panel.thickness = 0;
    }
    detector.stack_panels();
    truth.detector = std::make_shared<model::Detector>(detector);
    truth.beam.direction = {0, 0, -1};
    truth.sweep = form.is_sweep ? model::Sweep{unit({0.1, 1, 0}), {}, 11, 4, 30, 0.5} : model::Sweep{};
    truth.crystal = {model::UnitCell{35.2, 39.6, 44.8, 90, 90, 90}.axes() * rotation({0.3, -1, 2}), {}, {}};
    truth.drift = {};
    const Changes changes{
        {"@truth.expt", io::format_expt({truth})},
        {"structure_factors.model", "'" + testing::source_path("docs/examples/helices.pdb").string() + "'"},
        {"structure_factors.default_value", ""},
        {"detector.panel_size_px", ""},
        {"detector.oversample", ""},
        {"readout.read_noise_photons", ""},
        {"beam.photons", "3e9"},
        {"crystal.size_um", "10"},
        {"crystal.ncells", "15"}};
    const Case given = read(folder, of_experiment(truth, with(changes, noisy)));
    write_frames(shared_engine(), given, folder / form.name);
    std::vector<std::string> command{"env", "-C", folder.path(), python,
                                     testing::source_path("tests/drivers/simulate/check_with_dials.py")};
    for (const fs::path& file : frame_file_names(given, form.name)) command.push_back(file);
    const testing::Outcome checked = testing::run_program(command);
    EXPECT_EQ(checked.status, 0) << form.name << checked.out << checked.err;
    RecordProperty(fmt::format("{}_panels_{}_wide_{}", form.panels, form.width, form.is_sweep), checked.out);
  }
}

TEST(SimulateFrames, RefusesWhatCannotGiveARightFrame) {
  const auto expect_refusal = [](const Changes& changes, const char* message, const char* name = "a.nxs") {
    const TemporaryFolder folder;
    EXPECT_THAT([&] { write_frames(shared_engine(), read(folder, changes), folder / name); },
                ThrowsMessage<InputError>(HasSubstr(message)));
  };
  expect_refusal({{"background.water_um", "10"}}, "it needs the beam's size_um");
  expect_refusal(with({{"crystal.size_um", ""}}, noisy), "crystal.size_um: missing");
  expect_refusal(with({{"beam.size_um", "[1, 0]"}}, noisy), "beam.size_um: it is not positive");
  expect_refusal(with({{"beam.exposure_s", ""}}, one_spot), "beam.exposure_s: missing");
  expect_refusal(with({{"background.air_mm", "-1"}}, noisy), "background.air_mm is -1");
  expect_refusal({{"readout.point_spread_um", "1e4"}}, "readout.point_spread_um is 10000");
  expect_refusal({{"crystal.b_factor_A2", "20"}}, "default_value of 0");
  expect_refusal({{"structure_factors.solvent", "true"}}, "this is for a model");
  expect_refusal({{"pixels.list", "'p.txt'"}, {"@p.txt", "panel fast slow\n0 1 1\n"}}, "a frame has all pixels");
  expect_refusal({{"rotation.range_deg", "1"}, {"rotation.frames", "2"}}, "need a number at the end", "a_1.cbf");
  expect_refusal({{"rotation.range_deg", "1"}, {"rotation.frames", "10"}}, "frame 10 needs more #", "a_#.cbf");
  expect_refusal({}, "need a number at the end", "a.cbf");
  expect_refusal(of_experiment(sweep_with_panels(2), {}), "takes one panel", "a_##.cbf");
  expect_refusal({{"@a_1.cbf", "###CBF: VERSION 1.5"}}, "never replaced", "a_1.cbf");
  expect_refusal({{"likelihood.frame", "'b.cbf'"}, {"@b.cbf", "###CBF"}, {"likelihood.readout_sigma_photons", "1"}},
                 "background is unknown");
}

}  // namespace
}  // namespace ewald::simulate
