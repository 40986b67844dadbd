#include "runtime/refine/joint.hpp"

#include <algorithm>

#include "runtime/engine/over_ranks.hpp"
#include "runtime/refine/assessment.hpp"

namespace ewald::refine {
namespace {

void append(Record& record, std::span<const double> numbers) {
  record.insert(record.end(), numbers.begin(), numbers.end());
}

/// The target, its slopes by the shot's values, and the terms of those by the shared ones.
Record target_record(const SharedPart& shared, const Subject& subject, const Values& values) {
  diffraction::Request request = subject.model.request();
  shared.ask(request);
  const std::optional<diffraction::Likelihood> likelihood = subject.likelihood(values, std::move(request));
  Values slopes{};
  Record record{likelihood ? subject.model.target(values, *likelihood, slopes) : HUGE_VAL};
  append(record, slopes);
  if (likelihood) shared.add_slopes(*likelihood, record);
  return record;
}

Record information_record(const SharedPart& shared, const Subject& subject, const Values& values) {
  Record terms;
  const Information::Shot shot = shared.inform(subject, values, terms);
  Record record{shot.photons, static_cast<double>(shot.keys.size())};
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

constexpr int evaluations_to_come_near = 16;

/// Misplaced panels would spoil the other values. Those are fitted only to learn how finely the peaks must be sampled.
ShotFit fit_scale_alone(const CutShot& cut, Subject& subject) {
  int oversample = cut.detector.oversample;
  if (subject.workshop().problem.settings.oversample == 0) {
    Subject trial = subject;
    oversample = fit_shot(cut, trial, evaluations_to_come_near).oversample;
  }
  subject.model = subject.model.with_scale_alone();
  ShotFit fit = fit_shot(cut, subject, 2);
  fit.oversample = oversample;
  return fit;
}

}  // namespace

void add_terms(std::span<const double> terms, std::span<double> sums) {
  for (std::size_t i = 0; i < terms.size(); i += 2) sums[static_cast<std::size_t>(terms[i])] += terms[i + 1];
}

JointFit::JointFit(Workshop& workshop, Ranks& ranks, bool trusts_panels)
    : workshop_(workshop), ranks_(ranks), subjects_(workshop.problem.shots) {
  const Problem& problem = workshop.problem;
  const auto is_known = [&](const Box& box) { return problem.reference.rows()[box.row].is_known; };
  state_ = fit_each_shot(workshop, ranks, true, [&](std::size_t shot) {
    const CutShot cut(workshop, shot);
    auto subject = std::make_unique<Subject>(workshop, cut, [](const Box& /*unused*/) { return true; });
    ShotFit fit;
    if (shot < problem.resumed.fits.size()) {
      fit = problem.resumed.fits[shot];
    } else {
      Subject known = std::ranges::all_of(subject->boxes(), is_known) ? *subject : Subject(workshop, cut, is_known);
      fit = trusts_panels ? fit_shot(cut, known, evaluations_to_come_near) : fit_scale_alone(cut, known);
    }
    subject->set_oversample(fit.oversample);
    fit.boxes = static_cast<int>(subject->boxes().size());
    fit.pixels = static_cast<int>(subject->pixels());
    if (fit.has_model()) subjects_[shot] = std::move(subject);
    return fit;
  });
  for (const ShotFit& fit : state_.fits) append(point_, fit.values);
  point_ = share_from_first_rank(ranks, std::move(point_));
}

void JointFit::visit(const Work& work, const Take& take) {
  const std::size_t shots = subjects_.size(), first = point_.size() - shots * value::count;
  workshop_.evaluate.expect(ranks_.share_of(shots));
  over_shots(
      workshop_.engine, ranks_, shots,
      [&](std::size_t shot) {
        return subjects_[shot] ? work(*subjects_[shot], values_at(point_, first + shot * value::count)) : Record{};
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
  shared.apply(std::span(point_).first(point_.size() - subjects_.size() * value::count));
  const auto record = pass == Pass::target ? target_record : information_record;
  if (pass != Pass::end)
    visit([&](const Subject& subject, const Values& values) { return record(shared, subject, values); }, take);
  return pass;
}

double JointFit::target(SharedPart& shared, std::span<const double> point, std::span<double> slopes) {
  const std::size_t first = point.size() - subjects_.size() * value::count;
  double total = 0;
  follow(shared, Pass::target, point, [&](std::size_t shot, const Record& record) {
    total += record[0];
    std::copy_n(&record[1], value::count, &slopes[first + shot * value::count]);
    add_terms(std::span(record).subspan(1 + value::count), slopes);
  });
  total += shared.restrain(point.first(first), slopes.first(first));
  outcome_.targets.push_back(total);
  const Problem& problem = workshop_.problem;
  if (problem.on_step) {
    problem.on_step({"evaluations at most", static_cast<std::size_t>(state_.search.evaluations),
                     static_cast<std::size_t>(problem.settings.most_evaluations), total});
  }
  return total;
}

Information JointFit::information(SharedPart& shared, std::span<const double> point) {
  Information::Shot held;
  for (int i = 0; i < value::count; ++i) held.own[i][i] = 1;
  Information information{shared.prior(), std::vector(subjects_.size(), held)};
  follow(shared, Pass::information, point, [&](std::size_t shot, const Record& record) {
    add_terms(unpack(record, information.shots[shot]), information.shared);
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
  const Problem& problem = workshop_.problem;
  Search& search = state_.search;
  append(start, point_);
  if (search.point.empty()) search.point = start;
  if (search.point.size() != start.size()) throw InputError("the checkpoint has another number of parameters");
  if (std::ranges::any_of(state_.fits, &ShotFit::has_model)) {
    const Objective objective{
        [&](std::span<const double> point, std::span<double> slopes) { return target(shared, point, slopes); },
        [&](std::span<const double> point) { return information(shared, point); }};
    outcome_.verdict = minimise(objective, search, problem.settings.most_evaluations, [&] {
                         if (problem.on_checkpoint) problem.on_checkpoint(state_);
                       }).verdict;
  }
  follow(shared, Pass::end, search.point, {});
  return {point_.begin(), point_.begin() + size};
}

void JointFit::finish(Outcome& outcome) {
  std::vector<ShotFit> fits = state_.fits;
  const auto completed = [](const Subject& subject, const Values& values) {
    return ShotFit{.values = values, .crystal = subject.model.summary(values)}.numbers();
  };
  visit(completed, [&](std::size_t shot, const Record& record) {
    ShotFit& fit = fits[shot];
    const ShotFit moved = ShotFit::of_numbers(record);
    fit.values = moved.values;
    fit.crystal = moved.crystal;
    fit.evaluations += state_.search.evaluations;
    // Its own fit only had to come near.
    if (fit.verdict != Verdict::strayed) fit.verdict = outcome_.verdict.value_or(fit.verdict);
  });
  if (ranks_.rank() > 0) return;
  outcome = outcome_;
  for (const ShotFit& fit : fits) outcome.evaluations += fit.evaluations;
  outcome.galleries = galleries_of(workshop_, fits);
  outcome.fits = std::move(fits);
}

}  // namespace ewald::refine
