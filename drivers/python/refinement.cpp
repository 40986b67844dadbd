// The job of ewald-refine, on any frames.
#include <algorithm>

#include "drivers/python/frames.hpp"
#include "drivers/python/module.hpp"
#include "drivers/python/settings.hpp"
#include "runtime/io/output_file.hpp"
#include "runtime/workflow/refinement/outputs.hpp"

namespace ewald::python {
namespace {

using refine::Command;

refine::Restraints restraints_from(const nb::dict& given, Command command) {
  refine::Restraints restraints = refine::default_restraints(command);
  Options options(given);
  for (const refine::NamedPart& named : refine::named_parts) {
    if (named.moves_panels && command != Command::geometry) continue;
    options.take(named.name, restraints[named.part]);
    if (restraints[named.part] < 0) throw InputError(std::string("restraints: ") + named.name + " is negative");
  }
  options.refuse_others();
  return restraints;
}

refine::Settings refinement_settings(Options& options, const nb::dict& restraints, Command command) {
  refine::Settings settings{.restraints = restraints_from(restraints, command), .masks = masks_from(options)};
  options.take_positive("box_size", settings.box_size);
  options.take_positive("oversample", settings.oversample);
  options.take_positive("sensor_layers", settings.sensor_layers);
  options.take_positive("mosaic_blocks", settings.mosaic_blocks);
  options.take_positive("energies", settings.energies);
  options.take_positive("max_evaluations", settings.most_evaluations);
  options.take_positive("domain_size", settings.domain_size);
  options.take_positive("mosaic_spread", settings.mosaic_spread_deg);
  options.take_positive("bandwidth", settings.bandwidth);
  options.take_positive("read_noise", settings.read_noise);
  options.take("divergence", settings.divergence_mrad);
  options.take("cell", settings.cell);
  options.take("free", settings.free_share);
  if (const auto file = options["spectrum"])
    settings.spectrum = refine::read_spectrum(as<std::filesystem::path>(*file));
  settings.assesses = command == Command::shots;
  settings.validate();
  return settings;
}

/// By default each panel by itself.
std::vector<std::vector<int>> groups_from(Options& options, const refine::ShotList& shots, Command command) {
  if (command != Command::geometry) return {};
  const int panels = static_cast<int>(shots.common_detector().panels.size());
  std::vector<std::vector<int>> groups;
  if (const auto given = options["groups"]) {
    for (const Argument& group : given->items()) {
      std::vector<int>& members = groups.emplace_back();
      for (const Argument& panel : group.items())
        members.push_back(static_cast<int>(whole_number(panel, 0, panels - 1)));
      group.require(!members.empty(), "it has no panel");
    }
    return groups;
  }
  for (int panel = 0; panel < panels; ++panel) groups.push_back({panel});
  return groups;
}

nb::tuple refine_pixels(const Frames& frames, nb::handle experiments, nb::handle frame_indices,
                        const nb::dict& restraints, const nb::dict& keywords) {
  Options options(keywords);
  const auto command = static_cast<Command>(options.choice("what", {"shots", "geometry", "amplitudes"}).value_or(0));
  const refine::Settings settings = refinement_settings(options, restraints, command);
  refine::ShotList shots(frames.only_series(), experiments_from({experiments, "experiments"}),
                         to_vector<std::size_t>(frame_indices, "frames"));
  const std::vector<std::vector<int>> groups = groups_from(options, shots, command);
  refine::ReferenceFile file;
  options.take("reference", file.file);
  options.take("columns", file.columns);
  options.take_positive("d_min", file.d_min);
  options.take_positive("d_max", file.d_max);
  if (command == Command::amplitudes) options.take("anomalous", file.anomalous);
  bool masks_defects = true;
  options.take("auto_mask", masks_defects);
  std::optional<OutputFile> mtz;
  if (const auto path = command == Command::amplitudes ? options["mtz"] : std::nullopt) {
    std::error_code missing;
    path->require(!std::filesystem::equivalent(as<std::filesystem::path>(*path), file.file, missing),
                  "this is the reference; give the output another name");
    mtz.emplace(as<std::filesystem::path>(*path), FileKind::merged_mtz);
  }
  options.refuse_others();

  Engine& running = engine();
  const refine::Reference reference = without_gil([&] { return refine::read_reference(file, command, shots); });
  if (settings.cell) reference.options().space_group.require_compatible(*settings.cell);
  refine::Results results{shots, reference, settings};
  const model::Verdict verdict = without_gil([&] {
    model::Verdict found = masks_defects ? shots.mask_defects({running}, settings.masks) : model::Verdict{};
    const refine::Problem problem{.reference = reference,
                                  .settings = settings,
                                  .shots = shots.size(),
                                  .read = [&](std::size_t shot) { return shots.read(running, shot); },
                                  .on_step = [](const refine::Step& /*unused*/) { check_signals(); }};
    results.refine(running, command, problem, groups);
    found.add(results.verdict());
    if (std::ranges::none_of(results.outcome.fits, &refine::ShotFit::has_model)) found.fail("no shot was refined");
    if (command == Command::amplitudes && results.intensities.empty()) found.fail("the shots determine no intensity");
    if (!mtz || found.grade() == model::Grade::failed) return found;
    mtz->write([&](std::ostream& out) { out << format_intensities_mtz(results); });
    mtz->commit();
    return found;
  });
  nb::dict figures;
  for (const refine::Figure& figure : figures_of(results)) figures[figure.key.c_str()] = figure.value;
  return nb::make_tuple(to_python(experiments_of(results)), to_python(format_shots_csv(results)),
                        to_python(format_intensities_csv(results)), figures, to_python(verdict));
}

}  // namespace

void bind_refinement(nb::module_& module) { define(module, "refine_pixels", refine_pixels); }

}  // namespace ewald::python
