// What ewald-tune concludes, from inputs whose answers can be worked out by hand.
#include "drivers/tune/analysis.hpp"

#include <cmath>
#include <cstring>

#include "drivers/report/dependencies.hpp"
#include "drivers/tune/diagnosis.hpp"
#include "drivers/tune/overhead.hpp"
#include "runtime/io/hdf5.hpp"
#include "runtime/io/runs/compare.hpp"
#include "tests/drivers/tune/lab.hpp"

namespace ewald::tune {
namespace {

using enum Access;
using ::testing::ElementsAre;

Bounds bounds_of(const std::vector<TraceEvent>& tasks, const Workers& workers) {
  cli::TimedRun run;
  run.statistics.trace = tasks;
  return tune::bounds_of(run, workers);
}

TEST(Dependencies, FollowTheAccesses) {
  const std::vector<TraceEvent> tasks{
      task("cpu 0", 1, {uses(1, write), uses(9, scratch)}), task("cpu 0", 1, {uses(1, read), uses(9, scratch)}),
      task("cpu 0", 1, {uses(1, read)}), task("cpu 0", 1, {uses(1, update)}), task("cpu 0", 1, {uses(1, write)})};
  Words found;
  for (const report::Dependency& each : report::dependencies_of(tasks)) {
    found.push_back(fmt::format("{}{}{}", each.from, each.carries_data ? ">" : "~", each.to));
  }
  EXPECT_THAT(found, ElementsAre("0>1", "0>2", "0>3", "1~3", "2~3", "3~4"));
}

TEST(Bounds, AreThePathAndTheWorkOfADiamond) {
  const std::vector<TraceEvent> tasks{
      task("cpu 0", 1, {uses(1, write)}), task("cpu 0", 2, {uses(1, read), uses(2, write)}),
      task("cpu 1", 5, {uses(1, read), uses(3, write)}), task("cpu 0", 3, {uses(2, read), uses(3, read)})};
  const Bounds bounds = bounds_of(tasks, {.cpu = 2});
  EXPECT_DOUBLE_EQ(bounds.critical_path, 9);
  EXPECT_DOUBLE_EQ(bounds.work, 5.5);
  EXPECT_THAT(critical_path_of(tasks, {}).nodes, ElementsAre(3, 2, 0));
  EXPECT_DOUBLE_EQ(bounds.larger(), 9);
  EXPECT_DOUBLE_EQ(bounds_of(tasks, {.cpu = 1}).larger(), 11);
}

TEST(Bounds, GiveCoresWhatGainsLeastFromAGpu) {
  std::vector<TraceEvent> tasks{task("cuda 0", 4), task("cuda 0", 4), task("cpu 0", 2)};
  EXPECT_DOUBLE_EQ(bounds_of(tasks, {2, 1}).work, 8);
  tasks[0].submission.may_use_cpu = tasks[1].submission.may_use_cpu = true;
  tasks[0].submission.predicted_cpu = 400;
  tasks[1].submission.predicted_cpu = 20;
  EXPECT_DOUBLE_EQ(bounds_of(tasks, {2, 1}).work, 6);  // Half of the second: 8 - 2 = (2 + 10) / 2.
}

/// Each item has one task, which runs from its opening to its end.
void add_item(cli::TimedRun& run, double opened, double ended, bool in_series, std::vector<std::uint64_t> awaited,
              bool only_reads = false) {
  const std::uint64_t number = run.statistics.items.size() + 1;
  run.statistics.items.push_back({number, 0, opened, opened, ended, in_series, 0, std::move(awaited)});
  run.statistics.trace.push_back(task(only_reads ? "cpu 0" : "cuda 0", ended - opened));
  run.statistics.trace.back().item = number;
}

TEST(Joins, LieAroundAStreamButNotWithinIt) {
  cli::TimedRun run;
  add_item(run, 0, 10, false, {});
  add_item(run, 11, 13, true, {});  // Another thread waited for the first item.
  add_item(run, 14, 17, true, {2});
  add_item(run, 18, 19, false, {3}, true);
  add_item(run, 20, 22, true, {4});
  add_item(run, 26, 31, false, {1});
  const Phases phases = phases_of(run.statistics.trace, run.statistics.items);
  ASSERT_EQ(phases.joins.size(), 2U);
  EXPECT_THAT(phases.joins[0].awaited, ElementsAre(1));
  EXPECT_THAT(phases.joins[1].awaited, ElementsAre(2, 3, 4, 5));
  const CriticalPath path = critical_path_of(run.statistics.trace, phases);
  EXPECT_DOUBLE_EQ(path.seconds, 10 + 1 + 3 + 4 + 5);
  EXPECT_THAT(path.nodes, ElementsAre(5, 7, 2, 6, 0));
}

TEST(Joins, HoldOnlyWhatTheProgramWaitedFor) {
  cli::TimedRun run;
  add_item(run, 0, 2, false, {});
  add_item(run, 3, 4, false, {});  // The first had ended, but only by chance.
  EXPECT_DOUBLE_EQ(tune::bounds_of(run, {1, 1}).critical_path, 2);
  add_item(run, 5, 8, false, {2});
  add_item(run, 5, 9, false, {});
  EXPECT_DOUBLE_EQ(tune::bounds_of(run, {1, 1}).critical_path, 1 + 1 + 4);
}

TEST(Load, TellsTheSubmittingThreadsWorkFromItsWaits) {
  cli::TimedRun run{10, {}, 100};
  run.statistics.trace = {task("cuda 0", 3), task("cuda 1", 1), task("cpu 0", 2), {"host 0 to gpu 0", "x", 0, 1}};
  run.statistics.items = {{1, 0, 101, 102},
                          {.item = 2, .waited = 1, .opened = 108, .closed = 109, .ended = 109.5, .blocked = 2}};
  const Workers workers{.cuda = 2, .host_only = 4};
  const Load load = load_of(run, workers);
  EXPECT_DOUBLE_EQ(load.idle, 0.8);
  EXPECT_DOUBLE_EQ(load.cores, 0.05);
  EXPECT_DOUBLE_EQ(load.busiest_link, 0.1);
  EXPECT_DOUBLE_EQ(load.submission, 0.65);
  EXPECT_EQ(limit_of(run, workers), "submission");
}

TEST(Overhead, IsWhereTheThroughputHalves) {
  using Points = std::vector<ThroughputPoint>;
  EXPECT_NEAR(half_throughput_length(Points{{64, 1}, {32, 0.4}, {16, 0.7}, {4, 0.3}, {2, 0.1}}).value_or(0), 8, 1e-12);
  EXPECT_FALSE(half_throughput_length(Points{{64, 1}, {32, 0.6}}));
}

using Outputs = Lab;

TEST_F(Outputs, OfTextAreComparedByColumn) {
  const auto expected = folder_.write("expected.csv", "h,i\n1,1000\n2,0.5\n");
  const auto against = [&](const std::string& text) {
    return io::compare_outputs(expected, folder_.write("a.csv", text));
  };
  EXPECT_TRUE(against("h,i\n1,1000\n2,0.5\n").same_bytes);
  EXPECT_FALSE(against("h,i\n1,1e3\n2,0.5\n").same_bytes);
  EXPECT_EQ(against("h,i\n1,1e3\n2,0.5\n").relative, 0);
  EXPECT_DOUBLE_EQ(against("h,i\n1,1000\n2,1.5\n").relative, 1e-3);
  EXPECT_EQ(against("h,i\n1,1000\n3,1.5\n").where, "a.csv: column 1");
  for (const char* const other : {"h,i\n1,1000\n", "h,i\n1,1000\n2,0.5\n3,1\n", "h,j\n1,1000\n2,0.5\n",
                                  "h,i\n1,1000\n2,nan\n", "h,i\n1,1000\n2,0.5,7\n"}) {
    EXPECT_EQ(against(other).relative, HUGE_VAL) << other;
  }
}

TEST_F(Outputs, OfHdf5AreComparedByDataset) {
  const auto write_file = [&](const std::string& name, const std::string& dataset, const std::vector<double>& values) {
    std::filesystem::remove_all(at(name));
    std::filesystem::create_directories(at(name));
    OutputFile file(at(name + "/out.h5"));
    hdf5::Writer writer(file);
    writer.write<double>("large", std::vector{1e20});
    writer.write<double>(dataset, values);
    writer.close();
    file.commit();
    return at(name);
  };
  const std::string expected = write_file("a", "group/small", {4, -8});
  const io::Difference difference = io::compare_outputs(expected, write_file("b", "group/small", {5, -8}));
  EXPECT_EQ(difference.relative, 0.125);
  EXPECT_EQ(difference.where, "out.h5: /group/small");
  EXPECT_EQ(io::compare_outputs(expected, write_file("b", "group/small", {4})).relative, HUGE_VAL);
  EXPECT_EQ(io::compare_outputs(expected, write_file("b", "group/other", {4, -8})).relative, HUGE_VAL);
  EXPECT_TRUE(io::compare_outputs(expected, write_file("b", "group/small", {4, -8})).same_bytes);
  folder_.write("b/more", "");
  EXPECT_EQ(io::compare_outputs(expected, at("b")).where, "more is not expected");
}

TEST_F(Outputs, OfMtzAreComparedByColumn) {
  const auto write_mtz = [&](const std::string& name, const std::vector<float>& values) {
    std::string bytes = std::string("MTZ \x19") + std::string(75 + 16, '\0') + "VERS MTZ:V1.1 NCOL   2   2   0";
    std::memcpy(&bytes[80], values.data(), 16);
    return folder_.write(name, bytes);
  };
  const io::Difference difference = io::compare_outputs(write_mtz("a", {100, 2, 1, 4}), write_mtz("b", {100, 3, 1, 4}));
  EXPECT_EQ(difference.relative, 0.25);
  EXPECT_EQ(difference.where, "b: column 2");
}

TEST(Diagnosis, NamesEachFaultAndItsRemedy) {
  const Observations healthy{.machine = {.processor = "P",
                                         .gpus = {"G"},
                                         .hardware_threads = 16,
                                         .usable_cores = 8,
                                         .links = {{"host 0", "gpu 0", 25e9},
                                                   {"host 0", "gpu 1", 22e9},
                                                   {"gpu 0", "host 0", 50e9},
                                                   {"gpu 1", "host 0", 45e9},
                                                   {"gpu 0", "gpu 1", 300e9},
                                                   {"host 1", "gpu 0", 12e9}}},
                             .workers = {7, 1},
                             .simd = "AVX2",
                             .models = {{"p", "P", {{"a", 2}}}, {"g", "G"}},
                             .has_cuda = true,
                             .has_gpu_hardware = true};
  EXPECT_THAT(diagnose(healthy), ::testing::IsEmpty());
  const auto said = [&](void (*spoil)(Observations&)) {
    Observations seen = healthy;
    spoil(seen);
    const std::vector<Finding> findings = diagnose(seen);
    return findings.size() == 1 ? findings[0].what + ": " + findings[0].remedy : "not one finding";
  };
  using O = Observations;
  EXPECT_THAT(said([](O& seen) { seen.workers.cpu = 8; }), HasSubstr("9 workers share 8 cores"));
  EXPECT_THAT(said([](O& seen) { seen.has_cuda = false; }), HasSubstr("install the CUDA Toolkit"));
  EXPECT_THAT(said([](O& seen) { seen.machine.gpus = {}; }), HasSubstr("nvidia-smi"));
  EXPECT_THAT(said([](O& seen) { seen.workers.cuda = 0; }), HasSubstr("STARPU_NCUDA"));
  EXPECT_THAT(said([](O& seen) { seen.machine.links[0].bytes_per_second = 3e9; }), HasSubstr("only 3.0 GB/s"));
  EXPECT_THAT(said([](O& seen) { seen.machine.links[5].bytes_per_second = 3e9; }), HasSubstr("only 3.0 GB/s: check"));
  EXPECT_THAT(said([](O& seen) { seen.machine.links[1].bytes_per_second = 12e9; }),
              HasSubstr("to gpu 1 gives only 12.0 GB/s, so policies will favour a GPU whose link gives 25.0"));
  EXPECT_THAT(said([](O& seen) { seen.machine.links[3].bytes_per_second = 20e9; }), HasSubstr("link gives 50.0"));
  EXPECT_THAT(said([](O& seen) { seen.machine.hardware_threads = 64; }), HasSubstr("bound to 8 cores"));
  EXPECT_THAT(said([](O& seen) { seen.simd = "SSE2"; }), HasSubstr("AVX2"));
  EXPECT_THAT(said([](O& seen) { seen.load_average = 12; }), HasSubstr("busy"));
  EXPECT_THAT(said([](O& seen) { seen.models[0].factors["a"] = 500; }), HasSubstr("poisoned"));
  EXPECT_THAT(said([](O& seen) { seen.models[0].problem = "it is cut short"; }), HasSubstr("--reset"));
  EXPECT_THAT(said([](O& seen) { seen.models.pop_back(); }), HasSubstr("No models are stored for G"));
  EXPECT_THAT(said([](O& seen) { seen.variables["CUDA_LAUNCH_BLOCKING"] = "1"; }), HasSubstr("unset CUDA_LAUNCH"));
}

}  // namespace
}  // namespace ewald::tune
