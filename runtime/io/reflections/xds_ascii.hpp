// XDS_ASCII.HKL, the unmerged intensities of XDS and XSCALE.
#pragma once

#include <ostream>
#include <span>

#include "runtime/io/reflections/merged_output.hpp"

namespace ewald::io {

/// The scaled observations of sweeps, in the standard setting of their space group. Needs `lists_observations`.
/// Throws InputError for stills, and for sweeps whose crystals, scans or positions are not known.
void write_xds_ascii(std::ostream& out, std::span<const MergedSet> sets, std::span<const model::Experiment> experiments,
                     const bragg::MergeSettings& settings);

}  // namespace ewald::io
