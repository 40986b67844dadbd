#include "runtime/io/reflections/observation_input.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "codelets/core/error.hpp"
#include "runtime/bragg/scale/merge.hpp"
#include "runtime/engine/host_task.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/images/nxmx/nxmx.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

namespace fs = std::filesystem;

struct Reserve {
  static constexpr char name[] = "bragg.reserve_column";
  static constexpr double seconds = 1e-2;
};

/// Getting and pinning a column's pages takes as long as reading it, so a core does that one column ahead.
class ColumnReader {
 public:
  ColumnReader(Engine& engine, std::span<const ObservationInput> inputs, std::size_t size)
      : engine_(engine), inputs_(inputs), size_(size) {}

  /// `target` is filled by the end of the next call of `add` or `finish`.
  template <class T, class Read>
  void add(Array<T>& target, Read read) {
    const auto reserved = std::make_shared<Future<Array<T>>>(run_on_host<Reserve>(
        engine_, [&engine = engine_, size = size_] { return with_its_pages(engine.array<T>(size)); }));
    try {
      finish();
    } catch (...) {
      reserved->wait();  // It uses the engine.
      throw;
    }
    pending_ = [this, &target, read, reserved] {
      target = reserved->get();
      T* next = target.data();
      for (const ObservationInput& input : inputs_) {
        const std::span<T> own(next, input.size());
        if (!own.empty()) read(input, own);
        next += own.size();
      }
    };
  }

  /// Leaves `target` empty if no input has the column.
  template <class Real>
  void add(Array<Real>& target, ObservationInput::Column column, float neutral) {
    const auto has_it = [column](const ObservationInput& input) { return input.read[column] != nullptr; };
    if (std::none_of(inputs_.begin(), inputs_.end(), has_it)) return;
    add(target, [=](const ObservationInput& input, std::span<Real> own) {
      if (has_it(input)) return input.read[column](own);
      std::fill(own.begin(), own.end(), neutral);
    });
  }

  void finish() {
    if (pending_) std::exchange(pending_, nullptr)();
  }

 private:
  template <class T>
  static Array<T> with_its_pages(Array<T> values) {
    for (std::size_t i = 0; i < values.size(); i += 4096 / sizeof(T)) values[i] = {};
    return values;
  }

  Engine& engine_;
  std::span<const ObservationInput> inputs_;
  std::size_t size_;
  std::function<void()> pending_;
};

std::string extension_of(const fs::path& file) { return folded(base_name(file).extension().string()); }
bool is_expt(const fs::path& file) { return extension_of(file) == ".expt"; }
bool is_refl(const fs::path& file) { return extension_of(file) == ".refl" || extension_of(file) == ".pickle"; }

void require_one_kind(std::span<const ObservationInput> inputs) {
  const ObservationInput *sweeps = nullptr, *stills = nullptr;
  for (const ObservationInput& input : inputs) {
    if (input.size() == 0) continue;
    if (input.has_sweeps()) {
      sweeps = &input;
    } else {
      stills = &input;
    }
    if (sweeps != nullptr && stills != nullptr) {
      throw InputError(
          fmt::format("{} holds sweeps and {} stills, which cannot be merged together", sweeps->name, stills->name));
    }
  }
}

void require_angles(const Observations& all) {
  auto crystal = all.table.crystals.begin();
  const auto* angle = all.table.phi.begin();
  for (const auto& source : all.sources) {
    const auto* const first = angle;
    for (std::size_t i = 0; i < source.entries; ++i) angle += crystal++->count;
    if (first != angle && std::none_of(first, angle, [](double phi) { return std::isfinite(phi); }))
      throw InputError(source.name + ": no phi is a number; a sweep needs its angles, and stills have no such column");
  }
}

