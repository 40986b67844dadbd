#include "runtime/engine/stream/stream_share.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace ewald::detail {
namespace {

constexpr double safety = 1.5;  // Units differ, so do their pieces, and reading comes in bursts.
/// The GPUs first show their own pace, for this share of the stream or for these seconds.
constexpr double share_alone = 0.1, seconds_alone = 0.075;
constexpr double max_lost_share = 0.01;
/// Busy cores can cost the GPUs this share of their rate. If they promise less, only a long stream is worth the trial.
constexpr double sure_gain = 0.1, seconds_for_a_trial = 4;

}  // namespace

StreamShare::StreamShare(Workers workers, bool places, std::size_t units)
    : workers_(workers),
      places_(places && workers.cuda > 0 && units >= 2 * first_items()),
      units_(units),
      left_(units) {}

StreamShare::Offer StreamShare::offer(std::size_t batch, double now, double host_seconds) const {
  if (left_ == 0) return {};
  if (workers_.cuda == 0) batch = 1;
  const std::size_t enough_for_gpus = items_for_each_gpu(batch) * workers_.cuda;
  if (!places_) {
    const bool has_room = running_units_ < 2 * static_cast<std::size_t>(workers_.cpu) + batch * enough_for_gpus;
    return {Side::any, has_room ? std::min(batch, left_) : 0};
  }
  // The GPUs come first. So if the host cannot even keep them full, cores get nothing.
  if (on_gpus_ < enough_for_gpus) return {Side::gpu, std::min(batch, left_)};
  return offer_to_core(now, host_seconds).value_or(Offer{});
}

std::optional<StreamShare::Offer> StreamShare::offer_to_core(double now, double host_seconds) const {
  if (ended_on_gpus_ < 2 * first_items() || !cores_pay()) return {};
  const double elapsed = now - start_->time;
  const double for_host_tasks = std::ceil(safety * (host_seconds - start_->host_seconds) / elapsed);
  const double free_cores = workers_.cpu - 1 - for_host_tasks - static_cast<double>(busy_cores_);  // One submits.
  // The stream is taken to go on at its best, since a host that lags would otherwise be given still more to do.
  const double pace = std::min(elapsed / static_cast<double>(units_since_start_), best_pace_);
  const double time_left = pace * static_cast<double>(left_);
  if (!(free_cores >= 1) || (!measured_on_core_ && busy_cores_ > 0)) return {};  // The first unit is a trial.
  const double cores = std::min(free_cores, std::max(leaves_, 1.0));
  const double on_one_core = measured_on_core_.value_or(predicted_on_core_);
  const double gain = (workers_.cpu - 1) * pace / on_one_core;
  if (gain < sure_gain && pace * static_cast<double>(units_) < seconds_for_a_trial) return {};
  const double on_cores = (cores > 1 ? safety * safety : safety) * on_one_core / cores;
  if (!(on_cores < time_left)) return {};
  return Offer{Side::core, 1, static_cast<std::size_t>(cores), estimate_on_core_ * time_left / on_cores};
}

/// Busy cores slow the threads that drive the GPUs, which share caches, locks and often a physical core with them.
bool StreamShare::cores_pay() const {
  const auto all = static_cast<double>(units_);
  if (alone_.units < share_alone * all && alone_.seconds < seconds_alone) return false;
  const double lost = beside_cores_.seconds * alone_.units / alone_.seconds - beside_cores_.units - taken_by_cores_;
  return lost < max_lost_share * all;
}

void StreamShare::begin(Side side, std::size_t units, std::size_t cores) {
  running_units_ += units;
  busy_cores_ += cores;
  if (side != Side::core) ++on_gpus_;
  if (side == Side::core) taken_by_cores_ += static_cast<double>(units);
}

void StreamShare::end(const Outcome& item, double now, double host_seconds) {
  running_units_ -= item.units;
  if (start_) units_since_start_ += item.units;
  const auto follow = [](double& mean, double sample) { mean = mean > 0 ? 0.75 * mean + 0.25 * sample : sample; };
  if (item.side == Side::core) {
    follow(measured_on_core_.emplace(measured_on_core_.value_or(0)), item.seconds_on_cores);
    return;
  }
  --on_gpus_;
  if (const double since = now - std::exchange(last_end_on_gpus_, now); ended_on_gpus_ >= 2 * first_items()) {
    Yield& yield = busy_cores_ > 0 ? beside_cores_ : alone_;
    yield = {yield.units + static_cast<double>(item.units), yield.seconds + since};
  }
  follow(estimate_on_core_, item.estimate_on_core / static_cast<double>(item.units));
  follow(predicted_on_core_, item.predicted_on_core / static_cast<double>(item.units));
  follow(leaves_, static_cast<double>(item.leaves) / static_cast<double>(item.units));
  if (++ended_on_gpus_ == first_items()) start_ = {now, host_seconds};
  if (ended_on_gpus_ >= 4 * first_items()) {
    best_pace_ = std::min(best_pace_, (now - start_->time) / static_cast<double>(units_since_start_));
  }
}

}  // namespace ewald::detail
