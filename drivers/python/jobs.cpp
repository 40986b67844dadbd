// The whole jobs of ewald-integrate, ewald-merge and ewald-process, and their files.
#include <list>
#include <sstream>

#include "drivers/python/frames.hpp"
#include "drivers/python/module.hpp"
#include "drivers/python/settings.hpp"
#include "drivers/python/tables.hpp"
#include "runtime/io/reflections/xds_ascii.hpp"
#include "runtime/workflow/exports/dataset_files.hpp"
#include "runtime/workflow/processing.hpp"

namespace ewald::python {
namespace {

namespace fs = std::filesystem;

/// The files that options name. They appear together, once the job has succeeded.
class Outputs {
 public:
  explicit Outputs(std::vector<fs::path> inputs) : inputs_(std::move(inputs)) {}

  const OutputFile* open(Options& options, const char* key, FileKind kind) {
    const std::optional<Argument> given = options[key];
    if (!given) return nullptr;
    const auto path = as<fs::path>(*given);
    std::error_code missing;
    for (const fs::path& input : inputs_)
      given->require(!fs::equivalent(input, path, missing), "this is an input; give the output another name");
    const OutputFile& file = files_.emplace_back(path, kind);
    const auto is_same = [&](const OutputFile& other) { return other.destination() == file.destination(); };
    given->require(file.destination().empty() || std::ranges::count_if(files_, is_same) == 1,
                   "two outputs have this name");
    return &file;
  }

  workflow::IntegrationOutputs of_integration(Options& options) {
    return {.observations = open(options, "observations", FileKind::observations),
            .csv = open(options, "csv", FileKind::reflections_csv),
            .spots = open(options, "spots", FileKind::spots_csv),
            .expt = open(options, "expt", FileKind::experiments),
            .refl = open(options, "refl", FileKind::refl),
            .partials = open(options, "partials", FileKind::reflections_csv),
            .crystfel_stream = open(options, "stream_file", FileKind::crystfel_stream)};
  }

  void commit() {
    for (const OutputFile& file : files_) file.check();
    for (OutputFile& file : files_) file.commit();
  }

