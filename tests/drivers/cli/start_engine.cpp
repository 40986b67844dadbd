// Starts the engine, and prints the device of each GPU worker.
#include <starpu.h>

#include <iostream>

#include "runtime/engine/engine.hpp"

int main() try {
  const ewald::Engine engine;
  for (int gpu = 0; gpu < engine.workers().cuda; ++gpu)
    std::cout << (gpu > 0 ? " " : "") << starpu_worker_get_devid(starpu_worker_get_by_type(STARPU_CUDA_WORKER, gpu));
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
