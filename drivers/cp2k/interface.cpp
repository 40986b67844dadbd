#include "drivers/cp2k/interface.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include "drivers/cp2k/handles.hpp"
#include "drivers/cp2k/host.hpp"
#include "drivers/cp2k/session.hpp"
#include "drivers/cp2k/validation.hpp"

namespace ewald::cp2k {
namespace {

struct List {
  grid::TaskList tasks;
  std::vector<grid::Level> levels;
  std::vector<grid::Record> records;  // Only while calls are being dumped.
};

struct Library {
  std::mutex mutex;
  std::unique_ptr<Session> session;
  pid_t owner = 0;
  bool has_met_host = false;
  std::optional<Validation> validation;
  Handles<grid::BasisSet> basis_sets{"basis set", 0xEBA5};
  Handles<List> lists{"task list", 0xE715};
};

Library& library() {
  static auto* const state = new Library;  // Never destroyed: `stop` ends it in the right order.
  return *state;
}

void stop() {
  Library& state = library();
  if (state.owner != getpid()) return;  // A forked child has none of the workers.
  const std::unique_lock lock(state.mutex, std::try_to_lock);
  if (!lock) return;  // Another thread is inside a call.
  try {
    state.session->finish();
  } catch (const std::exception& error) {
    fmt::print(stderr, "libewald_cp2k: {}\n", error.what());
  }
  if (state.validation && state.validation->calls() > 0)
    fmt::print(stderr, "libewald_cp2k: all {} calls agree with CP2K's own code\n", state.validation->calls());
  state.lists.clear();
  state.session.reset();
}

/// Starts at the first call that needs it, since the library is also loaded into programs that make none.
Session& session() {
  Library& state = library();
  if (!state.session) {
    if (state.owner != 0) throw std::logic_error("the process is ending");
    state.session = std::make_unique<Session>();
    state.owner = getpid();
    std::atexit(stop);
  }
  return *state.session;
}

/// Before any argument is read, since another release may pass others.
void meet_host() {
  if (std::exchange(library().has_met_host, true)) return;
  if (!allows_any_release()) require_known_release(host_release());
  if (host_wants_validation()) library().validation.emplace();
}

/// CP2K's interface has no way to report an error.
template <class Body>
void or_abort(const char* function, const Body& body) noexcept {
  try {
    const std::lock_guard lock(library().mutex);
    meet_host();
    body(library().validation);
  } catch (const std::exception& error) {
    fmt::print(stderr, "libewald_cp2k: {}: {}\n", function, error.what());
    std::abort();
  }
}

/// Empty arrays may come as null pointers.
template <class T>
std::span<T> view(const char* name, T* values, std::int64_t count) {
  if (count < 0) throw InputError(fmt::format("{} has the negative length {}", name, count));
  if (values == nullptr && count > 0) throw InputError(fmt::format("{} is null, but must have {} values", name, count));
  return {values, static_cast<std::size_t>(count)};
}

template <class T>
std::vector<T> copy(const char* name, const T* values, std::int64_t count) {
  const std::span<const T> source = view(name, values, count);
  return {source.begin(), source.end()};
}

std::span<double> values_of(const offload_buffer* buffer) {
  if (buffer == nullptr || buffer->host == nullptr) return {};
  return {buffer->host, buffer->bytes / sizeof(double)};
}

std::vector<std::span<double>> values_of(const offload_buffer* const* buffers, int count) {
  std::vector<std::span<double>> values;
  for (const offload_buffer* const buffer : view("grids", buffers, count)) values.push_back(values_of(buffer));
  return values;
}

std::span<double> at_most(std::span<double> values, std::size_t count) {
  return values.first(std::min(values.size(), count));
}

/// Without a copy. It is safe because each call waits for its tasks.
Array<double> borrow(std::span<double> values) { return {nullptr, values.data(), values.size()}; }

std::vector<Array<double>> borrow(const std::vector<std::span<double>>& levels) {
  std::vector<Array<double>> arrays(levels.size());
  std::ranges::transform(levels, arrays.begin(), [](std::span<double> values) { return borrow(values); });
  return arrays;
}

template <class Member, class T>
void fill_levels(std::vector<grid::Level>& levels, Member member, const char* name, const T* values) {
  constexpr std::size_t count = sizeof(levels[0].*member) / sizeof(T);
  view(name, values, levels.size() * count);
  for (std::size_t i = 0; i < levels.size(); ++i)
    std::memcpy(&(levels[i].*member), values + i * count, count * sizeof(T));
}

const List& list_with_levels(const void* handle, int nlevels, const int* npts_local) {
  const List& list = library().lists.at(handle);
  if (nlevels != static_cast<int>(list.levels.size())) {
    throw InputError(fmt::format("nlevels is {}, but the task list was made with {}", nlevels, list.levels.size()));
  }
  const std::span<const int> points = view("npts_local", npts_local, std::int64_t{3} * nlevels);
  for (std::size_t level = 0; level < list.levels.size(); ++level) {
    if (std::ranges::equal(points.subspan(3 * level, 3), list.levels[level].npts_local)) continue;
    throw InputError(fmt::format("npts_local of level {} is not what the task list was made with", level + 1));
  }
  return list;
}

void create_list(const grid::Problem& problem, void*& handle) {
  Session& running = session();
  const auto start = Session::Clock::now();
  if (handle == nullptr) {
    handle = library().lists.add({grid::TaskList(running.engine(), problem)});
  } else {
    library().lists.at(handle).tasks.replace(problem);
  }
  List& list = library().lists.at(handle);
  list.levels.assign(problem.levels.begin(), problem.levels.end());
  running.note_call(Operation::create, start);
  list.records = running.wants_dump() ? grid::problem_records(problem) : std::vector<grid::Record>{};
}

void collocate(const List& list, grid::Function function, std::span<double> pab,
               const std::vector<std::span<double>>& grids) {
  Session& running = session();
  const auto start = Session::Clock::now();
  const grid::TaskList& tasks = list.tasks;
  (running.has_gpus() ? tasks.collocate(function, pab, grids) : tasks.collocate(function, borrow(pab), borrow(grids)))
      .get();
  running.note_call(Operation::collocate, start);
  running.add_counts(Operation::collocate, tasks.counts(function));
  if (!running.wants_dump()) return;
  running.dump(fmt::format("collocate --func {}", grid::name_of(function)), list.records,
               grid::value_records(list.levels, pab.first(tasks.matrix_size()), {}));
}

grid::Derivatives integrate(const List& list, const grid::IntegrateOptions& options,
                            const std::vector<std::span<double>>& grids, std::span<double> pab, std::span<double> hab) {
  Session& running = session();
  const auto start = Session::Clock::now();
  const grid::TaskList& tasks = list.tasks;
  const std::vector<std::span<const double>> potentials(grids.begin(), grids.end());
  const std::span<double> used = at_most(hab, tasks.matrix_size());
  Future<grid::Derivatives> result = running.has_gpus()
                                         ? tasks.integrate(options, potentials, pab, used)
                                         : tasks.integrate(options, borrow(grids), borrow(pab), borrow(used));
  std::ranges::fill(hab.subspan(used.size()), 0.0);
  grid::Derivatives derivatives = result.get();
  running.note_call(Operation::integrate, start);
  running.add_counts(Operation::integrate, tasks.counts(options));
  if (!running.wants_dump()) return derivatives;
  std::vector<double> density(tasks.matrix_size());
  if (!pab.empty()) std::copy_n(pab.begin(), density.size(), density.begin());
  running.dump(fmt::format("integrate{}{}{}", options.tau ? " --tau" : "", options.forces ? " --forces" : "",
                           options.virial ? " --virial" : ""),
               list.records, grid::value_records(list.levels, density, potentials));
  return derivatives;
}

}  // namespace
}  // namespace ewald::cp2k

