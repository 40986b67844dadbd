#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "codelets/bragg/scale/still_steps.hpp"
#include "runtime/bragg/scale/scale_model.hpp"
#include "runtime/model/median.hpp"

namespace ewald::bragg {
namespace {

using P = StillCrystal;

constexpr int cycles = 4;
/// The parameters beyond the usual ones slow refinement down. Past this many crystals, a few of them
/// first show whether those are needed.
constexpr std::size_t max_crystals_without_probe = 1000, probed_crystals = 128;

/// How each parameter may vary among the crystals.
struct Spread {
  double first, least;  // Standard deviations.
  bool has_free_mean;
};
constexpr std::array<Spread, P::parameters> spreads{{{1, 0.3, true},
                                                     {5, 1, false},
                                                     {0.7, 0.15, true},
                                                     {0.7, 0.15, true},
                                                     {0.7, 0.15, true},
                                                     {1.5, 0.7, true},
                                                     {2e-3, 2e-4, false},
                                                     {2e-3, 2e-4, false},
                                                     {2e-3, 1e-4, true},
                                                     {1e-3, 1e-4, false},
                                                     {1e-3, 1e-4, false},
                                                     {0.05, 0.005, false},
                                                     {0.05, 0.005, false},
                                                     {0.15, 0.02, false},
                                                     {0.15, 0.02, false}}};

double posterior_variance(const StillCrystal& crystal, int parameter) {
  double variance = 0;
  for (int i = parameter; i < P::parameters; ++i)
    variance += std::pow(crystal.covariance_root[i * (i + 1) / 2 + parameter], 2);
  return variance;
}

/// A weak crystal tells little of its own B factor or rocking curve, so each is restrained to the distribution that
/// all the crystals show.
class StillModel : public ScaleModel {
 public:
  explicit StillModel(const ScalingData& data)
      : data_(data), crystals_(data.engine.array<StillCrystal>(data.crystals.size())) {
    std::ranges::transform(data.crystals, crystals_.begin(), [](RowRange rows) { return StillCrystal{rows}; });
    if (!data.settings.scale) return;
    ObservationBuffers buffers = data.buffers;
    if (!data.settings.post_refine) buffers.angle = {};
    for_parts(StartScales::cost({{}, rows()}), [&](Item& item, std::size_t rows, const Buffer<StillCrystal>& part) {
      buffers.submit<StartScales>(item, {data.terms.reciprocal, rows, data.wilson}, part);
    });
    find_signals();
    if (data.settings.post_refine && !data.table.dpsi.empty() && !data.table.partiality.empty()) lend_curves();
    for (std::size_t i = 0; i < crystals_.size(); ++i) {
      crystals_[i].has_signal = crystals_[i].has_signal && data.reindexing.operators[i].has_value();
      crystals_[i].has_relative_width =
          data.settings.post_refine && data.table.dpsi.empty() && !data.table.partiality.empty();
    }
    for (int k = 0; k < P::parameters; ++k) {
      priors_.means[k] = static_cast<float>(mean_of(k, [k](const StillCrystal& own) { return departure(own, k); }));
      priors_.sigmas[k] = static_cast<float>(spreads[k].first);
    }
    centre();
  }

  void apply(Item& item, const SortedTerms& terms) const override {
    const Buffer<const StillCrystal> crystals = item.input(crystals_, "crystals");
    for (const SortedTerms::Share& share : terms.shares()) {
      ApplyScales::Params params{data_.terms, data_.settings.scale};
      params.observations = share.terms.size();
      params.first_rank = share.first_rank;
      item.set_owner(share.owner);
      data_.buffers.submit<ApplyScales>(item, params, crystals, terms.ranks(), share.terms);
    }
  }

  bool refine(const SortedTerms& terms, int cycle) override {
    const auto count = static_cast<float>(std::ranges::count(crystals_, true, &StillCrystal::has_signal));
    if (count < 2) return false;
    std::vector<Buffer<Term>> parts(terms.shares().size());
    std::ranges::transform(terms.shares(), parts.begin(), &SortedTerms::Share::terms);
    RefineScales::Params params{data_.terms, data_.weighting, priors_, cycle == 0 ? 4 : 3, 1 - 1 / count};
    params.observations = rows();
    if (cycle == 1 && !fits_all_) fits_all_ = needs_all_parameters(params, terms, parts);
    params.fits_all = fits_all_;
    constexpr float held = 1e-6F;
    if (!fits_all_) std::fill(params.priors.sigmas + P::usual_parameters, std::end(params.priors.sigmas), held);
    for_parts(RefineScales::cost(params), [&](Item& item, std::size_t rows, const Buffer<StillCrystal>& part) {
      params.observations = rows;
      data_.buffers.submit<RefineScales>(item, params, terms.ranks(), parts, part);
    });
    for (int k = 0; k < (fits_all_ ? P::parameters : P::usual_parameters); ++k) learn_prior(k);
    centre();
    return cycle + 1 < cycles;
  }

