#include "runtime/workflow/merging/verdict.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "runtime/bragg/symmetry/operation_scores.hpp"

namespace ewald::workflow {
namespace {

using bragg::OperationScore;
using Kind = OperationScore::Kind;

/// Of the best operation's correlation. One that is surely under the second is lacking too if it seems under the third.
constexpr double lacking_share = 2.0 / 3, doubtful_share = 0.85, negligible_share = 0.25;
/// Of the correlation that counting statistics allow. Stills differ by their partialities too, and unscaled data by
/// their scales.
struct Limits {
  double failed, doubtful;
};
constexpr Limits of_scaled_sweeps{0.25, 0.6}, of_others{0.1, 0.2};
constexpr double significant_errors = 3, bound_in_errors = 2;
constexpr double min_correlation = 0.05;  // Data that are surely under it, and not surely over 0, are noise.
constexpr double max_rejected_share = 0.1, max_share_left_out = 0.5;

/// Such as "3, 41 to 60".
std::string ranges_of(std::span<const std::int64_t> numbers) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    ranges.push_back(first == last ? fmt::to_string(numbers[first])
                                   : fmt::format("{} to {}", numbers[first], numbers[last]));
  }
  return fmt::format("{} {}", numbers.size() > 1 ? "frames" : "frame", fmt::join(ranges, ", "));
}

void name_frames(const bragg::Observations& table, const bragg::MergeResult& result, model::Verdict& verdict) {
  const auto& entries = table.crystals;
  const auto starts_sweep = [](const auto& entry) { return entry.starts_sweep; };
  const bool has_several = std::any_of(entries.begin() + 1, entries.end(), starts_sweep);
  for (std::size_t entry = 0, sweep = 1; entry < entries.size(); ++sweep) {
    std::vector<std::int64_t> dark, faulty;
    do {
      if (result.scales[entry].standing == bragg::Standing::blank) dark.push_back(entries[entry].frame);
      if (std::ranges::binary_search(result.faulty_frames, entry)) faulty.push_back(entries[entry].frame);
    } while (++entry < entries.size() && !entries[entry].starts_sweep);
    const auto name = [&](std::span<const std::int64_t> frames, const char* cause) {
      if (frames.empty()) return;
      verdict.note(fmt::format("left out {}{}: {}", ranges_of(frames),
                               has_several ? fmt::format(" of sweep {}", sweep) : "", cause));
    };
    name(dark, "dark, as when the crystal has left the beam, or next to dark frames");
    name(faulty, "their reflections disagree with those of the other frames");
  }
}

