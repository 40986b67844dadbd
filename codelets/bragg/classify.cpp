#include "codelets/bragg/classify.hpp"

#include <array>
#include <numeric>
#include <utility>

namespace ewald::bragg {

void Classify::cpu(const Params& params, EWALD_OBSERVATION_VIEWS, Out<std::uint64_t> scratch, Out<std::uint32_t> ranks,
                   Out<std::uint32_t> starts, Out<std::uint32_t> keys, Out<std::uint32_t> count) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, dpsi};
  // A radix sort of the keys, each with its observation in the low half.
  constexpr int digit = 11, passes = 3, bins = 1 << digit;
  std::uint64_t *from = scratch.data, *to = from + hkl.size;
  std::array<std::array<std::uint32_t, bins>, passes> places{};
  for (std::size_t i = 0; i < hkl.size; ++i) {
    const std::uint32_t key = key_of(params.keying, columns, i);
    from[i] = std::uint64_t{key} << 32 | i;
    for (int pass = 0; pass < passes; ++pass) ++places[pass][key >> digit * pass & (bins - 1)];
  }
  for (int pass = 0; pass < passes; ++pass) {
    std::exclusive_scan(places[pass].begin(), places[pass].end(), places[pass].begin(), 0U);
    for (std::size_t i = 0; i < hkl.size; ++i)
      to[places[pass][from[i] >> (32 + digit * pass) & (bins - 1)]++] = from[i];
    std::swap(from, to);
  }
  std::uint32_t found = 0;
  for (std::uint32_t i = 0; i < hkl.size; ++i) {
    ranks[static_cast<std::uint32_t>(from[i])] = i;
    if (i > 0 && from[i] >> 32 == from[i - 1] >> 32) continue;
    starts[found] = i;
    keys[found++] = from[i] >> 32;
  }
  starts[found] = hkl.size;
  count[0] = found;
}

}  // namespace ewald::bragg
