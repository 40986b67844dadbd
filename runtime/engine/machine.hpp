#pragma once

namespace ewald {

/// The cores that this process may use, for a caller that shares a node and so picks EngineOptions itself.
struct Cores {
  int count = 1;
  bool own = false;  // Whether the process is bound to a part of the machine.
};

/// Neither needs an engine. Counting GPUs starts their driver.
Cores available_cores();
int available_gpus();

}  // namespace ewald
