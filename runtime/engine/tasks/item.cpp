#include "runtime/engine/item.hpp"

#include <stdexcept>

#include "runtime/engine/placement/grain.hpp"
#include "runtime/engine/prefer_gpus.hpp"
#include "runtime/engine/session/runtime.hpp"

namespace ewald {
namespace {

using detail::Side;

/// Some work of an item, and the workers that it is cut for.
struct Cut {
  detail::Outlook work;
  Side side;
};

Cut cut_for(const detail::Placer& placer, const detail::Placement& placement, const Cost& whole, std::size_t leaves) {
  // For one kind of worker the estimate is enough, and it gives like calls like cuts.
  Cut cut{placer.estimate(whole, leaves), placement.side};
  if (!placer.places() || cut.side != Side::any) return cut;
  cut.work.on_core *= placement.core_factor.value_or(1);
  cut.work.on_gpus *= placement.gpu_factor.value_or(1);
  cut.side = cut.work.cpus == 0 ? Side::gpu : detail::side_for_call(cut.work);
  return cut;
}

std::size_t tasks_for(const Cut& cut, const detail::Placement& placement) {
  const std::size_t alone = detail::task_count(cut.work, cut.side);
  if (!placement.is_in_stream) return alone;
  return cut.side == Side::core ? std::min<std::size_t>(alone, cut.work.cpus) : 1;
}

}  // namespace

Item::Item(Engine& engine) : engine_(engine), state_(engine.runtime_->tasks.open_item()) {}

Item::~Item() {
  if (!state_) return;
  state_->fail(std::make_exception_ptr(std::runtime_error("the item that was to compute this was abandoned")));
  close().wait();
}

void Item::place_like(std::string_view codelet, Cost whole, std::size_t leaves) {
  engine_.runtime_->placer.place(state_->placement, codelet, whole, leaves, state_->computes);
}

void prefer_gpus(Item& item) { item.keep_on_gpus(); }
void Item::keep_on_gpus() { engine_.runtime_->placer.prefer_gpus(state_->placement); }

bool Item::may_use_gpus() const { return engine_.workers().cuda > 0 && state_->placement.side != Side::core; }

bool Item::keeps_to_gpus() const { return state_->placement.side == Side::gpu; }

std::vector<Range> Item::split(Cost whole, std::size_t leaves) {
  if (const std::size_t grain = engine_.runtime_->options.grain) return detail::ranges_of(leaves, grain);
  const Cut cut = cut_for(engine_.runtime_->placer, state_->placement, whole, leaves);
  return split_evenly(leaves, tasks_for(cut, state_->placement));
}

std::vector<Range> Item::split_tapered(Cost whole, std::size_t leaves) {
  detail::Runtime& runtime = *engine_.runtime_;
  std::vector<Range> even = split(whole, leaves);
  if (runtime.options.grain != 0) return even;
  const Cut cut = cut_for(runtime.placer, state_->placement, whole, leaves);
  if (const auto gpus = static_cast<std::size_t>(cut.work.gpus); gpus > 0) {
    // A task of fewer leaves keeps only a part of a GPU busy, however long that takes.
    const std::size_t to_fill = runtime.placer.warps_of_gpu();
    const bool is_shared = runtime.placer.places() && cut.side == Side::any && cut.work.is_worth_sharing();
    if (is_shared) {
      first_for_cores_ = detail::leaves_for_gpus(cut.work, to_fill);
      return detail::shared_ranges(cut.work, *first_for_cores_, to_fill);
    }
    const std::size_t filled = std::max<std::size_t>(1, leaves / (to_fill * gpus)) * gpus;
    return cut.side == Side::gpu && filled < even.size() ? split_evenly(leaves, filled) : even;
  }
  if (const std::size_t others = runtime.tasks.items_running(); others > 0) {
    return split_evenly(leaves, (even.size() + others) / (others + 1));
  }
  const auto cores = static_cast<std::size_t>(cut.work.cpus);
  return even.size() < 5 * cores ? even : detail::tapered_ranges(leaves, cores);
}

std::vector<Range> Item::split(Cost whole, std::span<const double> weights) {
  if (const std::size_t grain = engine_.runtime_->options.grain) return detail::ranges_of(weights.size(), grain);
  const Cut cut = cut_for(engine_.runtime_->placer, state_->placement, whole, weights.size());
  return detail::weighted_ranges(weights, tasks_for(cut, state_->placement));
}

void Item::bring_home(const std::shared_ptr<detail::Handle>& handle) {
  if (!handle) return;
  handle->is_output = true;
  outputs_.push_back(handle);
}

void Item::submit_call(std::unique_ptr<detail::Call> call, const void* near) {
  if (!state_) throw std::logic_error("a task was submitted to an item that is finished");
  if (near != nullptr) state_->borrows_memory = true;
  engine_.runtime_->tasks.submit(state_, std::move(call), {priority_, owner_, is_for_cores_, near});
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
