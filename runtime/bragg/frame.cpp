#include "runtime/bragg/frame.hpp"

#include <algorithm>
#include <cmath>

#include "codelets/bragg/frames/decode_steps.hpp"
#include "codelets/bragg/frames/md5_lanes.hpp"

namespace ewald::bragg {

void check_digests(std::span<StoredImage* const> images) {
  std::vector<StoredImage*> unchecked;
  std::vector<std::span<const std::uint8_t>> messages;
  for (StoredImage* const image : images) {
    const Packing& packing = image->packing;
    if (!image->md5 || std::size_t{packing.start} + packing.size > image->bytes.size()) continue;
    unchecked.push_back(image);
    messages.emplace_back(image->bytes.data() + packing.start, packing.size);
  }
  for (std::size_t first = 0; first < messages.size(); first += md5_lanes) {
    const std::vector<Md5> digests =
        md5_of_each(std::span(messages).subspan(first, std::min(md5_lanes, messages.size() - first)));
    for (std::size_t i = 0; i < digests.size(); ++i) {
      if (unchecked[first + i]->md5 == digests[i]) unchecked[first + i]->md5.reset();
    }
  }
}

void StoredImage::check() {
  const auto require = [](bool holds, const char* cause) {
    if (!holds) throw DamagedFrame(cause);
  };
  const std::size_t pixels = ImageShape{width, height}.pixels(), element = packing.element_bytes;
  const std::size_t end = std::size_t{packing.start} + packing.size;
  require(element == 1 || element == 2 || element == 4, "a pixel must have 1, 2 or 4 bytes");
  require(end <= bytes.size() && end >> 32 == 0, "the pixels are cut short");
  if (md5) check_digests(std::array{this});
  require(!md5, "the pixels do not match Content-MD5");
  if (packing.encoding == Encoding::byte_offset) return;
  if (packing.encoding == Encoding::raw)
    return require(packing.size == pixels * element, "the pixels do not fill the image");
  if (!block_starts.empty()) return;

  const auto number_at = [&](std::size_t at) {
    require(at + 4 <= end, "the compressed chunk is cut short");
    return std::size_t{bytes[at]} << 24 | bytes[at + 1] << 16 | bytes[at + 2] << 8 | bytes[at + 3];
  };
  require((number_at(packing.start) << 32 | number_at(packing.start + 4)) == pixels * element,
          "the compressed chunk does not hold one image");
  const bool is_shuffled = packing.encoding == Encoding::bitshuffle_lz4;
  const std::size_t stated = number_at(packing.start + 8), in_blocks = bytes_in_blocks(packing, pixels);
  const std::size_t size = is_shuffled && stated == 0 ? default_bitshuffle_block : stated;
  const std::size_t unit = is_shuffled ? 8 * element : element;
  require(size > 0 && size % unit == 0, "the compressed chunk has an impossible block size");
  std::vector<std::uint32_t> starts;
  std::size_t at = packing.start + 12;
  for (std::size_t first = 0; first < in_blocks; first += size) {
    starts.push_back(at);
    at += 4 + number_at(at);
  }
  require(at + pixels * element - in_blocks <= end, "the compressed chunk is cut short");
  starts.push_back(at);
  block_starts = std::move(starts);
  block_bytes = size;
}

std::vector<Masks::ResolutionRange> ice_rings() {
  constexpr double half_width = 0.002;  // In 1/Å².
  std::vector<Masks::ResolutionRange> rings;
  for (const double d :
       {3.897, 3.669, 3.441, 2.671, 2.249, 2.072, 1.948, 1.918, 1.883, 1.721, 1.524, 1.473, 1.444, 1.367}) {
    rings.push_back({1 / std::sqrt(1 / (d * d) - half_width), 1 / std::sqrt(1 / (d * d) + half_width)});
  }
  return rings;
}

void Settings::validate() const {
  const auto require = [](bool holds, const char* cause) {
    if (!holds) throw InputError(cause);
  };
  if (radii) {
    require(radii->disc >= 1 && radii->disc <= radii->guard && radii->guard < radii->outer,
            "the radii must rise, as 1 <= r1 <= r2 < r3");
    require(radii->disc <= Radii::largest_disc && radii->outer <= Radii::largest_outer,
            "r1 must be at most 20 pixels, and r3 at most 30");
  }
  require(d_min >= 0 && std::isfinite(d_min), "d-min must be a positive length in Å");
  require(spot_probability >= 1e-12 && spot_probability <= 0.1, "the spot probability must lie between 1e-12 and 0.1");
  if (known_cell) {
    known_cell->space_group.require_compatible(known_cell->cell);
    require(known_cell->most_crystals >= 1 && known_cell->most_crystals <= most_crystals,
            "a frame may have 1 to 8 crystals");
  }
  for (const model::Rectangle& box : masks.rectangles) {
    require(box.x0 < box.x1 && box.y0 < box.y1, "a masked rectangle needs x0 < x1 and y0 < y1");
  }
  for (const Masks::Disc& disc : masks.discs) {
    require(disc.radius > 0 && std::isfinite(disc.x + disc.y + disc.radius), "a masked disc needs a positive radius");
  }
  for (const Masks::ResolutionRange& ring : masks.rings) {
    require(ring.d_min > 0 && ring.d_min < ring.d_max, "a masked ring needs two different, positive resolutions");
  }
}

}  // namespace ewald::bragg
