// The weights become observations (codelets/diffraction/weights.hpp), whose likelihood has the wanted derivatives by
// the parameters. Those by the rows' values follow from its gradient g by the scale factors z, since a row adds z g to
// the loss.
#include "runtime/diffraction/backward.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "codelets/diffraction/weights.hpp"
#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/parameter_table.hpp"
#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {
namespace {

/// A table for one run over the pixels. Each row's derivative gains its factor times Σ z g over the channels.
struct Run {
  StructureFactors table;
  std::vector<double> factors;  // Empty if it serves only the parameters.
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
  if (!request.values || shot.structure_factors.rows() == 0) return {{shot.structure_factors}};
  if (shot.diffuse && shot.diffuse->stencil > 0) {
    refuse("diffuse.stencil", "the derivatives by the amplitudes need stencil = 0");
  }
  ReflectionValues given = shot.structure_factors.values();
  if (given.heavy_atoms.empty()) return {proportional_run(engine, shot, std::move(given))};
  std::vector<Run> runs;
  if (!request.parameters.empty()) runs.push_back({shot.structure_factors});
  for (const double direction : {1, -1})
    runs.push_back(difference_run(engine, shot.structure_factors, given, direction));
  return runs;
}

/// The parts of a plain image, which add up to it. Automatic sampling gives peaks and haloes each their own.
std::vector<Shot> terms_of(const Shot& shot) {
  if (!shot.diffuse || !shot.diffuse->bragg || states_sampling(shot)) return {shot};
  std::vector<Shot> terms{shot, shot};
  terms[0].diffuse->bragg = false;
  terms[1].diffuse.reset();
  return terms;
}

/// The places in the request of those that a term depends on.
std::vector<std::size_t> parameters_of(const Shot& term, const GradientRequest& request) {
  std::vector<std::size_t> places;
  for (std::size_t p = 0; p < request.parameters.size(); ++p) {
    const ParameterTraits& traits = traits_of(request.parameters[p]);
    const bool is_diffuse = traits.moves_any(input_bit::gamma) || traits.moves_any(input_bit::sigma);
    if (term.diffuse || !is_diffuse) places.push_back(p);
  }
  return places;
}

struct Pending {
  struct Submitted {
    std::size_t run;
    std::vector<std::size_t> parameters;
    Future<Result> result{};
  };

  StructureFactors table;
  std::vector<Run> runs;
  std::vector<Submitted> submitted;
  Gradient gradient;

  void add(const Submitted& one, const Likelihood& sums) {
    for (std::size_t i = 0; i < one.parameters.size(); ++i) {
      std::vector<double>& total = gradient.parameters[one.parameters[i]];
      total.resize(sums.derivatives[i].size());
      std::ranges::transform(total, sums.derivatives[i], total.begin(), std::plus());
    }
    const std::vector<double>& factors = runs[one.run].factors;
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
  if (index == pending->submitted.size()) return ready_future(std::move(pending->gradient));
  return std::move(pending->submitted[index].result).then([pending, index](const Result& result) {
    pending->add(pending->submitted[index], result.likelihood.value_or(Likelihood{}));
    return collect(pending, index + 1);
  });
}

}  // namespace

template <class T>
Future<Gradient> Backward::submit(const Shot& shot, const Strided<const T>& weights, const GradientRequest& request) {
  Shot weighted = shot;
  weighted.observations = {};
  validate(weighted, {.parameters = request.parameters, .derivative_images = false});
  if (weights.size() != shot.pixel_count()) {
    refuse("weights", fmt::format("there are {}, but {} pixels are computed", weights.size(), shot.pixel_count()));
  }
  for (const Parameter parameter : {Parameter::amplitude, Parameter::intensity}) {
    if (std::ranges::count(request.parameters, parameter) == 0) continue;
    refuse("parameters", fmt::format("{} is no input; ask for the derivatives by the values", name_of(parameter)));
  }
  const auto pending = std::make_shared<Pending>(Pending{shot.structure_factors, plan_runs(*engine_, shot, request)});
  pending->gradient.parameters.resize(request.parameters.size());
  if (request.values) pending->gradient.values.resize(shot.structure_factors.rows());

  const Buffer<ObservedPixel> pixels = engine_->temporary<ObservedPixel>(weights.size(), "observations");
  Item item(*engine_);
  item.submit<Weights>({}, gather<double>(item, weights, "weights"), pixels);
  Future<void> weighed = item.finish();
  const auto observed = std::make_shared<Observations::State>();
  observed->pixels.buffer = pixels;
  observed->room_steps = room_steps_;
  weighted.observations = Observations(observed);

  for (Shot& term : terms_of(weighted)) {
    for (std::size_t run = 0; run < pending->runs.size(); ++run) {
      Pending::Submitted one{run, run == 0 ? parameters_of(term, request) : std::vector<std::size_t>()};
      Request sums{.image = false, .derivative_images = false, .scale_gradient = !pending->runs[run].factors.empty()};
      for (const std::size_t place : one.parameters) sums.parameters.push_back(request.parameters[place]);
      term.structure_factors = pending->runs[run].table;
      one.result = simulator_.submit(term, sums);
      pending->submitted.push_back(std::move(one));
    }
  }
  return std::move(weighed).then([pending] { return collect(pending, 0); });
}

template Future<Gradient> Backward::submit(const Shot&, const Strided<const double>&, const GradientRequest&);
template Future<Gradient> Backward::submit(const Shot&, const Strided<const float>&, const GradientRequest&);

}  // namespace ewald::diffraction
