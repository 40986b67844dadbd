#include "runtime/workflow/processing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <utility>

#include "runtime/engine/over_ranks.hpp"
#include "runtime/workflow/still_cell.hpp"

namespace ewald::workflow {
namespace {

constexpr double max_obliquity_of_given_cell = 1;  // Degrees.

std::string text_of(const model::UnitCell& cell) {
  return fmt::format("{:.2f},{:.2f},{:.2f},{:.1f},{:.1f},{:.1f}", cell.a, cell.b, cell.c, cell.alpha, cell.beta,
                     cell.gamma);
}

bool is_cell_of(const model::UnitCell& cell, const bragg::KnownCell& lattice) {
  bragg::SettingFinder finder(lattice.cell, lattice.space_group);
  for (const char* centred : {"P 1", "A 1", "B 1", "C 1", "I 1", "F 1"}) {
    if (finder.find(cell, model::SpaceGroup::from_name(centred))) return true;
  }
  return bragg::cell_mismatch(cell, lattice.cell) < bragg::max_cell_mismatch;
}

/// How much the intensities speak against a group on other axes: the rotations and the absences that they lack.
int conflicts_of(const model::SpaceGroup& group, const Mat3& change, const model::SpaceGroup& found) {
  constexpr int reach = 4, of_rotation = 1000;
  const Mat3 back = inverse(change);
  int conflicts = 0;
  for (const Mat3& rotation : group.rotations()) {
    const Mat3 own = transposed(change) * rotation * transposed(back);
    const auto is_same = [&](const Mat3& other) { return dot(own - other, own - other) < 1e-6; };
    conflicts += std::ranges::none_of(found.rotations(), is_same) ? of_rotation : 0;
  }
  for (int i = 0, side = 2 * reach + 1; i < side * side * side; ++i) {
    const model::Miller hkl{i % side - reach, i / side % side - reach, i / side / side - reach};
    const Vec3 theirs = back * model::to_vector(hkl), whole = rounded(theirs);
    if (!group.is_absent(hkl) || length(theirs - whole) > 1e-6) continue;
    conflicts +=
        found.is_absent({static_cast<int>(whole.x), static_cast<int>(whole.y), static_cast<int>(whole.z)}) ? 0 : 1;
  }
  return conflicts;
}

struct Setting {
  model::UnitCell cell;
  int conflicts;
};

/// The cell of the lattice on which the group agrees best with the one that the intensities chose.
Setting setting_for(const model::SpaceGroup& group, const bragg::MergeSettings& found) {
  constexpr double max_strain = 0.01;
  const Mat3 to_primitive = found.space_group.to_primitive();
  std::vector<Mat3> changes{Mat3{}};
  for (const bragg::BravaisLattice& lattice :
       bragg::bravais_lattices(to_primitive * found.cell.axes(), max_obliquity_of_given_cell))
    changes.push_back(lattice.change * to_primitive);
  const model::SpaceGroup cube = model::SpaceGroup::from_name("P 4 3 2");  // Its rotations permute the axes.
  std::optional<Setting> best;
  for (const Mat3& conventional : changes) {
    for (const Mat3& permutation : cube.rotations()) {
      const Mat3 change = permutation * conventional, primitive = group.to_primitive() * change * inverse(to_primitive);
      const bool has_centring =
          std::abs(determinant(primitive) - 1) < 1e-6 &&
          std::ranges::all_of(primitive.row, [](Vec3 row) { return length(row - rounded(row)) < 1e-6; });
      const model::UnitCell cell = model::UnitCell::of_axes(change * found.cell.axes());
      if (!has_centring || bragg::cell_mismatch(group.symmetrized(cell), cell) > max_strain) continue;
      const int conflicts = conflicts_of(group, change, found.space_group);
      if (!best || conflicts < best->conflicts) best = {group.symmetrized(cell), conflicts};
    }
  }
  if (best) return *best;
  throw InputError(
      fmt::format("the lattice of these frames, {} in {}, has no cell for the space group {}; give the cell too",
                  text_of(found.cell), found.space_group.name(), group.name()));
}

StillOutcome outcome_of(const bragg::FrameResult& result) {
  if (!result.crystals.empty()) return StillOutcome::indexed;
  return result.is_hit() ? StillOutcome::hit : StillOutcome::blank;
}

ExampleFrame choose_example(Engine& engine, const Integration& job, const IntegrationResult& result,
                            const BestStill& still, const bragg::Settings& settings) {
  for (std::size_t i = 0; i < result.sweeps.size(); ++i) {
    const model::Experiment& own = result.sweeps[i].experiment;
    const int middle = own.sweep.frames / 2;
    if (own.crystal)
      return example_frame(engine, job.series()[i], middle, settings,
                           predictions_on(result.sweeps[i], own.sweep.first_frame + middle));
  }
  if (job.series()[0].source.is_read_once) return {};
  return example_frame(engine, job.series()[0], still.index, settings, still.predictions);
}

/// How many of a cell's six parameters the group leaves free.
int free_parameters(const model::SpaceGroup& group) {
  double sum = 0;  // Of the characters of the metric's representation.
  for (const Mat3& rotation : group.rotations()) {
    const auto trace = [](const Mat3& matrix) { return matrix.row[0].x + matrix.row[1].y + matrix.row[2].z; };
    sum += (trace(rotation) * trace(rotation) + trace(rotation * rotation)) / 2;
  }
  return static_cast<int>(std::lround(sum / static_cast<double>(group.rotations().size())));
}

/// One integration and its merge. The outputs of the first are finished on another thread meanwhile.
class Attempt {
 public:
  Attempt(const Context& context, std::vector<FrameSeries> series, const ProcessingSettings& settings,
          const bragg::KnownCell& cell, IntegrationOutputs outputs, io::Journal* journal) {
    IntegrationSettings integration = settings.integration;
    integration.processing.known_cell = cell;
    integration.needs_every_sweep = false;
    outputs.dataset = context.ranks.rank() == 0;
    outputs.defers_closing = true;
    BestStill best;
    StillCell still_cell;
    Context watching = context;
    watching.callbacks.progress = [&](const Progress& progress) {
      best.offer(progress);
      if (progress.pass == Pass::stills) {
        processed.stills.push_back(outcome_of(progress.result));
        still_cell.offer(progress.index, progress.result);
      }
      if (context.callbacks.progress) context.callbacks.progress(progress);
    };
    const Integration job(watching, std::move(series), integration);
    IntegrationResult& integrated = processed.integrated = job.run(outputs, journal);
    if (context.ranks.rank() > 0) return;
    model::Dataset dataset = std::exchange(integrated.dataset, {});
    files_ = std::async(std::launch::async, [&integrated, outputs, close = std::exchange(integrated.close_files, {})] {
      close();
      Integration::write_sweeps(outputs, integrated);
    });
    std::future<ExampleFrame> example = std::async(std::launch::async, [&] {
      return choose_example(context.engine, job, integrated, best, integration.processing);
    });
    if (dataset.table.size() > 0) merge(context.engine, std::move(dataset), settings);
    processed.example = example.get();

    Merged& merged = processed.merged;
    is_too_symmetric =
        !merged.sets.empty() && free_parameters(merged.settings.space_group) > free_parameters(cell.space_group);
    can_free_cell = is_too_symmetric && (!merged.symmetry || merged.symmetry->laue.is_decided());
    if (!can_free_cell || !integrated.sweeps.empty()) return;
    const std::optional<model::UnitCell> refined = still_cell.refine(context.engine, job.series()[0], merged);
    merged.settings.cell = refined.value_or(merged.settings.cell);
    can_free_cell = refined.has_value();
  }

