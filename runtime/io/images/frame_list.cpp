#include "runtime/io/images/frame_list.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "runtime/bragg/bragg.hpp"
#include "runtime/io/crystfel/geom_file.hpp"
#include "runtime/io/images/header_conventions.hpp"
#include "runtime/io/images/image_file.hpp"
#include "runtime/io/images/pixel_flags.hpp"
#include "runtime/io/images/repeated_frames.hpp"

namespace ewald::io {

namespace fs = std::filesystem;

namespace {

/// With a .geom file, a header need not place the detector. It still tells the sensor and perhaps the wavelength.
GeometryOverrides for_headers(const GeomFile* geom, const GeometryOverrides& given) {
  if (geom == nullptr) return given;
  constexpr double any_distance = 100;
  return {.beam_centre = {{0, 0}},
          .distance = any_distance,
          .wavelength = given.wavelength ? given.wavelength : geom->wavelength(),
          .arm = GeometryOverrides::Arm::is_not_there};
}

model::Experiment models_from(const GeomFile& geom, std::optional<double> given_wavelength,
                              const std::function<HeaderGeometry()>& read_header) {
  std::optional<HeaderGeometry> header;
  try {
    header = read_header();
  } catch (const InputError&) {
    return geom.experiment(given_wavelength ? std::optional(model::Beam{.wavelength = *given_wavelength})
                                            : std::nullopt);
  }
  return geom.experiment(header->beam, header->detector.panels.data());
}

}  // namespace

FrameList::FrameList(const std::vector<std::string>& names, Options options) : options_(std::move(options)) {
  if (options_.oscillation && options_.oscillation->width == 0) options_.are_stills = true;
  std::vector<fs::path> paths(names.begin(), names.end());
  if (is_geom_file(options_.experiment)) geom_ = std::make_shared<const GeomFile>(options_.experiment);
  if (!options_.experiment.empty() && !geom_) listed_.emplace(options_.experiment);
  if (listed_ && names.empty()) paths = listed_->image_files();
  if (paths.empty()) throw InputError("give the frames to process");
  files_ = open_frame_files(paths, for_headers(geom_.get(), options_.geometry), notes_);
  if (!listed_ && !geom_ && settle_conventions(files_, options_.geometry, notes_)) {
    for (FrameFile& file : files_) {
      if (file.master && !file.master->geometry) file.master = FrameFile(file.path, options_.geometry).master;
    }
  }
  if (listed_) listed_->match(files_, options_.geometry, notes_);

  std::set<std::string> mends;
  for (const FrameFile& file : files_) {
    if (listed_ || geom_ || !file.master) continue;
    if (!file.master->geometry) throw InputError(file.master->geometry_error);
    for (const std::string& note : file.master->geometry->notes()) {
      if (mends.insert(note).second) notes_.push_back(fmt::format("{}: {}", file.path.string(), note));
    }
  }
  select_frames();
  number_frames();
}

std::size_t FrameList::pixels() const {
  const Entry& first = entries_.at(0);
  const std::optional<HeaderGeometry> header = files_[first.file].header_geometry(first.index, options_.geometry);
  return header ? bragg::shape_of(header->detector).pixels() : bragg::max_pixels;
}

bool FrameList::is_excluded(std::int64_t number) const {
  return !options_.image_range.holds(number) ||
         std::ranges::any_of(options_.excluded_images, [&](const NumberRange& range) { return range.holds(number); });
}

std::size_t FrameList::count_selected(const fs::path& master, std::size_t frames) const {
  const auto file = static_cast<std::size_t>(std::ranges::find(files_, master, &FrameFile::path) - files_.begin());
  std::size_t count = 0;
  for (std::size_t index = 0; index < frames; ++index) {
    const bool is_cut = listed_ && file < files_.size() && listed_->cuts(file, index);
    count += is_cut || is_excluded(static_cast<std::int64_t>(index) + 1) ? 0 : 1;
  }
  return count;
}

void FrameList::select_frames() {
  std::size_t cut = 0;
  for (std::uint32_t file = 0; file < files_.size(); ++file) {
    const FrameFile& own = files_[file];
    first_numbers_.resize(std::max(first_numbers_.size(), own.series + 1), INT64_MAX);
    first_numbers_[own.series] = std::min(first_numbers_[own.series], own.number_of(0));
    for (std::uint32_t index = 0; index < own.frames(); ++index) {
      if (is_excluded(own.number_of(index))) continue;
      if (listed_ && listed_->cuts(file, index)) {
        ++cut;
        continue;
      }
      entries_.push_back({file, index, own.number_of(index)});
    }
  }
  if (entries_.empty()) throw InputError("the range of images and the exclusions leave no frame");
  leave_out_repeats();
  std::size_t unlisted = 0;
  for (std::size_t index = 0; listed_ && index < size(); ++index) unlisted += experiments(index).empty() ? 1 : 0;
  const std::string list = options_.experiment.string();
  if (cut > 0)
    notes_.push_back(fmt::format("{} frames lie outside the image range of {}, and are left out", cut, list));
  if (unlisted == size()) {
    notes_.push_back(list + " names none of these frames, so only its geometry is used");
  } else if (unlisted > 0) {
    notes_.push_back(fmt::format("{} frames are not in {}, and take the geometry of frames that are", unlisted, list));
  }
}

void FrameList::leave_out_repeats() {
  std::vector<GivenFrame> given;
  given.reserve(size());
  for (std::size_t i = 0; i < size(); ++i)
    given.push_back({&files_[entries_[i].file], entries_[i].index, !experiments(i).empty()});
  const std::vector<bool> repeats = find_repeats(given);
  const std::size_t first = std::ranges::find(repeats, true) - repeats.begin();
  if (first == size()) return;
  notes_.push_back(fmt::format("{} frames are given twice, and count once; the first is {}",
                               std::ranges::count(repeats, true), describe(first)));
  const std::vector<Entry> all = std::exchange(entries_, {});
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!repeats[i]) entries_.push_back(all[i]);
  }
}

