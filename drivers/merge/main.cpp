#include <fmt/core.h>

#include <algorithm>
#include <iostream>

#include "drivers/cli/crystal_options.hpp"
#include "drivers/cli/driver.hpp"
#include "drivers/report/html_output.hpp"
#include "runtime/io/reflections/xds_ascii.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/workflow/core_seconds.hpp"
#include "runtime/workflow/merging.hpp"

namespace ewald {
namespace {

namespace po = cli::po;
using bragg::MergeResult;
using workflow::Merged;
using Setting = workflow::MergingSettingError::Setting;

struct Options {
  cli::Program program() {
    cli::Program program{"ewald-merge", R"(
Usage: ewald-merge IN... [--cell a,b,c,alpha,beta,gamma --space-group NAME] --mtz merged.mtz

Scales and merges observations from stills or rotation sweeps, and prints their statistics by shell.
IN are files from ewald-integrate -o, CSV files with at least frame,h,k,l,intensity,sigma, or DIALS's .expt with .refl.
)"};
    const auto text = [](std::string& target, const char* name) { return po::value(&target)->value_name(name); };
    auto add = program.options.add_options();
    add("cell", text(cell, "a,b,c,al,be,ga"), "default: the median of the input's crystals");
    add("space-group", text(space_group, "NAME"), "or auto, to find it from the intensities; default: the input's");
    add("small-molecule", po::bool_switch(&is_small_molecule), "auto may also find mirrors and glides");
    add("d-min", text(d_min, "D|auto"), "limit the merged data to D Å, or to where CC1/2 falls to 0.3");
    add("no-flux", po::bool_switch(&no_flux), "do not divide by each frame's flux");
    add("no-scale", po::bool_switch(&no_scale), "no scales, B factors, absorption or post-refinement");
    add("no-post-refine", po::bool_switch(&no_post_refine), "stills: keep the partialities as they are");
    add("no-absorption", po::bool_switch(&no_absorption), "sweeps: fit no absorption surface");
    add("no-reject", po::bool_switch(&no_reject), "keep outliers");
    add("no-check-symmetry", po::bool_switch(&no_check_symmetry), "merge even in a symmetry that the intensities lack");
    add("anomalous", po::bool_switch(&anomalous), "keep Friedel mates apart, and wavelengths that differ");
    add("pool-wavelengths", po::bool_switch(&pools_wavelengths), "make one data set, even with --anomalous");
    add("reference", text(reference, "KNOWN.mtz"), "choose each crystal's indexing by these intensities");
    add("consistently-indexed", po::bool_switch(&is_consistent), "an indexing ambiguity is already resolved");
    add("min-partiality", text(min_partiality, "P"),
        "leave out what is more partial (default 0.5 for sweeps, 0.2 for stills)");
    add("shells", text(shells, "N|d0,d1,..."), "how many shells of equal volume (default 10), or their edges");
    add("mtz", text(mtz, "FILE"), "write the merged intensities as MTZ");
    add("unmerged-mtz", text(unmerged, "FILE"), "write the scaled observations as MTZ");
    add("xds-ascii", text(xds_ascii, "FILE"), "write the scaled observations of sweeps as XDS_ASCII.HKL");
    add("csv", text(csv, "FILE"), "write the merged intensities as CSV");
    add("summary", text(summary, "FILE"), "write the symmetry, the resolution and the statistics as JSON");
    add("html", text(html, "FILE"), "write the table with charts as a report");
    add("statistics", text(statistics, "FILE"), "write the table as CSV");
    add("scales", text(scales, "FILE"), "write each crystal's flux, scale and B factor as CSV");
    return program;
  }

