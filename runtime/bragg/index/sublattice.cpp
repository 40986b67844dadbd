#include "runtime/bragg/index/sublattice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>

#include "runtime/bragg/integrate/overlaps.hpp"

namespace ewald::bragg {
namespace {

constexpr double min_reflections = 50;  // On either side of a condition.
constexpr double min_z_score_of_contrast = 5, max_z_score_of_nothing = 3;
/// Of the mean intensity within the condition. The tails of the neighbours give the first two.
constexpr double max_share_of_empty = 0.005, max_share_of_crowded = 0.05, max_share_of_faint = 0.08;
constexpr float min_uncrowded_disc = 3;  // Pixels. Only close spots make it smaller.

Vec3 residues_of(int index, int modulus) {
  const int h = index / (modulus * modulus), k = index / modulus % modulus;
  return {1.0 * h, 1.0 * k, 1.0 * (index % modulus)};
}

/// As in "h + 2k = 3n". A centred cell may have fractions.
std::string condition_text(Vec3 factors, int modulus) {
  std::string text;
  for (int i = 0; i < 3; ++i) {
    const double size = std::abs(factors[i]);
    if (size < 1e-6) continue;
    if (!text.empty()) text += factors[i] < 0 ? " - " : " + ";
    if (text.empty() && factors[i] < 0) text = "-";
    if (std::abs(size - 1) > 1e-6) text += fmt::format("{:.3g}", size);
    text += "hkl"[i];
  }
  return fmt::format("{} = {}n", text, modulus);
}

}  // namespace

SublatticeTest::SublatticeTest(const model::SpaceGroup& group) : to_primitive_(group.to_primitive()) {
  for (std::size_t m = 0; m < moduli.size(); ++m)
    classes_[m].resize(std::size_t{1} * moduli[m] * moduli[m] * moduli[m]);
}

void SublatticeTest::add(model::Hkl hkl, double intensity) {
  if (std::isnan(intensity)) return;
  const Vec3 primitive = rounded(to_primitive_ * hkl.vector());
  for (std::size_t m = 0; m < moduli.size(); ++m) {
    const int modulus = moduli[m];
    int index = 0;
    for (int i = 0; i < 3; ++i)
      index = index * modulus + (static_cast<int>(primitive[i]) % modulus + modulus) % modulus;
    Sums& own = classes_[m][index];
    own.count += 1;
    own.sum += intensity;
    own.squares += intensity * intensity;
  }
  ++count_;
}

void SublatticeTest::add(const FrameResult& still) {
  if (count_ >= enough) return;
  is_crowded_ = is_crowded_ || (!still.crystals.empty() && still.radii.disc < min_uncrowded_disc);
  // On a still, neighbours along the beam fall on nearly the same pixels.
  std::vector<bool> has_neighbour(still.reflections.size());
  for (const ClosePair& pair : find_close_pairs(still.reflections.span(), still.radii))
    has_neighbour[pair.first] = has_neighbour[pair.second] = true;
  for (std::size_t i = 0; i < still.measurements.size(); ++i) {
    const Reflection& own = still.reflections[i];
    if (!has_neighbour[i]) add({own.h, own.k, own.l}, still.measurements[i].i_prf);
  }
}

void SublatticeTest::add(const SweepResult& sweep) {
  is_crowded_ = sweep.radii.disc < min_uncrowded_disc;
  const std::size_t stride = sweep.combined.size() / enough + 1;
  for (std::size_t i = 0; i < sweep.combined.size(); i += stride) {
    const SweepPassage& own = sweep.passages[i];
    const Combined& measured = sweep.combined[i];
    if (measured.frames > 0) add({own.h, own.k, own.l}, measured.i_prf);
  }
}

model::Verdict SublatticeTest::verdict() const {
  model::Verdict verdict;
  const double max_share = is_crowded_ ? max_share_of_crowded : max_share_of_empty;
  double min_share = max_share_of_faint;
  for (std::size_t m = 0; m < moduli.size(); ++m) {
    const int modulus = moduli[m], classes = static_cast<int>(classes_[m].size());
    for (int condition = 1; condition < classes; ++condition) {
      const Vec3 factors = residues_of(condition, modulus);
      Sums within, outside;
      for (int index = 0; index < classes; ++index) {
        Sums& side = static_cast<int>(dot(factors, residues_of(index, modulus))) % modulus == 0 ? within : outside;
        side.count += classes_[m][index].count;
        side.sum += classes_[m][index].sum;
        side.squares += classes_[m][index].squares;
      }
      if (std::min(within.count, outside.count) < min_reflections) continue;
      const auto error_of = [](const Sums& own) {
        return std::sqrt(std::max(own.squares - own.sum * own.sum / own.count, 0.0)) / own.count;
      };
      const double strong = within.sum / within.count, weak = outside.sum / outside.count;
      const bool differ = strong - weak > min_z_score_of_contrast * std::hypot(error_of(within), error_of(outside));
      if (!differ || !(strong > 0) || weak / strong >= min_share) continue;
      min_share = weak / strong;
      const std::string text = condition_text(factors * to_primitive_, modulus);
      verdict = {};
      if (weak <= std::max(max_share * strong, max_z_score_of_nothing * error_of(outside))) {
        verdict.fail(fmt::format(
            "only reflections with {} have intensity, so the cell is a multiple of the true one or lacks its centring",
            text));
      } else {
        verdict.doubt(fmt::format(
            "reflections without {} are very faint: a pseudo-translation, or the cell is a multiple of the true one",
            text));
      }
    }
  }
  return verdict;
}

}  // namespace ewald::bragg
