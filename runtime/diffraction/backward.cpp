// The weights become observations (codelets/diffraction/weights.hpp), whose likelihood has the wanted derivatives by
// the parameters. Those by the rows' values follow from its gradient g by the scale factors z, since a row adds z g to
// the loss.
#include "runtime/diffraction/backward.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "codelets/diffraction/weights.hpp"
#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/table_states.hpp"

namespace ewald::diffraction {
namespace {

/// One run over the pixels. Each row's derivative gains its factor times Σ z g over the channels.
struct Run {
  StructureFactors table;
  std::vector<double> factors;  // Empty if it serves only the parameters.
  Future<Result> result;
};

/// g is proportional to F² or to I. An intensity of 0 is computed as 1 with z = 0, which leaves the image as it is.
Run proportional_run(Engine& engine, const Shot& shot, ReflectionValues given) {
  const StructureFactors& table = shot.structure_factors;
  Run run{table};
  if (given.are_intensities && std::ranges::count(given.values, 0.0) > 0) {
    const std::span<const double> listed = table.state()->scale_factors.values.span();
    std::vector<double> scales(listed.begin(), listed.end());
    scales.resize(shot.beam.channels() * table.rows(), 1);
    for (std::size_t i = 0; i < scales.size(); ++i) {
      if (given.values[i % table.rows()] == 0) scales[i] = 0;
    }
    std::ranges::replace(given.values, 0.0, 1.0);
    run.table = table.with_values(engine, given).with_scale_factors(engine, scales);
  }
  const double power = given.are_intensities ? 1 : 2;
  for (const double value : given.values) run.factors.push_back(value == 0 ? 0 : power / value);
  return run;
}

/// With heavy atoms g is a parabola in F, whose central difference is exact for any step. This one is F + 1.
Run difference_run(Engine& engine, const StructureFactors& table, ReflectionValues given, double direction) {
  Run run;
  for (std::size_t row = 0; row < given.values.size(); ++row) {
    const double step = direction * (given.values[row] + 1);
    run.factors.push_back(0.5 / step);
    given.values[row] = std::abs(given.values[row] + step);
    if (direction < 0) given.phases_deg[row] += 180;
  }
  run.table = table.with_values(engine, given);
  return run;
}

/// The first also gives the derivatives by the parameters.
std::vector<Run> plan_runs(Engine& engine, const Shot& shot, const GradientRequest& request) {
  std::vector<Run> runs;
  if (!request.values || shot.structure_factors.rows() == 0) {
    runs.push_back({shot.structure_factors});
    return runs;
  }
  if (shot.diffuse && shot.diffuse->stencil > 0) {
    refuse("diffuse.stencil", "the derivatives by the amplitudes need stencil = 0");
  }
  ReflectionValues given = shot.structure_factors.values();
  if (given.heavy_atoms.empty()) {
    runs.push_back(proportional_run(engine, shot, std::move(given)));
    return runs;
  }
  if (!request.parameters.empty()) runs.push_back({shot.structure_factors});
  for (const double direction : {1, -1})
    runs.push_back(difference_run(engine, shot.structure_factors, given, direction));
  return runs;
}

struct Pending {
  StructureFactors table;
  std::vector<Run> runs;
  Gradient gradient;

  void add(std::size_t index, const Likelihood& sums) {
    if (index == 0) gradient.parameters = sums.derivatives;
    const std::vector<double>& factors = runs[index].factors;
    const double* const scales = table.state()->scale_factors.data();
    for (std::size_t first = 0; first < sums.scale_gradient.size(); first += factors.size()) {
      for (std::size_t row = 0; row < factors.size(); ++row) {
        const double scale = scales != nullptr ? scales[first + row] : 1;
        gradient.values[row] += factors[row] * scale * sums.scale_gradient[first + row];
      }
    }
  }
};

Future<Gradient> collect(const std::shared_ptr<Pending>& pending, std::size_t index) {
  if (index == pending->runs.size()) return ready_future(std::move(pending->gradient));
  return std::move(pending->runs[index].result).then([pending, index](const Result& result) {
    pending->add(index, result.likelihood.value_or(Likelihood{}));
    return collect(pending, index + 1);
  });
}

}  // namespace

template <class T>
Future<Gradient> Backward::submit(const Shot& shot, const Strided<const T>& weights, const GradientRequest& request) {
  Shot weighted = shot;
  weighted.observations = {};
  validate(weighted);
  if (weights.size() != shot.pixel_count()) {
    refuse("weights", fmt::format("there are {}, but {} pixels are computed", weights.size(), shot.pixel_count()));
  }
  for (const Parameter parameter : {Parameter::amplitude, Parameter::intensity}) {
    if (std::ranges::count(request.parameters, parameter) == 0) continue;
    refuse("parameters", fmt::format("{} is no input; ask for the derivatives by the values", name_of(parameter)));
  }
  const auto pending = std::make_shared<Pending>(Pending{shot.structure_factors, plan_runs(*engine_, shot, request)});
  if (request.values) pending->gradient.values.resize(shot.structure_factors.rows());

  const Buffer<ObservedPixel> pixels = engine_->temporary<ObservedPixel>(weights.size(), "observations");
  Item item(*engine_);
  item.submit<Weights>({}, gather<double>(item, weights, "weights"), pixels);
  Future<void> weighed = item.finish();
  const auto observed = std::make_shared<Observations::State>();
  observed->pixels.buffer = pixels;
  observed->room_steps = room_steps_;
  weighted.observations = Observations(observed);

  Request sums{.image = false, .parameters = request.parameters, .derivative_images = false};
  for (Run& run : pending->runs) {
    weighted.structure_factors = run.table;
    sums.scale_gradient = !run.factors.empty();
    run.result = simulator_.submit(weighted, sums);
    sums.parameters.clear();
  }
  return std::move(weighed).then([pending] { return collect(pending, 0); });
}

template Future<Gradient> Backward::submit(const Shot&, const Strided<const double>&, const GradientRequest&);
template Future<Gradient> Backward::submit(const Shot&, const Strided<const float>&, const GradientRequest&);

}  // namespace ewald::diffraction
