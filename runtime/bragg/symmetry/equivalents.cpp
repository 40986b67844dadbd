#include "runtime/bragg/symmetry/equivalents.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <tuple>

#include "codelets/bragg/scale/reindex.hpp"
#include "runtime/bragg/scale/unique_reflections.hpp"
#include "runtime/model/median.hpp"

namespace ewald::bragg {
namespace {

constexpr std::size_t rows_to_visit = 300'000, max_rows_of_crystal = 1'000'000, rows_to_keep = 50'000;
constexpr float min_partiality = 0.4F;
constexpr std::size_t max_shells = 40, min_reflections_in_shell = 25;

struct Row {
  float inv_d2;
  std::uint32_t row, entry, crystal;
};

struct Scaled {
  model::Miller unique;
  float inv_d2, intensity, sigma;
  Equivalent equivalent;
  std::uint32_t block;  // Of observations that share a rough scale.
};

/// What the merge did to the rows of one entry of the table.
struct Treatment {
  Hkl indices(Hkl given) const { return reindexing != nullptr ? changed(given, *reindexing) : given; }

  const Mat3* reindexing;
  double flux;
};

std::vector<Treatment> treatments_of(const Observations& table, const MergeSettings& settings,
                                     const MergeResult& result) {
  const bool has_rlp = !std::visit([](const auto& column) { return column.empty(); }, table.rlp);
  const bool needs_flux = !result.flux.empty() && !(settings.may_change_rlp && has_rlp);
  std::vector<Treatment> all(table.crystals.size());
  for (std::size_t entry = 0, frame = 0; entry < all.size(); ++entry) {
    frame += entry > 0 && !table.crystals[entry].shares_frame ? 1 : 0;
    all[entry] = {result.used_reference ? &result.reindexings[entry] : nullptr, needs_flux ? result.flux[frame] : 1};
  }
  return all;
}

/// Of every `stride`-th crystal, and of the entries that is_kept(entry) lets through.
std::vector<Row> innermost_rows(const Observations& table, const Mat3& reciprocal, std::size_t stride,
                                std::size_t count, const auto& is_kept) {
  std::vector<Row> rows;
  float max_inv_d2 = INFINITY;
  const auto keep_innermost = [&] {
    if (rows.size() <= count) return;
    std::ranges::nth_element(rows, rows.begin() + std::ptrdiff_t(count), {}, &Row::inv_d2);
    max_inv_d2 = rows[count].inv_d2;
    rows.resize(count);
  };
  std::size_t crystal = 0, crystal_start = 0;
  for (std::uint32_t entry = 0, first = 0; entry < table.crystals.size(); first += table.crystals[entry++].count) {
    if (entry > 0 && (table.phi.empty() || table.crystals[entry].starts_sweep)) {
      ++crystal;
      crystal_start = first;
    }
    if (crystal % stride != 0 || first - crystal_start > max_rows_of_crystal || !is_kept(entry)) continue;
    for (std::uint32_t row = first; row < first + table.crystals[entry].count; ++row) {
      if (!table.partiality.empty() && !(table.partiality[row] >= min_partiality)) continue;
      const Vec3 q = reciprocal * table.hkl[row].vector();
      const auto inv_d2 = static_cast<float>(dot(q, q));
      if (inv_d2 <= max_inv_d2) rows.push_back({inv_d2, row, entry, static_cast<std::uint32_t>(crystal / stride)});
    }
    if (rows.size() > 8 * count) keep_innermost();
  }
  keep_innermost();
  return rows;
}

std::vector<Mat3> inverses_of(const Rotations& rotations) {
  std::vector<Mat3> inverses(rotations.size());
  for (std::size_t i = 0; i < inverses.size(); ++i) inverses[i] = rotations.matrices()[rotations.inverse_of(i)];
  return inverses;
}

/// Sets the unique reflection, which is the greatest image of the indices, and the way back from it. False if there are
/// several ways.
bool reduce(Vec3 hkl, std::span<const Mat3> inverses, Scaled& own) {
  bool is_special = false;
  own.unique = {0, 0, 0};
  for (std::size_t i = 0; i < inverses.size(); ++i) {
    model::Miller image = to_miller(hkl * inverses[i]);
    const bool is_mate = image < model::Miller{0, 0, 0};
    if (is_mate) image = {-image[0], -image[1], -image[2]};
    if (image < own.unique) continue;
    is_special = image == own.unique;
    own.unique = image;
    own.equivalent.rotation = static_cast<std::uint8_t>(i);
    own.equivalent.is_mate = is_mate;
  }
  return !is_special;
}

/// The variance of the true intensities, by Wilson's distribution from their median, but no more than they show.
double signal_variance(std::span<const Scaled* const> rising) {
  const auto quantile = [&](std::size_t quarters) { return rising[rising.size() * quarters / 4]->intensity; };
  std::vector<double> sigmas(rising.size());
  std::ranges::transform(rising, sigmas.begin(), &Scaled::sigma);
  constexpr double normal_quartiles = 1.349, wilson_quartiles = 1.099;  // Their distance in standard deviations.
  const double noise = normal_quartiles * model::median_of(std::move(sigmas)), spread = quantile(3) - quantile(1);
  const double shown = std::max(spread * spread - noise * noise, 0.0) / (wilson_quartiles * wilson_quartiles);
  return std::min(shown, std::pow(std::max<double>(quantile(2), 0) / std::numbers::ln2, 2));
}

void rank_shell(std::span<Scaled> shell) {
  std::vector<Scaled*> rising(shell.size());
  for (std::size_t i = 0; i < shell.size(); ++i) rising[i] = &shell[i];
  std::ranges::sort(rising, {}, &Scaled::intensity);
  const double signal = signal_variance(rising);
  for (std::size_t first = 0, end = 0; first < rising.size(); first = end) {
    while (end < rising.size() && rising[end]->intensity == rising[first]->intensity) ++end;
    for (Scaled* own : std::span(rising).subspan(first, end - first)) {
      own->equivalent.rank = static_cast<float>(first + end) / static_cast<float>(2 * rising.size()) - 0.5F;
      own->equivalent.reliability = static_cast<float>(signal / (signal + std::pow(own->sigma, 2)));
    }
  }
}

std::vector<Scaled> scaled_rows(const Observations& table, const MergeSettings& settings, const MergeResult& result) {
  const model::SpaceGroup& group = settings.space_group;
  const Mat3 reciprocal = inverse(group.symmetrized(settings.cell).axes());
  const Columns columns = to_columns(table, table.rlp);
  const std::vector<Treatment> treatments = treatments_of(table, settings, result);
  const std::vector<Mat3> inverses = inverses_of(Rotations(group.rotations()));
  const auto is_merged = [&](std::size_t entry) { return result.scales[entry].standing == Standing::merged; };
  const std::size_t stride = table.hkl.size() / rows_to_visit + 1;

  std::vector<Scaled> all;
  for (const auto& [inv_d2, row, entry, crystal] : innermost_rows(table, reciprocal, stride, rows_to_keep, is_merged)) {
    Scaled own{};
    if (!columns.is_usable(row) || !reduce(treatments[entry].indices(table.hkl[row]).vector(), inverses, own) ||
        group.is_absent(own.unique))
      continue;
    const CrystalScale& fitted = result.scales[entry];
    double scale = columns.stored_partiality(row) * treatments[entry].flux *
                   std::exp(fitted.log_scale - fitted.b_factor * inv_d2 / 2);
    if (settings.normalize_flux && !table.flux.empty() && table.flux[row] > 0) scale *= table.flux[row];
    const Vec3 q = reciprocal * model::to_vector(own.unique);
    own.inv_d2 = static_cast<float>(dot(q, q));
    own.intensity = static_cast<float>(columns.corrected_intensity(row) / scale);
    own.sigma = static_cast<float>(columns.corrected_sigma(row) / scale);
    own.equivalent.crystal = crystal;
    if (std::isfinite(own.intensity) && std::isnormal(own.sigma)) all.push_back(own);
  }
  return all;
}

/// Sorts the rows by resolution, with equivalents side by side. Returns the reflections, still without observations.
Equivalents group_rows(std::vector<Scaled>& rows, const Rotations& rotations) {
  std::ranges::sort(rows, {},
                    [](const Scaled& own) { return std::tie(own.inv_d2, own.unique, own.equivalent.crystal); });
  Equivalents sample;
  for (std::size_t i = 1; i <= rows.size(); ++i) {
    if (i < rows.size() && rows[i].unique == rows[i - 1].unique) continue;
    sample.starts.push_back(i);
    const Vec3 unique = model::to_vector(sample.uniques.emplace_back(rows[i - 1].unique));
    Subgroup& stabilizer = sample.stabilizers.emplace_back();
    for (std::size_t r = 0; r < rotations.size(); ++r) {
      const Vec3 image = rounded(unique * rotations.matrices()[r]);
      stabilizer[r] = image == unique || image == -unique;
    }
  }
  return sample;
}

std::vector<std::span<Scaled>> shells_of(std::span<Scaled> rows, const Equivalents& sample) {
  const std::size_t count = std::clamp<std::size_t>(sample.reflections() / min_reflections_in_shell, 1, max_shells);
  const auto start_of = [&](std::size_t shell) { return sample.starts[sample.reflections() * shell / count]; };
  std::vector<std::span<Scaled>> shells;
  for (std::size_t i = 0; i < count && !rows.empty(); ++i)
    shells.push_back(rows.subspan(start_of(i), start_of(i + 1) - start_of(i)));
  return shells;
}

void fill(Equivalents& sample, std::span<const Scaled> rows) {
  for (const Scaled& own : rows) {
    sample.all.push_back(own.equivalent);
    sample.crystals = std::max<std::size_t>(sample.crystals, own.equivalent.crystal + 1);
  }
}

/// Divides each block by the ratio of its intensities to their shells' medians. The strongest are clipped.
void divide_by_scales(std::span<const std::span<Scaled>> shells, std::size_t blocks) {
  constexpr double max_ratio = 20;
  std::vector<double> sums(blocks), weights(blocks);
  for (const std::span<Scaled> shell : shells) {
    std::vector<double> intensities(shell.size());
    std::ranges::transform(shell, intensities.begin(), &Scaled::intensity);
    const double median = model::median_of(std::move(intensities));
    if (!(median > 0)) continue;
    for (const Scaled& own : shell) {
      const double weight = 1 / (1 + std::pow(own.sigma / (3 * median), 2));
      sums[own.block] += weight * std::clamp(own.intensity / median, -max_ratio, max_ratio);
      weights[own.block] += weight;
    }
  }
  constexpr double min_scale = 0.01;
  for (const std::span<Scaled> shell : shells) {
    for (Scaled& own : shell) {
      const auto scale = static_cast<float>(std::max((sums[own.block] + 1) / (weights[own.block] + 1), min_scale));
      own.intensity /= scale;
      own.sigma /= scale;
    }
  }
}

/// Takes a line in 1/d² out of each block's ranks: what its scale and its B factor have left there would pass for
/// symmetry.
void remove_trends(std::span<Scaled> rows, std::size_t blocks) {
  struct Sums {
    double weight = 1, x = 0, xx = 0.1, y = 0, xy = 0;  // They start with restraints to no trend.
  };
  std::vector<Sums> all(blocks);
  const auto position = [&](const Scaled& own) { return own.inv_d2 / rows.back().inv_d2 - 0.5; };
  for (const Scaled& own : rows) {
    const double weight = own.equivalent.reliability, x = position(own);
    Sums& sums = all[own.block];
    sums.weight += weight;
    sums.x += weight * x;
    sums.xx += weight * x * x;
    sums.y += weight * own.equivalent.rank;
    sums.xy += weight * x * own.equivalent.rank;
  }
  for (Scaled& own : rows) {
    const auto& [weight, x, xx, y, xy] = all[own.block];
    const double slope = (weight * xy - x * y) / (weight * xx - x * x);
    own.equivalent.rank -= static_cast<float>((y - slope * x) / weight + slope * position(own));
  }
}

}  // namespace

Equivalents sample_equivalents(const Observations& table, const MergeSettings& settings, const MergeResult& result) {
  std::vector<Scaled> rows = scaled_rows(table, settings, result);
  Equivalents sample = group_rows(rows, Rotations(settings.space_group.rotations()));
  for (const std::span<Scaled> shell : shells_of(rows, sample)) rank_shell(shell);
  fill(sample, rows);
  return sample;
}

Equivalents sample_unscaled(const Observations& table, const Mat3& change, const model::UnitCell& cell,
                            const model::SpaceGroup& group, const Rotations& rotations, std::size_t count) {
  constexpr std::size_t visits_for_one_kept = 4, min_crystals = 100, rows_in_block = 200;
  const Mat3 reciprocal = inverse(cell.axes()), to_primitive = group.to_primitive();
  const std::size_t crystals = crystal_rows(table).size();
  const std::size_t stride = std::min(table.hkl.size() / (visits_for_one_kept * count), crystals / min_crystals) + 1;
  std::vector<Row> chosen = innermost_rows(table, reciprocal * change, stride, count, [](std::size_t) { return true; });
  std::ranges::sort(chosen, {}, &Row::row);

  const Columns columns = to_columns(table, table.rlp);
  const std::vector<Mat3> inverses = inverses_of(rotations);
  std::vector<Scaled> rows;
  std::uint32_t blocks = 0;
  for (std::size_t i = 0, block_start = 0; i < chosen.size(); ++i) {
    const auto& [inv_d2, row, entry, crystal] = chosen[i];
    const bool has_full_block_left = i + rows_in_block < chosen.size() && chosen[i + rows_in_block].crystal == crystal;
    if (i == 0 || crystal != chosen[i - 1].crystal ||
        (entry != chosen[i - 1].entry && i >= block_start + rows_in_block && has_full_block_left)) {
      ++blocks;
      block_start = i;
    }
    const Vec3 hkl = change * table.hkl[row].vector();
    if (!columns.is_usable(row) || !is_whole(to_primitive * hkl)) continue;
    Scaled own{.intensity = static_cast<float>(columns.corrected_intensity(row) / columns.stored_partiality(row)),
               .sigma = static_cast<float>(columns.corrected_sigma(row) / columns.stored_partiality(row)),
               .equivalent = {.crystal = crystal},
               .block = blocks - 1};
    reduce(hkl, inverses, own);
    const Vec3 q = reciprocal * model::to_vector(own.unique);
    own.inv_d2 = static_cast<float>(dot(q, q));
    if (std::isfinite(own.intensity) && std::isnormal(own.sigma)) rows.push_back(own);
  }

  Equivalents sample = group_rows(rows, rotations);
  const std::vector<std::span<Scaled>> shells = shells_of(rows, sample);
  for (int pass = 0; pass < 2; ++pass) divide_by_scales(shells, blocks);
  for (const std::span<Scaled> shell : shells) rank_shell(shell);
  remove_trends(rows, blocks);
  fill(sample, rows);
  constexpr std::size_t min_crystals_of_spot_list = 20;  // With fewer, what is listed tells more of their orientations.
  sample.is_spot_list = crystals >= min_crystals_of_spot_list &&
                        std::ranges::all_of(rows, [](const Scaled& own) { return own.intensity > own.sigma; });
  sample.has_all_crystals = stride == 1;
  if (sample.has_all_crystals) sample.crystals = crystals;
  return sample;
}

}  // namespace ewald::bragg
