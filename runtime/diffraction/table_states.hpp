// What the tables of tables.hpp hold, for the graph builder.
#pragma once

#include <algorithm>
#include <atomic>
#include <string_view>
#include <vector>

#include "codelets/diffraction/scene.hpp"
#include "runtime/diffraction/tables.hpp"

namespace ewald::diffraction {

/// An array that tasks read, and that the host may still look at.
template <class T>
struct Resident {
  Resident() = default;
  Resident(Engine& engine, Array<T> array, std::string_view name)
      : values(std::move(array)), buffer(engine.constant(values, name)) {}
  Resident(Engine& engine, std::span<const T> source, std::string_view name)
      : Resident(engine, engine.array<T>(source.size()), name) {
    std::ranges::copy(source, values.begin());
  }

  std::size_t bytes() const { return values.span().size_bytes(); }
  const T* data() const { return values.empty() ? nullptr : values.data(); }

  Array<T> values;
  Buffer<const T> buffer;
};

/// Several arrays in one buffer, since each buffer costs a copy and a little of every task.
class Bundle {
 public:
  template <class T>
  Section<T> add(const std::vector<T>& values) {
    const Section<T> section{bytes_.size()};
    append(std::as_bytes(std::span(values)));
    return section;
  }
  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  /// Pads to 16 bytes.
  void append(std::span<const std::byte> bytes);

  std::vector<std::byte> bytes_;
};

struct StructureFactors::State {
  IndexBox box{};
  Resident<std::int32_t> rows;
  std::vector<Mat3> operations;
  bool has_symmetry = false;

  Resident<std::byte> values;
  Section<double> squares, complex_parts;
  Section<HeavyAtomSite> sites;
  int atoms = 0;
  bool has_intensities = false;
  bool has_phases = false;
  std::shared_ptr<const std::vector<double>> phases_deg;  // A complex part of zero has lost its phase.
  double largest_square = 0;

  Resident<double> scale_factors;
  double largest_scale = 1;
};

struct PixelSelection::State {
  std::vector<Shoebox> boxes;
  Shoebox bounds;  // On the last panel in use, from (0, 0) to the furthest pixel of any.
  Resident<ListedPixel> pixels;
};

struct Observations::State {
  Resident<ObservedPixel> pixels;
  double readout_sigma = 0;
  /// How often the room for keyed terms had to grow for these pixels, so that the next call starts with enough.
  std::shared_ptr<std::atomic<int>> room_steps = std::make_shared<std::atomic<int>>(0);
};

}  // namespace ewald::diffraction
