#include "runtime/workflow/still_cell.hpp"

#include <algorithm>

namespace ewald::workflow {

void StillCell::offer(std::size_t index, const bragg::FrameResult& result) {
  constexpr std::size_t sampled_stills = 200;
  if (result.crystals.size() == 1 && spots_.size() < sampled_stills)
    spots_[index].assign(result.spots.begin(), result.spots.end());
}

std::optional<model::UnitCell> StillCell::refine(Engine& engine, const FrameSeries& series,
                                                 const Merged& merged) const {
  std::map<std::int64_t, const std::vector<bragg::Spot>*> by_frame;
  for (const auto& [index, spots] : spots_) by_frame[series.name(index).number] = &spots;
  std::vector<model::Experiment> experiments;
  std::vector<model::ReflectionTable::Crystal> entries;
  std::vector<bragg::Spot> spots;
  for (const io::MergedSet& set : merged.sets) {
    for (std::size_t i = 0; i < set.table.crystals.size(); ++i) {
      const model::ReflectionTable::Crystal& entry = set.table.crystals[i];
      const auto found = by_frame.find(entry.frame);
      if (found == by_frame.end() || set.result.scales[i].standing != bragg::Standing::merged) continue;
      entries.push_back({.frame = entry.frame,
                         .count = static_cast<std::uint32_t>(found->second->size()),
                         .experiment = static_cast<std::uint32_t>(experiments.size())});
      spots.insert(spots.end(), found->second->begin(), found->second->end());
      model::Crystal& crystal = experiments.emplace_back(merged.experiments[entry.experiment]).crystal.value();
      if (!set.result.reindexings.empty()) crystal.axes = transposed(set.result.reindexings[i]) * crystal.axes;
      crystal.space_group = merged.settings.space_group;
    }
  }
  if (experiments.empty()) return {};
  const bragg::GeometryFit fit =
      bragg::refine_geometry(experiments, bragg::table_of(engine, entries, spots),
                             {.detector_shift = {}, .distance = {}, .detector_tilt = {}, .has_common_cell = true});
  if (!fit.has_converged()) return {};
  const auto best = std::ranges::max_element(fit.crystals, {}, &bragg::CrystalEstimate::inliers);
  return merged.settings.space_group.symmetrized(fit.experiments[best - fit.crystals.begin()].crystal.value().cell());
}

}  // namespace ewald::workflow
