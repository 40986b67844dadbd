#include "runtime/bragg/merge.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "codelets/core/error.hpp"
#include "runtime/bragg/flux.hpp"
#include "runtime/engine/item.hpp"

namespace ewald::bragg {
namespace {

constexpr int scaling_cycles = 5;
/// Indexing lets lengths differ by 2 % from the cell's, so it can swap two axes that differ by as much.
constexpr double ambiguous_obliquity = 1.2;

Keying make_keying(const Observations& observations, const MergeSettings& settings, const Mat3& reciprocal) {
  double greatest = 0;
  for (const Hkl& hkl : observations.hkl) {
    const Vec3 q = reciprocal * hkl.vector();
    greatest = std::max(greatest, dot(q, q));
  }
  Keying keying{};
  const Mat3 axes = inverse(reciprocal);
  double keys = 1;
  for (int i = 0; i < 3; ++i) {
    const double limit = 1.05 * std::sqrt(greatest) * length(axes.row[i]) + 1;  // With room for another indexing.
    keys *= 2 * limit + 1;
    if (keys >= Keying::none || limit > INT16_MAX) {
      throw InputError("the indices reach a resolution of " + std::to_string(1 / std::sqrt(greatest)) +
                       " Å, within which this cell has too many reflections");
    }
    keying.limits[i] = static_cast<int>(limit);
  }
  for (const Mat3& rotation : settings.space_group.point_group()) {
    for (int i = 0; i < 9; ++i)
      keying.rotations[keying.operations][i] = static_cast<std::int8_t>(rotation.row[i / 3][i % 3]);
    ++keying.operations;
  }
  keying.anomalous = settings.anomalous;
  return keying;
}

class Merger {
 public:
  Merger(Engine& engine, const Observations& observations, const MergeSettings& settings)
      : engine_(engine),
        observations_(observations),
        settings_(settings),
        size_(observations.hkl.size()),
        cell_(settings.space_group.symmetrized(settings.cell)),
        reciprocal_(inverse(cell_.axes())),
        keying_(make_keying(observations, settings, reciprocal_)),
        crystals_(engine.array<CrystalScale>(observations.crystals.size())) {
    std::uint32_t first = 0;
    for (std::size_t i = 0; i < crystals_.size(); ++i) {
      const Observations::Crystal& crystal = observations.crystals[i];
      if (i == 0 || !crystal.shares_frame) frame_starts_.push_back(first);
      crystals_[i] = {first, first + crystal.count,
                      static_cast<std::uint32_t>(2 * (frame_starts_.size() - 1) + (crystal.frame & 1))};
      first += crystal.count;
    }
    frame_starts_.push_back(first);
  }

  MergeResult run() {
    const std::vector<Mat3> changes = indexings_to_choose_from();
    hkl_ = engine_.constant(observations_.hkl, "hkl");
    intensity_ = engine_.constant(observations_.intensity, "intensity");
    sigma_ = engine_.constant(observations_.sigma, "sigma");
    partiality_ = engine_.constant(observations_.partiality, "partiality");
    dpsi_ = engine_.constant(observations_.dpsi, "dpsi");
    rlp_ = engine_.constant(normalized_rlp(), "rlp");
    if (!changes.empty()) reindex(changes);
    classify();
    list_reflections(scale_and_merge());
    return std::move(result_);
  }

 private:
  template <class K, class... B>
  void submit(Item& item, const typename K::Params& params, const B&... buffers) const {
    item.submit<K>(params, hkl_, intensity_, sigma_, rlp_, partiality_, dpsi_, buffers...);
  }

  /// Every stage reads all the observations, so a GPU that has them keeps the work.
  void prefer_gpus(Item& item) const { item.split({1, 1e-6}, 1); }

  std::vector<Mat3> indexings_to_choose_from() const {
    std::vector<Mat3> changes = settings_.space_group.alternative_indexings(cell_, ambiguous_obliquity);
    if (changes.empty() || settings_.is_consistently_indexed) return {};
    if (settings_.reference.empty() && crystals_.size() == 1) return {};
    if (settings_.reference.empty()) {
      throw InputError("in " + settings_.space_group.name() + " with this cell, each crystal can be indexed in " +
                       std::to_string(changes.size() + 1) +
                       " ways, and merging them as they are would give twinned data; "
                       "give a reference to choose between them (--reference)");
    }
    changes.insert(changes.begin(), Mat3{});
    return changes;
  }

