// The parts of the module, each in the file of its name.
#pragma once

#include <nanobind/nanobind.h>

#include <type_traits>

#include "drivers/python/members.hpp"

namespace ewald::python {

namespace nb = nanobind;

/// Defines a function whose handles also take None, so that it is the function that says what is wrong.
template <class Result, class... Arguments>
void define(nb::module_& module, const char* name, Result (*function)(Arguments...)) {
  const auto annotation = []<class T>(std::type_identity<T> /*unused*/) {
    if constexpr (std::is_same_v<T, nb::handle>) {
      return nb::arg().none();
    } else {
      return nb::arg();
    }
  };
  module.def(name, function, annotation(std::type_identity<Arguments>{})...);
}

/// The same for functions under their own names.
#define EWALD_DEFINE(module, ...) EWALD_FOR_NAMES(EWALD_DEFINE_ONE, module, __VA_ARGS__)
#define EWALD_DEFINE_ONE(r, module, name) define(module, BOOST_PP_STRINGIZE(name), name);

void bind_arrays(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_models(nb::module_& module);
void bind_shots(nb::module_& module);
void bind_batches(nb::module_& module);
void bind_structures(nb::module_& module);
void bind_grid(nb::module_& module);
void bind_frames(nb::module_& module);
void bind_streams(nb::module_& module);
void bind_steps(nb::module_& module);
void bind_jobs(nb::module_& module);
void bind_refinement(nb::module_& module);

}  // namespace ewald::python
