// Option values that ewald-integrate and ewald-merge share.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/model/symmetry.hpp"

namespace ewald::cli {

/// Finite numbers between commas or blanks. `form` names them for the message, as in "x,y,radius", and so sets how many
/// there must be, unless it ends in "...". Throws InputError.
std::vector<double> parse_numbers(std::string_view option, std::string_view text, std::string_view form);

model::UnitCell parse_cell(std::string_view text);

}  // namespace ewald::cli
