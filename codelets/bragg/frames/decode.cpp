#include "codelets/bragg/frames/decode.hpp"

#include <lz4.h>

#include <cstring>

#include "codelets/bragg/frames/decode_steps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/frames/decode.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;
using Ints = op::ScalableTag<std::int32_t>;

/// Decoders fill a window in the first-level cache, from which whole vectors are masked and written to the image.
class ImageWriter {
 public:
  static constexpr std::size_t window = 256;

  ImageWriter(const Decode::Params& params, const std::uint32_t* mask, std::int32_t* image)
      : params_(params), mask_(reinterpret_cast<const std::uint8_t*>(mask)), image_(image) {}

  /// Has room for `window` values and a few vectors more.
  std::int32_t* next() { return values_ + filled_; }
  std::size_t count() const { return written_ + filled_; }
  void advance(std::size_t count) {
    filled_ += count;
    flush(filled_ / 64 * 64);
  }
  void finish() {
    std::fill_n(next(), 64, masked_pixel);
    advance(63);
    std::fill(image_ + written_, image_ + params_.shape.stride(), masked_pixel);
  }

 private:
  void flush(std::size_t count) {
    const Ints d;
    const auto least = op::Set(d, params_.trusted_min), most = op::Set(d, params_.trusted_max);
    const auto masked = op::Set(d, masked_pixel), saturated = op::Set(d, saturated_pixel);
    for (std::size_t first = 0; first < count; first += 64) {
      std::int32_t* const out = image_ + written_ + first;
      for (std::size_t i = 0; i < 64; i += 16) __builtin_prefetch(out + 4 * window + i, 1, 2);
      std::uint64_t bits = 0;
      std::memcpy(&bits, mask_ + (written_ + first) / 8, sizeof bits);
      for (std::size_t i = 0; i < 64; i += op::Lanes(d)) {
        const auto v = op::Load(d, values_ + first + i);
        op::StoreU(op::IfThenElse(op::Lt(v, least), masked, op::IfThenElse(op::Gt(v, most), saturated, v)), d, out + i);
      }
      if (bits == ~std::uint64_t{0}) {
        std::fill_n(out, 64, masked_pixel);
      } else {
        for (; bits != 0; bits &= bits - 1) out[hwy::Num0BitsBelowLS1Bit_Nonzero64(bits)] = masked_pixel;
      }
    }
    written_ += count;
    filled_ -= count;
    std::memmove(values_, values_ + count, filled_ * sizeof(std::int32_t));
  }

  const Decode::Params& params_;
  const std::uint8_t* mask_;
  std::int32_t* image_;
  std::size_t written_ = 0, filled_ = 0;
  alignas(64) std::int32_t values_[window + 256];
};

/// Running sums of 16 one-byte deltas, which fit in 16 bits, on top of `last`. Returns the new last value.
HWY_INLINE op::Vec<Ints> add_up_16(const std::uint8_t* deltas, op::Vec<Ints> last, std::int32_t* out) {
  const Ints d;
  const op::CappedTag<std::int16_t, 16> shorts;
  const op::Rebind<std::int8_t, decltype(shorts)> bytes;
  const op::Rebind<std::int16_t, Ints> half;
  alignas(32) std::int16_t sums[16];
  for (std::size_t i = 0; i < 16; i += op::Lanes(shorts)) {
    auto v = op::PromoteTo(shorts, op::LoadU(bytes, reinterpret_cast<const std::int8_t*>(deltas) + i));
    v = op::Add(v, op::ShiftLeftLanes<1>(shorts, v));
    v = op::Add(v, op::ShiftLeftLanes<2>(shorts, v));
    v = op::Add(v, op::ShiftLeftLanes<4>(shorts, v));
    op::Store(v, shorts, sums + i);  // Each group of eight by itself.
  }
  const auto first_eight = op::Set(d, sums[7]);
  for (std::size_t i = 0; i < 16; i += op::Lanes(d)) {
    const auto in_second = op::Gt(op::Iota(d, i), op::Set(d, 7));
    const auto own = op::Add(op::PromoteTo(d, op::Load(half, sums + i)), op::IfThenElseZero(in_second, first_eight));
    op::StoreU(op::Add(own, last), d, out + i);
  }
  return op::Add(last, op::Add(first_eight, op::Set(d, sums[15])));
}

