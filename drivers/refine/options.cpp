#include "drivers/refine/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "drivers/cli/crystal_options.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::refine {
namespace {

using cli::positive;
using Words = std::vector<std::string>;

constexpr int example_shots_in_report = 4;

Words split(std::string_view text, std::string_view separators) {
  Words words;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (const std::string_view word = trimmed(text.substr(0, end)); !word.empty()) words.emplace_back(word);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return words;
}

double number(std::string_view option, std::string_view text) {
  const double value = parse_real(trimmed(text)).value_or(NAN);
  if (!std::isfinite(value)) throw InputError(fmt::format("--{}: '{}' is no number", option, text));
  return value;
}

int whole(std::string_view option, std::string_view text) {
  const double value = number(option, text);
  if (value != std::floor(value) || value < 0 || value > 1e9)
    throw InputError(fmt::format("--{}: '{}' is no whole number from 0 to a billion", option, text));
  return static_cast<int>(value);
}

std::size_t place_among(const Words& names, const std::string& word, std::string_view what) {
  const auto found = std::ranges::find(names, folded(word));
  if (found != names.end()) return found - names.begin();
  throw InputError(fmt::format("{} '{}' is none of {}{}", what, word, fmt::join(names, ", "), suggestion(word, names)));
}

NamedPart part_named(std::string_view option, const std::string& word, Command command) {
  Words names;
  for (const NamedPart& own : named_parts) {
    if (!own.moves_panels || command == Command::geometry) names.emplace_back(own.name);
  }
  return named_parts.at(place_among(names, word, fmt::format("--{}:", option)));
}

std::array<double, 2> divergence_of(const std::string& text) {
  const Words angles = split(text, ", ");
  if (angles.empty() || angles.size() > 2)
    throw InputError(fmt::format("--divergence: '{}' is not one or two angles, like 0.5,0.2", text));
  return {positive("divergence", angles.front()), positive("divergence", angles.back())};
}

Restraints restraints_of(const Options& options, Command command) {
  Restraints restraints = default_restraints(command);
  for (const std::string& list : options.restrained) {
    for (const std::string& entry : split(list, ",;")) {
      Words sides = split(entry, "=:");
      if (sides.size() != 2) throw InputError(fmt::format("--restrain: '{}' is not like cell=0.1%", entry));
      const NamedPart named = part_named("restrain", sides[0], command);
      const bool is_relative = named.is_relative;
      if (is_relative != sides[1].ends_with('%')) {
        throw InputError(fmt::format("--restrain: '{}' needs {}", entry,
                                     is_relative ? "a per cent sign" : "a plain number of degrees, mm or Å²"));
      }
      if (is_relative) sides[1].pop_back();
      restraints[named.part] = positive("restrain " + sides[0], sides[1]) / (is_relative ? 100 : 1);
    }
  }
  for (const std::string& list : options.fixed) {
    for (const std::string& word : split(list, ",; ")) restraints[part_named("fix", word, command).part] = 0;
  }
  return restraints;
}

}  // namespace