  void describe(MergeResult& result) const override {
    for (std::size_t i = 0; i < crystals_.size(); ++i) {
      const StillCrystal& own = crystals_[i];
      result.scales.push_back(
          {own.has_signal ? Standing::merged : Standing::blank, log_scale_on_sphere(own), own.values[P::b_factor]});
    }
  }

 private:
  std::size_t rows() const { return data_.buffers.hkl.size(); }

  /// Refines copies of some crystals, and asks whether their further parameters stray further than noise would take
  /// them.
  bool needs_all_parameters(RefineScales::Params params, const SortedTerms& terms,
                            const std::vector<Buffer<Term>>& parts) const {
    constexpr double min_variance_ratio = 1.5;  // Noise gives 1, to within 0.1.
    const Array<StillCrystal> sample = data_.engine.array<StillCrystal>(probed_crystals);
    for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = crystals_[i * crystals_.size() / sample.size()];
    params.observations = rows() * sample.size() / crystals_.size();
    params.step = 1;
    Item item(data_.engine);
    prefer_gpus(item);
    data_.buffers.submit<RefineScales>(item, params, terms.ranks(), parts, item.output(sample, "crystals"));
    item.finish().get();
    for (int pair = P::usual_parameters; pair < P::parameters; pair += 2) {
      double squares = 0, of_noise = 0;
      for (const StillCrystal& own : sample) {
        for (int k = pair; k < pair + 2 && has_parameter(own, k); ++k) {
          const double variance = posterior_variance(own, k);
          if (!(variance > 0)) continue;
          squares += own.values[k] * own.values[k] / variance;
          of_noise += 1 - variance / std::pow(priors_.sigmas[k], 2);
        }
      }
      if (squares > min_variance_ratio * of_noise && of_noise > 0) return true;
    }
    return false;
  }

  /// Where most crystals are faint, one that does not reach the usual limit is no different from the rest.
  void find_signals() {
    constexpr double usual_limit = 4, share_of_median = 1.0 / 3;
    constexpr double min_median = 2;  // Noise gives about 1.
    std::vector<double> all(crystals_.size());
    std::ranges::transform(crystals_, all.begin(), &StillCrystal::signal_sigmas);
    const double median = model::median_of(std::move(all));
    const double limit = median > min_median ? std::min(usual_limit, share_of_median * median) : usual_limit;
    for (StillCrystal& own : crystals_) own.has_signal = own.signal_sigmas > limit;
  }

  /// Adds a crystal's rows to the width's sums, and returns its incident wave vector if they tell it.
  std::optional<Vec3> add_to_curve(std::size_t crystal, CurveSums& sums) const {
    sums.sphere = {};
    for (std::size_t i = crystals_[crystal].rows.first; i < crystals_[crystal].rows.end; ++i) {
      if (data_.columns.is_usable(i)) sums.add(data_.q_of(crystal, i), data_.table.dpsi[i], data_.table.partiality[i]);
    }
    double s0[3];
    return sums.sphere.solve(s0) ? std::optional(Vec3{s0[0], s0[1], s0[2]}) : std::nullopt;
  }

  /// A crystal with too few reflections for a curve of its own, as a small cell has, starts from that of all. Without
  /// one, its intensities would fall with the resolution as the curve widens.
  void lend_curves() {
    const auto needs_curve = [this](const StillCrystal& own) {
      return own.has_signal && !own.has_rocking_curve &&
             std::any_of(data_.table.dpsi.data() + own.rows.first, data_.table.dpsi.data() + own.rows.end,
                         [](float dpsi) { return std::abs(dpsi) > 0; });
    };
    if (std::ranges::none_of(crystals_, needs_curve)) return;
    constexpr std::size_t sample_size = 1000;
    CurveSums all;
    std::vector<double> wave_numbers;
    for (std::size_t i = 0; i < crystals_.size(); i += crystals_.size() / sample_size + 1) {
      if (const std::optional<Vec3> s0 = add_to_curve(i, all)) wave_numbers.push_back(length(*s0));
    }
    double width[2];
    if (wave_numbers.empty() || !all.solve_width(width)) return;
    const double wave_number = model::median_of(std::move(wave_numbers));
    for (std::size_t i = 0; i < crystals_.size(); ++i) {
      StillCrystal& own = crystals_[i];
      if (!needs_curve(own)) continue;
      CurveSums sums;
      // Under three reflections tell no beam, and no rotation about it either.
      const Vec3 beam = unit(add_to_curve(i, sums).value_or(Vec3{0, 0, 1}));
      start_curve({data_.terms.reciprocal, 0, data_.wilson}, wave_number * beam, width, own);
      own.first_log_scale += log_width(own, data_.wilson.max_inv_d2);
      own.values[P::log_scale] = own.first_log_scale;
    }
  }

