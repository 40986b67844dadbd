#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/engine/item.hpp"
#include "runtime/engine/placement/side.hpp"

namespace ewald::detail {

/// Into how many tasks some work is best cut, if it has that side's workers to itself.
std::size_t task_count(const Outlook& work, Side side);

/// A range for each worker in each of a few rounds, each round about half as long as the one before.
std::vector<Range> tapered_ranges(std::size_t leaves, std::size_t workers);
/// The GPUs' share of work that they share with cores: none, or at least `leaves_to_fill_gpu` for each.
std::size_t leaves_for_gpus(const Outlook& work, std::size_t leaves_to_fill_gpu);
/// That share as a few large ranges, then the cores' tapered. A task small enough for a core to end in time would leave
/// most of a GPU idle.
std::vector<Range> shared_ranges(const Outlook& work, std::size_t of_gpus, std::size_t leaves_to_fill_gpu);
/// Like split_evenly, with nearly equal weights.
std::vector<Range> weighted_ranges(std::span<const double> weights, std::size_t tasks);
std::vector<Range> ranges_of(std::size_t leaves, std::size_t grain);

}  // namespace ewald::detail
