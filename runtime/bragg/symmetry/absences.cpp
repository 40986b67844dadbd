#include "runtime/bragg/symmetry/absences.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>

#include "runtime/bragg/scale/amplitudes.hpp"
#include "runtime/bragg/scale/intensity_statistics.hpp"
#include "runtime/bragg/symmetry/rotations.hpp"

namespace ewald::bragg {
namespace {

/// A zone's mean intensity is one of these levels times that of its resolution. They are √10 apart.
constexpr int levels = 13, level_of_shell = 9;
/// The prior of the reflections that are there. An axis gains by its symmetry, and may lose much by anisotropy.
constexpr std::array<std::pair<int, double>, 6> zone_levels{
    {{6, 0.01}, {7, 0.04}, {8, 0.15}, {9, 0.35}, {10, 0.35}, {11, 0.1}}};
/// By how many levels absent ones are weaker. Multiple scattering and the tails of neighbours fill them.
constexpr std::array<std::pair<int, double>, 4> absence_depths{{{6, 0.55}, {5, 0.2}, {4, 0.15}, {3, 0.1}}};
constexpr double outlier_share = 0.01;

/// Of a measurement, for Wilson's centric distribution of this mean. Three exponentials come near to it, and each can
/// be convolved with the error in closed form.
double density_of(double intensity, double sigma, double mean) {
  constexpr std::array<std::pair<double, double>, 3> parts{{{0.08, 0.008}, {0.27, 0.17}, {0.65, 1.47}}};
  const double z = std::max(intensity / sigma, -4.0);
  double density = 1e-100;
  for (const auto& [share, factor] : parts) {
    const double rate = sigma / (factor * mean);
    density +=
        share * (rate > 20 ? std::exp(-z * z / 2) / std::sqrt(2 * pi)
                           : rate * std::exp(rate * (rate / 2 - z)) * std::erfc((rate - z) / std::sqrt(2.0)) / 2);
  }
  return density;
}

double log_of_sum(double a, double b) { return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b))); }

/// A group with the change that takes the indices to its setting.
struct Placed {
  bool is_absent(const model::Miller& hkl) const { return group.is_absent(to_miller(change * model::to_vector(hkl))); }

  model::SpaceGroup group;
  Mat3 change;
};

/// The reflections on an axis, or in a plane.
class Zone {
 public:
  void add_possible(const model::Miller& hkl) { possible_.push_back(hkl); }
  void add_measured(const model::Miller& hkl, double intensity, double sigma, double mean) {
    Measured& own = measured_.emplace_back(hkl);
    for (int level = 0; level < levels; ++level)
      own.densities[level] = density_of(intensity, sigma, mean * std::pow(10, (level - level_of_shell) / 2.0));
  }

  /// Of the reflections with small indices.
  std::vector<bool> absences(const Placed& candidate) const {
    std::vector<bool> flags(possible_.size());
    for (std::size_t i = 0; i < flags.size(); ++i) flags[i] = candidate.is_absent(possible_[i]);
    return flags;
  }

  /// The logarithm of the prior times the likelihood.
  double log_weight(const Placed& candidate, const std::vector<bool>& flags) {
    const auto [known, is_new] = known_.try_emplace(flags);
    if (!is_new) return known->second;
    const double absent_share = static_cast<double>(std::ranges::count(flags, true)) /
                                static_cast<double>(std::max<std::size_t>(flags.size(), 1));
    std::vector<bool> is_absent(measured_.size());
    for (std::size_t i = 0; i < measured_.size(); ++i) is_absent[i] = candidate.is_absent(measured_[i].hkl);
    // A list of spots, or the output of a program that knew the group, shows absences only as gaps.
    const bool has_gaps = std::ranges::count(is_absent, true) == 0;
    const double of_gaps =
        has_gaps ? log_of_sum(0, -static_cast<double>(measured_.size()) * std::log1p(-absent_share)) : 0;
    const double prior = 1 + 4 * absent_share;  // Molecules pack better with screws and glides.
    return known->second = std::log(prior) + of_gaps + log_likelihood(is_absent);
  }

