#include "runtime/bragg/scale/merge.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "codelets/bragg/scale/reindex.hpp"
#include "codelets/core/error.hpp"
#include "runtime/bragg/scale/fit_deficit.hpp"
#include "runtime/bragg/scale/flux.hpp"
#include "runtime/bragg/scale/residuals.hpp"
#include "runtime/bragg/scale/scale_model.hpp"
#include "runtime/engine/host_loop.hpp"

namespace ewald::bragg {
namespace {

constexpr double min_sweep_partiality = 0.5, min_still_partiality = 0.2;
/// SdAdd until it is fitted, and for data that are too few for that.
constexpr float sweep_sd_add = 0.03F, still_sd_add = 0.2F, sd_add_without_partialities = 1;

constexpr std::size_t listed_rows_in_task = 1 << 17;
struct ListObservations {
  static constexpr char name[] = "bragg.list_observations";
  static constexpr double seconds = 1e-3;
};

std::size_t size_of(const Reals& column) {
  return std::visit([](const auto& own) { return own.size(); }, column);
}

void validate(const Observations& table, const MergeSettings& settings) {
  settings.space_group.require_compatible(settings.cell);
  const std::size_t size = table.hkl.size();
  if (size == 0) throw InputError("there are no observations to merge");
  if (size > most_observations) throw InputError("there are more than 2^31 observations");
  bool agree = table.size() == size && size_of(table.intensity) == size && size_of(table.sigma) == size &&
               table.i_sum.size() == table.sigma_sum.size();
  for (const std::size_t own :
       {size_of(table.background), size_of(table.rlp), table.partiality.size(), table.dpsi.size(), table.phi.size(),
        table.i_sum.size(), table.flux.size(), table.fit_share.size()}) {
    agree = agree && (own == 0 || own == size);
  }
  if (!agree) throw InputError("the columns and the crystals do not agree on the number of observations");
  if (size_of(table.background) > 0 && size_of(table.rlp) > 0 && table.background.index() != table.rlp.index()) {
    throw InputError("the backgrounds and rlp must have one precision");
  }
  if (!(settings.least_partiality.value_or(1) > 0 && settings.least_partiality.value_or(1) <= 1))
    throw InputError("the least partiality must lie between 0 and 1");
}

/// From an even sample of the rows.
WilsonCurve wilson_curve(const Columns& columns, const Mat3& reciprocal) {
  constexpr std::size_t sample_size = 100'000;
  const auto for_each_row = [&](const auto& take) {
    for (std::size_t i = 0; i < columns.hkl.size; i += columns.hkl.size / sample_size + 1) {
      const Vec3 q = reciprocal * columns.hkl[i].vector();
      if (columns.is_usable(i) && columns.stored_partiality(i) > 0) take(i, static_cast<float>(dot(q, q)));
    }
  };
  WilsonCurve curve{.max_inv_d2 = 1e-6F};
  for_each_row([&](std::size_t /*row*/, float inv_d2) { curve.max_inv_d2 = std::max(curve.max_inv_d2, inv_d2); });
  struct Sums {
    double intensity = 0, variance = 0, partiality = 0;
  };
  std::array<Sums, WilsonCurve::shells> sums;
  for_each_row([&](std::size_t row, float inv_d2) {
    Sums& own = sums[curve.shell_of(inv_d2)];
    own.intensity += columns.corrected_intensity(row);
    own.variance += std::pow(columns.corrected_sigma(row), 2);
    own.partiality += columns.stored_partiality(row);
  });
  for (int shell = 0; shell < WilsonCurve::shells; ++shell) {
    const Sums& own = sums[shell];
    if (!(own.intensity > 0)) continue;
    // In Wilson's distribution the standard deviation is the mean.
    const double mean = own.intensity / own.partiality;
    curve.means[shell] = static_cast<float>(mean);
    curve.weights[shell] = static_cast<float>(mean / (mean * mean + own.variance / own.partiality));
  }
  return curve;
}

class Merger {
 public:
  Merger(Engine& engine, const Observations& table, const MergeSettings& settings)
      : engine_(engine),
        table_(table),
        settings_(settings),
        unique_(engine, settings, table.hkl.span()),
        data_{engine, table, settings} {}

