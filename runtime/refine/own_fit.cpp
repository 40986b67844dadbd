#include "runtime/refine/own_fit.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/refine/information.hpp"
#include "runtime/refine/records.hpp"

namespace ewald::refine {
namespace {

/// Peaks much narrower than the start's error would not reach their spots, so they begin with this σ in pixels, or at
/// most ten times their own, and sharpen.
constexpr double min_starting_sigma = 0.6, max_widening = 10;

/// The boxes are cut again after so many evaluations, until their number changes by less than this share.
constexpr int evaluations_between_cuts = 24, max_cuts = 4;
constexpr double settled_share = 0.1;

/// A correlation shows signal if it is this high, or this many standard errors above chance.
constexpr double sure_correlation = 0.6, correlation_deviate = 4;
/// A peak that is further from its box's centre than this share of the edge has strayed.
constexpr double strayed_share = 0.35;

bool has_strayed(const Peaks& peaks, std::span<const Box> boxes) {
  const auto is_lost = [&](const Box& box) {
    const Peak peak = peaks.on_panel(box.hkl, box.place.panel);
    return std::max(std::abs(peak.x - box.x), std::abs(peak.y - box.y)) >
           strayed_share * std::max(box.place.n_fast, box.place.n_slow);
  };
  return 2 * std::ranges::count_if(boxes, is_lost) > std::ssize(boxes);
}

/// Also sets the fit's correlation.
bool has_signal(const ModelledBoxes& boxes, ShotFit& fit) {
  const Peaks peaks(boxes.model, fit.values, boxes.detector());
  fit.correlation = agreement_of(boxes.shared().problem.reference, peaks, boxes.boxes()).correlation;
  return fit.correlation >= std::min(sure_correlation, correlation_deviate / std::sqrt(boxes.boxes().size()));
}

/// With too few subpixels the fit widens the peaks to a pixel, which gives wrong partialities, and the start's width
/// may be far off. So a fit that ends with narrow peaks goes on with more subpixels for as long as that lowers its
/// target.
void sample_finer(ModelledBoxes& boxes, ShotFit& fit, int max_evaluations) {
  constexpr double safe_subpixels = 0.9;
  while (fit.oversample < max_oversample &&
         Peaks(boxes.model, fit.values, boxes.detector()).narrowest() * fit.oversample < safe_subpixels) {
    const double target = boxes.quality(fit.values).target;
    ShotFit finer = fit;
    boxes.set_oversample(++finer.oversample);
    fit_boxes(boxes, finer, max_evaluations);
    fit.evaluations = finer.evaluations;
    if (!(boxes.quality(finer.values).target < target)) break;
    fit = finer;
  }
  boxes.set_oversample(fit.oversample);
}

}  // namespace

Values values_at(std::span<const double> point, std::size_t first) {
  Values values;
  std::ranges::copy(point.subspan(first, value::count), values.begin());
  return values;
}

void fit_boxes(ModelledBoxes& boxes, ShotFit& fit, int max_evaluations) {
  const auto target = [&](std::span<const double> point, std::span<double> slopes) {
    const std::optional<ShotLikelihood> found = boxes.likelihood(values_at(point, 0));
    if (!found) return HUGE_VAL;
    ++fit.evaluations;
    std::ranges::copy(found->slopes, slopes.begin());
    return found->target;
  };
  const auto begin_round = [&](std::span<const double> point) {
    boxes.reweigh(values_at(point, 0));
    return Information{{}, {information_of(boxes, values_at(point, 0)).shot}};
  };
  Search search{{fit.values.begin(), fit.values.end()}};
  fit.verdict = minimise({target, begin_round}, search, max_evaluations);
  fit.values = values_at(search.point, 0);
}

void judge_fit(ModelledBoxes& boxes, ShotFit& fit) {
  const FitQuality quality = boxes.quality(fit.values);
  fit.crystal = boxes.model.summary(fit.values);
  fit.target = quality.target;
  fit.chi2 = quality.chi2;
  fit.misfit = quality.misfit;
  if (has_strayed({boxes.model, fit.values, boxes.detector()}, boxes.boxes())) {
    fit.verdict = Verdict::strayed;
  } else if (fit.verdict == Verdict::converged && quality.is_poor) {
    fit.verdict = Verdict::poor_fit;
  }
}

FittedShot fit_shot(SharedState& shared, CutShot& cut, int max_evaluations) {
  const Settings& settings = shared.problem.settings;
  const auto is_fitted = [&](const Box& box) {
    return !box.is_free && shared.problem.reference.rows()[box.row].is_known;
  };
  FittedShot result{{.verdict = Verdict::too_few_boxes,
                     .oversample = settings.is_sampled() ? cut.detector.oversample : 0,
                     .is_reindexed = cut.is_reindexed,
                     .values = cut.model.start()},
                    cut.shoeboxes};
  ShotFit& fit = result.fit;
  ModelledBoxes boxes(shared, cut, result.shoeboxes, is_fitted);
  const auto count_boxes = [&] {
    fit.boxes = static_cast<int>(boxes.boxes().size());
    fit.pixels = static_cast<int>(boxes.shoeboxes().pixels.size());
    fit.read_noise = result.shoeboxes.read_noise;
  };
  count_boxes();
  if (boxes.boxes().size() < min_boxes) return result;

  const bool refines_domain = cut.model.sigmas()[value::domain] > 0;
  const double narrowest = Peaks(cut.model, fit.values, cut.detector).narrowest();
  if (refines_domain)
    fit.values[value::domain] += std::log(std::clamp(narrowest / min_starting_sigma, 1 / max_widening, 1.0));
  for (int cuts = 0; cuts < max_cuts && !settings.is_sampled() && fit.evaluations < max_evaluations; ++cuts) {
    fit_boxes(boxes, fit, std::min(evaluations_between_cuts, max_evaluations - fit.evaluations));
    if (!has_signal(boxes, fit)) break;
    const int before = fit.boxes;
    result.shoeboxes = cut.shoeboxes_at(fit.values);
    boxes = {shared, cut, result.shoeboxes, is_fitted};
    count_boxes();
    if (std::abs(fit.boxes - before) < settled_share * before) break;
  }
  fit_boxes(boxes, fit, max_evaluations - fit.evaluations);
  if (settings.is_sampled() && settings.oversample == 0 && refines_domain) sample_finer(boxes, fit, max_evaluations);

  judge_fit(boxes, fit);
  if (!has_signal(boxes, fit)) fit.verdict = Verdict::no_signal;
  return result;
}

Checkpoint fit_each_shot(SharedState& shared, Ranks& ranks, bool visits_resumed,
                         const std::function<ShotFit(std::size_t)>& work) {
  const Problem& problem = shared.problem;
  const std::vector<ShotFit>& resumed = problem.resumed.fits;
  Checkpoint state = problem.resumed;
  const auto guarded = [&](std::size_t shot) {
    if (shot < resumed.size() && (!visits_resumed || !resumed[shot].has_model())) return Record{};
    try {
      return work(shot).numbers();
    } catch (const InputError& error) {
      if (problem.on_damage) problem.on_damage(shot, error.what());
      return ShotFit{}.numbers();
    }
  };
  over_shots(shared.engine, ranks, problem.shots, guarded, [&](std::size_t shot, const Record& record) {
    if (problem.on_step) problem.on_step({"shots", shot + 1, problem.shots});
    if (shot < resumed.size()) return;
    state.fits.push_back(ShotFit::of_numbers(record));
    if (problem.on_checkpoint) problem.on_checkpoint(state);
  });
  return state;
}

}  // namespace ewald::refine
