#include "runtime/bragg/survey/survey.hpp"

#include "runtime/engine/prefer_gpus.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "runtime/bragg/frame_reads.hpp"
#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/integrator.hpp"
#include "runtime/bragg/pixel_maps.hpp"
#include "runtime/bragg/survey/background.hpp"
#include "runtime/engine/item.hpp"

namespace ewald::bragg {
namespace {

using PixelMask = std::shared_ptr<const std::vector<std::uint8_t>>;

SurveyGeometry geometry_of(const model::Beam& beam, const model::Detector& detector) {
  const std::vector<PanelGeometry> panels = to_geometry(detector, beam);
  if (panels.empty()) return {};
  return {shape_of(detector), panels[0].beam_x, panels[0].beam_y, detector.panels[0].distance() * beam.wavelength};
}

/// The sums over the frames so far.
class Surveyor {
 public:
  Surveyor(Engine& engine, const Masks& masks) : engine_(engine), integrator_(engine, {.masks = masks}) {}

  /// Decodes as many frames at once as there are cores. The pass that follows the survey reports damaged ones.
  void add(FrameReads reads) {
    const Workers workers = engine_.workers();
    while (reads.size() > 0) {
      std::vector<std::pair<Frame, Future<Buffer<const std::int32_t>>>> decoded;
      for (int i = 0; i < std::max(workers.cpu + workers.host_only, 1) && reads.size() > 0; ++i) {
        unless_damaged([&] {
          Frame frame = reads.take();
          if (!frame.detector) return;
          Item item(engine_);
          const Integrator::Photons photons = integrator_.add_photons(item, frame);
          decoded.emplace_back(std::move(frame), item.finish([photons] {
            photons.check();
            return photons.pixels;
          }));
        });
      }
      for (auto& each : decoded) unless_damaged([&] { add(each.first, each.second.get()); });
    }
  }

  /// Fewer of these are surveyed, for the time that they take.
  bool has_large_frames() const {
    constexpr std::size_t max_small_pixels = 4'000'000;
    return geometry_.shape.pixels() > max_small_pixels;
  }

  Survey finish(bool is_short_sweep) {
    if (readings_.empty()) return {};
    const Array<ProbeLevel> levels = engine_.array<ProbeLevel>(tiling_.probes());
    const Array<Peak> peaks = engine_.array<Peak>(tiling_.shape.pixels());
    Item item(engine_);
    item.place<SummarizeSurvey>(SummarizeSurvey::cost({tiling_}));
    item.submit<SummarizeSurvey>({tiling_}, histories_, readings_,
                                 engine_.temporary<float>(max_surveyed_frames, "survey_flux"),
                                 item.output(levels, "survey_levels"), item.output(peaks, "survey_peaks"));
    item.finish().get();
    for (Future<void>& added : added_) added.get();

    const BackgroundMap background(tiling_, levels.span(), first_.beam, *first_.detector);
    Survey survey{.geometry = geometry_, .rings = find_rings(background)};
    survey.mask.resize(tiling_.shape.pixels());
    mask_hot_pixels(peaks.span(), is_short_sweep || do_spots_stay(peaks.span(), background), survey);
    mask_shadows(find_shadows(background, survey.rings), survey);
    mask_rings(survey);
    if (survey.hot_pixels + survey.shaded_pixels + survey.rings.size() == 0) survey.mask = {};
    return survey;
  }

 private:
  static void unless_damaged(const auto& step) {
    try {
      step();
    } catch (const InputError&) {
      return;
    }
  }

  /// The noise of a frame that comes several times does not average out, and would pass for rings.
  bool repeats_another(const StoredImage& image) {
    if (image.bytes.empty()) return false;
    const Array<std::uint8_t> packed = image.bytes.slice(image.packing.start, image.packing.size);
    const auto is_same = [&](const Array<std::uint8_t>& other) { return std::ranges::equal(packed, other); };
    if (std::ranges::any_of(seen_, is_same)) return true;
    seen_.push_back(packed);
    return false;
  }

  void add(const Frame& frame, const Buffer<const std::int32_t>& pixels) {
    constexpr std::size_t max_pixels_for_small_tiles = 7'000'000;  // Larger detectors have smaller pixels.
    const SurveyGeometry geometry = geometry_of(frame.beam, *frame.detector);
    if (readings_.empty()) {
      first_ = {.beam = frame.beam, .detector = frame.detector};
      geometry_ = geometry;
      const Workers workers = engine_.workers();
      tiling_ = {geometry.shape, geometry.shape.pixels() > max_pixels_for_small_tiles ? 8 : 4,
                 workers.cuda > 0 ? 1 : std::min(workers.cpu, max_survey_bands)};
      for (int band = 0; band < tiling_.bands(); ++band)
        histories_.push_back(engine_.temporary<PixelHistory>(tiling_.band_pixels(), "pixel_histories"));
    } else if (!geometry_.matches(geometry)) {
      return;
    }
    const bool is_repeat = repeats_another(frame.image);
    Item item(engine_);
    prefer_gpus(item);  // Each frame updates the histories of all pixels.
    for (int band = 0; band < tiling_.bands(); ++band) {
      const Buffer<float> readings = engine_.temporary<float>(tiling_.band_probes(), "survey_readings");
      if (added_.empty()) item.submit<StartSurvey>({tiling_}, histories_[band]);
      item.submit<SurveyFrame>({tiling_, band}, pixels, histories_[band], readings);
      if (!is_repeat) readings_.emplace_back(readings);
    }
    added_.push_back(item.finish());
  }