  /// Waits, and throws what writing did.
  void finish_files() {
    if (files_.valid()) files_.get();
  }

  Processed processed;
  /// Whether the space group has fewer constraints than the cell was given. If that is sure, stills have a new cell,
  /// and sweeps can get one by another attempt.
  bool is_too_symmetric = false, can_free_cell = false;

 private:
  void merge(Engine& engine, model::Dataset dataset, const ProcessingSettings& settings) {
    try {
      processed.merged = merge_in_best_group(engine, std::move(dataset), settings);
    } catch (const InputError& error) {
      if (!settings.keeps_unmerged) throw;
      processed.merged.verdict.fail(error.what());
      processed.is_unmerged = true;
    }
  }

  std::future<void> files_;  // The last member, so that its thread ends first.
};

}  // namespace

void BestStill::offer(const Progress& progress) {
  const bragg::FrameResult& result = progress.result;
  if (progress.pass != Pass::stills || result.crystals.empty() || result.crystals[0].indexed_spots <= indexed_spots)
    return;
  indexed_spots = result.crystals[0].indexed_spots;
  index = progress.index;
  predictions.assign(result.reflections.begin(), result.reflections.end());
}

void validate(const ProcessingSettings& settings) {
  settings.integration.processing.validate();
  if (settings.cell) settings.cell->validate();
  if (settings.space_group.empty()) return;
  if (!settings.cell) return static_cast<void>(model::SpaceGroup::from_name(settings.space_group));
  model::SpaceGroup::from_name(settings.space_group, *settings.cell).require_compatible(*settings.cell);
}

Merged merge_in_best_group(Engine& engine, model::Dataset dataset, const ProcessingSettings& settings) {
  MergingSettings merging = settings.merging;
  merging.cell.reset();
  merging.space_group = settings.cell && !settings.space_group.empty() ? settings.space_group : "auto";
  if (merging.space_group != "auto") merging.is_small_molecule = false;
  if (settings.cell || settings.space_group.empty()) return merge(engine, std::move(dataset), merging);
  // Only the intensities tell which axes of the lattice have the group's symmetry.
  Merged found = merge(engine, dataset, merging);
  if (found.settings.space_group == model::SpaceGroup::from_name(settings.space_group)) return found;
  merging.space_group = settings.space_group;
  merging.is_small_molecule = false;
  const Setting setting = setting_for(model::SpaceGroup::from_name(settings.space_group), found.settings);
  merging.cell = setting.cell;
  Merged merged = merge(engine, std::move(dataset), merging);
  if (found.verdict.grade() > merged.verdict.grade()) {  // What they leave open, the choice of axes does too.
    for (const model::Finding& finding : found.verdict.findings) {
      if (finding.grade == model::Grade::doubtful) merged.verdict.doubt(finding.reason);
    }
  }
  if (setting.conflicts > 0)
    merged.verdict.doubt(
        fmt::format("the intensities show the space group {}, not the one given", found.settings.space_group.name()));
  return merged;
}

LatticeFinding choose_lattice(const Context& context, const std::vector<FrameSeries>& series,
                              const ProcessingSettings& settings) {
  validate(settings);
  if (settings.cell && !settings.space_group.empty())
    return {
        bragg::KnownCell{*settings.cell, model::SpaceGroup::from_name(settings.space_group, *settings.cell)}, {}, {}};
  LatticeFinding found = find_lattice(context, series, settings.integration);
  if (!settings.cell || (found.cell && is_cell_of(*settings.cell, *found.cell))) return found;
  const bragg::BravaisLattice own = bragg::bravais_lattices(settings.cell->axes(), max_obliquity_of_given_cell)[0];
  LatticeFinding given{
      bragg::KnownCell{own.group.symmetrized(model::UnitCell::of_axes(own.change * settings.cell->axes())), own.group},
      {},
      {},
      std::move(found.surveys)};
  if (found.cell)
    given.verdict.doubt(fmt::format("the spots by themselves show another cell, {} in {}", text_of(found.cell->cell),
                                    found.cell->space_group.name()));
  return given;
}

Processed process(const Context& context, std::vector<FrameSeries> series, const ProcessingSettings& settings,
                  const LatticeFinding& lattice, const IntegrationOutputs& outputs, io::Journal* journal,
                  const std::function<void(const Processed&)>& meanwhile) {
  if (!lattice.cell) throw InputError("processing needs a lattice");
  for (const auto& [number, survey] : lattice.surveys) series.at(number).survey = survey;
  std::optional<Attempt> attempt(std::in_place, context, series, settings, *lattice.cell, outputs, journal);
  const bool frees_cell = attempt->can_free_cell, keeps_symmetry = attempt->is_too_symmetric && !frees_cell;
  if (share_from_first_rank(context.ranks, frees_cell && series[0].known.is_sweep())) {
    attempt->finish_files();
    const bragg::KnownCell triclinic{bragg::niggli_cell(lattice.cell->cell, lattice.cell->space_group), {}};
    attempt.emplace(context, std::move(series), settings, triclinic, outputs, nullptr);
  }
  Processed& processed = attempt->processed;
  if (context.ranks.rank() > 0) return std::move(processed);

  model::Verdict verdict = lattice.verdict;
  verdict.add(processed.integrated.verdict);
  if (processed.merged.sets.empty() && !processed.is_unmerged && verdict.grade() != model::Grade::failed)
    verdict.fail("no reflection was integrated");
  if (frees_cell)
    verdict.note("refined the cell freely, since the space group lacks a symmetry that the spots suggested");
  verdict.add(processed.merged.verdict);
  if (keeps_symmetry) {
    verdict.note(
        "the cell keeps the higher symmetry that the spots suggested; give it with the space group to refine it "
        "freely");
  }
  processed.merged.verdict = std::move(verdict);
  if (meanwhile) meanwhile(processed);
  attempt->finish_files();
  return std::move(processed);
}

}  // namespace ewald::workflow
