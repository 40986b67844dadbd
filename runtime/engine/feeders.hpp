// One thread cannot submit a stream as fast as several GPUs take it, so there is a thread for each GPU.
#pragma once

#include <cstddef>
#include <functional>
#include <limits>

#include "runtime/engine/engine.hpp"

namespace ewald {

/// The units of a stream that lasts until its feeders return.
inline constexpr std::size_t unknown_length = std::numeric_limits<std::size_t>::max();

/// One for each GPU, if the stream is long enough.
inline std::size_t feeders_for(const Workers& workers, std::size_t turns) {
  const auto gpus = static_cast<std::size_t>(workers.cuda);
  return gpus > 1 && turns >= 2 * gpus ? gpus : 1;
}

/// The units of a stream, dealt out `turn` at a time.
struct StreamShape {
  std::size_t units = 0;
  std::size_t turn = 1;
  std::size_t feeders = 0;  // With 0, as feeders_for says.
};

/// One thread's share of a stream. Its tasks may still run on any worker.
class Feeder {
 public:
  /// What is done with a unit's result. Returns whether the stream goes on.
  using Delivery = std::function<bool()>;

  Feeder(Engine& engine, const StreamShape& shape, std::size_t index, std::function<bool(Delivery)> deliver);

  Engine& engine() const { return *engine_; }
  std::size_t feeders() const { return shape_.feeders; }
  /// Its part of the engine's workers, which bounds what it should have under way.
  Workers workers() const;
  std::size_t units() const;
  std::size_t unit_at(std::size_t place_in_share) const;

  /// Call it once for each unit. It waits while many deliveries do, and returns false once the stream has ended early.
  [[nodiscard]] bool deliver(Delivery delivery) const { return deliver_(std::move(delivery)); }

 private:
  Engine* engine_;
  StreamShape shape_;
  std::size_t index_;
  std::function<bool(Delivery)> deliver_;
};

/// Calls `feed` for every feeder at once, and waits for them. Deliveries run on the calling thread: in the order of the
/// units, if each feeder keeps the order of its own. The first exception, from either, ends the stream and is rethrown.
void feed_stream(Engine& engine, StreamShape shape, const std::function<void(const Feeder&)>& feed);

}  // namespace ewald