void count_losses(const bragg::Observations& table, const bragg::MergeResult& result, bool has_reference,
                  model::Verdict& verdict) {
  if (result.silent_crystals > 0)
    verdict.note(fmt::format("left out {} crystals that have no signal", result.silent_crystals));
  if (result.undecided_crystals > 0) {
    verdict.note(fmt::format("left out {} crystals whose indexing {} not tell", result.undecided_crystals,
                             has_reference ? "the reference does" : "the others do"));
  }
  if (result.reindexed_crystals > 0)
    verdict.note(fmt::format("reindexed {} crystals by the {}", result.reindexed_crystals,
                             has_reference ? "reference" : "others"));
  const auto share = [](std::size_t part, std::size_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  if (const double lost = share(result.of_crystals_left_out + result.unusable, table.hkl.size());
      lost > max_share_left_out)
    verdict.doubt(fmt::format("{:.0f} % of the observations are unusable or were left out", 100 * lost));
  if (const double rejected = share(result.rejected, result.rejected + result.merged); rejected > max_rejected_share)
    verdict.doubt(
        fmt::format("{:.0f} % of the observations were rejected as outliers; if Friedel mates differ, merge them apart",
                    100 * rejected));
}

void judge_agreement(const bragg::Agreement& all, const Limits& limits, model::Verdict& verdict) {
  if (std::isinf(all.error)) return verdict.doubt("too few reflections were measured twice to test the result");
  const double bound = all.correlation + bound_in_errors * all.error;
  const bool is_significant = all.correlation > significant_errors * all.error;
  const std::string figures = fmt::format("their correlation is {:.2f} ± {:.2f}, where the sigmas allow {:.2f}",
                                          all.correlation, all.error, all.expected);
  if (bound < limits.failed * all.expected || (!is_significant && bound < min_correlation)) {
    verdict.fail(fmt::format(
        "equivalents agree hardly better than unrelated reflections: {}; check the indexing and the geometry",
        figures));
  } else if (bound < limits.doubtful * all.expected) {
    verdict.doubt("equivalents agree poorly: " + figures);
  } else if (!is_significant) {
    verdict.doubt("the data are too weak or too few to show that equivalents agree: " + figures);
  }
}

bool is_doubtful(const OperationScore& own, const OperationScore& /*best*/) { return own.max_share < doubtful_share; }
bool is_lacking(const OperationScore& own, const OperationScore& best) {
  return own.max_share < lacking_share ||
         (is_doubtful(own, best) && own.agreement.correlation < negligible_share * best.agreement.correlation);
}

/// The operations of one kind that fall short, beside the best one.
std::optional<std::string> shortfall(const bragg::SymmetryScores& scores, Kind kind, const auto& falls_short) {
  const auto describe = [](const OperationScore& own) {
    return fmt::format("{} ({:.2f})", own.name, own.agreement.correlation);
  };
  std::vector<std::string> names;
  for (const OperationScore& own : scores.operations) {
    if (own.kind == kind && falls_short(own, scores.best())) names.push_back(describe(own));
  }
  if (names.empty()) return {};
  return fmt::format("they correlate less under {} than under {}", fmt::join(names, " and "), describe(scores.best()));
}

void name_untested(const bragg::SymmetryScores& scores, const std::string& group, model::Verdict& verdict) {
  std::vector<std::string> untested;
  std::size_t rotations = 0;
  for (const OperationScore& own : scores.operations) {
    if (own.kind != Kind::rotation) continue;
    ++rotations;
    if (std::isinf(own.max_share)) untested.push_back(own.name);
  }
  if (untested.empty() || std::isinf(scores.all.error)) return;
  if (untested.size() == rotations)
    return verdict.doubt("the data are too few or too weak to test the symmetry of " + group);
  verdict.note(fmt::format("too few equivalents test the symmetry under {}", fmt::join(untested, " and ")));
}

}  // namespace

MergeJudgement judge_merge(const bragg::Observations& table, const bragg::MergeSettings& settings,
                           const bragg::MergeResult& result) {
  MergeJudgement judgement;
  model::Verdict& verdict = judgement.verdict;
  const bool is_sweep = !table.phi.empty();
  if (is_sweep) name_frames(table, result, verdict);
  count_losses(table, result, !settings.reference.empty(), verdict);

  const bragg::SymmetryScores scores = bragg::score_symmetry(table, settings, result);
  const std::string group = settings.space_group.name();
  if (const auto mates = shortfall(scores, Kind::inversion, is_lacking)) {
    verdict.fail(fmt::format("the intensities break Friedel's law, as when the indices are off by one: {}", *mates));
  } else if (const auto lacking = shortfall(scores, Kind::rotation, is_lacking)) {
    judgement.false_symmetry = fmt::format(
        "the intensities lack the symmetry of {}, and would merge as a twin: {}; give a space group of a lower Laue "
        "group",
        group, *lacking);
  } else {
    if (const auto weak = shortfall(scores, Kind::rotation, is_doubtful))
      verdict.doubt(fmt::format("the intensities may have the symmetry of {} only roughly: {}", group, *weak));
    judge_agreement(scores.all, is_sweep && settings.scale ? of_scaled_sweeps : of_others, verdict);
    if (verdict.grade() != model::Grade::failed) name_untested(scores, group, verdict);
  }
  return judgement;
}

}  // namespace ewald::workflow
