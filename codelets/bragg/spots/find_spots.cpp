#include "codelets/bragg/spots/find_spots.hpp"

#include <algorithm>
#include <vector>

#include "codelets/bragg/spots/spot_steps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/spots/find_spots.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;

constexpr std::size_t chunk = 128;

/// One read of the image: a histogram for every ring, and enough about each chunk of pixels to skip nearly all of them
/// afterwards. The few chunks with values beyond the histogram are read again in each pass.
class Survey {
 public:
  Survey(const FindSpots::Params& params, const std::int32_t* image, const std::uint16_t* ring_map)
      : image_(image),
        ring_map_(ring_map),
        rings_(params.rings),
        row_(params.rings | 1),
        histogram_((bins + 1) * row_),
        chunks_(params.shape.stride() / chunk) {
    alignas(64) std::uint32_t cells[2][chunk];
    // Counting lags a chunk behind, so that it does not wait for the vector stores.
    locate(0, cells[0]);
    for (std::size_t c = 0; c < chunks_.size(); ++c) {
      if (c + 1 < chunks_.size()) locate(c + 1, cells[(c + 1) % 2]);
      std::uint32_t* const histogram = histogram_.data();
      const std::uint32_t* const own = cells[c % 2];
      // Neighbours often share a cell, and would wait for each other.
      for (std::size_t i = 0; i < 16; ++i) {
        __builtin_prefetch(image + (c + 8) * chunk + 8 * i);
        if (i % 4 == 0) __builtin_prefetch(ring_map + (c + 8) * chunk + 8 * i);
        for (std::size_t j = 0; j < chunk; j += 16) ++histogram[own[i + j]];
      }
    }
  }

  std::vector<RingSums> sums_up_to(const std::vector<std::int32_t>& cuts) const {
    std::vector<RingSums> sums(rings_);
    for (int ring = 0; ring < rings_; ++ring) {
      const int last = std::min(cuts[ring], bins - 1 + least) - least;
      for (int bin = 0; bin <= last; ++bin) {
        if (const std::uint32_t count = histogram_[bin * row_ + ring]) sums[ring].add(bin + least, count);
      }
    }
    for (const std::uint32_t c : unusual_) {
      for (std::size_t i = c * chunk; i < (c + 1) * chunk; ++i) {
        const std::int32_t v = image_[i];
        if ((v < least || v >= least + bins) && v != masked_pixel && v <= cuts[ring_map_[i]]) sums[ring_map_[i]].add(v);
      }
    }
    return sums;
  }

  /// Lists as many as there is room for, and counts all.
  int list_strong(const std::int32_t* thresholds, std::uint32_t* strong, int room) const {
    const op::ScalableTag<std::int32_t> d;
    std::vector<std::pair<std::size_t, std::int32_t>> candidates;
    for (std::size_t c = 0; c < chunks_.size(); ++c) {
      const Chunk& own = chunks_[c];
      auto lowest = op::Set(d, saturated_pixel);  // May take in further rings, which only makes it cautious.
      for (int ring = own.first_ring; ring <= own.last_ring; ring += op::Lanes(d)) {
        lowest = op::Min(lowest, op::LoadU(d, thresholds + ring));
      }
      if (!op::AllFalse(d, op::Le(lowest, op::Set(d, own.greatest))))
        candidates.emplace_back(c * chunk, op::ReduceMin(d, lowest));
    }
    int count = 0;
    for (std::size_t n = 0; n < candidates.size(); ++n) {
      const std::size_t start = candidates[n].first, ahead = candidates[std::min(n + 3, candidates.size() - 1)].first;
      for (std::size_t i = 0; i < chunk; i += 16) __builtin_prefetch(image_ + ahead + i, 0, 2);
      for (std::size_t i = 0; i < chunk; i += 32) __builtin_prefetch(ring_map_ + ahead + i, 0, 2);
      const auto lowest = op::Set(d, candidates[n].second);
      for (std::size_t first = start; first < start + chunk; first += op::Lanes(d)) {
        std::uint8_t bytes[8] = {};
        op::StoreMaskBits(d, op::Ge(op::LoadU(d, image_ + first), lowest), bytes);
        for (unsigned bits = bytes[0] | bytes[1] << 8; bits != 0; bits &= bits - 1) {
          const std::size_t i = first + hwy::Num0BitsBelowLS1Bit_Nonzero32(bits);
          if (image_[i] >= thresholds[ring_map_[i]] && count++ < room) strong[count - 1] = i;
        }
      }
    }
    return count;
  }

