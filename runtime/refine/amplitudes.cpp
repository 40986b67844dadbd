#include <algorithm>
#include <cmath>

#include "runtime/engine/over_ranks.hpp"
#include "runtime/refine/error_model.hpp"
#include "runtime/refine/joint.hpp"

namespace ewald::refine {
namespace {

/// A shot with less of an intensity's Hessian than this, over the restraint's, is left out of the error model.
constexpr double min_weight_over_restraint = 1e-3;
/// An intensity is written if its sigma is below this share of its restraint's, which then has under 4 % of the weight.
constexpr double max_sigma_over_restraint = 0.2;
constexpr double min_signal_to_noise_for_scale = 3;

/// So weak that it only fixes intensities that no shot determines, and the scale that they share with the shots.
double restraint_of(const Reference::Row& row) { return 5 * (row.shell_mean + row.intensity); }

/// A weak intensity must be free to be negative, or its mean would be biased. But that must leave every pixel a
/// variance, so below zero the intensity bends from its value towards −depth.
class Intensities : public SharedPart {
 public:
  Intensities(SharedState& state, std::vector<double> depths)
      : state_(state), rows_(state.problem.reference.rows()), depths_(std::move(depths)) {}

  std::vector<double> start() const override { return state_.problem.reference.intensities(); }

  void apply(std::span<const double> values) override {
    std::vector<double> intensities(values.size());
    for (std::size_t row = 0; row < values.size(); ++row)
      intensities[row] = values[row] < 0 ? depths_[row] * std::tanh(values[row] / depths_[row]) : values[row];
    state_.intensities.set(intensities);
    if (state_.problem.settings.is_sampled())
      state_.table = state_.table.with_scale_factors(state_.engine, intensities);
  }

  double restrain(std::span<const double> values, std::span<double> slopes) const override {
    double total = 0;
    for (std::size_t row = 0; row < values.size(); ++row) {
      const double sigma = restraint_of(rows_[row]), strain = (values[row] - rows_[row].intensity) / sigma;
      // Without this, a value whose intensity has reached its bound would lose its slope and drift.
      const double sunk = std::min(values[row] / depths_[row], 0.0), past = std::min(sunk + 1, 0.0) / 2;
      total += (strain * strain + past * past) / 2;
      slopes[row] = slopes[row] * (1 - std::pow(std::tanh(sunk), 2)) + strain / sigma + past / (2 * depths_[row]);
    }
    return total;
  }

  std::vector<double> prior() const override {
    std::vector<double> diagonal(rows_.size());
    std::ranges::transform(rows_, diagonal.begin(), [](const auto& row) { return std::pow(restraint_of(row), -2); });
    return diagonal;
  }

  Wanted wanted() const override { return {.intensities = true}; }

  void add_slopes(const ShotLikelihood& likelihood, Record& terms) const override {
    for (const ShotTerm& term : likelihood.intensities)
      terms.insert(terms.end(), {static_cast<double>(term.row), term.slope});
  }

  Information::Shot inform(const ModelledBoxes& boxes, const Values& values, Record& terms) const override {
    const ShotInformation found = information_of(boxes, values, ForEachBox::intensity);
    for (std::size_t box = 0; box < boxes.boxes().size(); ++box)
      terms.insert(terms.end(), {1.0 * boxes.boxes()[box].row, found.of_intensities[box]});
    return found.shot;
  }

