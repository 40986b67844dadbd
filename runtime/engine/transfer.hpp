// A caller's own memory in a graph: pageable, strided, of another type, or on one of the engine's GPUs. It is lent
// until the item's future is ready or destroyed, and work that the caller queued on it must have ended.
#pragma once

#include <stdexcept>
#include <string_view>

#include "codelets/common/transfer.hpp"
#include "runtime/engine/item.hpp"

namespace ewald {

template <class Dense, class Own>
Buffer<Dense> gather(Item& item, const Strided<const Own>& source, std::string_view name) {
  Buffer<Dense> dense = item.engine().temporary<Dense>(source.size(), name);
  if (!dense.empty()) item.submit_near<Gather<Own, Dense>>(source.data, source, dense);
  return dense;
}

template <class Own, class Dense>
void scatter(Item& item, const Buffer<Dense>& dense, const Strided<Own>& target) {
  if (dense.size() != target.size()) throw std::invalid_argument("scatter: the buffer and its target differ in size");
  if (!dense.empty()) item.submit_near<Scatter<Own, std::remove_const_t<Dense>>>(target.data, target, dense);
}

}  // namespace ewald
