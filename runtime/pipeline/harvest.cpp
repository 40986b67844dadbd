#include "runtime/pipeline/harvest.hpp"

#include <algorithm>

namespace ewald::pipeline {

void Harvest::add(const FrameRecord& record) {
  ++frames;
  hits += record.spots >= bragg::least_spots_of_hit ? 1 : 0;
  indexed += record.crystals.empty() ? 0 : 1;
  for (const FrameRecord::Crystal& found : record.crystals) {
    if (found.observations > 0) crystals.push_back({record.frame, found});
  }
  observations.insert(observations.end(), record.observations.begin(), record.observations.end());
}

bragg::MergeResult Harvest::merge(Engine& engine, const bragg::MergeSettings& settings) const {
  const auto column = [&]<class T>(T Observation::*member) {
    Array<T> values = engine.array<T>(observations.size());
    std::ranges::transform(observations, values.begin(), member);
    return values;
  };
  bragg::Observations all{.hkl = column(&Observation::hkl),
                          .intensity = column(&Observation::intensity),
                          .sigma = column(&Observation::sigma),
                          .background = column(&Observation::background),
                          .rlp = column(&Observation::rlp),
                          .partiality = column(&Observation::partiality),
                          .dpsi = column(&Observation::dpsi)};
  for (std::size_t i = 0; i < crystals.size(); ++i) {
    all.crystals.push_back({static_cast<std::int64_t>(crystals[i].frame + 1), crystals[i].found.observations,
                            i > 0 && crystals[i - 1].frame == crystals[i].frame});
  }
  return bragg::merge(engine, all, settings);
}

bragg::MergeSettings merge_settings(const Truth& truth) {
  const density::Structure& structure = truth.structure;
  bragg::MergeSettings settings{
      .cell = structure.cell, .space_group = structure.space_group, .anomalous = !truth.factors.minus.empty()};
  constexpr double obliquity = 3;  // More than merging takes for an ambiguity.
  if (structure.space_group.alternative_indexings(structure.cell, obliquity).empty()) return settings;
  for (std::size_t row = 0; row < truth.factors.hkl.size(); ++row) {
    settings.reference.push_back({truth.factors.hkl[row], truth.mean_intensity(row)});
  }
  return settings;
}

}  // namespace ewald::pipeline
