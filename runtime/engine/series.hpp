#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/feeders.hpp"

namespace ewald {

namespace detail {
class NarrowedAffinity;
}  // namespace detail

/// Paces a thread that submits like units, such as the shots or frames of a stream: it tells when the workers have room
/// for more, so that the thread can take results in between. Item::place shares the units between GPUs and cores.
class Series {
 public:
  Series(Engine& engine, std::size_t units) : Series(engine, units, 1) {}
  /// On the feeder's thread, which then keeps off the cores that drive GPUs.
  explicit Series(const Feeder& feeder);

  /// The units of one item.
  class [[maybe_unused]] Turn {
   public:
    explicit Turn(std::size_t units) : units_(units) {}
    std::size_t units() const { return units_; }

   private:
    std::size_t units_;
  };

  /// The size of the next turn: up to `batch` if there are GPUs, or else one. 0 if this thread has enough under way.
  std::size_t room(std::size_t batch = 1);
  /// Takes the turn that `room` last offered, or fewer units of it.
  Turn take(std::size_t units = 1);

  /// Waits until the condition holds. It is tested whenever an item ends that this thread opened.
  void wait_until(const std::function<bool()>& condition) const;
  /// Any thread may call the result, to have the condition that this thread waits for tested again.
  static std::function<void()> waker();

 private:
  Series(Engine& engine, std::size_t units, std::size_t feeders);

  Workers workers_;
  std::size_t left_, offered_ = 0;
  std::shared_ptr<detail::NarrowedAffinity> affinity_;
};

}  // namespace ewald
