// The choice of workers and of the cut, for machines that the test describes.
#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "runtime/engine/placement/grain.hpp"
#include "runtime/engine/placement/models.hpp"
#include "runtime/engine/session/environment.hpp"
#include "runtime/engine/stream/window.hpp"
#include "tests/support/files.hpp"

namespace ewald::detail {
namespace {

TEST(Grain, FollowsTheWorkAndTheMachine) {
  EXPECT_EQ(task_count({.on_core = 0.3, .cpus = 1}, Side::any), 1);
  EXPECT_EQ(task_count({.on_core = 0.3, .cpus = 16}, Side::any), 128);
  EXPECT_EQ(task_count({.on_core = 1e-4, .cpus = 16}, Side::any), 1);
  EXPECT_EQ(task_count({0.3, 2e-3, 10000, 15, 1}, Side::gpu), 6);
  EXPECT_EQ(task_count({30, 2, 10000, 15, 1}, Side::any), 256);
}

TEST(Call, GoesToTheGpuAloneUnlessCoresAddAFifth) {
  for (const double scale : {1, 30, 1000}) {
    EXPECT_EQ(side_for_call({0.3 * scale, 2e-3 * scale, 10000, 15, 1}), Side::gpu) << scale;
    EXPECT_EQ(side_for_call({0.3 * scale, 2e-3 * scale, 10000, 40, 1}), Side::any) << scale;
    EXPECT_EQ(side_for_call({0.3 * scale, 2e-3 * scale, 1, 200, 1}), Side::gpu) << scale;
  }
  EXPECT_EQ(side_for_call({5e-5, 1e-6, 1, 15, 1}), Side::any);
}

TEST(Call, ThatIsSharedGivesTheGpuLargeTasksAndTheCoresSmallOnes) {
  const Outlook work{1.2, 0.1, 20000, 15, 1};
  const std::vector<Range> ranges = shared_ranges(work, leaves_for_gpus(work, 1500), 1500);
  std::size_t next = 0, in_large = 0;
  for (const Range& range : ranges) {
    EXPECT_EQ(range.first, std::exchange(next, range.end()));
    EXPECT_TRUE(range.count >= 1500 || range.count < 10000 / 15 / 2) << range.count;
    if (range.count >= 1500) in_large += range.count;
  }
  EXPECT_EQ(next, 20000);
  EXPECT_NEAR(in_large, 10000, 1);
  EXPECT_EQ(leaves_for_gpus({1.2, 0.1, 2000, 15, 1}, 1500), 1500);
  EXPECT_EQ(leaves_for_gpus({1.2, 0.2, 2000, 15, 1}, 1500), 0);
}

/// The seconds of a stream whose items take 1 ms on the GPU, and that a Series paces.
double stream_seconds(std::size_t items, double on_core, std::size_t leaves) {
  const Outlook work{on_core, 1e-3, leaves, 15, 1};
  std::multiset<double> ends;
  std::vector<double> cores(work.cpus);
  double now = 0, gpu = 0;
  for (; items > 0; --items) {
    if (ends.size() == window_of({work.cpus, work.gpus}, 1, work.cores_pay())) now = ends.extract(ends.begin()).value();
    gpu = std::max(gpu, now);
    for (double& core : cores) core = std::max(core, now);
    const double of_cores = std::accumulate(cores.begin(), cores.end(), 0.0) / work.cpus - now;
    if (side_in_stream(work, {of_cores, gpu - now}) == Side::gpu) {
      ends.insert(gpu += work.on_gpus);
      continue;
    }
    double end = 0;
    for (std::size_t i = 0; i < leaves; ++i)
      end = *std::ranges::min_element(cores) += on_core / static_cast<double>(leaves);
    ends.insert(end);
  }
  return *ends.rbegin();
}

TEST(Stream, RunsAtTheRateOfGpuAndCoresTogether) {
  for (const double on_core : {2e-3, 15e-3, 60e-3}) {
    EXPECT_LT(stream_seconds(5000, on_core, 15), 1.02 * 5000 / (1 / 1e-3 + 15 / on_core)) << on_core;
  }
  EXPECT_LT(stream_seconds(5000, 15e-3, 1), 5.0 / 1.7);
}

TEST(Stream, NeverEndsLaterThanOnTheGpuAlone) {
  for (const std::size_t items : {1, 7, 8, 30, 100, 1000}) {
    for (const double on_core : {2e-3, 20e-3, 40e-3, 0.5, 20.0}) {
      for (const std::size_t leaves : {1, 15}) {
        EXPECT_LE(stream_seconds(items, on_core, leaves), 1.000001e-3 * static_cast<double>(items))
            << items << " items of " << on_core << " s in " << leaves;
      }
    }
  }
}

TEST(Models, StartFromEachGpusPropertiesAndAreSharedByName) {
  const testing::TemporaryFolder cache;
  ScopedEnvironment environment;
  environment.set("EWALD_CACHE", cache.path().string());
  const Gpu fast{0, "fast"};
  Gpu slow{1, "slow", 46, fast.fp64_per_second / 50, fast.bytes_per_second / 4};
  Models models({fast, slow, slow}, 0);
  const CodeletModels& doubles = models.of("doubles", Cost::of_flops(1e9) + Cost::of_link(1e9));
  const CodeletModels& bytes = models.of("bytes", Cost::of_bytes(1e9));
  EXPECT_NEAR(doubles.on_gpus[0]->factor(), 1, 1e-9);
  EXPECT_NEAR(doubles.on_gpus[1]->factor(), 50, 1e-9);
  EXPECT_NEAR(bytes.on_gpus[1]->factor(), 4, 1e-9);
  for (int i = 0; i < 40; ++i) doubles.on_gpus[1]->learn(1e-3, 20e-3);
  EXPECT_NEAR(doubles.on_gpus[2]->factor(), 20, 0.1);
  EXPECT_NEAR(doubles.on_gpus[0]->factor(), 1, 1e-9);
}

}  // namespace
}  // namespace ewald::detail
