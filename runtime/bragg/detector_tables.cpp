#include "runtime/bragg/detector_tables.hpp"

#include <algorithm>
#include <tuple>

#include "runtime/bragg/pixel_maps.hpp"
#include "runtime/engine/host_loop.hpp"

namespace ewald::bragg {
namespace {

struct MapRings {
  static constexpr char name[] = "bragg.map_rings";
  static constexpr double seconds = 1e-3;
};

/// Keeps the entries that were used last, the latest in front.
template <class T>
const T& find_or_make(std::deque<T>& recent, std::size_t kept, const auto& matches, const auto& make) {
  if (const auto found = std::ranges::find_if(recent, matches); found != recent.end()) {
    std::rotate(recent.begin(), found, std::next(found));
  } else {
    recent.push_front(make());
    if (recent.size() > kept) recent.pop_back();
  }
  return recent.front();
}

}  // namespace

class PixelTables {
 public:
  PixelTables(Engine& engine, const Frame& frame, const Masks& masks)
      : mask_bits(make_mask(frame, {masks.rectangles, masks.discs})),
        mask(masks.rings.empty() ? keep_on_devices(engine, mask_bits, "mask") : Buffer<const std::uint32_t>{}),
        detector_(frame.detector),
        bad_pixels_(frame.bad_pixels) {}

  bool serves(const Frame& frame) const {
    const auto layout = [](const model::Panel& panel) {
      return std::tie(panel.width, panel.height, panel.image_x, panel.image_y, panel.mask);
    };
    return frame.bad_pixels == bad_pixels_ &&
           std::ranges::equal(frame.detector->panels, detector_->panels, {}, layout, layout);
  }

  DetectorTables::Rings rings(Engine& engine, const RingGeometry& geometry) {
    constexpr std::size_t kept = 8;  // A geometry may waver about a step of the rounding in each of three directions.
    const auto make = [&] {
      const BandLoop loop = [&](std::size_t bands, const auto& work) {
        for_each_on_host<MapRings>(engine, bands, work);
      };
      const RingMap map = make_ring_map(geometry.detector, geometry.beam, loop);
      DetectorTables::Rings made{map.rings, keep_on_devices(engine, map.of_pixel, "ring_map")};
      if (engine.workers().cuda > 0)
        made.runs = keep_on_devices(engine, make_ring_runs(map, mask_bits, loop), "ring_runs");
      return std::pair(geometry, made);
    };
    const auto matches = [&](const auto& entry) { return entry.first == geometry; };
    const std::scoped_lock lock(mutex_);
    return find_or_make(recent_rings_, kept, matches, make).second;
  }

  /// Without the rings of resolution. If there are any, each geometry has its own buffer.
  const std::vector<std::uint32_t> mask_bits;
  const Buffer<const std::uint32_t> mask;

 private:
  std::shared_ptr<const model::Detector> detector_;
  std::shared_ptr<const std::vector<std::uint8_t>> bad_pixels_;
  std::mutex mutex_;
  std::deque<std::pair<RingGeometry, DetectorTables::Rings>> recent_rings_;
};

DetectorTables::DetectorTables(Engine& engine, const Frame& frame, const Settings& settings,
                               std::shared_ptr<PixelTables> pixels)
    : shape(shape_of(*frame.detector)),
      greatest_sin_theta(std::sin(widest_angle(*frame.detector, frame.beam) / 2)),
      mask(pixels->mask),
      beam_(frame.beam),
      detector_(frame.detector),
      bad_pixels_(frame.bad_pixels),
      depends_on_wavelength_(!settings.masks.rings.empty()),
      pixels_(std::move(pixels)) {
  const std::vector<PanelGeometry> geometry = to_geometry(*detector_, beam_);
  decoding = {shape, 0, geometry[0].trusted_min, geometry[0].trusted_max};
  for (const PanelGeometry& panel : geometry) {
    decoding.by_panel |= panel.trusted_min != decoding.trusted_min || panel.trusted_max != decoding.trusted_max ||
                         panel.gain != 1 || panel.pedestal != 0;
    decoding.trusted_min = std::min(decoding.trusted_min, panel.trusted_min);
    decoding.trusted_max = std::max(decoding.trusted_max, panel.trusted_max);
  }
  if (settings.radial_background) radial_bins = count_radial_bins(geometry);
  panels = keep_on_devices(engine, geometry, "panels");
  if (!depends_on_wavelength_) return;
  const Array<std::uint32_t> bits = engine.array<std::uint32_t>(pixels_->mask_bits.size());
  mask_rings(*detector_, beam_, settings.masks.rings, pixels_->mask_bits, bits.span());
  mask = engine.constant(bits, "mask");
}

bool DetectorTables::serves(const Frame& frame) const {
  return frame.beam.direction == beam_.direction && frame.bad_pixels == bad_pixels_ &&
         (!depends_on_wavelength_ || frame.beam.wavelength == beam_.wavelength) &&
         (frame.detector == detector_ || *frame.detector == *detector_);
}

const DetectorTables::Rings& DetectorTables::rings(Engine& engine) const {
  const std::scoped_lock lock(mutex_);
  if (rings_.count == 0) rings_ = pixels_->rings(engine, {*detector_, beam_});
  return rings_;
}

std::shared_ptr<const DetectorTables> DetectorTableCache::get(Engine& engine, const Frame& frame,
                                                              const Settings& settings) {
  constexpr std::size_t kept = 4;
  const auto serves = [&](const auto& tables) { return tables->serves(frame); };
  const auto make_pixels = [&] { return std::make_shared<PixelTables>(engine, frame, settings.masks); };
  const std::scoped_lock lock(mutex_);
  return find_or_make(recent_, kept, serves, [&] {
    return std::make_shared<const DetectorTables>(engine, frame, settings,
                                                  find_or_make(recent_pixels_, kept, serves, make_pixels));
  });
}

}  // namespace ewald::bragg