using namespace ewald;
using namespace ewald::cp2k;

void grid_create_basis_set(int nset, int nsgf, int maxco, int maxpgf, const int* lmin, const int* lmax, const int* npgf,
                           const int* nsgf_set, const int* first_sgf, const double* sphi, const double* zet,
                           void** basis_set) {
  or_abort(__func__, [&](std::optional<Validation>& validation) {
    grid::BasisSet basis{copy("lmin", lmin, nset),
                         copy("lmax", lmax, nset),
                         copy("npgf", npgf, nset),
                         copy("nsgf_set", nsgf_set, nset),
                         copy("first_sgf", first_sgf, nset),
                         nsgf,
                         maxpgf,
                         maxco,
                         copy("zet", zet, std::int64_t{nset} * maxpgf),
                         copy("sphi", sphi, std::int64_t{nsgf} * maxco)};
    for (int& first : basis.first_sgf) --first;
    view("the handle's address", basis_set, 1)[0] = library().basis_sets.add(std::move(basis));
    if (!validation) return;
    const auto create = EWALD_STOCK(grid_create_basis_set);
    create(nset, nsgf, maxco, maxpgf, lmin, lmax, npgf, nsgf_set, first_sgf, sphi, zet,
           &validation->twin_of(*basis_set));
  });
}

void grid_free_basis_set(void* basis_set) {
  or_abort(__func__, [&](std::optional<Validation>& validation) {
    library().basis_sets.remove(basis_set);
    if (validation && basis_set != nullptr) EWALD_STOCK(grid_free_basis_set)(validation->forget(basis_set));
  });
}

