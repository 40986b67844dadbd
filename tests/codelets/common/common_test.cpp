#include <algorithm>
#include <cmath>
#include <random>

#include "codelets/common/pieces.hpp"
#include "codelets/common/reduction.hpp"
#include "codelets/common/transfer.hpp"
#include "codelets/core/periodic.hpp"
#include "tests/support/backends.hpp"

namespace ewald::testing {
namespace {

/// Magnitudes spread over many octaves, so that any other order of summation gives other bits.
std::vector<double> ragged_numbers(std::size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<double> values(count);
  for (double& value : values)
    value = std::ldexp(std::normal_distribution<>()(random), static_cast<int>(random() % 40));
  return values;
}

/// The documented order, as a recursion: the sum of the strands that are `first` modulo `stride`.
double strand_sum(const std::vector<double>& values, std::size_t width, std::size_t column, std::size_t first = 0,
                  std::size_t stride = 1) {
  if (stride < 32) {
    return strand_sum(values, width, column, first, 2 * stride) +
           strand_sum(values, width, column, first + stride, 2 * stride);
  }
  double sum = 0;
  for (std::size_t leaf = first; leaf * width < values.size(); leaf += 32) sum += values[leaf * width + column];
  return sum;
}

class CommonCodelets : public BackendTest {
 protected:
  /// Gathers a window of a larger array, with every tail length and a column stride, and scatters it back elsewhere.
  template <class Own, class Dense>
  void check_transfers() {
    for (const std::size_t columns : {1, 7, 8, 9, 31, 70}) {
      for (const std::ptrdiff_t step : {1, 2, -1}) {
        constexpr std::ptrdiff_t pitch = 150;
        const std::ptrdiff_t start = pitch + (step < 0 ? 100 : 3);
        std::vector<Own> own(5 * pitch);
        for (std::size_t i = 0; i < own.size(); ++i) own[i] = static_cast<Own>(static_cast<double>(i % 241) + 1.25);
        std::vector<Own> back(own.size(), 0), expected_back = back;
        std::vector<Dense> dense(3 * columns), expected;
        for (std::ptrdiff_t row = 0; row < 3; ++row) {
          for (std::size_t column = 0; column < columns; ++column) {
            const std::size_t at = start + row * pitch + static_cast<std::ptrdiff_t>(column) * step;
            expected.push_back(own[at]);
            expected_back[at] = own[at];
          }
        }

        Staging staging(GetParam());
        const auto* source = static_cast<Own*>(staging.stage(own.data(), own.size() * sizeof(Own), Access::read));
        auto* target = static_cast<Own*>(staging.stage(back.data(), back.size() * sizeof(Own), Access::update));
        run_on<Gather<Own, Dense>>(GetParam(), {source + start, columns, 3, step, pitch}, dense);
        ASSERT_EQ(dense, expected) << columns << " columns, step " << step;
        run_on<Scatter<Own, Dense>>(GetParam(), {target + start, columns, 3, step, pitch}, dense);
        staging.finish();
        ASSERT_EQ(back, expected_back) << columns << " columns, step " << step;
      }
    }
  }
};

TEST_P(CommonCodelets, ReductionHasTheBitsOfItsTreeForAnyGrouping) {
  for (const std::size_t width : {1, 3, 8, 33, 131}) {
    for (const std::size_t leaves : {0, 1, 5, 32, 33, 150, 224, 225, 1300}) {
      const std::vector<double> values = ragged_numbers(width * leaves, width + leaves);
      for (const std::size_t group : {1, 7, 300, 1000}) {
        if (leaves / group + 2 > Reduction::max_pieces) continue;
        std::vector<std::span<const double>> pieces(1);  // An empty piece is allowed.
        for (std::size_t first = 0; first < leaves; first += group) {
          pieces.emplace_back(values.data() + first * width, std::min(group, leaves - first) * width);
        }
        std::vector<double> sum(width);
        run_on<Reduction>(GetParam(), {}, pieces, sum);
        for (std::size_t column = 0; column < width; ++column) {
          ASSERT_EQ(sum[column], strand_sum(values, width, column)) << leaves << " leaves of " << width;
        }
      }
    }
  }
}

TEST_P(CommonCodelets, ReductionRefusesAPartOfALeaf) {
  std::vector<std::vector<double>> pieces{{1, 2, 3}};
  std::vector<double> sum(2);
  EXPECT_THROW(run_on<Reduction>(GetParam(), {}, pieces, sum), std::invalid_argument);
}

TEST_P(CommonCodelets, ConcatenateKeepsTheOrder) {
  std::vector<std::vector<double>> pieces{{1, 2}, {}, {3}, {4, 5, 6}};
  std::vector<double> whole(6);
  run_on<Concatenate>(GetParam(), {}, pieces, whole);
  EXPECT_EQ(whole, (std::vector<double>{1, 2, 3, 4, 5, 6}));
}

TEST_P(CommonCodelets, ConcatenateTakesManyPiecesOfUnlikeSizes) {
  std::vector<std::vector<double>> pieces;
  std::vector<double> expected;
  for (unsigned i = 0; i < 70; ++i) {
    pieces.push_back(ragged_numbers(i == 40 ? 5000 : i % 7, i));
    expected.insert(expected.end(), pieces.back().begin(), pieces.back().end());
  }
  std::vector<double> whole(expected.size());
  run_on<Concatenate>(GetParam(), {}, pieces, whole);
  EXPECT_EQ(whole, expected);
}

TEST_P(CommonCodelets, TransfersTouchOnlyTheirWindow) {
#define EWALD_CHECK(Own, Dense) check_transfers<Own, Dense>();
  EWALD_TRANSFER_TYPES(EWALD_CHECK)
}

TEST_P(CommonCodelets, ScatterHoldsIntegersWithinTheCallersType) {
  const std::vector<std::int32_t> dense{-1, 65535, 65536, 7};
  for (const std::ptrdiff_t step : {1, 2}) {
    std::vector<std::uint16_t> own(8, 9);
    Staging staging(GetParam());
    auto* target = static_cast<std::uint16_t*>(staging.stage(own.data(), 16, Access::update));
    run_on<Scatter<std::uint16_t, std::int32_t>>(GetParam(), {target, 4, 1, step}, dense);
    staging.finish();
    EXPECT_EQ((std::vector<int>{own[0], own[step], own[2 * step], own[3 * step]}), (std::vector{0, 65535, 65535, 7}));
  }
}

EWALD_ON_ALL_BACKENDS(CommonCodelets);

TEST(Pieces, TouchOnlyTheirOwnValuesWhereverTheyStart) {
  const std::vector<Backend> backends = all_backends();
  const Backend& core = *std::ranges::find_if(backends, [](const Backend& b) { return b.available && !b.is_cuda(); });
  const std::vector<double> source = ragged_numbers(40, 1);
  for (const std::size_t start : {0, 1, 2, 3}) {
    for (const std::size_t count : {0, 1, 2, 3, 8, 33}) {
      std::vector<double> expected(40, -1);
      std::vector<double> gathered = expected;
      std::vector<double> scattered = expected;
      std::copy_n(&source[5], count, &expected[start]);
      run_on<GatherPiece>(core, {&source[5], count}, std::span{&gathered[start], count});
      run_on<ScatterPiece>(core, {{&scattered[start], count}, 5}, source);
      EXPECT_EQ(gathered, expected);
      EXPECT_EQ(scattered, expected);
    }
  }
}

TEST(PeriodicIndex, SplitsIntoAnImageAndAPlaceHoweverFarOutItIs) {
  for (const int period : {1, 2, 7, 24}) {
    for (int image = -5; image <= 5; ++image) {
      for (int place = 0; place < period; ++place) {
        EXPECT_EQ(floor_divide(image * period + place, period), image);
        EXPECT_EQ(wrap(image * period + place, period), place);
      }
    }
  }
}

}  // namespace
}  // namespace ewald::testing
