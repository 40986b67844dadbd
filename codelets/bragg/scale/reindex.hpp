#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/bragg/scale/classify.hpp"

namespace ewald::bragg {

EWALD_HOST_DEVICE inline Hkl changed(Hkl hkl, const Mat3& change) {
  const Vec3 v = rounded(hkl.vector() * change);
  return {static_cast<std::int16_t>(v.x), static_cast<std::int16_t>(v.y), static_cast<std::int16_t>(v.z)};
}

/// Writes each crystal's indices in the one of `changes` with which they agree best with a reference.
struct Reindex {
  static constexpr char name[] = "bragg.reindex";
  static constexpr int max_changes = 24;
  struct Params {
    Keying keying;
    Mat3 reciprocal;
    int count;
    Mat3 changes[max_changes];  // Indices go to hkl * change.
    std::size_t observations;
  };
  struct Known {
    std::uint32_t key;
    float rank;  // Of its intensity among those of like resolution, from -0.5 to 0.5.
  };
  struct Choice {
    std::int32_t change;  // -1 unless the lead is at least 1; the crystal's indices then become 000.
    /// Over the next best change, in the standard deviations that a reference without bearing on the choice would give.
    /// NaN if under five reflections are in the reference under every change.
    float lead;
  };
  static Cost cost(const Params& params) { return Cost{2e-7, 2e-10} * (1.0 * params.observations * params.count); }
  /// `reference` is sorted by key.
  static void cpu(const Params& params, EWALD_OBSERVATION_VIEWS, In<RowRange> crystals, In<Known> reference,
                  Out<Hkl> reindexed, Out<Choice> choices);
  static void cuda(Stream stream, const Params& params, EWALD_OBSERVATION_VIEWS, In<RowRange> crystals,
                   In<Known> reference, Out<Hkl> reindexed, Out<Choice> choices);
};

}  // namespace ewald::bragg
