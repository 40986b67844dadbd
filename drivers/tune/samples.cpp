#include "drivers/tune/samples.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "drivers/tune/commands.hpp"
#include "runtime/io/grid/input.hpp"
#include "runtime/io/grid/output.hpp"

namespace ewald::tune {
namespace {

Words write_shot(const Scratch& folder) {
  write_file(folder / "shot.toml", [](std::ostream& out) {
    out << R"(
beam = {wavelength_A = 1.3}
crystal = {unit_cell = [79, 79, 38, 90, 90, 90], orientation_deg = [74, 38, -11], ncells = [16, 18, 34]}
mosaic = {spread_deg = 0.05, blocks = 100}
structure_factors = {default_value = 100}
derivatives = {parameters = ["cell_a", "misset_x"]}
[detector]
pixel_size_mm = 0.1
panel_size_px = [768, 512]
oversample = 1
[[detector.panel]]
origin_mm = [-5, 46, -115]
)";
  });
  return {"ewald-simulate", folder / "shot.toml"};
}

/// Atoms on a cubic lattice, each with s, p and d functions of four exponents, paired with their near neighbours.
grid::ProblemData make_task_list() {
  constexpr int side = 4, atoms = side * side * side, exponents = 4, functions = 9, levels = 3;
  constexpr double spacing = 4;
  grid::ProblemData data{.orthorhombic = true, .kinds = std::vector<int>(atoms)};
  data.basis_sets = {{{0},
                      {2},
                      {exponents},
                      {functions},
                      {0},
                      functions,
                      exponents,
                      10 * exponents,
                      {4, 1.5, 0.6, 0.25},
                      std::vector<double>(10 * exponents * functions)}};
  // The matrix stages take time for each weight that is not zero, so those must be as few as in solid harmonics.
  for (int i = 0; i < 10 * exponents; ++i) {
    const int function = std::min(i % 10, functions - 1);
    data.basis_sets[0].sphi[function * 10 * exponents + i] = 0.1;
  }
  for (int level = 0; level < levels; ++level) {
    const int points = std::array{120, 72, 40}[level];
    grid::Level& made = data.levels.emplace_back(grid::Level{{points, points, points}, {points, points, points}});
    for (int axis = 0; axis < 3; ++axis) made.dh_inv[axis][axis] = 1 / (made.dh[axis][axis] = side * spacing / points);
  }
  const auto place = [](int atom, int axis) { return spacing * (atom >> (2 * axis) & 3); };
  for (int i = 0; i < 3 * atoms; ++i) data.positions.push_back(place(i / 3, i % 3));
  for (int pair = 0; pair < atoms * atoms; ++pair) {
    const int a = pair / atoms, b = pair % atoms;
    std::array<double, 3> rab{};
    for (int axis = 0; axis < 3; ++axis) rab[axis] = std::remainder(place(b, axis) - place(a, axis), side * spacing);
    if (b < a || std::hypot(rab[0], rab[1], rab[2]) > 1.8 * spacing) continue;
    for (int product = 0; product < exponents * exponents; ++product) {
      const int i = product / exponents, j = product % exponents;
      const double exponent = data.basis_sets[0].zet[i] + data.basis_sets[0].zet[j];
      data.level.push_back(exponent > 3 ? 0 : exponent > 1 ? 1 : 2);
      data.block.push_back(static_cast<int>(data.block_offsets.size()));
      data.iatom.push_back(a);
      data.jatom.push_back(b);
      data.ipgf.push_back(i);
      data.jpgf.push_back(j);
      data.radius.push_back(std::sqrt(16 / exponent));
      data.rab.insert(data.rab.end(), rab.begin(), rab.end());
    }
    data.block_offsets.push_back(static_cast<int>(data.matrix_size));
    data.matrix_size += functions * functions;
  }
  data.iset = data.jset = data.border_mask = std::vector<int>(data.level.size());
  return data;
}

std::string write_task_list(const Scratch& folder) {
  const grid::ProblemData data = make_task_list();
  const std::vector<double> values(std::max(data.levels[0].size(), data.matrix_size), 0.5);
  std::vector<std::span<const double>> potentials;
  potentials.reserve(data.levels.size());
  for (const grid::Level& level : data.levels) potentials.emplace_back(values.data(), level.size());
  std::vector<grid::Record> records = grid::problem_records(data.problem());
  std::ranges::move(grid::value_records(data.levels, {values.data(), data.matrix_size}, potentials),
                    std::back_inserter(records));
  OutputFile file(folder / "list.h5");
  grid::write_input(file, records);
  file.commit();
  return file.target();
}

constexpr int frame_edge = 2400;
constexpr double distance_in_pixels = 1500;

/// A still at 1 Å of a crystal with the cell 58, 58, 150. Counts stay small enough for a byte to hold each difference.
std::string make_pixels() {
  std::string pixels(std::size_t{frame_edge} * frame_edge, '\0');
  std::minstd_rand random(1);
  std::poisson_distribution<int> background(1.0);
  for (char& pixel : pixels) pixel = static_cast<char>(background(random));
  const auto turn = [](double& u, double& v, double angle) {
    std::tie(u, v) = std::pair(u * std::cos(angle) - v * std::sin(angle), u * std::sin(angle) + v * std::cos(angle));
  };
  for (int index = 0; index < 61 * 61 * 151; ++index) {
    const int h = index % 61 - 30, k = index / 61 % 61 - 30, l = index / (61 * 61) - 75;
    double x = h / 58.0, y = k / 58.0, z = l / 150.0;
    turn(y, z, 0.7);
    turn(z, x, 0.4);
    if (std::hypot(x, y, z) > 0.5 || std::abs(std::hypot(x, y, z + 1) - 1) > 4e-4) continue;
    const double across = 0.5 * frame_edge + distance_in_pixels * x / (z + 1);
    const double down = 0.5 * frame_edge + distance_in_pixels * y / (z + 1);
    const auto height = static_cast<double>(10 + random() % 90);
    for (int near = 0; near < 49; ++near) {
      const int column = static_cast<int>(across) + near % 7 - 3, row = static_cast<int>(down) + near / 7 - 3;
      const double away = std::hypot(column + 0.5 - across, row + 0.5 - down);
      char& pixel = pixels[row * frame_edge + column];
      pixel = static_cast<char>(std::min(120.0, pixel + height * std::exp(-0.5 * away * away)));
    }
  }
  for (std::size_t i = pixels.size(); i-- > 1;) pixels[i] = static_cast<char>(pixels[i] - pixels[i - 1]);
  return pixels;
}

std::string write_frames(const Scratch& folder, int count) {
  std::filesystem::create_directory(folder / "frames");
  const auto name = [&](int frame) { return folder / fmt::format("frames/still_{:03}.cbf", frame); };
  write_file(name(1), [](std::ostream& out) {
    out << fmt::format(
               "###CBF: VERSION 1.5\r\n# Pixel_size 172e-6 m x 172e-6 m\r\n# Silicon sensor, thickness 0.000450 m\r\n"
               "# Count_cutoff 1000000 counts\r\n# Wavelength 1 A\r\n# Detector_distance {0} m\r\n"
               "# Beam_xy ({1}, {1}) pixels\r\n# Angle_increment 0.0000 deg.\r\n--CIF-BINARY-FORMAT-SECTION--\r\n"
               "conversions=\"x-CBF_BYTE_OFFSET\"\r\nX-Binary-Size: {2}\r\n"
               "X-Binary-Element-Type: \"signed 32-bit integer\"\r\nX-Binary-Number-of-Elements: {2}\r\n"
               "X-Binary-Size-Fastest-Dimension: {3}\r\nX-Binary-Size-Second-Dimension: {3}\r\n\r\n\x0C\x1A\x04\xD5",
               172e-6 * distance_in_pixels, frame_edge / 2, frame_edge * frame_edge, frame_edge)
        << make_pixels();
  });
  for (int frame = 2; frame <= count; ++frame) std::filesystem::create_symlink(name(1), name(frame));
  return folder / "frames";
}

}  // namespace

std::vector<Words> write_samples(const Scratch& folder, int frames) {
  const std::string list = write_task_list(folder);
  return {write_shot(folder),
          {"ewald-grid", "collocate", list, "-o", folder / "grids.h5"},
          {"ewald-grid", "integrate", list, "--forces", "-o", folder / "hab.h5"},
          {"ewald-integrate", write_frames(folder, frames), "--cell", "58,58,150,90,90,90", "--space-group", "P422",
           "--d-min", "2", "--no-refine-detector"}};
}

}  // namespace ewald::tune
