#include "runtime/refine/assessment.hpp"
#include "runtime/refine/refine.hpp"

namespace ewald::refine {

Outcome refine_shots(Engine& engine, const Problem& problem, Ranks& ranks) {
  SharedState shared(engine, problem);
  const auto work = [&](std::size_t shot) {
    CutShot cut(shared, shot);
    FittedShot fitted = fit_shot(shared, cut, problem.settings.most_evaluations);
    if (problem.settings.assesses && fitted.fit.has_model()) assess(shared, cut, fitted);
    return fitted.fit;
  };
  Outcome outcome{fit_each_shot(shared, ranks, false, work).fits};
  if (ranks.rank() > 0) return {};
  for (const ShotFit& fit : outcome.fits) outcome.evaluations += fit.evaluations;
  outcome.examples = examples_of(shared, outcome.fits);
  return outcome;
}

}  // namespace ewald::refine