  MergeResult run() {
    prepare();
    const std::unique_ptr<ScaleModel> model = is_sweep() ? make_sweep_model(data_) : make_still_model(data_);
    const bool joins_mates_to_scale = settings_.anomalous && settings_.scale;
    if (joins_mates_to_scale) scale_with_mates_joined(*model);
    unique_.classify(data_.buffers);
    SortedTerms terms(engine_, unique_);
    const bool fits_errors = settings_.scale || settings_.reject_outliers;
    if (joins_mates_to_scale) {
      terms.choose_sample(2 * error_sample_size);
      fit_errors(*model, terms, settings_.reject_outliers);  // Anomalous differences are no longer among them.
    } else if (fits_errors) {
      scale(*model, terms);
    }

    const Array<MergedSums> sums = engine_.array<MergedSums>(unique_.size());
    if (settings_.lists_observations) terms.choose_sample(table_.hkl.size());
    Item item(engine_);
    prefer_gpus(item);
    if (!fits_errors) model->apply(item, terms);
    const bool keeps_sigmas = !fits_errors || (!settings_.scale && !is_sweep());
    terms.merge(item, {0, data_.weighting, settings_.reject_outliers, keeps_sigmas}, sums);
    if (settings_.lists_observations) terms.fetch_sample(item);
    item.finish().get();

    if (keeps_sigmas) data_.weighting = {};
    result_.error_a = data_.weighting.sd_fac;
    result_.error_c = std::sqrt(data_.weighting.relative_variance(data_.weighting.max_inv_d2 / 2));
    unique_.list(sums, result_);
    model->describe(result_);
    count_the_rest();
    if (settings_.lists_observations || result_.used_reference) list_reindexings();
    if (settings_.lists_observations) list_observations(scaled_values(terms.sample(), sums));
    if (result_.merged > 0) return std::move(result_);
    throw InputError(result_.silent_crystals > 0 ? "no crystal has a signal to scale"
                                                 : "no observation has the least partiality that is merged");
  }

 private:
  bool is_sweep() const { return !table_.phi.empty(); }
  /// A sweep without the column fit_share is another program's, whose fits are taken as it means them.
  bool corrects_fits() const {
    return settings_.scale && !table_.i_sum.empty() && (!is_sweep() || !table_.fit_share.empty());
  }

  /// A still's flux is its mean background.
  template <class Real>
  Reals rlp_over_backgrounds(const Array<Real>& backgrounds) {
    if (!settings_.normalize_flux || backgrounds.empty()) return table_.rlp;
    std::vector<std::uint32_t> frame_starts;
    for (std::size_t i = 0; i < data_.crystals.size(); ++i) {
      if (i == 0 || !table_.crystals[i].shares_frame) frame_starts.push_back(data_.crystals[i].first);
    }
    frame_starts.push_back(backgrounds.size());
    const Array<Real> given = size_of(table_.rlp) > 0 ? std::get<Array<Real>>(table_.rlp) : Array<Real>{};
    Array<Real> rlp = settings_.may_change_rlp ? given : Array<Real>{};
    if (rlp.empty()) {
      rlp = engine_.array<Real>(backgrounds.size());
      std::fill(std::copy(given.begin(), given.end(), rlp.begin()), rlp.end(), 1);
    }
    const Array<double> flux = normalize_flux(engine_, frame_starts, backgrounds, rlp).get();
    result_.flux.assign(flux.begin(), flux.end());
    return rlp;
  }

  /// A sweep's flux is a column. So is the share of its fits, for a table that has no box sums to tell it better.
  Reals rlp_over_columns() const {
    const Array<float> flux = settings_.normalize_flux ? table_.flux : Array<float>{};
    const Array<float> share = corrects_fits() ? Array<float>{} : table_.fit_share;
    if (flux.empty() && share.empty()) return table_.rlp;
    const auto at = [](const Array<float>& own, std::size_t i) {
      return own.empty() || std::isnan(own[i]) ? 1 : own[i];
    };
    const Columns columns = to_columns(table_, table_.rlp);
    const Array<float> rlp = engine_.array<float>(table_.hkl.size());
    for (std::size_t i = 0; i < rlp.size(); ++i)
      rlp[i] = static_cast<float>(columns.correction(i)) / at(flux, i) / at(share, i);
    return rlp;
  }

