// MD5 (RFC 1321) is one long chain of dependent steps, so only several messages at once fill a core's vectors.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ewald::bragg {

inline constexpr std::size_t md5_lanes = 16;

using Md5 = std::array<std::uint8_t, 16>;

/// Of at most md5_lanes messages.
std::vector<Md5> md5_of_each(std::span<const std::span<const std::uint8_t>> messages);

}  // namespace ewald::bragg
