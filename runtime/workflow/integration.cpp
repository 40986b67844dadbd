#include "runtime/workflow/integration.hpp"

#include <fmt/format.h>

#include <set>
#include <utility>

#include "runtime/engine/over_ranks.hpp"
#include "runtime/io/crystfel/stream_output.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/reflections/frame_output.hpp"
#include "runtime/io/reflections/sweep_output.hpp"
#include "runtime/workflow/collected_stills.hpp"
#include "runtime/workflow/early_integration.hpp"
#include "runtime/workflow/frame_survey.hpp"
#include "runtime/workflow/geometry_findings.hpp"
#include "runtime/workflow/rank_stream.hpp"

namespace ewald::workflow {
namespace {

using bragg::FrameResult;

/// The detector of stills is refined on the first so many hits.
constexpr std::size_t hits_for_detector = 32;

void call(const auto& callback, const auto&... arguments) {
  if (callback) callback(arguments...);
}

/// False if it has failed, and the outputs allow that.
bool try_writing(const IntegrationOutputs& outputs, const auto& write) {
  try {
    write();
    return true;
  } catch (const std::runtime_error& error) {
    if (!outputs.write_failed) throw;
    outputs.write_failed(error.what());
    return false;
  }
}

void apply(const IntegrationSettings& settings, model::Experiment& sweep) {
  if (settings.axis) sweep.sweep.axis = *settings.axis;
  if (settings.mosaicity) sweep.profile = {*settings.mosaicity};
}

void name_frames(FrameSeries& series) {
  if (!series.name) {
    series.name = [first = series.known.sweep.first_frame](std::size_t index) {
      return io::FrameName{first + static_cast<std::int64_t>(index), {}};
    };
  }
  if (!series.describe)
    series.describe = [name = series.name](std::size_t index) { return fmt::format("frame {}", name(index).number); };
}

void check_sweep(FrameSeries& series) {
  if (!series.known.is_sweep()) throw InputError("a job takes one series of stills, or only sweeps");
  if (series.source.is_read_once) throw InputError("a sweep takes two passes, so its frames must be readable twice");
  const int frames = series.known.sweep.frames;
  if (frames < 1 || std::cmp_not_equal(series.source.count.value_or(frames), frames))
    throw InputError("a sweep's scan and its source must have the same number of frames, and at least one");
  series.source.count = frames;
}

/// The first frame that can be read gives the geometry.
model::Experiment with_geometry(const FrameSeries& series) {
  model::Experiment experiment = series.known;
  for (std::size_t place = 0; !experiment.detector; ++place) {
    if (series.source.wait_for && !series.source.wait_for(place, {}))
      throw InputError("the source ended before " + series.describe(place));
    try {
      const bragg::Frame frame = series.source.read(place);
      if (!frame.detector) throw InputError("a frame has no detector");
      experiment.beam = frame.beam;
      experiment.detector = frame.detector;
    } catch (const bragg::DamagedFrame& error) {
      if (place + 1 == series.source.count) throw InputError(series.describe(place) + ": " + error.what());
    }
  }
  return experiment;
}

}  // namespace

/// One run of the job.
class Integration::Passes {
 public:
  Passes(const Integration& job, const IntegrationOutputs& outputs, io::Journal* journal)
      : job_(job), engine_(job.context_.engine), ranks_(job.context_.ranks), outputs_(outputs), journal_(journal) {}

  IntegrationResult run() {
    if (!job_.has_sweeps()) result_.verdict = job_.surveys_[0].findings;
    result_.verdict.add(job_.verdict_);
    open_files();
    if (job_.has_sweeps()) {
      for (std::size_t i = 0; i < job_.series_.size(); ++i) integrate_sweep(i);
    } else {
      integrate_stills();
    }
    if (ranks_.rank() > 0) return {};
    const auto has_crystal = [](const bragg::SweepResult& sweep) { return sweep.experiment.crystal.has_value(); };
    if (!result_.unindexed_sweeps.empty() && std::ranges::none_of(result_.sweeps, has_crystal))
      throw UnindexedSweeps(fmt::format("{}", fmt::join(result_.unindexed_sweeps, "\n")));
    judge();
    result_.close_files = [files = std::make_shared<Files>(std::move(files_)), outputs = outputs_] {
      try_writing(outputs, [&] {
        for (const auto& file : *files) file->close();
      });
      files->clear();
    };
    if (!outputs_.defers_closing) std::exchange(result_.close_files, {})();
    if (outputs_.dataset) result_.dataset = reflections_.dataset(engine_);
    return std::move(result_);
  }

