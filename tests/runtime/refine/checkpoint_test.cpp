// A checkpoint that Ewald 0.1.0 wrote, of `ewald-refine amplitudes` on three simulated stills.
#include <gtest/gtest.h>

#include "runtime/io/refine/checkpoint_file.hpp"
#include "tests/support/files.hpp"

namespace ewald::refine {
namespace {

TEST(Checkpoints, OfTheFirstReleaseKeepTheirShotsAndTheirSearch) {
  const Checkpoint read =
      read_checkpoint(testing::source_path("tests/runtime/refine/first_release.resume"), 15203963197894489116U);
  ASSERT_EQ(read.fits.size(), 3U);
  const ShotFit& fit = read.fits[1];
  EXPECT_EQ(std::tuple(fit.verdict, fit.evaluations, fit.boxes, fit.oversample),
            std::tuple(Verdict::converged, 12, 59, 1));
  EXPECT_NEAR(fit.correlation, 0.981607, 1e-6);
  EXPECT_NEAR(fit.crystal.domain_size, 350.887, 1e-3);
  EXPECT_NEAR(fit.crystal.turn_deg, 0.0169339, 1e-7);
  EXPECT_NEAR(fit.values[value::bandwidth], -7.800773, 1e-6);
  EXPECT_NEAR(fit.crystal.axes.row[2].z, -21.86595, 1e-5);
  EXPECT_NEAR(std::sqrt(dot(fit.crystal.mosaic_covariance, Mat3{})) / degree, 0.0439834, 1e-7);
  EXPECT_TRUE(std::isnan(fit.chi2));

  constexpr std::size_t intensities = 615;
  EXPECT_EQ(read.search.evaluations, 8);
  ASSERT_EQ(read.search.point.size(), intensities + 3 * std::size_t{value::count});
  EXPECT_NEAR(read.search.point[0], 601559.5826, 1e-4);
  EXPECT_NEAR(read.search.point[intensities + 2 * std::size_t{value::count} + value::domain], 5.857946, 1e-6);
}

}  // namespace
}  // namespace ewald::refine
