#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/engine/engine.hpp"

namespace ewald::bragg {

template <class T>
Buffer<const T> keep_on_devices(Engine& engine, const std::vector<T>& values, std::string_view name) {
  const Array<T> array = engine.array<T>(values.size());
  std::copy(values.begin(), values.end(), array.begin());
  return engine.constant(array, name);
}

/// The tables that outlast a change of the wavelength or of the panels' positions.
class PixelTables;

/// What the pixel stages read of one geometry.
class DetectorTables {
 public:
  DetectorTables(Engine& engine, const Frame& frame, const Settings& settings, std::shared_ptr<PixelTables> pixels);

  bool serves(const Frame& frame) const;

  struct Rings {
    int count = 0;
    Buffer<const std::uint16_t> map;
    Buffer<const std::uint32_t> runs;
  };
  /// Made at the first call, since integration alone does not need them.
  const Rings& rings(Engine& engine) const;

  ImageShape shape;
  Decode::Params decoding{};  // Without its frames.
  double greatest_sin_theta;
  int radial_bins = 0;
  Buffer<const PanelGeometry> panels;
  Buffer<const std::uint32_t> mask;

 private:
  model::Beam beam_;
  std::shared_ptr<const model::Detector> detector_;
  std::shared_ptr<const std::vector<std::uint8_t>> bad_pixels_;
  bool depends_on_wavelength_;
  std::shared_ptr<PixelTables> pixels_;
  mutable std::mutex mutex_;
  mutable Rings rings_;
};

class DetectorTableCache {
 public:
  std::shared_ptr<const DetectorTables> get(Engine& engine, const Frame& frame, const Settings& settings);

 private:
  std::mutex mutex_;
  std::deque<std::shared_ptr<const DetectorTables>> recent_;
  std::deque<std::shared_ptr<PixelTables>> recent_pixels_;
};

}  // namespace ewald::bragg
