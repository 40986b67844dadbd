#include "codelets/bragg/frames/decode.hpp"
#include "codelets/bragg/frames/decode_steps.hpp"
#include "codelets/bragg/team.cuh"

namespace ewald::bragg {
namespace {

constexpr int threads = 256;
constexpr int segment = byte_offset_tile / threads;
using Team = BlockTeam<threads>;

/// Every kernel takes the frame from blockIdx.y, and leaves frames of other encodings alone.
struct Batch {
  Decode::Params params;
  const std::uint8_t* stored[max_frames_in_batch];
  const std::uint32_t* block_table;
  const std::uint32_t* mask;
  std::byte* scratch;
  std::size_t scratch_stride;
  std::int32_t* images;
  FrameState* frames;

  __device__ const Packing& packing() const { return params.packings[blockIdx.y]; }
  template <class T>
  __device__ T* own_scratch() const {
    return reinterpret_cast<T*>(scratch + blockIdx.y * scratch_stride);
  }
  __device__ std::int32_t* image() const { return images + blockIdx.y * params.shape.stride(); }
  __device__ void write(std::size_t pixel, std::int32_t value) const {
    const bool is_masked = (__ldg(mask + pixel / 32) >> pixel % 32 & 1) != 0;
    image()[pixel] = is_masked ? masked_pixel : trust(value, params.trusted_min, params.trusted_max);
  }
  __device__ void mark_damaged() const { frames[blockIdx.y].is_damaged = 1; }
};

EWALD_HOST_DEVICE unsigned tiles_of(const Packing& packing) {
  return packing.encoding == Encoding::byte_offset ? packing.size / byte_offset_tile + 2 : 0;
}

/// A frame's byte offsets, cut into tiles at aligned addresses.
struct Tokens {
  __device__ explicit Tokens(const Batch& batch)
      : bytes(batch.stored[blockIdx.y] + batch.packing().start),
        size(batch.packing().size),
        entries(batch.own_scratch<std::uint64_t>() + tiles_of(batch.packing())) {}

  __device__ std::int64_t segment_start(std::int64_t i) const {
    return i * segment - static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(bytes) % segment);
  }
  __device__ std::int64_t tile_start(std::int64_t tile) const {
    return min(max(segment_start(tile * threads), std::int64_t{0}), size);
  }

  /// A byte starts a token if no escape before it could reach over it, whether or not that escape is itself a token.
  /// This is the nearest such byte up to `position`, or -1 if there is none from `earliest` on.
  __device__ std::int64_t sure_token(std::int64_t position, std::int64_t earliest) const {
    for (std::int64_t i = position - 1; i >= 0 && position - i <= 14; --i) {
      if (bytes[i] == byte_offset_escape && i + read_token(bytes + i, size - i).bytes > position) position = i;
      if (position < earliest) return -1;
    }
    return position;
  }

  /// The first token at or after `position`, parsing from the token `at`.
  __device__ std::int64_t parse_to(std::int64_t at, std::int64_t position) const {
    while (at < position) at += read_token(bytes + at, size - at).bytes;
    return at;
  }

