// The table becomes the results of frames or of sweeps again, so that each format has one writer.
#include "runtime/workflow/exports/dataset_files.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/io/crystfel/stream_output.hpp"
#include "runtime/io/reflections/frame_output.hpp"
#include "runtime/io/reflections/sweep_output.hpp"

namespace ewald::workflow {
namespace {

using Table = model::ReflectionTable;

/// One entry of the table.
struct Run {
  const Table::Crystal& entry;
  const model::Experiment& experiment;
  std::size_t first, end;
};

template <class T>
T value_at(const Array<T>& column, std::size_t row, std::type_identity_t<T> neutral) {
  return column.empty() ? neutral : column[row];
}

float real_at(const model::Reals& column, std::size_t row, float neutral) {
  return std::visit([&](const auto& own) { return static_cast<float>(value_at(own, row, neutral)); }, column);
}

[[noreturn]] void refuse(const Run& run, std::string_view cause) {
  throw InputError(fmt::format("frame {} of experiment {}: {}", run.entry.frame, run.entry.experiment, cause));
}

void require_positions(const Table& table, const Run& run) {
  const model::Detector* const detector = run.experiment.detector.get();
  if (detector == nullptr) refuse(run, "it has no detector, which the files of DIALS and CrystFEL need");
  for (std::size_t row = run.first; row < run.end; ++row) {
    const int panel = value_at(table.panel, row, 0);
    if (panel < 0 || panel >= std::ssize(detector->panels))
      refuse(run, fmt::format("the detector has no panel {}", panel));
    if (!(std::abs(value_at(table.x, row, NAN)) + std::abs(value_at(table.y, row, NAN)) < bragg::max_pixels))
      refuse(run, "a row has no x and y, which the files of DIALS and CrystFEL need");
  }
}

std::vector<Run> runs_of(const model::Dataset& dataset, bool needs_positions) {
  const Table& table = dataset.table;
  const auto is_empty = [](const model::Reals& column) {
    return std::visit([](const auto& own) { return own.empty(); }, column);
  };
  if (table.hkl.empty() || is_empty(table.intensity) || is_empty(table.sigma))
    throw InputError("observations need rows with the columns h, k, l, intensity and sigma");
  std::vector<Run> runs;
  for (const Table::Crystal& entry : table.crystals) {
    if (entry.experiment >= dataset.experiments.size())
      throw InputError("these files need the experiments of the observations");
    const std::size_t first = runs.empty() ? 0 : runs.back().end;
    const Run& run = runs.emplace_back(Run{entry, dataset.experiments[entry.experiment], first, first + entry.count});
    const model::Experiment& own = run.experiment;
    if (!own.crystal || !(own.beam.wavelength > 0)) refuse(run, "it needs a beam and a crystal");
    if (own.is_sweep() == table.phi.empty()) refuse(run, "a sweep has a scan and the column phi, and a still neither");
    if (own.detector && own.detector->panels.size() > 1 && table.panel.empty())
      refuse(run, "its detector has several panels, so the table needs the column panel");
    if (needs_positions) require_positions(table, run);
  }
  return runs;
}

io::FrameName name_of(const Run& run, std::int64_t number) {
  return {number, run.experiment.images.empty() ? model::ImageName{} : run.experiment.images[0]};
}

/// The first crystal gives the beam and the detector.
bragg::FrameResult still_of(Engine& engine, const Table& table, std::span<const Run> crystals) {
  const std::size_t first = crystals.front().first, rows = crystals.back().end - first;
  bragg::FrameResult still{.beam = crystals[0].experiment.beam,
                           .detector = crystals[0].experiment.detector,
                           .reflections = engine.array<bragg::Reflection>(rows),
                           .measurements = engine.array<bragg::Measurement>(rows)};
  for (const Run& run : crystals) {
    const Mat3 reciprocal = run.experiment.crystal->reciprocal();
    for (std::size_t row = run.first; row < run.end; ++row) {
      const model::Hkl hkl = table.hkl[row];
      still.reflections[row - first] = {.x = value_at(table.x, row, NAN),
                                        .y = value_at(table.y, row, NAN),
                                        .d = 1 / length(reciprocal * hkl.vector()),
                                        .dpsi = value_at(table.dpsi, row, 0),
                                        .partiality = value_at(table.partiality, row, 1),
                                        .rlp = real_at(table.rlp, row, 1),
                                        .h = hkl.h,
                                        .k = hkl.k,
                                        .l = hkl.l,
                                        .panel = value_at(table.panel, row, 0),
                                        .crystal = static_cast<std::int32_t>(still.crystals.size())};
      still.measurements[row - first] = {.i_sum = value_at(table.i_sum, row, NAN),
                                         .sigma_sum = value_at(table.sigma_sum, row, NAN),
                                         .i_prf = real_at(table.intensity, row, NAN),
                                         .sigma_prf = real_at(table.sigma, row, NAN),
                                         .background = real_at(table.background, row, NAN),
                                         .shift_x = NAN,
                                         .shift_y = NAN};
    }
    still.crystals.push_back({*run.experiment.crystal});
  }
  return still;
}

/// Calls take(runs) for each run that `goes_on` does not join to the one before, with those that it joins to it.
void for_each_group(std::span<const Run> runs, const auto& goes_on, const auto& take) {
  while (!runs.empty()) {
    const auto end = std::find_if_not(runs.begin() + 1, runs.end(), goes_on);
    take(std::span(runs.begin(), end));
    runs = {end, runs.end()};
  }
}

void write_stills(Engine& engine, const Table& table, std::span<const Run> runs, const IntegrationOutputs& outputs) {
  const auto write_frames = [&](const std::unique_ptr<io::FrameOutput>& file) {
    std::set<std::int64_t> numbers;
    const auto add = [&](std::span<const Run> crystals) {
      const std::int64_t number = crystals[0].entry.frame;
      if (!numbers.insert(number).second)
        refuse(crystals[0], "another still has this number, and a text file could not tell them apart");
      file->add(name_of(crystals[0], number), still_of(engine, table, crystals));
    };
    for_each_group(
        runs, [](const Run& run) { return run.entry.shares_frame; }, add);
    file->close();
  };
  // These have models for each crystal. DIALS's files have no frame numbers, but make their identifiers from them.
  const auto write_crystals = [&](const std::unique_ptr<io::FrameOutput>& file, bool keeps_numbers) {
    for (std::int64_t count = 1; const Run& run : runs)
      file->add(name_of(run, keeps_numbers ? run.entry.frame : count++), still_of(engine, table, {&run, 1}));
    file->close();
  };
  if (outputs.csv != nullptr) write_frames(io::open_reflection_csv(engine, *outputs.csv));
  if (outputs.crystfel_stream != nullptr) write_frames(io::open_crystfel_stream(engine, *outputs.crystfel_stream, {}));
  if (outputs.observations != nullptr) write_crystals(io::open_observation_file(engine, *outputs.observations), true);
  if (outputs.expt != nullptr) write_crystals(io::open_expt(*outputs.expt), false);
  if (outputs.refl != nullptr) write_crystals(io::open_refl(engine, *outputs.refl), false);
}

/// The table lacks zeta, d and the frames that a reflection touches, so they are predicted from the experiment.
bragg::SweepPassage passage_of(const Table& table, const Run& run, std::size_t row) {
  const model::Experiment& experiment = run.experiment;
  const model::Sweep& scan = experiment.sweep;
  const double phi = table.phi[row], frame = static_cast<double>(run.entry.frame);
  const double first = scan.first_frame, last = first + scan.frames - 1;
  if (frame < first || frame > last) refuse(run, "the scan has no such frame");
  double z = (phi - scan.start) / scan.step + first - 1;
  // A reflection may peak beyond the scan. Within it, the rounding of phi must not take a row off its frame.
  if (!(std::abs(std::clamp(z, first - 1, last) - (frame - 0.5)) < 1))
    refuse(run, fmt::format("phi is {}, which is not an angle of this frame", phi));
  if (frame > first) z = std::max(z, frame - 1);
  if (frame < last) z = std::min(z, std::nextafter(frame, first - 1));

  const model::Hkl hkl = table.hkl[row];
  const Vec3 q = rotation(phi * degree * scan.axis) * (scan.mount * (experiment.crystal->reciprocal() * hkl.vector()));
  const double d = 1 / length(q);
  const double zeta = bragg::zeta_of(bragg::to_geometry(experiment.beam), scan.axis, experiment.beam.s0() + q);
  const model::Profile& profile = experiment.profile;
  const double reach =
      profile.window * bragg::rocking_angle(profile.mosaicity, profile.broadening, d) / std::abs(zeta * scan.step);
  const auto frame_at = [&](double place) {
    return static_cast<std::int32_t>(std::isnan(place) ? frame : std::clamp(std::floor(place) + 1, first, last));
  };
  return {.x = value_at(table.x, row, NAN),
          .y = value_at(table.y, row, NAN),
          .z = z,
          .d = d,
          .zeta = static_cast<float>(zeta),
          .rlp = real_at(table.rlp, row, 1),
          .first_frame = frame_at(z - reach),
          .last_frame = frame_at(z + reach),
          .h = hkl.h,
          .k = hkl.k,
          .l = hkl.l,
          .panel = value_at(table.panel, row, 0)};
}

void write_sweeps(Engine& engine, const Table& table, std::span<const Run> runs, const IntegrationOutputs& outputs) {
  if (outputs.crystfel_stream != nullptr) throw InputError("CrystFEL's stream is for stills, and these are sweeps");
  std::vector<bragg::SweepResult> sweeps;
  std::vector<model::Experiment> experiments;
  std::vector<std::vector<float>> shares;
  const auto add = [&](std::span<const Run> frames) {
    const std::size_t first = frames.front().first, rows = frames.back().end - first;
    experiments.push_back(frames[0].experiment);
    experiments.back().identifier = fmt::format("ewald-sweep-{}", experiments.size());
    sweeps.push_back({.experiment = experiments.back(),
                      .passages = engine.array<bragg::SweepPassage>(rows),
                      .combined = engine.array<bragg::Combined>(rows)});
    shares.emplace_back();
    for (const Run& run : frames) {
      for (std::size_t row = run.first; row < run.end; ++row) {
        const bragg::SweepPassage& passage = sweeps.back().passages[row - first] = passage_of(table, run, row);
        sweeps.back().combined[row - first] = {.i_sum = value_at(table.i_sum, row, NAN),
                                               .sigma_sum = value_at(table.sigma_sum, row, NAN),
                                               .i_prf = real_at(table.intensity, row, NAN),
                                               .sigma_prf = real_at(table.sigma, row, NAN),
                                               .background = real_at(table.background, row, NAN),
                                               .partiality = value_at(table.partiality, row, 1),
                                               .flux = value_at(table.flux, row, 1),
                                               .frames = std::max(1, passage.frames())};
        shares.back().push_back(value_at(table.fit_share, row, 1));
      }
    }
  };
  for_each_group(
      runs, [](const Run& run) { return !run.entry.starts_sweep; }, add);
  if (outputs.csv != nullptr) outputs.csv->write([&](std::ostream& out) { io::write_passages(out, sweeps, shares); });
  if (outputs.observations != nullptr) io::write_observations(*outputs.observations, sweeps, shares);
  if (outputs.expt != nullptr) outputs.expt->write([&](std::ostream& out) { out << io::format_expt(experiments); });
  if (outputs.refl != nullptr) io::write_refl(*outputs.refl, sweeps, shares);
}

void write_spots(Engine& engine, const Table& table, const OutputFile& output) {
  const std::unique_ptr<io::FrameOutput> file = io::open_spot_csv(engine, output);
  for (std::size_t first = 0; const Table::Crystal& entry : table.crystals) {
    const bragg::FrameResult result{.spots = engine.array<bragg::Spot>(entry.count)};
    std::ranges::copy(bragg::spots_of(table, first, entry.count), result.spots.begin());
    file->add({entry.frame, {}}, result);
    first += entry.count;
  }
  file->close();
}

}  // namespace

void write_dataset(Engine& engine, const model::Dataset& dataset, const IntegrationOutputs& outputs) {
  if (outputs.partials != nullptr) throw InputError("a table has no partials");
  if (outputs.spots != nullptr) write_spots(engine, dataset.table, *outputs.spots);
  const bool needs_positions = outputs.refl != nullptr || outputs.expt != nullptr || outputs.crystfel_stream != nullptr;
  if (!needs_positions && outputs.observations == nullptr && outputs.csv == nullptr) return;
  const std::vector<Run> runs = runs_of(dataset, needs_positions);
  if (dataset.table.phi.empty()) return write_stills(engine, dataset.table, runs, outputs);
  write_sweeps(engine, dataset.table, runs, outputs);
}

}  // namespace ewald::workflow