void FrameList::number_frames() {
  std::vector<Entry> sorted = entries_;
  std::ranges::stable_sort(sorted, {}, &Entry::number);
  if (sorted[0].number >= 0 && std::ranges::adjacent_find(sorted, {}, &Entry::number) == sorted.end()) {
    entries_ = std::move(sorted);
    return;
  }
  for (std::size_t i = 0; i < entries_.size(); ++i) entries_[i].number = static_cast<std::int64_t>(i + 1);
  is_renumbered_ = entries_.size() > 1;
}

std::vector<fs::path> FrameList::files() const {
  std::vector<fs::path> paths;
  for (const FrameFile& file : files_) {
    paths.push_back(file.path);
    if (!file.master) continue;
    std::set<fs::path> all = file.master->frames.files();
    all.insert(file.path);  // A journal's fingerprint has the master here too.
    paths.insert(paths.end(), all.begin(), all.end());
  }
  if (!options_.mask.empty()) paths.push_back(file_of_mask(options_.mask));
  return paths;
}

FrameName FrameList::name(std::size_t index) const {
  const Entry& entry = entries_[index];
  const FrameFile& file = files_[entry.file];
  return {entry.number, {file.path, file.master ? std::optional<std::size_t>(entry.index) : std::nullopt}};
}

std::string FrameList::describe(std::size_t index) const {
  const model::ImageName image = name(index).image;
  return image.file.string() + (image.index ? fmt::format(", frame {}", *image.index + 1) : "");
}

std::vector<const model::Experiment*> FrameList::experiments(std::size_t index) const {
  if (!listed_) return {};
  return listed_->of(entries_[index].file, entries_[index].index);
}

bragg::Frame FrameList::read_frame(Engine& engine, std::size_t index, double* start_angle) const {
  const Entry& entry = entries_[index];
  const MasterContents* const master = files_[entry.file].master.get();
  bragg::Frame frame;
  std::optional<ImageFile> file;
  if (master != nullptr) {
    frame.image = master->frames.read(engine, entry.index);
    frame.bad_pixels = master->frames.mask();
  } else {
    frame.image = file.emplace(engine, files_[entry.file].path).image();
    if (!options_.check_md5) frame.image.md5.reset();
    if (start_angle != nullptr) *start_angle = file->header().scan().sweep.start;
    if (!listed_ && sweeps_.empty() && !options_.are_stills && file->header().scan().sweep.step != 0)
      throw InputError("its header has a rotation, unlike those of the first frames");
  }
  const auto read_header = [&] {
    if (file) return file->header().geometry(for_headers(geom_.get(), options_.geometry));
    if (!master->geometry) throw InputError(master->geometry_error);
    return HeaderGeometry{master->geometry->beam(entry.index), *master->geometry->detector(entry.index)};
  };
  if (listed_) {
    listed_->describe(frame, entry.file, entry.index, read_header);
  } else if (geom_) {
    const model::Experiment models = models_from(*geom_, options_.geometry.wavelength, read_header);
    frame.beam = models.beam;
    frame.detector = models.detector;
  } else if (master != nullptr) {
    frame.beam = master->geometry->beam(entry.index);
    frame.detector = master->geometry->detector(entry.index);
  } else {
    HeaderGeometry header = read_header();
    frame.beam = header.beam;
    frame.detector = std::make_shared<const model::Detector>(std::move(header.detector));
  }

  if (frame.crystals.size() > bragg::most_crystals)
    throw InputError("the experiment list gives it more than 8 crystals");
  if (frame.image.width != frame.detector->image_width() || frame.image.height != frame.detector->image_height()) {
    throw InputError(fmt::format("it has {} x {} pixels, but the detector{} has {} x {}", frame.image.width,
                                 frame.image.height, listed_ || geom_ ? " in " + options_.experiment.string() : "",
                                 frame.detector->image_width(), frame.detector->image_height()));
  }
  if (!frame.bad_pixels && gaps_ && gaps_->size() == bragg::ImageShape{frame.image.width, frame.image.height}.pixels())
    frame.bad_pixels = gaps_;
  correct_models(frame, master != nullptr ? master->frames.scale(entry.index) : PixelScale{});
  return frame;
}