  const std::uint8_t* bytes;
  std::int64_t size;
  std::uint64_t* entries;  // How far into each tile its first token starts: 0 to 14 bytes.
};

/// A tile's entry usually follows from the few bytes before it. After a whole tile of bytes that all look like
/// overlapping escapes it depends on the entry of that tile: four bits then hold the answer for each of the fifteen.
__global__ void __launch_bounds__(1024) find_entries(const __grid_constant__ Batch batch) {
  constexpr std::uint64_t is_dependent = std::uint64_t{1} << 63;
  const Tokens tokens(batch);
  const unsigned tiles = tiles_of(batch.packing());
  std::uint64_t* const answers = tokens.entries + tiles;
  for (std::int64_t tile = threadIdx.x; tile < tiles; tile += blockDim.x) {
    const std::int64_t start = tokens.tile_start(tile), before = tokens.tile_start(tile - 1);
    const std::int64_t sure = tokens.sure_token(start, before);
    std::uint64_t answer = sure < 0 ? is_dependent : tokens.parse_to(sure, start) - start;
    for (int entry = 0; entry < 15 && sure < 0; ++entry)
      answer |= (tokens.parse_to(before + entry, start) - start) << 4 * entry;
    answers[tile] = answer;
  }
  __syncthreads();
  for (unsigned tile = threadIdx.x; tile < tiles; tile += blockDim.x) {
    if (answers[tile] >= is_dependent) continue;
    std::uint64_t entry = tokens.entries[tile] = answers[tile];
    for (unsigned next = tile + 1; next < tiles && answers[next] >= is_dependent; ++next)
      tokens.entries[next] = entry = answers[next] >> 4 * entry & 15;
  }
}

__device__ bool has_escape(uint4 words) {
  constexpr unsigned escapes = 0x80808080;
  return (__vcmpeq4(words.x, escapes) | __vcmpeq4(words.y, escapes) | __vcmpeq4(words.z, escapes) |
          __vcmpeq4(words.w, escapes)) != 0;
}

/// The tokens that start in one thread's 16 aligned bytes.
class Segment {
 public:
  __device__ explicit Segment(const Batch& batch)
      : bytes_(batch.stored[blockIdx.y] + batch.packing().start), size_(batch.packing().size) {
    const Tokens tokens(batch);
    first_ = tokens.segment_start(thread_index());
    end_ = min(first_ + segment, size_);
    if (first_ >= segment && first_ + segment <= size_) {
      words_ = __ldg(reinterpret_cast<const uint4*>(bytes_ + first_));
      is_plain_ = !has_escape(words_) && !has_escape(__ldg(reinterpret_cast<const uint4*>(bytes_ + first_) - 1));
    }
    if (is_plain_ || first_ >= size_) return;
    const std::int64_t position = max(first_, std::int64_t{0}), tile = tokens.tile_start(blockIdx.x);
    const std::int64_t sure = tokens.sure_token(position, tile);
    first_ = tokens.parse_to(sure >= 0 ? sure : tile + tokens.entries[blockIdx.x], position);
  }

  /// Returns false if the stream ends within a token.
  template <class F>
  __device__ bool for_each_delta(const F& take) const {
    if (is_plain_) {
      const unsigned words[4] = {words_.x, words_.y, words_.z, words_.w};
#pragma unroll
      for (int i = 0; i < segment; ++i)
        take(static_cast<std::uint32_t>(static_cast<std::int8_t>(words[i / 4] >> i % 4 * 8)));
      return true;
    }
    for (std::int64_t at = first_; at < end_;) {
      const Token token = read_token(bytes_ + at, size_ - at);
      at += token.bytes;
      if (at > size_) return false;
      take(token.delta);
    }
    return true;
  }

  /// The tokens in the low half and the sum of their deltas in the high half, so that one addition serves both.
  __device__ std::uint64_t total(const Batch& batch) const {
    std::uint32_t count = 0, sum = 0;
    const auto add = [&](std::uint32_t delta) {
      ++count;
      sum += delta;
    };
    if (!for_each_delta(add)) batch.mark_damaged();
    return std::uint64_t{sum} << 32 | count;
  }

