#include "runtime/io/stream/cbor_items.hpp"

#include <cbor.h>
#include <fmt/core.h>

#include <array>

#include "codelets/core/error.hpp"

namespace ewald::io::cbor {
namespace {

using Kind = Item::Kind;

constexpr std::size_t max_items = 1 << 20;
constexpr std::uint64_t until_break = UINT64_MAX;

/// What one call of the decoder finds.
struct Head {
  Item item;
  std::uint64_t children = 0;
  bool is_break = false;
};

cbor_callbacks make_callbacks() {
  static constexpr auto set = [](void* head, const Item& item, std::uint64_t children = 0) {
    *static_cast<Head*>(head) = {item, children};
  };
  static constexpr auto bounded = [](std::uint64_t count) { return count < max_items ? count : max_items; };
  const auto natural = [](void* head, auto value) { set(head, {.kind = Kind::natural, .value = value}); };
  const auto negative = [](void* head, auto value) {
    set(head, {.kind = Kind::real, .real = -1 - static_cast<double>(value)});
  };
  const auto real = [](void* head, auto value) { set(head, {.kind = Kind::real, .real = value}); };
  const auto string_in_pieces = [](void* head) { set(head, {}, until_break); };
  const auto null = [](void* head) { set(head, {.kind = Kind::null}); };
  cbor_callbacks own = cbor_empty_callbacks;
  own.uint8 = natural;
  own.uint16 = natural;
  own.uint32 = natural;
  own.uint64 = natural;
  own.negint8 = negative;
  own.negint16 = negative;
  own.negint32 = negative;
  own.negint64 = negative;
  own.float2 = real;
  own.float4 = real;
  own.float8 = real;
  own.null = null;
  own.undefined = null;
  own.byte_string_start = string_in_pieces;
  own.string_start = string_in_pieces;
  own.byte_string = [](void* head, cbor_data at, auto size) { set(head, {.kind = Kind::bytes, .content{at, size}}); };
  own.string = [](void* head, cbor_data at, auto size) { set(head, {.kind = Kind::text, .content{at, size}}); };
  own.array_start = [](void* head, auto count) { set(head, {.kind = Kind::array}, bounded(count)); };
  own.map_start = [](void* head, auto count) { set(head, {.kind = Kind::map}, 2 * bounded(count)); };
  own.indef_array_start = [](void* head) { set(head, {.kind = Kind::array}, until_break); };
  own.indef_map_start = [](void* head) { set(head, {.kind = Kind::map}, until_break); };
  own.tag = [](void* head, std::uint64_t tag) { set(head, {.kind = Kind::tag, .value = tag}, 1); };
  own.indef_break = [](void* head) { static_cast<Head*>(head)->is_break = true; };
  return own;
}

Head take_head(Bytes& left) {
  static const cbor_callbacks callbacks = make_callbacks();
  if (left.empty()) throw InputError("its CBOR is cut short");
  Head head;
  const cbor_decoder_result result = cbor_stream_decode(left.data(), left.size(), &callbacks, &head);
  if (result.status == CBOR_DECODER_ERROR) throw InputError("it is not CBOR");
  if (result.status != CBOR_DECODER_FINISHED || result.read == 0 || result.read > left.size() ||
      head.item.content.size() > left.size())
    throw InputError("its CBOR is cut short");
  left = left.subspan(result.read);
  return head;
}

void require(bool holds, std::string_view what, const char* kind) {
  if (!holds) throw InputError(fmt::format("{} must be {}", what, kind));
}

}  // namespace

std::vector<Item> parse(Bytes bytes) {
  struct Open {
    std::size_t item;
    std::uint64_t wanted, taken = 0;
  };
  std::vector<Item> items;
  std::vector<Open> open;
  do {
    const Head head = take_head(bytes);
    if (head.is_break) {
      if (open.empty() || open.back().wanted != until_break) throw InputError("it is not CBOR");
      open.back().wanted = open.back().taken;
    } else {
      if (items.size() == max_items) throw InputError(fmt::format("it has over {} items", max_items));
      if (!open.empty()) ++open.back().taken;
      open.push_back({items.size(), head.children});
      items.push_back(head.item);
    }
    for (; !open.empty() && open.back().taken == open.back().wanted; open.pop_back()) {
      Item& whole = items[open.back().item];
      whole.extent = items.size() - open.back().item;
      if (whole.kind == Kind::array || whole.kind == Kind::map) whole.value = open.back().taken;
      if (whole.kind == Kind::map && whole.value % 2 != 0) throw InputError("a key has no value");
    }
  } while (!open.empty());
  if (!bytes.empty()) throw InputError("it is not one item of CBOR");
  return items;
}

std::uint64_t Item::natural(std::string_view what) const {
  require(kind == Kind::natural, what, "a whole number that is not negative");
  return value;
}

double Item::number(std::string_view what) const {
  require(kind == Kind::natural || kind == Kind::real, what, "a number");
  return kind == Kind::real ? real : static_cast<double>(value);
}

std::string_view Item::text(std::string_view what) const {
  require(kind == Kind::text, what, "text");
  return {reinterpret_cast<const char*>(content.data()), content.size()};
}

Bytes Item::bytes(std::string_view what) const {
  require(kind == Kind::bytes, what, "one string of bytes");
  return content;
}

std::vector<const Item*> Item::children(Kind wanted, std::string_view what) const {
  require(kind == wanted, what, wanted == Kind::map ? "a map" : "an array");
  std::vector<const Item*> all;
  all.reserve(value);
  for (const Item* child = this + 1; child < this + extent; child += child->extent) all.push_back(child);
  return all;
}

const Item* Item::find(std::string_view key) const {
  require(kind == Kind::map, fmt::format("what holds {}", key), "a map");
  for (const Item* name = this + 1; name < this + extent;) {
    const Item* const found = name + name->extent;
    if (name->kind == Kind::text && name->text(key) == key) return found->kind == Kind::null ? nullptr : found;
    name = found + found->extent;
  }
  return nullptr;
}

Encoder& Encoder::head(const auto& encode, auto value) {
  std::array<std::uint8_t, 9> own{};
  const std::size_t size = encode(value, own.data(), own.size());
  for (const std::uint8_t byte : std::span(own).first(size)) bytes.push_back(byte);
  return *this;
}

Encoder& Encoder::natural(std::uint64_t value) { return head(cbor_encode_uint, value); }
Encoder& Encoder::real(double value) { return head(cbor_encode_double, value); }
Encoder& Encoder::array(std::size_t items) { return head(cbor_encode_array_start, items); }
Encoder& Encoder::map(std::size_t pairs) { return head(cbor_encode_map_start, pairs); }
Encoder& Encoder::tag(std::uint64_t value) { return head(cbor_encode_tag, value); }
Encoder& Encoder::start_bytes(std::size_t count) { return head(cbor_encode_bytestring_start, count); }

Encoder& Encoder::text(std::string_view value) {
  head(cbor_encode_string_start, value.size());
  bytes.insert(bytes.end(), value.begin(), value.end());
  return *this;
}

}  // namespace ewald::io::cbor
