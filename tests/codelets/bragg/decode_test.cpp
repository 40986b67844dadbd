#include <cmath>
#include <optional>

#include "tests/codelets/bragg/batches.hpp"

namespace ewald::bragg {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// Empty unless the bytes hold exactly that many pixels.
std::optional<Image> plainly_decoded(const Bytes& bytes, std::size_t pixels) {
  Image image;
  std::uint32_t value = 0;
  for (std::size_t at = 0; at < bytes.size(); image.push_back(static_cast<std::int32_t>(value))) {
    for (int width = 1;; width *= 2) {
      if (at + width > bytes.size()) return {};
      std::uint64_t bits = 0;
      for (int i = 0; i < width; ++i) bits |= std::uint64_t{bytes[at++]} << (64 - 8 * (width - i));
      if (width < 8 && bits == std::uint64_t{1} << 63) continue;
      value += static_cast<std::int64_t>(bits) >> (64 - 8 * width);
      break;
    }
  }
  return image.size() == pixels ? std::optional(image) : std::nullopt;
}

class DecodeTest : public ewald::testing::BackendTest {
 protected:
  DecodeTest() {
    detector_.panels[0].trusted_min = -3e9;
    detector_.panels[0].trusted_max = 3e9;
  }

  /// The stream starts at an odd address, as it does in a file.
  void add(Bytes bytes, Encoding encoding, int element_bytes = 4, bool is_signed = true) {
    const std::uint32_t start = encoding == Encoding::raw ? 0 : 5 + 2 * stored_.size();
    const Packing packing{encoding, static_cast<std::uint8_t>(element_bytes), is_signed, start,
                          static_cast<std::uint32_t>(bytes.size())};
    bytes.insert(bytes.begin(), start, 0x80);
    StoredImage image{{nullptr, bytes.data(), bytes.size()}, packing, shape_.width, shape_.height};
    image.check();
    if (!image.block_starts.empty()) {
      params_.tables[params_.frames] = {static_cast<std::uint32_t>(table_.size()),
                                        static_cast<std::uint32_t>(image.block_starts.size() - 1), image.block_bytes};
    }
    params_.packings[params_.frames++] = packing;
    table_.insert(table_.end(), image.block_starts.begin(), image.block_starts.end());
    stored_.push_back(std::move(bytes));
  }

  Image decode() {
    Image images(shape_.stride() * params_.frames);
    states_.assign(params_.frames, {});
    run_on<Decode>(GetParam(), params_, stored_, table_, mask_of(detector_), to_geometry(detector_, {}),
                   scratch_for<Decode>(params_), images, states_);
    return images;
  }

  /// One pixel in `rarity` has any value of that many bits.
  Image noise(int rarity, int bits) {
    Image image(shape_.pixels());
    for (std::int32_t& v : image)
      v = static_cast<std::int32_t>(random_() % rarity == 0 ? random_() >> (64 - bits) : random_() % 4);
    return image;
  }

  /// Beside a sound frame, which they must leave alone. Returns how many are damaged.
  int decode_suspects(const std::vector<Bytes>& suspects, Encoding encoding, const Image& sound) {
    params_ = {shape_, 0, INT32_MIN + 1, INT32_MAX - 1};
    stored_ = {};
    table_ = {};
    for (const Bytes& bytes : suspects) {
      try {
        add(bytes, encoding);
      } catch (const DamagedFrame&) {
        continue;  // The host found it first.
      }
    }
    add(synthetic::pack_byte_offset(sound), Encoding::byte_offset);
    const Image images = decode();
    EXPECT_TRUE(std::equal(sound.begin(), sound.end(), &images[(params_.frames - 1) * shape_.stride()]));
    for (std::size_t i = 0; i < suspects.size() && encoding == Encoding::byte_offset; ++i) {
      const std::optional<Image> expected = plainly_decoded(suspects[i], shape_.pixels());
      EXPECT_EQ(states_[i].is_damaged, expected ? 0 : 1);
      EXPECT_TRUE(!expected || std::equal(expected->begin(), expected->end(), &images[i * shape_.stride()]));
    }
    return static_cast<int>(
        std::count_if(states_.begin(), states_.end(), [](const FrameState& state) { return state.is_damaged != 0; }));
  }

