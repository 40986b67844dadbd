#include "runtime/grid/passes.hpp"

#include <algorithm>

namespace ewald::grid {
namespace {

std::vector<Range> join_sections(const Plan& plan, int added_degree) {
  std::vector<Range> passes;
  double held = 0;
  for (const Range& section : plan.sections) {
    double values = 0;
    for (const ChunkPlan& chunk : std::span{plan.chunks}.subspan(section.first, section.count)) {
      for (const Piece& piece : chunk.pieces) values += static_cast<double>(piece.coefficients[added_degree]);
    }
    if (passes.empty() || held + values > plan.coefficient_budget) {
      passes.push_back({section.first, 0});
      held = 0;
    }
    passes.back().count += section.count;
    held += values;
  }
  return passes;
}

}  // namespace

Passes::Passes(Engine& engine, const Plan& plan, int added_degree, std::string_view name)
    : chunks(join_sections(plan, added_degree)),
      buffers(plan.chunks.size(), std::vector<Buffer<double>>(plan.levels.size())) {
  const std::size_t longest = std::ranges::max(chunks, {}, &Range::count).count;
  for (std::size_t place = 0; place < longest; ++place) {
    for (std::size_t level = 0; level < plan.levels.size(); ++level) {
      std::vector<std::size_t> users;
      std::int64_t size = 0;
      for (const Range& pass : chunks) {
        if (place >= pass.count || plan.chunks[pass.first + place].pieces[level].count == 0) continue;
        users.push_back(pass.first + place);
        size = std::max(size, plan.chunks[users.back()].pieces[level].coefficients[added_degree]);
      }
      const Buffer<double> shared = engine.temporary<double>(size, name);
      for (const std::size_t chunk : users) buffers[chunk][level] = shared;
    }
  }
}

}  // namespace ewald::grid
