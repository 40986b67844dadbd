#include "runtime/bragg/symmetry/crystal_sorting.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

namespace ewald::bragg {
namespace {

constexpr int max_passes = 25;
constexpr double min_gain = 1.003;  // In agreement, for another pass to follow.
/// The log odds of an indexing for each standard deviation of its score. Crystals that chose outright would freeze
/// their noise into the merge before a weak signal could grow.
constexpr float odds_per_deviation = 1.2F;
constexpr float restraint = 2;  // The weight that draws a reflection's mean rank to 0.

constexpr float rank_of_listed = 0.3F;  // What a spot gains on the reflections that were too weak to be found.

using Shares = std::array<float, max_rotations>;  // Of a crystal, in each indexing.

/// One of each coset of the subgroup, and first the identity.
std::vector<std::size_t> indexings_of(const Rotations& rotations, const Subgroup& subgroup) {
  std::vector<std::size_t> indexings{rotations.identity()};
  for (std::size_t i = 0; i < rotations.size(); ++i) {
    if (!subgroup[i] && rotations.first_of(rotations.trivial(), i, subgroup) == i) indexings.push_back(i);
  }
  return indexings;
}

class Sorter {
 public:
  Sorter(const Equivalents& sample, const Rotations& rotations, const Subgroup& subgroup, Fold fold)
      : sample_(sample),
        rotations_(rotations),
        subgroup_(subgroup),
        offset_(sample.is_spot_list ? rank_of_listed : 0),
        indexings_(indexings_of(rotations, subgroup)),
        votes_(sample.crystals),
        choices_(sample.crystals),
        shares_(sample.crystals, Shares{1}) {
    std::map<unsigned long, std::size_t> known_routes;
    const std::size_t step = fold == Fold::odd ? 2 : 1;
    for (std::size_t reflection = step - 1; reflection < sample.reflections(); reflection += step) {
      const Subgroup& stabilizer = sample.stabilizers[reflection];
      const auto [known, is_new] = known_routes.try_emplace(stabilizer.to_ulong(), routes_.size());
      if (is_new) add_routes(stabilizer);
      const auto first_sum = static_cast<std::uint32_t>(reflection / step * indexings_.size());
      for (const Equivalent& own : sample.of(reflection)) {
        const auto route = static_cast<std::uint32_t>(known->second + own.rotation * indexings_.size());
        votes_[own.crystal].push_back({first_sum, route, own.reliability * (own.rank + offset_), own.reliability});
      }
    }
    sums_.resize((sample.reflections() / step + 1) * indexings_.size());
  }

  /// Crystals that are mixed evenly can be stuck as they are, so a second start adds them one by one.
  void sort() {
    for (std::size_t crystal = 0; crystal < votes_.size(); ++crystal) add(crystal, 1);
    const double from_given = settle();
    const std::vector<std::size_t> first_result = choices_;
    std::ranges::fill(sums_, Sum{});
    std::ranges::fill(choices_, 0);
    std::ranges::fill(shares_, Shares{1});
    for (std::size_t crystal = 0; crystal < votes_.size(); ++crystal) place(crystal);
    if (settle() < from_given) choices_ = first_result;
    keep_majority();
  }

  CrystalSorting result(Fold fold) {
    CrystalSorting sorting;
    for (const std::size_t choice : choices_) sorting.turns.push_back(indexings_[choice]);
    if (fold == Fold::odd) return sorting;
    std::ranges::fill(sums_, Sum{});
    for (std::size_t crystal = 0; crystal < votes_.size(); ++crystal) {
      shares_[crystal] = {};
      shares_[crystal][choices_[crystal]] = 1;
      add(crystal, 1);
    }
    for (std::size_t i = 0; i < sample_.reflections() * indexings_.size(); ++i) {
      if (!(sums_[i].weight > 0)) continue;
      const Mat3& rotation = rotations_.matrices()[indexings_[i % indexings_.size()]];
      sorting.mean_ranks.push_back(
          {to_miller(model::to_vector(sample_.uniques[i / indexings_.size()]) * rotation), sums_[i].mean()});
    }
    for (std::size_t crystal = 0; crystal < votes_.size(); ++crystal) {
      // Which spots are listed depends on the orientation too, so half a deviation must come from their intensities.
      sorting.leads.push_back(std::min(lead_of(crystal, 0), offset_ > 0 ? 2 * lead_of(crystal, offset_) : INFINITY));
    }
    return sorting;
  }

 private:
  struct Vote {
    std::uint32_t first_sum, first_route;
    float value, weight;
  };
  struct Sum {
    float mean() const { return value / (weight + restraint); }
    float value = 0, weight = 0;
  };

  /// A reflection of the lattice has a sum for each coset. For an observation with each rotation, and under each
  /// indexing, the route tells the one that it goes to.
  void add_routes(const Subgroup& stabilizer) {
    std::vector<std::size_t> classes(rotations_.size());
    for (std::size_t i = 0; i < classes.size(); ++i) classes[i] = rotations_.first_of(stabilizer, i, subgroup_);
    for (std::size_t rotation = 0; rotation < rotations_.size(); ++rotation) {
      for (const std::size_t indexing : indexings_) {
        const auto found = std::ranges::find(indexings_, classes[rotations_.product(rotation, indexing)],
                                             [&](std::size_t own) { return classes[own]; });
        routes_.push_back(static_cast<std::uint8_t>(found - indexings_.begin()));
      }
    }
  }

