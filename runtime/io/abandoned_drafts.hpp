#pragma once

#include <filesystem>

namespace ewald {

/// Locks a draft until the descriptor is closed. Unlike a process id, other containers and hosts can test that.
/// False only if another writer has the lock.
bool mark_as_in_use(int descriptor);

/// SIGKILL leaves a draft behind. This removes those that are older than this run and are not in use.
void remove_abandoned_drafts(const std::filesystem::path& folder, std::filesystem::file_time_type start);

}  // namespace ewald
