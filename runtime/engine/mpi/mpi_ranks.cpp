// Messages go through StarPU-MPI. Failures go through MPI itself, since they may come before an engine has started.
#include <mpi.h>
#include <starpu_mpi.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/engine/mpi/node_share.hpp"
#include "runtime/engine/ranks.hpp"
#include "runtime/engine/session/environment.hpp"

namespace ewald::detail {
namespace {

constexpr std::size_t max_unread = 128;  // Transfers to one rank; a message is two, its size and its bytes.
constexpr std::chrono::microseconds poll_interval{500};

/// One send or receive. It must not be destroyed before it is done.
class Transfer {
 public:
  explicit Transfer(std::vector<std::byte> content) : bytes(std::move(content)) {
    starpu_variable_data_register(&handle, STARPU_MAIN_RAM, reinterpret_cast<std::uintptr_t>(bytes.data()),
                                  bytes.size());
  }

  static void end(void* transfer) {
    auto& self = *static_cast<Transfer*>(transfer);
    const std::lock_guard lock(self.mutex_);
    self.is_done_ = true;
    self.done_.notify_one();
  }

  bool ends_within(std::chrono::microseconds time) {
    std::unique_lock lock(mutex_);
    return done_.wait_for(lock, time, [&] { return is_done_; });
  }

  std::vector<std::byte> bytes;
  starpu_data_handle_t handle = nullptr;

 private:
  std::mutex mutex_;
  std::condition_variable done_;
  bool is_done_ = false;
};

/// StarPU-MPI takes a pending send for an arrival with the same peer and tag, so each direction has tags of its own.
starpu_mpi_tag_t tag_of(starpu_mpi_tag_t number, int from, int to) { return 2 * number + (from < to ? 0 : 1); }

class MpiRanks final : public Ranks {
 public:
  MpiRanks() {
    int threads = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threads);
    allows_threads_ = threads == MPI_THREAD_MULTIPLE;
    MPI_Comm_dup(MPI_COMM_WORLD, &control_);
    MPI_Comm_rank(control_, &rank_);
    MPI_Comm_size(control_, &count_);

    MPI_Comm node = MPI_COMM_NULL;
    int on_node = 0;
    MPI_Comm_split_type(control_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank_on_node_);
    MPI_Comm_size(node, &on_node);
    const Claim claim = own_claim();
    claims_.resize(on_node);
    MPI_Allgather(&claim, sizeof claim, MPI_BYTE, claims_.data(), sizeof claim, MPI_BYTE, node);
    MPI_Comm_free(&node);
  }

  ~MpiRanks() override { MPI_Finalize(); }

  int rank() const override { return rank_; }
  int count() const override { return count_; }
  void divide_node(EngineOptions& options) override { take_share(claims_, rank_on_node_, options); }

  void connect() override {
    if (!allows_threads_) throw std::runtime_error("this MPI library lacks MPI_THREAD_MULTIPLE");
    meet();
    ScopedEnvironment environment;
    environment.set_default("STARPU_MPI_NOBIND", "1");  // No core is set aside for its thread, which mostly sleeps.
    environment.set_default("STARPU_MPI_GPUDIRECT", "0");
    if (starpu_mpi_init_comm(nullptr, nullptr, 0, MPI_COMM_WORLD) != 0) throw std::runtime_error("StarPU-MPI failed");
  }

  void disconnect() override {
    for (auto& [rank, peer] : peers_) {
      while (!peer.unread.empty()) finish_oldest(peer.unread);
    }
    starpu_mpi_shutdown();
  }

  void send(int to, std::vector<std::byte>&& message) override {
    const std::uint64_t size = message.size();
    const auto header = std::as_bytes(std::span(&size, 1));
    post(to, {header.begin(), header.end()});
    if (size > 0) post(to, std::move(message));
  }

  std::vector<std::byte> receive(int from) override {
    std::uint64_t size = 0;
    std::memcpy(&size, fetch(from, sizeof size).data(), sizeof size);
    return size > 0 ? fetch(from, size) : std::vector<std::byte>();
  }

  void check_others() override {
    int has_failed = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, control_, &has_failed, MPI_STATUS_IGNORE);
    if (has_failed != 0) throw AnotherRankFailed();
  }

  void meet() override {
    if (agree(0)) throw AnotherRankFailed();
  }

  bool fail(int status) override {
    if (failure_) return false;
    for (int other = 0; status != 0 && other < count_; ++other) {
      MPI_Request notice = MPI_REQUEST_NULL;
      MPI_Isend(nullptr, 0, MPI_BYTE, other, 0, control_, &notice);
      MPI_Request_free(&notice);
    }
    return agree(status) && failure_->rank == rank_;
  }

  void end_all() override {
    std::fflush(nullptr);
    MPI_Barrier(control_);  // The launcher kills the others as soon as one has ended.
    _exit(failure_->status);
  }

 private:
  using Transfers = std::deque<Transfer>;
  struct Peer {
    Transfers unread, awaited;
    starpu_mpi_tag_t sent = 0, received = 0;
  };
  struct Failure {
    int rank, status;
  };

  void post(int to, std::vector<std::byte> bytes) {
    Peer& peer = peers_[to];
    if (peer.unread.size() == max_unread) finish_oldest(peer.unread);
    Transfer& transfer = peer.unread.emplace_back(std::move(bytes));
    // A plain send would end at once, and pile up in the receiver's memory.
    starpu_mpi_issend_detached(transfer.handle, to, tag_of(peer.sent++, rank_, to), MPI_COMM_WORLD, Transfer::end,
                               &transfer);
  }

  std::vector<std::byte> fetch(int from, std::size_t size) {
    Peer& peer = peers_[from];
    Transfer& transfer = peer.awaited.emplace_back(std::vector<std::byte>(size));
    starpu_mpi_irecv_detached(transfer.handle, from, tag_of(peer.received++, from, rank_), MPI_COMM_WORLD,
                              Transfer::end, &transfer);
    return finish_oldest(peer.awaited);
  }

  std::vector<std::byte> finish_oldest(Transfers& transfers) {
    while (!transfers.front().ends_within(poll_interval)) check_others();
    starpu_data_unregister(transfers.front().handle);
    std::vector<std::byte> bytes = std::move(transfers.front().bytes);
    transfers.pop_front();
    return bytes;
  }

  /// Every rank comes here, whether it meets the others or has failed. Returns whether any has.
  bool agree(int status) {
    const Failure own{status != 0 ? rank_ : count_, status};
    Failure first{};
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(&own, &first, 1, MPI_2INT, MPI_MINLOC, control_, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;)
      std::this_thread::sleep_for(poll_interval);
    if (first.rank < count_) failure_ = first;
    return failure_.has_value();
  }

  MPI_Comm control_ = MPI_COMM_NULL;
  int rank_ = 0, count_ = 1, rank_on_node_ = 0;
  bool allows_threads_ = false;
  std::vector<Claim> claims_;
  std::map<int, Peer> peers_;
  std::optional<Failure> failure_;
};

}  // namespace
}  // namespace ewald::detail

extern "C" [[gnu::visibility("default")]] ewald::Ranks* ewald_join_ranks() { return new ewald::detail::MpiRanks; }
