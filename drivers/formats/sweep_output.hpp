// The reflections of rotation sweeps. Sweeps count from 1.
#pragma once

#include <ostream>
#include <span>

#include "drivers/formats/output_file.hpp"
#include "runtime/bragg/sweep.hpp"

namespace ewald::formats {

/// The frame in which a passage peaks, held within the sweep.
int frame_of(const model::Sweep& sweep, const bragg::SweepPassage& passage);
/// The passages that were measured, or all if the sweep was only predicted, by frame and then by indices.
std::vector<std::uint32_t> listed_passages(const bragg::SweepResult& result);

void write_passages(std::ostream& out, std::span<const bragg::SweepResult> sweeps);
void write_partials(std::ostream& out, std::span<const bragg::SweepResult> sweeps);
/// Ewald's HDF5 file of observations.
void write_observations(const OutputFile& output, std::span<const bragg::SweepResult> sweeps);

}  // namespace ewald::formats