void FrameList::correct_models(bragg::Frame& frame, const PixelScale& scale) const {
  model::Detector detector = *frame.detector;
  options_.geometry.apply(frame.beam);
  options_.geometry.apply(detector, frame.beam);
  for (model::Panel& panel : detector.panels) {
    // DIALS scales the pixels as it reads them, so its lists do not have the file's scale. Ewald's do.
    if (panel.gain == 1) panel.gain = scale.gain;
    if (panel.pedestal == 0) panel.pedestal = scale.pedestal;
    panel.gain = options_.gain.value_or(panel.gain);
    if (trusts_negative_pixels_) panel.trusted_min = INT16_MIN + 1;
    if (options_.trusted_range) std::tie(panel.trusted_min, panel.trusted_max) = *options_.trusted_range;
    panel.trusted_min = std::max(panel.trusted_min, scale.min_value);
    panel.trusted_max = std::min(panel.trusted_max, scale.max_value);
  }
  if (detector != *frame.detector) frame.detector = std::make_shared<const model::Detector>(std::move(detector));
}

void FrameList::add_given_mask(bragg::Frame& frame) const {
  if (options_.mask.empty()) return;
  const std::scoped_lock lock(mask_mutex_);
  if (!given_mask_ || given_mask_->size() != bragg::ImageShape{frame.image.width, frame.image.height}.pixels()) {
    given_mask_ = read_mask_file(options_.mask, frame.image.width, frame.image.height);
    last_union_ = nullptr;
  }
  if (!last_union_ || last_own_mask_ != frame.bad_pixels) last_union_ = union_of(given_mask_, frame.bad_pixels);
  last_own_mask_ = std::exchange(frame.bad_pixels, last_union_);
}

bragg::Frame FrameList::read(Engine& engine, std::size_t index) const {
  try {
    bragg::Frame frame = read_frame(engine, index);
    add_given_mask(frame);
    return frame;
  } catch (const InputError& error) {
    throw bragg::DamagedFrame(error.what());
  }
}

void FrameList::inspect(Engine& engine) {
  if (!options_.are_stills) find_sweeps();
  if (is_renumbered_ && sweeps_.empty())
    notes_.emplace_back(
        "The files do not give each frame a number of its own, so frames count from 1 in the order given");
  constexpr std::size_t max_frames_tried = 10;
  for (std::size_t index = 0; index < std::min(size(), max_frames_tried); ++index) {
    bragg::Frame frame;
    try {
      frame = read_frame(engine, index);
    } catch (const InputError&) {
      continue;  // It is named when its turn comes.
    }
    inspect_pixels(index, frame);
    return add_given_mask(frame);
  }
}

void FrameList::inspect_pixels(std::size_t index, const bragg::Frame& frame) {
  const MasterContents* const master = files_[entries_[index].file].master.get();
  const bool is_signed = master == nullptr || master->frames.is_signed();
  if (!is_signed && frame.bad_pixels) return;
  const int width = frame.image.width, height = frame.image.height;
  const auto pixels = [&](int rows) {
    return master != nullptr ? master->frames.first_rows(entries_[index].index, rows) : unpack_rows(frame.image, rows);
  };
  const std::vector<std::int32_t> top = pixels(std::min(height, rows_to_inspect(width)));
  bool counts_negative_pixels = is_signed && frame.detector->panels[0].trusted_min < 0;
  if (is_signed && !counts_negative_pixels && !options_.trusted_range && has_negative_noise(top, width)) {
    trusts_negative_pixels_ = !listed_ && (master == nullptr || !master->states_least_value);
    notes_.push_back(
        describe(index) +
        (trusts_negative_pixels_
             ? " has read noise, so negative pixels count as measurements"
             : " has read noise, but its negative pixels lie below the trusted range; see --trusted-range"));
    counts_negative_pixels = trusts_negative_pixels_;
  }
  if (frame.bad_pixels) return;
  std::vector<std::uint8_t> gaps = unflagged_gaps(top, width, height);
  if (!gaps.empty()) notes_.push_back(describe(index) + " has 0 between its modules, so those gaps are masked");
  // The flags in the gaps then lie within the trusted range.
  if (gaps.empty() && counts_negative_pixels) gaps = gaps_of(pixels(height), width);
  if (!gaps.empty()) gaps_ = std::make_shared<const std::vector<std::uint8_t>>(std::move(gaps));
}

}  // namespace ewald::io
