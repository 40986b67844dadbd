#include "runtime/refine/joint.hpp"

#include <algorithm>
#include <utility>

#include "runtime/engine/over_ranks.hpp"
#include "runtime/refine/assessment.hpp"

namespace ewald::refine {
namespace {

void append(Record& record, std::span<const double> numbers) {
  record.insert(record.end(), numbers.begin(), numbers.end());
}

/// The target, its slopes by the shot's values, and the terms of those by the shared ones.
Record target_record(const SharedPart& shared, const ModelledBoxes& boxes, const Values& values) {
  const std::optional<ShotLikelihood> likelihood = boxes.likelihood(values, shared.wanted());
  Record record{likelihood ? likelihood->target : HUGE_VAL};
  append(record, likelihood ? likelihood->slopes : Values{});
  if (likelihood) shared.add_slopes(*likelihood, record);
  return record;
}

/// Reweighs the boxes. The record has their unweighted target, and then their information.
Record round_record(const SharedPart& shared, ModelledBoxes& boxes, const Values& values) {
  const double target =
      boxes.reweigh(values, shared.wanted().intensities ? Purpose::intensities : Purpose::spots).target;
  Record terms;
  const Information::Shot shot = shared.inform(boxes, values, terms);
  Record record{target, shot.photons, static_cast<double>(shot.keys.size())};
  record.insert(record.end(), shot.keys.begin(), shot.keys.end());
  for (const Values& row : shot.own) append(record, row);
  for (const Values& row : shot.couplings) append(record, row);
  append(record, terms);
  return record;
}

/// Returns the terms that are left.
std::span<const double> unpack(std::span<const double> record, Information::Shot& shot) {
  shot.photons = record[0];
  shot.keys.assign(record.begin() + 2, record.begin() + 2 + static_cast<int>(record[1]));
  shot.couplings.resize(shot.keys.size());
  std::size_t next = 2 + shot.keys.size();
  for (const std::span<Values> rows : {std::span<Values>(shot.own), std::span(shot.couplings)}) {
    for (Values& row : rows) row = values_at(record, std::exchange(next, next + value::count));
  }
  return record.subspan(next);
}

/// The Gaussian model has more parameters and cheaper evaluations, and its boxes are cut at the result.
constexpr int sampled_evaluations_to_come_near = 16, gaussian_evaluations_to_come_near = 100;

ShotFit come_near(SharedState& common, CutShot& cut, bool trusts_panels) {
  if (!common.problem.settings.is_sampled()) return fit_shot(common, cut, gaussian_evaluations_to_come_near).fit;
  if (trusts_panels) return fit_shot(common, cut, sampled_evaluations_to_come_near).fit;

  // Misplaced panels would spoil the other values. Those are fitted only to learn how finely to sample the peaks.
  if (common.problem.settings.oversample == 0)
    cut.detector.oversample = fit_shot(common, cut, sampled_evaluations_to_come_near).fit.oversample;
  const ShotModel whole = std::exchange(cut.model, cut.model.with_scale_alone());
  ShotFit fit = fit_shot(common, cut, 2).fit;
  cut.model = whole;
  return fit;
}

}  // namespace

void add_terms(std::span<const double> terms, std::span<double> sums) {
  for (std::size_t i = 0; i < terms.size(); i += 2) sums[static_cast<std::size_t>(terms[i])] += terms[i + 1];
}

JointFit::JointFit(SharedState& common, Ranks& ranks, bool trusts_panels)
    : common_(common), ranks_(ranks), shots_(common.problem.shots) {
  const Problem& problem = common.problem;
  state_ = fit_each_shot(common, ranks, true, [&](std::size_t shot) {
    CutShot cut(common, shot);
    const std::vector<ShotFit>& resumed = problem.resumed.fits;
    ShotFit fit = shot < resumed.size() ? resumed[shot] : come_near(common, cut, trusts_panels);
    if (!fit.has_model()) return fit;
    cut.detector.oversample = fit.oversample;
    shots_[shot] = std::make_unique<ModelledBoxes>(common, cut, cut.shoeboxes_at(fit.values),
                                                   [](const Box& /*unused*/) { return true; });
    fit.boxes = static_cast<int>(shots_[shot]->boxes().size());
    fit.pixels = static_cast<int>(shots_[shot]->shoeboxes().pixels.size());
    return fit;
  });
  for (const ShotFit& fit : state_.fits) append(point_, fit.values);
  point_ = share_from_first_rank(ranks, std::move(point_));
}

void JointFit::visit(const Work& work, const Take& take) {
  const std::size_t shots = shots_.size(), first = point_.size() - shots * value::count;
  over_shots(
      common_.engine, ranks_, shots,
      [&](std::size_t shot) {
        return shots_[shot] ? work(*shots_[shot], values_at(point_, first + shot * value::count)) : Record{};
      },
      [&](std::size_t shot, const Record& record) {
        if (!record.empty()) take(shot, record);
      });
}

/// Every rank makes the pass that the first one names.
JointFit::Pass JointFit::follow(SharedPart& shared, Pass pass, std::span<const double> point, const Take& take) {
  Record message(point.begin(), point.end());
  message.push_back(static_cast<double>(pass));
  point_ = share_from_first_rank(ranks_, std::move(message));
  pass = static_cast<Pass>(static_cast<int>(point_.back()));
  point_.pop_back();
  shared.apply(std::span(point_).first(point_.size() - shots_.size() * value::count));
  const auto record_of = [&](ModelledBoxes& boxes, const Values& values) {
    return pass == Pass::target ? target_record(shared, boxes, values) : round_record(shared, boxes, values);
  };
  if (pass != Pass::end) visit(record_of, take);
  return pass;
}

double JointFit::target(SharedPart& shared, std::span<const double> point, std::span<double> slopes) {
  const std::size_t first = point.size() - shots_.size() * value::count;
  double total = 0;
  follow(shared, Pass::target, point, [&](std::size_t shot, const Record& record) {
    total += record[0];
    std::copy_n(&record[1], value::count, &slopes[first + shot * value::count]);
    add_terms(std::span(record).subspan(1 + value::count), slopes);
  });
  total += shared.restrain(point.first(first), slopes.first(first));
  const Problem& problem = common_.problem;
  if (problem.on_step) {
    problem.on_step({"evaluations at most", static_cast<std::size_t>(state_.search.evaluations),
                     static_cast<std::size_t>(problem.settings.most_evaluations), outcome_.targets.back()});
  }
  return total;
}

Information JointFit::begin_round(SharedPart& shared, std::span<const double> point) {
  Information::Shot held;
  for (int i = 0; i < value::count; ++i) held.own[i][i] = 1;
  Information information{shared.prior(), std::vector(shots_.size(), held)};
  double& total = outcome_.targets.emplace_back();
  follow(shared, Pass::begin_round, point, [&](std::size_t shot, const Record& record) {
    total += record[0];
    add_terms(unpack(std::span(record).subspan(1), information.shots[shot]), information.shared);
  });
  return information;
}

std::vector<double> JointFit::run(SharedPart& shared) {
  Record start = shared.start();
  const auto size = std::ssize(start);
  if (ranks_.rank() > 0) {
    while (follow(shared, Pass::end, {}, {}) != Pass::end) {
    }
    return {point_.begin(), point_.begin() + size};
  }
  const Problem& problem = common_.problem;
  Search& search = state_.search;
  append(start, point_);
  if (search.point.empty()) search.point = start;
  if (search.point.size() != start.size()) throw InputError("the checkpoint has another number of parameters");
  if (std::ranges::any_of(state_.fits, &ShotFit::has_model)) {
    const Objective objective{
        [&](std::span<const double> point, std::span<double> slopes) { return target(shared, point, slopes); },
        [&](std::span<const double> point) { return begin_round(shared, point); }};
    outcome_.verdict = minimise(objective, search, problem.settings.most_evaluations, [&] {
      if (problem.on_checkpoint) problem.on_checkpoint(state_);
    });
  }
  follow(shared, Pass::end, search.point, {});
  return {point_.begin(), point_.begin() + size};
}

void JointFit::finish(Outcome& outcome) {
  std::vector<ShotFit> fits = state_.fits;
  const auto judged = [](ModelledBoxes& boxes, const Values& values) {
    ShotFit fit{.verdict = Verdict::converged, .values = values};
    judge_fit(boxes, fit);
    return fit.numbers();
  };
  double total = 0;
  visit(judged, [&](std::size_t shot, const Record& record) {
    ShotFit& fit = fits[shot];
    const ShotFit moved = ShotFit::of_numbers(record);
    fit.values = moved.values;
    fit.crystal = moved.crystal;
    fit.target = moved.target;
    fit.chi2 = moved.chi2;
    fit.misfit = moved.misfit;
    fit.evaluations += state_.search.evaluations;
    total += moved.target;
    // Its own fit only had to come near.
    const bool is_converged = outcome_.verdict == Verdict::converged;
    fit.verdict =
        is_converged || moved.verdict == Verdict::strayed ? moved.verdict : outcome_.verdict.value_or(fit.verdict);
  });
  if (outcome_.verdict) outcome_.targets.push_back(total);
  if (ranks_.rank() > 0) return;
  outcome = outcome_;
  for (const ShotFit& fit : fits) outcome.evaluations += fit.evaluations;
  outcome.examples = examples_of(common_, fits);
  outcome.fits = std::move(fits);
}

}  // namespace ewald::refine
