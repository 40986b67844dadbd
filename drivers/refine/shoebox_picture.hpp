#pragma once

#include "runtime/io/png.hpp"
#include "runtime/refine/refine.hpp"

namespace ewald::refine {

/// A column for each box: observed and modelled photons on one grey scale, and below them the residual in standard
/// deviations, from blue at −5 to red at 5. Untrusted pixels are yellow.
io::Picture draw_shoeboxes(const ExampleShot& example);

}  // namespace ewald::refine