  /// Many soft peaks show that the crystal hardly turns, and so do more sharp ones than there are passing spots.
  static bool do_spots_stay(std::span<const Peak> peaks, const BackgroundMap& background) {
    const auto had_spot = [](const BackgroundMap::Tile& tile) { return tile.whole.outliers > 0; };
    return std::ranges::count(peaks, Peak::soft) >= least_spots_of_hit ||
           std::ranges::count(peaks, Peak::sharp) > std::ranges::count_if(background.tiles, had_spot);
  }

  /// Among spots that stay, only the surest sign counts.
  static void mask_hot_pixels(std::span<const Peak> peaks, bool spots_stay, Survey& survey) {
    const Peak least = spots_stay ? Peak::isolated : Peak::sharp;
    std::ranges::transform(peaks, survey.mask.begin(), [least](Peak peak) { return peak >= least ? 1 : 0; });
    survey.hot_pixels = std::ranges::count(survey.mask, 1);
  }

  void mask_shadows(const std::vector<std::uint8_t>& is_shaded, Survey& survey) const {
    const int side = tiling_.side, width = tiling_.shape.width, columns = tiling_.columns();
    for (int tile = 0; tile < std::ssize(is_shaded); ++tile) {
      if (is_shaded[tile] == 0) continue;
      const int x = tile % columns * side, length = std::min(side, width - x), top = tile / columns * side;
      for (int y = top; y < std::min(top + side, tiling_.shape.height); ++y) {
        std::fill_n(&survey.mask[y * width + x], length, 1);
        survey.shaded_pixels += length;
      }
    }
  }

  /// As pixels, so that they stay where they were seen when the geometry is refined.
  void mask_rings(Survey& survey) const {
    if (survey.rings.empty()) return;
    const std::vector<std::uint32_t> bits = make_mask(first_, {.rings = survey.rings});
    for (std::size_t pixel = 0; pixel < survey.mask.size(); ++pixel)
      survey.mask[pixel] |= bits[pixel / 32] >> pixel % 32 & 1;
  }

  Engine& engine_;
  Integrator integrator_;
  std::vector<Array<std::uint8_t>> seen_;
  Frame first_;
  SurveyGeometry geometry_;
  Tiling tiling_;
  std::vector<Buffer<PixelHistory>> histories_;
  std::vector<Buffer<const float>> readings_;
  std::vector<Future<void>> added_;
};

/// The survey's mask joined with the frames' own. Frames that share a mask share the result, and so their tables.
class JoinedMasks {
 public:
  explicit JoinedMasks(std::vector<std::uint8_t> found) : found_(std::move(found)) {}

  PixelMask with(const PixelMask& own) {
    constexpr std::size_t kept = 4;
    if (own && own->size() != found_.size()) return own;
    const std::scoped_lock lock(mutex_);
    if (const auto known = joined_.find(own); known != joined_.end()) return known->second;
    if (joined_.size() == kept) joined_.clear();
    std::vector<std::uint8_t> both = found_;
    if (own) std::ranges::transform(both, *own, both.begin(), std::bit_or{});
    return joined_[own] = std::make_shared<const std::vector<std::uint8_t>>(std::move(both));
  }

 private:
  std::vector<std::uint8_t> found_;
  std::mutex mutex_;
  std::map<PixelMask, PixelMask> joined_;
};

}  // namespace

bool SurveyGeometry::matches(const SurveyGeometry& other) const {
  constexpr double max_shift = 3, max_scale_change = 0.01;  // Pixels, and a share.
  return shape.width == other.shape.width && shape.height == other.shape.height &&
         !(std::hypot(beam_x - other.beam_x, beam_y - other.beam_y) > max_shift) &&
         std::abs(ring_scale - other.ring_scale) <= max_scale_change * std::abs(ring_scale);
}

Survey survey_frames(Engine& engine, const Masks& masks, const FrameSource& source, const model::Experiment& known) {
  constexpr double short_sweep = 10;  // Degrees. A reflection may last for half of that.
  constexpr std::size_t first_round = max_surveyed_frames / 3;
  if (!source.count) throw InputError("a survey needs a source that knows its length");
  const std::size_t count = *source.count, surveyed = std::min<std::size_t>(count, max_surveyed_frames);
  Surveyor surveyor(engine, masks);
  // The first round is spread evenly by itself, and is all that large frames get.
  std::vector<std::size_t> order;
  const std::size_t early = std::min(surveyed, first_round);
  for (std::size_t i = 0; i < early; ++i) order.push_back((2 * i + 1) * surveyed / (2 * early));
  for (std::size_t i = 0; i < surveyed; ++i) {
    if (std::ranges::find(order, i) == order.end()) order.push_back(i);
  }
  const std::function<Frame(std::size_t)> read = [&](std::size_t place) {
    Frame frame = source.read((2 * place + 1) * count / (2 * surveyed));
    if (known.detector) {
      frame.beam = known.beam;
      frame.detector = known.detector;
    }
    frame.crystals.clear();
    return frame;
  };
  surveyor.add({engine, read, std::span(order).first(early)});
  if (!surveyor.has_large_frames()) surveyor.add({engine, read, std::span(order).subspan(early)});
  return surveyor.finish(known.is_sweep() && std::abs(known.sweep.step) * known.sweep.frames < short_sweep);
}

FrameSource with_mask(FrameSource source, const Survey& survey, const model::Experiment& known) {
  if (survey.mask.empty()) return source;
  source.read = [read = source.read, geometry = survey.geometry, is_fixed = known.is_sweep() || known.detector,
                 masks = std::make_shared<JoinedMasks>(survey.mask)](std::size_t index) {
    Frame frame = read(index);
    if (is_fixed || (frame.detector && geometry.matches(geometry_of(frame.beam, *frame.detector))))
      frame.bad_pixels = masks->with(frame.bad_pixels);
    return frame;
  };
  return source;
}

}  // namespace ewald::bragg
