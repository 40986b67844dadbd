#pragma once

#include "runtime/engine/item.hpp"

namespace ewald {

/// In the place of Item::place: keeps an item on the GPUs even where cores would end its first tasks sooner, for tasks
/// that share so much data that moving it costs more than the cores add.
void prefer_gpus(Item& item);  // NOLINT(readability-redundant-declaration): Item only befriends it.

}  // namespace ewald
