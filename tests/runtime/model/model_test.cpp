#include <gtest/gtest.h>

#include "codelets/core/error.hpp"
#include "runtime/model/detector.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::model {
namespace {

TEST(UnitCell, SurvivesARoundTripThroughTurnedAxes) {
  const UnitCell cell{31, 47, 59, 81, 97, 112};
  const UnitCell back = UnitCell::of_axes(cell.axes() * rotation({0.3, -1.1, 0.7}));
  EXPECT_NEAR(back.b, 47, 1e-12);
  EXPECT_NEAR(back.alpha, 81, 1e-12);
  EXPECT_NEAR(back.beta, 97, 1e-12);
  EXPECT_NEAR(back.gamma, 112, 1e-12);
  EXPECT_THROW((UnitCell{10, 10, 10, 150, 150, 150}.validate()), InputError);
}

TEST(SpaceGroup, IsFoundByTheNamesThatPeopleType) {
  for (const char* name : {"P41212", "P 41 21 2", "p41212", "92", "P4(1)2(1)2", "P4_12_12", "P4₁2₁2", "'P 41 21 2'",
                           "P4~1~2~1~2", "No. 92", "#92", "P 41 21 2 (92)", "P4_{1}2_{1}2"}) {
    EXPECT_EQ(SpaceGroup::from_name(name).name(), "P 41 21 2") << name;
  }
  EXPECT_EQ(SpaceGroup::from_hall(" P 61 2 (x,y,z+5/12)").name(), "P 61 2 2");
  EXPECT_EQ(SpaceGroup::from_name("R3", {50, 50, 50, 80, 80, 80}).centring(), 'P');
  EXPECT_EQ(SpaceGroup::from_name("H3").centring(), 'R');
  for (const auto& [name, number] : {std::pair{"P21", 4},
                                     {"P 1 21 1", 4},
                                     {"C2", 5},
                                     {"C121", 5},
                                     {"I2", 5},
                                     {"P21/c", 14},
                                     {"P1bar", 2},
                                     {"P−1", 2},
                                     {"P 2 21 21", 18},
                                     {"R32:H", 155},
                                     {"R 3 2 :H", 155},
                                     {"Fm-3m", 225},
                                     {"i213", 199}}) {
    EXPECT_EQ(SpaceGroup::from_name(name).number(), number) << name;
  }
  EXPECT_EQ(SpaceGroup::from_name("146", {50, 50, 50, 80, 80, 80}).centring(), 'P');
  for (const char* name : {"P5", "", "0", "231"}) EXPECT_THROW(SpaceGroup::from_name(name), InputError) << name;
}

TEST(SpaceGroup, ReducesEveryEquivalentToOneIndex) {
  const SpaceGroup group = SpaceGroup::from_name("P3121");
  ASSERT_EQ(group.rotations().size(), 6U);
  const Miller expected = group.reduce({5, 2, 7}).hkl;
  for (const Mat3& turn : group.rotations()) {
    const Vec3 mate = Vec3{5, 2, 7} * turn;
    EXPECT_EQ(group.reduce({int(mate.x), int(mate.y), int(mate.z)}).hkl, expected);
  }
  EXPECT_NE(group.reduce({5, 2, 7}).isym % 2, group.reduce({-5, -2, -7}).isym % 2);
  EXPECT_TRUE(group.is_absent({0, 0, 4}));
}

TEST(SpaceGroup, CountsTheOtherWaysToIndexALattice) {
  const auto count = [](const char* name, const UnitCell& cell) {
    return SpaceGroup::from_name(name, cell).alternative_indexings(cell).size();
  };
  EXPECT_EQ(count("P41212", {58, 58, 150}), 0U);
  EXPECT_EQ(count("P4", {58, 58, 150}), 1U);
  EXPECT_EQ(count("P3", {58, 58, 150, 90, 90, 120}), 3U);
  EXPECT_EQ(count("R3", {58, 58, 100, 90, 90, 120}), 1U);
  EXPECT_EQ(count("I23", {78, 78, 78}), 1U);
  EXPECT_EQ(count("P212121", {50, 70, 50.2}), 1U);
}

TEST(SpaceGroup, RefusesACellOfLowerSymmetry) {
  EXPECT_NO_THROW(SpaceGroup::from_name("P6").require_compatible({58, 58.1, 150, 90, 90, 120}));
  EXPECT_THROW(SpaceGroup::from_name("P6").require_compatible({58, 58, 150}), InputError);
}

TEST(Detector, InterpolatesSiliconsAttenuation) {
  EXPECT_NEAR(attenuation("Silicon", 0.96859), 3.8326, 1e-9);
  EXPECT_NEAR(attenuation("Si", 1.37611), 10.6807, 0.01);  // DIALS's value.
  EXPECT_EQ(attenuation("paper", 1), 0);
}

}  // namespace
}  // namespace ewald::model