  void prepare() {
    data_.crystals = crystal_rows(table_);
    rlp_ = is_sweep() ? rlp_over_columns()
                      : std::visit([this](const auto& own) { return rlp_over_backgrounds(own); }, table_.background);
    data_.columns = to_columns(table_, rlp_);
    data_.buffers = to_buffers(engine_, table_, rlp_);
    data_.reindexing = index_as_reference(engine_, table_, settings_, unique_, data_.crystals, data_.buffers);
    data_.wilson = wilson_curve(data_.columns, unique_.reciprocal());
    const double usual_partiality = is_sweep() ? min_sweep_partiality : settings_.scale ? min_still_partiality : 0;
    data_.terms = {.reciprocal = unique_.reciprocal(),
                   .min_partiality = static_cast<float>(settings_.least_partiality.value_or(usual_partiality))};
    float sd_add = sweep_sd_add;
    if (!is_sweep() && !table_.partiality.empty()) sd_add = still_sd_add;
    if (!is_sweep() && table_.partiality.empty() && settings_.scale) sd_add = sd_add_without_partialities;
    data_.weighting = {1, sd_add, sd_add, data_.wilson.max_inv_d2};
    if (is_sweep()) data_.weighting.max_relative_miss = max_sweep_miss;
  }

  /// Merges with the present scales, and fits the error model to the result.
  void fit_errors(const ScaleModel& model, SortedTerms& terms, bool rejects_outliers) {
    Item item(engine_);
    prefer_gpus(item);
    model.apply(item, terms);
    terms.merge(item, {0, data_.weighting, rejects_outliers}, {});
    terms.fetch_sample(item);
    item.finish().get();
    data_.weighting = fit_weighting(terms.sample(), data_.weighting);
  }

  /// Friedel mates differ far less than scales do, and in a low symmetry they are most of a reflection's equivalents.
  void scale_with_mates_joined(ScaleModel& model) {
    const MergeSettings joined{.cell = settings_.cell, .space_group = settings_.space_group};
    UniqueReflections unique(engine_, joined, table_.hkl.span());
    unique.classify(data_.buffers);
    SortedTerms terms(engine_, unique);
    scale(model, terms);
  }

  /// Merging and refinement alternate. Each cycle finds its outliers afresh, and the first has no error model for that.
  /// It ends with the terms of the last scales, and an error model that suits them.
  void scale(ScaleModel& model, SortedTerms& terms) {
    terms.choose_sample(std::max(corrects_fits() ? deficit_sample_size : 2 * error_sample_size, model.sample_size()));
    bool refines = settings_.scale;
    for (int cycle = 0;; ++cycle) {
      fit_errors(model, terms, settings_.reject_outliers && cycle > 0);
      if (!refines) return;
      refines = model.refine(terms, cycle);
      // Once with rough scales, and once with good ones.
      if (corrects_fits() && (cycle == 0 || cycle == 2))
        data_.terms.deficit = fit_deficit(terms.sample(), table_, data_.columns, data_.wilson.max_inv_d2);
    }
  }

  /// Calls take(entry, rows, reindexing operator) for each crystal of a still, or each frame of a sweep.
  void for_each_entry(const auto& take) const {
    for (std::uint32_t entry = 0, crystal = 0, row = 0; entry < table_.crystals.size(); ++entry) {
      crystal += entry > 0 && (table_.crystals[entry].starts_sweep || !is_sweep()) ? 1 : 0;
      take(entry, RowRange{row, row + table_.crystals[entry].count}, data_.reindexing.operators[crystal]);
      row += table_.crystals[entry].count;
    }
  }

  void list_reindexings() {
    for_each_entry([this](std::uint32_t /*entry*/, RowRange /*rows*/, const std::optional<Mat3>& change) {
      result_.reindexings.push_back(change.value_or(Mat3{}));
    });
  }

