#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <vector>

#include "runtime/engine/engine.hpp"

namespace ewald {

/// Ends the work of a rank that is sound. The rank that failed has the message.
class AnotherRankFailed : public std::runtime_error {
 public:
  AnotherRankFailed() : std::runtime_error("another rank failed") {}
};

/// The processes of one MPI job, each with an engine of its own. This class is a job of one process.
/// One thread uses it. Whatever waits for another rank throws AnotherRankFailed instead if any has failed.
class Ranks {
 public:
  /// Under a launcher such as mpirun, starts MPI and joins its other processes. Only then is MPI loaded.
  static std::unique_ptr<Ranks> join();
  static Ranks& alone();

  Ranks() = default;
  virtual ~Ranks() = default;
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  virtual int rank() const { return 0; }
  virtual int count() const { return 1; }

  /// Things are dealt out in turn: a rank's share is the things rank, rank + count and so on.
  int owner_of(std::size_t thing) const { return static_cast<int>(thing % count()); }
  std::size_t share_of(std::size_t things) const { return (things + count() - 1 - rank()) / count(); }
  std::size_t thing_at(std::size_t place_in_share) const { return place_in_share * count() + rank(); }

  /// Before the engine starts: leaves this process its part of the node's cores and GPUs.
  virtual void divide_node(EngineOptions& /*options*/) {}
  /// Messages go through StarPU-MPI, so every rank calls these after its engine starts and before it stops.
  virtual void connect() {}
  virtual void disconnect() {}

  /// Returns at once, unless many messages to that rank are still unread. They arrive in order.
  virtual void send(int /*to*/, std::vector<std::byte>&& /*message*/) {
    throw std::logic_error("there is no other rank");
  }
  virtual std::vector<std::byte> receive(int /*from*/) { throw std::logic_error("there is no other rank"); }
  /// For a rank that works long without messages.
  virtual void check_others() {}
  /// Waits until every rank has come as far.
  virtual void meet() {}

  /// Stops the other ranks, and returns whether this one is to report: of several that fail, one does. A rank that
  /// caught AnotherRankFailed passes status 0.
  virtual bool fail(int /*status*/) { return true; }
  /// After fail, and the report: ends every process with the reporting rank's status. One process alone returns.
  virtual void end_all() {}
};

}  // namespace ewald
