#include "runtime/bragg/integrate/sweep.hpp"

#include <algorithm>
#include <numeric>

#include "codelets/bragg/scale/flux.hpp"
#include "codelets/bragg/spots/spot_spacing.hpp"
#include "codelets/bragg/spots/spot_steps.hpp"
#include "runtime/bragg/frame_checks.hpp"
#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/integrate/frame_contents.hpp"
#include "runtime/bragg/integrate/overlaps.hpp"
#include "runtime/bragg/scale/fit_deficit.hpp"
#include "runtime/bragg/spots/chains.hpp"
#include "runtime/bragg/tabulate.hpp"
#include "runtime/engine/item.hpp"

namespace ewald::bragg {
namespace {

/// Degrees, for a sweep that has no indexed spot to tell.
constexpr double usual_mosaicity = 0.1;

/// A sweep's frame has whole rows of neighbours. Where their guards would leave no background between them, the disc
/// gives up most of its margin around the strong pixels.
Radii with_room_between(double spacing, const Radii& radii) {
  constexpr double max_share_of_spacing = 0.33, max_cut_px = 1.5;
  return radii_about(std::clamp<double>(max_share_of_spacing * spacing, radii.disc - max_cut_px, radii.disc));
}

/// Before merging, a fit is its own best estimate.
FitDeficit fit_deficit_of(std::span<const SweepPassage> passages, std::span<const Combined> combined) {
  std::vector<FitAndSum> reflections;
  float max_inv_d2 = 0;
  for (std::size_t i = 0; i < passages.size(); i += passages.size() / deficit_sample_size + 1) {
    const Combined& own = combined[i];
    const auto inv_d2 = static_cast<float>(1 / (passages[i].d * passages[i].d));
    max_inv_d2 = std::max(max_inv_d2, inv_d2);
    reflections.push_back({inv_d2, own.partiality, own.i_prf, own.i_prf, own.sigma_prf, own.i_sum, own.sigma_sum});
  }
  return estimate_fit_deficit(reflections, max_inv_d2);
}

class SweepRun {
 public:
  SweepRun(Engine& engine, const SweepSettings& settings, SweepResult& result, const Integrator::Reader& read,
           const SweepPass& pass)
      : engine_(engine), settings_(settings), read_(read), pass_(pass), result_(result) {
    settings.validate();
    if (!experiment().detector) throw InputError("a sweep needs a detector");
    if (experiment().sweep.frames < 1 || !std::isnormal(experiment().sweep.step))
      throw InputError("a sweep needs a frame, and a step that is not zero");
  }

  /// Links the spots as they come. Only the caller's indexer needs them as a table.
  void find_spots_and_plan() {
    SpotCollector collector(experiment());
    ChainLinker linker;
    stream(
        SweepStage::spots, settings_, [](std::size_t /*index*/, Frame& /*frame*/) {},
        [&](std::size_t index, const FrameResult& result) {
          if (settings_.indexer) collector.add(number_of(index), result);
          for (const Spot& spot : result.spots) require_on_panel(*experiment().detector, spot.panel, spot.x, spot.y);
          linker.add(static_cast<int>(number_of(index)), result.spots.span());
        });
    plan(collector.dataset(engine_).table, linker);
  }

  void plan(const model::ReflectionTable& spots, const ChainLinker& linker) {
    result_.chains = linker.chains().size();
    result_.radii = settings_.radii.value_or(linker.radii());
    if (!experiment().crystal && settings_.indexes())
      result_.fit = find_crystal(engine_, settings_, experiment(), spots, linker);
    if (!experiment().crystal) return;
    const double spacing = spot_spacing(*experiment().crystal, experiment().beam, *experiment().detector);
    if (!settings_.radii) result_.radii = radii_within(spacing, with_room_between(spacing, result_.radii));
    if (experiment().profile.mosaicity == 0) estimate_profile(linker);
    result_.passages = predict_sweep(engine_, experiment(), settings_.d_min);
    if (result_.fit) predict_others(result_.fit->other_crystals);
  }

  void measure() {
    if (result_.passages.empty()) return;
    const FrameContents contents(experiment().sweep, result_.passages);
    integrate(contents);
    if (result_.partials.empty()) return;  // The pass gave its results to another process.
    if (const std::vector<RockingCurve> curves = measured_curves(result_.passages.span(), result_.partials.span());
        settings_.refines_mosaicity && curves.size() >= 10) {
      const RockingFit fit = fit_rocking_curves(engine_, to_geometry(experiment().sweep), curves, true);
      experiment().profile.mosaicity = fit.mosaicity;
      experiment().profile.broadening = fit.broadening;
    }
    combine(contents);
    if (result_.fit) {
      for (const FrameRun& run : result_.fit->unfit_frames) leave_out(run);
    }
    result_.fit_deficit = fit_deficit_of(result_.passages.span(), result_.combined.span());
  }

