// The parts of the module, each in the file of its name.
#pragma once

#include <nanobind/nanobind.h>

namespace ewald::python {

namespace nb = nanobind;

void bind_shots(nb::module_& module);

}  // namespace ewald::python
