// What a detector sends.
#include "runtime/io/stream/messages.hpp"
#include "tests/fuzz/decoding.hpp"
#include "tests/fuzz/harness.hpp"

namespace ewald::fuzz {
namespace {

EWALD_FUZZ_TARGET(stream_message) {
  constexpr std::size_t max_decoded_bytes = 1 << 18;
  std::vector<std::uint8_t> all(bytes.begin(), bytes.end());
  for (const auto& [name, format, chunk] : io::stream::read_message(all).channels) {
    if (format.plain_bytes() > max_decoded_bytes) continue;
    const auto size = static_cast<std::uint32_t>(chunk.size());
    Decoding({{nullptr, all.data() + (chunk.data() - all.data()), size},
              {format.encoding, format.element_bytes, format.is_signed, 0, size},
              format.width,
              format.height})
        .run_on_core();
  }
}

}  // namespace
}  // namespace ewald::fuzz
