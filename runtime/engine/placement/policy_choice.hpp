#pragma once

#include <string>
#include <string_view>
#include <vector>

struct starpu_sched_policy;

namespace ewald::detail {

/// StarPU's policies and our own, in alphabetical order.
std::vector<std::string> known_policies();

/// A known policy, one from the library in STARPU_SCHED_LIB, or the first of the library that `name` is the path of.
/// Throws InputError where StarPU would warn and use its default.
starpu_sched_policy& policy_named(const std::string& name);

/// Whether a policy looks at predicted times. One that does not gives a task to any idle core, however slow.
inline bool predicts_times(std::string_view policy) {
  return policy == "ewald" || policy.starts_with("dm") || policy.find("heft") != std::string_view::npos;
}

}  // namespace ewald::detail
