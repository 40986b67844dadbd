// ZeroMQ's sockets. The library is loaded when the first is made, since it brings along more than a dozen others.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ewald::io::stream {

/// Bytes that stay where they were received.
struct SharedBytes {
  std::shared_ptr<const void> owner;
  std::span<const std::uint8_t> bytes;
};

/// A start has a mask and a flat field for each channel: 290 MB for two channels of 18 megapixels.
inline constexpr std::size_t max_message_bytes = std::size_t{1} << 29;

/// Takes messages from its senders in turn, and holds them back while none is taken. It only connects, again and again
/// until they answer. For one thread.
class PullSocket {
 public:
  /// Throws InputError for an address that is not tcp://HOST:PORT or ipc://PATH.
  explicit PullSocket(const std::vector<std::string>& addresses);
  ~PullSocket();

  std::optional<SharedBytes> receive(std::chrono::milliseconds patience);

  struct Event {
    /// A sender has come back; or it was cut off for a message over the limit, or for not speaking ZeroMQ.
    enum class Kind { reconnected, cut_off } kind;
    std::string address;
  };
  /// Call it often. It also keeps is_connected() up to date.
  std::vector<Event> take_events();
  bool is_connected() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Listens on one address. Each function throws std::runtime_error if no receiver takes anything for `patience`.
class PushSocket {
 public:
  /// Throws InputError.
  PushSocket(const std::string& address, std::chrono::milliseconds patience);
  /// Waits for what is on its way.
  ~PushSocket();

  /// With the port that the system chose for a `*`.
  const std::string& address() const;
  void wait_for_receiver();
  /// One message of both parts.
  void send(std::span<const std::uint8_t> head, std::span<const std::uint8_t> tail = {});
  /// Sends without a copy. Another thread lets go of the owner once the bytes have left.
  void lend(SharedBytes message);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace ewald::io::stream
