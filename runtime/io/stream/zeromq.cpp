#include "runtime/io/stream/zeromq.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <zmq.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <map>
#include <tuple>
#include <utility>

#include "codelets/core/error.hpp"

namespace ewald::io::stream {
namespace {

using Clock = std::chrono::steady_clock;

void* find(const char* name) {
  static void* const library = dlopen(EWALD_LIBZMQ, RTLD_NOW | RTLD_LOCAL);
  void* const address = library == nullptr ? nullptr : dlsym(library, name);
  if (address == nullptr) throw std::runtime_error("streams need ZeroMQ, and " EWALD_LIBZMQ " cannot be loaded");
  return address;
}
#define EWALD_ZMQ(name)                                                                   \
  [] {                                                                                    \
    static auto* const own = reinterpret_cast<decltype(zmq_##name)*>(find("zmq_" #name)); \
    return own;                                                                           \
  }()

/// For each connection. More would only be memory that no budget counts.
constexpr int queued_messages = 32;

std::string last_error() { return EWALD_ZMQ(strerror)(errno); }

void require_known_transport(const std::string& address) {
  if (!address.starts_with("tcp://") && !address.starts_with("ipc://"))
    throw InputError(fmt::format("'{}' is no address; write it as in tcp://127.0.0.1:31001", address));
}

class Context {
 public:
  explicit Context(int threads) : context_(EWALD_ZMQ(ctx_new)()) {
    if (context_ == nullptr) throw std::runtime_error("ZeroMQ cannot start: " + last_error());
    EWALD_ZMQ(ctx_set)(context_, ZMQ_IO_THREADS, threads);
  }
  ~Context() {
    while (EWALD_ZMQ(ctx_term)(context_) != 0 && errno == EINTR) continue;
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  void* get() const { return context_; }

 private:
  void* context_;
};

class Socket {
 public:
  Socket(const Context& context, int type) : socket_(EWALD_ZMQ(socket)(context.get(), type)) {
    if (socket_ == nullptr) throw std::runtime_error("ZeroMQ has no socket: " + last_error());
    set(ZMQ_LINGER, 0);
  }
  ~Socket() { EWALD_ZMQ(close)(socket_); }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  void* get() const { return socket_; }
  void set(int option, auto value) { EWALD_ZMQ(setsockopt)(socket_, option, &value, sizeof value); }
  bool poll(short events, std::chrono::milliseconds patience) {
    zmq_pollitem_t item{socket_, 0, events, 0};
    return EWALD_ZMQ(poll)(&item, 1, patience.count()) > 0;
  }

 private:
  void* socket_;
};

class OwnedMessage {
 public:
  OwnedMessage() { EWALD_ZMQ(msg_init)(&message_); }
  explicit OwnedMessage(std::size_t size) {
    if (EWALD_ZMQ(msg_init_size)(&message_, size) != 0) throw std::bad_alloc();
  }
  explicit OwnedMessage(SharedBytes shared) {
    auto held = std::make_unique<SharedBytes>(std::move(shared));
    const auto let_go = [](void* /*bytes*/, void* own) { delete static_cast<SharedBytes*>(own); };
    void* const bytes = const_cast<std::uint8_t*>(held->bytes.data());  // ZeroMQ only reads them.
    if (EWALD_ZMQ(msg_init_data)(&message_, bytes, held->bytes.size(), let_go, held.get()) != 0) throw std::bad_alloc();
    std::ignore = held.release();
  }
  ~OwnedMessage() { EWALD_ZMQ(msg_close)(&message_); }
  OwnedMessage(const OwnedMessage&) = delete;
  OwnedMessage& operator=(const OwnedMessage&) = delete;

  bool receive(Socket& socket) { return EWALD_ZMQ(msg_recv)(&message_, socket.get(), ZMQ_DONTWAIT) >= 0; }
  bool send(Socket& socket) { return EWALD_ZMQ(msg_send)(&message_, socket.get(), 0) >= 0; }
  std::span<std::uint8_t> bytes() {
    return {static_cast<std::uint8_t*>(EWALD_ZMQ(msg_data)(&message_)), EWALD_ZMQ(msg_size)(&message_)};
  }

 private:
  zmq_msg_t message_{};
};

}  // namespace

struct PullSocket::State {
  struct Link {
    bool is_up = false, was_up = false;
    std::optional<Clock::time_point> dropped;  // Until ZeroMQ says that it tries again.
  };

  explicit State(std::size_t senders) : context(static_cast<int>(senders)) {}

  void connect(const std::string& address) {
    // ZeroMQ takes the thread with the fewest connections, which is the same one for all as long as none is made.
    constexpr std::size_t bits = 64;
    const auto number = static_cast<std::size_t>(std::distance(links.begin(), links.find(address)));
    pull.set(ZMQ_AFFINITY, std::uint64_t{1} << number % bits);
    if (EWALD_ZMQ(connect)(pull.get(), address.c_str()) != 0)
      throw InputError(
          fmt::format("{}: cannot connect: {}; write it as in tcp://127.0.0.1:31001", address, last_error()));
  }

  Context context;
  Socket pull{context, ZMQ_PULL}, monitor{context, ZMQ_PAIR};
  std::map<std::string, Link> links;
};

PullSocket::PullSocket(const std::vector<std::string>& addresses) : state_(std::make_unique<State>(addresses.size())) {
  Socket& pull = state_->pull;
  pull.set(ZMQ_RCVHWM, queued_messages);
  pull.set(ZMQ_MAXMSGSIZE, static_cast<std::int64_t>(max_message_bytes));
  // For a sender that loses power. ZeroMQ's own heartbeats would also drop one that is being held back.
  pull.set(ZMQ_TCP_KEEPALIVE, 1);
  pull.set(ZMQ_TCP_KEEPALIVE_IDLE, 10);
  pull.set(ZMQ_TCP_KEEPALIVE_INTVL, 2);
  constexpr char events[] = "inproc://events";
  constexpr int watched = ZMQ_EVENT_CONNECTED | ZMQ_EVENT_DISCONNECTED | ZMQ_EVENT_CONNECT_RETRIED;
  state_->monitor.set(ZMQ_RCVHWM, 0);
  if (EWALD_ZMQ(socket_monitor)(pull.get(), events, watched) != 0 ||
      EWALD_ZMQ(connect)(state_->monitor.get(), events) != 0)
    throw std::runtime_error("ZeroMQ cannot watch its socket: " + last_error());
  for (const std::string& address : addresses) {
    require_known_transport(address);
    if (!state_->links.try_emplace(address).second) throw InputError(address + ": this address is given twice");
  }
  for (const std::string& address : addresses) state_->connect(address);
}

// An event for a monitor that is closed would block ZeroMQ's thread.
PullSocket::~PullSocket() { EWALD_ZMQ(socket_monitor)(state_->pull.get(), nullptr, 0); }

std::optional<SharedBytes> PullSocket::receive(std::chrono::milliseconds patience) {
  const auto message = std::make_shared<OwnedMessage>();
  Socket& pull = state_->pull;
  if (!message->receive(pull) && !(pull.poll(ZMQ_POLLIN, patience) && message->receive(pull))) return std::nullopt;
  return SharedBytes{message, message->bytes()};
}

std::vector<PullSocket::Event> PullSocket::take_events() {
  std::vector<Event> events;
  for (OwnedMessage head, name; head.receive(state_->monitor) && name.receive(state_->monitor);) {
    std::uint16_t kind = 0;
    std::memcpy(&kind, head.bytes().data(), sizeof kind);
    const auto found = state_->links.find(std::string(name.bytes().begin(), name.bytes().end()));
    if (found == state_->links.end()) continue;
    State::Link& link = found->second;
    link.is_up = kind == ZMQ_EVENT_CONNECTED;
    link.dropped = kind == ZMQ_EVENT_DISCONNECTED ? std::optional(Clock::now()) : std::nullopt;
    if (link.is_up && std::exchange(link.was_up, true)) events.push_back({Event::Kind::reconnected, found->first});
  }
  // ZeroMQ tries again at once after any loss but a breach of its protocol, when it gives the sender up in silence.
  constexpr auto time_to_retry = std::chrono::milliseconds(500);
  for (auto& [address, link] : state_->links) {
    if (!link.dropped || Clock::now() < *link.dropped + time_to_retry) continue;
    if (state_->pull.poll(ZMQ_POLLIN, {})) continue;  // Disconnecting would drop the messages that came before.
    link = {};
    events.push_back({Event::Kind::cut_off, address});
    EWALD_ZMQ(disconnect)(state_->pull.get(), address.c_str());
    state_->connect(address);
  }
  return events;
}

bool PullSocket::is_connected() const {
  return std::ranges::any_of(state_->links, [](const auto& link) { return link.second.is_up; });
}

struct PushSocket::State {
  [[noreturn]] void give_up() {
    push.set(ZMQ_LINGER, 0);
    throw std::runtime_error(fmt::format("{}: no receiver has taken a message for {:g} s", address,
                                         static_cast<double>(patience.count()) / 1000));
  }

  void send(OwnedMessage& message) {
    while (!message.send(push)) {
      if (errno != EINTR) give_up();
    }
  }

  Context context{1};
  Socket push{context, ZMQ_PUSH};
  std::string address;
  std::chrono::milliseconds patience{};
};

PushSocket::PushSocket(const std::string& address, std::chrono::milliseconds patience)
    : state_(std::make_unique<State>()) {
  require_known_transport(address);
  Socket& push = state_->push;
  push.set(ZMQ_SNDHWM, queued_messages);
  for (const int option : {ZMQ_SNDTIMEO, ZMQ_LINGER}) push.set(option, static_cast<int>(patience.count()));
  if (EWALD_ZMQ(bind)(push.get(), address.c_str()) != 0)
    throw InputError(fmt::format("{}: cannot listen there: {}", address, last_error()));
  std::array<char, 256> bound{};
  std::size_t size = bound.size();
  EWALD_ZMQ(getsockopt)(push.get(), ZMQ_LAST_ENDPOINT, bound.data(), &size);
  state_->address = bound.data();
  state_->patience = patience;
}

PushSocket::~PushSocket() = default;

const std::string& PushSocket::address() const { return state_->address; }

void PushSocket::wait_for_receiver() {
  if (!state_->push.poll(ZMQ_POLLOUT, state_->patience)) state_->give_up();
}

void PushSocket::send(std::span<const std::uint8_t> head, std::span<const std::uint8_t> tail) {
  OwnedMessage message(head.size() + tail.size());
  std::ranges::copy(tail, std::ranges::copy(head, message.bytes().begin()).out);
  state_->send(message);
}

void PushSocket::lend(SharedBytes message) {
  OwnedMessage own(std::move(message));
  state_->send(own);
}

}  // namespace ewald::io::stream