  workflow::MergingSettings settings() const {
    workflow::MergingSettings own{.space_group = std::string(trimmed(space_group)),
                                  .pools_wavelengths = pools_wavelengths,
                                  .refuses_false_symmetry = !no_check_symmetry,
                                  .is_small_molecule = is_small_molecule,
                                  .cuts_at_cc_half = folded(trimmed(d_min)) == "auto"};
    if (!d_min.empty() && !own.cuts_at_cc_half) {
      own.d_min = parse_real(trimmed(d_min));
      if (!own.d_min) throw InputError(fmt::format("--d-min is '{}', but must be a resolution in Å, or auto", d_min));
    }
    if (!cell.empty()) own.cell = cli::parse_cell(cell);
    own.scaling.normalize_flux = !no_flux;
    own.scaling.scale = !no_scale;
    own.scaling.post_refine = !no_post_refine;
    own.scaling.corrects_absorption = !no_absorption;
    own.scaling.reject_outliers = !no_reject;
    own.scaling.anomalous = anomalous;
    own.scaling.is_consistently_indexed = is_consistent;
    own.scaling.lists_observations = !unmerged.empty() || !xds_ascii.empty();
    if (!min_partiality.empty()) {
      const double value = parse_real(trimmed(min_partiality)).value_or(0);
      if (!(value > 0 && value <= 1))
        throw InputError(fmt::format("--min-partiality is '{}', but must lie above 0 and up to 1", min_partiality));
      own.scaling.least_partiality = value;
    }
    const std::vector<double> numbers = cli::parse_numbers("shells", shells, "N or d0,d1,...");
    constexpr int max_shells = 1000;
    if (numbers.size() != 1)
      own.shell_edges = numbers;
    else if (numbers[0] >= 1 && numbers[0] <= max_shells && numbers[0] == std::floor(numbers[0]))
      own.shells = static_cast<int>(numbers[0]);
    else
      throw InputError(
          fmt::format("--shells is '{}', but must be a count from 1 to {}, or the edges", shells, max_shells));
    if (!reference.empty()) workflow::read_reference(reference, own);
    return own;
  }

  std::string flag_of(Setting setting) const {
    switch (setting) {
      case Setting::cell: return "--cell";
      case Setting::space_group: return "--space-group";
      case Setting::post_refine: return "--no-post-refine";
      case Setting::corrects_absorption: return "--no-absorption";
      case Setting::pools_wavelengths: return "--pool-wavelengths";
      case Setting::d_min: return "--d-min";
      case Setting::is_small_molecule: return "--small-molecule";
      case Setting::reference: break;
    }
    return reference.empty() ? "--reference" : "--reference " + reference;
  }

