#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/bragg/bragg.hpp"
#include "runtime/bragg/survey/survey.hpp"
#include "runtime/io/images/frame_list.hpp"

namespace ewald::workflow {

/// Any number of stills, or one sweep.
struct FrameSeries {
  bragg::FrameSource source;
  /// For a sweep: its scan, and its crystal and profile if they are known. Without a detector here, the first frame
  /// gives the geometry. Stills bring their models with each frame.
  model::Experiment known{};
  bool has_axis = true;  // Otherwise indexing chooses among ±x and ±y.
  /// For the outputs and for messages. By default a frame has only a number: from 1, or from the scan's first.
  std::function<io::FrameName(std::size_t index)> name{};
  std::function<std::string(std::size_t index)> describe{};
  /// Of these frames as they are, if they have been surveyed for defects already.
  std::optional<bragg::Survey> survey{};
  /// The survey and the search for a sweep's lattice take only so many of the first frames, and need not wait for more.
  /// A sweep that has this also gets an early plan.
  std::optional<std::size_t> sampled_frames{};
};

/// The stills of a list that has been inspected, or each of its sweeps. They keep the list.
std::vector<FrameSeries> series_of(Engine& engine, const std::shared_ptr<const io::FrameList>& frames);

/// The same from the names of files or folders, as ewald-integrate takes them. Throws InputError.
std::vector<FrameSeries> open_frames(Engine& engine, const std::vector<std::string>& names,
                                     const io::FrameList::Options& options = {});

}  // namespace ewald::workflow
