#include <algorithm>
#include <numeric>
#include <tuple>

#include "runtime/bragg/detector_tables.hpp"
#include "runtime/bragg/integrate/sweep.hpp"
#include "runtime/engine/host_loop.hpp"

namespace ewald::bragg {
namespace {

constexpr double max_passages = 2e8, max_partials = 4e9;
constexpr double tried_for_a_passage = 2;  // Points of the lattice.

struct Part {
  PredictPassages::Params params;
  Array<SweepPassage> passages;
  Array<std::uint32_t> count;
};

struct SortPassages {
  static constexpr char name[] = "bragg.sort_passages";
  static constexpr double seconds = 2e-3;
};

/// In the order of h, k, l and z. The cores share the planes of constant h.
Array<SweepPassage> sorted(Engine& engine, const std::vector<Part>& parts) {
  static constexpr int max_h = 2048;  // See check_reach.
  constexpr std::size_t passages_in_task = 20'000;
  const auto for_each_passage = [&](const auto& take) {
    for (const Part& part : parts) std::ranges::for_each(part.passages.span().first(part.count[0]), take);
  };
  const auto plane_of = [](const SweepPassage& own) { return max_h + std::clamp<int>(own.h, -max_h, max_h); };
  std::vector<std::size_t> next(2 * max_h + 2);
  for_each_passage([&](const SweepPassage& own) { ++next[plane_of(own) + 1]; });
  std::partial_sum(next.begin(), next.end(), next.begin());
  const std::vector<std::size_t> starts = next;
  Array<SweepPassage> all = engine.array<SweepPassage>(starts.back());
  for_each_passage([&](const SweepPassage& own) { all[next[plane_of(own)]++] = own; });
  const std::size_t tasks = all.size() / passages_in_task + 1;
  for_each_on_host<SortPassages>(engine, tasks, [&](std::size_t task) {
    for (std::size_t plane = task; plane + 1 < starts.size(); plane += tasks) {
      std::ranges::sort(all.begin() + starts[plane], all.begin() + starts[plane + 1], {},
                        [](const SweepPassage& own) { return std::tie(own.h, own.k, own.l, own.z); });
    }
  });
  return all;
}

Array<SweepPassage> join(Engine& engine, const std::vector<Part>& parts) {
  Array<SweepPassage> all = sorted(engine, parts);
  std::size_t partials = 0;
  for (SweepPassage& passage : all) passage.first_partial = std::exchange(partials, partials + passage.frames());
  if (static_cast<double>(partials) > max_partials) throw InputError("the sweep has more than 4 billion partials");
  return all;
}

}  // namespace

Array<SweepPassage> predict_sweep(Engine& engine, const model::Experiment& experiment, double d_min) {
  const model::Sweep& sweep = experiment.sweep;
  if (!experiment.crystal || !experiment.detector) throw InputError("prediction needs a crystal and a detector");
  if (!(experiment.profile.mosaicity > 0 && experiment.profile.window > 0 &&
        experiment.profile.mosaicity * experiment.profile.window <= 20))
    throw InputError("the mosaicity must be positive, and its window at most 20 degrees");
  if (!(experiment.profile.broadening >= 0 && experiment.profile.broadening <= 1))
    throw InputError("the broadening must be 0 to 1 degree per Å");
  if (sweep.frames < 1 || !(std::abs(sweep.step) >= 1e-4 && std::abs(sweep.step) <= 180))
    throw InputError("a sweep needs a frame, and a step of 0.0001 to 180 degrees");
  experiment.detector->validate();
  const model::Crystal& crystal = *experiment.crystal;
  const double q_max = std::min(
      2 * std::sin(widest_angle(*experiment.detector, experiment.beam) / 2) / experiment.beam.wavelength, 1 / d_min);
  check_reach(crystal.cell(), q_max);
  const double points = 4 * pi / 3 * std::pow(q_max, 3) * std::abs(determinant(crystal.axes));
  const double passages_of_point =
      (std::abs(sweep.step) * sweep.frames + 6 * experiment.profile.mosaicity * experiment.profile.window) / 180;
  if (points * std::max(passages_of_point, 0.1) > max_passages)
    throw InputError("the sweep would have more than 200 million reflections; give a resolution limit, d_min");
  const int h_max = static_cast<int>(q_max * length(crystal.axes.row[0]));
  const PredictPassages::Params whole{to_geometry(experiment.beam),
                                      to_geometry(sweep),
                                      crystal.reciprocal(),
                                      crystal.space_group.centring(),
                                      q_max,
                                      experiment.profile.window * experiment.profile.mosaicity * degree,
                                      experiment.drift.first_z,
                                      experiment.drift.last_z,
                                      -h_max,
                                      2 * h_max + 1,
                                      static_cast<int>(q_max * length(crystal.axes.row[1])),
                                      points * std::min(tried_for_a_passage * passages_of_point, 1.0),
                                      experiment.profile.window * experiment.profile.broadening * degree};
  const auto panels = keep_on_devices(engine, to_geometry(*experiment.detector, experiment.beam), "panels");
  const auto knots = keep_on_devices(engine, experiment.drift.reciprocals, "knots");
  const auto submit = [&](Item& item, Part& part, std::size_t room) {
    part.passages = engine.array<SweepPassage>(room);
    item.submit<PredictPassages>(part.params, panels, knots, item.output(part.passages, "passages"),
                                 item.output(part.count, "count"));
  };

  std::vector<Part> parts;
  Item item(engine);
  item.place<PredictPassages>(PredictPassages::cost(whole), whole.planes);
  for (const Range& planes : item.split(PredictPassages::cost(whole), whole.planes)) {
    Part& part = parts.emplace_back(Part{whole, {}, engine.array<std::uint32_t>(1)});
    part.params.first_h += static_cast<int>(planes.first);
    part.params.planes = static_cast<int>(planes.count);
    const auto share_below = [&](double plane) {  // Of a ball.
      const double x = 2 * plane / whole.planes - 1;
      return (2 + 3 * x - x * x * x) / 4;
    };
    const double share = share_below(planes.end()) - share_below(planes.first);
    part.params.points *= share;
    submit(item, part, static_cast<std::size_t>(1.1 * share * points * passages_of_point) + 1024);
  }
  item.finish().get();
  const auto overflowed = [](const Part& part) { return part.count[0] > part.passages.size(); };
  while (std::ranges::any_of(parts, overflowed)) {
    Item again(engine);
    for (Part& part : parts) {
      if (overflowed(part)) submit(again, part, part.count[0]);
    }
    again.finish().get();
  }
  return join(engine, parts);
}

double predicted_partiality(const model::Experiment& experiment, const SweepPassage& passage) {
  const double angle = rocking_angle(experiment.profile.mosaicity, experiment.profile.broadening, passage.d) * degree;
  return share_between(passage.first_frame - 1, passage.last_frame, passage.z,
                       to_geometry(experiment.sweep).width(angle, passage.zeta));
}

}  // namespace ewald::bragg
