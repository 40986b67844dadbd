#include "runtime/workflow/merging.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/bragg/symmetry/settings.hpp"
#include "runtime/io/reflections/structure_factor_file.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/model/median.hpp"
#include "runtime/workflow/merging/steps.hpp"
#include "runtime/workflow/merging/verdict.hpp"

namespace ewald::workflow {
namespace {

using model::ReflectionTable;
using Setting = MergingSettingError::Setting;

bool finds_symmetry(const MergingSettings& settings) { return folded(settings.space_group) == "auto"; }

/// Calls take(array) for each column.
void for_each_column(ReflectionTable& table, const auto& take) {
  take(table.hkl);
  for (model::Reals* column : {&table.intensity, &table.sigma, &table.background, &table.rlp})
    std::visit(take, *column);
  for (Array<float>* column :
       {&table.partiality, &table.dpsi, &table.phi, &table.i_sum, &table.sigma_sum, &table.flux, &table.fit_share})
    take(*column);
  for (Array<double>* column : {&table.x, &table.y, &table.z}) take(*column);
  take(table.panel);
  take(table.pixels);
}

void check(io::Observations& observations, const MergingSettings& settings) {
  ReflectionTable& table = observations.table;
  const std::size_t size = table.size();
  if (size == 0) throw InputError("there are no observations to merge");
  const auto is_empty = [](const auto& column) { return column.empty(); };
  bool agree = !table.hkl.empty() && !std::visit(is_empty, table.intensity) && !std::visit(is_empty, table.sigma);
  for_each_column(table, [&](const auto& column) { agree = agree && (column.empty() || column.size() == size); });
  if (!agree) throw InputError("the columns and the crystals do not agree on the number of observations");
  if (std::ranges::max(table.crystals, {}, &ReflectionTable::Crystal::experiment).experiment >=
      observations.experiments.size())
    throw InputError("the table refers to an experiment that is not there");
  std::size_t entries = 0;
  for (const io::Observations::Source& source : observations.sources) entries += source.entries;
  if (entries != table.crystals.size())
    throw InputError("the sources and the table do not agree on the number of entries");

  if (settings.d_min && !(*settings.d_min > 0))
    throw MergingSettingError(Setting::d_min, "the resolution limit must be positive");
  if (settings.is_small_molecule && !finds_symmetry(settings))
    throw MergingSettingError(Setting::is_small_molecule,
                              "only the space group \"auto\" asks what kind of molecule it is");
  if (!table.phi.empty() && !settings.scaling.post_refine)
    throw MergingSettingError(Setting::post_refine, "only stills are post-refined, and these are sweeps");
  if (table.phi.empty() && !settings.scaling.corrects_absorption)
    throw MergingSettingError(Setting::corrects_absorption,
                              "only sweeps get an absorption surface, and these are stills");
}

std::vector<Member> list_members(const io::Observations& observations) {
  const ReflectionTable& table = observations.table;
  std::vector<Member> members;
  for (std::size_t source = 0, entry = 0, row = 0; source < observations.sources.size(); ++source) {
    for (std::size_t i = 0; i < observations.sources[source].entries; ++i, ++entry) {
      const ReflectionTable::Crystal& own = table.crystals[entry];
      if (i == 0 || own.starts_sweep || table.phi.empty())
        members.push_back({source, entry, 0, row, 0, own.experiment});
      ++members.back().entries;
      members.back().rows += own.count;
      row += own.count;
    }
  }
  return members;
}

/// Indices that the new cell does not have, since centring forbids them, become 000.
model::Hkl changed(model::Hkl hkl, const Mat3& change) {
  const Vec3 exact = change * hkl.vector(), whole = rounded(exact);
  if (length(exact - whole) > 0.01 || length(whole) > INT16_MAX) return {0, 0, 0};
  return {static_cast<std::int16_t>(whole.x), static_cast<std::int16_t>(whole.y), static_cast<std::int16_t>(whole.z)};
}

/// Returns how many members had another setting.
std::size_t reindex(Engine& engine, const CommonSetting& setting, std::span<const Member> members,
                    io::Observations& observations) {
  std::vector<bool> is_done(observations.experiments.size());
  std::size_t count = 0;
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Mat3 change = setting.changes[i].value_or(Mat3{});
    if (change == Mat3{}) continue;
    Array<model::Hkl>& hkl = observations.table.hkl;
    if (count++ == 0) {  // The caller may share the column.
      const Array<model::Hkl> given = std::exchange(hkl, engine.array<model::Hkl>(hkl.size()));
      std::ranges::copy(given, hkl.begin());
    }
    for (model::Hkl& own : hkl.span().subspan(members[i].first_row, members[i].rows)) own = changed(own, change);
    if (is_done[members[i].experiment]) continue;
    is_done[members[i].experiment] = true;
    model::Experiment& experiment = observations.experiments[members[i].experiment];
    if (experiment.crystal) {
      experiment.crystal->axes = change * experiment.crystal->axes;
      experiment.crystal->space_group = setting.space_group;
    }
    for (Mat3& reciprocal : experiment.drift.reciprocals) reciprocal = reciprocal * inverse(change);
  }
  return count;
}

/// Takes out the members that have no change, and says so.
void leave_out_strays(const io::Observations& observations, const CommonSetting& setting, std::vector<Member>& members,
                      Merged& merged) {
  constexpr std::size_t max_named = 10;
  std::vector<Member> kept;
  for (std::size_t i = 0; i < members.size(); ++i) {
    if (setting.changes[i]) {
      kept.push_back(members[i]);
      continue;
    }
    merged.rows_of_other_lattices += members[i].rows;
    if (++merged.crystals_of_other_lattices > max_named) continue;
    merged.notes.push_back(fmt::format("{}: a crystal of frame {} has another lattice, and is left out",
                                       observations.sources[members[i].source].name,
                                       observations.table.crystals[members[i].first_entry].frame));
  }
  if (kept.size() < members.size())
    merged.verdict.note(fmt::format("left out {} crystals that have another lattice", members.size() - kept.size()));
  members = std::move(kept);
}

ReflectionTable rows_of(Engine& engine, const ReflectionTable& table, std::span<const Member> members) {
  ReflectionTable own = table;
  own.crystals.clear();
  for (std::size_t i = 0; i < members.size(); ++i) {
    const auto entries = std::span(table.crystals).subspan(members[i].first_entry, members[i].entries);
    own.crystals.insert(own.crystals.end(), entries.begin(), entries.end());
    // It shares its frame with the member before it only if those that are left out between them do too.
    const auto between = std::span(table.crystals)
                             .first(members[i].first_entry + 1)
                             .subspan(i == 0 ? 0 : members[i - 1].first_entry + 1);
    own.crystals[own.crystals.size() - entries.size()].shares_frame =
        i > 0 && std::ranges::all_of(between, &ReflectionTable::Crystal::shares_frame);
  }
  if (own.crystals.size() == table.crystals.size()) return own;
  for_each_column(own, [&, size = own.size()]<class T>(Array<T>& column) {
    if (column.empty()) return;
    const Array<T> all = std::exchange(column, engine.array<T>(size));
    T* next = column.data();
    for (const Member& member : members) next = std::copy_n(all.data() + member.first_row, member.rows, next);
  });
  return own;
}

double median_wavelength(const io::Observations& observations, std::span<const Member> members) {
  std::vector<double> known;
  for (const Member& member : members) {
    if (const double own = observations.experiments[member.experiment].beam.wavelength; own > 0) known.push_back(own);
  }
  return known.empty() ? 0 : model::median_of(std::move(known));
}

std::vector<io::MergedSet> split_into_sets(Engine& engine, const io::Observations& observations,
                                           std::span<const Member> members, const MergingSettings& settings) {
  std::vector<std::vector<Member>> groups{{members.begin(), members.end()}};
  if (settings.scaling.anomalous && !settings.pools_wavelengths) groups = group_by_wavelength(observations, members);
  std::vector<io::MergedSet> sets;
  sets.reserve(groups.size());
  for (const std::vector<Member>& own : groups)
    sets.push_back({median_wavelength(observations, own), rows_of(engine, observations.table, own)});
  return sets;
}

/// The largest set goes first, and gives the others their indexing and their scale.
void merge_sets(Engine& engine, const std::string& name, bool refuses_false_symmetry, Merged& merged) {
  io::MergedSet& standard = largest_of(merged.sets);
  bragg::MergeSettings settings = merged.settings;
  const auto merge_set = [&](io::MergedSet& set) {
    const std::string which = merged.sets.size() > 1 ? fmt::format("at {:.5f} Å: ", set.wavelength) : "";
    const std::string place = name + (which.empty() ? ": " : ", ") + which;
    try {
      set.result = bragg::merge(engine, set.table, settings);
    } catch (const InputError& error) {
      if (merged.settings.reference.empty()) throw InputError(place + error.what());
      throw MergingSettingError(Setting::reference, place + error.what());
    }
    MergeJudgement judgement = judge_merge(set.table, settings, set.result);
    if (const std::optional<std::string>& reason = judgement.false_symmetry) {
      if (refuses_false_symmetry) throw MergingSettingError(Setting::space_group, place + *reason);
      judgement.verdict.doubt(*reason);
    }
    merged.verdict.add(judgement.verdict, which);
  };
  merge_set(standard);
  if (merged.sets.size() > 1 && settings.reference.empty()) {
    for (const bragg::MergedReflection& own : standard.result.reflections)
      settings.reference.push_back({own.hkl, own.intensity});
  }
  for (io::MergedSet& set : merged.sets) {
    if (&set == &standard) continue;
    merge_set(set);
    if (!settings.scale || scale_to(standard.result, settings.space_group.symmetrized(settings.cell), set.result))
      continue;
    throw InputError(fmt::format(
        "{}: the data at {:.5f} Å and at {:.5f} Å have no signal in common to scale them by; merge them separately",
        name, set.wavelength, standard.wavelength));
  }
}

std::string name_of(const io::Observations& observations) {
  return observations.sources[0].name + (observations.sources.size() > 1 ? " and others" : "");
}

/// Screw axes and glide planes show best in merged data, so a setting that they ask for takes a second merge.
void merge_in_found_symmetry(Engine& engine, io::Observations& observations, std::span<const Member> members,
                             const MergingSettings& settings, Merged& merged) {
  FoundSymmetry found{.laue = bragg::find_laue_group(rows_of(engine, observations.table, members), merged.settings.cell,
                                                     settings.scaling.is_consistently_indexed)};
  merged.settings.may_change_rlp = false;
  const auto change_to = [&](const Reindexed& setting) {
    const std::vector<std::optional<Mat3>> changes(members.size(), setting.change);
    reindex(engine, {setting.cell, setting.space_group, changes}, members, observations);
    found.change = setting.change * found.change;
    merged.settings.cell = setting.cell;
    merged.settings.space_group = setting.space_group;
  };
  const auto merge_all = [&, before = merged.verdict] {
    merged.verdict = before;
    merged.sets = split_into_sets(engine, observations, members, settings);
    merge_sets(engine, name_of(observations), false, merged);
  };
  const Reindexed first = setting_for(found.laue, settings);
  change_to(first);
  try {
    merge_all();
  } catch (const InputError&) {
    // Crystals that do not show their symmetry may not show their indexing either. The verdict has that doubt.
    if (found.laue.is_decided() || !settings.scaling.reference.empty()) throw;
    merged.settings.is_consistently_indexed = true;
    merge_all();
  }

  const Reindexed last = choose_space_group(merged, first, settings, found);
  const bool joins_other_mates =
      settings.scaling.anomalous &&
      !std::ranges::is_permutation(last.space_group.point_group(), first.space_group.point_group());
  if (last.change != Mat3{} || joins_other_mates) {
    // Crystals that were sorted must come to the indexing in which the absences were found.
    if (const bragg::MergeResult& result = largest_of(merged.sets).result; result.used_reference) {
      for (const bragg::MergedReflection& own : result.reflections)
        merged.settings.reference.push_back({workflow::changed(own.hkl, last.change), own.intensity});
    }
    change_to(last);
    merge_all();
    merged.settings.reference.clear();
  }
  merged.settings.space_group = last.space_group;
  for (const Member& member : members) {
    if (auto& crystal = observations.experiments[member.experiment].crystal) crystal->space_group = last.space_group;
  }
  merged.symmetry = std::move(found);
}

void limit_resolution(const MergingSettings& settings, Merged& merged) {
  double edge = HUGE_VAL, best_limit = HUGE_VAL;
  for (const io::MergedSet& set : merged.sets) {
    const double own_edge = std::ranges::min(set.result.reflections, {}, &bragg::MergedReflection::d).d;
    edge = std::min(edge, own_edge);
    best_limit = std::min(best_limit, bragg::cc_half_limit(set.result.reflections).value_or(own_edge));
  }
  if (const double rounded_limit = std::floor(100 * best_limit) / 100; rounded_limit > edge)
    merged.cc_half_limit = rounded_limit;
  const double limit = settings.d_min.value_or(settings.cuts_at_cc_half ? merged.cc_half_limit.value_or(0) : 0);
  merged.d_min = std::max(settings.d_min.value_or(merged.cc_half_limit.value_or(0)), edge);
  for (io::MergedSet& set : merged.sets) {
    merged.reflections_beyond_limit +=
        std::erase_if(set.result.reflections, [limit](const bragg::MergedReflection& own) { return own.d < limit; });
    if (set.result.reflections.empty())
      throw MergingSettingError(Setting::d_min, fmt::format("no reflection lies within {} Å", limit));
  }
  if (merged.reflections_beyond_limit > 0 && !settings.d_min)
    merged.verdict.note(
        fmt::format("cut the merged data at {:.2f} Å, where CC1/2 falls to 0.3; they reach {:.2f} Å", limit, edge));
}

void take_free_flags(const MergingSettings& settings, Merged& merged) {
  const model::UnitCell& cell = merged.settings.cell;
  const auto differs = [&](const bragg::KnownFlag& own) { return own.second != settings.reference_flags[0].second; };
  if (std::ranges::none_of(settings.reference_flags, differs)) return;  // None is set aside.
  if (bragg::cell_mismatch(settings.scaling.reference_cell.value_or(cell), cell) > bragg::max_cell_mismatch)
    return merged.verdict.doubt("the free-R flags are new, since the reference has another cell or setting");
  merged.free_flags = settings.reference_flags;
}

}  // namespace

