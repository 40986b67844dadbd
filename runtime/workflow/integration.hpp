// The whole job of ewald-integrate: from sources of frames to files, or to a table in memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/bragg/bragg.hpp"
#include "runtime/io/journal/journal.hpp"
#include "runtime/io/output_file.hpp"
#include "runtime/model/verdict.hpp"
#include "runtime/workflow/context.hpp"
#include "runtime/workflow/frame_series.hpp"
#include "runtime/workflow/frame_survey.hpp"

namespace ewald::workflow {

struct IntegrationSettings {
  bragg::Settings processing{};
  /// With a known cell. Stills take a first pass over a few hits for it, and a sweep is refined as it is indexed.
  bool refines_detector = true;
  /// These are for sweeps. The first two replace what a series knows, and a mosaicity in degrees is not refined.
  std::optional<Vec3> axis{};  // A unit vector.
  std::optional<double> mosaicity{};
  bool normalizes_flux = false;
  /// Hot pixels, shadows and ice rings, from a survey of a few frames. They must all be there, and be readable twice.
  bool masks_defects = true;
  bool needs_every_sweep = true;  // Otherwise the verdict only doubts a minority that cannot be indexed.
};

/// For indexing to choose among. None if the axis is known.
inline std::vector<Vec3> likely_axes(const FrameSeries& series, const IntegrationSettings& settings) {
  if (series.has_axis || settings.axis) return {};
  return {{1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}};
}

/// What is wanted. The files are as docs/integrate.md describes them, and the caller commits them. Only the first rank
/// may have any.
struct IntegrationOutputs {
  const OutputFile *observations = nullptr, *csv = nullptr, *spots = nullptr, *expt = nullptr, *refl = nullptr;
  const OutputFile* partials = nullptr;         // For sweeps.
  bool dataset = false;                         // In the result. For stills, memory then grows with the frames.
  const OutputFile* crystfel_stream = nullptr;  // For stills.
  /// With this, a file that cannot be written does not end the job. It gets the cause, and none of the files is whole.
  std::function<void(const std::string&)> write_failed{};
  /// Integration::run then leaves the files of stills to the result's `close_files`.
  bool defers_closing = false;
};

/// Only the first rank has one.
struct IntegrationResult {
  FrameCounts counts;
  std::vector<bragg::SweepResult> sweeps;
  std::vector<std::string> unindexed_sweeps;  // A message for each that should have been indexed, and was not.
  model::Dataset dataset;
  model::Verdict verdict;
  std::function<void()> close_files{};  // See `defers_closing`. Any thread may call it, once.
};

/// Not one sweep has the cell. It has a line for each.
class UnindexedSweeps : public InputError {
 public:
  using InputError::InputError;
};

/// The job in three parts, for a caller that times or repeats the second. Every rank makes the same calls. Each part
/// waits, and throws InputError.
class Integration {
 public:
  /// Takes one series of stills, or any number of sweeps. It refines the detector of stills.
  Integration(Context context, std::vector<FrameSeries> series, IntegrationSettings settings);

  /// In mm, if the detector of stills was refined.
  std::optional<double> refined_distance() const { return refined_distance_; }

  /// With the masks and the corrections that the job has found.
  const std::vector<FrameSeries>& series() const { return series_; }

  /// Processes every frame, but for those that the journal has. A frame that cannot be read is counted and reported,
  /// and costs only its own data. This writes the files of stills, and the spots.
  IntegrationResult run(const IntegrationOutputs& outputs, io::Journal* journal = nullptr) const;

  /// Writes the files that need whole sweeps.
  static void write_sweeps(const IntegrationOutputs& outputs, const IntegrationResult& result);

 private:
  class Passes;
  bool has_sweeps() const { return series_[0].known.is_sweep(); }
  void mask_defects();
  void refine_detector(bragg::KnownCell& known);
  std::optional<bragg::DetectorRefinement> find_detector_move(const bragg::KnownCell& known);

  Context context_;
  std::vector<FrameSeries> series_;
  IntegrationSettings settings_;
  std::vector<SeriesSurvey> surveys_;  // Of each series.
  bool is_survey_outdated_ = false;    // By the refined detector of stills.
  std::optional<double> refined_distance_;
  std::optional<bragg::Integrator> stills_integrator_;  // Keeps its detector tables from one run to the next.
  model::Verdict verdict_;  // Of what comes before the passes. The verdict of each run starts with it.
};

/// All three parts.
IntegrationResult integrate(const Context& context, std::vector<FrameSeries> series,
                            const IntegrationSettings& settings, const IntegrationOutputs& outputs,
                            io::Journal* journal = nullptr);

/// Predicts the sweeps of an experiment list without their frames. Waits. Throws InputError.
std::vector<bragg::SweepResult> predict_sweeps(Engine& engine, const std::vector<model::Experiment>& sweeps,
                                               const IntegrationSettings& settings);

}  // namespace ewald::workflow
