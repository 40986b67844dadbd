#include "runtime/bragg/symmetry/laue_group.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <optional>

#include "runtime/bragg/scale/unique_reflections.hpp"
#include "runtime/bragg/symmetry/bravais.hpp"
#include "runtime/bragg/symmetry/correlation.hpp"
#include "runtime/bragg/symmetry/crystal_sorting.hpp"
#include "runtime/bragg/symmetry/settings.hpp"

namespace ewald::bragg {
namespace {

constexpr double max_obliquity = 2;  // Degrees, for crystals that need no sorting.
constexpr std::size_t rows_to_score = 50'000, rows_to_sort = 100'000;
constexpr double min_density = 1e-4;  // Of a correlation, so that no single one decides.

struct Spot {
  Vec3 hkl;
  double i_over_sigma;
};

/// Whether the reflections that this translation would forbid are missing, or were measured and are not there.
bool is_centring(std::span<const Spot> spots, Vec3 translation) {
  constexpr double strong_sigmas = 5, min_evidence = 50, max_strong_share = 0.005, max_mean_sigmas = 0.3;
  double allowed = 0, strong_allowed = 0, forbidden = 0, strong_forbidden = 0, forbidden_sigmas = 0;
  for (const auto& [hkl, i_over_sigma] : spots) {
    const double phase = dot(hkl, translation), strong = i_over_sigma > strong_sigmas ? 1 : 0;
    if (std::abs(phase - std::rint(phase)) > 0.1) {
      forbidden += 1;
      strong_forbidden += strong;
      forbidden_sigmas += std::clamp(i_over_sigma, -strong_sigmas, strong_sigmas);
    } else if (std::abs(phase) > 0.1) {
      allowed += 1;
      strong_allowed += strong;
    }
  }
  if (forbidden == 0) return allowed >= min_evidence;
  return strong_allowed >= min_evidence && strong_forbidden <= max_strong_share * strong_allowed &&
         forbidden_sigmas <= max_mean_sigmas * forbidden;
}

/// The change that makes one centring translation an axis.
std::optional<Mat3> without_centring(std::span<const Spot> spots) {
  for (const int n : {2, 3}) {
    for (int digits = 1; digits < n * n * n; ++digits) {
      const model::Miller steps{digits % n, digits / n % n, digits / n / n};
      const auto axis = std::ranges::find(steps, 1) - steps.begin();
      if (axis == 3 || !is_centring(spots, model::to_vector(steps) / n)) continue;
      Mat3 change;
      change.row[axis] = model::to_vector(steps) / n;
      return change;
    }
  }
  return {};
}

Mat3 change_to_primitive(const Observations& table) {
  constexpr std::size_t sample_size = 5000;
  constexpr double golden_ratio = 0.6180339887498949;  // An even step could keep time with the order of the indices.
  const Columns columns = to_columns(table, table.rlp);
  const std::size_t size = table.hkl.size();
  std::vector<Spot> spots;
  for (std::size_t i = 0; i < std::min(size, sample_size); ++i) {
    const double share = std::fmod(golden_ratio * static_cast<double>(i), 1);
    const std::size_t row = size > sample_size ? static_cast<std::size_t>(share * static_cast<double>(size)) : i;
    if (columns.is_usable(row))
      spots.push_back({table.hkl[row].vector(), columns.raw_intensity(row) / columns.raw_sigma(row)});
  }
  Mat3 change;
  while (const std::optional<Mat3> step = without_centring(spots)) {
    change = *step * change;
    for (Spot& spot : spots) spot.hkl = *step * spot.hkl;
    std::erase_if(spots, [](const Spot& spot) { return !is_whole(spot.hkl); });
  }
  return change;
}

struct Subsymmetry {
  model::SpaceGroup group;
  Mat3 change;  // From the primitive cell.
  Subgroup members;
};

/// Every subgroup of the first lattice's rotations, in its conventional setting.
std::vector<Subsymmetry> subsymmetries_of(std::span<const BravaisLattice> lattices, const Rotations& rotations) {
  static const std::multimap<std::string, const char*> lower_groups{
      {"tP", "P 4"},     {"tI", "I 4"}, {"hR", "R 3"},   {"hP", "P 3"},   {"hP", "P 3 2 1"},
      {"hP", "P 3 1 2"}, {"hP", "P 6"}, {"cP", "P 2 3"}, {"cI", "I 2 3"}, {"cF", "F 2 3"}};
  std::vector<Subsymmetry> all;
  const auto add = [&](const model::SpaceGroup& group, const Mat3& change) {
    const Mat3 from_first = transposed(change * inverse(lattices[0].change));
    Subgroup members;
    for (const Mat3& rotation : group.rotations()) {
      const std::size_t found = rotations.find(from_first * rotation * inverse(from_first));
      if (found == rotations.size()) return;
      members.set(found);
    }
    if (std::ranges::count(all, members, &Subsymmetry::members) == 0) all.push_back({group, change, members});
  };
  for (const BravaisLattice& lattice : lattices) {
    add(lattice.group, lattice.change);
    const auto [first, end] = lower_groups.equal_range(lattice.symbol);
    for (auto lower = first; lower != end; ++lower) add(model::SpaceGroup::from_name(lower->second), lattice.change);
  }
  return all;
}

/// A rotation counts with its inverse, and Friedel mates count with the identity.
std::vector<Correlation> correlate_each(const Equivalents& sample, const Rotations& rotations,
                                        std::span<const std::size_t> turns, std::size_t stride) {
  std::vector<std::size_t> bins(rotations.size());
  std::iota(bins.begin(), bins.end(), 0);
  bins.push_back(rotations.identity());
  return correlate(sample, rotations, turns, stride, bins);
}

/// How much the correlations differ beyond their errors. It is greatest when they are gathered in few rotations.
double contrast_of(std::span<const Correlation> each) {
  double count = 0, sum = 0, squares = 0;
  for (const Correlation& own : each) {
    const Agreement agreement = own.agreement();
    if (std::isinf(agreement.error)) continue;
    count += 1;
    sum += agreement.correlation;
    squares += agreement.correlation * agreement.correlation - agreement.error * agreement.error;
  }
  return count > 0 ? std::max(squares - sum * sum / count, 0.0) : 0;
}

/// Crystals that are indexed at random make all rotations look alike. For each kind of subgroup, half of the
/// reflections sort the crystals, and the other half tell whether that has helped.
std::vector<Correlation> correlate_sorted(const Equivalents& sample, const Rotations& rotations,
                                          std::span<const Subsymmetry> subsymmetries) {
  constexpr double min_gain = 1.2, chance_gain = 0.002;
  const std::vector<std::size_t> as_given(sample.crystals, rotations.identity());
  double greatest = min_gain * contrast_of(correlate_each(sample, rotations, as_given, 2)) + chance_gain;
  std::vector<Correlation> best = correlate_each(sample, rotations, as_given, 1);
  std::vector<Subgroup> tried{subsymmetries[0].members};
  for (const Subsymmetry& own : subsymmetries) {
    if (std::ranges::count(tried, own.members) > 0) continue;
    for (std::size_t i = 0; i < rotations.size(); ++i) tried.push_back(rotations.conjugate(own.members, i));
    std::vector<std::size_t> turns = sort_crystals(sample, rotations, own.members, Fold::odd).turns;
    // The subgroup gets the orientation that it has in most crystals, since the cell is theirs.
    std::vector<std::size_t> counts(rotations.size());
    for (const std::size_t turn : turns) ++counts[turn];
    const std::size_t commonest = std::ranges::max_element(counts) - counts.begin();
    for (std::size_t& turn : turns) turn = rotations.product(turn, rotations.inverse_of(commonest));
    std::vector<Correlation> trial = correlate_each(sample, rotations, turns, 2);
    if (contrast_of(trial) <= greatest) continue;
    greatest = contrast_of(trial);
    best = std::move(trial);
  }
  return best;
}

/// A mixture of two indexings has half the correlation of either. Sorting finds it once a crystal's pairs with the
/// others, times the squared correlation, pass a limit that simulations have set.
bool could_hide_mixture(const Equivalents& sample, const Rotations& rotations) {
  constexpr double max_correlation_of_mixture = 0.6;
  const double min_signal = sample.is_spot_list ? 1 : 4;
  const Agreement all = correlate(sample, rotations, std::vector(sample.crystals, rotations.identity()), 1,
                                  std::vector<std::size_t>(rotations.size() + 1))[0]
                            .agreement();
  if (std::isinf(all.error)) return true;
  const double correlation = all.correlation / all.expected;
  double pairs = 0;
  for (std::size_t reflection = 1; reflection < sample.reflections(); reflection += 2) {
    if (sample.stabilizers[reflection].count() > 1) continue;
    double sum = 0;
    for (const Equivalent& own : sample.of(reflection)) {
      pairs += 2 * sum * own.reliability;
      sum += own.reliability;
    }
  }
  return correlation < max_correlation_of_mixture &&
         pairs / static_cast<double>(sample.crystals) * correlation * correlation < min_signal;
}

double normal_density(double miss, double width) {
  return std::exp(-miss * miss / (2 * width * width)) / (std::sqrt(2 * pi) * width);
}
/// Of a value that lies anywhere between two limits, and is measured with an error.
double flat_density(double value, double low, double high, double error) {
  const double width = std::sqrt(2.0) * error;
  return (std::erf((high - value) / width) - std::erf((low - value) / width)) / (2 * (high - low));
}

double error_of(const LaueChoice::Rotation& rotation) { return std::max(rotation.agreement.error, 0.01); }

/// Absorption and multiple scattering make rotations differ that should have one correlation.
double width_about(double level, const LaueChoice::Rotation& rotation) {
  return std::hypot(error_of(rotation), 0.02 + 0.25 * level * (1 - level));
}

/// Of a rotation's correlation, if it should have `level`. Repeated observations share errors, and may have more.
double density_at(double level, const LaueChoice::Rotation& rotation) {
  constexpr double outlier_share = 0.05, shared_errors = 0.7;
  const double value = rotation.agreement.correlation, width = width_about(level, rotation);
  if (rotation.order == 1)
    return min_density + flat_density(value, level, std::lerp(level, 1.01, shared_errors), width);
  return min_density +
         std::lerp(normal_density(value - level, width), normal_density(value - level, 3 * width), outlier_share);
}

/// Of the rotations that the crystal lacks, if its own have `level`. Each may be a pseudo-symmetry by itself, or all
/// may have one lower correlation, as in a twin.
double density_of_lacking(std::span<const LaueChoice::Rotation* const> lacking, double level) {
  constexpr double pseudo_symmetric_share = 0.2, max_pseudo_symmetry = 0.85, twinned_share = 0.1, max_twinning = 0.75;
  constexpr int steps = 15;
  double apart = 1, together = 0;
  for (const LaueChoice::Rotation* own : lacking) {
    const double value = own->agreement.correlation, error = error_of(*own);
    apart *=
        min_density + std::lerp(normal_density(value, std::hypot(error, 0.15 * level)),
                                flat_density(value, 0, max_pseudo_symmetry * level, error), pseudo_symmetric_share);
  }
  for (int step = 0; step < steps; ++step) {
    double product = 1;
    for (const LaueChoice::Rotation* own : lacking)
      product *= density_at(max_twinning * level * (step + 0.5) / steps, *own);
    together += product / steps;
  }
  return std::lerp(apart, together, twinned_share);
}

/// A cell seldom has a symmetry by chance, so the prior is the group's order.
double weight_of(const Subgroup& members, std::span<const std::size_t> numbers,
                 std::span<const LaueChoice::Rotation> rotations) {
  std::vector<const LaueChoice::Rotation*> present, lacking;
  for (std::size_t i = 0; i < rotations.size(); ++i) {
    if (!std::isinf(rotations[i].agreement.error)) (members[numbers[i]] ? present : lacking).push_back(&rotations[i]);
  }
  double likelihood = 0;
  for (int percent = 6; percent < 100; ++percent) {
    double product = density_of_lacking(lacking, percent / 100.0);
    for (const LaueChoice::Rotation* own : present) product *= density_at(percent / 100.0, *own);
    likelihood += product;
  }
  return static_cast<double>(members.count()) * likelihood;
}

int order_of(const Rotations& rotations, std::size_t rotation) {
  int order = 1;
  for (std::size_t power = rotation; power != rotations.identity(); power = rotations.product(power, rotation)) ++order;
  return order;
}

/// Sets the change and the cell. A setting that is as conventional as the new one is kept.
void choose_setting(const model::UnitCell& given, const Mat3& change, LaueChoice& choice) {
  constexpr double same_cell = 1e-6;
  const model::SpaceGroup& group = choice.group;
  choice.change = change;
  choice.cell = group.symmetrized(model::UnitCell::of_axes(change * given.axes()));
  const Rotations own(group.rotations());
  const auto stays = [&](const Mat3& rotation) {
    return own.find(transposed(change) * rotation * inverse(transposed(change))) < own.size();
  };
  if (is_one_lattice(group.to_primitive() * change, group.to_primitive()) &&
      std::ranges::all_of(group.rotations(), stays) && cell_mismatch(group.symmetrized(given), choice.cell) < same_cell)
    choice.change = Mat3{};
}

}  // namespace

LaueChoice find_laue_group(const Observations& table, const model::UnitCell& cell, bool is_consistently_indexed) {
  const bool sorts = !is_consistently_indexed && crystal_rows(table).size() > 1;
  const Mat3 to_primitive = change_to_primitive(table);
  const std::vector<BravaisLattice> lattices =
      bravais_lattices(to_primitive * cell.axes(), sorts ? ambiguous_obliquity : max_obliquity);
  const BravaisLattice& highest = lattices[0];
  const Rotations rotations(highest.group.rotations());
  const std::vector<Subsymmetry> subsymmetries = subsymmetries_of(lattices, rotations);
  const Mat3 change = highest.change * to_primitive;
  const Equivalents sample =
      sample_unscaled(table, change, highest.group.symmetrized(model::UnitCell::of_axes(change * cell.axes())),
                      highest.group, rotations, sorts ? rows_to_sort : rows_to_score);
  const std::vector<Correlation> each =
      sorts ? correlate_sorted(sample, rotations, subsymmetries)
            : correlate_each(sample, rotations, std::vector(sample.crystals, rotations.identity()), 1);

  LaueChoice choice{.lattice = highest.symbol};
  std::vector<std::size_t> numbers;
  for (std::size_t i = 0; i < rotations.size(); ++i) {
    if (rotations.inverse_of(i) < i) continue;
    numbers.push_back(i);
    choice.rotations.push_back({name_of(rotations.matrices()[i]), order_of(rotations, i), each[i].agreement(), false});
  }
  std::vector<double> weights(subsymmetries.size());
  std::ranges::transform(subsymmetries, weights.begin(),
                         [&](const Subsymmetry& own) { return weight_of(own.members, numbers, choice.rotations); });
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (weights[i] >= 0.01 * total) choice.candidates.push_back({subsymmetries[i].group, weights[i] / total});
  }
  std::ranges::stable_sort(choice.candidates, std::greater{}, &LaueChoice::Candidate::probability);

