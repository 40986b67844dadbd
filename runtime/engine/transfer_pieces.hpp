// The transfers of transfer.hpp for a long run of doubles. One core copies at about a tenth of a GPU link's rate, so
// beside a GPU the cores share the copy between pageable and pinned memory.
#pragma once

#include <span>
#include <string_view>

#include "runtime/engine/transfer.hpp"

namespace ewald {

Buffer<double> gather_in_pieces(Item& item, std::span<const double> source, std::string_view name);
void scatter_in_pieces(Item& item, const Buffer<double>& dense, std::span<double> target);

}  // namespace ewald