 private:
  using Files = std::vector<std::unique_ptr<io::FrameOutput>>;

  void judge() {
    const FrameCounts& counts = result_.counts;
    model::Verdict& verdict = result_.verdict;
    if (counts.unreadable > 0)
      verdict.doubt(fmt::format("left out {} of {} frames, which are damaged", counts.unreadable, counts.frames));
    if (const std::size_t unindexed = result_.unindexed_sweeps.size(); unindexed > 0) {
      const bool fails = job_.settings_.needs_every_sweep || 2 * unindexed >= result_.sweeps.size();
      verdict.findings.push_back(
          {fails ? model::Grade::failed : model::Grade::doubtful,
           fmt::format("{} of {} sweeps could not be indexed", unindexed, result_.sweeps.size())});
    }
    if (!job_.has_sweeps() && job_.settings_.processing.indexes()) judge_indexing_rate(counts, verdict);
  }

  void for_each_file(const auto& write) {
    const auto write_all = [&] {
      for (const auto& file : files_) write(*file);
    };
    if (!try_writing(outputs_, write_all)) files_.clear();
  }

  void open_files() {
    if (outputs_.spots != nullptr) files_.push_back(io::open_spot_csv(engine_, *outputs_.spots));
    if (outputs_.crystfel_stream != nullptr) {
      if (job_.has_sweeps()) throw InputError("CrystFEL's stream is for stills, and these frames are a sweep");
      files_.push_back(
          io::open_crystfel_stream(engine_, *outputs_.crystfel_stream, job_.settings_.processing.known_cell));
    }
    if (job_.has_sweeps()) return;
    if (outputs_.partials != nullptr) throw InputError("partials are of sweeps, and these frames are stills");
    if (outputs_.csv != nullptr) files_.push_back(io::open_reflection_csv(engine_, *outputs_.csv));
    if (outputs_.observations != nullptr) files_.push_back(io::open_observation_file(engine_, *outputs_.observations));
    if (outputs_.expt != nullptr) files_.push_back(io::open_expt(*outputs_.expt));
    if (outputs_.refl != nullptr) files_.push_back(io::open_refl(engine_, *outputs_.refl));
  }

  void integrate_stills() {
    const FrameSeries& series = job_.series_[0];
    const std::optional<bragg::KnownCell>& known = job_.settings_.processing.known_cell;
    std::optional<bragg::SublatticeTest> sublattice;
    if (known) sublattice.emplace(known->space_group);
    std::size_t shared_frames = 0;
    CollectedStills collected(engine_, reflections_);
    pass(Pass::stills, 0, *job_.stills_integrator_, series.source, [&](std::size_t index, const FrameResult& result) {
      if (outputs_.dataset) collected.add(series.name(index).number, result);
      if (result_.counts.indexed == 0 && !result.crystals.empty())  // The first crystal stands for all.
        result_.verdict.add(spacing_findings(result.crystals[0].crystal, result.beam, *result.detector));
      if (sublattice) sublattice->add(result);
      shared_frames += result.crystals.size() > 1 ? 1 : 0;
    });
    if (outputs_.dataset && ranks_.rank() == 0) collected.finish();
    if (shared_frames > 0) {
      result_.verdict.note(fmt::format("left out the reflections that another crystal overlaps, on {} frame{}",
                                       shared_frames, shared_frames == 1 ? "" : "s"));
    }
    if (sublattice) result_.verdict.add(sublattice->verdict());
  }