 private:
  SharedState& state_;
  const std::vector<Reference::Row>& rows_;
  std::vector<double> depths_;
};

/// For each row, the size of the negative intensity that halves the variance of the first of its pixels.
std::vector<double> depths_of(JointFit& fit, const Reference& reference, Ranks& ranks) {
  std::vector<double> depths;
  for (const Reference::Row& row : reference.rows()) depths.push_back(restraint_of(row));
  const auto of_shot = [](const ModelledBoxes& boxes, const Values& values) {
    Record terms;
    const Peaks peaks(boxes.model, values, boxes.detector());
    for (const Box& box : boxes.boxes()) {
      const Peak peak = peaks.on_panel(box.hkl, box.place.panel);
      const double top = peak.photons / std::max(2 * pi * std::pow(std::min(peak.sigma_x, peak.sigma_y), 2), 1.0);
      terms.insert(terms.end(), {1.0 * box.row, 0.5 * box.noise / top});
    }
    return terms;
  };
  fit.visit(of_shot, [&](std::size_t /*shot*/, const Record& terms) {
    for (std::size_t i = 0; i < terms.size(); i += 2) {
      double& depth = depths[static_cast<std::size_t>(terms[i])];
      depth = std::min(depth, terms[i + 1]);
    }
  });
  return share_from_first_rank(ranks, std::move(depths));
}

std::vector<ShotTerm> terms_of(const ModelledBoxes& boxes, const Values& values) {
  std::vector<ShotTerm> terms =
      boxes.likelihood(values, {.intensities = true, .hessians = true}).value_or(ShotLikelihood{}).intensities;
  std::erase_if(terms, [&](const ShotTerm& term) {
    const double restraint = restraint_of(boxes.shared().problem.reference.rows()[term.row]);
    return !(std::abs(term.hessian) * restraint * restraint > min_weight_over_restraint);
  });
  return terms;
}

/// For each row, over all shots. Every rank gets them.
std::vector<double> hessians_of(JointFit& fit, const Reference& reference, Ranks& ranks) {
  const auto of_shot = [](const ModelledBoxes& boxes, const Values& values) {
    Record record;
    for (const ShotTerm& term : terms_of(boxes, values))
      record.insert(record.end(), {static_cast<double>(term.row), term.hessian});
    return record;
  };
  std::vector<double> hessians(reference.rows().size());
  fit.visit(of_shot, [&](std::size_t /*shot*/, const Record& record) { add_terms(record, hessians); });
  return share_from_first_rank(ranks, std::move(hessians));
}

std::vector<ShotTerm> shot_terms(JointFit& fit, std::span<const double> hessians) {
  const auto of_shot = [&](const ModelledBoxes& boxes, const Values& values) {
    std::vector<ShotTerm> terms = terms_of(boxes, values);
    set_leverages(boxes, values, hessians, terms);
    Record record;
    for (const ShotTerm& term : terms)
      record.insert(record.end(), {static_cast<double>(term.row), term.slope, term.hessian, term.leverage});
    return record;
  };
  std::vector<ShotTerm> terms;
  fit.visit(of_shot, [&](std::size_t /*shot*/, const Record& record) {
    for (std::size_t i = 0; i < record.size(); i += 4)
      terms.push_back({static_cast<std::size_t>(record[i]), record[i + 1], record[i + 2], record[i + 3]});
  });
  return terms;
}

std::vector<RefinedIntensity> determined(const Reference& reference, std::span<const double> intensities,
                                         std::span<const double> hessians, std::span<const ShotTerm> terms) {
  std::vector<int> shots(intensities.size());
  for (const ShotTerm& term : terms) shots[term.row] += term.hessian > min_share_of_shot * hessians[term.row] ? 1 : 0;
  std::vector<RefinedIntensity> refined;
  for (std::size_t row = 0; row < intensities.size(); ++row) {
    const double sigma = 1 / std::sqrt(hessians[row]);
    if (sigma < max_sigma_over_restraint * restraint_of(reference.rows()[row]))
      refined.push_back({row, intensities[row], sigma, sigma, shots[row]});
  }
  return refined;
}

/// Gives the intensities the sum that the reference has, over those above 3 sigma.
void rescale(const Reference& reference, AmplitudeOutcome& outcome) {
  double wanted = 0, found = 0;
  for (const RefinedIntensity& own : outcome.intensities) {
    if (!reference.rows()[own.row].is_known || own.intensity < min_signal_to_noise_for_scale * own.sigma) continue;
    wanted += reference.rows()[own.row].intensity;
    found += own.intensity;
  }
  const double factor = wanted > 0 && found > 0 ? wanted / found : 1;
  for (RefinedIntensity& own : outcome.intensities) {
    own.intensity *= factor;
    own.hessian_sigma *= factor;
    own.sigma *= factor;
  }
  for (ShotFit& fit : outcome.fits) fit.crystal.scale /= factor;
}

}  // namespace

AmplitudeOutcome refine_amplitudes(Engine& engine, const Problem& problem, Ranks& ranks) {
  SharedState state(engine, problem);
  JointFit fit(state, ranks, true);
  Intensities intensities(state, depths_of(fit, problem.reference, ranks));
  fit.run(intensities);
  const std::vector<double> hessians = hessians_of(fit, problem.reference, ranks);
  const std::vector<ShotTerm> terms = shot_terms(fit, hessians);
  AmplitudeOutcome outcome;
  fit.finish(outcome);
  outcome.intensities = determined(problem.reference, state.intensities.values(), hessians, terms);
  outcome.shells = widen_errors(problem.reference, terms, outcome.intensities);
  rescale(problem.reference, outcome);
  return outcome;
}

}  // namespace ewald::refine
