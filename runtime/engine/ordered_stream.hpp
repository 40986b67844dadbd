// The loop that keeps the workers supplied with batches of units, and gives their results in order.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "runtime/engine/feeders.hpp"
#include "runtime/engine/future.hpp"
#include "runtime/engine/series.hpp"

namespace ewald {

/// Results wait for those before them, and a GPU ends some hundred units while a core ends one.
inline constexpr std::size_t max_waiting_for_each_gpu = 384;

/// What feed_in_order asks of the units that are to be submitted. These are all there and need no preparation. None of
/// a supply's functions may wait for a unit, since results would be held back meanwhile.
struct UnitsAtHand {
  /// Whether it is known that the feeder's share has no unit at this place.
  static bool ends_before(std::size_t /*place*/) { return false; }
  /// Starts what has to be done before units are submitted, such as reading them.
  static void prepare() {}
  static bool can_prepare() { return false; }
  /// How many of the next units to submit now, if there is room for so many.
  static std::size_t ready(std::size_t wanted) { return wanted; }
};

/// `submit(series, first, size)` takes a turn for that run of the feeder's share, and returns the future of a Result
/// for each. `receive(unit, result)` gets them in order, each as soon as it and those before it are ready, and
/// returns whether to go on.
template <class Result, class Supply = UnitsAtHand>
void feed_in_order(const Feeder& feeder, std::size_t batch, std::size_t max_waiting, const auto& submit,
                   const auto& receive, Supply&& supply = {}) {
  struct Group {
    Future<std::vector<Result>> future;
    std::vector<Result> results;

    bool has_just_ended() const { return future.valid() && future.ready(); }
  };
  Series series(feeder);
  std::deque<Group> groups;
  std::size_t submitted = 0, received = 0;
  const auto room = [&] { return submitted - received < max_waiting ? supply.ready(series.room(batch)) : 0; };
  const auto has_ended = [&] { return received == feeder.units() || supply.ends_before(received); };
  while (!has_ended()) {
    supply.prepare();
    series.wait_until([&] {
      return room() > 0 || std::ranges::any_of(groups, &Group::has_just_ended) || supply.can_prepare() || has_ended();
    });
    for (Group& group : groups) {
      if (group.has_just_ended()) group.results = group.future.get();  // This frees its inputs.
    }
    if (const std::size_t size = room()) {
      groups.push_back({submit(series, submitted, size)});
      submitted += size;
    }
    for (; !groups.empty() && !groups.front().future.valid(); groups.pop_front()) {
      for (Result& result : groups.front().results) {
        auto delivery = [&receive, unit = feeder.unit_at(received++), own = std::move(result)] {
          return receive(unit, own);
        };
        if (!feeder.deliver(std::move(delivery))) return;
      }
    }
  }
}

}  // namespace ewald
