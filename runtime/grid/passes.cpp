#include "runtime/grid/passes.hpp"

#include <algorithm>

namespace ewald::grid {
namespace {

std::vector<Pass> join_sections(const Plan& plan, int added_degree) {
  std::vector<Pass> passes;
  double held = 0;
  for (int index = 0; index < std::ssize(plan.sections); ++index) {
    const Section& section = plan.sections[index];
    if (passes.empty() || held + section.coefficients[added_degree] > plan.coefficient_budget) {
      passes.push_back({{index, index}, section.chunks});
      held = 0;
    }
    Pass& pass = passes.back();
    pass.sections.hi = index;
    pass.chunks.count = section.chunks.end() - pass.chunks.first;
    pass.pairs += section.pairs;
    held += section.coefficients[added_degree];
  }
  return passes;
}

}  // namespace

Passes::Passes(Temporaries& temporaries, const Plan& plan, int added_degree, std::string_view name)
    : temporaries_(temporaries),
      plan_(plan),
      name_(name),
      passes_(join_sections(plan, added_degree)),
      slots_(plan.chunks.size() * plan.levels.size()) {
  for (const Pass& pass : passes_) {
    for (std::size_t chunk = pass.chunks.first; chunk < pass.chunks.end(); ++chunk) {
      for (std::size_t level = 0; level < plan.levels.size(); ++level) {
        std::int64_t& size = slot_of(pass, chunk, level).size;
        size = std::max(size, plan.chunks[chunk].pieces[level].coefficients[added_degree]);
      }
    }
  }
}

Passes::Slot& Passes::slot_of(const Pass& pass, std::size_t chunk, std::size_t level) {
  const std::size_t first_of_owner = chunk - plan_.chunks[chunk].round;
  const std::size_t place = chunk - std::max(first_of_owner, pass.chunks.first);
  return slots_[(first_of_owner + place) * plan_.levels.size() + level];
}

Buffer<double> Passes::buffer(const Pass& pass, std::size_t chunk, std::size_t level) {
  if (plan_.chunks[chunk].pieces[level].count == 0) return {};
  Slot& slot = slot_of(pass, chunk, level);
  if (slot.buffer.empty()) slot.buffer = temporaries_.next(slot.size, name_);
  return slot.buffer;
}

std::vector<Buffer<double>> Passes::buffers(const Pass& pass, std::size_t chunk) {
  std::vector<Buffer<double>> all(plan_.levels.size());
  for (std::size_t level = 0; level < all.size(); ++level) all[level] = buffer(pass, chunk, level);
  return all;
}

}  // namespace ewald::grid