  /// Calls submit(item, rows, crystals) for each task's crystals, and waits.
  template <class Submit>
  void for_parts(Cost cost, const Submit& submit) {
    Item item(data_.engine);
    prefer_gpus(item);
    // A GPU's task reads all columns, however few its crystals, so each gets only one.
    const std::size_t owners = owners_for(data_.engine, rows());
    std::vector<Range> parts = item.split(Cost{cost.cpu, 0}, crystals_.size());
    if (owners > parts.size()) parts = split_evenly(crystals_.size(), owners);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const Range range = parts[part];
      if (owners > 0) item.set_owner(part % owners);
      submit(item, rows() * range.count / crystals_.size(),
             item.output(crystals_.slice(range.first, range.count), "crystals"));
    }
    item.finish().get();
  }

  static bool has_parameter(const StillCrystal& crystal, int k) {
    return crystal.has_signal &&
           (crystal.has_rocking_curve || k < P::domain || (k == P::domain && crystal.has_relative_width));
  }
  /// What the prior is about.
  static double departure(const StillCrystal& crystal, int k) {
    return crystal.values[k] - (k == P::log_scale ? crystal.first_log_scale : 0);
  }
  double log_scale_on_sphere(const StillCrystal& crystal) const {
    return crystal.values[P::log_scale] - log_width(crystal, data_.wilson.max_inv_d2);
  }

  /// Over the crystals that have a parameter.
  template <class Value>
  double mean_of(int k, const Value& value_of) const {
    double sum = 0, count = 0;
    for (const StillCrystal& own : crystals_) {
      if (!has_parameter(own, k)) continue;
      sum += value_of(own);
      count += 1;
    }
    return count > 0 ? sum / count : 0;
  }

  void learn_prior(int k) {
    constexpr double guess_weight = 1;
    double count = 0, sum = 0, squares = 0, freedom = 0;
    for (const StillCrystal& own : crystals_) {
      if (!has_parameter(own, k)) continue;
      const double miss = departure(own, k) - priors_.means[k];
      count += 1;
      sum += miss;
      squares += miss * miss;
      freedom += std::max(1 - posterior_variance(own, k) / std::pow(priors_.sigmas[k], 2), 0.0);
    }
    if (count == 0) return;
    // The prior held each crystal back, so their mean goes further than they went; but at most twice as far, since
    // parameters that trade off against each other would overshoot.
    if (spreads[k].has_free_mean) priors_.means[k] += static_cast<float>(sum / std::max(freedom, count / 2));
    const double sigma = evident_sigma(squares - sum * sum / count, freedom, spreads[k].first, guess_weight);
    priors_.sigmas[k] = static_cast<float>(std::max(sigma, spreads[k].least));
  }

  /// The data leave the overall scale and B factor open. They are those of the mean crystal.
  void centre() {
    const auto scale =
        static_cast<float>(mean_of(P::log_scale, [this](const StillCrystal& own) { return log_scale_on_sphere(own); }));
    const auto b =
        static_cast<float>(mean_of(P::b_factor, [](const StillCrystal& own) { return own.values[P::b_factor]; }));
    for (StillCrystal& own : crystals_) {
      if (!own.has_signal) continue;
      own.values[P::log_scale] -= scale;
      own.values[P::b_factor] -= b;
    }
    priors_.means[P::log_scale] -= scale;
  }

  const ScalingData& data_;
  Array<StillCrystal> crystals_;
  StillPriors priors_{};
  bool fits_all_ = crystals_.size() <= max_crystals_without_probe;
};

}  // namespace

std::unique_ptr<ScaleModel> make_still_model(const ScalingData& data) { return std::make_unique<StillModel>(data); }

}  // namespace ewald::bragg
