// Tables as dicts of columns, which share the library's memory.
#pragma once

#include <vector>

#include "drivers/python/arrays.hpp"
#include "drivers/python/values.hpp"
#include "runtime/bragg/bragg.hpp"

namespace ewald::python {

nb::dict columns_of(const Array<bragg::Spot>& records);
nb::dict columns_of(const Array<bragg::Reflection>& records);
nb::dict columns_of(const Array<bragg::Measurement>& records);
nb::dict columns_of(const Array<bragg::SweepPassage>& records);

/// An ewald.Dataset. Its table has the further columns frame, experiment and crystal in the place of the entries.
nb::object to_python(model::Dataset dataset);
/// From what ewald._tables.packed gives.
model::Dataset dataset_from(nb::handle packed, bool needs_detectors = true);

/// From the columns x, y and d, and optionally panel.
std::vector<bragg::Reflection> centres_from(const nb::dict& table);

}  // namespace ewald::python
