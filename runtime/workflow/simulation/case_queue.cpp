#include "runtime/workflow/simulation/case_queue.hpp"

#include <algorithm>
#include <optional>

#include "runtime/engine/host_task.hpp"

namespace ewald::simulate {
namespace {

struct Read {
  static constexpr char name[] = "diffraction.read";
  static constexpr double seconds = 4e-4;
};

/// For the side files of cases that wait their turn.
constexpr std::size_t waiting_bytes = std::size_t{32} << 20;

PlannedCase plan(Case given) {
  std::optional<diffraction::PlannedShot> shot;
  given.naming_files([&] { shot.emplace(given.shot, given.request); });
  return {std::move(given), std::move(shot).value()};
}

}  // namespace

CaseQueue::CaseQueue(const Feeder& feeder, SideFiles& side_files, std::span<const std::string> files,
                     std::span<const std::size_t> numbers)
    : feeder_(feeder), side_files_(side_files), files_(files), numbers_(numbers) {
  read_ahead();
}

CaseQueue::~CaseQueue() {
  for (const auto& read : reads_) read.wait();
}

PlannedCase CaseQueue::take(std::mutex& hdf5_mutex) {
  const std::string& file = files_[numbers_[feeder_.unit_at(taken_)]];
  Future<std::optional<PlannedCase>> next = std::move(reads_.front());
  reads_.pop_front();
  next.wait();
  ++taken_;
  read_ahead();
  if (std::optional<PlannedCase> read = next.get()) return std::move(*read);
  const std::scoped_lock lock(hdf5_mutex);
  return plan(read_case(file, side_files_));
}

void CaseQueue::read_ahead() {
  const Workers workers = feeder_.workers();
  const std::size_t most = workers.cpu + workers.host_only + 8 * workers.cuda;
  const std::size_t affordable = waiting_bytes * taken_ / std::max<std::size_t>(side_files_.bytes_read(), 1);
  while (taken_ + reads_.size() < feeder_.units() && reads_.size() < std::clamp<std::size_t>(affordable, 1, most)) {
    const std::string& file = files_[numbers_[feeder_.unit_at(taken_ + reads_.size())]];
    reads_.push_back(run_on_host<Read>(feeder_.engine(), [this, &file] {
      std::optional<Case> given = read_case_without_waiting(file, side_files_);
      return given ? std::optional(plan(std::move(*given))) : std::nullopt;
    }));
  }
}

}  // namespace ewald::simulate