void read_columns(Engine& engine, std::span<const ObservationInput> inputs, model::ReflectionTable& table) {
  const auto any = [&](const auto& property) { return std::ranges::any_of(inputs, property); };
  const bool keeps_doubles = any(&ObservationInput::has_doubles) && !any(&ObservationInput::has_sweeps);
  ColumnReader reader(engine, inputs, table.size());
  reader.add(table.hkl, [](const ObservationInput& input, std::span<model::Hkl> own) { input.read_hkl(own); });
  const auto add_reals = [&](model::Reals& target, ObservationInput::Column column, float neutral) {
    if (keeps_doubles) return reader.add(target.emplace<Array<double>>(), column, neutral);
    reader.add(target.emplace<Array<float>>(), column, neutral);
  };
  add_reals(table.intensity, ObservationInput::intensity, NAN);
  add_reals(table.sigma, ObservationInput::sigma, NAN);
  add_reals(table.background, ObservationInput::background, NAN);
  add_reals(table.rlp, ObservationInput::rlp, 1);
  reader.add(table.partiality, ObservationInput::partiality, 1);
  reader.add(table.dpsi, ObservationInput::dpsi, 0);
  reader.add(table.phi, ObservationInput::phi, 0);
  reader.add(table.flux, ObservationInput::flux, 1);
  reader.add(table.fit_share, ObservationInput::fit_share, 1);
  reader.add(table.i_sum, ObservationInput::i_sum, NAN);
  reader.add(table.sigma_sum, ObservationInput::sigma_sum, NAN);
  reader.add(table.x, ObservationInput::x, NAN);
  reader.add(table.y, ObservationInput::y, NAN);
  if (any(&ObservationInput::lacks_corrections) ||
      any([](const ObservationInput& input) { return input.read_panel != nullptr; })) {
    reader.add(table.panel, [](const ObservationInput& input, std::span<std::int16_t> own) {
      if (input.read_panel) return input.read_panel(own);
      std::ranges::fill(own, 0);
    });
  }
  reader.finish();
}

}  // namespace

std::vector<ObservationInput> open_observations(std::span<const fs::path> files, bool with_positions) {
  std::vector<fs::path> expts;
  std::ranges::copy_if(files, std::back_inserter(expts), is_expt);
  if (!expts.empty() && std::ranges::count_if(files, is_refl) != std::ssize(expts))
    throw InputError(expts[0].string() + ": give one .refl file for each .expt file");
  std::vector<ObservationInput> inputs;
  inputs.reserve(files.size() - expts.size());
  auto expt = expts.begin();
  for (const fs::path& file : files) {
    if (is_refl(file)) {
      inputs.push_back(open_refl_input(file, expts.empty() ? fs::path() : *expt++, with_positions));
    } else if (!is_expt(file)) {
      const auto open = fs::is_regular_file(file) && is_hdf5(file) ? open_observation_input : open_csv_input;
      inputs.push_back(open(file, with_positions));
    }
  }
  if (inputs.empty()) throw InputError("give the observations to merge");
  if (std::ranges::all_of(inputs, [](const ObservationInput& input) { return input.size() == 0; }))
    throw InputError(inputs[0].name + ": it holds no observations");
  require_one_kind(inputs);
  return inputs;
}

Observations read_observations(Engine& engine, std::span<ObservationInput> inputs) {
  require_one_kind(inputs);
  Observations all;
  for (ObservationInput& input : inputs) {
    if (input.size() == 0) input.read = {};  // An empty file of one kind may go with those of the other.
    for (model::ReflectionTable::Crystal entry : input.crystals) {
      entry.experiment += all.experiments.size();
      all.table.crystals.push_back(entry);
    }
    std::ranges::move(std::exchange(input.experiments, {}), std::back_inserter(all.experiments));
    all.sources.push_back({input.name, input.crystals.size(), input.tells_space_group});
    all.unassigned_rows += input.unassigned_rows;
    all.notes.insert(all.notes.end(), input.notes.begin(), input.notes.end());
  }
  if (all.table.size() > bragg::most_observations) throw InputError("there are more than 2^31 observations");
  read_columns(engine, inputs, all.table);
  if (!all.table.phi.empty()) require_angles(all);
  return all;
}

}  // namespace ewald::io
