// Roughly the seconds that one core takes for a job, from what is known before an engine starts. They decide whether
// CUDA is worth starting, and err towards too much, which costs only that start.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

#include "runtime/density/density.hpp"
#include "runtime/grid/grid.hpp"
#include "runtime/model/experiment.hpp"
#include "runtime/pipeline/pipeline.hpp"

namespace ewald::workflow {

inline double core_seconds_to_integrate(std::size_t frames, std::size_t pixels) {
  constexpr double of_pixel = 3e-9, of_indexing = 0.015;
  return static_cast<double>(frames) * (of_pixel * static_cast<double>(pixels) + of_indexing);
}

inline double core_seconds_to_predict(std::span<const model::Experiment> sweeps, double d_min) {
  constexpr double of_passage = 1e-6;
  double passages = 0;
  for (const model::Experiment& each : sweeps) {
    const double reach = 1 / std::max(d_min, each.beam.wavelength), turns = each.sweep.frames * each.sweep.step / 360;
    passages += 4 * pi / 3 * reach * reach * reach * std::abs(determinant(each.crystal->axes)) *
                std::max(2 * std::abs(turns), 0.1);
  }
  return of_passage * passages;
}

inline double core_seconds_to_merge(std::size_t observations) { return 2e-6 * static_cast<double>(observations); }

inline double core_seconds(const density::Structure& structure, const density::Settings& settings) {
  constexpr double points_per_d_min = 3, of_point = 2e-8, of_atom = 2e-5;
  const double points = determinant(structure.cell.axes()) * std::pow(points_per_d_min / settings.d_min, 3);
  return (of_point * points + of_atom * static_cast<double>(structure.atoms.size())) * (settings.solvent ? 2 : 1);
}

inline double core_seconds(const pipeline::Experiment& experiment) {
  constexpr double of_pixel_and_block = 2e-8;
  const double pixels = 1.0 * experiment.detector.width * experiment.detector.height;
  const double subpixels = std::max(1.0, std::pow(experiment.detector.oversample / 2.0, 2));
  return of_pixel_and_block * experiment.frames * pixels * subpixels * std::max(experiment.crystals.mosaic_blocks, 4);
}

/// The problem need not be valid.
inline double core_seconds(const grid::Problem& problem) {
  constexpr double of_task = 1e-7, of_grid_point = 2e-8, of_point_in_sphere = 2e-10;
  int l_max = 0;
  for (const grid::BasisSet& basis : problem.basis_sets) {
    for (const int l : basis.lmax) l_max = std::max(l_max, l);
  }
  double seconds = 0;
  std::vector<double> points_per_volume;
  for (const grid::Level& level : problem.levels) {
    const auto row = [&](int axis) { return Vec3{level.dh[axis][0], level.dh[axis][1], level.dh[axis][2]}; };
    points_per_volume.push_back(1 / std::abs(dot(row(0), cross(row(1), row(2)))));
    seconds += of_grid_point * static_cast<double>(level.size());
  }
  const grid::Tasks& tasks = problem.tasks;
  const double shells = l_max + 1.0;
  for (std::size_t i = 0; i < std::min(tasks.level.size(), tasks.radius.size()); ++i) {
    const std::size_t level = static_cast<std::size_t>(tasks.level[i]) - problem.index_base;
    if (level >= points_per_volume.size()) continue;
    const double radius = tasks.radius[i], points = 4 * pi / 3 * radius * radius * radius * points_per_volume[level];
    seconds += shells * (of_task * shells * shells + of_point_in_sphere * points);
  }
  return seconds;
}

}  // namespace ewald::workflow
