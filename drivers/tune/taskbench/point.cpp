#include "drivers/tune/taskbench/point.hpp"

#include <ctime>
#include <numeric>

namespace ewald::taskbench {
namespace {

/// It stands still while another thread has the core, as real work would.
double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

void Point::cpu(const Params& params, Many<In<std::uint64_t>> inputs, Out<std::uint64_t> output) {
  const double end = thread_seconds() + params.seconds.cpu;
  std::uint64_t hash = params.number;
  for (const In<std::uint64_t>& input : inputs) hash = with_input(hash, input[0], input[input.size - 1]);
  std::iota(output.begin(), output.end(), hash);
  while (thread_seconds() < end) {
  }
}

}  // namespace ewald::taskbench
