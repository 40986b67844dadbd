#include "runtime/bragg/integrate/overlaps.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace ewald::bragg {
namespace {

constexpr double disc_in_sigmas = 3;  // Its radius over the standard deviation of a spot.
constexpr double reach_in_discs = 2;
constexpr double max_added_sigmas = 0.3;

/// How far from its centre a measurement takes counts at full weight. A fit does so while its spot is above the
/// background.
double counting_radius(const Measurement& own, const Radii& radii, Mode mode) {
  if (mode == Mode::boxsum) return radii.disc;
  const double sigma = radii.disc / disc_in_sigmas;
  const double peak = own.i_prf / (2 * pi * sigma * sigma), background = std::max(own.background, 0.1F);
  return std::min<double>(sigma * std::sqrt(2 * std::log(2 + std::max(peak, 0.0) / background)), radii.disc);
}

bool is_spoilt(const Measurement& own, const Measurement& neighbour, double distance, const Radii& radii,
               const Settings& settings) {
  const double sigma = radii.disc / disc_in_sigmas;
  double radius = counting_radius(own, radii, settings.mode);
  if (settings.overlap && settings.mode != Mode::boxsum) radius = std::min(radius, distance / 2);
  const double share = std::erfc((distance - radius) / (std::sqrt(2.0) * sigma)) / 2;
  if (std::isnan(own.i_prf)) return false;
  if (std::isnan(neighbour.i_prf)) return distance < radii.disc;  // It may be saturated.
  return share * neighbour.i_prf > max_added_sigmas * own.sigma_prf;
}

/// Reflections in a hash table of square cells. A stream's feeder searches it for every frame, so it must be quick.
class Neighbourhoods {
 public:
  Neighbourhoods(std::span<const Reflection> reflections, double reach)
      : reflections_(reflections),
        reach_(reach),
        cells_per_pixel_(0.5 / reach),
        last_(std::bit_ceil(std::max(2 * reflections.size(), 2 * slots_in_row)), none),
        previous_(reflections.size()) {}

  void add(std::uint32_t i) {
    const Reflection& own = reflections_[i];
    previous_[i] = std::exchange(last_[slot_of(own.panel, cell_of(own.x), cell_of(own.y))], i);
  }

  /// Calls take(index, distance) for those within reach. They lie in two by two cells.
  void for_each_near(const Reflection& own, const auto& take) const {
    const int column = cell_of(own.x - reach_), row = cell_of(own.y - reach_);
    for (int cell = 0; cell < 4; ++cell) {
      const std::size_t slot = slot_of(own.panel, column + cell % 2, row + cell / 2);
      for (std::uint32_t i = last_[slot]; i != none; i = previous_[i]) {
        const double x = reflections_[i].x - own.x, y = reflections_[i].y - own.y;
        if (x * x + y * y < reach_ * reach_ && reflections_[i].panel == own.panel) take(i, std::hypot(x, y));
      }
    }
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;
  static constexpr std::size_t slots_in_row = 1237, slots_in_panel = 41;  // Primes.

  int cell_of(double position) const { return static_cast<int>(position * cells_per_pixel_ + 1); }
  std::size_t slot_of(int panel, int column, int row) const {
    return (panel * slots_in_panel + row * slots_in_row + column) & (last_.size() - 1);
  }

  std::span<const Reflection> reflections_;
  double reach_, cells_per_pixel_;
  std::vector<std::uint32_t> last_, previous_;  // Of each slot, and before each reflection in its slot.
};

}  // namespace

std::vector<ClosePair> find_close_pairs(std::span<const Reflection> reflections, const Radii& radii) {
  Neighbourhoods earlier(reflections, reach_in_discs * radii.disc);
  std::vector<ClosePair> pairs;
  for (std::uint32_t i = 0; i < reflections.size(); ++i) {
    earlier.for_each_near(reflections[i], [&](std::uint32_t j, double distance) { pairs.push_back({j, i, distance}); });
    earlier.add(i);
  }
  return pairs;
}

std::vector<bool> find_overlaps(const FrameResult& frame, const Settings& settings) {
  const std::span<const Reflection> reflections = frame.reflections.span();
  std::vector<bool> spoilt(reflections.size());
  if (reflections.empty() || reflections.front().crystal == reflections.back().crystal) return spoilt;
  Neighbourhoods of_earlier_crystals(reflections, reach_in_discs * frame.radii.disc);
  for (std::uint32_t i = 0, listed = 0; i < reflections.size(); ++i) {
    while (reflections[listed].crystal != reflections[i].crystal) of_earlier_crystals.add(listed++);
    if (listed == 0) continue;
    of_earlier_crystals.for_each_near(reflections[i], [&](std::uint32_t j, double distance) {
      if (is_spoilt(frame.measurements[i], frame.measurements[j], distance, frame.radii, settings)) spoilt[i] = true;
      if (is_spoilt(frame.measurements[j], frame.measurements[i], distance, frame.radii, settings)) spoilt[j] = true;
    });
  }
  return spoilt;
}

}  // namespace ewald::bragg
