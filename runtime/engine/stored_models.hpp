// What the engine has learnt of each codelet's speed, kept from run to run. A run with STARPU_CALIBRATE=1 adds to it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace ewald {

/// The models for one kind of processor or GPU.
struct StoredModels {
  std::filesystem::path file;
  std::string hardware;
  std::map<std::string, double> factors;  // For each codelet, measured time over its built-in estimate.
  std::string problem;                    // Why the file is not used: it is stale or damaged. Then it has no factors.
};

/// Every file that this user has. None of these functions needs an engine.
std::vector<StoredModels> inspect_models();
/// Removes them, and the measured speeds of the links.
void reset_models();

/// Has no factors if there is no such file.
StoredModels load_models(const std::string& hardware);
void store_models(const std::string& hardware, const std::map<std::string, double>& factors);

}  // namespace ewald