  Array<float> normalized_rlp() {
    if (!settings_.normalize_flux || observations_.background.empty()) return observations_.rlp;
    Array<float> rlp = engine_.array<float>(size_);
    std::fill(std::copy(observations_.rlp.begin(), observations_.rlp.end(), rlp.begin()), rlp.end(), 1.0F);
    const Array<double> flux = normalize_flux(engine_, frame_starts_, observations_.background, rlp).get();
    result_.flux.assign(flux.begin(), flux.end());
    return rlp;
  }

  void reindex(const std::vector<Mat3>& changes) {
    Reindex::Params params{keying_, static_cast<int>(changes.size()), {}, size_};
    params.keying.anomalous = false;
    std::copy(changes.begin(), changes.end(), params.changes);
    std::vector<Reindex::Known> known;
    const Mat3 axes = cell_.axes();
    for (const auto& [hkl, intensity] : settings_.reference) {
      const double q = length(reciprocal_ * model::to_vector(hkl));
      bool is_in_box = std::isfinite(intensity);
      for (int i = 0; i < 3; ++i) is_in_box = is_in_box && q * length(axes.row[i]) <= keying_.limits[i];
      if (is_in_box) known.push_back({params.keying.key(hkl[0], hkl[1], hkl[2]), static_cast<float>(intensity)});
    }
    std::stable_sort(known.begin(), known.end(), [](const auto& a, const auto& b) { return a.key < b.key; });
    Item item(engine_);
    prefer_gpus(item);
    const Buffer<Hkl> reindexed = engine_.temporary<Hkl>(size_, "hkl");
    const Array<std::int32_t> choices = engine_.array<std::int32_t>(crystals_.size());
    submit<Reindex>(item, params, item.input(crystals_, "crystals"), item.copy_in<Reindex::Known>(known, "reference"),
                    reindexed, item.output(choices, "choices"));
    item.finish().get();
    hkl_ = reindexed;
    for (const std::int32_t choice : choices) {
      if (choice != 0) ++(choice < 0 ? result_.unmatched_crystals : result_.reindexed_crystals);
    }
    if (result_.unmatched_crystals == choices.size())
      throw InputError("the reference shares too few reflections with any crystal");
  }

  void classify() {
    const auto room =
        std::min<std::size_t>(size_, 2 * keying_.place(keying_.limits[0], keying_.limits[1], keying_.limits[2]) + 2);
    const Array<std::uint32_t> count = engine_.array<std::uint32_t>(1);
    keys_ = engine_.array<std::uint32_t>(room);
    starts_ = engine_.array<std::uint32_t>(room + 1);
    ranks_ = engine_.temporary<std::uint32_t>(size_, "ranks");
    const Classify::Params params{keying_, size_};
    Item item(engine_);
    prefer_gpus(item);
    item.submit<Classify>(params, hkl_, intensity_, sigma_,
                          engine_.temporary<std::uint64_t>(Classify::scratch_words(params), "scratch"), ranks_,
                          item.output(starts_, "starts"), item.output(keys_, "keys"), item.output(count, "count"));
    item.finish().get();
    keys_ = keys_.slice(0, count[0] - (keys_[count[0] - 1] == Keying::none ? 1 : 0));
    starts_ = starts_.slice(0, keys_.size() + 1);
    result_.unusable = size_ - starts_[keys_.size()];
    if (keys_.empty()) throw InputError("no observation has a finite intensity and a positive sigma");
  }