cli::Program Options::program() {
  cli::Program program{"ewald-refine", R"(
Usage: ewald-refine shots      [FRAMES...] --experiment X.expt --reference X.mtz -o refined.expt
       ewald-refine geometry   [FRAMES...] --experiment X.expt --reference X.mtz -o refined.expt
       ewald-refine amplitudes [FRAMES...] --experiment X.expt --reference X.mtz -o refined.mtz

Fits the diffraction model to the pixels of stills: each shot's crystal, or with those the detector's panels or the
structure factors. FRAMES are by default those that the experiments name. docs/refine.md has the details.
)"};
  program.splits_over_ranks = true;
  const auto text = [](auto& target, const char* name) { return cli::po::value(&target)->value_name(name); };
  auto add = program.options.add_options();
  add("experiment", text(experiment, "X.expt"), "the geometry and the crystals to start from");
  add("reference", text(reference, "X.mtz"), "structure factors, as MTZ or mmCIF");
  add("columns", text(columns, "A[,B]"), "its column, or an anomalous pair (default: the first F, or else I)");
  add("output,o", text(output, "FILE"), "the refined .expt or, for amplitudes, MTZ");
  add("csv", text(csv, "FILE"), "write each shot's parameters and verdict");
  add("html", text(html, "FILE"), "write a report with observed, modelled and residual shoeboxes");
  add("d-min", text(d_min, "Å"), "resolution limit (default: the reference's)");
  add("d-max", text(d_max, "Å"), "low-resolution limit");
  add("fix", text(fixed, "A,B"),
      "hold orientation, cell, domain, domain-shape, mosaic, mosaic-shape, bandwidth, divergence, b-factor; shift, "
      "distance, twist, tilt");
  add("restrain", text(restrained, "A=S"), "one of those to its start, as in cell=0.1% or orientation=0.02");
  add("cell", text(cell, "a,b,c,al,be,ga"), "fix or restrain the cell to this");
  add("domain-size", text(domain_size, "Å"), "to start from (default: each crystal's)");
  add("mosaic-spread", text(mosaic_spread, "DEG"), "to start from (default: each crystal's)");
  add("bandwidth", text(bandwidth, "B"), "relative r.m.s. width of the spectrum to start from (default 5e-4)");
  add("divergence", text(divergence, "H[,V]"),
      "the beam's, r.m.s. in mrad, to start from (default: left to the domains)");
  add("energies", text(energies, "N"),
      "this or any of the next four chooses the sampled model: its spectral lines (7)");
  add("spectrum", text(spectrum, "FILE"), "a measured spectrum in their place");
  add("mosaic-blocks", text(mosaic_blocks, "N"), "an even number (default 12)");
  add("oversample", text(oversample, "N"), "subpixels along an edge (default: from the peaks' width)");
  add("sensor-layers", text(sensor_layers, "N"), "(default 1)");
  add("box-size", text(box_size, "N"), "pixels along a shoebox's edge (default: from the peaks' width)");
  add("read-noise", text(read_noise, "PHOTONS"), "r.m.s. (default: from the background's scatter)");
  add("max-evaluations", text(max_evaluations, "N"), "of the likelihood, before a fit is given up (default 300)");
  add("free", text(free, "SHARE"), "shots: leave this share of the shoeboxes out of the fit, as a check");
  add("groups", text(groups, "HOW"), "geometry: 'panels' (default), 'detector', N panels in a row, or like 0-3;4-7");
  add("anomalous", cli::po::bool_switch(&anomalous), "amplitudes: refine Friedel mates apart");
  add("expt", text(expt, "FILE"), "amplitudes: also write the crystals");
  add("reflections", text(reflections, "FILE"), "amplitudes: also write the intensities as CSV");
  add("resume", cli::po::bool_switch(&resume), "go on from where the same command was interrupted");
  add("checkpoint-every", text(checkpoint_every, "SECONDS"), "(default 20)");
  add("no-auto-mask", cli::po::bool_switch(&no_auto_mask), "do not look for hot pixels, shadows and ice rings");
  add("stills", cli::po::bool_switch(&stills), "take the frames as stills, although the experiments have a scan");
  add_to(program.options);
  return program;
}

Command Options::command(const std::vector<std::string>& arguments) const {
  const Words names{"shots", "geometry", "amplitudes"};
  if (arguments.empty()) throw InputError("begin with shots, geometry or amplitudes");
  const auto command = static_cast<Command>(place_among(names, arguments[0], "the command"));
  const auto only_for = [&](Command owner, const char* option, bool is_given) {
    if (is_given && command != owner)
      throw InputError(fmt::format("--{} is only for ewald-refine {}", option, names[static_cast<int>(owner)]));
  };
  only_for(Command::shots, "free", !free.empty());
  only_for(Command::geometry, "groups", !groups.empty());
  only_for(Command::amplitudes, "anomalous", anomalous);
  only_for(Command::amplitudes, "expt", !expt.empty());
  only_for(Command::amplitudes, "reflections", !reflections.empty());
  if (experiment.empty()) throw InputError("give the crystals to start from with --experiment");
  if (reference.empty()) throw InputError("give the structure factors with --reference");
  const std::string wrong_ending = command == Command::amplitudes ? ".expt" : ".mtz";
  if (folded(output).ends_with(wrong_ending)) {
    throw InputError(fmt::format("-o is '{}', but {} writes {} there", output, arguments[0],
                                 command == Command::amplitudes ? "an MTZ file" : "an .expt file"));
  }
  return command;
}

