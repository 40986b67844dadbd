// A 64-bit checksum for journals, checkpoints and fingerprints.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace ewald {

inline std::uint64_t hash_with(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 32;
}

/// Detects accidental changes. Files hold it, so it must stay as it is, which std::hash does not promise.
inline std::uint64_t hash_of(std::span<const std::byte> bytes) {
  std::uint64_t hash = ~bytes.size();  // So a record of zeros, as a crash may leave, fails its check.
  const auto add = [&](std::size_t first, std::size_t count) {
    std::uint64_t word = 0;
    std::memcpy(&word, &bytes[first], count);
    hash = hash_with(hash, word);
  };
  std::size_t first = 0;
  for (; first + 8 <= bytes.size(); first += 8) add(first, 8);
  if (first < bytes.size()) add(first, bytes.size() - first);
  return hash;
}
inline std::uint64_t hash_of(std::string_view text) { return hash_of(std::as_bytes(std::span(text))); }

}  // namespace ewald