bool decode_byte_offset(const std::uint8_t* at, std::size_t size, std::size_t pixels, ImageWriter& writer) {
  const Ints d;
  const op::FixedTag<std::uint8_t, 16> bytes;
  const std::uint8_t* const end = at + size;
  auto last = op::Zero(d);
  while (writer.count() < pixels) {
    std::int32_t* const out = writer.next();
    const std::size_t wanted = std::min(ImageWriter::window, pixels - writer.count());
    std::size_t done = 0;
    while (done < wanted) {
      if (end - at >= 16 && wanted - done >= 16) {
        const auto escapes = op::Eq(op::LoadU(bytes, at), op::Set(bytes, byte_offset_escape));
        const auto after = add_up_16(at, last, out + done);
        if (HWY_LIKELY(op::AllFalse(bytes, escapes))) {
          last = after;
          at += 16;
          done += 16;
          continue;
        }
        const std::size_t plain = op::FindKnownFirstTrue(bytes, escapes);
        at += plain;
        done += plain;
        if (plain > 0) last = op::Set(d, out[done - 1]);
      }
      do {
        if (at == end) return false;
        const Token token = read_token(at, end - at);
        if (token.bytes > end - at) return false;
        at += token.bytes;
        last = op::Add(last, op::Set(d, static_cast<std::int32_t>(token.delta)));
        out[done++] = op::GetLane(last);
      } while (done < wanted && at != end && *at == byte_offset_escape);
    }
    writer.advance(done);
  }
  return at == end;
}

/// widen() for a vector.
HWY_INLINE op::Vec<Ints> widen_all(const Packing& packing, op::Vec<Ints> bits) {
  const Ints d;
  const int unused = 32 - 8 * packing.element_bytes;
  if (packing.is_signed) return op::ShiftRightSame(op::ShiftLeftSame(bits, unused), unused);
  const auto all_ones = op::Set(d, static_cast<std::int32_t>(0xFFFFFFFFU >> unused));
  return op::IfThenElse(op::Eq(bits, all_ones), op::Set(d, masked_pixel),
                        op::IfNegativeThenElse(bits, op::Set(d, saturated_pixel), bits));
}

void write_elements(const Packing& packing, const std::uint8_t* from, std::size_t count, ImageWriter& writer) {
  const Ints d;
  const op::Rebind<std::uint8_t, Ints> one;
  const op::Rebind<std::uint16_t, Ints> two;
  const op::Repartition<std::uint8_t, decltype(two)> bytes_of_two;
  const op::Repartition<std::uint8_t, Ints> bytes_of_four;
  const std::size_t bytes = packing.element_bytes;
  while (count > 0) {
    const std::size_t piece = std::min(count, ImageWriter::window);
    std::int32_t* const out = writer.next();
    std::size_t i = 0;
    for (; i + op::Lanes(d) <= piece; i += op::Lanes(d), from += op::Lanes(d) * bytes) {
      const auto bits = bytes == 4   ? op::BitCast(d, op::LoadU(bytes_of_four, from))
                        : bytes == 2 ? op::PromoteTo(d, op::BitCast(two, op::LoadU(bytes_of_two, from)))
                                     : op::PromoteTo(d, op::LoadU(one, from));
      op::StoreU(widen_all(packing, bits), d, out + i);
    }
    for (; i < piece; ++i, from += bytes) out[i] = widen(packing, read_element(from, packing.element_bytes));
    writer.advance(piece);
    count -= piece;
  }
}

using Bytes = op::ScalableTag<std::uint8_t>;
constexpr std::size_t width = op::MaxLanes(Bytes{});

/// Gathers one byte of each element from a vector, or the `left` bytes, of each of its eight bit planes. Row i of `out`
/// gets the i-th sixteen of every 128 elements.
HWY_INLINE void unshuffle(const std::uint8_t* planes, std::size_t plane_bytes, std::size_t left,
                          std::uint8_t (&out)[8][width]) {
  const Bytes d;
  const op::Repartition<std::uint16_t, Bytes> wide;
  op::Vec<Bytes> rows[8], mixed[8];
  if (HWY_LIKELY(left >= width)) {
    for (int i = 0; i < 8; ++i) rows[i] = op::LoadU(d, planes + i * plane_bytes);
  } else {
    for (int i = 0; i < 8; ++i) {
      std::memset(out[i], 0, width);
      std::memcpy(out[i], planes + i * plane_bytes, left);
      rows[i] = op::Load(d, out[i]);
    }
  }
  // Three exchanges transpose 8 x 8 bits in every column of bytes: row i then holds element i of each group of eight.
  for (int step = 4, pattern = 0x0F; step > 0; step /= 2, pattern ^= pattern << step) {
    for (int i = 0; i < 8; ++i) {
      if ((i & step) != 0) continue;
      const auto high = op::BitCast(d, op::ShiftRightSame(op::BitCast(wide, rows[i]), step));
      const auto change = op::And(op::Xor(high, rows[i + step]), op::Set(d, pattern));
      rows[i + step] = op::Xor(rows[i + step], change);
      rows[i] = op::Xor(rows[i], op::BitCast(d, op::ShiftLeftSame(op::BitCast(wide, change), step)));
    }
  }
  for (int round = 0; round < 3; ++round) {
    for (int i = 0; i < 4; ++i) {
      mixed[2 * i] = op::InterleaveLower(d, rows[i], rows[i + 4]);
      mixed[2 * i + 1] = op::InterleaveUpper(d, rows[i], rows[i + 4]);
    }
    for (int i = 0; i < 8; ++i) rows[i] = mixed[i];
  }
  for (int i = 0; i < 8; ++i) op::Store(rows[i], d, out[i]);
}

