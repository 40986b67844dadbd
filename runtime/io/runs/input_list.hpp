// The file that EWALD_INPUT_LIST names. A program adds a line to it for each file that it has read, so that its caller
// also learns of those that only another file names.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace ewald::io {

inline constexpr char input_list_variable[] = "EWALD_INPUT_LIST";

/// Does nothing without the variable.
void add_to_input_list(std::span<const std::filesystem::path> inputs);
/// Empty if there is no such file.
std::vector<std::filesystem::path> read_input_list(const std::filesystem::path& list);

}  // namespace ewald::io
