#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "runtime/io/images/cbf/cbf.hpp"

namespace ewald::fuzz {

/// Five bytes give the encoding, the bytes of a pixel, its sign, the width and the height. The rest are its pixels.
inline bragg::StoredImage described_image(std::string_view bytes) {
  if (bytes.size() < 5) throw bragg::DamagedFrame("the description is cut short");
  const auto all = std::make_shared<std::vector<std::uint8_t>>(bytes.begin(), bytes.end());
  const std::uint8_t* const head = all->data();
  const bragg::Packing packing{static_cast<bragg::Encoding>(head[0] % 4), head[1], head[2] % 2 == 1, 0,
                               static_cast<std::uint32_t>(bytes.size() - 5)};
  return {{all, all->data() + 5, packing.size}, packing, head[3] + 1, head[4] + 1};
}

/// The arguments of Decode for one frame. Each has its exact size, so that a sanitizer sees one byte too many.
struct Decoding {
  /// Throws DamagedFrame for what the host refuses.
  explicit Decoding(bragg::StoredImage image) : params{{image.width, image.height}, 1, -5, 1'000'000} {
    std::vector<std::uint8_t>& bytes = stored.emplace_back(image.bytes.begin(), image.bytes.end());
    image.bytes = {nullptr, bytes.data(), bytes.size()};
    image.check();
    block_starts = image.block_starts;
    params.packings[0] = image.packing;
    if (!block_starts.empty()) {
      params.tables[0] = {0, static_cast<std::uint32_t>(block_starts.size() - 1), image.block_bytes};
    }
    mask.resize(params.shape.stride() / 32);
    scratch.resize(bragg::Decode::scratch_bytes(params));
    pixels.resize(params.shape.stride());
  }

  void run_on_core() {
    const std::array frames{In<std::uint8_t>{stored[0].data(), stored[0].size()}};
    bragg::Decode::cpu(params, frames, {block_starts.data(), block_starts.size()}, {mask.data(), mask.size()}, {},
                       {scratch.data(), scratch.size()}, {pixels.data(), pixels.size()}, {states.data(), 1});
  }
  bool is_damaged() const { return states[0].is_damaged != 0; }

  bragg::Decode::Params params;
  std::vector<std::vector<std::uint8_t>> stored;
  std::vector<std::uint32_t> block_starts, mask;
  std::vector<std::byte> scratch;
  std::vector<std::int32_t> pixels;
  std::array<bragg::FrameState, 1> states{};
};

}  // namespace ewald::fuzz
