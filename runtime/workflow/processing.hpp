// The whole job of ewald-process: from frames to merged data, with as little given as the caller likes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/workflow/example_frame.hpp"
#include "runtime/workflow/lattice_finding.hpp"
#include "runtime/workflow/merging.hpp"

namespace ewald::workflow {

struct ProcessingSettings {
  /// Without a space group, the cell only has to be one of the lattice's.
  std::optional<model::UnitCell> cell{};
  std::string space_group{};
  /// Their cells and space groups are not read.
  IntegrationSettings integration{};
  MergingSettings merging{.scaling = {.anomalous = true, .lists_observations = true}, .cuts_at_cc_half = true};
  /// For frames that cannot be had again: a merge that is refused fails the verdict, and does not throw.
  bool keeps_unmerged = false;
};

enum class StillOutcome : std::uint8_t { blank, hit, indexed };

/// Only the first rank has one. Its verdict is `merged.verdict`, which has the findings of every step.
struct Processed {
  IntegrationResult integrated;  // Without its dataset.
  ExampleFrame example;          // The still with most indexed spots, or the middle of the first sweep that is indexed.
  Merged merged;                 // Without data sets if nothing was indexed.
  std::vector<StillOutcome> stills{};  // For each.
  bool is_unmerged = false;            // See keeps_unmerged. The outputs of the integration are whole.
};

/// The lattice to integrate in: the one that the settings give, or else the one that the frames show. Every rank makes
/// both calls. They wait, and throw InputError.
LatticeFinding choose_lattice(const Context& context, const std::vector<FrameSeries>& series,
                              const ProcessingSettings& settings);

/// The lattice must have a cell. The outputs are in its setting, which the merge may change. If the intensities of
/// sweeps show a lower crystal system, they are integrated once more, in P 1. The outputs are finished on
/// another thread during the merge, and during `meanwhile`, which is for the caller's own files of the result.
Processed process(const Context& context, std::vector<FrameSeries> series, const ProcessingSettings& settings,
                  const LatticeFinding& lattice, const IntegrationOutputs& outputs = {}, io::Journal* journal = nullptr,
                  const std::function<void(const Processed&)>& meanwhile = {});

/// These are parts of the two, for a caller that must know early. The first throws InputError.
void validate(const ProcessingSettings& settings);
Merged merge_in_best_group(Engine& engine, model::Dataset dataset, const ProcessingSettings& settings);

/// The still that becomes the example, and is read once more for it.
struct BestStill {
  void offer(const Progress& progress);

  int indexed_spots = -1;
  std::size_t index = 0;
  std::vector<bragg::Reflection> predictions{};
};

}  // namespace ewald::workflow