Settings Options::settings(Command command) const {
  Settings settings{.restraints = restraints_of(*this, command), .masks = masks()};
  const auto count = [](const char* option, const std::string& text, auto& target) {
    if (!text.empty()) target = whole(option, text);
  };
  count("box-size", box_size, settings.box_size);
  count("oversample", oversample, settings.oversample);
  count("sensor-layers", sensor_layers, settings.sensor_layers);
  count("mosaic-blocks", mosaic_blocks, settings.mosaic_blocks);
  count("energies", energies, settings.energies);
  count("max-evaluations", max_evaluations, settings.most_evaluations);
  if (!domain_size.empty()) settings.domain_size = positive("domain-size", domain_size);
  if (!mosaic_spread.empty()) settings.mosaic_spread_deg = positive("mosaic-spread", mosaic_spread);
  if (!bandwidth.empty()) settings.bandwidth = positive("bandwidth", bandwidth);
  if (!divergence.empty()) settings.divergence_mrad = divergence_of(divergence);
  if (!read_noise.empty()) settings.read_noise = positive("read-noise", read_noise);
  if (!cell.empty()) settings.cell = cli::parse_cell(cell);
  if (!free.empty()) settings.free_share = number("free", free);
  if (!spectrum.empty() && !(bandwidth + energies).empty())
    throw InputError("--spectrum takes the place of --bandwidth and --energies");
  settings.assesses = command == Command::shots && !(free + csv + html).empty();
  settings.example_shots = html.empty() ? 0 : example_shots_in_report;
  settings.validate();
  return settings;
}

ReferenceFile Options::reference_file() const {
  ReferenceFile given{.file = reference, .columns = split(columns, ", "), .anomalous = anomalous};
  if (!d_min.empty()) given.d_min = positive("d-min", d_min);
  if (!d_max.empty()) given.d_max = positive("d-max", d_max);
  if (given.d_max > 0 && given.d_max <= given.d_min) throw InputError("--d-max must be above --d-min");
  return given;
}

std::vector<std::vector<int>> Options::panel_groups(int panels) const {
  const std::string how = folded(groups);
  std::vector<std::vector<int>> lists;
  if (how.find_first_of("0123456789") == std::string::npos ||
      how.find_first_not_of("0123456789") == std::string::npos) {
    int size = 1;
    if (parse_real(how)) {
      size = whole("groups", how);
    } else if (!how.empty() && place_among({"panels", "detector"}, groups, "--groups:") == 1) {
      size = panels;
    }
    if (size == 0 || panels % size != 0)
      throw InputError(fmt::format("--groups: {} panels make no groups of {}", panels, size));
    lists.resize(panels / size);
    for (int panel = 0; panel < panels; ++panel) lists[panel / size].push_back(panel);
    return lists;
  }
  for (const std::string& group : split(groups, ";/")) {
    std::vector<int>& list = lists.emplace_back();
    for (const std::string& range : split(group, ",")) {
      const std::size_t dash = range.find('-');
      const int first = whole("groups", range.substr(0, dash));
      const int last = dash == std::string::npos ? first : whole("groups", range.substr(dash + 1));
      if (last < first || last >= panels)
        throw InputError(fmt::format("--groups: '{}' is not among the panels, which are 0 to {}", range, panels - 1));
      for (int panel = first; panel <= last; ++panel) list.push_back(panel);
    }
  }
  return lists;
}

double Options::checkpoint_seconds() const {
  return checkpoint_every.empty() ? 20 : number("checkpoint-every", checkpoint_every);
}

std::uint64_t Options::fingerprint(Command command, const std::vector<std::filesystem::path>& files) const {
  std::string text = fmt::format("{} {} {}|{}|{}", static_cast<int>(command), anomalous, settings(command).assesses,
                                 fmt::join(fixed, ";"), fmt::join(restrained, ";"));
  for (const std::string& value :
       {columns, d_min, d_max, box_size, oversample, sensor_layers, mosaic_blocks, energies, read_noise, domain_size,
        mosaic_spread, bandwidth, cell, max_evaluations, free, groups})
    text += '|' + value;
  if (!divergence.empty()) text += "|divergence " + divergence;
  return fingerprint_with(text + (no_auto_mask ? "|no-auto-mask" : ""), files);
}

}  // namespace ewald::refine