 private:
  std::vector<fs::path> inputs_;
  std::list<OutputFile> files_;
};

/// Its callbacks take the GIL, on the thread that runs the job.
workflow::Context context_for(nb::handle progress) {
  const auto note = [](const std::string& line) {
    const nb::gil_scoped_acquire gil;
    nb::module_::import_("ewald._verdicts").attr("note")(to_python(line));
  };
  return {engine(),
          Ranks::alone(),
          {.progress =
               [progress](const workflow::Progress& made) {
                 check_signals();
                 if (progress.is_none()) return;
                 constexpr std::array passes{"sample", "stills", "spots", "integration"};
                 const nb::gil_scoped_acquire gil;
                 progress(passes.at(static_cast<std::size_t>(made.pass)), made.index + 1, made.count.value_or(0));
               },
           .unreadable = [note](const std::string& frame,
                                const std::string& cause) { note(frame + ": damaged: " + cause); },
           .note = note}};
}

nb::dict counts_of(const workflow::FrameCounts& counts) {
  nb::dict named;
  for (const auto& [name, count] : {std::pair{"frames", counts.frames},
                                    {"unreadable", counts.unreadable},
                                    {"hits", counts.hits},
                                    {"indexed", counts.indexed},
                                    {"crystals", counts.crystals},
                                    {"spots", counts.spots}}) {
    named[name] = count;
  }
  return named;
}

nb::tuple integrate(const Frames& frames, nb::handle progress, const nb::dict& keywords) {
  Options options(keywords);
  workflow::IntegrationSettings settings = integration_settings(options);
  settings.processing.known_cell = known_cell_from(options);
  if (!options["refine_detector"] && frames.has_given_geometry && !frames.series[0].known.is_sweep())
    settings.refines_detector = false;
  Outputs outputs(frames.files);
  workflow::IntegrationOutputs wanted = outputs.of_integration(options);
  wanted.dataset = true;
  options.take("keep_table", wanted.dataset);
  options.refuse_others();
  const workflow::Context context = context_for(progress);
  workflow::IntegrationResult result = without_gil([&] {
    workflow::IntegrationResult own = workflow::integrate(context, frames.series, settings, wanted);
    if (own.verdict.grade() != model::Grade::failed) outputs.commit();
    return own;
  });
  frames.name_images(result.dataset);
  return nb::make_tuple(to_python(std::move(result.dataset)), counts_of(result.counts), to_python(result.verdict));
}

nb::tuple process(const Frames& frames, nb::handle progress, const nb::dict& keywords) {
  Options options(keywords);
  workflow::ProcessingSettings settings{.integration = integration_settings(options)};
  options.take("cell", settings.cell);
  if (const auto group = options["space_group"]) settings.space_group = space_group_name(*group);
  if (settings.space_group == "auto") settings.space_group.clear();
  options.take("d_min", settings.merging.d_min);
  take_merging_settings(options, settings.merging);
  Outputs outputs(frames.files);
  const workflow::IntegrationOutputs wanted = outputs.of_integration(options);
  options.refuse_others();
  const workflow::Context context = context_for(progress);
  workflow::Processed processed = without_gil([&] {
    const workflow::LatticeFinding lattice = workflow::choose_lattice(context, frames.series, settings);
    if (!lattice.cell) return workflow::Processed{.merged = {.verdict = lattice.verdict}};
    workflow::Processed own = workflow::process(context, frames.series, settings, lattice, wanted);
    if (own.merged.verdict.grade() != model::Grade::failed) outputs.commit();
    return own;
  });
  return nb::make_tuple(std::move(processed.merged), counts_of(processed.integrated.counts));
}

const char* option_for(workflow::MergingSettingError::Setting setting) {
  constexpr std::array names{"cell",      "space_group",      "post_refine", "absorption",
                             "reference", "pool_wavelengths", "d_min",       "small_molecule"};
  return names.at(static_cast<std::size_t>(setting));
}

workflow::Merged merge(nb::handle packed, nb::handle paths, const nb::dict& keywords) {
  Options options(keywords);
  workflow::MergingSettings settings;
  options.take("cell", settings.cell);
  if (const auto group = options["space_group"]) settings.space_group = space_group_name(*group);
  if (const auto limit = options["d_min"]) {
    settings.cuts_at_cc_half = nb::isinstance<nb::str>(limit->value) && as<std::string>(*limit) == "auto";
    if (!settings.cuts_at_cc_half) read(*limit, settings.d_min);
  }
  take_merging_settings(options, settings);
  options.refuse_others();
  Engine& running = engine();
  try {
    if (packed.is_none()) {
      const auto files = as<std::vector<fs::path>>({paths, "observations"});
      return without_gil([&] { return workflow::merge_files(running, files, settings); });
    }
    model::Dataset dataset = dataset_from(packed, false);
    return without_gil([&] { return workflow::merge(running, std::move(dataset), settings); });
  } catch (const workflow::MergingSettingError& error) {
    throw InputError(std::string(error.what()) + " (the option " + option_for(error.setting) + ")");
  }
}

nb::object read_observations(nb::handle paths) {
  const auto files = as<std::vector<fs::path>>({paths, "paths"});
  Engine& running = engine();
  const io::Observations observations =
      without_gil([&] { return workflow::read_observations(running, io::open_observations(files, true)); });
  for (const std::string& note : observations.notes)
    nb::module_::import_("ewald._verdicts").attr("note")(to_python(note));
  return to_python(observations);
}

void write_dataset(nb::handle packed, const nb::dict& paths) {
  const model::Dataset dataset = dataset_from(packed, false);
  Options options(paths);
  Outputs outputs({});
  const workflow::IntegrationOutputs wanted = outputs.of_integration(options);
  Engine& running = engine();
  without_gil([&] {
    workflow::write_dataset(running, dataset, wanted);
    outputs.commit();
  });
}

template <class Record>
nb::dict indices_of(const Array<Record>& records, auto index_type) {
  nb::dict table;
  for (std::size_t axis = 0; const char* name : {"h", "k", "l"})
    table[name] = column_as<decltype(index_type)>(records, &Record::hkl, axis++);
  return table;
}

nb::dict table_of(const Array<bragg::MergedReflection>& records) {
  nb::dict table = indices_of(records, int{});
  EWALD_COLUMNS(table, is_friedel_mate, d, intensity, sigma, count);
  return table;
}

nb::dict table_of(const Array<bragg::ShellStatistics>& records) {
  nb::dict table;
  EWALD_COLUMNS(table, observations, unique, d_max, d_min, completeness, i_over_sigma, r_merge, r_meas, r_pim, r_split,
                cc_half, cc_half_sigma_tau);
  return table;
}

nb::object table_of(const Array<bragg::ScaledObservation>& records) {
  if (records.empty()) return nb::none();
  nb::dict table = indices_of(records, std::int16_t{});
  EWALD_COLUMNS(table, intensity, sigma, partiality);
  return table;
}

/// Its wavelength, and the tables of its reflections, shells and scaled observations. They are views of `merged`.
nb::tuple data_set(nb::handle merged, std::size_t number) {
  io::MergedSet& set = nb::cast<workflow::Merged&>(merged).sets.at(number);
  const auto owner = std::make_shared<nb::object>(nb::borrow(merged));
  const auto view = [&]<class T>(std::vector<T>& rows) { return table_of(Array<T>(owner, rows.data(), rows.size())); };
  return nb::make_tuple(set.wavelength, view(set.result.reflections), view(set.shells), view(set.result.observations));
}

nb::tuple parts_of(const workflow::Merged& merged) {
  return nb::make_tuple(to_python(merged.settings.cell), to_python(merged.settings.space_group.name()), merged.d_min,
                        merged.sets.size(), to_python(merged.verdict));
}

nb::object summary_of(const workflow::Merged& merged) {
  std::ostringstream summary;
  if (!merged.sets.empty()) workflow::write_summary(summary, merged);
  return to_python(summary.str());
}

void write_merged(const workflow::Merged& merged, const nb::dict& keywords) {
  if (merged.sets.empty()) throw InputError("nothing was merged");
  Options options(keywords);
  if ((options["unmerged_mtz"] || options["xds_ascii"]) && !merged.settings.lists_observations)
    throw InputError("unmerged_mtz and xds_ascii need the scaled observations; merge with unmerged=True");
  Outputs outputs({});
  std::vector<std::pair<const OutputFile*, std::function<void(std::ostream&)>>> writers;
  const auto add = [&](const char* key, FileKind kind, std::function<void(std::ostream&)> write) {
    if (const OutputFile* const file = outputs.open(options, key, kind)) writers.emplace_back(file, std::move(write));
  };
  add("mtz", FileKind::merged_mtz, [&](std::ostream& out) { workflow::write_mtz(out, merged); });
  add("unmerged_mtz", FileKind::unmerged_mtz,
      [&merged, &own = engine()](std::ostream& out) { workflow::write_unmerged_mtz(own, out, merged); });
  add("xds_ascii", FileKind::xds_ascii,
      [&](std::ostream& out) { io::write_xds_ascii(out, merged.sets, merged.experiments, merged.settings); });
  add("csv", FileKind::merged_csv, [&](std::ostream& out) { io::write_merged_csv(out, merged.sets); });
  add("statistics", FileKind::shells_csv, [&](std::ostream& out) { io::write_statistics_csv(out, merged.sets); });
  add("scales", FileKind::scales_csv, [&](std::ostream& out) { io::write_scales_csv(out, merged.sets); });
  add("summary", FileKind::summary, [&](std::ostream& out) { workflow::write_summary(out, merged); });
  without_gil([&] {
    for (const auto& [file, write] : writers) file->write(write);
    outputs.commit();
  });
}

}  // namespace

void bind_jobs(nb::module_& module) {
  nb::class_<workflow::Merged>(module, "Merged")
      .def("parts", parts_of)
      .def("summary", summary_of)
      .def("write", write_merged);
  EWALD_DEFINE(module, data_set, integrate, process, merge, read_observations, write_dataset);
}

}  // namespace ewald::python