 private:
  model::Experiment& experiment() { return result_.experiment; }
  std::int64_t number_of(std::size_t index) {
    return experiment().sweep.first_frame + static_cast<std::int64_t>(index);
  }

  /// What is left of a passage beside such frames tells too little, so all of it goes.
  void leave_out(const FrameRun& run) {
    constexpr double max_partiality = 0.01;
    for (std::size_t i = 0; i < result_.passages.size(); ++i) {
      const SweepPassage& own = result_.passages[i];
      double partiality = 0;
      for (int frame = std::max(own.first_frame, run.first); frame <= std::min(own.last_frame, run.last); ++frame)
        partiality += result_.partials[own.first_partial + frame - own.first_frame].partiality;
      if (partiality > max_partiality) result_.combined[i] = {};
    }
  }

  /// `complete` adds to each frame what the stage needs.
  void stream(SweepStage stage, Settings settings, const auto& complete, const FrameSink& sink) {
    settings.forget_indexing();
    const Integrator integrator(engine_, settings);
    const auto read = [&](std::size_t index) {
      Frame frame = read_(index);
      frame.beam = experiment().beam;
      frame.detector = experiment().detector;
      frame.crystals.clear();
      complete(index, frame);
      return frame;
    };
    if (pass_) return pass_(stage, integrator, read, sink);
    integrator.stream(experiment().sweep.frames, read, [&](std::size_t index, const FrameResult& result) {
      require_sound(number_of(index), result);
      sink(index, result);
      return true;
    });
  }

  void predict_others(const std::vector<model::Crystal>& crystals) {
    std::vector<SweepPassage> all;
    model::Experiment other = experiment();
    other.drift = {};
    for (const model::Crystal& crystal : crystals) {
      other.crystal = crystal;
      std::ranges::copy(predict_sweep(engine_, other, settings_.d_min), std::back_inserter(all));
    }
    result_.other_passages = engine_.array<SweepPassage>(all.size());
    std::ranges::copy(all, result_.other_passages.begin());
  }

  void estimate_profile(const ChainLinker& linker) {
    const std::vector<RockingCurve> curves = linker.rocking_curves(experiment());
    const RockingFit fit = curves.empty() ? RockingFit{.mosaicity_alone = usual_mosaicity}
                                          : fit_rocking_curves(engine_, to_geometry(experiment().sweep), curves, false);
    // Weak tails stay under the spot threshold, so the estimates are low, and the windows take the wider of each.
    experiment().profile.mosaicity = fit.mosaicity_alone;
    experiment().profile.broadening = fit.broadening;
    experiment().profile.window = 4;
  }

  void integrate(const FrameContents& contents) {
    Settings settings = settings_;
    settings.radii = result_.radii;
    if (!result_.other_passages.empty()) settings.overlap = true;
    const FrameContents others(experiment().sweep, result_.other_passages);
    const auto add_centres = [&](std::size_t index, Frame& frame) {
      contents.add_centres(index, 0, frame.centres.emplace());
      others.add_centres(index, 1, *frame.centres);
    };
    stream(SweepStage::integration, settings, add_centres, [&](std::size_t index, const FrameResult& result) {
      if (result_.partials.empty()) result_.partials = engine_.array<Partial>(contents.starts().back());
      const std::vector<bool> is_overlapped = find_overlaps(result, settings);
      contents.for_each(index, [&](std::size_t place, const SweepPassage& own, std::size_t partial) {
        contents.prefetch_partials(index, place, result_.partials.data());
        result_.partials[partial] = {};
        if (!result.damage.empty()) return;
        require_centre(result, place, own);
        const Measurement& m = result.measurements[place];
        if (is_overlapped[place]) {
          result_.overlapped += frame_of(experiment().sweep, own) == number_of(index) ? 1 : 0;
          return;
        }
        result_.partials[partial] = {m.i_sum,       m.var_bkg_sum, m.i_prf, m.sigma_prf,
                                     m.var_bkg_prf, m.background,  0,       m.is_saturated};
      });
    });
  }

