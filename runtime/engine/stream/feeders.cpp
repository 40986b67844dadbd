#include "runtime/engine/feeders.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "runtime/engine/stream/window.hpp"

namespace ewald {
namespace {

constexpr std::size_t max_undelivered = 32;

/// One feeder's deliveries, on their way to the calling thread.
class Channel {
 public:
  bool push(Feeder::Delivery delivery) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || waiting_.size() < max_undelivered; });
    if (is_closed_) return false;
    waiting_.push_back(std::move(delivery));
    changed_.notify_all();
    return true;
  }

  /// Empty once the channel is closed and has no more.
  Feeder::Delivery pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_closed_ || !waiting_.empty(); });
    if (waiting_.empty()) return {};
    Feeder::Delivery next = std::move(waiting_.front());
    waiting_.pop_front();
    changed_.notify_all();
    return next;
  }

  void close() {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Feeder::Delivery> waiting_;
  bool is_closed_ = false;
};

/// Its end stops the feeder.
struct Thread {
  ~Thread() { channel.close(); }

  Channel channel;
  std::exception_ptr error;  // Set before the channel closes.
  std::jthread thread;
};

}  // namespace

Feeder::Feeder(Engine& engine, const StreamShape& shape, std::size_t index, std::function<bool(Delivery)> deliver)
    : engine_(&engine), shape_(shape), index_(index), deliver_(std::move(deliver)) {}

Workers Feeder::workers() const { return detail::part_of(engine_->workers(), shape_.feeders); }

std::size_t Feeder::units() const {
  if (shape_.units == unknown_length) return unknown_length;
  const std::size_t round = shape_.turn * shape_.feeders, rest = shape_.units % round, before = index_ * shape_.turn;
  return shape_.units / round * shape_.turn + std::min(shape_.turn, rest - std::min(rest, before));
}

std::size_t Feeder::unit_at(std::size_t place_in_share) const {
  return (place_in_share / shape_.turn * shape_.feeders + index_) * shape_.turn + place_in_share % shape_.turn;
}

void feed_stream(Engine& engine, StreamShape shape, const std::function<void(const Feeder&)>& feed) {
  shape.turn = std::max<std::size_t>(shape.turn, 1);
  if (shape.feeders == 0) shape.feeders = feeders_for(engine.workers(), shape.units / shape.turn);
  if (shape.feeders == 1) return feed(Feeder(engine, shape, 0, [](const Feeder::Delivery& run) { return run(); }));

  std::vector<Thread> threads(shape.feeders);
  for (std::size_t index = 0; index < threads.size(); ++index) {
    Thread& own = threads[index];
    own.thread = std::jthread([&, index] {
      try {
        feed(Feeder(engine, shape, index, [&](Feeder::Delivery next) { return own.channel.push(std::move(next)); }));
      } catch (...) {
        own.error = std::current_exception();
      }
      own.channel.close();
    });
  }
  for (std::size_t unit = 0; unit < shape.units; ++unit) {
    const Feeder::Delivery delivery = threads[unit / shape.turn % shape.feeders].channel.pop();
    if (!delivery || !delivery()) break;
  }
  for (Thread& each : threads) each.channel.close();
  for (Thread& each : threads) {
    each.thread.join();
    if (each.error) std::rethrow_exception(each.error);
  }
}

}  // namespace ewald