  Array<MergedSums> scale_and_merge() {
    Item item(engine_);
    prefer_gpus(item);
    Array<MergedSums> sums = engine_.array<MergedSums>(keys_.size());
    const Buffer<MergedSums> merged = item.output(sums, "merged");
    const Buffer<CrystalScale> crystals = item.output(crystals_, "crystals");
    const Buffer<const std::uint32_t> starts = item.input(starts_, "starts");
    const Buffer<Term> terms = engine_.temporary<Term>(size_, "terms");
    const ScaleParams all{reciprocal_, size_};
    if (settings_.scale) {
      const bool post_refines = settings_.post_refine && !partiality_.empty() && !dpsi_.empty();
      if (post_refines) submit<StartScales>(item, all, crystals);
      const Buffer<float> others = engine_.temporary<float>(size_, "others");
      for (int cycle = 0; cycle < scaling_cycles; ++cycle) {
        submit<ApplyScales>(item, {all, true}, crystals, ranks_, terms);
        item.submit<MergeTerms>({size_, true, false}, starts, terms, merged, others);
        refine(item, crystals, others, post_refines);
      }
    }
    submit<ApplyScales>(item, {all, settings_.scale}, crystals, ranks_, terms);
    item.submit<MergeTerms>({size_, settings_.scale, settings_.reject_outliers}, starts, terms, merged,
                            Buffer<float>{});
    item.finish().get();
    result_.scales.assign(crystals_.begin(), crystals_.end());
    return sums;
  }

  void refine(Item& item, const Buffer<CrystalScale>& crystals, const Buffer<float>& others, bool post_refines) {
    const double step = 1 - 1.0 / static_cast<double>(frame_starts_.size() - 1);
    std::vector<Buffer<CrystalScale>> parts;
    const Cost cost{RefineScales::cost({{reciprocal_, size_}}).cpu, 0};
    for (const Range& range : item.split(cost, crystals.size())) {
      parts.push_back(engine_.temporary<CrystalScale>(range.count, "crystals"));
      const ScaleParams own{reciprocal_, size_ * range.count / crystals.size()};
      submit<RefineScales>(item, {own, range.first, starts_[keys_.size()], post_refines, step}, crystals, ranks_,
                           others, parts.back());
    }
    item.submit<CentreScales>({}, parts, crystals);
  }

  void list_reflections(const Array<MergedSums>& sums) {
    for (std::size_t i = 0; i < sums.size(); ++i) {
      result_.rejected += sums[i].rejected;
      if (sums[i].count == 0) continue;
      const Hkl own = keying_.indices(keys_[i]);
      const auto [hkl, isym] = settings_.space_group.reduce({own.h, own.k, own.l});
      const bool is_mate = settings_.anomalous && isym % 2 == 0 && !settings_.space_group.is_centric(hkl);
      result_.reflections.push_back({sums[i], hkl, is_mate, 1 / length(reciprocal_ * model::to_vector(hkl))});
    }
    if (result_.reflections.empty()) throw InputError("no observation has a partiality of 0.2 or more");
    std::sort(result_.reflections.begin(), result_.reflections.end(), [](const auto& a, const auto& b) {
      return std::tie(a.hkl, a.is_friedel_mate) < std::tie(b.hkl, b.is_friedel_mate);
    });
  }

  Engine& engine_;
  const Observations& observations_;
  const MergeSettings& settings_;
  std::size_t size_;
  model::UnitCell cell_;
  Mat3 reciprocal_;
  Keying keying_;
  Array<CrystalScale> crystals_;
  std::vector<std::uint32_t> frame_starts_;
  Buffer<const Hkl> hkl_;
  Buffer<const float> intensity_, sigma_, rlp_, partiality_, dpsi_;
  Buffer<std::uint32_t> ranks_;
  Array<std::uint32_t> keys_, starts_;
  MergeResult result_;
};

}  // namespace

MergeResult merge(Engine& engine, const Observations& observations, const MergeSettings& settings) {
  settings.space_group.require_compatible(settings.cell);
  const std::size_t size = observations.hkl.size();
  if (size == 0) throw InputError("there are no observations to merge");
  if (size > most_observations) throw InputError("there are more than 2^31 observations");
  std::size_t counted = 0;
  for (const Observations::Crystal& crystal : observations.crystals) counted += crystal.count;
  bool agree = counted == size && observations.intensity.size() == size && observations.sigma.size() == size;
  for (const Array<float>* column :
       {&observations.background, &observations.rlp, &observations.partiality, &observations.dpsi}) {
    agree = agree && (column->empty() || column->size() == size);
  }
  if (!agree) throw InputError("the columns and the crystals do not agree on the number of observations");
  return Merger(engine, observations, settings).run();
}

}  // namespace ewald::bragg
