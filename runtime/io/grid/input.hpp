#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "runtime/grid/problem.hpp"
#include "runtime/io/grid/dump.hpp"

namespace ewald::grid {

/// What ewald-grid works on. The large arrays are read when there is pinned memory for them.
struct GridInput {
  ProblemData data;
  std::function<void(std::span<double>)> read_pab;
  std::function<void(std::size_t level, std::span<double>)> read_potential;
};

/// Reads an ewald-grid-input file. This and the readers that it returns throw InputError.
GridInput read_input(const std::filesystem::path& path, bool with_potentials);
/// The same from datasets in memory, such as a dump's. Errors name `source`.
GridInput input_of(std::vector<Record> records, const std::string& source, bool with_potentials);

}  // namespace ewald::grid
