// A detector that sends what a test tells it to, on loopback.
#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "runtime/io/stream/messages.hpp"
#include "runtime/io/stream/zeromq.hpp"

namespace ewald::testing {

class Sender {
 public:
  using Type = io::stream::Message::Type;

  explicit Sender(const std::string& address = "tcp://127.0.0.1:*") : socket(address, std::chrono::seconds(30)) {}

  void start(const io::stream::SeriesHeader& header) {
    socket.send(io::stream::format_message({Type::start, 1, id, std::make_shared<io::stream::SeriesHeader>(header)}));
  }
  void image(std::size_t number, const io::stream::PixelFormat& format, std::span<const std::uint8_t> chunk) {
    socket.send(io::stream::format_message({Type::image, 1, id, nullptr, number, {{"one", format, chunk}}}), chunk);
  }
  void end() { socket.send(io::stream::format_message({Type::end, 1, id})); }
  void text(std::string_view bytes) {
    socket.send({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()});
  }

  io::stream::PushSocket socket;
  std::string id = "A";
};

}  // namespace ewald::testing
