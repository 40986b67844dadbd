// In the place of CP2K's own grid functions, behind Ewald's. It collocates zeros, and integrates nothing.
#include <algorithm>

#include "drivers/cp2k/interface.h"

// NOLINTBEGIN(readability-named-parameter)
void grid_create_basis_set(int, int, int, int, const int*, const int*, const int*, const int*, const int*,
                           const double*, const double*, void**) {}
void grid_free_basis_set(void*) {}
void grid_create_task_list(bool, int, int, int, int, int, const int*, const double*, const int*, void* const*,
                           const int*, const int*, const int*, const int*, const int*, const int*, const int*,
                           const int*, const int*, const double*, const double*, const int*, const int*, const int*,
                           const int*, const double*, const double*, void**) {}
void grid_free_task_list(void*) {}
void grid_collocate_task_list(const void*, int, int nlevels, const int*, const offload_buffer*,
                              offload_buffer* const* grids) {
  for (int level = 0; level < nlevels; ++level)
    std::fill_n(grids[level]->host, grids[level]->bytes / sizeof(double), 0);
}
void grid_integrate_task_list(const void*, bool, int, int, const int*, const offload_buffer*,
                              const offload_buffer* const*, offload_buffer*, double*, double*) {}
// NOLINTEND(readability-named-parameter)
