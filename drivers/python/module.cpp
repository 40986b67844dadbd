// ewald._ewald: the library's calls. The package around it gives them their names, defaults and types.
#include "drivers/python/module.hpp"

#include "drivers/python/calls.hpp"

NB_MODULE(_ewald, module) {
  using namespace ewald::python;
  nb::set_leak_warnings(false);  // Daemon threads and forked children keep their objects.
  module.attr("version") = EWALD_VERSION;
  bind_engine(module);
  bind_arrays(module);
  bind_tables(module);
  bind_models(module);
  bind_shots(module);
  bind_batches(module);
  bind_structures(module);
  bind_grid(module);
  bind_frames(module);
  bind_streams(module);
  bind_steps(module);
  bind_jobs(module);
  bind_refinement(module);
}
