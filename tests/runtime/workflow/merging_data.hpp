// Small sets of observations whose true intensities are known, and ways to look at what merging makes of them.
#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <sstream>

#include "runtime/model/columns.hpp"
#include "runtime/workflow/merging.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {

inline double true_intensity(const model::SpaceGroup& group, const model::Miller& hkl) {
  return 1000 * bragg::synthetic::wilson_value(group, hkl);
}

/// Fully recorded reflections, as one input.
struct MadeInput {
  struct Row {
    model::Hkl hkl;
    float intensity, sigma;
  };

  /// Adds a still with a random third of the reflections to 5 Å. `change` takes the crystal to another setting, in
  /// which its space group has the name `listed`.
  MadeInput& add(const model::UnitCell& cell, const std::string& name, const Mat3& change = {},
                 const std::string& listed = "") {
    const model::SpaceGroup group = model::SpaceGroup::from_name(name, cell);
    const model::Crystal crystal{
        change * cell.axes(),
        model::SpaceGroup::from_name(listed.empty() ? name : listed, model::UnitCell::of_axes(change * cell.axes())),
        {}};
    const Mat3 reciprocal = inverse(cell.axes());
    const std::size_t first = rows.size();
    constexpr int limit = 14, side = 2 * limit + 1;
    for (int n = 0; n < side * side * side; ++n) {
      const model::Miller hkl{n / side / side - limit, n / side % side - limit, n % side - limit};
      const double q = length(reciprocal * model::to_vector(hkl));
      if (q == 0 || q > 1.0 / 5 || group.is_absent(hkl) || random() % 3 != 0) continue;
      const double mean = scale * std::exp(-b_factor * q * q / 2) * true_intensity(group, hkl), sigma = 2 + mean / 100;
      const Vec3 v = rounded(change * model::to_vector(hkl));
      rows.push_back({{static_cast<std::int16_t>(v.x), static_cast<std::int16_t>(v.y), static_cast<std::int16_t>(v.z)},
                      static_cast<float>(std::normal_distribution(mean, sigma)(random)),
                      static_cast<float>(sigma)});
    }
    entries.push_back({.frame = std::ssize(entries) + 1, .count = static_cast<std::uint32_t>(rows.size() - first)});
    experiments.push_back({.beam = {.wavelength = wavelength}, .detector = nullptr, .crystal = crystal});
    return *this;
  }
  MadeInput& add(int count, const model::UnitCell& cell, const std::string& group) {
    for (int i = 0; i < count; ++i) add(cell, group);
    return *this;
  }

  std::string name;
  double wavelength = 1, scale = 1, b_factor = 0;
  bragg::synthetic::Random random{std::hash<std::string>()(name)};
  std::vector<Row> rows{};
  std::vector<model::ReflectionTable::Crystal> entries{};
  std::vector<model::Experiment> experiments{};
};

inline io::Observations joined(const std::vector<MadeInput>& inputs) {
  io::Observations all;
  std::vector<MadeInput::Row> rows;
  for (const MadeInput& input : inputs) {
    rows.insert(rows.end(), input.rows.begin(), input.rows.end());
    for (std::size_t i = 0; i < input.entries.size(); ++i) {
      all.table.crystals.push_back(input.entries[i]);
      all.table.crystals.back().experiment = all.experiments.size();
      all.experiments.push_back(input.experiments[i]);
    }
    all.sources.push_back({input.name, input.entries.size()});
  }
  all.table.hkl = model::column_of(shared_engine(), rows, &MadeInput::Row::hkl);
  all.table.intensity = model::column_of(shared_engine(), rows, &MadeInput::Row::intensity);
  all.table.sigma = model::column_of(shared_engine(), rows, &MadeInput::Row::sigma);
  return all;
}

/// The sum of |I - true| over that of the true intensities, on one scale.
inline double r_against_truth(const bragg::MergeResult& result, const model::SpaceGroup& group) {
  double found = 0, truth = 0, differences = 0;
  for (const bragg::MergedReflection& r : result.reflections) {
    found += r.intensity;
    truth += true_intensity(group, r.hkl);
  }
  for (const bragg::MergedReflection& r : result.reflections)
    differences += std::abs(r.intensity * truth / found - true_intensity(group, r.hkl));
  return differences / truth;
}

/// What an unmerged MTZ file holds, by the format's description.
struct UnmergedFile {
  struct Batch {
    int number;
    std::array<std::int32_t, 29> ints;
    std::array<float, 156> floats;
  };

  explicit UnmergedFile(const workflow::Merged& merged) {
    std::ostringstream out;
    workflow::write_unmerged_mtz(shared_engine(), out, merged);
    const std::string bytes = out.str();
    constexpr std::size_t record = 80;
    std::int32_t word = 0;
    std::memcpy(&word, &bytes[4], sizeof word);
    values.resize(word - 21);
    std::memcpy(values.data(), &bytes[record], sizeof(float) * values.size());
    std::size_t at = sizeof(float) * (word - 1);
    for (; bytes.compare(at, 7, "MTZBATS") != 0; at += record) {
      if (bytes.compare(at, 7, "COLUMN ") == 0)
        labels.push_back(bytes.substr(at + 7, bytes.find(' ', at + 7) - at - 7));
    }
    for (at += record; bytes.compare(at, 3, "BH ") == 0; at += 3 * record + sizeof(Batch) - sizeof(int)) {
      Batch& batch = batches.emplace_back(Batch{std::stoi(bytes.substr(at + 3, 8))});
      std::memcpy(batch.ints.data(), &bytes[at + 2 * record], sizeof batch.ints);
      std::memcpy(batch.floats.data(), &bytes[at + 2 * record + sizeof batch.ints], sizeof batch.floats);
    }
  }

  std::vector<float> column(const std::string& label) const {
    std::vector<float> own;
    const auto found = std::ranges::find(labels, label);
    for (std::size_t i = found - labels.begin(); found != labels.end() && i < values.size(); i += labels.size())
      own.push_back(values[i]);
    return own;
  }
  std::vector<int> numbers() const {
    std::vector<int> own(batches.size());
    std::ranges::transform(batches, own.begin(), &Batch::number);
    return own;
  }

  std::vector<std::string> labels;
  std::vector<float> values;
  std::vector<Batch> batches;
};

/// The message of the InputError that `call` throws.
inline std::string refusal_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no refusal";
}

}  // namespace ewald::testing
