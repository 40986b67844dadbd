/* The six functions of CP2K's grid library that libewald_cp2k.so replaces. Indices of kinds, levels, atoms, sets,
 * exponents, blocks and functions count from 1; offsets from 0. An error is printed and aborts, as CP2K expects. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct offload_buffer {
  size_t bytes;
  double* host;
  double* device; /* Not used: some builds without GPU support set it too. */
};

void grid_create_basis_set(int nset, int nsgf, int maxco, int maxpgf, const int* lmin, const int* lmax, const int* npgf,
                           const int* nsgf_set, const int* first_sgf, const double* sphi, const double* zet,
                           void** basis_set);
void grid_free_basis_set(void* basis_set);

/* Makes a list if *task_list is null, and otherwise replaces the contents of that one. */
void grid_create_task_list(bool orthorhombic, int ntasks, int nlevels, int natoms, int nkinds, int nblocks,
                           const int* block_offsets, const double* atom_positions, const int* atom_kinds,
                           void* const* basis_sets, const int* level, const int* iatom, const int* jatom,
                           const int* iset, const int* jset, const int* ipgf, const int* jpgf, const int* border_mask,
                           const int* block, const double* radius, const double* rab, const int* npts_global,
                           const int* npts_local, const int* shift_local, const int* border_width, const double* dh,
                           const double* dh_inv, void** task_list);
void grid_free_task_list(void* task_list);

void grid_collocate_task_list(const void* task_list, int function, int nlevels, const int* npts_local,
                              const struct offload_buffer* pab, struct offload_buffer* const* grids);
void grid_integrate_task_list(const void* task_list, bool tau, int natoms, int nlevels, const int* npts_local,
                              const struct offload_buffer* pab, const struct offload_buffer* const* potentials,
                              struct offload_buffer* hab, double* forces, double* virial);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
