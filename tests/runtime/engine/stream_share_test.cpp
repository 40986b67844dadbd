// StreamShare against a clock of the test's own.
#include "runtime/engine/stream/stream_share.hpp"

#include <gtest/gtest.h>

#include <map>

namespace ewald::detail {
namespace {

struct Stream {
  std::size_t units = 5000;
  std::size_t batch = 1;
  double on_gpu = 1e-3, on_core = 40e-3, on_host = 0;  // Seconds for one unit.
  double predicted_on_core = on_core;
  std::size_t leaves = 1;
  double slowing = 1;  // Of the GPU, while any core works.

  double seconds = 0;
  std::size_t to_cores = 0, max_on_cores = 0;

  Stream& run() {
    StreamShare share({.cpu = 15, .cuda = 1}, true, units);
    std::multimap<double, std::pair<StreamShare::Outcome, std::size_t>> running;  // With the cores that each holds.
    double gpu_is_free = 0, host_seconds = 0;
    std::size_t on_cores = 0;
    while (true) {
      if (const StreamShare::Offer offer = share.offer(batch, seconds, host_seconds); offer.units > 0) {
        const auto count = static_cast<double>(offer.units);
        share.take(offer.units);
        share.begin(offer.side, offer.units, offer.cores);
        host_seconds += on_host * count;
        double end = 0;
        if (offer.side == Side::core) {
          ++to_cores;
          max_on_cores = std::max(max_on_cores, on_cores += offer.cores);
          end = seconds + on_core / static_cast<double>(offer.cores);
        } else {
          end = gpu_is_free = std::max(gpu_is_free, seconds) + on_gpu * count * (on_cores > 0 ? slowing : 1);
        }
        running.insert(
            {end,
             {{offer.side, offer.units, leaves * offer.units, on_core, on_core * count, predicted_on_core * count},
              offer.cores}});
        continue;
      }
      if (running.empty()) return *this;
      const auto ended = running.extract(running.begin());
      seconds = ended.key();
      const auto& [outcome, cores] = ended.mapped();
      on_cores -= cores;
      share.free_cores(cores);
      share.end(outcome, seconds, host_seconds);
    }
  }
};

TEST(StreamShare, GivesEveryFreeCoreWorkInALongStream) {
  for (const std::size_t batch : {1, 8}) {
    const Stream stream = Stream{.batch = batch}.run();
    EXPECT_EQ(stream.max_on_cores, 14);
    EXPECT_LT(stream.seconds, 1.02 * 5000 / (1 / 1e-3 + 14 / 40e-3));
  }
}

TEST(StreamShare, NeverEndsLaterThanTheGpuAlone) {
  for (const std::size_t units : {1, 7, 8, 30, 100, 1000}) {
    for (const double on_core : {2e-3, 40e-3, 0.5, 20.0}) {
      const Stream stream = Stream{.units = units, .on_core = on_core}.run();
      EXPECT_LE(stream.seconds, 1.000001e-3 * static_cast<double>(units)) << units << " units of " << on_core;
    }
  }
}

TEST(StreamShare, SplitsAUnitThatWouldTakeOneCoreTooLong) {
  EXPECT_EQ((Stream{.units = 200, .on_core = 0.125}.run().to_cores), 0);
  const Stream split = Stream{.units = 200, .on_core = 0.125, .leaves = 100}.run();
  EXPECT_GE(split.to_cores, 12);
  EXPECT_LT(split.seconds, 0.19);
}

TEST(StreamShare, TriesCoresThatPromiseLittleOnlyInALongStream) {
  EXPECT_EQ((Stream{.units = 1000, .on_core = 0.2, .leaves = 100}.run().to_cores), 0);
  EXPECT_GE((Stream{.units = 5000, .on_core = 0.2, .leaves = 100}.run().to_cores), 250);
}

TEST(StreamShare, StopsCoresThatCostTheGpuMoreThanTheyGive) {
  EXPECT_LT((Stream{.on_core = 0.2, .slowing = 1.3}.run().seconds), 1.03 * 5);
  EXPECT_LT(Stream{.slowing = 1.1}.run().seconds, 0.85 * 5);
}

TEST(StreamShare, LeavesCoresForReading) {
  EXPECT_LE(Stream{.on_host = 4e-3}.run().max_on_cores, 8);
  EXPECT_EQ(Stream{.on_host = 12e-3}.run().to_cores, 0);
}

TEST(StreamShare, CorrectsItsPredictionFromTheFirstUnitsOnCores) {
  EXPECT_LT((Stream{.on_core = 0.9, .predicted_on_core = 1e-3}.run().seconds), 5.0);
}

}  // namespace
}  // namespace ewald::detail