  /// Changes, repeats, drops or adds bytes, and favours those that mean something to a decoder.
  void mutate(Bytes& bytes, bool keeps_size) {
    constexpr std::uint8_t telling[] = {0x80, 0x00, 0xFF, 0x0F, 0xF0};
    const std::size_t at = random_() % bytes.size(),
                      count = std::min<std::size_t>(1 << random_() % 13, bytes.size() - at - 1);
    const auto place = bytes.begin() + static_cast<std::ptrdiff_t>(at);
    switch (random_() % (keeps_size ? 3 : 5)) {
      case 0: *place = random_(); break;
      case 1: *place = telling[random_() % 5]; break;
      case 2: std::fill_n(place, keeps_size ? count % 40 : count, telling[random_() % 5]); break;
      case 3: bytes.erase(place, place + static_cast<std::ptrdiff_t>(count)); break;
      default: bytes.insert(place, count, telling[random_() % 5]);
    }
  }

  Random random_{1};
  ImageShape shape_{131, 97};
  model::Detector detector_ = synthetic::flat_setup(131, 97, 50).detector;
  Decode::Params params_{shape_, 0, INT32_MIN + 1, INT32_MAX - 1};
  std::vector<Bytes> stored_;
  std::vector<std::uint32_t> table_;
  std::vector<FrameState> states_;
};

TEST_P(DecodeTest, UndoesByteOffsetsWithEscapesOfEveryWidth) {
  std::vector<Image> images{noise(500, 32), noise(3, 32), noise(1, 14), noise(1, 7), noise(1, 32), noise(50, 8)};
  images.emplace_back(shape_.pixels());  // Steps whose own bytes look like escapes.
  for (std::size_t i = 1; i < shape_.pixels(); ++i) {
    constexpr std::uint32_t steps[] = {0x80, 0xFFFF8080, 0x8000, 0x80808080, 0x00800080, 1, 0x80000000};
    images.back()[i] = static_cast<std::int32_t>(images.back()[i - 1] + steps[random_() % 7]);
  }
  for (const Image& image : images) add(synthetic::pack_byte_offset(image), Encoding::byte_offset);
  EXPECT_EQ(decode(), batch_of(shape_, images));
  for (const FrameState& state : states_) EXPECT_EQ(state.is_damaged, 0);
}

TEST_P(DecodeTest, UndoesByteOffsetsThatLookLikeEscapesThroughout) {
  std::vector<Image> images;
  for (const auto& [even, odd] : {std::pair<std::uint32_t, std::uint32_t>{0x80, 0xFFFFFF80},
                                  {0xFFFF8080, 0xFFFF8080},
                                  {0x80808080, 0x80808080},
                                  {0xFFFF8080, 0x80008080}}) {
    for (std::size_t plain = 0; plain < 3; ++plain) {  // Each puts the tiles' edges elsewhere in the tokens.
      Image& image = images.emplace_back(shape_.pixels());
      for (std::size_t i = plain + 1; i < image.size(); ++i)
        image[i] = static_cast<std::int32_t>(image[i - 1] + (i % 2 == 0 ? even : odd));
      add(synthetic::pack_byte_offset(image), Encoding::byte_offset);
    }
  }
  EXPECT_EQ(decode(), batch_of(shape_, images));
  for (const FrameState& state : states_) EXPECT_EQ(state.is_damaged, 0);
}

TEST_P(DecodeTest, UnpacksLz4AndRawPixelsOfEveryWidth) {
  std::vector<Image> images;
  for (const Encoding encoding : {Encoding::bitshuffle_lz4, Encoding::lz4, Encoding::raw}) {
    for (const auto& [bytes, is_signed] : {std::pair{1, false}, {2, false}, {4, false}, {2, true}, {4, true}}) {
      Image image = noise(is_signed && bytes == 2 ? 1 : 100, 8 * bytes);
      image[17] = static_cast<std::int32_t>(0xFFFFFFFFU >> (32 - 8 * bytes));
      add(synthetic::pack(image, encoding, bytes,
                          is_signed    ? 1024
                          : bytes == 2 ? 1 << 20
                                       : 8192),
          encoding, bytes, is_signed);
      for (std::int32_t& v : image) {
        if (is_signed && bytes == 2) v = static_cast<std::int16_t>(v);
        if (!is_signed)
          v = v == static_cast<std::int32_t>(0xFFFFFFFFU >> (32 - 8 * bytes)) ? masked_pixel
              : v < 0                                                         ? saturated_pixel
                                                                              : v;
      }
      images.push_back(image);
    }
  }
  EXPECT_EQ(decode(), batch_of(shape_, images));
}

TEST_P(DecodeTest, AppliesTheMaskTheTrustedRangeAndTheGain) {
  model::Panel& panel = detector_.panels[0];
  panel.trusted_min = 1;
  panel.trusted_max = 200;
  panel.gain = 2.6;
  panel.pedestal = 7;
  panel.mask = {{3, 5, 131, 9}, {-4, 90, 2, 200}};
  params_.by_panel = true;
  Image image = noise(2, 8);
  add(synthetic::pack_byte_offset(image), Encoding::byte_offset);
  for (int i = 0; i < std::ssize(image); ++i) {
    const int x = i % 131, y = i / 131;
    const bool is_masked = (x >= 3 && y >= 5 && y < 9) || (x < 2 && y >= 90) || image[i] < 1;
    image[i] = is_masked        ? masked_pixel
               : image[i] > 200 ? saturated_pixel
                                : static_cast<int>(std::lround((image[i] - 7) / 2.6));
  }
  EXPECT_EQ(decode(), batch_of(shape_, {image}));
}

TEST_P(DecodeTest, MarksOnlyTheDamagedFrames) {
  const Image image = noise(100, 20);
  const Bytes whole = synthetic::pack_byte_offset(image);
  Bytes shorter(whole.begin(), whole.end() - 9), longer = whole, unfinished = whole,
                                                 wrong = synthetic::pack(image, Encoding::bitshuffle_lz4, 4);
  longer.insert(longer.end(), 5000, 1);
  unfinished.back() = 0x80;
  std::fill_n(&wrong[16], 40, 0x0F);
  for (const Bytes& bytes : {shorter, longer, unfinished}) add(bytes, Encoding::byte_offset);
  add(wrong, Encoding::bitshuffle_lz4);
  add(whole, Encoding::byte_offset);
  const Image images = decode();
  for (int i = 0; i < 5; ++i) EXPECT_EQ(states_[i].is_damaged, i < 4 ? 1 : 0) << "frame " << i;
  EXPECT_TRUE(std::equal(image.begin(), image.end(), &images[4 * shape_.stride()]));
}

TEST_P(DecodeTest, KeepsCorruptBytesFromHarmingTheNextFrame) {
  const Image image = noise(40, 18);
  for (const Encoding encoding : {Encoding::byte_offset, Encoding::bitshuffle_lz4, Encoding::lz4}) {
    int damaged = 0;
    for (int round = 0; round < 8; ++round) {
      std::vector<Bytes> suspects(max_frames_in_batch - 1,
                                  synthetic::pack(noise(1 << round, 18), encoding, 4, 512 << round));
      for (Bytes& bytes : suspects) {
        for (std::size_t i = random_() % 4; i < 4; ++i) mutate(bytes, round % 4 != 3);
      }
      damaged += decode_suspects(suspects, encoding, image);
    }
    EXPECT_GT(damaged, 10);
  }
}
EWALD_ON_ALL_BACKENDS(DecodeTest);

}  // namespace
}  // namespace ewald::bragg
