#include <algorithm>
#include <map>

#include "codelets/bragg/scale/classify.hpp"
#include "tests/codelets/bragg/observations.hpp"

namespace ewald::bragg {
namespace {

class ClassifyTest : public ObservationsTest {};

TEST_P(ClassifyTest, ClassifiesAsTheAsymmetricUnitDoes) {
  data_.intensity[5] = NAN;
  data_.sigma[9] = 0;
  // A core sorts in another way where there is no room to count every possible key.
  for (const auto& [anomalous, limit] : {std::pair{false, 30}, {true, 30}, {false, 700}, {true, 700}}) {
    keying_.anomalous = anomalous;
    std::ranges::fill(keying_.limits, limit);
    const auto unique_of = [&](const model::Miller& hkl) {
      const auto [reduced, isym] = data_.group.reduce(hkl);
      return std::pair(reduced, keying_.anomalous && isym % 2 == 0);
    };
    std::map<std::pair<model::Miller, bool>, Words> expected;
    for (std::uint32_t i = 0; i < size_; ++i) {
      if (i != 5 && i != 9) expected[unique_of(miller(i))].push_back(i);
    }
    Words starts(size_ + 1), keys(size_), count(1), order(size_);
    const Classify::Params params{keying_, size_};
    run<Classify>(params, std::vector<std::uint64_t>(Classify::scratch_words(params)), ranks_, starts, keys, count);
    ASSERT_EQ(count[0], expected.size() + 1);
    EXPECT_EQ(keys[count[0] - 1], Keying::none);
    EXPECT_EQ(starts[count[0]], size_);
    for (std::uint32_t i = 0; i < size_; ++i) order.at(ranks_[i]) = i;
    for (std::size_t u = 0; u < expected.size(); ++u) {
      const Hkl own = keying_.indices(keys[u]);
      ASSERT_EQ(Words(&order[starts[u]], &order[starts[u + 1]]), expected.at(unique_of({own.h, own.k, own.l})));
    }
  }
}
EWALD_ON_ALL_BACKENDS(ClassifyTest);

}  // namespace
}  // namespace ewald::bragg