  void count_the_rest() {
    std::size_t usable = unique_.usable_observations();
    result_.used_reference = data_.reindexing.used_reference;
    for (std::size_t c = 0; c < data_.crystals.size(); ++c) {
      const RowRange rows = data_.crystals[c];
      const std::optional<Mat3>& change = data_.reindexing.operators[c];
      const bool is_silent = change && !is_sweep() && result_.scales[c].standing == Standing::blank;
      result_.reindexed_crystals += change && *change != Mat3{} ? 1 : 0;
      result_.undecided_crystals += change ? 0 : 1;
      result_.silent_crystals += is_silent ? 1 : 0;
      result_.of_crystals_left_out += change ? 0 : rows.end - rows.first;
    }
    for_each_entry([&](std::uint32_t entry, RowRange rows, const std::optional<Mat3>& change) {
      if (!change || result_.scales[entry].standing != Standing::blank) return;
      result_.of_crystals_left_out += rows.end - rows.first;
      for (std::size_t i = rows.first; i < rows.end; ++i) usable -= data_.columns.is_usable(i) ? 1 : 0;
    });
    result_.unusable = table_.hkl.size() - result_.of_crystals_left_out - usable;
    result_.too_partial = usable - result_.merged - result_.rejected;
  }

  struct ScaledValue {
    float intensity, sigma;  // The sigma of a row that is not merged is NaN.
  };

  /// For each row. `all` holds every term.
  Array<ScaledValue> scaled_values(const TermSample& all, const Array<MergedSums>& sums) const {
    Array<ScaledValue> values = engine_.array<ScaledValue>(table_.hkl.size());
    const std::size_t tasks = values.size() / listed_rows_in_task + 1;
    for_each_on_host<ListObservations>(engine_, tasks, [&](std::size_t task) {
      std::fill(values.begin() + values.size() * task / tasks, values.begin() + values.size() * (task + 1) / tasks,
                ScaledValue{0, NAN});
    });
    for_each_on_host<ListObservations>(engine_, tasks, [&](std::size_t task) {
      for (std::size_t i = all.reflections() * task / tasks; i < all.reflections() * (task + 1) / tasks; ++i) {
        const double relative = data_.weighting.relative_variance(all.inv_d2[i]);
        for (const Term& term : all.of(i)) {
          if (!term.is_merged()) continue;
          const double weight = data_.weighting.weight(term, sums[i].intensity, relative);
          values[term.row] = {static_cast<float>(term.value), static_cast<float>(1 / std::sqrt(weight))};
        }
      }
    });
    return values;
  }

  void list_observations(const Array<ScaledValue>& values) {
    struct Start {
      std::uint32_t entry, row;
      std::size_t listed = 0;
    };
    std::vector<Start> starts{{0, 0}};  // Of each task, and then the end.
    for_each_entry([&](std::uint32_t entry, RowRange rows, const std::optional<Mat3>& /*change*/) {
      if (rows.end >= starts.back().row + listed_rows_in_task || entry + 1 == table_.crystals.size())
        starts.push_back({entry + 1, rows.end});
    });
    const auto is_merged = [](const ScaledValue& own) { return !std::isnan(own.sigma); };
    for_each_on_host<ListObservations>(engine_, starts.size() - 1, [&](std::size_t task) {
      starts[task + 1].listed =
          std::count_if(values.begin() + starts[task].row, values.begin() + starts[task + 1].row, is_merged);
    });
    for (std::size_t task = 1; task < starts.size(); ++task) starts[task].listed += starts[task - 1].listed;
    result_.observations.resize(starts.back().listed);
    for_each_on_host<ListObservations>(engine_, starts.size() - 1, [&](std::size_t task) {
      auto row = starts[task].row;
      auto listed = starts[task].listed;
      for (auto entry = starts[task].entry; entry < starts[task + 1].entry; ++entry) {
        for (const std::uint32_t end = row + table_.crystals[entry].count; row < end; ++row) {
          if (!is_merged(values[row])) continue;
          result_.observations[listed++] = {changed(table_.hkl[row], result_.reindexings[entry]),
                                            entry,
                                            values[row].intensity,
                                            values[row].sigma,
                                            data_.columns.stored_partiality(row),
                                            is_sweep() ? table_.phi[row] : 0,
                                            row};
        }
      }
    });
  }

  Engine& engine_;
  const Observations& table_;
  const MergeSettings& settings_;
  UniqueReflections unique_;
  Reals rlp_;
  ScalingData data_;
  MergeResult result_;
};

}  // namespace

MergeResult merge(Engine& engine, const Observations& observations, const MergeSettings& settings) {
  validate(observations, settings);
  return Merger(engine, observations, settings).run();
}

}  // namespace ewald::bragg
