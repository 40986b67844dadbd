#include "codelets/bragg/index/index.hpp"

#include <algorithm>

#include "codelets/bragg/index/index_search.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/index/index.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/bragg/index/index_math.inc"

void score_directions(const Search& search, const float* table, int directions, float* scores) {
  const op::ScalableTag<float> d;
  for (int i = 0; i < directions; i += op::Lanes(d)) {
    const auto x = op::LoadU(d, table + i), y = op::LoadU(d, table + directions + i);
    op::StoreU(score<true>(d, search.terms, search.count, x, y, op::LoadU(d, table + 2 * directions + i)), d,
               scores + i);
  }
}

void score_turns(const SearchTerm* terms, int count, const float* cosines, int steps, float* scores) {
  const op::ScalableTag<float> d;
  for (int i = 0; i < steps; i += op::Lanes(d)) {
    const auto cosine = op::LoadU(d, cosines + i), sine = op::LoadU(d, cosines + Index::turn_steps + i);
    op::StoreU(score<false>(d, terms, count, cosine, sine, sine), d, scores + i);
  }
}

}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(score_directions);
HWY_EXPORT(score_turns);

namespace {

void try_cells(const Index::Params& params, const IndexWorkspace& work, const float* table) {
  const SerialTeam team;
  const int steps = steps_to_try(params.target);
  const auto best_step = [&](const SearchTerm* terms, int count, float& best) {
    float scores[Index::turn_steps];
    HWY_DYNAMIC_DISPATCH(score_turns)(terms, count, table + 3 * params.directions, steps, scores);
    const float* const where = std::max_element(scores, scores + steps);
    best = *where;
    return static_cast<int>(where - scores);
  };
  HWY_DYNAMIC_DISPATCH(score_directions)(*work.search, table, params.directions, work.scores);
  choose_directions(team, params, work, table);
  SearchTerm terms[2 * Index::search_spots];
  for (int trial = 0; trial < trial_cells(params.target); ++trial)
    try_cell(team, params, work, table, trial, terms, best_step);
}

}  // namespace

int Index::directions_for(double length) {
  const double scale = std::clamp(length / 100, 1.0, 8.0);
  return static_cast<int>(std::ceil(128 * scale * scale)) * 256;
}

std::vector<float> Index::search_table(int directions) {
  std::vector<float> table(3 * directions + 2 * turn_steps);
  for (int i = 0; i < directions; ++i) {
    const double z = (i + 0.5) / directions, radius = std::sqrt(1 - z * z), angle = i * pi * (3 - std::sqrt(5.0));
    table[i] = static_cast<float>(radius * std::cos(angle));
    table[directions + i] = static_cast<float>(radius * std::sin(angle));
    table[2 * directions + i] = static_cast<float>(z);
  }
  for (int i = 0; i < turn_steps; ++i) {
    table[3 * directions + i] = static_cast<float>(std::cos(2 * pi * i / turn_steps));
    table[3 * directions + turn_steps + i] = static_cast<float>(std::sin(2 * pi * i / turn_steps));
  }
  return table;
}

std::size_t Index::scratch_bytes(const Params& params) {
  return IndexWorkspace(params, ScratchAllocator(nullptr)).bytes * params.frames;
}

void Index::cpu(const Params& params, In<float> table, In<PanelGeometry> panels, In<Spot> spots,
                Scratch<std::byte> scratch, InOut<FrameState> frames) {
  const SerialTeam team;
  IndexWorkspace work(params, ScratchAllocator(scratch.data));
  for (int i = 0; i < params.frames; ++i) {
    attach(work.fit, frames[i], panels.data, spots.data + i * params.capacity);
    for (int round = 0; round < params.most_crystals; ++round) {
      choose_search_spots(team, params, work, frames[i], round);
      if (!work.search->is_open) break;
      try_cells(params, work, table.data);
      refine_and_accept(team, params, work, frames[i]);
    }
  }
}

void SearchCells::cpu(const Params& params, In<float> table, In<Vec3> q, Scratch<std::byte> scratch,
                      Out<TrialCell> cells) {
  const IndexWorkspace work(params, ScratchAllocator(scratch.data));
  take_search_spots(SerialTeam{}, params, work, q);
  try_cells(params, work, table.data);
  std::copy_n(work.search->cells, cells.size, cells.data);
}

std::size_t EstimateWidths::scratch_bytes(const Params& params) {
  ScratchAllocator allocator(nullptr);
  const SpotFit measured(params.capacity, allocator);
  return allocator.used() * params.frames;
}

void EstimateWidths::cpu(const Params& params, In<PanelGeometry> panels, In<Spot> spots, Scratch<std::byte> scratch,
                         InOut<FrameState> frames) {
  ScratchAllocator allocator(scratch.data);
  SpotFit fit(params.capacity, allocator);
  for (int i = 0; i < params.frames; ++i) {
    attach(fit, frames[i], panels.data, spots.data + i * params.capacity);
    estimate_widths(SerialTeam{}, fit, params.limits, frames[i]);
  }
}

}  // namespace ewald::bragg
#endif
