// Times calls of the library, as calls_benchmark.py does those of the module. scripts/benchmarks/python_calls.py runs
// both. Each job is three arguments: a call, its file and its size. Each gets a line with the seconds and a checksum.
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>

#include "drivers/cli/driver.hpp"
#include "runtime/io/atoms/model_file.hpp"
#include "runtime/io/cases/case_file.hpp"
#include "runtime/workflow/grid/workspace.hpp"
#include "runtime/workflow/processing.hpp"

namespace ewald {
namespace {

/// The call returns something that `values_of` takes to the numbers of the checksum.
void report(const auto& call, const auto& values_of) {
  constexpr std::size_t min_calls = 5;
  constexpr double min_seconds = 0.1;
  auto result = call();
  std::vector<double> seconds;
  for (double total = 0; seconds.size() < min_calls || total < min_seconds; total += seconds.back()) {
    const auto start = std::chrono::steady_clock::now();
    result = call();
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  double checksum = 0;
  for (const auto value : values_of(result)) checksum += std::isnan(std::abs(value)) ? 0 : std::abs(value);
  fmt::print("{} {}\n", seconds[seconds.size() / 2], checksum);
}

void time_shot(Engine& engine, const std::string& file) {
  simulate::SideFiles side_files([&]() -> Engine& { return engine; });
  const simulate::Case given = simulate::read_case(file, side_files);
  diffraction::Simulator simulator(engine);
  report([&] { return simulator.submit(given.shot).get().image; }, std::identity());
}

void time_factors(Engine& engine, const std::string& file, double d_min) {
  const density::Structure atoms = density::read_model(file);
  const density::Calculator calculator(engine, atoms.cell, atoms.space_group, {.d_min = d_min});
  report([&] { return calculator.compute(atoms.atoms).get().plus; }, std::identity());
}

void time_grid(Engine& engine, const std::string& call, const std::string& file) {
  const bool integrates = call.starts_with("potential");
  const grid::Workspace work(engine, file, grid::read_input(file, integrates), integrates, call.ends_with("pageable"));
  const auto compute = [&] {
    if (integrates) {
      work.integrate({});
      return work.hab;
    }
    work.collocate(grid::Function::AB);
    return work.arrays[0];
  };
  report(compute, std::identity());
}

void time_processing(Engine& engine, const std::string& call, const std::string& file, int count) {
  const auto frames = workflow::open_frames(engine, {file}, {.image_range = {1, count}});
  bragg::SweepSettings known;
  known.known_cell = {{35.2, 39.6, 44.8, 90, 90, 90}, model::SpaceGroup::from_name("P212121")};  // Of helices.pdb.
  const auto positions = [](const model::Dataset& dataset) { return dataset.table.x; };
  const auto find_spots = [&] { return bragg::find_spots(engine, {}, frames[0].source); };
  const auto integrate = [&] { return workflow::integrate({engine}, frames, {known}, {.dataset = true}).dataset; };
  if (call == "find_spots") return report(find_spots, positions);
  if (call == "integrate") return report(integrate, positions);
  const model::Dataset given = call == "index" ? find_spots() : integrate();
  if (call == "index") return report([&] { return bragg::index_spots(engine, known, given); }, positions);
  const auto intensities = [](const workflow::Merged& merged) {
    std::vector<double> values;
    for (const auto& row : merged.sets[0].result.reflections) values.push_back(row.intensity);
    return values;
  };
  report([&] { return workflow::merge(engine, given); }, intensities);
}

int benchmark(cli::Run& run) {
  const std::vector<std::string>& words = run.arguments();
  for (std::size_t i = 0; i + 2 < words.size(); i += 3) {
    const std::string &call = words[i], &file = words[i + 1];
    if (call == "simulate") {
      time_shot(run.engine(), file);
    } else if (call == "structure_factors") {
      time_factors(run.engine(), file, std::stod(words[i + 2]));
    } else if (call.starts_with("collocate") || call.starts_with("potential")) {
      time_grid(run.engine(), call, file);
    } else {
      time_processing(run.engine(), call, file, std::stoi(words[i + 2]));
    }
  }
  return 0;
}

}  // namespace
}  // namespace ewald

int main(int argc, char** argv) {
  ewald::cli::Program program{"bench-calls", "Usage: bench-calls CALL FILE SIZE..."};
  return ewald::cli::run_program(program, argc, argv, ewald::benchmark);
}
