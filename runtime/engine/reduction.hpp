#pragma once

#include <span>
#include <vector>

#include "codelets/common/reduction.hpp"
#include "codelets/common/transfer.hpp"
#include "runtime/engine/item.hpp"

namespace ewald {

/// Submits the Reduction codelet for any number of pieces, as a fine grain makes them.
inline void sum_leaves(Item& item, std::span<const Buffer<double>> pieces, const Buffer<double>& sum) {
  if (pieces.size() <= Reduction::max_pieces) return item.submit<Reduction>({}, pieces, sum);
  std::vector<Buffer<double>> joined;
  for (std::size_t first = 0; first < pieces.size(); first += Reduction::max_pieces) {
    const auto group = pieces.subspan(first, std::min(Reduction::max_pieces, pieces.size() - first));
    std::size_t size = 0;
    for (const Buffer<double>& piece : group) size += piece.size();
    joined.push_back(item.engine().temporary<double>(size, "leaves"));
    item.submit<Concatenate>({}, group, joined.back());
  }
  sum_leaves(item, joined, sum);
}

}  // namespace ewald
