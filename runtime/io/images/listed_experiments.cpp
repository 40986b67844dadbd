#include "runtime/io/images/listed_experiments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "runtime/io/dials/expt.hpp"
#include "runtime/io/digests.hpp"

namespace ewald::io {
namespace {

namespace fs = std::filesystem;

/// Equal for copies. Empty if the file cannot be read.
std::string identity_of(const FrameFile& file) {
  const std::vector<std::int32_t> pixels = file.pixels(0);
  return pixels.empty() ? "" : std::to_string(hash_of(std::as_bytes(std::span(pixels))));
}

std::string identity_of(const fs::path& path) {
  try {
    return identity_of(FrameFile(path, {}));
  } catch (const InputError&) {
    return {};
  }
}

std::string last_part(const std::string& name) { return name.substr(name.rfind('/') + 1); }

}  // namespace

ListedExperiments::ListedExperiments(fs::path list) : list_(std::move(list)), experiments_(read_expt(list_)) {
  for (const model::Experiment& experiment : experiments_) {
    if (!experiment.unreadable_correction.empty()) {
      throw InputError(
          fmt::format("{}: imageset.{} names a Python pickle, which is not supported; set it to null, and use "
                      "the --mask and --gain options",
                      list_.string(), experiment.unreadable_correction));
    }
    for (const model::ImageName& image : experiment.images) {
      ListedFile& file = listed_[base_name(image.file)][key_of(image.file)];
      file.path = image.file;
      file.by_index[image.index.value_or(0)].push_back(&experiment);
    }
  }
}

fs::path ListedExperiments::key_of(const fs::path& file) {
  fs::path& folder = real_folders_[file.parent_path()];
  std::error_code ignored;
  if (folder.empty()) folder = fs::weakly_canonical(fs::absolute(file, ignored).parent_path(), ignored);
  return (folder.empty() ? file.parent_path() : folder) / base_name(file);
}

std::vector<fs::path> ListedExperiments::image_files() const {
  std::set<fs::path> seen;
  std::vector<fs::path> files;
  for (const model::Experiment& experiment : experiments_) {
    for (const model::ImageName& image : experiment.images) {
      if (seen.insert(image.file).second) files.push_back(image.file);
    }
  }
  return files;
}

bool ListedExperiments::is_copy(const FrameFile& file, std::optional<std::string>& identity, ListedFile& listed) {
  const auto [known, is_new] = copies_.emplace(std::pair(file.series, listed.path.parent_path()), false);
  if (!is_new) return known->second;
  if (!listed.identity) listed.identity = identity_of(listed.path);
  if (!identity) identity = identity_of(file);
  const std::string& own = *identity;
  if (!own.empty() && !listed.identity->empty()) return known->second = own == *listed.identity;
  copies_.erase(known);  // The next frame may tell.
  return own.empty();
}

const ListedExperiments::ListedFile* ListedExperiments::find(const FrameFile& file, bool has_namesakes,
                                                             bool& is_presumed) {
  const auto named = listed_.find(base_name(file.path));
  if (named == listed_.end()) return nullptr;
  const fs::path key = key_of(file.path);
  if (const auto same = named->second.find(key); same != named->second.end()) return &same->second;

  std::vector<const ListedFile*> absent;
  std::optional<std::string> identity;
  for (auto& [other_key, listed] : named->second) {
    std::error_code ignored;
    if (fs::exists(listed.path, ignored)) {
      if (is_copy(file, identity, listed)) return &listed;
    } else if ((named->second.size() == 1 && !has_namesakes) ||
               other_key.parent_path().filename() == key.parent_path().filename()) {
      absent.push_back(&listed);
    }
  }
  if (absent.size() > 1)
    throw InputError(fmt::format("{} lists files named {} in several other folders", list_.string(), named->first));
  is_presumed = !absent.empty();
  return is_presumed ? absent[0] : nullptr;
}

std::optional<CrystalEvidence> ListedExperiments::evidence_of(std::span<const FrameFile> files,
                                                              const std::vector<std::size_t>& matched,
                                                              const GeometryOverrides& overrides,
                                                              std::size_t max_frames, bool stops_if_sure) const {
  std::vector<std::pair<std::size_t, std::size_t>> with_crystals;
  for (const std::size_t file : matched) {
    for (const auto& [index, experiments] : matches_[file]->by_index) {
      if (experiments[0]->crystal) with_crystals.emplace_back(file, index);
    }
  }
  if (with_crystals.empty()) return std::nullopt;
  const std::size_t tries = std::min(with_crystals.size(), max_frames);
  CrystalEvidence evidence;
  // Far apart, since a sweep's neighbours share their spots.
  for (std::size_t i = 0; i < tries && !(stops_if_sure && evidence.confirms()); ++i) {
    const auto [file, index] = with_crystals[i * with_crystals.size() / tries];
    const model::Experiment& listed = *matches_[file]->by_index.at(index)[0];
    model::Experiment own{listed.beam, nullptr, listed.sweep, listed.crystal};
    model::Detector detector = *listed.detector;
    overrides.apply(own.beam);
    overrides.apply(detector, own.beam);
    own.detector = std::make_shared<const model::Detector>(std::move(detector));
    const std::int64_t number = std::clamp<std::int64_t>(files[file].number_of(index), 0, INT32_MAX);
    evidence.add(own, files[file].pixels(index), static_cast<int>(number));
  }
  return evidence;
}

void ListedExperiments::test_presumed(std::span<const FrameFile> files, const std::vector<std::size_t>& presumed,
                                      const GeometryOverrides& overrides, std::vector<std::string>& notes) {
  constexpr std::size_t max_frames_tried = 32;
  const std::optional<CrystalEvidence> evidence = evidence_of(files, presumed, overrides, max_frames_tried, true);
  const bool is_taken = !evidence || evidence->confirms();
  if (!is_taken || !std::exchange(has_noted_move_, true)) {
    notes.push_back(fmt::format(
        "{} names {}, which is not there; {} {}", list_.string(), matches_[presumed[0]]->path.string(),
        files[presumed[0]].path.string(),
        is_taken              ? "is taken for it"
        : evidence->refutes() ? "is of another run, since the crystals do not index its spots"
                              : "has too few spots to show that it is the same; if it is, put its name in the list"));
  }
  if (is_taken) return;
  for (const std::size_t i : presumed) matches_[i] = nullptr;
}

/// A listed crystal is not refined, so it fits only the geometry that it was indexed in.
void ListedExperiments::test_overrides(std::span<const FrameFile> files, const GeometryOverrides& overrides) const {
  constexpr std::size_t frames_tried = 4;
  constexpr double min_share_kept = 0.8;
  if (!overrides.beam_centre && !overrides.distance && !overrides.wavelength) return;
  std::vector<std::size_t> matched;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (matches_[i] != nullptr) matched.push_back(i);
  }
  const std::optional<CrystalEvidence> before = evidence_of(files, matched, {}, frames_tried, false),
                                       after = evidence_of(files, matched, overrides, frames_tried, false);
  if (before && after && before->confirms() && after->indexed() < min_share_kept * before->indexed()) {
    throw InputError(fmt::format(
        "{}: its crystals index {} spots in its own geometry, but {} in the given one; leave out --beam-centre, "
        "--distance and --wavelength",
        list_.string(), before->indexed(), after->indexed()));
  }
}

