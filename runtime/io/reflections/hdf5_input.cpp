// Reads Ewald's HDF5 file of observations.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "codelets/core/error.hpp"
#include "runtime/bragg/scale/merge.hpp"
#include "runtime/io/hdf5.hpp"
#include "runtime/io/reflections/observation_format.hpp"
#include "runtime/io/reflections/observation_input.hpp"

namespace ewald::io {
namespace {

constexpr std::size_t max_entries = std::size_t{1} << 24;
constexpr std::int64_t max_frame_of_sweep = 1'000'000'000;

Vec3 vector_at(const double* values) { return {values[0], values[1], values[2]}; }
Mat3 matrix_at(const double* values) {
  return from_rows(vector_at(values), vector_at(values + 3), vector_at(values + 6));
}

/// The group /crystals, which has an entry for each crystal on a still or for each frame of a sweep.
class Entries {
 public:
  explicit Entries(const hdf5::Reader& file)
      : file_(file), frames_(file.read<std::int64_t>("/crystals/frame", max_entries)) {}

  bool are_sweeps() const { return !sweeps_.empty(); }

  void list(const model::SpaceGroup& group, ObservationInput& input) const {
    for (std::size_t i = 0; i < frames_.size(); ++i) {
      const bool starts_sweep = are_sweeps() && (i == 0 || sweeps_[i] != sweeps_[i - 1]);
      const bool shares_frame = !are_sweeps() && i > 0 && frames_[i] == frames_[i - 1];
      if (starts_sweep || !are_sweeps()) input.experiments.push_back(experiment_at(i, group));
      input.crystals.push_back({frames_[i], counts_[i], shares_frame, starts_sweep,
                                static_cast<std::uint32_t>(input.experiments.size() - 1)});
    }
  }

 private:
  template <class T>
  std::vector<T> read(const std::string& name, std::size_t width) const {
    std::vector<T> values(width * frames_.size());
    file_.read_into<T>("/crystals/" + name, values);
    return values;
  }
  template <class T>
  std::vector<T> read_if_present(const std::string& name, std::size_t width) const {
    return file_.has("/crystals/" + name) ? read<T>(name, width) : std::vector<T>{};
  }

  model::Experiment experiment_at(std::size_t i, const model::SpaceGroup& group) const {
    model::Experiment experiment = unknown_experiment();
    if (std::isfinite(wavelengths_[i]) && wavelengths_[i] > 0) experiment.beam.wavelength = wavelengths_[i];
    if (!beams_.empty()) experiment.beam.direction = vector_at(&beams_[3 * i]);
    if (const Mat3 axes = matrix_at(&axes_[9 * i]); std::abs(determinant(axes)) > 0)
      experiment.crystal = model::Crystal{axes, group, {}};
    if (are_sweeps() && !angles_.empty() && !spindles_.empty() && !mounts_.empty()) experiment.sweep = sweep_from(i);
    if (are_sweeps() && !panels_.empty()) experiment.detector = detector_from(&panels_[numbers_of_panel * i]);
    return experiment;
  }

  std::shared_ptr<const model::Detector> detector_from(const double* values) const {
    const auto side = [](double pixels) { return pixels > 0 && pixels < INT32_MAX ? static_cast<int>(pixels) : 0; };
    const model::Detector detector{{{"Panel", vector_at(values), vector_at(values + 3), vector_at(values + 6),
                                     values[9], values[10], side(values[11]), side(values[12])}}};
    try {
      detector.validate();
    } catch (const InputError& error) {
      file_.fail("/crystals/panel", error.what());
    }
    return std::make_shared<const model::Detector>(detector);
  }