void grid_create_task_list(bool orthorhombic, int ntasks, int nlevels, int natoms, int nkinds, int nblocks,
                           const int* block_offsets, const double* atom_positions, const int* atom_kinds,
                           void* const* basis_sets, const int* level, const int* iatom, const int* jatom,
                           const int* iset, const int* jset, const int* ipgf, const int* jpgf, const int* border_mask,
                           const int* block, const double* radius, const double* rab, const int* npts_global,
                           const int* npts_local, const int* shift_local, const int* border_width, const double* dh,
                           const double* dh_inv, void** task_list) {
  or_abort(__func__, [&](std::optional<Validation>& validation) {
    std::vector<grid::BasisSet> bases;
    for (void* const handle : view("basis_sets", basis_sets, nkinds)) bases.push_back(library().basis_sets.at(handle));
    std::vector<grid::Level> levels(view("npts_global", npts_global, nlevels).size());
    fill_levels(levels, &grid::Level::npts_global, "npts_global", npts_global);
    fill_levels(levels, &grid::Level::npts_local, "npts_local", npts_local);
    fill_levels(levels, &grid::Level::shift_local, "shift_local", shift_local);
    fill_levels(levels, &grid::Level::border_width, "border_width", border_width);
    fill_levels(levels, &grid::Level::dh, "dh", dh);
    fill_levels(levels, &grid::Level::dh_inv, "dh_inv", dh_inv);
    const grid::Tasks tasks{view("level", level, ntasks),
                            view("block", block, ntasks),
                            view("iatom", iatom, ntasks),
                            view("iset", iset, ntasks),
                            view("ipgf", ipgf, ntasks),
                            view("jatom", jatom, ntasks),
                            view("jset", jset, ntasks),
                            view("jpgf", jpgf, ntasks),
                            view("border_mask", border_mask, ntasks),
                            view("radius", radius, ntasks),
                            view("rab", rab, std::int64_t{3} * ntasks)};
    create_list({.orthorhombic = orthorhombic,
                 .positions = view("atom_positions", atom_positions, std::int64_t{3} * natoms),
                 .kinds = view("atom_kinds", atom_kinds, natoms),
                 .basis_sets = bases,
                 .levels = levels,
                 .block_offsets = view("block_offsets", block_offsets, ntasks == 0 ? 0 : nblocks),
                 .tasks = tasks,
                 .index_base = 1},
                view("the handle's address", task_list, 1)[0]);
    if (!validation) return;
    std::vector<void*> twins(basis_sets, basis_sets + nkinds);
    for (void*& basis : twins) basis = validation->twin_of(basis);
    const auto create = EWALD_STOCK(grid_create_task_list);
    create(orthorhombic, ntasks, nlevels, natoms, nkinds, nblocks, block_offsets, atom_positions, atom_kinds,
           twins.data(), level, iatom, jatom, iset, jset, ipgf, jpgf, border_mask, block, radius, rab, npts_global,
           npts_local, shift_local, border_width, dh, dh_inv, &validation->twin_of(*task_list));
  });
}

void grid_free_task_list(void* task_list) {
  or_abort(__func__, [&](std::optional<Validation>& validation) {
    library().lists.remove(task_list);
    if (validation && task_list != nullptr) EWALD_STOCK(grid_free_task_list)(validation->forget(task_list));
  });
}

void grid_collocate_task_list(const void* task_list, int function, int nlevels, const int* npts_local,
                              const offload_buffer* pab, offload_buffer* const* grids) {
  or_abort(__func__, [&](std::optional<Validation>& validation) {
    const List& list = list_with_levels(task_list, nlevels, npts_local);
    const std::vector<std::span<double>> levels = values_of(grids, nlevels);
    if (validation) {
      EWALD_STOCK(grid_collocate_task_list)(validation->twin_of(task_list), function, nlevels, npts_local, pab, grids);
      for (std::size_t i = 0; i < levels.size(); ++i) {
        const auto [x, y, z] = list.levels[i].npts_local;
        validation->expect(fmt::format("grid {}", i), at_most(levels[i], std::size_t{1} * x * y * z),
                           Validation::value_tolerance);
      }
    }
    collocate(list, static_cast<grid::Function>(function), values_of(pab), levels);
    if (validation) validation->compare();
  });
}

void grid_integrate_task_list(const void* task_list, bool tau, int natoms, int nlevels, const int* npts_local,
                              const offload_buffer* pab, const offload_buffer* const* potentials, offload_buffer* hab,
                              double* forces, double* virial) {
  or_abort(__func__, [&](std::optional<Validation>& validation) {
    const List& list = list_with_levels(task_list, nlevels, npts_local);
    if (natoms != static_cast<int>(list.tasks.atom_count())) {
      throw InputError(
          fmt::format("natoms is {}, but the task list was made with {}", natoms, list.tasks.atom_count()));
    }
    const grid::IntegrateOptions options{tau, forces != nullptr, virial != nullptr};
    // Without derivatives, pab may be a stale pointer.
    const std::span<double> density = options.forces || options.virial ? values_of(pab) : std::span<double>{};
    if (validation) {
      const auto stock = EWALD_STOCK(grid_integrate_task_list);
      stock(validation->twin_of(task_list), tau, natoms, nlevels, npts_local, pab, potentials, hab, forces, virial);
      validation->expect("hab", at_most(values_of(hab), list.tasks.matrix_size()), Validation::value_tolerance);
      if (options.forces) validation->expect("the forces", {forces, 3UL * natoms}, Validation::derivative_tolerance);
      if (options.virial) validation->expect("the virial", {virial, 9}, Validation::derivative_tolerance);
    }
    const grid::Derivatives result = integrate(list, options, values_of(potentials, nlevels), density, values_of(hab));
    if (options.forces) std::ranges::copy(result.forces, forces);
    if (options.virial) std::ranges::copy(result.virial, virial);
    if (validation) validation->compare();
  });
}
