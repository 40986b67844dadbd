// A policy that gives every task to the last worker. With two memories, that moves data as a GPU would.
#include <starpu.h>

#include <cstring>

namespace {

starpu_sched_policy describe_policy() {
  starpu_sched_policy policy{};
  policy.policy_name = "last_worker";
  policy.policy_description = "every task runs on the last worker";
  policy.init_sched = policy.deinit_sched = [](unsigned /*context*/) {};
  policy.push_task = [](starpu_task* task) {
    starpu_push_task_end(task);
    return starpu_push_local_task(static_cast<int>(starpu_worker_get_count()) - 1, task, 1);
  };
  policy.worker_type = STARPU_WORKER_LIST;
  return policy;
}

starpu_sched_policy policy = describe_policy();

}  // namespace

extern "C" starpu_sched_policy* starpu_get_sched_lib_policy(const char* name) {
  return std::strcmp(name, policy.policy_name) == 0 ? &policy : nullptr;
}

extern "C" starpu_sched_policy** starpu_get_sched_lib_policies() {
  static starpu_sched_policy* all[] = {&policy, nullptr};
  return all;
}