  Sum& sum_of(const Vote& vote, std::size_t choice) {
    return sums_[vote.first_sum + routes_[vote.first_route + choice]];
  }

  void add(std::size_t crystal, float sign) {
    for (std::size_t i = 0; i < indexings_.size(); ++i) {
      const float share = sign * shares_[crystal][i];
      if (share == 0) continue;
      for (const Vote& vote : votes_[crystal]) {
        Sum& sum = sum_of(vote, i);
        sum.value += share * vote.value;
        sum.weight += share * vote.weight;
      }
    }
  }

  /// Adds a crystal by the odds of its indexings, and returns its agreement.
  double place(std::size_t crystal) {
    const auto count = static_cast<float>(indexings_.size());
    Shares scores{};
    float variance = 0;
    for (const Vote& vote : votes_[crystal]) {
      float sum = 0, squares = 0;
      for (std::size_t i = 0; i < indexings_.size(); ++i) {
        const float term = vote.value * sum_of(vote, i).mean();
        scores[i] += term;
        sum += term;
        squares += term * term;
      }
      variance += (squares - sum * sum / count) / (count - 1);
    }
    constexpr float rounding = 1e-10F, min_odds = 0.02F;
    Shares& shares = shares_[crystal];
    std::size_t& best = choices_[crystal];
    if (variance > rounding) {  // Otherwise it has nothing in common with the others, and stays as it is.
      best = std::max_element(scores.data(), scores.data() + indexings_.size()) - scores.data();
      for (std::size_t i = 0; i < indexings_.size(); ++i) {
        const float odds = std::exp(odds_per_deviation * (scores[i] - scores[best]) / std::sqrt(variance));
        shares[i] = odds < min_odds ? 0 : odds;
      }
      const float total = std::accumulate(shares.begin(), shares.end(), 0.0F);
      for (float& share : shares) share /= total;
    }
    add(crystal, 1);
    return std::inner_product(shares.begin(), shares.end(), scores.begin(), 0.0);
  }

  double settle() {
    double agreement = 0;
    for (int pass = 0; pass < max_passes; ++pass) {
      const double before = std::exchange(agreement, 0);
      for (std::size_t crystal = 0; crystal < votes_.size(); ++crystal) {
        add(crystal, -1);
        agreement += place(crystal);
      }
      if (pass > 1 && agreement < min_gain * before) break;
    }
    return agreement;
  }

  /// All may be turned by a rotation that takes the subgroup to itself.
  void keep_majority() {
    const auto coset_of = [&](std::size_t rotation) {
      return std::ranges::find_if(
                 indexings_,
                 [&](std::size_t own) { return subgroup_[rotations_.product(rotations_.inverse_of(own), rotation)]; }) -
             indexings_.begin();
    };
    std::size_t majority = 0;
    for (std::size_t i = 1; i < indexings_.size(); ++i) {
      if (rotations_.conjugate(subgroup_, indexings_[i]) == subgroup_ &&
          std::ranges::count(choices_, i) > std::ranges::count(choices_, majority))
        majority = i;
    }
    for (std::size_t& choice : choices_)
      choice = coset_of(rotations_.product(indexings_[choice], rotations_.inverse_of(indexings_[majority])));
  }

  /// With `less` taken off every rank.
  double lead_of(std::size_t crystal, float less) {
    const auto mean_of = [&](const Vote& vote, std::size_t choice) {
      const Sum& sum = sum_of(vote, choice);
      return Sum{sum.value - less * sum.weight, sum.weight}.mean();
    };
    add(crystal, -1);
    double lead = INFINITY;
    for (std::size_t other = 0; other < indexings_.size(); ++other) {
      if (other == choices_[crystal]) continue;
      double favours = 0, squares = 1e-9;
      for (const Vote& vote : votes_[crystal]) {
        const double favour =
            (vote.value - less * vote.weight) * (mean_of(vote, choices_[crystal]) - mean_of(vote, other));
        favours += favour;
        squares += favour * favour;
      }
      lead = std::min(lead, favours / std::sqrt(squares));
    }
    add(crystal, 1);
    return lead;
  }

  const Equivalents& sample_;
  const Rotations& rotations_;
  Subgroup subgroup_;
  float offset_;  // It is in every vote.
  std::vector<std::size_t> indexings_;
  std::vector<std::uint8_t> routes_;
  std::vector<std::vector<Vote>> votes_;  // Of each crystal.
  std::vector<std::size_t> choices_;      // Among the indexings.
  std::vector<Shares> shares_;
  std::vector<Sum> sums_;
};

}  // namespace

CrystalSorting sort_crystals(const Equivalents& sample, const Rotations& rotations, const Subgroup& subgroup,
                             Fold fold) {
  Sorter sorter(sample, rotations, subgroup, fold);
  sorter.sort();
  return sorter.result(fold);
}

}  // namespace ewald::bragg
