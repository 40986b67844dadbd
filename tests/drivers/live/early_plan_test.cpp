// A sweep that is measured before its last frame has come.
#include <algorithm>
#include <condition_variable>

#include "runtime/workflow/integration.hpp"
#include "tests/drivers/live/frames.hpp"

namespace ewald::testing {
namespace {

class EarlyPlan : public ::testing::Test {
 protected:
  static constexpr std::size_t frames = 90;

  bragg::SweepResult integrate(const workflow::FrameSeries& series) const {
    return workflow::integrate({shared_engine()}, {series}, {.processing = settings_, .masks_defects = false}, {})
        .sweeps.at(0);
  }

  /// Of the reflections that both have whole.
  static double r_between(const bragg::SweepResult& one, const bragg::SweepResult& other) {
    EXPECT_EQ(one.passages.size(), other.passages.size());
    double misses = 0, sum = 0;
    for (std::size_t i = 0; i < std::min(one.passages.size(), other.passages.size()); ++i) {
      if (!(other.combined[i].partiality > 0.9)) continue;
      misses += one.combined[i].frames > 0 ? std::abs(one.combined[i].i_prf - other.combined[i].i_prf)
                                           : other.combined[i].i_prf;
      sum += other.combined[i].i_prf;
    }
    return misses / sum;
  }

  workflow::FrameSeries series_ = workflow::open_frames(shared_engine(), {sweep().path()}).at(0);
  bragg::SweepSettings settings_{
      {.known_cell = bragg::KnownCell{{35.2, 39.6, 44.8}, model::SpaceGroup::from_name("P212121")}}};
};

TEST_F(EarlyPlan, LeavesFewFramesForAfterTheLastAndTheSameIntensities) {
  const bragg::SweepResult usual = integrate(series_);
  series_.sampled_frames = frames / 3;
  const bragg::SweepResult of_file = integrate(series_);
  EXPECT_LT(r_between(of_file, usual), 0.002);

  // The last frame comes only once the one before it has been read for its spots, and again to be measured.
  std::mutex mutex;
  std::condition_variable_any changed;
  std::vector<int> reads(frames);
  workflow::FrameSeries coming = series_;
  coming.source.read = [&](std::size_t index) {
    const std::scoped_lock lock(mutex);
    ++reads[index];
    changed.notify_all();
    return series_.source.read(index);
  };
  coming.source.wait_for = [&](std::size_t index, const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    return index < frames &&
           changed.wait_for(lock, stop, patience, [&] { return index + 1 < frames || reads[frames - 2] == 2; });
  };
  const bragg::SweepResult live = integrate(coming);
  EXPECT_GT(std::ranges::count(reads, 2), 2 * frames / 3);
  EXPECT_LE(r_between(live, of_file), shared_engine().workers().cuda > 0 ? 1e-4 : 0);
}

TEST_F(EarlyPlan, ServesNoFrameWhoseReflectionsHaveMovedOrWereNotForeseen) {
  const bragg::SweepResult usual = integrate(series_);
  const auto served = [&](const auto& change) {
    bragg::EarlyPlan early{usual};
    early.plan.passages = shared_engine().array<bragg::SweepPassage>(usual.passages.size());
    std::ranges::copy(usual.passages, early.plan.passages.begin());
    for (bragg::SweepPassage& own : early.plan.passages) {
      if (own.z > 60) change(own);
    }
    bragg::SweepResult planned = usual;
    bragg::compare_plans(early, planned);
    EXPECT_EQ(std::count(early.serves.begin(), early.serves.begin() + 40, 1), 40);
    return std::count(early.serves.begin() + 62, early.serves.end(), 1);
  };
  const double disc = usual.radii.disc;
  EXPECT_EQ(served([&](bragg::SweepPassage& own) { own.x += 0.06 * disc; }), frames - 62);
  EXPECT_EQ(served([&](bragg::SweepPassage& own) { own.y += 0.08 * disc; }), 0);
  EXPECT_EQ(served([&](bragg::SweepPassage& own) { own.x += own.h % 4 == 0 ? disc : 0; }), 0);
  EXPECT_EQ(served([](bragg::SweepPassage& own) { own.last_frame = own.first_frame; }), 0);
}

}  // namespace
}  // namespace ewald::testing
