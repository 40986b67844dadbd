// The results of a refinement against pixels, their figures and the content of their files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/workflow/refinement/inputs.hpp"

namespace ewald::refine {

struct Results {
  const ShotList& shots;
  const Reference& reference;
  const Settings& settings;
  Outcome outcome{};
  std::optional<model::Detector> detector{};  // These two are of `geometry`,
  std::vector<GroupMove> moves{};
  std::vector<RefinedIntensity> intensities{};  // and these of `amplitudes`.
  std::vector<ErrorShell> shells{};

  /// Runs the command, and keeps what it finds. `groups` is for `geometry`. Every rank calls it. Waits.
  void refine(Engine& engine, Command command, const Problem& problem, const std::vector<std::vector<int>>& groups,
              Ranks& ranks = Ranks::alone());
  /// The refined one, or else the start.
  model::Crystal crystal(std::size_t shot) const;
  /// Failed if any model that is written has not converged or is a poor fit.
  model::Verdict verdict() const;
};

struct Figure {
  std::string key, label;
  double value;
};

/// Those that the run determines.
std::vector<Figure> figures_of(const Results& results);
std::string format_figure(double value);

/// One for each shot.
std::vector<model::Experiment> experiments_of(const Results& results);
std::string format_experiments(const Results& results);
std::string format_shots_csv(const Results& results);
std::string format_intensities_mtz(const Results& results);
std::string format_intensities_csv(const Results& results);

}  // namespace ewald::refine