  /// Such as 0k0 or hhl.
  std::string name(const Mat3& change) const {
    const auto changed = [&](const model::Miller& hkl) { return to_miller(change * model::to_vector(hkl)); };
    const auto holds = [&](const auto& relation) {
      return std::ranges::all_of(possible_, [&](const model::Miller& hkl) { return relation(changed(hkl)); });
    };
    std::string text = "hkl";
    for (int i = 0; i < 3; ++i) {
      if (i > 0 && holds([i](const model::Miller& hkl) { return std::abs(hkl[i]) == std::abs(hkl[i - 1]); }))
        text[i] = text[i - 1];
      if (holds([i](const model::Miller& hkl) { return hkl[i] == 0; })) text[i] = '0';
    }
    return text;
  }

 private:
  struct Measured {
    explicit Measured(const model::Miller& indices) : hkl(indices) {}
    model::Miller hkl;
    std::array<double, levels> densities{};
  };

  double log_likelihood(const std::vector<bool>& is_absent) const {
    double total = -HUGE_VAL;
    for (const auto& [level, level_prior] : zone_levels) {
      for (const auto& [depth, depth_prior] : absence_depths) {
        double sum = std::log(level_prior * depth_prior);
        for (std::size_t i = 0; i < measured_.size(); ++i) {
          const std::array<double, levels>& own = measured_[i].densities;
          sum += std::log(is_absent[i] ? std::lerp(own[level - depth], own[level], outlier_share)
                                       : std::lerp(own[level], own.back(), outlier_share));
        }
        total = log_of_sum(total, sum);
      }
    }
    return total;
  }

  std::vector<model::Miller> possible_;
  std::vector<Measured> measured_;
  std::map<std::vector<bool>, double> known_;
};

std::vector<Zone> zones_of(std::span<const MergedReflection> reflections, const model::SpaceGroup& group,
                           bool with_planes) {
  // A screw acts where a rotation leaves the indices as they are, and a glide where one negates them.
  std::map<std::pair<unsigned, unsigned>, Zone> zones;
  const auto zone_of = [&](const model::Miller& hkl) -> Zone* {
    const Vec3 indices = model::to_vector(hkl);
    unsigned kept = 0, negated = 0;
    for (std::size_t i = 0; i < group.rotations().size(); ++i) {
      const Mat3& rotation = group.rotations()[i];
      if (indices * rotation == indices && rotation != Mat3{}) kept |= 1U << i;
      if (indices * rotation == -indices) negated |= 1U << i;
    }
    const bool is_in_zone = kept != 0 || (with_planes && negated != 0);
    return is_in_zone && !group.is_absent(hkl) ? &zones[{kept, negated}] : nullptr;
  };
  constexpr int reach = 12;  // It holds whole periods of every rule.
  for (int h = -reach; h <= reach; ++h) {
    for (int k = -reach; k <= reach; ++k) {
      for (int l = -reach; l <= reach; ++l) {
        if ((h == 0 && k == 0 && l == 0) || !group.is_in_asymmetric_unit({h, k, l})) continue;
        if (Zone* zone = zone_of({h, k, l})) zone->add_possible({h, k, l});
      }
    }
  }
  const MeanIntensity mean(reflections, group);
  for (std::size_t i = 0; i < reflections.size(); ++i) {
    const MergedReflection& own = reflections[i];
    if (i > 0 && reflections[i - 1].hkl == own.hkl) continue;  // Its mate has spoken.
    if (Zone* zone = zone_of(own.hkl)) zone->add_measured(own.hkl, own.intensity, own.sigma, mean.at(own.d));
  }
  std::vector<Zone> all;
  all.reserve(zones.size());
  for (auto& [key, zone] : zones) all.push_back(std::move(zone));
  return all;
}

/// The changes of axes that a standard setting may need, the most natural first.
std::vector<Mat3> choices_of_axes(const model::SpaceGroup& group, const model::UnitCell& cell) {
  const Vec3 a{1, 0, 0}, b{0, 1, 0}, c{0, 0, 1};
  if (group.number() >= 195) return {Mat3{}, from_rows(b, a, -c)};
  if (group.number() >= 75 || group.number() < 3) return {Mat3{}};
  if (group.number() >= 16) {
    return {
        Mat3{}, from_rows(a, c, -b), from_rows(b, c, a), from_rows(b, a, -c), from_rows(c, a, b), from_rows(c, b, -a)};
  }
  std::vector<Mat3> changes;
  for (const Vec3 new_a : {a, c, a + c, a - c}) {
    for (Vec3 new_c : {c, a, a + c, a - c}) {
      if (dot(new_a * cell.axes(), new_c * cell.axes()) > 0) new_c = -new_c;
      const double volume = dot(new_a, cross(b, new_c));
      if (std::abs(volume) == 1) changes.push_back(from_rows(new_a, volume * b, new_c));
    }
  }
  std::ranges::stable_sort(changes, {}, [&](const Mat3& change) {
    return change == Mat3{} ? 0 : length(change.row[0] * cell.axes()) + length(change.row[2] * cell.axes());
  });
  return changes;
}

