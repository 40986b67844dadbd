#include "runtime/io/stream/receiver.hpp"

namespace ewald::io::stream {

Receiver::Receiver(const ReceiverSettings& settings, const std::atomic<bool>& interrupted)
    : assembler_(settings, [this](std::shared_ptr<ReceivedSeries> series) {
        const std::scoped_lock lock(mutex_);
        waiting_.push_back(std::move(series));
        changed_.notify_all();
      }) {
  if (settings.addresses.empty()) throw InputError("a stream needs an address");
  std::error_code missing;
  if (const std::filesystem::path file = settings.folder / ReceivedSeries::file_name;
      settings.saves && !settings.keeps_running && std::filesystem::exists(file, missing))
    throw InputError(file.string() + ": this file holds frames, which are never replaced; name another folder");
  socket_.emplace(settings.addresses);
  thread_ = std::jthread([this, &interrupted](const std::stop_token& stop) {
    std::exception_ptr error;
    try {
      receive(stop, interrupted);
    } catch (...) {
      error = std::current_exception();
    }
    socket_.reset();  // The sender then keeps its next series for the next receiver.
    assembler_.interrupt();
    const std::scoped_lock lock(mutex_);
    error_ = error;
    unreported_ = assembler_.unreported_faults();
    has_finished_ = true;
    changed_.notify_all();
  });
}

void Receiver::receive(const std::stop_token& stop, const std::atomic<bool>& interrupted) {
  using namespace std::chrono_literals;
  constexpr auto tick = 10ms, retry = 1ms, max_draining = 200ms;
  std::optional<Clock::time_point> deadline;  // After an interruption, for the messages that have already come.
  Clock::time_point next_events;
  while (!assembler_.has_finished() && !stop.stop_requested()) {
    if (interrupted && !deadline) deadline = Clock::now() + max_draining;
    bool is_drained = false;
    if (assembler_.is_holding_back()) {
      std::this_thread::sleep_for(retry);
    } else if (const std::optional<SharedBytes> message = socket_->receive(deadline ? 0ms : tick)) {
      assembler_.take(*message);
    } else {
      is_drained = true;
    }
    if (Clock::now() >= next_events) {
      for (const PullSocket::Event& event : socket_->take_events()) assembler_.take(event);
      next_events = Clock::now() + tick;
    }
    assembler_.tick(socket_->is_connected(), is_drained);
    if (deadline && (is_drained || Clock::now() > *deadline)) return;
  }
}

std::shared_ptr<ReceivedSeries> Receiver::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !waiting_.empty() || has_finished_; });
  if (waiting_.empty() && error_) std::rethrow_exception(error_);
  if (waiting_.empty()) return nullptr;
  std::shared_ptr<ReceivedSeries> series = std::move(waiting_.front());
  waiting_.pop_front();
  return series;
}

}  // namespace ewald::io::stream
