#include "runtime/bragg/geometry/detector_refinement.hpp"

#include <algorithm>

#include "runtime/bragg/geometry/header_search.hpp"
#include "runtime/bragg/tabulate.hpp"

namespace ewald::bragg {
namespace {

constexpr std::size_t hits_for_search = 6;
constexpr double min_indexed_share = 0.1;
/// The known cell stands unless the spots contradict it by so many standard uncertainties, and by more than the
/// centroids' systematic errors could: those that all crystals share, and those of each, which average out.
constexpr double min_z_score_of_cell = 4, common_strain_error = 0.002, strain_error_of_crystal = 0.008;

/// Indexes each hit with one crystal, and fits those that have one. Nothing if none has.
std::optional<IndexingOutcome> index_and_fit(Engine& engine, const KnownCell& known, std::span<const FrameResult> hits,
                                             const DetectorMove& move, bool frees_cell) {
  const Integrator indexer(engine,
                           {.known_cell = KnownCell{known.cell, known.space_group, 1, length_tolerance_of_search}});
  std::vector<Future<std::vector<FoundCrystal>>> searches;
  searches.reserve(hits.size());
  for (const FrameResult& hit : hits)
    searches.push_back(indexer.index(hit.beam, move.apply(*hit.detector), hit.spots.span()));
  IndexingOutcome outcome;
  std::vector<model::Experiment> experiments;
  std::vector<model::ReflectionTable::Crystal> entries;
  std::vector<Spot> spots;
  for (std::size_t i = 0; i < hits.size(); ++i) {
    const std::vector<FoundCrystal> found = searches[i].get();
    if (found.empty()) continue;
    outcome.indexed.push_back(i);
    entries.push_back({.frame = static_cast<std::int64_t>(i),
                       .count = static_cast<std::uint32_t>(hits[i].spots.size()),
                       .experiment = static_cast<std::uint32_t>(experiments.size())});
    const model::Crystal& crystal = found[0].crystal;
    experiments.push_back(
        {.beam = hits[i].beam,
         .detector = std::make_shared<const model::Detector>(move.apply(*hits[i].detector)),
         .crystal = frees_cell ? crystal : with_cell(crystal, known.space_group.symmetrized(known.cell))});
    spots.insert(spots.end(), hits[i].spots.begin(), hits[i].spots.end());
  }
  if (experiments.empty()) return {};
  outcome.fit = refine_geometry(experiments, table_of(engine, entries, spots),
                                frees_cell ? GeometrySettings{.has_common_cell = true} : GeometrySettings{.cell = {}});
  outcome.move = outcome.fit.move.after(move);
  return outcome;
}

/// Among the hits with most spots. Nothing if they fit only as another crystal's cell would.
std::optional<IndexingStart> find_start(Engine& engine, const KnownCell& known, std::span<const FrameResult> all_hits) {
  std::vector<FrameResult> hits(all_hits.begin(), all_hits.end());
  std::ranges::stable_sort(hits, std::greater{}, [](const FrameResult& hit) { return hit.spots.size(); });
  hits.resize(std::min(hits.size(), hits_for_search));
  std::vector<Pattern> patterns;
  for (const FrameResult& hit : hits) {
    Pattern& pattern = patterns.emplace_back(Pattern{{hit.beam, hit.detector}, {}});
    for (const Spot& spot : hit.spots) pattern.spots.push_back({spot.x, spot.y, 0, spot.intensity, spot.panel});
  }
  const TryStart attempt = [&](const IndexingStart& start) {
    std::optional<IndexingOutcome> outcome =
        index_and_fit(engine, {start.cell, known.space_group}, hits, {{}, start.shift}, true);
    if (outcome && !outcome->fit.has_converged()) outcome.reset();
    return outcome;
  };
  const IndexingStart header{{}, known.cell};
  std::optional<IndexingOutcome> best = attempt(header);
  const HeaderSearch search(engine, known, patterns);
  if (!search.is_convincing(best)) {
    std::optional<IndexingOutcome> found = search.search(attempt);
    // Among so many starts, a wrong cell fits a hit or two by a coincidence of lengths.
    const bool is_common = found && 2 * found->indexed.size() >= hits.size();
    if (is_common && (!best || found->log_odds() > best->log_odds())) best = std::move(found);
  }
  if (!best) return header;
  const std::optional<IndexingStart> better = search.find_better_origin(*best, attempt);
  if (better) best = attempt(*better);
  return best && search.is_credible(*best) ? std::optional(search.start_of(*best)) : std::nullopt;
}

/// The fit's common cell, if it contradicts the known one.
std::optional<model::UnitCell> other_cell(const GeometryFit& fit, const KnownCell& known) {
  using model::UnitCell;
  const auto best = std::ranges::max_element(fit.crystals, {}, &CrystalEstimate::inliers);
  const UnitCell cell = fit.experiments[best - fit.crystals.begin()].crystal.value_or(model::Crystal{}).cell();
  const UnitCell given = known.space_group.symmetrized(known.cell);
  const double min_strain = std::max(common_strain_error, strain_error_of_crystal / std::sqrt(fit.crystals.size()));
  const auto differs = [&](double UnitCell::*entry, double scale) {
    return std::abs(cell.*entry - given.*entry) >
           std::max(min_z_score_of_cell * best->cell_sigma.*entry, min_strain * scale);
  };
  const bool contradicts = differs(&UnitCell::a, given.a) || differs(&UnitCell::b, given.b) ||
                           differs(&UnitCell::c, given.c) || differs(&UnitCell::alpha, 1 / degree) ||
                           differs(&UnitCell::beta, 1 / degree) || differs(&UnitCell::gamma, 1 / degree);
  return contradicts ? std::optional(known.space_group.symmetrized(cell)) : std::nullopt;
}

/// Only hits with many spots left over need to be searched.
bool has_shared_frames(Engine& engine, const KnownCell& known, std::span<const FrameResult> hits,
                       const DetectorRefinement& refined) {
  constexpr double min_share_left = 0.1;
  constexpr std::size_t tried_hits = 8, min_shared = 2;
  std::size_t spots = 0;
  for (const FrameResult& hit : hits) spots += hit.spots.size();
  if (known.most_crystals < 2 || refined.spots > (1 - min_share_left) * static_cast<double>(spots)) return false;
  const Integrator indexer(engine, {.known_cell = KnownCell{refined.cell.value_or(known.cell), known.space_group, 2,
                                                            known.length_tolerance}});
  std::vector<Future<std::vector<FoundCrystal>>> searches;
  for (const FrameResult& hit : hits.first(std::min(hits.size(), tried_hits)))
    searches.push_back(indexer.index(hit.beam, refined.move.apply(*hit.detector), hit.spots.span()));
  std::size_t shared = 0;
  for (auto& search : searches) shared += search.get().size() > 1 ? 1 : 0;
  return shared >= min_shared;
}

DetectorRefinement summary_of(const IndexingOutcome& outcome, const std::optional<model::UnitCell>& cell) {
  const GeometryFit& fit = outcome.fit;
  if (!fit.has_converged()) return {.status = fit.status};
  const auto used = std::ranges::count(fit.crystals, FitStatus::converged, &CrystalEstimate::status);
  return {outcome.move, static_cast<int>(used), fit.inliers, fit.rms_distance, fit.status, cell};
}

}  // namespace

std::optional<DetectorRefinement> refine_detector(Engine& engine, const KnownCell& known,
                                                  std::span<const FrameResult> hits) {
  if (std::ranges::none_of(hits, &FrameResult::is_hit)) return std::nullopt;
  const std::optional<IndexingStart> start = find_start(engine, known, hits);
  if (!start) return std::nullopt;
  const std::optional<IndexingOutcome> first =
      index_and_fit(engine, {start->cell, known.space_group}, hits, {{}, start->shift}, true);
  // The hits with most spots may be ice, but a cell that fits only a few of all is not this crystal's.
  if (!first || (start->shift == Vec3{} && first->indexed.size() < min_indexed_share * hits.size()))
    return std::nullopt;
  // The second round has the hits that only the better geometry indexes.
  const bool has_first = first->fit.has_converged();
  const std::optional<model::UnitCell> cell = has_first ? other_cell(first->fit, known) : std::nullopt;
  const std::optional<IndexingOutcome> second =
      index_and_fit(engine, {cell.value_or(known.cell), known.space_group}, hits, first->move, cell.has_value());
  DetectorRefinement refined = second && second->fit.has_converged()
                                   ? summary_of(*second, cell ? other_cell(second->fit, known).value_or(*cell) : cell)
                                   : summary_of(*first, cell);
  refined.has_shared_frames = refined.status == FitStatus::converged && has_shared_frames(engine, known, hits, refined);
  return refined;
}

}  // namespace ewald::bragg
