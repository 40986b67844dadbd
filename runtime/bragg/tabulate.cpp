#include "runtime/bragg/tabulate.hpp"

#include <algorithm>
#include <utility>
#include <variant>

#include "runtime/engine/host_loop.hpp"
#include "runtime/model/columns.hpp"

namespace ewald::bragg {
namespace {

constexpr std::size_t rows_in_task = 1 << 16;

struct Tabulate {
  static constexpr char name[] = "bragg.tabulate";
  static constexpr double seconds = 1e-3;
};

/// Results that come from a file or another rank each have a detector of their own, which may be large.
std::uint32_t add_still(std::vector<model::Experiment>& experiments, const FrameResult& result) {
  const bool shares = !experiments.empty() && *experiments.back().detector == *result.detector;
  experiments.push_back({result.beam, shares ? experiments.back().detector : result.detector});
  return static_cast<std::uint32_t>(experiments.size() - 1);
}

}  // namespace

void SpotCollector::add(std::int64_t frame, const FrameResult& result) {
  if (!is_sweep_ && !result.damage.empty()) return;
  if (is_sweep_ && !experiments_[0].detector && result.damage.empty()) {
    experiments_[0].beam = result.beam;
    experiments_[0].detector = result.detector;
  }
  entries_.push_back({.frame = frame,
                      .count = static_cast<std::uint32_t>(result.spots.size()),
                      .starts_sweep = is_sweep_ && entries_.empty(),
                      .experiment = is_sweep_ ? 0 : add_still(experiments_, result)});
  spots_.insert(spots_.end(), result.spots.begin(), result.spots.end());
}

model::ReflectionTable table_of(Engine& engine, std::vector<model::ReflectionTable::Crystal> entries,
                                std::span<const Spot> spots) {
  model::ReflectionTable table{std::move(entries)};
  table.panel = model::column_of(engine, spots, &Spot::panel);
  table.x = model::column_of(engine, spots, &Spot::x);
  table.y = model::column_of(engine, spots, &Spot::y);
  table.intensity = model::column_of(engine, spots, &Spot::intensity);
  table.pixels = model::column_of(engine, spots, &Spot::pixels);
  return table;
}

model::Dataset SpotCollector::dataset(Engine& engine) const {
  model::ReflectionTable table = table_of(engine, entries_, spots_);
  if (is_sweep_) {
    table.z = engine.array<double>(spots_.size());
    double* next = table.z.data();
    for (const auto& entry : entries_) next = std::fill_n(next, entry.count, static_cast<double>(entry.frame) - 0.5);
  }
  return {experiments_, std::move(table)};
}

std::vector<Spot> spots_of(const model::ReflectionTable& table, std::size_t first, std::size_t count) {
  return std::visit(
      [&](const auto& intensity) {
        if (std::min({table.panel.size(), table.x.size(), table.y.size(), intensity.size(), table.pixels.size()}) <
            first + count) {
          throw InputError("a table of spots needs the columns panel, x, y, intensity and pixels");
        }
        std::vector<Spot> spots;
        spots.reserve(count);
        for (std::size_t i = first; i < first + count; ++i)
          spots.push_back({table.x[i], table.y[i], static_cast<float>(intensity[i]), table.pixels[i], table.panel[i]});
        return spots;
      },
      table.intensity);
}

void ReflectionCollector::add(std::int64_t frame, const FrameResult& result,
                              const std::function<bool(model::Hkl)>& keeps) {
  if (result.crystals.empty()) return;
  const std::size_t first_entry = entries_.size();
  for (const FoundCrystal& found : result.crystals) {
    entries_.push_back({.frame = frame,
                        .count = 0,
                        .shares_frame = entries_.size() > first_entry,
                        .experiment = add_still(experiments_, result)});
    experiments_.back().crystal = found.crystal;
  }
  std::vector<Row>& rows = blocks_.emplace_back();
  rows.reserve(std::ranges::count_if(result.measurements, is_measured));
  for (std::size_t i = 0; i < result.reflections.size(); ++i) {
    const Reflection& r = result.reflections[i];
    const Measurement& m = result.measurements[i];
    if (!is_measured(m) || (keeps && !keeps({r.h, r.k, r.l}))) continue;
    ++entries_.at(first_entry + r.crystal).count;
    rows.push_back({.hkl = {r.h, r.k, r.l},
                    .panel = r.panel,
                    .x = static_cast<float>(r.x),
                    .y = static_cast<float>(r.y),
                    .i_prf = m.i_prf,
                    .sigma_prf = m.sigma_prf,
                    .i_sum = m.i_sum,
                    .sigma_sum = m.sigma_sum,
                    .background = m.background,
                    .rlp = r.rlp,
                    .partiality = r.partiality,
                    .angle = r.dpsi});
  }
  rows.shrink_to_fit();
  size_ += rows.size();
}

void ReflectionCollector::add(const SweepResult& sweep) {
  if (!sweep.experiment.crystal || sweep.combined.empty()) return;
  const auto experiment = static_cast<std::uint32_t>(experiments_.size());
  const model::Sweep& scan = experiments_.emplace_back(sweep.experiment).sweep;
  const std::size_t first_entry = entries_.size();
  const std::vector<std::uint32_t> listed = listed_passages(sweep);
  for (std::size_t place = 0; place < listed.size(); ++place) {
    constexpr std::size_t ahead = 16;  // A frame's passages lie far apart in memory.
    const std::uint32_t i = listed[place], later = listed[std::min(place + ahead, listed.size() - 1)];
    __builtin_prefetch(&sweep.passages[later].x);
    __builtin_prefetch(&sweep.passages[later].panel);
    __builtin_prefetch(&sweep.combined[later]);
    const SweepPassage& p = sweep.passages[i];
    const Combined& c = sweep.combined[i];
    const bool is_first = entries_.size() == first_entry;
    if (const int frame = frame_of(scan, p); is_first || entries_.back().frame != frame) {
      entries_.push_back({.frame = frame, .count = 0, .starts_sweep = is_first, .experiment = experiment});
      if (!is_first) blocks_.back().shrink_to_fit();
      blocks_.emplace_back();
    }
    ++entries_.back().count;
    ++size_;
    blocks_.back().push_back({.hkl = {p.h, p.k, p.l},
                              .panel = p.panel,
                              .x = static_cast<float>(p.x),
                              .y = static_cast<float>(p.y),
                              .i_prf = c.i_prf,
                              .sigma_prf = c.sigma_prf,
                              .i_sum = c.i_sum,
                              .sigma_sum = c.sigma_sum,
                              .background = c.background,
                              .rlp = p.rlp,
                              .partiality = c.partiality,
                              .angle = static_cast<float>(scan.angle_at(p.z)),
                              .z = static_cast<float>(p.z),
                              .flux = c.flux,
                              .fit_share = sweep.fit_share(p, c)});
  }
}

void ReflectionCollector::append(ReflectionCollector later) {
  for (model::ReflectionTable::Crystal entry : later.entries_) {
    entry.experiment += static_cast<std::uint32_t>(experiments_.size());
    entries_.push_back(entry);
  }
  for (model::Experiment& experiment : later.experiments_) {
    if (!experiments_.empty() && *experiments_.back().detector == *experiment.detector)
      experiment.detector = experiments_.back().detector;
    experiments_.push_back(std::move(experiment));
  }
  std::ranges::move(later.blocks_, std::back_inserter(blocks_));
  size_ += later.size_;
}

model::ReflectionTable ReflectionCollector::table(Engine& engine) const {
  const bool has_sweeps = !experiments_.empty() && experiments_[0].is_sweep();
  const std::size_t size = size_, sweep_size = has_sweeps ? size : 0;
  model::ReflectionTable table{entries_};
  Array<float> intensity, sigma, background, rlp, angle;
  // Fresh memory takes as long to map as to fill.
  std::vector<std::function<void()>> allocations;
  const auto add_columns = [&](std::size_t rows, auto&... columns) {
    const auto add = [&]<class T>(Array<T>& column) {
      allocations.emplace_back([&engine, &column, rows] { column = engine.array<T>(rows); });
    };
    (add(columns), ...);
  };
  add_columns(size, table.x, table.y, table.hkl, intensity, sigma, background, rlp, table.partiality, angle,
              table.i_sum, table.sigma_sum, table.panel);
  add_columns(sweep_size, table.z, table.flux, table.fit_share);
  const std::size_t allocators = std::min(size / rows_in_task + 1, allocations.size());
  for_each_on_host<Tabulate>(engine, allocators, [&](std::size_t task) {
    for (std::size_t i = task; i < allocations.size(); i += allocators) allocations[i]();
  });
  table.intensity = intensity;
  table.sigma = sigma;
  table.background = background;
  table.rlp = rlp;
  (has_sweeps ? table.phi : table.dpsi) = angle;
  const auto put = [&](std::size_t i, const Row& row) {
    table.hkl[i] = row.hkl;
    table.panel[i] = row.panel;
    table.x[i] = row.x;
    table.y[i] = row.y;
    intensity[i] = row.i_prf;
    sigma[i] = row.sigma_prf;
    table.i_sum[i] = row.i_sum;
    table.sigma_sum[i] = row.sigma_sum;
    background[i] = row.background;
    rlp[i] = row.rlp;
    table.partiality[i] = row.partiality;
    angle[i] = row.angle;
    if (has_sweeps) {
      table.z[i] = row.z;
      table.flux[i] = row.flux;
      table.fit_share[i] = row.fit_share;
    }
  };
  struct Start {
    std::size_t block, row;
  };
  std::vector<Start> starts{{0, 0}};  // Of each task, and then the end.
  for (std::size_t block = 0, row = 0; block < blocks_.size();) {
    row += blocks_[block++].size();
    if (row >= starts.back().row + rows_in_task || block == blocks_.size()) starts.push_back({block, row});
  }
  for_each_on_host<Tabulate>(engine, starts.size() - 1, [&](std::size_t task) {
    for (std::size_t block = starts[task].block, i = starts[task].row; block < starts[task + 1].block; ++block) {
      for (const Row& row : blocks_[block]) put(i++, row);
    }
  });
  return table;
}

}  // namespace ewald::bragg