 private:
  const std::uint8_t* bytes_;
  std::int64_t size_, first_, end_;
  uint4 words_{};
  bool is_plain_ = false;
};

__global__ void total_tiles(const __grid_constant__ Batch batch) {
  if (blockIdx.x >= tiles_of(batch.packing())) return;
  const std::uint64_t total = Team::sum(Segment(batch).total(batch));
  if (threadIdx.x == 0) batch.own_scratch<std::uint64_t>()[blockIdx.x] = total;
}

__global__ void scan_tiles(const __grid_constant__ Batch batch) {
  const unsigned tiles = tiles_of(batch.packing());
  if (tiles == 0) return;
  auto* const totals = batch.own_scratch<std::uint64_t>();
  std::uint64_t total = 0;
  for (unsigned first = 0; first < tiles; first += threads) {
    const unsigned i = first + threadIdx.x;
    const std::uint64_t before = Team::offset(i < tiles ? totals[i] : 0, total);
    if (i < tiles) totals[i] = before;
  }
  const std::size_t pixels = batch.params.shape.pixels();
  if (static_cast<std::uint32_t>(total) != pixels) batch.mark_damaged();
  for (std::size_t i = pixels + threadIdx.x; i < batch.params.shape.stride(); i += threads) {
    batch.image()[i] = masked_pixel;
  }
}

__global__ void expand_tiles(const __grid_constant__ Batch batch) {
  __shared__ std::uint32_t values[byte_offset_tile + byte_offset_tile / 32];  // Padded against bank conflicts.
  if (blockIdx.x >= tiles_of(batch.packing())) return;
  const Segment own(batch);
  const std::uint64_t start = batch.own_scratch<std::uint64_t>()[blockIdx.x];
  std::uint64_t end = start;
  const std::uint64_t before = Team::offset(own.total(batch), end);
  std::uint32_t position = before - start, value = before >> 32;
  own.for_each_delta([&](std::uint32_t delta) {
    values[position + position / 32] = value += delta;
    ++position;
  });
  __syncthreads();
  const std::uint32_t first = start, count = end - start;
#pragma unroll 4
  for (std::uint32_t i = threadIdx.x; i < count; i += threads) {
    if (first + i < batch.params.shape.pixels()) batch.write(first + i, values[i + i / 32]);
  }
}

/// A warp parses an LZ4 block in step, and shares each copy.
__device__ bool unpack_block(const std::uint8_t* in, std::uint32_t packed, std::uint8_t* out, std::uint32_t size) {
  const unsigned lane = WarpTeam::rank();
  std::uint32_t read = 0, written = 0;
  const auto extend = [&](std::uint32_t length) {
    for (bool more = length == 15; more && read < packed && length <= size; ++read) {
      length += in[read];
      more = in[read] == 255;
    }
    return length;
  };
  while (read < packed) {
    const std::uint32_t token = in[read++], literals = extend(token >> 4);
    if (literals > packed - read || literals > size - written) return false;
    for (std::uint32_t i = lane; i < literals; i += 32) out[written + i] = in[read + i];
    read += literals;
    written += literals;
    if (read == packed) return written == size;
    if (packed - read < 2) return false;
    const std::uint32_t distance = in[read] | in[read + 1] << 8;
    read += 2;
    const std::uint32_t matched = extend(token & 15) + 4;
    if (distance == 0 || distance > written || matched > size - written) return false;
    __syncwarp();
    // A match that overlaps itself repeats the last `distance` bytes.
    const std::uint8_t* const from = out + written - distance;
    for (std::uint32_t i = lane; i < matched; i += 32) out[written + i] = from[i < distance ? i : i % distance];
    written += matched;
  }
  return false;
}

__global__ void unpack_blocks(const __grid_constant__ Batch batch) {
  const BlockTable& table = batch.params.tables[blockIdx.y];
  const std::size_t block = thread_index() / 32;
  if (block >= table.blocks) return;
  const std::uint32_t* const starts = batch.block_table + table.first + block;
  const std::size_t first = block * table.block_bytes;
  const std::uint32_t packed = starts[1] - starts[0] - 4;
  const std::uint32_t size =
      min(std::size_t{table.block_bytes}, bytes_in_blocks(batch.packing(), batch.params.shape.pixels()) - first);
  const std::uint8_t* const in = batch.stored[blockIdx.y] + starts[0] + 4;
  std::uint8_t* const out = batch.own_scratch<std::uint8_t>() + first;
  if (batch.packing().encoding == Encoding::lz4 && packed == size) {
    for (std::uint32_t i = WarpTeam::rank(); i < size; i += 32) out[i] = in[i];
  } else if (!unpack_block(in, packed, out, size)) {
    batch.mark_damaged();
  }
}

/// A thread takes eight pixels, which is one byte of each bit plane.
__global__ void write_elements(const __grid_constant__ Batch batch) {
  __shared__ std::uint32_t values[threads * 9];
  const Packing& packing = batch.packing();
  if (packing.encoding == Encoding::byte_offset) return;
  const BlockTable& table = batch.params.tables[blockIdx.y];
  const std::size_t pixels = batch.params.shape.pixels(), bytes = packing.element_bytes;
  const std::size_t shuffled = packing.encoding == Encoding::bitshuffle_lz4 ? pixels / 8 * 8 : 0;
  if (const std::uint32_t own = thread_index() * 8; own < shuffled) {
    const std::uint32_t per_block = table.block_bytes / packing.element_bytes, first = own / per_block * per_block;
    const std::uint32_t plane_bytes = min(std::size_t{per_block}, shuffled - first) / 8;
    const std::uint8_t* plane = batch.own_scratch<std::uint8_t>() + first * bytes + (own - first) / 8;
    std::uint32_t elements[8] = {};
    for (std::size_t b = 0; b < bytes; ++b) {
      std::uint64_t bits = 0;
#pragma unroll
      for (int i = 0; i < 8; ++i, plane += plane_bytes) bits |= std::uint64_t{*plane} << 8 * i;
      bits = transpose_bits(bits);
#pragma unroll
      for (int i = 0; i < 8; ++i) elements[i] |= static_cast<std::uint32_t>(bits >> 8 * i & 255) << 8 * b;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) values[threadIdx.x * 9 + i] = elements[i];
  }
  __syncthreads();
  const std::uint8_t* const stored = batch.stored[blockIdx.y];
  const std::uint8_t* const plain = packing.encoding == Encoding::raw ? stored + packing.start
                                    : packing.encoding == Encoding::lz4
                                        ? batch.own_scratch<std::uint8_t>()
                                        : stored + batch.block_table[table.first + table.blocks];
  for (unsigned i = threadIdx.x; i < threads * 8; i += threads) {
    const std::size_t pixel = std::size_t{blockIdx.x} * threads * 8 + i;
    if (pixel < pixels) {
      const std::uint32_t bits =
          pixel < shuffled ? values[i + i / 8] : read_element(plain + (pixel - shuffled) * bytes, bytes);
      batch.write(pixel, widen(packing, bits));
    } else if (pixel < batch.params.shape.stride()) {
      batch.image()[pixel] = masked_pixel;
    }
  }
}

__global__ void calibrate_panels(const __grid_constant__ Batch batch, In<PanelGeometry> panels) {
  const PanelGeometry& panel = panels[blockIdx.z];
  for (int y = blockIdx.x; y < panel.height; y += gridDim.x) {
    std::int32_t* const row = batch.image() + std::size_t(panel.image_y + y) * batch.params.shape.width + panel.image_x;
    for (int x = threadIdx.x; x < panel.width; x += threads) row[x] = calibrate(panel, row[x]);
  }
}

}  // namespace

