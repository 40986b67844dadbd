#include <algorithm>
#include <tuple>

#include "runtime/bragg/detector_tables.hpp"
#include "runtime/bragg/integrate/sweep.hpp"
#include "runtime/engine/item.hpp"

namespace ewald::bragg {
namespace {

constexpr double most_passages = 2e8, most_partials = 4e9;

struct Part {
  PredictPassages::Params params;
  Array<SweepPassage> passages;
  Array<std::uint32_t> count;
};

Array<SweepPassage> join(Engine& engine, const std::vector<Part>& parts) {
  std::size_t size = 0, partials = 0;
  for (const Part& part : parts) size += part.count[0];
  Array<SweepPassage> all = engine.array<SweepPassage>(size);
  SweepPassage* next = all.data();
  for (const Part& part : parts) next = std::copy_n(part.passages.data(), part.count[0], next);
  std::ranges::sort(all, {}, [](const SweepPassage& own) { return std::tie(own.h, own.k, own.l, own.z); });
  for (SweepPassage& passage : all) passage.first_partial = std::exchange(partials, partials + passage.frames());
  if (static_cast<double>(partials) > most_partials) throw InputError("the sweep has more than 4 billion partials");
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
  if (points * std::max(passages_of_point, 0.1) > most_passages)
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
                                      points,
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
  for (const Range& planes : item.split(PredictPassages::cost(whole), whole.planes)) {
    Part& part = parts.emplace_back(Part{whole, {}, engine.array<std::uint32_t>(1)});
    part.params.first_h += static_cast<int>(planes.first);
    part.params.planes = static_cast<int>(planes.count);
    const auto share_below = [&](double plane) {  // Of a ball.
      const double x = 2 * plane / whole.planes - 1;
      return (2 + 3 * x - x * x * x) / 4;
    };
    part.params.points *= share_below(planes.end()) - share_below(planes.first);
    submit(item, part, static_cast<std::size_t>(1.1 * part.params.points * passages_of_point) + 1024);
  }
  item.finish().get();
  for (Part& part : parts) {
    while (part.count[0] > part.passages.size()) {
      Item again(engine);
      submit(again, part, part.count[0]);
      again.finish().get();
    }
  }
  return join(engine, parts);
}

double predicted_partiality(const model::Experiment& experiment, const SweepPassage& passage) {
  const double angle = rocking_angle(experiment.profile.mosaicity, experiment.profile.broadening, passage.d) * degree;
  return share_between(passage.first_frame - 1, passage.last_frame, passage.z,
                       to_geometry(experiment.sweep).width(angle, passage.zeta));
}

}  // namespace ewald::bragg
