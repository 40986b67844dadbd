#pragma once

#include <fmt/core.h>

#include "codelets/core/error.hpp"

namespace ewald::grid {

/// Kept out of line, so that the checks of a hot loop stay small.
template <class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<Values...> message, Values... values) {
  throw InputError(fmt::vformat(message, fmt::make_format_args(values...)));
}

}  // namespace ewald::grid