void Decode::cuda(Stream stream, const Params& params, Many<In<std::uint8_t>> stored, In<std::uint32_t> block_table,
                  In<std::uint32_t> mask, In<PanelGeometry> panels, Scratch<std::byte> scratch,
                  Out<std::int32_t> images, InOut<FrameState> frames) {
  Batch batch{params,      {},         block_table.data, mask.data, scratch.data, decode_scratch_stride(params),
              images.data, frames.data};
  unsigned tiles = 0, blocks = 0;
  bool has_elements = false;
  for (int i = 0; i < params.frames; ++i) {
    batch.stored[i] = stored[i].data;
    tiles = std::max(tiles, tiles_of(params.packings[i]));
    blocks = std::max(blocks, params.tables[i].blocks);
    has_elements |= params.packings[i].encoding != Encoding::byte_offset;
  }
  const auto grid = [&](unsigned x, unsigned z = 1) { return dim3(x, params.frames, z); };
  if (tiles > 0) {
    find_entries<<<grid(1), 1024, 0, stream>>>(batch);
    total_tiles<<<grid(tiles), threads, 0, stream>>>(batch);
    scan_tiles<<<grid(1), threads, 0, stream>>>(batch);
    expand_tiles<<<grid(tiles), threads, 0, stream>>>(batch);
  }
  if (blocks > 0) unpack_blocks<<<grid(blocks_for(blocks, 4)), 128, 0, stream>>>(batch);
  if (has_elements) write_elements<<<grid(blocks_for(params.shape.stride(), threads * 8)), threads, 0, stream>>>(batch);
  if (params.by_panel) {
    calibrate_panels<<<grid(blocks_for(512, panels.size), panels.size), threads, 0, stream>>>(batch, panels);
  }
}

}  // namespace ewald::bragg