/// DIALS names its panels after a master's modules, and does not record where their pixels lie.
void ListedExperiments::place_modules(const std::vector<model::Panel>& layout) {
  std::map<std::shared_ptr<const model::Detector>, std::shared_ptr<const model::Detector>> placed;
  for (model::Experiment& experiment : experiments_) {
    std::shared_ptr<const model::Detector>& own = placed[experiment.detector];
    if (!own) {
      model::Detector detector = *experiment.detector;
      const bool fits = std::ranges::all_of(detector.panels, [&](model::Panel& panel) {
        const auto module = std::ranges::find(layout, last_part(panel.name), &model::Panel::name);
        if (module != layout.end()) std::tie(panel.image_x, panel.image_y) = std::tie(module->image_x, module->image_y);
        return module != layout.end();
      });
      own = fits ? std::make_shared<const model::Detector>(std::move(detector)) : experiment.detector;
    }
    experiment.detector = own;
  }
}

void ListedExperiments::choose_examples(std::span<const FrameFile> files, const GeometryOverrides& overrides) {
  std::set<std::size_t> with_unlisted_frames;
  for (std::size_t i = 0; i < files.size(); ++i) {
    if (matches_[i] == nullptr || matches_[i]->by_index.size() < files[i].frames())
      with_unlisted_frames.insert(series_[i]);
  }
  examples_.resize(std::ranges::max(series_) + 1);
  for (std::size_t i = 0; i < files.size(); ++i) {
    Example& example = examples_[series_[i]];
    if (matches_[i] == nullptr || example.experiment != nullptr) continue;
    const auto& [index, experiments] = *matches_[i]->by_index.begin();
    example.experiment = experiments[0];
    if (with_unlisted_frames.contains(series_[i])) example.header = files[i].header_geometry(index, overrides);
  }
  first_example_.experiment = &first();
  if (first().images.empty() || std::ranges::count(examples_, nullptr, &Example::experiment) == 0) return;
  try {
    const model::ImageName& image = first().images[0];
    first_example_.header = FrameFile(image.file, overrides).header_geometry(image.index.value_or(0), overrides);
  } catch (const InputError&) {
    return;  // A list that serves only for its geometry needs no frames.
  }
}

