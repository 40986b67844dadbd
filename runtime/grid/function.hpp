#pragma once

#include <optional>
#include <span>
#include <string_view>

namespace ewald::grid {

/// What is collocated in place of a product a·b; docs/grid.md has the formulas. The values are CP2K's codes.
// clang-format off
enum class Function {
  AB = 100,
  DADB = 200,
  ADBmDAB_X = 301, ADBmDAB_Y, ADBmDAB_Z,
  ARDBmDARB_XX = 411, ARDBmDARB_XY, ARDBmDARB_XZ,
  ARDBmDARB_YX = 421, ARDBmDARB_YY, ARDBmDARB_YZ,
  ARDBmDARB_ZX = 431, ARDBmDARB_ZY, ARDBmDARB_ZZ,
  DABpADB_X = 501, DABpADB_Y, DABpADB_Z,
  DX = 601, DY, DZ,
  DXDY = 701, DYDZ, DZDX,
  DXDX = 801, DYDY, DZDZ,
  DAB_X = 901, DAB_Y, DAB_Z, ADB_X, ADB_Y, ADB_Z,
  CORE_X = 1001, CORE_Y, CORE_Z,
};
// clang-format on

struct NamedFunction {
  Function function;
  std::string_view name;
};

std::span<const NamedFunction> all_functions();
/// Throws InputError for a value that is none of the 35.
std::string_view name_of(Function function);
/// Takes any case.
std::optional<Function> function_named(std::string_view name);

}  // namespace ewald::grid
