#pragma once

#include <memory>

#include "drivers/python/values.hpp"
#include "runtime/io/cases/case_file.hpp"

namespace ewald::python {

/// What an ewald.Shot holds as `_case`.
struct Case {
  simulate::Case given;
  /// Shared with the cases that are made from this one, so that a table is read and sent once.
  std::shared_ptr<simulate::SideFiles> side_files;
};

/// By their names, each once.
std::vector<diffraction::Parameter> parameters_from(const Argument& names);

/// The one of all calls, so that what they have in common stays on the devices. The first call needs the GIL.
diffraction::Simulator& simulator();

}  // namespace ewald::python
