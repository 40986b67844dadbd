#include "codelets/bragg/index/periods.hpp"

#include <complex>
#include <random>

#include "codelets/bragg/index/index.hpp"
#include "tests/codelets/bragg/batches.hpp"

namespace ewald::bragg {
namespace {

class ScanPeriodsTest : public ewald::testing::BackendTest {};

TEST_P(ScanPeriodsTest, FindsTheGreatestPowerOfAPlainSum) {
  constexpr int directions = 256, first = 64, count = 128, planted = 100, period = 71, spots = 61;
  const std::vector<float> table = Index::search_table(directions);
  const auto direction = [&](int i) { return Vec3{table[i], table[directions + i], table[2 * directions + i]}; };
  std::mt19937 random(1);
  std::uniform_real_distribution<double> anywhere(-0.19, 0.19);
  std::vector<ScanPeriods::Point> points(64);
  for (int i = 0; i < spots; ++i) {
    Vec3 q{anywhere(random), anywhere(random), anywhere(random)};
    const double turns = period * dot(q, direction(planted)) - 0.3;
    q = q - (turns - std::rint(turns)) / period * direction(planted);
    points[i] = {static_cast<float>(q.x), static_cast<float>(q.y), static_cast<float>(q.z), 1};
  }
  std::vector<float> peaks(std::size_t{2} * count);
  run_on<ScanPeriods>(GetParam(), {directions, first, count, 64}, table, points, peaks);

  EXPECT_EQ(peaks[count + planted - first], period);
  for (int i = 0; i < count; ++i) {
    double greatest = 0;
    bool is_past_origin = false;
    for (int length = 1; length < ScanPeriods::lengths; ++length) {
      std::complex<double> sum;
      for (const auto& [x, y, z, weight] : points)
        sum += std::polar<double>(weight, 2 * pi * length * dot({x, y, z}, direction(first + i)));
      if (is_past_origin) greatest = std::max(greatest, std::abs(sum));
      is_past_origin = is_past_origin || std::norm(sum) < 0.1 * spots * spots;
    }
    // The first cosine is good to 5e-5, which near 1 costs a point up to a radian by the last length.
    EXPECT_NEAR(std::sqrt(peaks[i]), greatest, 2) << i;
  }
}
EWALD_ON_ALL_BACKENDS(ScanPeriodsTest);

}  // namespace
}  // namespace ewald::bragg
