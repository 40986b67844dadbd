#include "tests/drivers/several_gpus/inputs.hpp"

#include <fmt/core.h>

#include <cmath>

#include "runtime/io/grid/output.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/codelets/grid/samples.hpp"

namespace ewald::testing {

std::vector<std::string> write_shots(const TemporaryFolder& folder, int count, int edge, int mosaic_blocks) {
  std::string table = "h k l F\n";
  for (int i = 0; i < 21 * 21 * 21; ++i) {
    table += fmt::format("{} {} {} {}\n", i % 21 - 10, i / 21 % 21 - 10, i / 441 - 10, 20 + i * 37 % 200);
  }
  folder.write("table.txt", table);
  static constexpr char text[] = R"(
[beam]
wavelength_A = 1.2
[crystal]
unit_cell = [24, 27, 30, 90, 90, 90]
orientation_deg = [{0}, -41, 67]
ncells = [8, 9, 7]
[mosaic]
spread_deg = 0.2
blocks = {1}
[structure_factors]
file = "table.txt"
[derivatives]
parameters = ["cell_a", "misset_x", "misset_z"]
[detector]
pixel_size_mm = {2:.8f}
panel_size_px = [{3}, {3}]
oversample = 1
[[detector.panel]]
origin_mm = [-20, 20, -60]
)";
  std::vector<std::string> files(count);
  for (int shot = 0; shot < count; ++shot) {
    files[shot] = folder.write(fmt::format("{}.toml", shot), fmt::format(text, shot, mosaic_blocks, 40.0 / edge, edge));
  }
  return files;
}

std::string write_task_list(const TemporaryFolder& folder, int tasks, int levels, int edge) {
  grid::Sample sample = grid::make_sample({.tasks = tasks});
  grid::Level level = sample.levels[0];
  level.npts_global = level.npts_local = {edge, edge, edge};
  sample.levels.assign(levels, level);
  for (int task = 0; task < tasks; ++task) sample.level[task] = task % levels;
  std::vector<double> wave(level.size() + levels);
  for (std::size_t i = 0; i < wave.size(); ++i) wave[i] = std::sin(0.37 * static_cast<double>(i));
  std::vector<std::span<const double>> potentials(levels);
  for (int i = 0; i < levels; ++i) potentials[i] = std::span(wave).subspan(i, level.size());

  std::vector<grid::Record> records = grid::problem_records(sample.problem());
  for (grid::Record& values : grid::value_records(sample.levels, sample.pab, potentials)) {
    records.push_back(std::move(values));
  }
  OutputFile file(folder / "list.h5");
  grid::write_input(file, records);
  file.commit();
  return file.target();
}

std::string write_frames(const TemporaryFolder& folder, int count, int edge) {
  namespace synthetic = bragg::synthetic;
  constexpr int different = 3;
  synthetic::Random random(21);
  const synthetic::Setup setup = synthetic::flat_setup(edge, edge, 0.14 * edge);
  const synthetic::Stills structure(random, {52, 52, 71}, "P422", 0, 2);
  const auto name = [](int frame) { return fmt::format("frames/x_{:04}.cbf", frame + 1); };
  for (int frame = 0; frame < different; ++frame) {
    const model::Crystal crystal = synthetic::random_crystal(random, structure.cell, "P422", {1200, 0.1});
    const std::vector<bragg::Reflection> reflections = bragg::reference::predict(setup, crystal, 2);
    std::vector<double> intensities;
    intensities.reserve(reflections.size());
    for (const bragg::Reflection& r : reflections) {
      intensities.push_back(structure.truth({r.h, r.k, r.l}) * r.partiality / r.rlp);
    }
    folder.write(name(frame),
                 synthetic::cbf_file(setup, synthetic::render(random, setup, reflections, intensities, 2, 0.7)));
  }
  for (int frame = different; frame < count; ++frame) {
    std::filesystem::copy_file(folder / name(frame % different), folder / name(frame));
  }
  return folder / "frames";
}

}  // namespace ewald::testing
