// Unscaled intensities of any space group, as a text table would give them.
#pragma once

#include "tests/runtime/workflow/merging_data.hpp"

namespace ewald::testing {

struct MadeCrystals {
  /// In a cell of the group's system that has no further symmetry, with about `size` Å for a primitive axis.
  explicit MadeCrystals(const std::string& name, double size = 28) : group(model::SpaceGroup::from_name(name)) {
    const double a = size / std::cbrt(determinant(group.to_primitive()));
    const int number = group.number();
    cell = {0.83 * a, a, 1.27 * a};
    if (number < 3) cell = {0.83 * a, a, 1.27 * a, 81, 77, 85};
    if (number >= 3 && number < 16) cell.beta = 103;
    if (number >= 75) cell = {0.9 * a, 0.9 * a, 1.4 * a, 90, 90, number >= 143 ? 120.0 : 90.0};
    if (number >= 195) cell = {a, a, a};
    setting = from_rows({0, 1, 0}, {0, 0, 1}, {1, 1, 0}) * group.to_primitive();
  }

  double truth(const model::Miller& hkl) const {
    if (group.is_absent(hkl)) return 0;
    const double value = true_intensity(group, hkl), phase = 1e3 * value,
                 q = length(reciprocal() * model::to_vector(hkl));
    return (group.is_centric(hkl) ? 2 * std::pow(std::cos(phase), 2) : 1) * value * std::exp(-b_factor * q * q / 2);
  }
  Mat3 reciprocal() const { return inverse(cell.axes()); }

  /// Those of the lattice, with the absences of screws and glides.
  std::vector<std::pair<model::Miller, double>> reflections() const {
    std::vector<std::pair<model::Miller, double>> all;
    const Mat3 to_q = reciprocal(), to_primitive = group.to_primitive();
    const int limit = static_cast<int>(std::max({cell.a, cell.b, cell.c}) / d_min), side = 2 * limit + 1;
    for (int n = 0; n < side * side * side; ++n) {
      const model::Miller hkl{n / side / side - limit, n / side % side - limit, n % side - limit};
      const Vec3 v = model::to_vector(hkl), primitive = to_primitive * v;
      const double q = length(to_q * v);
      if (q > 0 && q < 1 / d_min && (has_centring_absences || length(primitive - rounded(primitive)) < 0.01) &&
          is_measured(hkl))
        all.emplace_back(hkl, distorted ? distorted(hkl) : truth(hkl));
    }
    return all;
  }

  /// One sweep, whose scale swings by a factor of two.
  model::Dataset sweep(int observations) {
    constexpr int frames = 60;
    const auto all = reflections();
    for (int frame = 0; frame < frames; ++frame)
      add(all, observations / frames, 1.5 + 0.5 * std::sin(frame / 9.0), Mat3{}, 0.02);
    model::Dataset dataset = finish();
    dataset.table.crystals[0].starts_sweep = true;
    dataset.table.phi = shared_engine().array<float>(dataset.table.hkl.size());
    for (std::size_t i = 0; i < dataset.table.phi.size(); ++i) {
      const std::size_t frame = i / (observations / frames);
      dataset.table.phi[i] = static_cast<float>(frame) + 0.5F;
    }
    return dataset;
  }

  /// Each is indexed in any of the lattice's ways, which `turns` then lists.
  model::Dataset stills(int count, int observations, double relative_error = 0.3) {
    const auto all = reflections();
    std::vector<Mat3> ways = group.alternative_indexings(cell);
    ways.emplace_back();
    for (int i = 0; i < count; ++i) {
      const double scale = std::lognormal_distribution(0.0, 0.5)(random);
      add(all, observations, scale, turns.emplace_back(ways[random() % ways.size()]), relative_error);
    }
    return finish();
  }

  workflow::MergingSettings settings(const std::string& space_group = "auto") const {
    return {.cell = model::UnitCell::of_axes(setting * cell.axes()), .space_group = space_group};
  }

  model::SpaceGroup group;
  model::UnitCell cell;
  Mat3 setting;  // Of the table. It multiplies the conventional axes.
  double d_min = 2.6, b_factor = 20, sigma = 8, spot_threshold = 0;
  std::function<bool(const model::Miller&)> is_measured = [](const model::Miller&) { return true; };
  std::function<double(const model::Miller&)> distorted;  // What is measured in the place of the truth.
  bool has_centring_absences = false;
  std::vector<Mat3> turns;
  bragg::synthetic::Random random{1};

 private:
  void add(std::span<const std::pair<model::Miller, double>> all, int count, double scale, const Mat3& turn,
           double relative_error) {
    std::normal_distribution normal;
    for (const std::size_t end = rows_.size() + count; rows_.size() < end;) {
      const auto& [hkl, intensity] = all[random() % all.size()];
      const Vec3 v = rounded(setting * (model::to_vector(hkl) * turn));
      const double mean = scale * intensity * std::exp(relative_error * normal(random));
      if (mean < spot_threshold) continue;
      const double error = std::sqrt(sigma * sigma + mean);
      rows_.push_back({{static_cast<std::int16_t>(v.x), static_cast<std::int16_t>(v.y), static_cast<std::int16_t>(v.z)},
                       static_cast<float>(mean + error * normal(random)),
                       static_cast<float>(error)});
    }
    entries_.push_back({.frame = std::ssize(entries_) + 1, .count = static_cast<std::uint32_t>(count)});
  }

  model::Dataset finish() {
    model::Dataset dataset;
    dataset.table.crystals = std::exchange(entries_, {});
    dataset.table.hkl = model::column_of(shared_engine(), rows_, &MadeInput::Row::hkl);
    dataset.table.intensity = model::column_of(shared_engine(), rows_, &MadeInput::Row::intensity);
    dataset.table.sigma = model::column_of(shared_engine(), rows_, &MadeInput::Row::sigma);
    rows_ = {};
    return dataset;
  }

  std::vector<MadeInput::Row> rows_;
  std::vector<model::ReflectionTable::Crystal> entries_;
};

inline std::string reasons_of(const workflow::Merged& merged) {
  std::string text;
  for (const model::Finding& finding : merged.verdict.findings) text += finding.reason + '\n';
  return text;
}

}  // namespace ewald::testing
