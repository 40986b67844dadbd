#pragma once

#include "drivers/formats/output_file.hpp"
#include "drivers/simulate/case_file.hpp"

namespace ewald::simulate {

/// Writes the HDF5 file that docs/simulate.md describes.
void write_result(const OutputFile& file, const Case& given, const diffraction::Result& result);

}  // namespace ewald::simulate