  void integrate_sweep(std::size_t number) {
    const FrameSeries& series = job_.series_[number];
    const IntegrationSettings& given = job_.settings_;
    bragg::SweepSettings settings{given.processing};
    settings.refines_geometry = given.refines_detector;
    settings.refines_mosaicity = !given.mosaicity;
    settings.normalizes_flux = given.normalizes_flux;
    settings.likely_axes = likely_axes(series, given);
    model::Experiment experiment = with_geometry(series);
    constexpr double max_axis_change = 1 * degree;
    if (experiment.crystal && given.axis && length(*given.axis - experiment.sweep.axis) > max_axis_change)
      throw InputError(series.describe(0) + ": its crystal was indexed about another axis than the one that is given");
    apply(given, experiment);
    experiment.identifier = fmt::format("ewald-sweep-{}", number + 1);
    const model::ImageName image = series.name(0).image;
    if (!image.file.empty()) experiment.images = {{std::filesystem::absolute(image.file), image.index}};

    // A stream and its saved file must be planned alike.
    std::optional<EarlyIntegration> early;
    if (series.sampled_frames && !settings.indexer) early.emplace(engine_, settings, experiment, series.source);
    const auto sweep_pass = [&](bragg::SweepStage stage, const bragg::Integrator& integrator,
                                const bragg::Integrator::Reader& read, const bragg::FrameSink& take) {
      bragg::FrameSource source = series.source;
      source.read = read;
      pass(pass_of(stage), number, integrator, source, [&](std::size_t index, const FrameResult& result) {
        take(index, result);
        if (early && stage == bragg::SweepStage::spots) early->add_spots(index, result);
      });
    };
    SeriesSurvey survey = job_.surveys_[number];
    FrameSeries masked = series;
    SweepHooks hooks;
    hooks.planned = [&](const model::Experiment& refined) {
      if (!share_from_first_rank(ranks_, survey.is_outdated(experiment, refined))) return false;
      masked.source = survey.unmasked;
      masked.known = refined;
      survey = mask_surveyed_defects(job_.context_, settings.masks, masked);
      return true;
    };
    if (early) hooks.early_plan = [&] { return early->finish(); };
    hooks.unreadable = [&](std::size_t index, const FrameResult& result) { count_unreadable(number, index, result); };
    const auto read = [&](std::size_t index) { return masked.source.read(index); };
    const bragg::SweepResult& sweep = result_.sweeps.emplace_back(
        integrate_sweep_over_ranks(engine_, ranks_, settings, experiment, read, sweep_pass, hooks));
    const std::string prefix = fmt::format("sweep {}: ", number + 1);
    result_.verdict.add(survey.findings, job_.series_.size() > 1 ? prefix : "");
    if (sweep.fit && settings.known_cell) {
      bragg::SublatticeTest sublattice(settings.known_cell->space_group);
      sublattice.add(sweep);
      result_.verdict.add(sublattice.verdict(), prefix);
    }
    if (outputs_.dataset) reflections_.add(sweep);
    result_.verdict.add(findings_of(sweep, experiment, settings.known_cell), fmt::format("Sweep {}: ", number + 1));
    if (const model::Experiment& found = sweep.experiment; found.crystal)
      result_.verdict.add(spacing_findings(*found.crystal, found.beam, *found.detector), prefix);
    if (sweep.experiment.crystal || !settings.indexes()) return;
    result_.unindexed_sweeps.push_back(
        fmt::format("{}: the {} 3D spots of this sweep do not have this cell; check the cell, the geometry, and "
                    "the rotation axis",
                    image.file.empty() ? series.describe(0) : image.file.string(), sweep.chains));
  }

  void count_unreadable(std::size_t number, std::size_t index, const FrameResult& result) {
    if (unreadable_.emplace(number, index).second)
      call(job_.context_.callbacks.unreadable, job_.series_[number].describe(index), result.damage);
    result_.counts.unreadable = unreadable_.size();
  }