void read_reference(const std::filesystem::path& file, MergingSettings& settings) {
  const io::StructureFactorList list = io::read_structure_factors(file);
  settings.reference_flags = list.free_flags;
  settings.reference_group = list.hall.empty() ? std::nullopt : std::optional(model::SpaceGroup::from_hall(list.hall));
  settings.scaling.reference.clear();
  for (std::size_t i = 0; i < list.indices.size(); ++i) {
    settings.scaling.reference.push_back(
        {list.indices[i], list.are_intensities ? list.values[i] : list.values[i] * list.values[i]});
  }
  const auto [a, b, c, alpha, beta, gamma] = list.unit_cell;
  if (a > 1) settings.scaling.reference_cell = {a, b, c, alpha, beta, gamma};
}

Merged merge(Engine& engine, io::Observations observations, const MergingSettings& settings) {
  check(observations, settings);
  std::vector<Member> members = list_members(observations);
  MergingSettings as_given = settings;
  if (finds_symmetry(settings)) as_given.space_group = "P 1";
  const CommonSetting setting = find_common_setting(observations, members, as_given);
  Merged merged{
      .settings = settings.scaling, .unassigned_rows = observations.unassigned_rows, .notes = observations.notes};
  merged.settings.cell = setting.cell;
  merged.settings.space_group = setting.space_group;
  if (merged.settings.lists_observations) merged.settings.may_change_rlp = false;  // The unmerged file has it.
  merged.crystals_in_other_settings = reindex(engine, setting, members, observations);
  if (merged.crystals_in_other_settings > 0) {
    merged.verdict.note(
        fmt::format("reindexed {} crystals from other settings of the lattice", merged.crystals_in_other_settings));
  }
  refuse_duplicates(observations);
  leave_out_strays(observations, setting, members, merged);
  if (finds_symmetry(settings)) {
    merge_in_found_symmetry(engine, observations, members, settings, merged);
  } else {
    merged.sets = split_into_sets(engine, observations, members, settings);
    observations.table = {};
    merge_sets(engine, name_of(observations), settings.refuses_false_symmetry, merged);
  }
  merged.experiments = std::move(observations.experiments);
  limit_resolution(settings, merged);
  take_free_flags(settings, merged);
  for (io::MergedSet& set : merged.sets) {
    merged.intensity_statistics.push_back(bragg::intensity_statistics(set.result, merged.settings.space_group));
    const std::vector<double> edges = settings.shell_edges.empty()
                                          ? bragg::equal_volume_edges(set.result.reflections, settings.shells)
                                          : settings.shell_edges;
    set.shells = bragg::merging_statistics(set.result.reflections, merged.settings, edges);
  }
  if (merged.symmetry) judge_symmetry(settings, merged);
  return merged;
}

Merged merge(Engine& engine, model::Dataset dataset, const MergingSettings& settings) {
  if (dataset.experiments.empty()) dataset.experiments = {io::unknown_experiment()};
  const std::size_t entries = dataset.table.crystals.size();
  return merge(engine, io::Observations{std::move(dataset), {{"the table", entries}}}, settings);
}

Merged merge_files(Engine& engine, std::span<const std::filesystem::path> files, const MergingSettings& settings) {
  MergingSettings own = settings;
  own.scaling.may_change_rlp = true;
  return merge(engine, read_observations(engine, io::open_observations(files, settings.scaling.lists_observations)),
               own);
}

void write_mtz(std::ostream& out, const Merged& merged) {
  out << io::format_mtz(merged.sets, merged.settings, merged.free_flags);
}

void write_unmerged_mtz(Engine& engine, std::ostream& out, const Merged& merged) {
  if (!merged.settings.lists_observations) throw InputError("an unmerged file needs the setting lists_observations");
  io::write_unmerged_mtz(engine, out, merged.sets, merged.experiments, merged.settings);
}

}  // namespace ewald::workflow