void ListedExperiments::match(std::span<const FrameFile> files, const GeometryOverrides& overrides,
                              std::vector<std::string>& notes) {
  std::map<fs::path, int> uses;
  for (const FrameFile& file : files) ++uses[base_name(file.path)];
  std::map<std::size_t, std::vector<std::size_t>> presumed;  // By series.
  for (const FrameFile& file : files) {
    bool is_presumed = false;
    matches_.push_back(find(file, uses[base_name(file.path)] > 1, is_presumed));
    if (is_presumed) presumed[file.series].push_back(series_.size());
    series_.push_back(file.series);
  }
  const auto with_modules = std::ranges::find_if(
      files, [](const FrameFile& file) { return file.master && !file.master->module_layout.empty(); });
  if (with_modules != files.end()) place_modules(with_modules->master->module_layout);
  for (const auto& [series, own] : presumed) test_presumed(files, own, overrides, notes);
  test_overrides(files, overrides);
  choose_examples(files, overrides);
}

std::vector<const model::Experiment*> ListedExperiments::of(std::size_t file, std::size_t index) const {
  const ListedFile* const listed = matches_[file];
  if (listed == nullptr || !listed->by_index.contains(index)) return {};
  return listed->by_index.at(index);
}

bool ListedExperiments::cuts(std::size_t file, std::size_t index) const {
  const model::Experiment* const example = examples_[series_[file]].experiment;
  return example != nullptr && example->is_sweep() && of(file, index).empty();
}

void ListedExperiments::describe(bragg::Frame& frame, std::size_t file, std::size_t index,
                                 const std::function<HeaderGeometry()>& read_header) const {
  const std::vector<const model::Experiment*> own = of(file, index);
  const Example& example = examples_[series_[file]].experiment != nullptr ? examples_[series_[file]] : first_example_;
  const model::Experiment& models = own.empty() ? *example.experiment : *own[0];
  frame.beam = models.beam;
  frame.detector = models.detector;
  for (const model::Experiment* experiment : own) {
    if (experiment->crystal) frame.crystals.push_back(*experiment->crystal);
  }
  if (!own.empty() || !example.header) return;

  const HeaderGeometry header = read_header();
  frame.beam.wavelength *= header.beam.wavelength / example.header->beam.wavelength;
  constexpr double max_shift = 0.003;  // Of the distance. More than that moves spots by pixels.
  const model::Panel &panel = header.detector.panels[0], &other = example.header->detector.panels[0];
  const double shift = length(panel.origin - other.origin);
  if (shift > max_shift * other.distance()) {
    throw InputError(
        fmt::format("{} does not list it, and its header has the detector {:.3g} mm from where the listed "
                    "frames have it; process it apart",
                    list_.string(), shift));
  }
}

}  // namespace ewald::io
