// Workers, policies and options.
#include <gmock/gmock.h>

#include <chrono>
#include <ctime>
#include <thread>

#include "codelets/core/error.hpp"
#include "runtime/engine/session/environment.hpp"
#include "runtime/engine/session/topology.hpp"
#include "tests/runtime/engine/probes.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Statistics run_sum(Engine& engine, std::size_t count) {
  engine.take_statistics();
  const double sum = scaled_sum(engine, constant_of(engine, ramp(count)), constant_of(engine, {2})).get();
  EXPECT_EQ(sum, static_cast<double>(count * (count + 1)));
  return engine.take_statistics();
}

TEST(Options, BeatTheirVariablesWhichOtherwiseWork) {
  detail::ScopedEnvironment environment;
  environment.set("STARPU_NCPU", "3");
  environment.set("STARPU_SCHED", "prio");
  environment.set("STARPU_RESERVE_NCPU", "1");
  const Engine& by_variables = fresh_engine({.gpus = 0});
  EXPECT_EQ(by_variables.workers().cpu, 3);
  EXPECT_EQ(by_variables.policy(), "prio");
  const Engine& by_options = fresh_engine({.cpus = 1, .gpus = 0, .sched = "dmda"});
  EXPECT_EQ(by_options.workers().cpu, 1);
  EXPECT_EQ(by_options.policy(), "dmda");
  EXPECT_STREQ(std::getenv("STARPU_SCHED"), "prio");
}

TEST(Options, ThoseThatCannotBeMetAreRefused) {
  const auto refusal = [](const EngineOptions& options) { return [=] { fresh_engine(options); }; };
  EXPECT_THAT(refusal({.sched = "dmdsa"}), ThrowsMessage<InputError>(AllOf(HasSubstr("'dmdsa'"), HasSubstr("eager"))));
  EXPECT_THAT(refusal({.gpus = 99}), ThrowsMessage<InputError>(HasSubstr("99 GPUs")));
  EXPECT_THAT(refusal({.cpus = 100000}), ThrowsMessage<InputError>(HasSubstr("100000 CPU workers")));
  EXPECT_THAT(refusal({.cpus = 0, .gpus = 0}), ThrowsMessage<InputError>(HasSubstr("no GPU worker")));
  detail::ScopedEnvironment environment;
  environment.set("STARPU_NCPU", "many");
  EXPECT_THAT(refusal({}), ThrowsMessage<InputError>(HasSubstr("STARPU_NCPU")));
}

TEST(Policies, ThoseForParallelTasksAreNotOffered) {
  for (const char* const name : {"modular-pheft", "modular-prandom", "modular-prandom-prio", "peager", "pheft"}) {
    EXPECT_THROW(fresh_engine({.cpus = 2, .gpus = 0, .sched = name}), InputError) << name;
  }
}

TEST(Policies, EveryOneThatIsOfferedRunsAGraph) {
  std::string known;
  try {
    fresh_engine({.sched = "?"});
  } catch (const InputError& error) {
    known = error.what();
  }
  std::istringstream names(known.substr(known.find(" are ") + 5));
  int tried = 0;
  for (std::string name; std::getline(names >> std::ws, name, ','); ++tried) {
    SCOPED_TRACE(name);
    Engine& engine = fresh_engine({.cpus = 2, .gpus = std::min(1, gpu_count()), .sched = name, .grain = 10});
    EXPECT_EQ(engine.policy(), name);
    run_sum(engine, 200);
    bool ran = false;
    Item host_only(engine);
    host_only.submit<Invoke>([&] { ran = true; }, Buffer<double>{});
    host_only.finish().get();
    EXPECT_TRUE(ran);
  }
  EXPECT_GE(tried, 20);
}

TEST(Topology, CountsCoresAndOrdersSiblingsLast) {
  detail::ScopedEnvironment environment;
  environment.set("HWLOC_SYNTHETIC", "numa:2 core:2 pu:2");
  const detail::Topology topology = detail::find_topology();
  EXPECT_EQ(topology.cores, std::min(4, detail::cgroup_cpu_quota().value_or(4)));
  EXPECT_EQ(topology.numa_nodes, 2);
  EXPECT_EQ(topology.threads, (std::vector<unsigned>{0, 2, 4, 6, 1, 3, 5, 7}));
}

