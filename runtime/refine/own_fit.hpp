// One shot by itself, from its start to its best parameters and its verdict.
#pragma once

#include <functional>
#include <span>

#include "runtime/refine/modelled_boxes.hpp"

namespace ewald::refine {

/// Starts from the fit's values, and sets those, its verdict and its evaluations.
void fit_boxes(ModelledBoxes& boxes, ShotFit& fit, int max_evaluations);

/// Gives the fit its χ² and its misfit. A converged one may turn out a poor fit.
void judge_fit(ModelledBoxes& boxes, ShotFit& fit);

struct FittedShot {
  ShotFit fit;
  Shoeboxes shoeboxes;  // Those that it ended with, also the ones left out.
};

/// Fits the boxes that the reference knows and that are not free. The Gaussian model cuts them again as it learns where
/// the spots are and how wide.
FittedShot fit_shot(SharedState& shared, CutShot& cut, int max_evaluations);

/// Calls `work` for each shot that the problem's checkpoint lacks, or for every one, and collects the fits on the first
/// rank. A shot whose work throws InputError is damaged.
Checkpoint fit_each_shot(SharedState& shared, Ranks& ranks, bool visits_resumed,
                         const std::function<ShotFit(std::size_t)>& work);

Values values_at(std::span<const double> point, std::size_t first);

}  // namespace ewald::refine
