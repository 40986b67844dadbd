#include "drivers/integrate/options.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "drivers/cli/crystal_options.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::integrate {
namespace {

namespace po = cli::po;
using cli::positive;

bragg::Mode mode_named(const std::string& name) {
  const std::vector<std::string> names{"gaussian", "empirical", "boxsum"};
  const auto found = std::find(names.begin(), names.end(), folded(name));
  if (found == names.end()) {
    throw InputError(
        fmt::format("--mode is '{}', but must be gaussian, empirical or boxsum{}", name, suggestion(name, names)));
  }
  return static_cast<bragg::Mode>(found - names.begin());
}

}  // namespace

cli::Program Options::program() {
  cli::Program program{"ewald-integrate", R"(
Usage: ewald-integrate FRAMES... [--experiment X.expt] [--cell a,b,c,alpha,beta,gamma --space-group NAME] -o OUT.h5

Finds spots on stills or on rotation sweeps, indexes them with a known cell, and integrates the reflections.
FRAMES are CBF or SMV images (plain, gzip or bzip2), folders of them, or NXmx and Eiger master files.
)"};
  const auto text = [](auto& target, const char* name) { return po::value(&target)->value_name(name); };
  auto add = program.options.add_options();
  add("experiment", text(experiment, "X.expt"), "DIALS geometry and crystals to take as they are, or X.geom");
  add("cell", text(cell, "a,b,c,al,be,ga"), "index the frames that have no crystal with this cell");
  add("space-group", text(space_group, "NAME"), "of that cell");
  add("max-crystals", text(max_crystals, "N"), "to look for on one frame (default 3)");
  add("refine-detector", po::bool_switch(&refine_detector), "first refine the detector (default without --experiment)");
  add("no-refine-detector", po::bool_switch(&no_refine_detector), "trust the header's geometry");
  add("d-min", text(d_min, "Å"), "resolution limit (default: the detector's corners)");
  add("mode", text(mode, "NAME"), "gaussian (default), empirical or boxsum");
  add("radii", text(radii, "r1,r2,r3"), "of the disc, guard and annulus (default: from the spots)");
  add("overlap", po::bool_switch(&overlap), "fit each pixel to the nearest reflection only");
  add("radial-background", po::bool_switch(&radial_background), "correct for powder and solvent rings");
  add("spot-probability", text(spot_probability, "P"), "that a background pixel counts as strong (default 1e-4)");
  add_to(program.options);
  add("no-auto-mask", po::bool_switch(&no_auto_mask), "do not look for hot pixels, shadows and ice rings");
  add("axis", text(axis, "x,y,z"), "of a sweep's rotation, in DIALS's frame");
  add("mosaicity", text(mosaicity, "DEG"), "of a sweep's crystal (default: estimated)");
  add("flux", po::bool_switch(&flux), "take the background of each frame of a sweep as its flux");
  add("predict-only", po::bool_switch(&predict_only),
      "list the reflections of the experiment's sweeps, without frames");
  add("stills", po::bool_switch(&stills), "take the frames as stills, whatever their headers say");
  add("resume", po::bool_switch(&resume), "go on from where the same command was interrupted");
  add("output,o", text(observations, "OUT.h5"), "write the observations for ewald-merge");
  add("csv", text(csv, "FILE"), "write the reflections as CSV");
  add("partials", text(partials, "FILE"), "write each frame's part of a sweep's reflections as CSV");
  add("spots", text(spots, "FILE"), "write the spots as CSV");
  add("html", text(html, "FILE"), "write a report as one HTML page");
  add("expt", text(expt, "FILE"), "write the crystals and the geometry for DIALS");
  add("refl", text(refl, "FILE"), "write the reflections for DIALS");
  add("stream-file", text(stream_file, "FILE"), "write the peaks and reflections of stills as a stream for CrystFEL");
  return program;
}

bragg::Settings Options::settings() const {
  bragg::Settings settings{
      .mode = mode_named(mode), .overlap = overlap, .radial_background = radial_background, .masks = masks()};
  if (!radii.empty()) {
    const std::vector<double> v = cli::parse_numbers("radii", radii, "r1,r2,r3");
    settings.radii = {static_cast<float>(v[0]), static_cast<float>(v[1]), static_cast<float>(v[2])};
  }
  if (!d_min.empty()) settings.d_min = positive("d-min", d_min);
  if (!spot_probability.empty()) settings.spot_probability = positive("spot-probability", spot_probability);
  if (cell.empty() != space_group.empty()) throw InputError("--cell and --space-group go together");
  if (!cell.empty()) {
    const model::UnitCell known = cli::parse_cell(cell);
    settings.known_cell = {known, model::SpaceGroup::from_name(trimmed(space_group), known), max_crystals};
  }
  settings.validate();
  return settings;
}

std::uint64_t Options::fingerprint(const std::vector<std::filesystem::path>& files, bool is_of_first_release) const {
  std::string text =
      fmt::format("{} {} {}", sizeof(bragg::Spot), sizeof(bragg::Reflection), sizeof(bragg::Measurement));
  for (const std::string& value : {cell, space_group, mode, radii, d_min, spot_probability, axis, mosaicity})
    text += '|' + value;
  text += fmt::format("|{} {} {} {} {}", max_crystals, overlap, radial_background, refine_detector, no_refine_detector);
  if (!is_of_first_release) text += no_auto_mask ? "|no-auto-mask" : "|auto-mask";
  return fingerprint_with(text, files);
}

workflow::IntegrationSettings Options::job(bool has_sweeps) const {
  workflow::IntegrationSettings job{.processing = settings(), .normalizes_flux = flux, .masks_defects = !no_auto_mask};
  if (refine_detector && no_refine_detector)
    throw InputError("give only one of --refine-detector and --no-refine-detector");
  if (refine_detector && cell.empty()) throw InputError("--refine-detector needs --cell and --space-group");
  job.refines_detector = refine_detector || (!no_refine_detector && (has_sweeps || experiment.empty()));
  if (!has_sweeps && (flux || !(axis + mosaicity + partials).empty()))
    throw InputError("--axis, --mosaicity, --flux and --partials are for rotation sweeps, and these frames are stills");
  if (!axis.empty()) {
    const std::vector<double> v = cli::parse_numbers("axis", axis, "x,y,z");
    if (!(length({v[0], v[1], v[2]}) > 0)) throw InputError("--axis must not be zero");
    job.axis = unit({v[0], v[1], v[2]});
  }
  if (!mosaicity.empty()) job.mosaicity = positive("mosaicity", mosaicity);
  return job;
}

}  // namespace ewald::integrate
