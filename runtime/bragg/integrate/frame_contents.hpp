// From a sweep's passages to the centres that are integrated on each of its frames.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "runtime/bragg/integrate/sweep.hpp"

namespace ewald::bragg {

inline Reflection centre_of(const SweepPassage& own, int crystal = 0) {
  return {own.x, own.y, own.d, 0, 1, own.rlp, own.h, own.k, own.l, own.panel, crystal};
}

/// A journal may hold results of other predictions.
inline void require_centre(const FrameResult& result, std::size_t place, const SweepPassage& own) {
  const Reflection* const centre = place < result.reflections.size() ? &result.reflections[place] : nullptr;
  if (centre == nullptr || centre->h != own.h || centre->k != own.k || centre->l != own.l || centre->x != own.x ||
      centre->y != own.y)
    throw ForeignResult("a frame's stored result is not of this sweep's reflections");
}

/// The passages on each frame, in their order.
class FrameContents {
 public:
  FrameContents(const model::Sweep& sweep, const Array<SweepPassage>& passages)
      : first_frame_(sweep.first_frame), passages_(passages), starts_(sweep.frames + 1) {
    const auto for_each_partial = [&](const auto& take) {
      for (std::uint32_t i = 0; i < passages.size(); ++i) {
        for (int frame = passages[i].first_frame; frame <= passages[i].last_frame; ++frame)
          take(frame - first_frame_, i);
      }
    };
    for_each_partial([&](int index, std::uint32_t /*passage*/) { ++starts_[index + 1]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    members_.resize(starts_.back());
    std::vector<std::uint32_t> next = starts_;
    for_each_partial([&](int index, std::uint32_t passage) { members_[next[index]++] = passage; });
  }

  const std::vector<std::uint32_t>& starts() const { return starts_; }

  /// Calls take(place on the frame, passage, place among the partials).
  void for_each(std::size_t index, const auto& take) const {
    for (std::uint32_t i = starts_[index]; i < starts_[index + 1]; ++i) {
      if (i + ahead < members_.size()) {
        __builtin_prefetch(&passages_[members_[i + ahead]].x);
        __builtin_prefetch(&passages_[members_[i + ahead]].panel);
      }
      const SweepPassage& passage = passages_[members_[i]];
      take(i - starts_[index], passage, passage.first_partial + (first_frame_ + index - passage.first_frame));
    }
  }

  /// For a `take` that is going to write them: those of a passage that it will soon be given.
  void prefetch_partials(std::size_t index, std::size_t place, Partial* partials) const {
    const std::size_t later = starts_[index] + place + ahead / 2;
    if (later >= starts_[index + 1]) return;
    const SweepPassage& passage = passages_[members_[later]];
    __builtin_prefetch(partials + passage.first_partial + (first_frame_ + index - passage.first_frame), 1);
  }

  void add_centres(std::size_t index, int crystal, std::vector<Reflection>& centres) const {
    for_each(index, [&](std::size_t /*place*/, const SweepPassage& own, std::size_t /*partial*/) {
      centres.push_back(centre_of(own, crystal));
    });
  }

 private:
  static constexpr std::uint32_t ahead = 32;  // A frame's passages lie far apart in memory.

  int first_frame_;
  Array<SweepPassage> passages_;
  std::vector<std::uint32_t> starts_, members_;
};

}  // namespace ewald::bragg
