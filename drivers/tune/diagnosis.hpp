// What `ewald-tune doctor` concludes from what it has seen.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/machine.hpp"
#include "runtime/engine/stored_models.hpp"

namespace ewald::tune {

struct Observations {
  MachineDescription machine;
  Workers workers;
  std::string policy;
  std::string simd;  // The target that the kernels use.
  std::vector<StoredModels> models;
  std::map<std::string, std::string> variables;  // Those that steer StarPU, CUDA and hwloc.
  bool has_cuda = built_with_cuda;
  bool has_gpu_hardware = false;
  double load_average = 0;
};

struct Finding {
  std::string what;
  std::string remedy;
  bool is_fault = true;  // Otherwise it is only worth knowing.
};

std::vector<Finding> diagnose(const Observations& seen);
std::vector<Finding> diagnose_models(const std::vector<StoredModels>& models);

}  // namespace ewald::tune