  /// Without `frame_range`, a sweep is known from its first frame that has a row to its last.
  model::Sweep sweep_from(std::size_t i) const {
    std::int64_t first = frames_[i], last = frames_[i];
    if (!frame_ranges_.empty()) {
      first = frame_ranges_[2 * i];
      last = frame_ranges_[2 * i + 1];
    }
    for (std::size_t j = i; j < frames_.size() && sweeps_[j] == sweeps_[i]; ++j) {
      first = std::min(first, frames_[j]);
      last = std::max(last, frames_[j]);
    }
    if (first < -max_frame_of_sweep || last > max_frame_of_sweep)
      file_.fail("/crystals/frame", "a sweep's frame numbers must lie within a billion of zero");
    const double step = angles_[2 * i + 1] - angles_[2 * i];
    return {.axis = vector_at(&spindles_[3 * i]),
            .mount = matrix_at(&mounts_[9 * i]),
            .first_frame = static_cast<int>(first),
            .frames = static_cast<int>(last - first + 1),
            .start = angles_[2 * i] - static_cast<double>(frames_[i] - first) * step,
            .step = step};
  }

  const hdf5::Reader& file_;
  std::vector<std::int64_t> frames_;
  std::vector<std::uint32_t> counts_ = read<std::uint32_t>("observations", 1);
  std::vector<double> axes_ = read<double>("axes", 9), wavelengths_ = read<double>("wavelength", 1);
  std::vector<std::int64_t> sweeps_ = read_if_present<std::int64_t>("sweep", 1),
                            frame_ranges_ = read_if_present<std::int64_t>("frame_range", 2);
  std::vector<double> beams_ = read_if_present<double>("beam_direction", 3),
                      angles_ = read_if_present<double>("phi_range", 2),
                      spindles_ = read_if_present<double>("rotation_axis", 3),
                      mounts_ = read_if_present<double>("mount", 9),
                      panels_ = read_if_present<double>("panel", numbers_of_panel);
};

model::SpaceGroup space_group_of(const hdf5::Reader& file) {
  const std::string symbol = file.text_attribute("/", "space_group_hall_symbol");
  try {
    return model::SpaceGroup::from_hall(symbol);
  } catch (const InputError& error) {
    file.fail("/", error.what());
  }
}

}  // namespace

ObservationInput open_observation_input(const std::filesystem::path& path, bool with_positions) {
  const hdf5::Reader file(path);
  if (!file.has_attribute("/", "format") || file.text_attribute("/", "format") != observation_format)
    file.fail("/", "not a file of observations; ewald-integrate -o writes those");
  if (file.numbers_attribute("/", "version") != std::vector<double>{observation_format_version}) {
    file.fail("/", fmt::format("this Ewald reads version {} of the format; the file has another",
                               observation_format_version));
  }
  if (file.size("/observations/hkl") / 3 > bragg::most_observations)
    file.fail("/observations/hkl", "there are more than 2^31 observations");

  ObservationInput input{.name = path.string(),
                         .tells_space_group = file.has_attribute("/", "space_group_hall_symbol"),
                         .has_doubles = false};
  const Entries entries(file);
  entries.list(input.tells_space_group ? space_group_of(file) : model::SpaceGroup(), input);
  if (file.size("/observations/hkl") != 3 * input.size())
    file.fail("/observations/hkl", "its length is not the sum of /crystals/observations");

  // The file is opened again for each column, since there may be more inputs than a process may keep open.
  const auto name = std::make_shared<const std::string>(input.name);
  input.read_hkl = [name](std::span<model::Hkl> out) {
    hdf5::Reader(*name).read_into<std::int16_t>("/observations/hkl",
                                                {reinterpret_cast<std::int16_t*>(out.data()), 3 * out.size()});
  };
  if (with_positions && file.has("/observations/panel")) {
    input.read_panel = [name](std::span<std::int16_t> out) {
      hdf5::Reader(*name).read_into("/observations/panel", out);
    };
  }
  for (int column = 0; column < std::ssize(input.read); ++column) {
    const auto dataset = [column] { return std::string("/observations/") + ObservationInput::column_names[column]; };
    if (!ObservationInput::is_wanted(column, entries.are_sweeps(), with_positions)) continue;
    if (column == ObservationInput::d) continue;
    if (column >= ObservationInput::i_sum && !file.has(dataset())) continue;  // Merging can do without those.
    input.read[column] = [name, dataset](ObservationInput::Target target) {
      std::visit([&](auto out) { hdf5::Reader(*name).read_into(dataset(), out); }, target);
    };
  }
  return input;
}

}  // namespace ewald::io