TEST(Topology, TakesTheTightestCgroupQuota) {
  const TemporaryFolder root;
  EXPECT_EQ(detail::cgroup_cpu_quota(root.path()), std::nullopt);
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/cpu.max", "max 100000\n");
  EXPECT_EQ(detail::cgroup_cpu_quota(root.path()), std::nullopt);
  root.write("sys/fs/cgroup/job/cpu.max", "250000 100000\n");
  EXPECT_EQ(detail::cgroup_cpu_quota(root.path()), 3);

  root.write("proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/7\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(detail::cgroup_cpu_quota(root.path()), 2);
}

TEST(Workers, SleepWhileNothingRunsAndWakeForMore) {
  Engine& engine = shared_engine();
  run_sum(engine, 100);
  // Spinning workers would use all of every interval, so one quiet interval proves that they sleep.
  bool quiet = false;
  for (int attempt = 0; attempt < 50 && !quiet; ++attempt) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    quiet = std::clock() - before < CLOCKS_PER_SEC / 200;
  }
  EXPECT_TRUE(quiet);
  run_sum(engine, 100);
}

TEST(Workers, IncludeEveryEmulatedGpu) {
  const char* const emulated = std::getenv("EWALD_EMULATED_GPUS");
  if (emulated == nullptr) GTEST_SKIP() << "no GPUs are emulated";
  EXPECT_EQ(shared_engine().workers().cuda, std::stoi(emulated));
}

class WithGpu : public ::testing::Test {
  void SetUp() override {
    if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU here";
  }
};

TEST_F(WithGpu, EveryWorkerOfBothKindsTakesPartInOneGraph) {
  Engine& engine = fresh_engine({.cpus = 2, .gpus = gpu_count(), .sched = "random", .grain = 10});
  const Statistics statistics = run_sum(engine, 20000);
  EXPECT_GT(statistics.codelets.at("probe.multiply").cpu, 0);
  EXPECT_GT(statistics.codelets.at("probe.multiply").cuda, 0);
  EXPECT_EQ(statistics.tasks_by_worker.size(), 2 + gpu_count());
  EXPECT_EQ(statistics.bytes_of("constant"), gpu_count() * 8 * 20001);  // Once to each GPU.
}

TEST_F(WithGpu, NoCpuWorkersAndReproducibleRunsKeepCoresForHostOnlyStages) {
  for (EngineOptions options : {EngineOptions{.cpus = 0}, EngineOptions{.cpus = 2, .reproducible = true}}) {
    options.sched = "eager";
    options.grain = 10;
    Engine& engine = fresh_engine(options);
    for (const auto& [name, codelet] : run_sum(engine, 1000).codelets) EXPECT_EQ(codelet.cpu, 0) << name;
    Item item(engine);
    item.submit<Invoke>([] {}, Buffer<double>{});
    item.finish().get();
    EXPECT_EQ(engine.take_statistics().codelets.at("probe.invoke").cpu, 1);
  }
}

TEST_F(WithGpu, ASmallMemoryOnlyCostsTime) {
  detail::ScopedEnvironment environment;
  environment.set("STARPU_LIMIT_CUDA_MEM", "128");
  Engine& engine = fresh_engine({.cpus = 0, .gpus = 1});
  std::vector<Buffer<const double>> tables(30);
  for (Buffer<const double>& table : tables) table = constant_of(engine, ramp(1000000));
  for (int round = 0; round < 2; ++round) {
    for (const auto& table : tables) EXPECT_EQ(scaled_sum(engine, table, constant_of(engine, {2})).get(), 1000001e6);
  }
  EXPECT_GT(engine.take_statistics().bytes_of("constant"), 31 * 8000000);
  EXPECT_THAT([&] { scaled_sum(engine, constant_of(engine, ramp(20000000)), tables[0]).get(); },
              ThrowsMessage<std::runtime_error>(HasSubstr("but a GPU has 128")));
  stop_engine();
}

}  // namespace
}  // namespace ewald::testing
