#include <gtest/gtest.h>

#include "tests/support/engines.hpp"

int main(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  ewald::testing::stop_engine();
  return status;
}