  std::string cell, space_group, reference, shells = "10", min_partiality, d_min;
  std::string mtz, unmerged, xds_ascii, csv, statistics, scales, html, summary;
  bool no_flux = false, no_scale = false, no_post_refine = false, no_absorption = false, no_reject = false,
       anomalous = false, pools_wavelengths = false, is_consistent = false, no_check_symmetry = false,
       is_small_molecule = false;
};

std::string title_of(const Merged& merged, std::size_t set) {
  return fmt::format("Data set WAVE{}, at {:.5f} Å", set + 1, merged.sets[set].wavelength);
}

/// Every observation is either merged or counted under one cause.
void account(cli::Run& run, const Merged& merged) {
  const auto sum = [&](const auto& count_of) {
    std::size_t total = 0;
    for (const io::MergedSet& set : merged.sets) total += count_of(set);
    return total;
  };
  const auto sum_of = [&](std::size_t MergeResult::*count) {
    return sum([count](const io::MergedSet& set) { return set.result.*count; });
  };
  const bool are_sweeps = !merged.sets[0].table.phi.empty();
  const std::size_t members = merged.crystals_of_other_lattices + sum([&](const io::MergedSet& set) {
                                return std::ranges::count_if(set.table.crystals, [&](const auto& entry) {
                                  return entry.starts_sweep || !are_sweeps;
                                });
                              });
  const std::size_t total = merged.unassigned_rows + merged.rows_of_other_lattices +
                            sum([](const io::MergedSet& set) { return set.table.size(); });
  const std::size_t unique = sum([](const io::MergedSet& set) { return set.result.reflections.size(); });
  for (const std::string& note : merged.notes) run.say(note);
  run.say(fmt::format("{} observations of {} {} in {}: {} merged into {} unique reflections", total, members,
                      are_sweeps ? "sweeps" : "crystals", merged.settings.space_group.name(),
                      sum_of(&MergeResult::merged), unique));
  const auto tell = [&](const char* key, std::size_t count, std::string_view what) {
    run.add_figure(key, static_cast<double>(count));
    if (count > 0 && !what.empty()) run.say(fmt::format("  {} {}", count, what));
  };
  tell("observations", total, "");
  tell("merged", sum_of(&MergeResult::merged), "");
  tell("unique", unique, "");
  tell("beyond_limit", merged.reflections_beyond_limit, "more lie beyond the resolution limit");
  tell("data_sets", merged.sets.size(), "");
  tell("rejected", sum_of(&MergeResult::rejected), "rejected as outliers");
  tell("faulty_frames", sum([](const io::MergedSet& set) { return set.result.faulty_frames.size(); }), "");
  tell("dark_frames", sum([&](const io::MergedSet& set) {
         return are_sweeps
                    ? std::ranges::count(set.result.scales, bragg::Standing::blank, &bragg::CrystalScale::standing)
                    : 0;
       }),
       "");
  tell("absorption_surfaces", sum_of(&MergeResult::absorption_surfaces), "absorption surfaces fitted");
  tell("too_partial", sum_of(&MergeResult::too_partial), "left out for a partiality that is too low or unknown");
  tell("unusable", sum_of(&MergeResult::unusable) + merged.unassigned_rows,
       "left out for want of a finite intensity, a positive sigma and rlp, indices or a crystal");
  tell("of_crystals_left_out", sum_of(&MergeResult::of_crystals_left_out) + merged.rows_of_other_lattices,
       are_sweeps ? "left out with their frames" : "left out with their crystals");
  tell("stray_crystals", merged.crystals_of_other_lattices, "crystals left out, since they have another lattice");
  tell("silent_crystals", sum_of(&MergeResult::silent_crystals), "crystals left out, since they have no signal");
  tell("undecided_crystals", sum_of(&MergeResult::undecided_crystals),
       "crystals left out, since their indexing cannot be told");
  tell("other_settings", merged.crystals_in_other_settings, "crystals reindexed from another setting of the lattice");
  tell("reindexed", sum_of(&MergeResult::reindexed_crystals), "crystals reindexed");
  if (!merged.free_flags.empty()) run.say("The free-R flags are the reference's");
  if (!merged.settings.reference.empty() && merged.free_flags.empty() && !merged.symmetry &&
      sum([](const io::MergedSet& set) { return set.result.used_reference ? 1 : 0; }) == 0)
    run.say("There is no indexing to choose, so the reference is not used");
}

void print_symmetry(cli::Run& run, const Merged& merged) {
  const bragg::LaueChoice& laue = merged.symmetry->laue;
  run.say(fmt::format("Rotations of the lattice {}, and the correlation under each:", laue.lattice));
  for (const auto& [name, order, agreement, is_in_group] : laue.rotations) {
    const std::string score = std::isinf(agreement.error)
                                  ? "too few pairs"
                                  : fmt::format("{:5.2f} ± {:.2f}", agreement.correlation, agreement.error);
    run.say(fmt::format("  {:12} order {}  {:13}  {}", name, order, score, is_in_group ? "yes" : "no"));
  }
  const auto [a, b, c, alpha, beta, gamma] = merged.settings.cell;
  run.say(fmt::format("Laue group {}, space group {}, cell {:.3f} {:.3f} {:.3f} {:.2f} {:.2f} {:.2f}",
                      bragg::laue_symbol(merged.settings.space_group), merged.settings.space_group.name(), a, b, c,
                      alpha, beta, gamma));
}

void print_statistics(cli::Run& run, const Merged& merged) {
  for (std::size_t i = 0; i < merged.sets.size() && !run.quiet(); ++i) {
    const io::MergedSet& set = merged.sets[i];
    if (merged.sets.size() > 1) std::cout << title_of(merged, i) << '\n' << std::flush;
    run.say(fmt::format("Error model: SdFac = {:.2f}, SdAdd = {:.3f}", set.result.error_a, set.result.error_c));
    std::cout << io::format_statistics_table(set.shells) << std::flush;
    const auto [cc_anom, isa, wilson_b, mean_l] = merged.intensity_statistics[i];
    const auto text = [](double figure, int digits) {
      return std::isnan(figure) ? "unknown" : fmt::format("{:.{}f}", figure, digits);
    };
    run.say(fmt::format("ISa {}, Wilson B {}, mean |L| {}{}", text(isa, 1), text(wilson_b, 1), text(mean_l, 3),
                        merged.settings.anomalous ? ", CCanom " + text(cc_anom, 3) : ""));
  }
  if (merged.cc_half_limit) run.say(fmt::format("CC1/2 falls to 0.3 at {:.2f} Å", *merged.cc_half_limit));
}

void write_report(std::ostream& out, const Merged& merged) {
  report::Page page("Merging");
  io::add_verdict(page, merged.verdict);
  for (std::size_t i = 0; i < merged.sets.size(); ++i) {
    if (merged.sets.size() > 1) page.heading(title_of(merged, i));
    io::add_merging_statistics(page, merged.sets[i].shells);
  }
  page.write(out);
}

int run_merge(cli::Run& run, const Options& options) {
  const std::vector<std::filesystem::path> files(run.arguments().begin(), run.arguments().end());
  for (const std::filesystem::path& file : files) run.input(file);
  if (!options.reference.empty()) run.input(options.reference);
  Merged merged;
  std::vector<std::function<void()>> writers;
  const auto declare = [&](const std::string& path, FileKind kind, std::function<void(std::ostream&)> write) {
    if (!path.empty())
      writers.emplace_back([&file = run.output(path, kind), write = std::move(write)] { file.write(write); });
  };
  declare(options.mtz, FileKind::merged_mtz, [&](std::ostream& out) { workflow::write_mtz(out, merged); });
  declare(options.unmerged, FileKind::unmerged_mtz,
          [&](std::ostream& out) { workflow::write_unmerged_mtz(run.engine(), out, merged); });
  declare(options.xds_ascii, FileKind::xds_ascii,
          [&](std::ostream& out) { io::write_xds_ascii(out, merged.sets, merged.experiments, merged.settings); });
  declare(options.csv, FileKind::merged_csv, [&](std::ostream& out) { io::write_merged_csv(out, merged.sets); });
  declare(options.statistics, FileKind::shells_csv,
          [&](std::ostream& out) { io::write_statistics_csv(out, merged.sets); });
  declare(options.scales, FileKind::scales_csv, [&](std::ostream& out) { io::write_scales_csv(out, merged.sets); });
  declare(options.summary, FileKind::summary, [&](std::ostream& out) { workflow::write_summary(out, merged); });
  declare(options.html, FileKind::report, [&](std::ostream& out) { write_report(out, merged); });

  workflow::MergingSettings settings = options.settings();
  const bool runs_once = run.repeat() == 1;
  settings.scaling.may_change_rlp = runs_once;
  std::vector<io::ObservationInput> inputs = io::open_observations(files, settings.scaling.lists_observations);
  if (!options.xds_ascii.empty() && !inputs.empty() && !inputs[0].has_sweeps())
    throw InputError(inputs[0].name + " holds stills, and --xds-ascii is for rotation sweeps; give --unmerged-mtz");
  run.expect([&](double) {
    std::size_t rows = 0;
    for (const io::ObservationInput& input : inputs) rows += input.size();
    return workflow::core_seconds_to_merge(rows);
  });
  io::Observations observations = workflow::read_observations(run.engine(), std::move(inputs));
  try {
    run.measure(
        [&] { merged = workflow::merge(run.engine(), runs_once ? std::move(observations) : observations, settings); });
  } catch (const workflow::MergingSettingError& error) {
    throw InputError(fmt::format("{} ({})", error.what(), options.flag_of(error.setting)));
  }
  for (const std::function<void()>& write : writers) write();
  if (merged.symmetry) print_symmetry(run, merged);
  account(run, merged);
  print_statistics(run, merged);
  return run.conclude(merged.verdict);
}

}  // namespace
}  // namespace ewald

int main(int argc, char** argv) {
  ewald::Options options;
  return ewald::cli::run_program(options.program(), argc, argv,
                                 [&](ewald::cli::Run& run) { return ewald::run_merge(run, options); });
}
