// From the frames of a rotation sweep to combined reflections.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "codelets/bragg/integrate/sweep.hpp"
#include "codelets/bragg/scale/fit_deficit.hpp"
#include "runtime/bragg/integrator.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::bragg {

/// The spots of one reflection on consecutive frames.
struct Chain {
  double x = 0, y = 0, z = 0, intensity = 0;
  int panel = 0, first_frame = 0, last_frame = 0;
};

struct FrameRun {
  int first, last;
};

struct SweepFit {
  int chains = 0, kept = 0;  // That refinement could use, and that it kept.
  double rms_distance = 0;   // Of the kept ones from their predictions, in pixels.
  /// Whether the axis is one of the likely ones that the spots cannot confirm, or one that only the spots have shown.
  bool is_axis_assumed = false, is_axis_refined = false;
  bool slips = false;                            // So that its orientation is followed in short steps.
  std::vector<model::Crystal> other_crystals{};  // That explain the spots which the first leaves.
  std::vector<FrameRun> unfit_frames{};          // Where it slips too fast to be followed. They are left out.
};

struct SweepSettings : Settings {
  std::vector<Vec3> likely_axes;  // For indexing to choose among, if the sweep's is not known. The likeliest first.
  bool refines_geometry = true;
  bool refines_mosaicity = true;
  bool normalizes_flux = false;
};

struct SweepResult {
  model::Experiment experiment;  // Without a crystal if none was given or found; there are then no passages.
  std::size_t chains = 0;
  std::optional<SweepFit> fit;  // If it was indexed here.
  Radii radii;
  Array<SweepPassage> passages;  // In the order of h, k, l and z.
  Array<Combined> combined;
  Array<Partial> partials;
  FitDeficit fit_deficit;
  Array<SweepPassage> other_passages;  // Of further lattices. They are measured only to tell what they overlap.
  std::size_t overlapped = 0;          // Passages that have lost the frame of their peak to those.

  /// What a passage's profile fit is expected to recover of its box sum.
  float fit_share(const SweepPassage& passage, const Combined& measured) const {
    return 1 / fit_deficit.factor(static_cast<float>(1 / (passage.d * passage.d)), measured.partiality, measured.i_prf,
                                  measured.sigma_prf);
  }
};

/// A sink of the second pass was given a result that was measured for other predictions.
class ForeignResult : public InputError {
 public:
  using InputError::InputError;
};

enum class SweepStage { spots, integration };
using FrameSink = std::function<void(std::size_t index, const FrameResult& result)>;
/// Takes the sweep's frames through an Integrator once, and gives the sink each result in order.
using SweepPass = std::function<void(SweepStage stage, const Integrator& integrator, const Integrator::Reader& read,
                                     const FrameSink& sink)>;

/// Finds spots, indexes them unless the experiment has a crystal, integrates every frame and combines the partials.
/// `read` gives each frame's pixels and mask, twice. With `pass` the caller sees every result, damage included; by
/// default a damaged frame is an error. Memory holds the partials, not the frames. Waits. Throws InputError.
SweepResult integrate_sweep(Engine& engine, const SweepSettings& settings, const model::Experiment& experiment,
                            const Integrator::Reader& read, const SweepPass& pass = {});

/// Its two halves, each with one pass over the frames, for processes that must agree in between. The first ends with
/// the passages. The second needs only those, the radii and the experiment, and adds the partials and their
/// combination.
SweepResult plan_sweep(Engine& engine, const SweepSettings& settings, const model::Experiment& experiment,
                       const Integrator::Reader& read, const SweepPass& pass = {});
/// The same from spots that were found before, without the frames.
SweepResult plan_sweep(Engine& engine, const SweepSettings& settings, const model::Experiment& experiment,
                       const model::ReflectionTable& spots);
void measure_sweep(Engine& engine, const SweepSettings& settings, SweepResult& planned, const Integrator::Reader& read,
                   const SweepPass& pass = {});

/// Indexing alone. Gives the experiment a crystal and its drift, and refines its beam and detector. Waits.
std::optional<SweepFit> index_sweep(Engine& engine, const SweepSettings& settings, model::Experiment& experiment,
                                    std::span<const Chain> chains);

/// Prediction alone, for an experiment with a crystal and a mosaicity. Waits.
Array<SweepPassage> predict_sweep(Engine& engine, const model::Experiment& experiment, double d_min);

/// The share of a passage that lies on its frames.
double predicted_partiality(const model::Experiment& experiment, const SweepPassage& passage);
/// The frame in which a passage peaks, held within the sweep.
int frame_of(const model::Sweep& sweep, const SweepPassage& passage);
/// The passages that were measured, or all if the sweep was only predicted, by frame and then by indices.
std::vector<std::uint32_t> listed_passages(const SweepResult& result);
/// For showing a frame: the passages that have a twentieth or more on it.
std::vector<Reflection> predictions_on(const SweepResult& result, int frame);

}  // namespace ewald::bragg
