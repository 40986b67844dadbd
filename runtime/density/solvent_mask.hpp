#pragma once

#include "runtime/density/atom_grids.hpp"

namespace ewald::density {

/// The mask over the whole cell: 1 in the solvent, and 0 elsewhere. `operations` include the centring.
Layer submit_solvent_mask(Item& item, const Contents& contents, const Buffer<const Operation>& operations,
                          double d_min);

}  // namespace ewald::density
