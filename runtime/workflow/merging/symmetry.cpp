#include <fmt/format.h>

#include <algorithm>

#include "runtime/bragg/symmetry/settings.hpp"
#include "runtime/workflow/merging/steps.hpp"

namespace ewald::workflow {
namespace {

using Setting = MergingSettingError::Setting;

/// Under it, the L test speaks for a twin fraction of a fifth or more.
constexpr double twinned_mean_l = 0.42;

bool has_reference(const MergingSettings& settings) { return !settings.scaling.reference.empty(); }

/// Such as "P 2 (60 %), P 1 (30 %)".
std::string list_of(const auto& candidates, const auto& name_of) {
  constexpr std::size_t max_named = 5;
  std::vector<std::string> names, texts;
  for (const auto& [group, probability] : candidates) {
    if (names.size() == max_named) break;
    const std::string name = name_of(group);
    texts.push_back(fmt::format("{}{} ({:.0f} %)", name, std::ranges::count(names, name) > 0 ? " on other axes" : "",
                                100 * probability));
    names.push_back(name);
  }
  return fmt::format("{}{}", fmt::join(texts, ", "), candidates.size() > max_named ? " and others" : "");
}

std::string name_of(const model::SpaceGroup& group) { return group.name(); }

void judge_against_reference(const FoundSymmetry& found, const model::SpaceGroup& group, model::Verdict& verdict) {
  const bragg::SpaceGroupChoice& choice = found.space_group;
  verdict.note(fmt::format("took the space group {} and its setting from the reference", group.name()));
  const bool is_possible = !found.laue.is_decided() || !choice.is_decided() ||
                           choice.group.number() == group.number() ||
                           std::ranges::count(choice.indistinguishable, group.number(), &model::SpaceGroup::number) > 0;
  if (!is_possible)
    verdict.doubt(
        fmt::format("the absences are those of {}, not of the reference's {}", choice.group.name(), group.name()));
}

}  // namespace

Reindexed setting_for(const bragg::LaueChoice& laue, const MergingSettings& settings) {
  if (!has_reference(settings)) return {laue.cell, laue.group, laue.change};
  if (!settings.reference_group || !settings.scaling.reference_cell)
    throw MergingSettingError(Setting::reference, "the reference lacks its cell or a tabulated space group");
  const model::SpaceGroup& group = *settings.reference_group;
  const std::optional<Mat3> change =
      bragg::SettingFinder(*settings.scaling.reference_cell, group).find(laue.cell, laue.group);
  if (!change) throw MergingSettingError(Setting::reference, "the reference has another lattice than the crystals");
  if (laue.is_decided() && laue.group.rotations().size() != group.rotations().size()) {
    throw MergingSettingError(Setting::reference,
                              fmt::format("the reference is in {}, but the intensities have the Laue group {}",
                                          group.name(), bragg::laue_symbol(laue.group)));
  }
  return {group.symmetrized(model::UnitCell::of_axes(*change * laue.cell.axes())), group, *change * laue.change};
}

Reindexed choose_space_group(const Merged& merged, const Reindexed& first, const MergingSettings& settings,
                             FoundSymmetry& found) {
  const bragg::LaueChoice& laue = found.laue;
  std::vector<bragg::MergedReflection> reflections = largest_of(merged.sets).result.reflections;
  if (has_reference(settings)) {
    const Mat3 to_conventional = laue.change * inverse(first.change);
    for (bragg::MergedReflection& own : reflections) own.hkl = laue.group.reduce(changed(own.hkl, to_conventional)).hkl;
    std::ranges::sort(reflections, {}, &bragg::MergedReflection::hkl);
  }
  found.space_group = bragg::find_space_group(reflections, laue.group, laue.cell, settings.is_small_molecule);
  if (has_reference(settings)) return {first.cell, first.space_group, Mat3{}};
  const model::SpaceGroup& group = found.space_group.group;
  const Mat3& change = found.space_group.change;
  return {group.symmetrized(model::UnitCell::of_axes(change * first.cell.axes())), group, change};
}

void judge_symmetry(const MergingSettings& settings, Merged& merged) {
  FoundSymmetry& found = *merged.symmetry;
  const model::SpaceGroup& group = merged.settings.space_group;
  if (has_reference(settings)) return judge_against_reference(found, group, merged.verdict);

  const auto doubt = [&](const std::string& text) { merged.verdict.doubt(found.undecided.emplace_back(text)); };
  const bragg::SpaceGroupChoice& choice = found.space_group;
  if (found.laue.may_be_mixed) {
    doubt(fmt::format(
        "the Laue group is undecided: the crystals have too few reflections in common to tell {} from a lower one in "
        "which they are indexed at random",
        bragg::laue_symbol(group)));
  } else if (!found.laue.is_decided()) {
    doubt(fmt::format("the Laue group is undecided among {}; the data are merged in the first",
                      list_of(found.laue.candidates, bragg::laue_symbol)));
  } else if (!choice.is_decided()) {
    doubt(fmt::format("the space group is undecided among {}: the reflections {} are too few, too weak or not measured",
                      list_of(choice.candidates, name_of), fmt::join(choice.undecided_zones, " and ")));
  }
  if (found.laue.is_decided() && !choice.indistinguishable.empty()) {
    std::vector<std::string> names(choice.indistinguishable.size());
    std::ranges::transform(choice.indistinguishable, names.begin(), name_of);
    merged.verdict.note(found.undecided.emplace_back(
        fmt::format("absences cannot tell {} from {}", group.name(), fmt::join(names, " or "))));
  }
  if (const double mean_l = merged.intensity_statistics[0].mean_l;
      mean_l < twinned_mean_l && group.rotations().size() > 1) {
    doubt(fmt::format(
        "the mean |L| is {:.2f}, where a single crystal has 0.5: either weak reflections are missing, or it is a twin, "
        "whose true symmetry may be lower",
        mean_l));
  }
}

}  // namespace ewald::workflow