 private:
  static constexpr int least = -32, bins = 256;
  struct Chunk {
    std::int32_t greatest;
    std::uint16_t first_ring, last_ring;
  };

  /// Cells go by value first, so that those of the usual counts lie close together. The last row takes the rest.
  HWY_INLINE void locate(std::size_t c, std::uint32_t* cells) {
    const op::ScalableTag<std::int32_t> d;
    const op::RebindToUnsigned<decltype(d)> du;
    const op::Rebind<std::uint16_t, decltype(d)> narrow;
    const op::ScalableTag<std::uint16_t> shorts;
    const std::int32_t* const values = image_ + c * chunk;
    const std::uint16_t* const rings = ring_map_ + c * chunk;
    const auto row = op::Set(du, row_), beyond = op::Set(du, bins);
    auto greatest = op::Set(d, masked_pixel);
    auto highest_bin = op::Zero(du);
    for (std::size_t i = 0; i < chunk; i += op::Lanes(d)) {
      const auto v = op::LoadU(d, values + i);
      const auto bin = op::BitCast(du, op::Sub(v, op::Set(d, least)));
      greatest = op::Max(greatest, v);
      highest_bin =
          op::Max(highest_bin, op::IfThenZeroElse(op::RebindMask(du, op::Eq(v, op::Set(d, masked_pixel))), bin));
      op::Store(op::MulAdd(op::Min(bin, beyond), row, op::PromoteTo(du, op::LoadU(narrow, rings + i))), du, cells + i);
    }
    auto first = op::LoadU(shorts, rings), last = first;
    for (std::size_t i = op::Lanes(shorts); i < chunk; i += op::Lanes(shorts)) {
      first = op::Min(first, op::LoadU(shorts, rings + i));
      last = op::Max(last, op::LoadU(shorts, rings + i));
    }
    chunks_[c] = {op::ReduceMax(d, greatest), op::ReduceMin(shorts, first), op::ReduceMax(shorts, last)};
    if (!op::AllTrue(du, op::Lt(highest_bin, beyond))) unusual_.push_back(c);
  }

  const std::int32_t* image_;
  const std::uint16_t* ring_map_;
  int rings_;
  std::size_t row_;
  std::vector<std::uint32_t> histogram_;
  std::vector<Chunk> chunks_;
  std::vector<std::uint32_t> unusual_;
};

}  // namespace

int flag_pixels(const FindSpots::Params& params, const SpotWorkspace& work, const std::int32_t* image,
                const std::uint16_t* ring_map) {
  const Survey survey(params, image, ring_map);
  std::vector<std::int32_t> cuts(params.rings, saturated_pixel - 1);
  const std::vector<RingSums> all = survey.sums_up_to(cuts);
  std::vector<RingSums> sums = all;
  for (int pass = 0; pass < 2; ++pass) {
    for (int ring = 0; ring < params.rings; ++ring) cuts[ring] = sums[ring].cut();
    sums = survey.sums_up_to(cuts);
  }
  for (int ring = 0; ring < params.rings; ++ring) work.set_ring(params, ring, all[ring].count, sums[ring]);
  std::vector<std::int32_t> thresholds(work.thresholds, work.thresholds + params.rings);
  thresholds.resize(params.rings + HWY_MAX_BYTES / 4, saturated_pixel);
  return survey.list_strong(thresholds.data(), work.strong, params.capacity.strong_pixels);
}

}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(flag_pixels);

std::size_t FindSpots::scratch_bytes(const Params& params) {
  return SpotWorkspace(params, nullptr).bytes * params.frames;
}

void FindSpots::cpu(const Params& params, In<std::int32_t> images, In<std::uint16_t> ring_map,
                    In<std::uint32_t> /*ring_runs*/, In<PanelGeometry> panels, Scratch<std::byte> scratch,
                    Out<Spot> spots, InOut<FrameState> frames) {
  const SerialTeam team;
  const SpotWorkspace work(params, scratch.data);
  for (int i = 0; i < params.frames; ++i) {
    if (frames[i].is_damaged != 0) continue;
    const std::int32_t* const image = images.data + i * params.shape.stride();
    frames[i].needed.strong_pixels = HWY_DYNAMIC_DISPATCH(flag_pixels)(params, work, image, ring_map.data);
    const Extraction extraction = extraction_of(params, work, frames[i], panels);
    extraction.start_groups(team);
    extraction.join_neighbours(team);
    extraction.add_up_groups(team, image, ring_map.data);
    extraction.list_spots(team, params, spots.data + i * params.capacity.spots, frames[i]);
  }
}

}  // namespace ewald::bragg
#endif