template <int ElementBytes>
void write_shuffled_as(Packing packing, const std::uint8_t* block, std::size_t count, ImageWriter& writer) {
  const Ints d;
  const op::Rebind<std::uint8_t, Ints> one;
  const std::size_t plane_bytes = count / 8;
  packing.element_bytes = ElementBytes;  // Now a constant.
  alignas(64) std::uint8_t bytes[ElementBytes][8][width];
  for (std::size_t first = 0; first < plane_bytes; first += width) {
    for (int b = 0; b < ElementBytes; ++b)
      unshuffle(block + 8 * b * plane_bytes + first, plane_bytes, plane_bytes - first, bytes[b]);
    for (std::size_t column = 0; column < width && first + column < plane_bytes; column += 16) {
      std::int32_t* const out = writer.next();
      for (std::size_t i = 0; i < 128; i += op::Lanes(d)) {
        auto bits = op::Zero(d);
        for (int b = ElementBytes - 1; b >= 0; --b)
          bits = op::Or(op::ShiftLeft<8>(bits), op::PromoteTo(d, op::Load(one, &bytes[b][i / 16][column + i % 16])));
        op::StoreU(widen_all(packing, bits), d, out + i);
      }
      writer.advance(8 * std::min<std::size_t>(16, plane_bytes - first - column));
    }
  }
}

void write_shuffled(const Packing& packing, const std::uint8_t* block, std::size_t count, ImageWriter& writer) {
  const int bytes = packing.element_bytes;
  (bytes == 4   ? write_shuffled_as<4>
   : bytes == 2 ? write_shuffled_as<2>
                : write_shuffled_as<1>)(packing, block, count, writer);
}

bool decode_blocks(const Packing& packing, const BlockTable& table, const std::uint32_t* starts,
                   const std::uint8_t* stored, std::size_t pixels, std::uint8_t* block, ImageWriter& writer) {
  const bool is_shuffled = packing.encoding == Encoding::bitshuffle_lz4;
  const std::size_t total = bytes_in_blocks(packing, pixels);
  for (std::size_t i = 0; i < table.blocks; ++i) {
    const int size = static_cast<int>(std::min<std::size_t>(table.block_bytes, total - i * table.block_bytes));
    const int packed = static_cast<int>(starts[i + 1] - starts[i] - 4);
    const std::uint8_t* from = stored + starts[i] + 4;
    if (is_shuffled || packed != size) {
      if (LZ4_decompress_safe(reinterpret_cast<const char*>(from), reinterpret_cast<char*>(block), packed, size) !=
          size) {
        return false;
      }
      from = block;
    }
    (is_shuffled ? write_shuffled : write_elements)(packing, from, size / packing.element_bytes, writer);
  }
  write_elements(packing, stored + starts[table.blocks], pixels - writer.count(), writer);
  return true;
}

void calibrate_panel(const PanelGeometry& panel, int image_width, std::int32_t* image) {
  for (int y = 0; y < panel.height; ++y) {
    std::int32_t* const row = image + static_cast<std::size_t>(panel.image_y + y) * image_width + panel.image_x;
    for (int x = 0; x < panel.width; ++x) row[x] = calibrate(panel, row[x]);
  }
}

}  // namespace

bool decode_frame(const Decode::Params& params, int frame, const std::uint8_t* stored, const std::uint32_t* block_table,
                  const std::uint32_t* mask, In<PanelGeometry> panels, std::byte* scratch, std::int32_t* image) {
  const Packing& packing = params.packings[frame];
  const std::size_t pixels = params.shape.pixels();
  ImageWriter writer(params, mask, image);
  if (packing.encoding == Encoding::raw) {
    write_elements(packing, stored + packing.start, pixels, writer);
  } else if (packing.encoding == Encoding::byte_offset) {
    if (!decode_byte_offset(stored + packing.start, packing.size, pixels, writer)) return false;
  } else if (!decode_blocks(packing, params.tables[frame], block_table + params.tables[frame].first, stored, pixels,
                            reinterpret_cast<std::uint8_t*>(scratch), writer)) {
    return false;
  }
  writer.finish();
  if (params.by_panel) {
    for (const PanelGeometry& panel : panels) calibrate_panel(panel, params.shape.width, image);
  }
  return true;
}

}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(decode_frame);

std::size_t Decode::scratch_bytes(const Params& params) { return decode_scratch_stride(params) * params.frames; }

void Decode::cpu(const Params& params, Many<In<std::uint8_t>> stored, In<std::uint32_t> block_table,
                 In<std::uint32_t> mask, In<PanelGeometry> panels, Scratch<std::byte> scratch, Out<std::int32_t> images,
                 InOut<FrameState> frames) {
  for (int i = 0; i < params.frames; ++i) {
    if (!HWY_DYNAMIC_DISPATCH(decode_frame)(params, i, stored[i].data, block_table.data, mask.data, panels,
                                            scratch.data, images.data + i * params.shape.stride())) {
      frames[i].is_damaged = 1;
    }
  }
}

}  // namespace ewald::bragg
#endif
