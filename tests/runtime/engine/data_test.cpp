// What moves, when, and how long memory lives.
#include <gmock/gmock.h>

#include <numeric>

#include "runtime/engine/data/host_pool.hpp"
#include "runtime/engine/transfer.hpp"
#include "tests/runtime/engine/probes.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

#ifdef EWALD_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace ewald::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

TEST(Inputs, MoveOnlyWhenTheyChangeAndMayGrow) {
  Engine& engine = remote_memory_engine();
  Input<double> values(engine, "values"), factor(engine, "factor");
  const auto run = [&](std::size_t count, double scale) {
    values.set(ramp(count));
    factor.set(std::vector{scale});
    EXPECT_EQ(scaled_sum(engine, values.buffer(), factor.buffer()).get(), scale * count * (count + 1) / 2);
    const Statistics moved = engine.take_statistics();
    return std::vector{moved.bytes_of("values"), moved.bytes_of("factor"), moved.bytes_of("sum"), moved.bytes_moved};
  };
  EXPECT_THAT(run(1000, 2), ElementsAre(8000, 8, 8, 8016));
  EXPECT_THAT(run(1000, 2), ElementsAre(0, 0, 8, 8));
  EXPECT_THAT(run(1000, 3), ElementsAre(0, 8, 8, 16));
  EXPECT_THAT(run(70000, 3), ElementsAre(560000, 0, 8, 560008));
  EXPECT_THAT(run(10, 3), ElementsAre(80, 0, 8, 88));
  EXPECT_EQ(values.version(), 3);
}

TEST(Inputs, ANewVersionLeavesSubmittedTasksTheirOwn) {
  Engine& engine = shared_engine();
  Input<double> factor(engine, "factor");
  const Buffer<const double> values = constant_of(engine, ramp(100));
  std::vector<Future<double>> sums;
  for (int i = 0; i < 50; ++i) {
    factor.set(std::vector<double>{1.0 * i});
    sums.push_back(scaled_sum(engine, values, factor.buffer()));
  }
  for (int i = 0; i < 50; ++i) EXPECT_EQ(sums[i].get(), 5050.0 * i);
}

TEST(Statistics, SplitTheTimeAndTraceEveryTaskAndCopy) {
  const std::string last_worker = build_path("lib/liblast_worker.so");
  Engine& engine = gpu_count() > 0 ? fresh_engine({.cpus = 0, .gpus = 1, .grain = 250000, .trace = true})
                                   : two_node_engine({.sched = last_worker, .grain = 250000, .trace = true});
  EXPECT_EQ(scaled_sum(engine, constant_of(engine, ramp(1000000)), constant_of(engine, {2})).get(), 1000001e6);
  const Statistics statistics = engine.take_statistics();
  for (const double seconds : {statistics.allocation_seconds, statistics.copy_in_seconds, statistics.kernel_seconds,
                               statistics.copy_out_seconds}) {
    EXPECT_GT(seconds, 0);
  }
  const CodeletStatistics multiply = statistics.codelets.at("probe.multiply");
  EXPECT_EQ(gpu_count() > 0 ? multiply.cuda : multiply.cpu, 4);
  std::multiset<std::string> names;
  for (const TraceEvent& event : statistics.trace) names.insert(event.name);
  EXPECT_THAT(names, ElementsAre("constant", "constant", "probe.multiply", "probe.multiply", "probe.multiply",
                                 "probe.multiply", "reduction", "sum"));
  EXPECT_TRUE(engine.take_statistics().codelets.empty());
}

TEST(Outputs, SlicesOfOneArrayComeHomeAndStartWithItsContent) {
  Engine& engine = shared_engine();
  const Array<double> array = engine.array<double>(6);
  std::iota(array.begin(), array.end(), 1);
  const Buffer<double> scratch = engine.temporary<double>(3);
  Item item(engine);
  item.submit<Reverse>({}, item.output(array.slice(0, 3), "low"), scratch);
  item.submit<Reverse>({}, item.output(array.slice(3, 2), "high"), scratch);
  item.output(array.slice(5, 1), "untouched");
  item.output(array.slice(6, 0), "empty");
  item.finish().get();
  EXPECT_THAT(array, ElementsAre(3, 2, 1, 5, 4, 6));
  EXPECT_THROW(array.slice(5, 2), std::out_of_range);
}

