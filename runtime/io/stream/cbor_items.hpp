// CBOR through libcbor's streaming interface, which unlike its trees copies no byte string.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace ewald::io::cbor {

using Bytes = std::span<const std::uint8_t>;

/// One of the items that `parse` gives. It is followed there by its content, so use it only by reference. The accessors
/// throw InputError for an item of another kind, and name it by `what`.
struct Item {
  enum class Kind : std::uint8_t { natural, real, bytes, text, array, map, tag, null, other };

  std::uint64_t natural(std::string_view what) const;
  double number(std::string_view what) const;
  std::string_view text(std::string_view what) const;
  Bytes bytes(std::string_view what) const;
  /// Those of a map are its keys and values in turn.
  std::vector<const Item*> children(Kind wanted, std::string_view what) const;
  /// A map's value, or nullptr if it is absent or null.
  const Item* find(std::string_view key) const;
  bool has_tag(std::uint64_t tag) const { return kind == Kind::tag && value == tag; }
  const Item& tagged() const { return this[1]; }

  Kind kind = Kind::other;
  std::uint32_t extent = 1;  // Items, with all its content.
  std::uint64_t value = 0;   // A natural number, a tag, or a count of children.
  double real = 0;
  Bytes content{};
};

/// The one item that the bytes hold, and then its content. They point into the bytes. Throws InputError.
std::vector<Item> parse(Bytes bytes);

class Encoder {
 public:
  Encoder& natural(std::uint64_t value);
  Encoder& real(double value);
  Encoder& text(std::string_view value);
  Encoder& array(std::size_t items);
  Encoder& map(std::size_t pairs);
  Encoder& tag(std::uint64_t value);
  /// So many bytes must follow.
  Encoder& start_bytes(std::size_t count);

  std::vector<std::uint8_t> bytes;

 private:
  Encoder& head(const auto& encode, auto value);
};

}  // namespace ewald::io::cbor