  /// Every frame of a series, first from the journal and then from the source.
  void pass(Pass kind, std::size_t number, const bragg::Integrator& integrator, const bragg::FrameSource& source,
            const bragg::FrameSink& take) {
    const FrameSeries& series = job_.series_[number];
    const Callbacks& callbacks = job_.context_.callbacks;
    std::size_t frames = 0, unreadable = 0;
    const bragg::FrameSink sink = [&](std::size_t index, const FrameResult& result) {
      take(index, result);  // First, since it may refuse a result of the journal.
      ++frames;
      if (!result.damage.empty()) {
        if (source.count == 1) throw InputError(series.describe(index) + ": " + result.damage);
        ++unreadable;
        count_unreadable(number, index, result);
      }
      if (kind != Pass::sweep_integration) {
        result_.counts.add(result);
        for_each_file([&](io::FrameOutput& file) { file.add(series.name(index), result); });
      }
      call(callbacks.progress, Progress{kind, number, index, source.count, result, result_.counts});
    };
    const std::size_t done =
        share_from_first_rank(ranks_, journal_ != nullptr ? journal_->replay(source.count, sink) : 0);
    stream_over_ranks(engine_, ranks_, integrator, source.slice(done),
                      [&](std::size_t index, const FrameResult& result) {
                        if (journal_ != nullptr) journal_->add(result);
                        sink(done + index, result);
                      });
    if (ranks_.rank() > 0 || unreadable < frames) return;
    throw InputError(frames == 0 ? "the source has no frames" : fmt::format("all {} frames are damaged", frames));
  }