TEST(Temporaries, PersistFromItemToItem) {
  Engine& engine = shared_engine();
  const Buffer<double> tripled = engine.temporary<double>(4);
  Item item(engine);
  item.submit<Multiply>({}, constant_of(engine, ramp(4)), constant_of(engine, {3}), tripled);
  Future<void> first = item.finish();
  EXPECT_EQ(scaled_sum(engine, tripled, constant_of(engine, {2})).get(), 60);
  first.get();
}

TEST(Transfers, ServePageableStridedMemoryOfAnotherType) {
  Engine& engine = shared_engine();
  const std::vector<float> source{1, -1, 2, -1, 3, -1};
  std::vector<float> target(6, 9);
  Item item(engine);
  const Buffer<double> doubled = engine.temporary<double>(3);
  item.submit<Multiply>({}, gather<double>(item, Strided<const float>{source.data(), 3, 1, 2}, "source"),
                        constant_of(engine, {2}), doubled);
  scatter(item, doubled, Strided<float>{target.data() + 1, 1, 3, 1, 2});
  EXPECT_THROW(scatter(item, doubled, Strided<float>{target.data(), 4}), std::invalid_argument);
  (void)item.finish();  // A future that is dropped waits, since the item uses our memory.
  EXPECT_THAT(target, ElementsAre(9, 2, 9, 4, 9, 6));
}

TEST(Transfers, ServeDeviceMemoryWithoutTheHost) {
  if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU here";
#ifdef EWALD_WITH_CUDA
  std::vector<double> values = ramp(1000);
  double* device = nullptr;
  ASSERT_EQ(cudaMalloc(reinterpret_cast<void**>(&device), 8000), cudaSuccess);
  cudaMemcpy(device, values.data(), 8000, cudaMemcpyHostToDevice);
  cudaDeviceSynchronize();
  Engine& engine = fresh_engine({.cpus = 0, .gpus = 1});  // Its start must leave the allocation alone.
  Item item(engine);
  const Buffer<double> dense = gather<double>(item, Strided<const double>{device, 1000}, "own");
  item.submit<Reverse>({}, dense, engine.temporary<double>(1000));
  scatter(item, dense, Strided<double>{device, 1000});
  item.finish().get();
  EXPECT_EQ(engine.take_statistics().bytes_moved, 0);
  cudaMemcpy(values.data(), device, 8000, cudaMemcpyDeviceToHost);
  cudaFree(device);
  std::reverse(values.begin(), values.end());
  EXPECT_EQ(values, ramp(1000));
#endif
}

TEST(Arrays, AreReusedAlignedAndPinned) {
  Engine& engine = shared_engine();
  for (const std::size_t size : {1, 1000, 3000000}) {
    const double* const first = engine.array<double>(size).data();
    const Array<double> again = engine.array<double>(size);
    EXPECT_EQ(again.data(), first);
    EXPECT_NE(engine.array<double>(size).data(), first);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(first) % 64, 0);
#ifdef EWALD_WITH_CUDA
    cudaPointerAttributes attributes{};
    if (engine.workers().cuda == 0) continue;
    ASSERT_EQ(cudaPointerGetAttributes(&attributes, first), cudaSuccess);
    EXPECT_EQ(attributes.type, cudaMemoryTypeHost);
#endif
  }
  EXPECT_THROW(engine.array<double>(std::size_t{1} << 62), std::bad_alloc);
  EXPECT_THROW(engine.array<double>(std::size_t{1} << 55), std::bad_alloc);
}

TEST(Arrays, WasteAtMostAnEighth) {
  for (std::size_t bytes = 1; bytes < std::size_t{1} << 40; bytes = bytes * 3 + 1) {
    EXPECT_GE(detail::capacity_for(bytes), bytes);
    EXPECT_LE(detail::capacity_for(bytes), bytes + std::max<std::size_t>(256, bytes / 8));
  }
}

TEST(Lifetimes, ArraysBuffersAndFuturesOutliveTheirEngine) {
  Engine& engine = fresh_engine({});
  const Array<double> array = engine.array<double>(100000);
  std::iota(array.begin(), array.end(), 1);
  const Buffer<const double> values = engine.constant(array, "values");
  Future<double> sum = scaled_sum(engine, values, constant_of(engine, {2}));
  Engine& next = fresh_engine({});
  EXPECT_EQ(sum.get(), 100001e5);
  EXPECT_THAT(array.slice(0, 50), ElementsAreArray(ramp(50)));
  EXPECT_THROW((void)scaled_sum(next, values, constant_of(next, {2})), std::logic_error);
}

}  // namespace
}  // namespace ewald::testing
