#include "runtime/io/reflections/spot_input.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "runtime/io/text/text_table.hpp"

namespace ewald::io {
namespace {

constexpr std::size_t max_spots = 100'000'000;
constexpr int max_stills = 1 << 18;  // That share one geometry.

std::vector<bragg::Chain> linked(std::span<const bragg::Chain> rows) {
  std::map<int, std::vector<bragg::Spot>> on_frame;
  for (const bragg::Chain& row : rows) {
    on_frame[row.first_frame].push_back(
        {row.x, row.y, static_cast<float>(row.intensity), 0, static_cast<std::int16_t>(row.panel)});
  }
  bragg::ChainLinker linker;
  for (const auto& [frame, spots] : on_frame) linker.add(frame, spots);
  return linker.chains();
}

}  // namespace

std::vector<bragg::Pattern> read_spots(const std::filesystem::path& file,
                                       std::span<const model::Experiment> experiments, bool has_one_geometry) {
  const TextTable table(
      file, {.known = {"frame", "panel", "x", "y", "z", "intensity"}, .ignore_others = true, .max_rows = max_spots});
  const std::vector<int> frames = table.integers("frame");
  const std::vector<int> panels = table.has("panel") ? table.integers("panel") : std::vector<int>(table.rows());
  const std::vector<double>&x = table.reals("x"), &y = table.reals("y");
  const std::vector<double>* const z = table.has("z") ? &table.reals("z") : nullptr;
  const std::vector<double>* const intensities = table.has("intensity") ? &table.reals("intensity") : nullptr;

  std::vector<bragg::Pattern> patterns;
  for (const model::Experiment& experiment : experiments) patterns.push_back({experiment, {}});
  if (has_one_geometry) patterns.resize(std::clamp(std::ranges::max(frames), 1, max_stills), {experiments[0], {}});
  const bool is_sweep = !experiments.empty() && experiments[0].is_sweep();
  const int first = is_sweep ? experiments[0].sweep.first_frame : 1;
  const int last = first - 1 + (is_sweep ? experiments[0].sweep.frames : static_cast<int>(patterns.size()));
  for (std::size_t row = 0; row < table.rows(); ++row) {
    const int frame = frames[row];
    if (frame < first || frame > last)
      table.fail(row, "frame", fmt::format("the experiment list has only the frames {} to {}", first, last));
    bragg::Pattern& pattern = patterns[is_sweep ? 0 : frame - 1];
    const std::vector<model::Panel>& all_panels = pattern.experiment.detector->panels;
    if (panels[row] < 0 || panels[row] >= std::ssize(all_panels))
      table.fail(row, "panel", fmt::format("the detector has only the panels 0 to {}", all_panels.size() - 1));
    const model::Panel& panel = all_panels[panels[row]];
    if (x[row] < 0 || x[row] >= panel.width)
      table.fail(row, "x", fmt::format("the panel is {} pixels wide", panel.width));
    if (y[row] < 0 || y[row] >= panel.height)
      table.fail(row, "y", fmt::format("the panel is {} pixels high", panel.height));
    if (is_sweep && z != nullptr && ((*z)[row] < first - 1 || (*z)[row] > last))
      table.fail(row, "z", fmt::format("the sweep covers only {} to {}", first - 1, last));
    const double intensity = intensities != nullptr ? (*intensities)[row] : 1;
    constexpr double faintest = 1e-3;  // Intensities are weights too.
    pattern.spots.push_back({x[row], y[row], is_sweep && z != nullptr ? (*z)[row] : 0, std::max(intensity, faintest),
                             panels[row], frame, frame});
  }
  if (!is_sweep) return patterns;
  std::vector<bragg::Chain>& spots = patterns[0].spots;
  if (z == nullptr) spots = linked(spots);
  std::ranges::stable_sort(spots, {}, &bragg::Chain::z);
  return patterns;
}

}  // namespace ewald::io
