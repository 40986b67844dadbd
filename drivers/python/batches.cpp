// A batch of shots for ewald.torch: its images, and its backward pass.
#include <algorithm>
#include <deque>
#include <map>

#include "drivers/python/arrays.hpp"
#include "drivers/python/module.hpp"
#include "drivers/python/shots.hpp"
#include "runtime/diffraction/backward.hpp"

namespace ewald::python {
namespace {

using diffraction::Parameter;

/// Numbers for each shot, or one row for all.
struct Rows {
  std::span<double> of(std::size_t shot) {
    return std::span(values).subspan(shape[0] == 1 ? 0 : shot * shape[1], shape[1]);
  }

  /// One number takes the sum of the terms.
  void add(std::size_t shot, std::span<const double> terms) {
    const std::span<double> row = of(shot);
    for (std::size_t i = 0; i < terms.size(); ++i) row[row.size() == 1 ? 0 : i] += terms[i];
  }

  Shape shape;
  std::vector<double> values;
};

struct Batch {
  std::vector<simulate::Case> cases;
  std::vector<std::size_t> first_pixel{0};  // Of each, and the end.
  std::vector<Parameter> parameters;
  std::vector<Rows> inputs;  // Each parameter's steps, then the amplitudes if there are any.
};

void set_amplitudes(Engine& engine, std::vector<simulate::Case>& cases, Rows& amplitudes) {
  std::map<const void*, std::pair<diffraction::StructureFactors, diffraction::StructureFactors>> before_and_after;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    diffraction::StructureFactors& table = cases[i].shot.structure_factors;
    if (amplitudes.shape[0] > 1) before_and_after.clear();
    auto& [before, after] = before_and_after[table.state()];
    if (before.state() == nullptr) {
      diffraction::ReflectionValues given = table.values();
      given.values.assign(amplitudes.of(i).begin(), amplitudes.of(i).end());
      before = table;
      try {
        after = table.with_values(engine, given);
      } catch (const InputError& error) {
        throw InputError(std::string("amplitudes: ") + error.what());
      }
    }
    table = after;
  }
}

Rows rows_of(const Argument& given, const Shape& shape, std::span<const double> values, std::size_t shots) {
  given.require(shape[0] == 1 || std::cmp_equal(shape[0], shots), "its shape must have one row, or one for each shot");
  given.require(std::cmp_less_equal(shape[0] * shape[1], values.size()), "it has too few values");
  return {shape, {values.begin(), values.begin() + shape[0] * shape[1]}};
}

/// `steps` has the parameters' rows one after another, since each array costs a call and on a GPU a copy.
Batch make_batch(const nb::list& shots, nb::handle names, nb::handle shapes, nb::handle steps, nb::handle amplitudes) {
  Batch batch{.parameters = parameters_from({names, "shifts"})};
  for (const nb::handle shot : shots) {
    batch.cases.push_back(nb::cast<const Case&>(shot).given);
    batch.cases.back().shot.observations = {};
    batch.first_pixel.push_back(batch.first_pixel.back() + batch.cases.back().shot.pixel_count());
  }
  const Borrowed all_steps = Borrowed::on_host<double>(steps, "shifts", {any});
  std::span<const double> left = all_steps.span<const double>();
  for (const Argument& shape : Argument(shapes, "shifts").items(batch.parameters.size())) {
    const auto [rows, columns] = as<std::array<std::uint32_t, 2>>(shape);
    batch.inputs.push_back(rows_of(shape, {rows, columns}, left, shots.size()));
    left = left.subspan(batch.inputs.back().values.size());
  }
  if (!amplitudes.is_none()) {
    const Borrowed given = Borrowed::on_host<double>(amplitudes, "amplitudes", {any, any});
    batch.inputs.push_back(
        rows_of({amplitudes, "amplitudes"}, given.shape(), given.span<const double>(), shots.size()));
  }
  without_gil([&, &running = engine()] {
    if (batch.inputs.size() > batch.parameters.size()) set_amplitudes(running, batch.cases, batch.inputs.back());
    for (std::size_t i = 0; i < batch.cases.size(); ++i) {
      for (std::size_t p = 0; p < batch.parameters.size(); ++p) {
        diffraction::shift(batch.cases[i].shot, batch.parameters[p], batch.inputs[p].of(i));
      }
    }
  });
  return batch;
}

/// Without the GIL, calls submit(shot's index) for every shot and finish(index, its future) in order, with as many
/// under way as keep the engine busy.
void for_each_shot(const Batch& batch, const auto& submit, const auto& finish) {
  const std::size_t window = engine().most_items_running();
  without_gil([&] {
    std::deque<decltype(submit(0))> running;
    try {
      for (std::size_t done = 0; done < batch.cases.size(); ++done) {
        for (std::size_t i = done + running.size(); i < std::min(batch.cases.size(), done + window); ++i) {
          batch.cases[i].naming_files([&] { running.push_back(submit(i)); });
        }
        finish(done, std::move(running.front()));
        running.pop_front();
      }
    } catch (...) {
      for (auto& future : running) {
        if (future.valid()) future.cancel();
      }
      throw;
    }
  });
}

template <class T>
Strided<T> part_of(const Batch& batch, std::size_t shot, const Strided<T>& all) {
  const std::size_t first = batch.first_pixel[shot];
  return {&all.at(0, first), batch.first_pixel[shot + 1] - first, 1, all.column_stride};
}

/// `out` has all shots' pixels in a row.
void batch_forward(const Batch& batch, nb::handle out) {
  const Borrowed images =
      Borrowed::to_write(out, "out").with_shape({static_cast<std::int64_t>(batch.first_pixel.back())});
  const std::span<double> pixels = images.span<double>();
  diffraction::Simulator& shared = simulator();
  if (images.is_on_gpu()) {
    const Strided<double> all{pixels.data(), pixels.size()};
    for_each_shot(
        batch, [&](std::size_t i) { return shared.submit_image(batch.cases[i].shot, part_of(batch, i, all)); },
        [](std::size_t /*shot*/, Future<void> future) { result_of(std::move(future)); });
    return;
  }
  for_each_shot(
      batch,
      [&](std::size_t i) { return shared.submit(batch.cases[i].shot); },  // Unlike submit_image, it takes every core.
      [&](std::size_t i, Future<diffraction::Result> future) {
        std::ranges::copy(result_of(std::move(future)).image, &pixels[batch.first_pixel[i]]);
      });
}

/// The gradients by the steps and by the amplitudes, as make_batch takes those. Steps that are not wanted get 0.
nb::tuple batch_backward(const Batch& batch, nb::handle weights, nb::handle wanted) {
  std::vector<bool> wants;
  for (const Argument& each : Argument(wanted, "wanted").items(batch.inputs.size())) wants.push_back(as<bool>(each));
  const Borrowed given =
      Borrowed::to_read(weights, "weights").with_shape({static_cast<std::int64_t>(batch.first_pixel.back())});
  const Strided<const double> all = given.strided<const double>();
  diffraction::GradientRequest request;
  std::vector<Rows> sums;
  for (std::size_t i = 0; i < batch.inputs.size(); ++i) {
    if (!wants[i]) continue;
    std::ranges::fill(sums.emplace_back(batch.inputs[i]).values, 0.0);
    if (i < batch.parameters.size()) request.parameters.push_back(batch.parameters[i]);
    request.values = i == batch.parameters.size();
  }
  static auto* const shared = new diffraction::Backward(engine());  // Never destroyed, like the simulator.
  for_each_shot(
      batch, [&](std::size_t i) { return shared->submit(batch.cases[i].shot, part_of(batch, i, all), request); },
      [&](std::size_t i, Future<diffraction::Gradient> future) {
        const diffraction::Gradient gradient = result_of(std::move(future));
        for (std::size_t p = 0; p < gradient.parameters.size(); ++p) sums[p].add(i, gradient.parameters[p]);
        if (request.values) sums.back().add(i, gradient.values);
      });
  std::vector<double> by_steps;
  auto next = sums.begin();
  for (std::size_t p = 0; p < batch.parameters.size(); ++p) {
    const std::size_t first = by_steps.size();
    by_steps.resize(first + batch.inputs[p].values.size());
    if (wants[p]) std::ranges::copy(next++->values, by_steps.data() + first);
  }
  return nb::make_tuple(to_numpy(std::move(by_steps)),
                        request.values ? to_numpy(std::move(next->values), next->shape) : nb::none());
}

nb::tuple reflections_of(const Case& shot) {
  std::vector<int> indices;
  for (const diffraction::Miller& hkl : shot.given.table->indices)
    indices.insert(indices.end(), hkl.begin(), hkl.end());
  return nb::make_tuple(indices.empty() ? nb::none() : to_numpy(indices, {std::ssize(indices) / 3, 3}),
                        to_numpy(shot.given.shot.structure_factors.values().values));
}

}  // namespace

void bind_batches(nb::module_& module) {
  const nb::class_<Batch> batch(module, "Batch");
  EWALD_DEFINE(module, make_batch, batch_forward, batch_backward, reflections_of);
}

}  // namespace ewald::python
