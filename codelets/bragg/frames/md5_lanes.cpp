#include "codelets/bragg/frames/md5_lanes.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/frames/md5_lanes.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;
using Words = op::CappedTag<std::uint32_t, md5_lanes>;
using Vector = op::Vec<Words>;
constexpr std::size_t lanes = op::MaxLanes(Words());

template <int Step>
HWY_INLINE void step(Vector (&state)[4], const Vector (&block)[16], const std::uint32_t* sines) {
  constexpr int round = Step / 16;
  constexpr int shifts[4][4] = {{7, 12, 17, 22}, {5, 9, 14, 20}, {4, 11, 16, 23}, {6, 10, 15, 21}};
  constexpr int words[4] = {Step, 5 * Step + 1, 3 * Step + 5, 7 * Step};
  Vector& a = state[(64 - Step) % 4];
  const Vector b = state[(65 - Step) % 4], c = state[(66 - Step) % 4], d = state[(67 - Step) % 4];
  const Vector mixed = round == 0   ? op::BitwiseIfThenElse(b, c, d)
                       : round == 1 ? op::BitwiseIfThenElse(d, b, c)
                       : round == 2 ? op::Xor3(b, c, d)
                                    : op::Xor(c, op::Or(b, op::Not(d)));
  const Vector ready = op::Add(a, op::Add(block[words[round] % 16], op::Set(Words(), sines[Step])));
  a = op::Add(b, op::RotateRight<32 - shifts[round][Step % 4]>(op::Add(ready, mixed)));
}

template <int... Steps>
HWY_INLINE void all_steps(Vector (&state)[4], const Vector (&block)[16], const std::uint32_t* sines,
                          std::integer_sequence<int, Steps...> /*steps*/) {
  (step<Steps>(state, block, sines), ...);
}

/// Turns a row of words for each lane into a vector for each word, by perfect shuffles.
HWY_INLINE void load_transposed(const std::uint8_t* const* messages, std::size_t offset, Vector* to) {
  const Words d;
  Vector rows[lanes];
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes; ++i)
    rows[i] = op::BitCast(d, op::LoadU(op::Repartition<std::uint8_t, Words>(), messages[i] + offset));
#pragma GCC unroll 4
  for (std::size_t pass = 1; pass < lanes; pass *= 2) {
    Vector next[lanes];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < lanes / 2; ++i) {
#if HWY_TARGET != HWY_SCALAR
      next[2 * i] = op::InterleaveWholeLower(d, rows[i], rows[i + lanes / 2]);
      next[2 * i + 1] = op::InterleaveWholeUpper(d, rows[i], rows[i + lanes / 2]);
#endif
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < lanes; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (std::size_t i = 0; i < lanes; ++i) to[i] = rows[i];
}

/// `states` has each of the four words for all lanes in turn. Every lane has bytes, also beyond the messages.
void add_blocks(std::uint32_t* states, std::size_t messages, const std::uint8_t* const* bytes, std::size_t blocks,
                const std::uint32_t* sines) {
  constexpr std::size_t prefetched_bytes = 512;  // The processor does not follow so many streams by itself.
  const Words d;
  for (std::size_t lane = 0; lane < messages; lane += lanes) {
    Vector sums[4];
    for (std::size_t i = 0; i < 4; ++i) sums[i] = op::LoadU(d, states + i * md5_lanes + lane);
    for (std::size_t number = 0; number < blocks; ++number) {
      Vector block[16], state[4] = {sums[0], sums[1], sums[2], sums[3]};
      for (std::size_t i = 0; i < lanes && 64 * number + prefetched_bytes < 64 * blocks; ++i)
        __builtin_prefetch(bytes[lane + i] + 64 * number + prefetched_bytes);
      for (std::size_t word = 0; word < 16; word += lanes)
        load_transposed(bytes + lane, 64 * number + 4 * word, block + word);
      all_steps(state, block, sines, std::make_integer_sequence<int, 64>());
      for (std::size_t i = 0; i < 4; ++i) sums[i] = op::Add(sums[i], state[i]);
    }
    for (std::size_t i = 0; i < 4; ++i) op::StoreU(sums[i], d, states + i * md5_lanes + lane);
  }
}

}  // namespace
}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(add_blocks);

namespace {

constexpr std::size_t block_bytes = 64;

/// What is left of a message to hash: its whole blocks where they are, and then a padded copy of the rest.
class Blocks {
 public:
  explicit Blocks(std::span<const std::uint8_t> message)
      : whole_(message.first(message.size() / block_bytes * block_bytes)),
        tail_(message.begin() + std::ssize(whole_), message.end()) {
    const std::uint64_t bits = 8 * message.size();
    tail_.push_back(0x80);
    tail_.resize((tail_.size() + sizeof bits + block_bytes - 1) / block_bytes * block_bytes);
    std::memcpy(&tail_[tail_.size() - sizeof bits], &bits, sizeof bits);
  }

  std::span<const std::uint8_t> next() const { return whole_.empty() ? std::span(tail_).subspan(hashed_) : whole_; }

  void skip(std::size_t bytes) {
    if (whole_.empty()) {
      hashed_ += bytes;
    } else {
      whole_ = whole_.subspan(bytes);
    }
  }

 private:
  std::span<const std::uint8_t> whole_;
  std::vector<std::uint8_t> tail_;
  std::size_t hashed_ = 0;  // Of the tail.
};

}  // namespace

std::vector<Md5> md5_of_each(std::span<const std::span<const std::uint8_t>> messages) {
  constexpr std::uint32_t first_state[] = {0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476};
  std::array<std::uint32_t, 64> sines{};
  for (std::size_t i = 0; i < sines.size(); ++i)
    sines[i] = static_cast<std::uint32_t>(0x1p32 * std::abs(std::sin(static_cast<double>(i + 1))));
  std::array<std::uint32_t, 4 * md5_lanes> states{};
  for (std::size_t i = 0; i < states.size(); ++i) states[i] = first_state[i / md5_lanes];

  std::vector<Blocks> left(messages.begin(), messages.end());
  std::vector<Md5> digests(messages.size());
  for (;;) {
    std::span<const std::uint8_t> shortest;
    for (const Blocks& blocks : left) {
      const std::span<const std::uint8_t> next = blocks.next();
      if (!next.empty() && (shortest.empty() || next.size() < shortest.size())) shortest = next;
    }
    if (shortest.empty()) return digests;
    std::array<const std::uint8_t*, md5_lanes> bytes{};
    bytes.fill(shortest.data());  // For the lanes that have nothing to do.
    for (std::size_t i = 0; i < left.size(); ++i) {
      if (!left[i].next().empty()) bytes[i] = left[i].next().data();
    }
    HWY_DYNAMIC_DISPATCH(add_blocks)
    (states.data(), left.size(), bytes.data(), shortest.size() / block_bytes, sines.data());
    for (std::size_t i = 0; i < left.size(); ++i) {
      if (left[i].next().empty()) continue;
      left[i].skip(shortest.size());
      for (std::size_t word = 0; word < 4; ++word)
        std::memcpy(&digests[i][4 * word], &states[word * md5_lanes + i], sizeof states[0]);
    }
  }
}

}  // namespace ewald::bragg
#endif
