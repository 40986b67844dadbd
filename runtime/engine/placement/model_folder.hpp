#pragma once

#include <filesystem>
#include <vector>

namespace ewald::detail {

/// Where this user's models are kept: the first of a few places that can be written. Throws if there is none.
std::filesystem::path models_root();

/// The last of those places, for when the user's disk is full: the temporary folder, and one in memory.
std::vector<std::filesystem::path> temporary_models_roots();

/// Makes the folder. It must be this user's own.
bool is_usable_for_models(const std::filesystem::path& folder);

}  // namespace ewald::detail
