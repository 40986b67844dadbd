#include "runtime/workflow/refinement/inputs.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/io/cases/side_files.hpp"
#include "runtime/io/cases/working_cell.hpp"
#include "runtime/io/reflections/structure_factor_file.hpp"
#include "runtime/model/median.hpp"
#include "runtime/workflow/frame_survey.hpp"

namespace ewald::refine {
namespace {

/// Nothing else tells a turn of all panels about the beam from the same turn of all crystals.
constexpr double orientation_sigma_of_geometry = 0.05;

io::FrameList::Options as_stills(io::FrameList::Options options) {
  options.are_stills = true;
  return options;
}

}  // namespace

Restraints default_restraints(Command command) {
  Restraints restraints;
  if (command == Command::geometry) restraints[Part::orientation] = orientation_sigma_of_geometry;
  return restraints;
}

ShotList::ShotList(const std::vector<std::string>& frame_names, const io::FrameList::Options& options)
    : file_(options.experiment), frames_(std::make_unique<io::FrameList>(frame_names, as_stills(options))) {
  for (std::size_t frame = 0; frame < frames_->size(); ++frame) {
    std::size_t place = 0;
    for (const model::Experiment* experiment : frames_->experiments(frame)) {
      if (experiment->is_sweep() && !options.are_stills)
        throw InputError(file_ + ": it describes a rotation sweep, but ewald-refine is for stills; see --stills");
      if (experiment->crystal) shots_.push_back({frame, place++, experiment, &*experiment->crystal});
    }
  }
  validate();
}

ShotList::ShotList(workflow::FrameSeries stills, std::vector<model::Experiment> experiments,
                   std::span<const std::size_t> frames)
    : file_("the experiment list"), stills_(std::move(stills)), experiments_(std::move(experiments)) {
  if (frames.size() != experiments_.size()) throw InputError(file_ + ": each experiment needs its frame");
  std::vector<std::vector<model::Experiment>> on_frame(stills_.source.count.value_or(0));
  for (std::size_t i = 0; i < frames.size(); ++i) {
    const model::Experiment& own = experiments_[i];
    if (own.is_sweep() || !own.crystal || frames[i] >= on_frame.size())
      throw InputError(fmt::format("{}: experiment {} is no crystal on one of these stills", file_, i));
    shots_.push_back({frames[i], on_frame[frames[i]].size(), &own, &*own.crystal});
    on_frame[frames[i]].push_back(own);
  }
  stills_.source.read = [read = stills_.source.read,
                         listed = std::make_shared<const decltype(on_frame)>(std::move(on_frame))](std::size_t index) {
    bragg::Frame frame = read(index);
    frame.crystals.clear();
    for (const model::Experiment& own : (*listed)[index]) {
      frame.beam = own.beam;
      frame.detector = own.detector;
      frame.crystals.push_back(own.crystal.value_or(model::Crystal{}));
    }
    return frame;
  };
  validate();
}

io::FrameName ShotList::frame_name(std::size_t shot) const {
  const std::size_t frame = shots_[shot].frame;
  if (frames_) return frames_->name(frame);
  return stills_.name ? stills_.name(frame) : io::FrameName{static_cast<std::int64_t>(frame) + 1, {}};
}

void ShotList::validate() const {
  if (shots_.empty()) throw InputError(file_ + ": it has no crystal on any of these frames");
  for (std::size_t shot = 0; shot < size(); ++shot) {
    if (!(crystal(shot).space_group == crystal(0).space_group)) {
      throw InputError(fmt::format("{}: the space group of {} is {}, but the first is {}", file_, describe(shot),
                                   crystal(shot).space_group.name(), crystal(0).space_group.name()));
    }
    if (shot > 0 && experiment(shot).detector == experiment(shot - 1).detector) continue;
    try {
      diffraction::detector_of(*experiment(shot).detector);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", file_, error.what()));
    }
  }
}

std::string ShotList::describe(std::size_t shot) const {
  const Entry& entry = shots_[shot];
  const std::string frame = frames_ ? frames_->describe(entry.frame) : fmt::format("frame {}", frame_name(shot).number);
  return frame + (entry.place > 0 ? fmt::format(", crystal {}", entry.place + 1) : "");
}

model::Verdict ShotList::mask_defects(const workflow::Context& context, const bragg::Masks& given) {
  workflow::FrameSeries series = stills_;
  if (frames_) {
    series.source = {[this, &engine = context.engine](std::size_t index) { return frames_->read(engine, index); },
                     frames_->size()};
  }
  const workflow::SeriesSurvey survey = workflow::mask_surveyed_defects(context, given, series);
  masked_ = series.source;
  return survey.findings;
}

ShotFrame ShotList::read(Engine& engine, std::size_t shot) const {
  const std::size_t index = shots_[shot].frame;
  const bragg::FrameSource& source = masked_.read ? masked_ : stills_.source;
  bragg::Frame frame = source.read ? source.read(index) : frames_->read(engine, index);
  if (frame.pixels.empty()) frame.image.check();
  return {std::move(frame), shots_[shot].place, experiment(shot).spot_model};
}

const model::Detector& ShotList::common_detector() const {
  const model::Detector& first = *experiment(0).detector;
  for (std::size_t shot = 0; shot < size(); ++shot) {
    if (experiment(shot).detector.get() != &first && *experiment(shot).detector != first) {
      throw InputError(fmt::format("{}: {} has another detector than the first shot, but geometry refines one for all",
                                   file_, describe(shot)));
    }
  }
  return first;
}

model::UnitCell median_cell(std::span<const model::Crystal> crystals) {
  std::vector<model::UnitCell> cells(crystals.size());
  std::ranges::transform(crystals, cells.begin(), &model::Crystal::cell);
  return crystals[0].space_group.symmetrized(model::median_cell(cells));
}

Reference read_reference(const ReferenceFile& given, Command command, const ShotList& shots) {
  std::vector<model::Crystal> crystals;
  for (std::size_t shot = 0; shot < shots.size(); ++shot) crystals.push_back(shots.crystal(shot));
  Reference::Options wanted{median_cell(crystals), crystals[0].space_group, given.d_min, given.d_max};

  io::StructureFactorList list = io::read_structure_factors(given.file, {given.columns});
  wanted.fills_gaps = command == Command::amplitudes;
  wanted.keeps_mates_apart = wanted.fills_gaps ? given.anomalous : !list.friedel;
  for (double& value : list.values) value *= list.are_intensities ? 1 : value;
  try {
    const model::UnitCell& cell = wanted.cell;
    const std::array<double, 6> own{cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma};
    if (list.unit_cell[0] > 0 && !simulate::are_isomorphous(list.unit_cell, own)) {
      throw InputError(fmt::format("its cell is {:.4g}, but that of the crystals is {:.4g}",
                                   fmt::join(list.unit_cell, " "), fmt::join(own, " ")));
    }
    cell.validate();
    return {{list.indices, list.operations, list.friedel}, list.values, wanted};
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", given.file.string(), error.what()));
  }
}

std::vector<diffraction::Source> read_spectrum(const std::filesystem::path& file) {
  const auto spectrum = simulate::SideFiles({}).spectrum(file);
  const std::vector<diffraction::Source>& lines = spectrum->value;
  for (std::size_t row = 0; row < lines.size(); ++row) {
    const double ratio = lines[row].wavelength / lines[0].wavelength;
    const auto fail = [&](const char* cause) {
      spectrum->origin.fail({diffraction::RowError::List::sources, row, cause});
    };
    if (!(lines[row].wavelength > 0 && ratio > 0.8 && ratio < 1.25)) fail("the line is over 20 % from the first");
    if (!(lines[row].weight >= 0 && lines[row].weight < 1e30)) fail("the weight must not be negative");
    if (lines[row].direction) fail("ewald-refine takes no directions");
  }
  if (std::ranges::none_of(lines, [](const diffraction::Source& line) { return line.weight > 0; }))
    throw InputError(file.string() + ": no line has a weight");
  return lines;
}

}  // namespace ewald::refine
