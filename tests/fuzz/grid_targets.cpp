#include <algorithm>

#include "runtime/io/grid/output.hpp"
#include "runtime/io/grid/task_file.hpp"
#include "runtime/workflow/grid/workspace.hpp"
#include "tests/fuzz/harness.hpp"

namespace ewald::fuzz {
namespace {

using namespace grid;

/// Makes the task list, and where the work is small also runs both calls.
void use(const GridInput& input) {
  const ProblemData& data = input.data;
  const TaskList list(engine(), data.problem());
  const double radius = data.radius.empty() ? 0 : std::ranges::max(data.radius);
  for (const Level& level : data.levels) {
    for (const auto& row : level.dh_inv) {
      if (std::ranges::any_of(row, [&](double steps) { return radius * std::abs(steps) > 12; })) return;
    }
    if (std::ranges::max(level.npts_local) > 40) return;
  }
  const Workspace work(engine(), "input", input, true, false);
  work.integrate({.forces = true});
  work.collocate(Function::AB);
}

EWALD_FUZZ_TARGET(grid_task) { use(read_task_file(as_file(bytes)).input(false)); }

EWALD_FUZZ_TARGET(grid_input) { use(read_input(as_hdf5_file(bytes), true)); }

EWALD_FUZZ_TARGET(grid_dump) {
  const std::vector<Record> records = read_dump(as_file(bytes));
  write_input(OutputFile("/dev/null"), records);
  use(input_of(records, "dump", true));
}

}  // namespace
}  // namespace ewald::fuzz
