#include "runtime/bragg/symmetry/ambiguity.hpp"

#include <algorithm>
#include <cmath>

#include "codelets/bragg/scale/reindex.hpp"
#include "codelets/core/error.hpp"
#include "runtime/bragg/symmetry/correlation.hpp"
#include "runtime/bragg/symmetry/crystal_sorting.hpp"
#include "runtime/bragg/symmetry/reference_indexing.hpp"
#include "runtime/bragg/symmetry/settings.hpp"

namespace ewald::bragg {
namespace {

std::vector<Reindex::Known> rank_reference(std::span<const ReferenceIntensity> reference, const Mat3& reciprocal,
                                           const Keying& keying) {
  constexpr std::size_t shell_size = 200;
  struct Row {
    double length, intensity;
    std::uint32_t key;
  };
  std::vector<Row> rows;
  const Mat3 axes = inverse(reciprocal);
  for (const auto& [hkl, intensity] : reference) {
    const double q = length(reciprocal * model::to_vector(hkl));
    bool is_in_box = std::isfinite(intensity);
    for (int i = 0; i < 3; ++i) is_in_box = is_in_box && q * length(axes.row[i]) <= keying.limits[i];
    if (is_in_box) rows.push_back({q, intensity, keying.key(hkl[0], hkl[1], hkl[2])});
  }
  std::ranges::stable_sort(rows, {}, &Row::length);
  std::vector<Reindex::Known> known;
  const std::size_t shells = rows.size() / shell_size + 1;
  for (std::size_t shell = 0; shell < shells; ++shell) {
    const std::size_t first = rows.size() * shell / shells, count = rows.size() * (shell + 1) / shells - first;
    const std::span<Row> own(rows.data() + first, count);
    std::ranges::stable_sort(own, {}, &Row::intensity);
    for (std::size_t i = 0; i < count; ++i) known.push_back({own[i].key, (i + 0.5F) / count - 0.5F});
  }
  std::ranges::stable_sort(known, {}, &Reindex::Known::key);
  return known;
}

/// By chance, under one crystal in twenty has a lead of 2.
void require_decisive(const Array<Reindex::Choice>& choices) {
  const auto compared = std::count_if(choices.begin(), choices.end(), [](auto own) { return !std::isnan(own.lead); });
  const auto decided = std::count_if(choices.begin(), choices.end(), [](auto own) { return own.lead >= 2; });
  if (compared == 0) {
    throw InputError(
        "the reference does not hold the crystals' reflections in each of their indexings; it must be in "
        "the same point group, and overlap in resolution");
  }
  if (4 * decided <= compared + 2) {
    throw InputError("the reference tells the indexing of only " + std::to_string(decided) + " of " +
                     std::to_string(compared) +
                     " crystals, so the merge would be twinned; it is of another structure, or it or the crystals are "
                     "twinned or have the higher symmetry");
  }
}

/// Crystals can be sorted by their noise too. So half of the reflections sort them, and in the other half each
/// alternative must then agree less than the group's own operations do.
bool can_sort(const Equivalents& sample, const Rotations& rotations, const Subgroup& group) {
  constexpr double significant_errors = 3;
  std::vector<std::size_t> bins;
  for (std::size_t i = 0; i < rotations.size(); ++i)
    bins.push_back(
        std::min(rotations.first_of(group, i, group), rotations.first_of(group, rotations.inverse_of(i), group)));
  bins.push_back(bins[rotations.identity()]);
  const std::vector<Correlation> each =
      correlate(sample, rotations, sort_crystals(sample, rotations, group, Fold::odd).turns, 2, bins);
  const Agreement own = each[bins.back()].agreement();
  return std::ranges::all_of(bins, [&](std::size_t bin) {
    const Agreement other = each[bin].agreement();
    return bin == bins.back() ||
           own.correlation - other.correlation > significant_errors * std::hypot(own.error, other.error);
  });
}

/// What the crystals of a sample agree on.
struct Consensus {
  std::vector<std::optional<Mat3>> operators;  // If the sample has all crystals.
  std::vector<ReferenceIntensity> reference;   // Otherwise.
};

Consensus find_consensus(const Observations& table, const model::SpaceGroup& group, const model::UnitCell& cell) {
  constexpr std::size_t sample_size = 200'000;
  const Rotations rotations(lattice_rotations(group, cell, ambiguous_obliquity));
  Subgroup own;
  for (const Mat3& rotation : group.rotations()) own.set(rotations.find(rotation));
  const Equivalents sample = sample_unscaled(table, Mat3{}, cell, group, rotations, sample_size);
  if (!can_sort(sample, rotations, own)) {
    throw InputError("in " + group.name() + " with this cell, each crystal can be indexed in " +
                     std::to_string(rotations.size() / own.count()) +
                     " ways, and merging them as they are could give twinned data. They do not tell their indexing "
                     "among themselves: they have too little in common, or are twinned, or have the higher symmetry; "
                     "give a reference to choose between the ways (--reference)");
  }
  CrystalSorting sorting = sort_crystals(sample, rotations, own, Fold::all);
  if (!sample.has_all_crystals) return {.reference = std::move(sorting.mean_ranks)};
  Consensus consensus;
  for (std::size_t i = 0; i < sample.crystals; ++i) {
    consensus.operators.push_back(sorting.leads[i] >= 1 ? std::optional(rotations.matrices()[sorting.turns[i]])
                                                        : std::nullopt);
  }
  return consensus;
}

Buffer<const Hkl> reindexed_on_host(Engine& engine, const Observations& table, std::span<const RowRange> crystals,
                                    std::span<const std::optional<Mat3>> operators) {
  const Array<Hkl> hkl = engine.array<Hkl>(table.hkl.size());
  for (std::size_t i = 0; i < crystals.size(); ++i) {
    for (std::size_t row = crystals[i].first; row < crystals[i].end; ++row)
      hkl[row] = changed(table.hkl[row], operators[i].value_or(zero_matrix));
  }
  return engine.constant(hkl, "hkl");
}

}  // namespace

Reindexing index_as_reference(Engine& engine, const Observations& table, const MergeSettings& settings,
                              const UniqueReflections& unique, std::span<const RowRange> crystals,
                              ObservationBuffers& buffers) {
  Reindexing result{std::vector<std::optional<Mat3>>(crystals.size(), Mat3{})};
  const std::vector<Mat3> others = settings.space_group.alternative_indexings(unique.cell(), ambiguous_obliquity);
  if (others.empty() || settings.is_consistently_indexed) return result;
  if (settings.reference.empty() && crystals.size() == 1) return result;
  result.used_reference = true;
  Consensus consensus;
  if (settings.reference.empty()) consensus = find_consensus(table, settings.space_group, unique.cell());
  if (!consensus.operators.empty()) {
    result.operators = std::move(consensus.operators);
    buffers.hkl = reindexed_on_host(engine, table, crystals, result.operators);
    return result;
  }
  const std::vector<ReferenceIntensity>& reference =
      settings.reference.empty() ? consensus.reference : settings.reference;
  if (cell_mismatch(settings.reference_cell.value_or(unique.cell()), unique.cell()) > max_cell_mismatch) {
    throw InputError("the reference's cell is more than 5 % or 3 degrees from the crystals'");
  }
  Reindex::Params params{
      unique.keying(), unique.reciprocal(), static_cast<int>(others.size() + 1), {}, buffers.hkl.size()};
  params.keying.anomalous = false;
  std::copy(others.begin(), others.end(), params.changes + 1);
  Item item(engine);
  prefer_gpus(item);
  const Buffer<Hkl> reindexed = engine.temporary<Hkl>(buffers.hkl.size(), "hkl");
  const Array<Reindex::Choice> choices = engine.array<Reindex::Choice>(crystals.size());
  buffers.submit<Reindex>(
      item, params, item.copy_in<RowRange>(crystals, "crystals"),
      item.copy_in<Reindex::Known>(rank_reference(reference, unique.reciprocal(), params.keying), "reference"),
      reindexed, item.output(choices, "choices"));
  item.finish().get();
  require_decisive(choices);
  buffers.hkl = reindexed;
  std::ranges::transform(choices, result.operators.begin(), [&](const Reindex::Choice& choice) {
    return choice.change >= 0 ? std::optional(params.changes[choice.change]) : std::nullopt;
  });
  return result;
}

std::vector<std::optional<Mat3>> resolve_ambiguity(Engine& engine, const Observations& observations,
                                                   const MergeSettings& settings) {
  ObservationBuffers buffers = to_buffers(engine, observations, observations.rlp);
  const UniqueReflections unique(engine, settings, observations.hkl.span());
  return index_as_reference(engine, observations, settings, unique, crystal_rows(observations), buffers).operators;
}

}  // namespace ewald::bragg
