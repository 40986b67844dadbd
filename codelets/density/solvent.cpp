#include "codelets/density/solvent.hpp"

#include <algorithm>
#include <vector>

#include "codelets/density/solvent_steps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/density/solvent.cpp"
#include <hwy/foreach_target.h>
// The rest is compiled once for each target.
#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::density::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;

/// Clears each point of `own` unless the `length` points of `other` from its place on are all set. Both have a vector
/// to spare.
void keep_common(const std::uint8_t* other, int length, int width, std::uint8_t* own) {
  const op::ScalableTag<std::uint8_t> d;
  for (int x = 0; x < width; x += static_cast<int>(op::Lanes(d))) {
    auto common = op::LoadU(d, own + x);
    for (int i = 0; i < length; ++i) common = op::And(common, op::LoadU(d, other + x + i));
    op::StoreU(common, d, own + x);
  }
}

/// Offsets that follow each other along x.
struct Run {
  Offset first;
  int length;
};

std::vector<Run> runs_of(In<Offset> offsets) {
  std::vector<Run> runs;
  for (const Offset& offset : offsets) {
    const auto continues = [&](const Run& run) {
      const auto& [x, y, z] = run.first.steps;
      return offset.steps[0] == x + run.length && offset.steps[1] == y && offset.steps[2] == z;
    };
    if (runs.empty() || !continues(runs.back())) runs.push_back({offset, 0});
    ++runs.back().length;
  }
  return runs;
}

/// is_solvent, a row at a time. The planes that a plane's offsets reach are kept with margins, so that no row wraps.
HWY_FLATTEN void shrink_envelope(const Solvent::Params& params, In<Offset> offsets, In<std::uint8_t> covered,
                                 Out<double> slab) {
  const Box& box = params.box;
  const int width = box.period[0];
  const std::vector<Run> runs = runs_of(offsets);
  int reach[3] = {};
  for (const Offset& offset : offsets) {
    for (int i = 0; i < 3; ++i) reach[i] = std::max(reach[i], std::abs(offset.steps[i]));
  }
  const std::ptrdiff_t row_size = width + 2 * reach[0];
  const std::ptrdiff_t plane_size = row_size * (box.period[1] + 2 * reach[1]);
  const int depth = 2 * reach[2] + 1;
  std::vector<std::uint8_t> padded(plane_size * depth + HWY_MAX_BYTES);
  const auto padded_plane = [&](int z) { return padded.data() + wrap(z, depth) * plane_size; };
  const auto pad = [&](int z) {
    std::uint8_t* next = padded_plane(z);
    for (int y = -reach[1]; y < box.period[1] + reach[1]; ++y) {
      const std::uint8_t* const row = &covered[row_start(box, y, z)];
      for (int x = -reach[0]; x < width + reach[0];) {
        const int from = wrap(x, width);
        const int count = std::min(width - from, width + reach[0] - x);
        next = std::copy_n(row + from, count, next);
        x += count;
      }
    }
  };

  std::vector<std::uint8_t> stays_covered(width + HWY_MAX_BYTES);
  std::vector<const std::uint8_t*> starts(runs.size());
  double* point = slab.data;
  for (int z = params.first_plane - reach[2]; z < params.first_plane + reach[2]; ++z) pad(z);
  for (int z = params.first_plane; point != slab.end(); ++z) {
    pad(z + reach[2]);
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const auto& steps = runs[i].first.steps;
      starts[i] = padded_plane(z + steps[2]) + (reach[1] + steps[1]) * row_size + reach[0] + steps[0];
    }
    for (int y = 0; y < box.period[1]; ++y) {
      std::ranges::fill(stays_covered, 1);
      for (std::size_t i = 0; i < runs.size(); ++i) {
        keep_common(starts[i] + y * row_size, runs[i].length, width, stays_covered.data());
      }
      for (int x = 0; x < width; ++x) *point++ = 1 - stays_covered[x];
    }
  }
}

}  // namespace ewald::density::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::density {

HWY_EXPORT(shrink_envelope);

void Envelope::cpu(const Params& params, In<Sphere> spheres, In<Operation> operations, Out<std::uint8_t> covered) {
  std::fill(covered.begin(), covered.end(), 0);
  for (const Operation& operation : operations) {
    for (const Sphere& sphere : spheres) cover(params, sphere, operation, 0, 1, covered.data);
  }
}

void Solvent::cpu(const Params& params, In<Offset> offsets, In<std::uint8_t> covered, Out<double> slab) {
  HWY_DYNAMIC_DISPATCH(shrink_envelope)(params, offsets, covered, slab);
}

}  // namespace ewald::density
#endif