  Buffer<double> submit_flux(Item& item, const FrameContents& contents) {
    const std::size_t frames = contents.starts().size() - 1;
    const Array<float> backgrounds = engine_.array<float>(result_.partials.size());
    for (std::size_t index = 0; index < frames; ++index) {
      contents.for_each(index, [&](std::size_t place, const SweepPassage& /*own*/, std::size_t partial) {
        backgrounds[contents.starts()[index] + place] = result_.partials[partial].background;
      });
    }
    const std::vector means{engine_.temporary<double>(frames, "mean_backgrounds")};
    Buffer<double> flux = engine_.temporary<double>(frames, "flux");
    item.submit<MeanBackgrounds<float>>({}, item.copy_in<std::uint32_t>(contents.starts(), "frame_starts"),
                                        item.input(backgrounds, "background"), means[0]);
    item.submit<RelativeFlux>({}, means, flux);
    return flux;
  }

  void combine(const FrameContents& contents) {
    result_.combined = engine_.array<Combined>(result_.passages.size());
    const CombinePartials::Params params{to_geometry(experiment().sweep), experiment().profile.mosaicity * degree,
                                         result_.partials.size(), experiment().profile.broadening * degree};
    Item item(engine_);
    item.place<CombinePartials>(CombinePartials::cost(params) + Cost::of_link(2.0 * sizeof(Partial) * params.partials));
    const Buffer<double> flux = settings_.normalizes_flux ? submit_flux(item, contents) : Buffer<double>{};
    item.submit<CombinePartials>(params, item.input(result_.passages, "passages"), flux,
                                 item.output(result_.partials, "partials"), item.output(result_.combined, "combined"));
    item.finish().get();
  }

  Engine& engine_;
  const SweepSettings& settings_;
  const Integrator::Reader& read_;
  const SweepPass& pass_;
  SweepResult& result_;
};

}  // namespace

SweepResult plan_sweep(Engine& engine, const SweepSettings& settings, const model::Experiment& experiment,
                       const Integrator::Reader& read, const SweepPass& pass) {
  SweepResult result{experiment};
  SweepRun(engine, settings, result, read, pass).find_spots_and_plan();
  return result;
}

SweepResult plan_sweep(Engine& engine, const SweepSettings& settings, const model::Experiment& experiment,
                       const model::ReflectionTable& spots) {
  SweepResult result{experiment};
  SweepRun(engine, settings, result, {}, {}).plan(spots, link_spots(spots, experiment));
  return result;
}

void measure_sweep(Engine& engine, const SweepSettings& settings, SweepResult& planned, const Integrator::Reader& read,
                   const SweepPass& pass) {
  SweepRun(engine, settings, planned, read, pass).measure();
}

SweepResult integrate_sweep(Engine& engine, const SweepSettings& settings, const model::Experiment& experiment,
                            const Integrator::Reader& read, const SweepPass& pass) {
  SweepResult result = plan_sweep(engine, settings, experiment, read, pass);
  measure_sweep(engine, settings, result, read, pass);
  return result;
}

int frame_of(const model::Sweep& sweep, const SweepPassage& passage) {
  return static_cast<int>(
      std::clamp(std::floor(passage.z) + 1, 1.0 * sweep.first_frame, sweep.first_frame + sweep.frames - 1.0));
}

std::vector<std::uint32_t> listed_passages(const SweepResult& result) {
  const model::Sweep& sweep = result.experiment.sweep;
  const auto for_each_listed = [&](const auto& take) {
    for (std::uint32_t i = 0; i < result.passages.size(); ++i) {
      if (result.combined.empty() || result.combined[i].frames > 0)
        take(frame_of(sweep, result.passages[i]) - sweep.first_frame, i);
    }
  };
  std::vector<std::uint32_t> next(sweep.frames + 1);
  for_each_listed([&](int index, std::uint32_t /*passage*/) { ++next[index + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::vector<std::uint32_t> listed(next.back());
  for_each_listed([&](int index, std::uint32_t passage) { listed[next[index]++] = passage; });
  return listed;
}

std::vector<Reflection> predictions_on(const SweepResult& result, int frame) {
  std::vector<Reflection> predictions;
  for (const SweepPassage& own : result.passages) {
    if (frame >= own.first_frame && frame <= own.last_frame &&
        result.partials[own.first_partial + frame - own.first_frame].partiality >= 0.05)
      predictions.push_back(centre_of(own));
  }
  return predictions;
}

}  // namespace ewald::bragg
