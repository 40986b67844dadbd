#include <nlohmann/json.hpp>

#include "runtime/workflow/merging.hpp"

namespace ewald::workflow {
namespace {

using Json = nlohmann::ordered_json;  // It writes what is not finite as null.

Json json_of(const bragg::ShellStatistics& shell) {
  return {{"d_max", shell.d_max},
          {"d_min", shell.d_min},
          {"observations", shell.observations},
          {"unique", shell.unique},
          {"multiplicity", static_cast<double>(shell.observations) / static_cast<double>(shell.unique)},
          {"completeness", shell.completeness},
          {"i_over_sigma", shell.i_over_sigma},
          {"r_merge", shell.r_merge},
          {"r_meas", shell.r_meas},
          {"r_pim", shell.r_pim},
          {"cc_half", shell.cc_half},
          {"r_split", shell.r_split}};
}

Json json_of(const io::MergedSet& set, const bragg::IntensityStatistics& statistics) {
  Json json = json_of(set.shells.back());
  json["cc_anom"] = statistics.cc_anom;
  json["isa"] = statistics.isa;
  json["wilson_b"] = statistics.wilson_b;
  json["mean_l"] = statistics.mean_l;
  json["wavelength"] = set.wavelength > 0 ? set.wavelength : NAN;
  json["reindexed_crystals"] = set.result.reindexed_crystals;
  json["undecided_crystals"] = set.result.undecided_crystals;
  for (std::size_t i = 0; i + 1 < set.shells.size(); ++i) json["shells"].push_back(json_of(set.shells[i]));
  return json;
}

Json json_of(const FoundSymmetry& found) {
  Json json{{"lattice", found.laue.lattice}};
  for (const Vec3& row : found.change.row) json["change"].push_back({row.x, row.y, row.z});
  for (const auto& [name, order, agreement, is_in_group] : found.laue.rotations) {
    json["rotations"].push_back({{"operator", name},
                                 {"order", order},
                                 {"correlation", std::isinf(agreement.error) ? NAN : agreement.correlation},
                                 {"error", agreement.error},
                                 {"in_group", is_in_group}});
  }
  for (const auto& [group, probability] : found.laue.candidates)
    json["laue_groups"].push_back({{"name", bragg::laue_symbol(group)}, {"probability", probability}});
  for (const auto& [group, probability] : found.space_group.candidates)
    json["space_groups"].push_back({{"name", group.name()}, {"probability", probability}});
  json["indistinguishable"] = Json::array();
  for (const model::SpaceGroup& group : found.space_group.indistinguishable)
    json["indistinguishable"].push_back(group.name());
  return json;
}

}  // namespace

void write_summary(std::ostream& out, const Merged& merged) {
  const model::SpaceGroup& group = merged.settings.space_group;
  const auto [a, b, c, alpha, beta, gamma] = group.symmetrized(merged.settings.cell);
  const bool is_known = !merged.symmetry || merged.symmetry->laue.is_decided() || !merged.settings.reference.empty();
  Json json{{"version", 1},
            {"laue_group", is_known ? Json(bragg::laue_symbol(group)) : Json()},
            {"space_group", group.name()},
            {"cell", {a, b, c, alpha, beta, gamma}},
            {"d_min", merged.d_min},
            {"cc_half_limit", merged.cc_half_limit.value_or(NAN)},
            {"verdict", name_of(merged.verdict.grade())},
            {"reasons", Json::array()},
            {"undecided", merged.symmetry ? merged.symmetry->undecided : std::vector<std::string>()}};
  for (const model::Finding& finding : merged.verdict.findings) json["reasons"].push_back(finding.reason);
  json["statistics"] = json_of(merged.sets[0], merged.intensity_statistics[0]);
  for (std::size_t i = 1; i < merged.sets.size(); ++i)
    json["further_data_sets"].push_back(json_of(merged.sets[i], merged.intensity_statistics[i]));
  if (merged.symmetry) json["symmetry"] = json_of(*merged.symmetry);
  out << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

}  // namespace ewald::workflow
