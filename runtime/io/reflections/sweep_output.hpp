// The reflections of rotation sweeps. Sweeps count from 1.
#pragma once

#include <ostream>
#include <span>
#include <vector>

#include "runtime/bragg/integrate/sweep.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::io {

/// Empty, or for sweeps that come from a table: each one's fit shares, in the place of what its fit_deficit gives.
using FitShares = std::span<const std::vector<float>>;
float fit_share_of(std::span<const bragg::SweepResult> sweeps, FitShares given, std::size_t sweep, std::size_t row);

void write_passages(std::ostream& out, std::span<const bragg::SweepResult> sweeps, FitShares shares = {});
void write_partials(std::ostream& out, std::span<const bragg::SweepResult> sweeps);
/// Ewald's HDF5 file of observations.
void write_observations(const OutputFile& output, std::span<const bragg::SweepResult> sweeps, FitShares shares = {});
/// DIALS's reflection table, for the .expt file that lists these sweeps' experiments.
void write_refl(const OutputFile& output, std::span<const bragg::SweepResult> sweeps, FitShares shares = {});

}  // namespace ewald::io
