#include "runtime/diffraction/model.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

namespace ewald::diffraction {
namespace {

struct NamedGroup {
  std::string_view name;
  std::array<Mat3, 2> generators;
};

constexpr Mat3 twofold_a = from_rows({1, 0, 0}, {0, -1, 0}, {0, 0, -1});
constexpr Mat3 twofold_b = from_rows({-1, 0, 0}, {0, 1, 0}, {0, 0, -1});
constexpr Mat3 twofold_c = from_rows({-1, 0, 0}, {0, -1, 0}, {0, 0, 1});
constexpr Mat3 twofold_along_ab = from_rows({0, 1, 0}, {1, 0, 0}, {0, 0, -1});
constexpr Mat3 twofold_across_ab = from_rows({0, -1, 0}, {-1, 0, 0}, {0, 0, -1});
constexpr Mat3 threefold_c = from_rows({0, 1, 0}, {-1, -1, 0}, {0, 0, 1});
constexpr Mat3 threefold_diagonal = from_rows({0, 1, 0}, {0, 0, 1}, {1, 0, 0});
constexpr Mat3 fourfold_c = from_rows({0, -1, 0}, {1, 0, 0}, {0, 0, 1});
constexpr Mat3 sixfold_c = from_rows({0, -1, 0}, {1, 1, 0}, {0, 0, 1});

constexpr std::array<NamedGroup, 14> groups{{{"1", {}},
                                             {"112", {twofold_c}},
                                             {"121", {twofold_b}},
                                             {"211", {twofold_a}},
                                             {"222", {twofold_c, twofold_a}},
                                             {"4", {fourfold_c}},
                                             {"422", {fourfold_c, twofold_a}},
                                             {"3", {threefold_c}},
                                             {"321", {threefold_c, twofold_along_ab}},
                                             {"312", {threefold_c, twofold_across_ab}},
                                             {"6", {sixfold_c}},
                                             {"622", {sixfold_c, twofold_along_ab}},
                                             {"23", {threefold_diagonal, twofold_c}},
                                             {"432", {threefold_diagonal, fourfold_c}}}};

/// erf is concave for x > 0, so Newton's steps from 0 rise to the root and never pass it.
double inverse_erf(double y) {
  double x = 0;
  for (int i = 0; i < 200; ++i) {
    const double miss = y < 0.5 ? y - std::erf(x) : std::erfc(x) - (1 - y);
    const double step = miss * std::exp(x * x) / (2 * std::numbers::inv_sqrtpi);
    x += step;
    if (step <= 1e-15 * x) break;
  }
  return x;
}

std::string row_message(RowError::List list, std::size_t row, const std::string& cause) {
  constexpr std::array names{"source", "mosaic block", "reflection", "heavy atom", "shoebox", "observation"};
  return fmt::format("{} {}: {}", names.at(static_cast<std::size_t>(list)), row, cause);
}

}  // namespace

int Beam::channels() const {
  int largest = 0;
  for (const Source& source : sources) largest = std::max(largest, std::min(source.channel, limits::channels));
  return largest + 1;
}

double Beam::mean_wavelength() const {
  double weights = 0, weighted = 0;
  for (const Source& source : sources) {
    weights += source.weight;
    weighted += source.weight * source.wavelength;
  }
  return wavelength_offset + wavelength_scale * weighted / weights;
}

std::vector<MosaicBlock> generated_blocks(int count) {
  if (count <= 0 || count % 2 != 0 || count > limits::orientations) {
    throw InputError(fmt::format("mosaic.blocks: {} is not an even number from 2 to {}", count, limits::orientations));
  }
  const std::size_t pairs = count / 2;
  const auto scramble = [](std::size_t j) { return std::fmod((j + 1.0) * std::numbers::sqrt2, 1.0); };
  std::vector<std::size_t> by_rank(pairs);
  std::iota(by_rank.begin(), by_rank.end(), 0);
  std::ranges::sort(by_rank, {}, scramble);

  std::vector<MosaicBlock> blocks(count);
  for (std::size_t rank = 0; rank < pairs; ++rank) {
    const std::size_t j = by_rank[rank];
    const double height = (j + 0.5) / pairs;
    const double radius = std::sqrt(1 - height * height);
    const double azimuth = j * pi * (3 - std::sqrt(5.0));
    const Vec3 axis{radius * std::cos(azimuth), radius * std::sin(azimuth), height};
    const double deviate = std::numbers::sqrt2 * inverse_erf((rank + 0.5) / pairs);
    blocks[2 * j] = {axis, deviate};
    blocks[2 * j + 1] = {axis, -deviate};
  }
  return blocks;
}

std::vector<Mat3> point_group(std::string_view name) {
  const auto* const group = std::ranges::find(groups, name, &NamedGroup::name);
  if (group == groups.end()) {
    throw InputError(fmt::format("'{}' is none of the point groups {}", name, fmt::join(point_group_names(), ", ")));
  }
  std::vector<Mat3> operations(1);
  for (std::size_t i = 0; i < operations.size(); ++i) {
    for (const Mat3& generator : group->generators) {
      const Mat3 product = generator * operations[i];
      if (std::ranges::find(operations, product) == operations.end()) operations.push_back(product);
    }
  }
  return operations;
}

std::vector<std::string_view> point_group_names() {
  std::vector<std::string_view> names(groups.size());
  std::ranges::transform(groups, names.begin(), &NamedGroup::name);
  return names;
}

Mat3 rotation_xyz(Vec3 angles) {
  return rotation({angles.x * degree, 0, 0}) * rotation({0, angles.y * degree, 0}) *
         rotation({0, 0, angles.z * degree});
}

RowError::RowError(List list, std::size_t row, const std::string& cause)
    : InputError(row_message(list, row, cause)),
      list_(list),
      row_(row),
      cause_start_(std::strlen(what()) - std::strlen(cause.c_str())) {}

}  // namespace ewald::diffraction