  const Integration& job_;
  Engine& engine_;
  Ranks& ranks_;
  const IntegrationOutputs& outputs_;
  io::Journal* journal_;
  Files files_;
  std::set<std::pair<std::size_t, std::size_t>> unreadable_;  // By series and index.
  bragg::ReflectionCollector reflections_;
  IntegrationResult result_;
};

Integration::Integration(Context context, std::vector<FrameSeries> series, IntegrationSettings settings)
    : context_(std::move(context)), series_(std::move(series)), settings_(std::move(settings)) {
  if (series_.empty()) throw InputError("a job needs frames");
  settings_.processing.validate();
  for (FrameSeries& each : series_) name_frames(each);
  if (has_sweeps() || series_.size() > 1) {
    for (FrameSeries& each : series_) check_sweep(each);
    mask_defects();
    return;
  }
  if (settings_.axis || settings_.mosaicity || settings_.normalizes_flux)
    throw InputError("axis, mosaicity and normalizes_flux are for rotation sweeps, and these frames are stills");
  mask_defects();
  if (settings_.refines_detector && settings_.processing.known_cell) refine_detector(*settings_.processing.known_cell);
  stills_integrator_.emplace(context_.engine, settings_.processing);
}

void Integration::mask_defects() {
  surveys_.resize(series_.size());
  for (std::size_t i = 0; i < series_.size() && settings_.masks_defects; ++i)
    surveys_[i] = mask_surveyed_defects(context_, settings_.processing.masks, series_[i]);
}

void Integration::refine_detector(bragg::KnownCell& known) {
  bragg::FrameSource& source = series_[0].source;
  if (source.is_read_once) throw InputError("refines_detector needs frames that can be read twice");
  const std::optional<bragg::DetectorRefinement> refined =
      share_from_first_rank(context_.ranks, context_.ranks.rank() == 0 ? find_detector_move(known) : std::nullopt);
  if (!refined) return;
  if (refined->cell) known.cell = *refined->cell;
  if (refined->has_shared_frames) settings_.processing.overlap = true;  // Else the profiles learn the neighbours.
  const bool surveys_again = share_from_first_rank(context_.ranks, is_survey_outdated_);
  if (surveys_again) source = surveys_[0].unmasked;
  source.read = [read = source.read, move = refined->move](std::size_t index) {
    bragg::Frame frame = read(index);
    if (frame.detector) frame.detector = std::make_shared<const model::Detector>(move.apply(*frame.detector));
    return frame;
  };
  if (surveys_again) mask_defects();
}

std::optional<bragg::DetectorRefinement> Integration::find_detector_move(const bragg::KnownCell& known) {
  bragg::Settings finding = settings_.processing;
  finding.forget_indexing();
  bragg::FrameSource source = series_[0].source;
  source.read = [&](std::size_t index) {
    bragg::Frame frame = series_[0].source.read(index);
    frame.crystals.clear();
    return frame;
  };
  const Callbacks& callbacks = context_.callbacks;
  std::vector<FrameResult> hits;
  FrameCounts counts;
  bragg::Integrator(context_.engine, finding).stream(source, [&](std::size_t index, const FrameResult& result) {
    counts.add(result);
    call(callbacks.progress, Progress{Pass::hits_for_detector, 0, index, source.count, result, counts});
    if (result.is_hit()) hits.push_back(result);
    return hits.size() < hits_for_detector;
  });
  const std::optional<bragg::DetectorRefinement> refined = bragg::refine_detector(context_.engine, known, hits);
  if (!refined) {
    if (!hits.empty())
      verdict_.doubt(fmt::format("The detector is not refined: none of the first {} hits has this cell", hits.size()));
    return {};
  }
  if (refined->status != bragg::FitStatus::converged) {
    verdict_.doubt(fmt::format("The detector is not refined: {}", bragg::explanation_of(refined->status)));
    return {};
  }
  const model::Detector& before = *hits[0].detector;
  const auto after = std::make_shared<const model::Detector>(refined->move.apply(before));
  is_survey_outdated_ = surveys_[0].is_outdated({hits[0].beam, hits[0].detector}, {hits[0].beam, after});
  const double distance = after->panels[0].distance();
  refined_distance_ = distance;
  call(
      callbacks.note,
      fmt::format("Refined the detector on {} crystals: distance {:.2f} mm (was {:.2f}); {} spots fit to {:.2f} pixels",
                  refined->crystals, distance, before.panels[0].distance(), refined->spots, refined->rms_distance));
  verdict_.add(findings_of(*refined, hits[0], known.cell));
  return refined;
}

IntegrationResult Integration::run(const IntegrationOutputs& outputs, io::Journal* journal) const {
  try {
    return Passes(*this, outputs, journal).run();
  } catch (const InputError&) {
    if (journal != nullptr) journal->abandon();  // The same run would only fail again.
    throw;
  }
}

void Integration::write_sweeps(const IntegrationOutputs& outputs, const IntegrationResult& result) {
  const std::vector<bragg::SweepResult>& sweeps = result.sweeps;
  if (sweeps.empty()) return;
  try_writing(outputs, [&] {
    if (outputs.csv != nullptr) outputs.csv->write([&](std::ostream& out) { io::write_passages(out, sweeps); });
    if (outputs.partials != nullptr)
      outputs.partials->write([&](std::ostream& out) { io::write_partials(out, sweeps); });
    if (outputs.expt != nullptr) {
      std::vector<model::Experiment> experiments;
      experiments.reserve(sweeps.size());
      for (const bragg::SweepResult& sweep : sweeps) experiments.push_back(sweep.experiment);
      outputs.expt->write([&](std::ostream& out) { out << io::format_expt(experiments); });
    }
    if (outputs.refl != nullptr) io::write_refl(*outputs.refl, sweeps);
    if (outputs.observations != nullptr) io::write_observations(*outputs.observations, sweeps);
  });
}

IntegrationResult integrate(const Context& context, std::vector<FrameSeries> series,
                            const IntegrationSettings& settings, const IntegrationOutputs& outputs,
                            io::Journal* journal) {
  IntegrationResult result = Integration(context, std::move(series), settings).run(outputs, journal);
  Integration::write_sweeps(outputs, result);
  return result;
}

std::vector<bragg::SweepResult> predict_sweeps(Engine& engine, const std::vector<model::Experiment>& sweeps,
                                               const IntegrationSettings& settings) {
  std::vector<bragg::SweepResult> results;
  for (const model::Experiment& listed : sweeps) {
    bragg::SweepResult& result = results.emplace_back(bragg::SweepResult{listed});
    apply(settings, result.experiment);
    result.passages = bragg::predict_sweep(engine, result.experiment, settings.processing.d_min);
  }
  return results;
}

}  // namespace ewald::workflow
