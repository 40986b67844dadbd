#include "runtime/bragg/spots/chains.hpp"

#include <gtest/gtest.h>

namespace ewald::bragg {
namespace {

TEST(ChainLinker, FollowsAWideSpotThatMovesFromFrameToFrame) {
  ChainLinker linker;
  linker.add(1, std::vector<Spot>{{100, 96, 100, 21}});
  linker.add(2, std::vector<Spot>{{100, 100, 1000, 75}});
  linker.add(3, std::vector<Spot>{{100, 104, 100, 21}});
  ASSERT_EQ(linker.chains().size(), 1);
  EXPECT_NEAR(linker.chains()[0].y, 100, 1e-6);
  EXPECT_NEAR(linker.chains()[0].z, 1.5, 1e-6);
}

TEST(ChainLinker, KeepsSpotsApartThatOnlyTouch) {
  ChainLinker linker;
  linker.add(1, std::vector<Spot>{{100, 100, 100, 12}, {300, 100, 9000, 150}});
  linker.add(2, std::vector<Spot>{{104, 100, 100, 12}});
  EXPECT_EQ(linker.chains().size(), 3);
}

}  // namespace
}  // namespace ewald::bragg
