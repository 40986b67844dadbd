/* A scheduling policy for `--sched ./libby_item.so`: all tasks of one frame or shot go to the same worker. */
#include <starpu.h>
#include <starpu_sched_component.h>
#include <string.h>

/* The children are the workers' queues. Ewald gives each task its item's number as its tag. */
static int push_task(struct starpu_sched_component* self, struct starpu_task* task) {
  for (unsigned i = 0; i < self->nchildren; ++i) {
    struct starpu_sched_component* child = self->children[(task->tag_id + i) % self->nchildren];
    if (starpu_sched_component_can_execute_task(child, task))
      return starpu_sched_component_push_task(self, child, task);
  }
  return 1;
}

static struct starpu_sched_component* create(struct starpu_sched_tree* tree, void* unused) {
  (void)unused;
  struct starpu_sched_component* self = starpu_sched_component_create(tree, "by_item");
  self->push_task = push_task;
  return self;
}

static void start(unsigned context) {
  const unsigned shape = STARPU_SCHED_SIMPLE_DECIDE_WORKERS | STARPU_SCHED_SIMPLE_FIFOS_BELOW |
                         STARPU_SCHED_SIMPLE_FIFOS_BELOW_PRIO | STARPU_SCHED_SIMPLE_FIFOS_BELOW_NOLIMIT;
  starpu_sched_component_initialize_simple_scheduler(create, NULL, shape, context);
}

static struct starpu_sched_policy policy = {
    .policy_name = "by_item",
    .policy_description = "each item stays on one worker",
    .init_sched = start,
    .deinit_sched = starpu_sched_tree_deinitialize,
    .add_workers = starpu_sched_tree_add_workers,
    .remove_workers = starpu_sched_tree_remove_workers,
    .push_task = starpu_sched_tree_push_task,
    .pop_task = starpu_sched_tree_pop_task,
    .pre_exec_hook = starpu_sched_component_worker_pre_exec_hook,
    .post_exec_hook = starpu_sched_component_worker_post_exec_hook,
    .worker_type = STARPU_WORKER_LIST,
};

struct starpu_sched_policy* starpu_get_sched_lib_policy(const char* name) {
  return strcmp(name, policy.policy_name) == 0 ? &policy : NULL;
}

struct starpu_sched_policy** starpu_get_sched_lib_policies(void) {
  static struct starpu_sched_policy* all[] = {&policy, NULL};
  return all;
}
