#include "runtime/engine/item.hpp"

#include <stdexcept>

#include "runtime/engine/placement/grain.hpp"
#include "runtime/engine/runtime.hpp"

namespace ewald {

Item::Item(Engine& engine) : engine_(engine), state_(engine.runtime_->tasks.open_item()) {}

Item::~Item() {
  if (!state_) return;
  state_->fail(std::make_exception_ptr(std::runtime_error("the item that was to compute this was abandoned")));
  close().wait();
}

std::vector<Range> Item::split(Cost whole, std::size_t leaves) {
  if (const std::size_t grain = engine_.runtime_->options.grain) return detail::ranges_of(leaves, grain);
  state_->leaves = std::max(state_->leaves, leaves);
  return detail::even_ranges(leaves, tasks_for(whole));
}

std::vector<Range> Item::split_tapered(Cost whole, std::size_t leaves) {
  std::vector<Range> even = split(whole, leaves);
  if (engine_.runtime_->options.grain != 0) return even;
  if (const auto gpus = static_cast<std::size_t>(engine_.workers().cuda); gpus > 0) {
    // A GPU runs a leaf as a warp, so a task of fewer leaves keeps only a part of it busy, however long that takes.
    constexpr std::size_t leaves_to_fill_gpu = 1500;
    const std::size_t filled = std::max<std::size_t>(1, leaves / (leaves_to_fill_gpu * gpus)) * gpus;
    const bool is_for_gpus = engine_.workers().cpu == 0 || !cores_help_;
    return is_for_gpus && filled < even.size() ? detail::even_ranges(leaves, filled) : even;
  }
  if (const std::size_t others = engine_.runtime_->tasks.items_running(); others > 0) {
    return detail::even_ranges(leaves, (even.size() + others) / (others + 1));
  }
  const auto cores = static_cast<std::size_t>(engine_.workers().cpu);
  return even.size() < 5 * cores ? even : detail::tapered_ranges(leaves, cores);
}

std::vector<Range> Item::split(Cost whole, std::span<const double> weights) {
  if (const std::size_t grain = engine_.runtime_->options.grain) return detail::ranges_of(weights.size(), grain);
  state_->leaves = std::max(state_->leaves, weights.size());
  return detail::weighted_ranges(weights, tasks_for(whole));
}

std::size_t Item::tasks_for(Cost whole) {
  const detail::Runtime& runtime = *engine_.runtime_;
  detail::StreamShare::Offer& place = state_->turn.offer;
  state_->estimate_on_core += whole.cpu;
  if (!state_->has_tasks) place.side = detail::side_for(whole, place);
  if (place.side == detail::Side::core) return place.cores;
  if (place.side == detail::Side::gpu) return 1;  // The other items of its series keep the GPUs busy.
  const detail::Division division = detail::divide(whole, cores_help_ ? runtime.tasks.competing_cores() : 0,
                                                   engine_.workers().cuda, runtime.session->policy_predicts());
  cores_help_ = cores_help_ && division.cores_help;
  return division.tasks;
}

void Item::bring_home(const std::shared_ptr<detail::Handle>& handle) {
  if (!handle) return;
  handle->is_output = true;
  outputs_.push_back(handle);
}

void Item::submit_call(std::unique_ptr<detail::Call> call, const void* near) {
  if (!state_) throw std::logic_error("a task was submitted to an item that is finished");
  if (near != nullptr) state_->borrows_memory = true;
  engine_.runtime_->tasks.submit(state_, std::move(call), {priority_, cores_help_, near});
}

detail::Completion Item::close() {
  if (!state_) throw std::logic_error("an item was finished twice");
  detail::Tasks& tasks = engine_.runtime_->tasks;
  for (const std::shared_ptr<detail::Handle>& output : outputs_) tasks.bring_home(state_, *output);
  outputs_.clear();
  tasks.close_item(*state_);
  return detail::Completion(std::move(state_));
}

}  // namespace ewald