  const Subsymmetry& best = subsymmetries[std::ranges::max_element(weights) - weights.begin()];
  for (std::size_t i = 0; i < numbers.size(); ++i) choice.rotations[i].is_in_group = best.members[numbers[i]];
  choice.group = best.group;
  choose_setting(cell, best.change * to_primitive, choice);
  choice.may_be_mixed = sorts && best.members.count() == rotations.size() && rotations.size() > 1 &&
                        could_hide_mixture(sample, rotations);
  return choice;
}

std::string laue_symbol(const model::SpaceGroup& group) {
  static const std::map<int, const char*> by_last_number{{2, "-1"},        {74, "m m m"}, {88, "4/m"},
                                                         {142, "4/m m m"}, {148, "-3"},   {176, "6/m"},
                                                         {194, "6/m m m"}, {206, "m -3"}, {230, "m -3 m"}};
  const std::string centring = group.name().substr(0, 1) + ' ';
  const auto has = [&](const Mat3& rotation) { return std::ranges::count(group.rotations(), rotation) > 0; };
  if (group.rotations().size() == 2) {
    const Mat3& twofold = group.rotations()[group.rotations()[0] == Mat3{} ? 1 : 0];
    return centring + (twofold.row[1].y > 0 ? "1 2/m 1" : twofold.row[2].z > 0 ? "1 1 2/m" : "2/m 1 1");
  }
  if (group.number() > 148 && group.number() < 168) {
    if (centring == "R ") return "R -3 m";
    return has(from_rows({0, 1, 0}, {1, 0, 0}, {0, 0, -1})) ? "P -3 m 1" : "P -3 1 m";
  }
  return centring + by_last_number.lower_bound(group.number())->second;
}

}  // namespace ewald::bragg