bool is_chiral(const model::SpaceGroup& group) {
  return std::ranges::all_of(group.point_group(), [](const Mat3& own) { return determinant(own) > 0; });
}
bool is_centrosymmetric(const model::SpaceGroup& group) {
  return std::ranges::count(group.point_group(), -1.0 * Mat3{}) > 0;
}

/// Of those that have the same absences, the ones that are preferred come first.
std::vector<Placed> candidates_of(const model::SpaceGroup& laue_group, const model::UnitCell& cell,
                                  bool is_small_molecule, bool seems_centric) {
  const std::vector<Mat3> changes = choices_of_axes(laue_group, cell);
  std::vector<Placed> all;
  for (int number = 1; number <= 230; ++number) {
    const model::SpaceGroup group = model::SpaceGroup::from_name(std::to_string(number));
    if (!(is_small_molecule || is_chiral(group)) ||
        !std::ranges::is_permutation(group.rotations(), laue_group.rotations()))
      continue;
    for (const Mat3& change : changes) {
      if (is_one_lattice(group.to_primitive() * change, laue_group.to_primitive())) all.push_back({group, change});
    }
  }
  std::ranges::stable_sort(all, {}, [&](const Placed& own) {
    return std::pair(is_centrosymmetric(own.group) != seems_centric, !is_chiral(own.group));
  });
  return all;
}

/// The groups that have one set of absences.
struct ExtinctionClass {
  std::vector<std::vector<bool>> absences;  // In each zone.
  std::vector<Placed> members;
  double log_weight = 0;
};

}  // namespace

SpaceGroupChoice find_space_group(std::span<const MergedReflection> reflections, const model::SpaceGroup& laue_group,
                                  const model::UnitCell& cell, bool is_small_molecule) {
  constexpr double centric_mean_l = 0.57;  // Halfway from 1/2 to 2/π.
  const bool seems_centric = is_small_molecule && mean_l(reflections, laue_group) > centric_mean_l;
  std::vector<Zone> zones = zones_of(reflections, laue_group, is_small_molecule);
  std::vector<ExtinctionClass> classes;
  for (const Placed& candidate : candidates_of(laue_group, cell, is_small_molecule, seems_centric)) {
    ExtinctionClass own{.members = {candidate}};
    for (Zone& zone : zones)
      own.log_weight += zone.log_weight(candidate, own.absences.emplace_back(zone.absences(candidate)));
    const auto known = std::ranges::find(classes, own.absences, &ExtinctionClass::absences);
    if (known == classes.end())
      classes.push_back(std::move(own));
    else if (std::ranges::count(known->members, candidate.group, &Placed::group) == 0)
      known->members.push_back(candidate);
  }
  std::ranges::stable_sort(classes, std::greater{}, &ExtinctionClass::log_weight);

  const ExtinctionClass& best = classes[0];
  SpaceGroupChoice choice{.group = best.members[0].group, .change = best.members[0].change};
  for (const Placed& other : std::span(best.members).subspan(1)) choice.indistinguishable.push_back(other.group);
  double log_total = -HUGE_VAL;
  for (const ExtinctionClass& own : classes) log_total = log_of_sum(log_total, own.log_weight);
  for (const ExtinctionClass& own : classes) {
    const double probability = std::exp(own.log_weight - log_total);
    if (probability < 0.01 && &own != &best) break;
    choice.candidates.push_back({own.members[0].group, probability});
    for (std::size_t i = 0; i < zones.size(); ++i) {
      const std::string name = zones[i].name(choice.change);
      if (own.absences[i] != best.absences[i] && std::ranges::count(choice.undecided_zones, name) == 0)
        choice.undecided_zones.push_back(name);
    }
  }
  return choice;
}

}  // namespace ewald::bragg
