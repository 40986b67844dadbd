// Writes Ewald's HDF5 file of observations.
#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <set>

#include "runtime/io/background_writer.hpp"
#include "runtime/io/hdf5.hpp"
#include "runtime/io/images/nxmx/nxmx.hpp"
#include "runtime/io/reflections/frame_output.hpp"
#include "runtime/io/reflections/observation_format.hpp"
#include "runtime/io/reflections/sweep_output.hpp"

namespace ewald::io {
namespace {

using bragg::Measurement;
using bragg::Reflection;
using hdf5::Id;

/// A dataset that grows by whole chunks, which go to the file as they are.
template <class T, std::size_t Width = 1>
class GrowingDataset {
 public:
  GrowingDataset(const hdf5::Writer& file, const char* name, hsize_t chunk_rows) : chunk_(chunk_rows * Width) {
    const std::array<hsize_t, 2> empty{0, Width}, most{H5S_UNLIMITED, Width}, chunk{chunk_rows, Width};
    const Id space(H5Screate_simple(rank, empty.data(), most.data()));
    const Id links(H5Pcreate(H5P_LINK_CREATE)), properties(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_create_intermediate_group(links.get(), 1);
    H5Pset_chunk(properties.get(), rank, chunk.data());
    H5Pset_obj_track_times(properties.get(), false);
    dataset_ = Id(
        H5Dcreate2(file.id(), name, hdf5::native_type<T>(), space.get(), links.get(), properties.get(), H5P_DEFAULT));
  }

  void add(T value) {
    chunk_[filled_++] = value;
    if (filled_ == chunk_.size()) flush();
  }

  /// Adds value_of(row) for each of the rows.
  void add(std::span<const std::uint32_t> rows, const auto& value_of) {
    while (!rows.empty()) {
      const std::size_t count = std::min(rows.size(), chunk_.size() - filled_);
      std::ranges::transform(rows.first(count), chunk_.begin() + filled_,
                             [&](std::uint32_t row) { return static_cast<T>(value_of(row)); });
      rows = rows.subspan(count);
      if ((filled_ += count) == chunk_.size()) flush();
    }
  }

  /// Returns 0, or the errno of the first write that failed.
  int close() {
    if (filled_ > 0) flush();
    dataset_ = Id();
    return failure_;
  }

 private:
  static constexpr int rank = Width == 1 ? 1 : 2;

  void flush() {
    std::fill(chunk_.begin() + filled_, chunk_.end(), T{});
    const std::array<hsize_t, 2> start{rows_, 0};
    rows_ += filled_ / Width;
    const std::array<hsize_t, 2> extent{rows_, Width};
    const std::scoped_lock lock(hdf5_mutex());
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // Each thread has this setting.
    errno = 0;
    if (failure_ == 0 &&
        (H5Dset_extent(dataset_.get(), extent.data()) < 0 ||
         H5Dwrite_chunk(dataset_.get(), H5P_DEFAULT, 0, start.data(), chunk_.size() * sizeof(T), chunk_.data()) < 0)) {
      failure_ = errno != 0 ? errno : EIO;
    }
    filled_ = 0;
  }

  Id dataset_;
  std::vector<T> chunk_;
  std::size_t filled_ = 0;
  hsize_t rows_ = 0;
  int failure_ = 0;
};

struct WriteObservations {
  static constexpr char name[] = "bragg.write_observations";
  static constexpr double seconds = 1e-3;
};

class ObservationOutput final : public FrameOutput {
 public:
  ObservationOutput(Engine& engine, const OutputFile& file)
      : target_(file.target()),
        file_(file),
        writer_(engine, 4 * engine.workers().cpu + 64 * engine.workers().cuda,
                [this](const NumberedResult& frame) { write(frame.first, frame.second); }) {
    file_.attribute("/", "format", observation_format);
    file_.attribute("/", "version", observation_format_version);
    for (const char* name :
         {"x", "y", "d", "dpsi", "partiality", "rlp", "i_sum", "sigma_sum", "i_prf", "sigma_prf", "background"}) {
      reals_.emplace_back(file_, (std::string("/observations/") + name).c_str(), long_chunk);
    }
  }

  void add(const FrameName& name, const bragg::FrameResult& result) override {
    if (!result.crystals.empty()) writer_.add({name.number, result});
  }

  void close() override {
    writer_.finish();
    if (space_group_ && has_one_group_) file_.attribute("/", "space_group_hall_symbol", space_group_->hall());
    int failure = std::max({frame_.close(), count_.close(), wavelength_.close(), beam_.close(), axes_.close(),
                            hkl_.close(), panel_.close()});
    for (GrowingDataset<float>& dataset : reals_) failure = std::max(failure, dataset.close());
    if (failure != 0) throw std::runtime_error(target_.string() + ": writing failed: " + std::strerror(failure));
    file_.close();
  }

 private:
  using NumberedResult = std::pair<std::int64_t, bragg::FrameResult>;
  static constexpr hsize_t short_chunk = 512, long_chunk = 1 << 15;

  void write(std::int64_t frame, const bragg::FrameResult& result) {
    std::array<std::uint32_t, bragg::most_crystals> counts{};
    rows_.clear();
    for (std::uint32_t i = 0; i < result.reflections.size(); ++i) {
      const Reflection& r = result.reflections[i];
      if (!is_measured(result.measurements[i])) continue;
      ++counts[r.crystal];
      for (const std::int16_t index : {r.h, r.k, r.l}) hkl_.add(index);
      rows_.push_back(i);
    }
    panel_.add(rows_, [&](std::uint32_t i) { return result.reflections[i].panel; });
    auto add_reals = [&, column = reals_.begin()](const auto* records, auto... members) mutable {
      ((column++)->add(rows_, [&](std::uint32_t i) { return records[i].*members; }), ...);
    };
    add_reals(result.reflections.data(), &Reflection::x, &Reflection::y, &Reflection::d, &Reflection::dpsi,
              &Reflection::partiality, &Reflection::rlp);
    add_reals(result.measurements.data(), &Measurement::i_sum, &Measurement::sigma_sum, &Measurement::i_prf,
              &Measurement::sigma_prf, &Measurement::background);
    for (std::size_t i = 0; i < result.crystals.size(); ++i) {
      const model::Crystal& crystal = result.crystals[i].crystal;
      frame_.add(frame);
      count_.add(counts[i]);
      wavelength_.add(result.beam.wavelength);
      for (int j = 0; j < 3; ++j) beam_.add(result.beam.direction[j]);
      for (int j = 0; j < 9; ++j) axes_.add(crystal.axes.row[j / 3][j % 3]);
      if (!space_group_) space_group_ = crystal.space_group;
      has_one_group_ = has_one_group_ && *space_group_ == crystal.space_group;
    }
  }

  std::filesystem::path target_;
  hdf5::Writer file_;
  GrowingDataset<std::int64_t> frame_{file_, "/crystals/frame", short_chunk};
  GrowingDataset<std::uint32_t> count_{file_, "/crystals/observations", short_chunk};
  GrowingDataset<double> wavelength_{file_, "/crystals/wavelength", short_chunk};
  GrowingDataset<double, 3> beam_{file_, "/crystals/beam_direction", short_chunk};
  GrowingDataset<double, 9> axes_{file_, "/crystals/axes", short_chunk};
  GrowingDataset<std::int16_t, 3> hkl_{file_, "/observations/hkl", long_chunk};
  GrowingDataset<std::int16_t> panel_{file_, "/observations/panel", long_chunk};
  std::vector<GrowingDataset<float>> reals_;
  std::vector<std::uint32_t> rows_;
  std::optional<model::SpaceGroup> space_group_;
  bool has_one_group_ = true;
  BackgroundWriter<WriteObservations, NumberedResult> writer_;  // Last, so that it ends first.
};

void add_panel(const model::Panel& panel, std::vector<double>& values) {
  for (const Vec3 v : {panel.origin, panel.fast, panel.slow}) values.insert(values.end(), {v.x, v.y, v.z});
  values.insert(values.end(), {panel.pixel_fast, panel.pixel_slow, 1.0 * panel.width, 1.0 * panel.height});
}

}  // namespace

std::unique_ptr<FrameOutput> open_observation_file(Engine& engine, const OutputFile& file) {
  return std::make_unique<ObservationOutput>(engine, file);
}

void write_observations(const OutputFile& output, std::span<const bragg::SweepResult> sweeps, FitShares shares) {
  constexpr std::array names{"x",         "y",     "z",         "phi",        "zeta",       "d",    "rlp",      "i_sum",
                             "sigma_sum", "i_prf", "sigma_prf", "background", "partiality", "flux", "fit_share"};
  std::array<std::vector<float>, names.size()> reals;
  std::vector<std::int16_t> hkl, panels;
  std::vector<std::int64_t> frames, numbers, frame_ranges;
  std::vector<std::uint32_t> counts;
  std::vector<double> wavelengths, axes, mounts, spindles, beams, ranges, detectors;
  std::set<std::string> groups;
  std::size_t max_rows = 0;
  for (const bragg::SweepResult& sweep : sweeps) max_rows += sweep.passages.size();
  for (std::vector<float>& column : reals) column.reserve(max_rows);
  hkl.reserve(3 * max_rows);
  panels.reserve(max_rows);
  for (std::size_t s = 0; s < sweeps.size(); ++s) {
    const model::Experiment& experiment = sweeps[s].experiment;
    if (!experiment.crystal) continue;
    groups.insert(experiment.crystal->space_group.hall());
    const std::vector<std::uint32_t> listed = listed_passages(sweeps[s]);
    for (std::size_t place = 0; place < listed.size(); ++place) {
      const std::uint32_t ahead = listed[std::min(place + 8, listed.size() - 1)];  // They lie far apart in memory.
      __builtin_prefetch(&sweeps[s].passages[ahead].x);
      __builtin_prefetch(&sweeps[s].passages[ahead].panel);
      __builtin_prefetch(&sweeps[s].combined[ahead].i_prf);
      const bragg::SweepPassage& p = sweeps[s].passages[listed[place]];
      const bragg::Combined& c = sweeps[s].combined[listed[place]];
      if (frames.empty() || frames.back() != frame_of(experiment.sweep, p) ||
          std::cmp_not_equal(numbers.back(), s + 1)) {
        frames.push_back(frame_of(experiment.sweep, p));
        numbers.push_back(static_cast<std::int64_t>(s + 1));
        counts.push_back(0);
        wavelengths.push_back(experiment.beam.wavelength);
        for (int j = 0; j < 9; ++j) axes.push_back(experiment.crystal->axes.row[j / 3][j % 3]);
        const model::Sweep& sweep = experiment.sweep;
        for (int j = 0; j < 9; ++j) mounts.push_back(sweep.mount.row[j / 3][j % 3]);
        for (int j = 0; j < 3; ++j) spindles.push_back(sweep.axis[j]);
        for (int j = 0; j < 3; ++j) beams.push_back(experiment.beam.direction[j]);
        if (experiment.detector && experiment.detector->panels.size() == 1)
          add_panel(experiment.detector->panels[0], detectors);
        frame_ranges.insert(frame_ranges.end(), {sweep.first_frame, sweep.first_frame + sweep.frames - 1});
        for (const std::int64_t z : {frames.back() - 1, frames.back()})
          ranges.push_back(sweep.angle_at(static_cast<double>(z)));
      }
      ++counts.back();
      hkl.insert(hkl.end(), {p.h, p.k, p.l});
      panels.push_back(p.panel);
      const std::array<double, names.size()> row{p.x,
                                                 p.y,
                                                 p.z,
                                                 experiment.sweep.angle_at(p.z),
                                                 p.zeta,
                                                 p.d,
                                                 p.rlp,
                                                 c.i_sum,
                                                 c.sigma_sum,
                                                 c.i_prf,
                                                 c.sigma_prf,
                                                 c.background,
                                                 c.partiality,
                                                 c.flux,
                                                 fit_share_of(sweeps, shares, s, listed[place])};
      for (std::size_t j = 0; j < row.size(); ++j) reals[j].push_back(static_cast<float>(row[j]));
    }
  }
  hdf5::Writer file(output);
  file.attribute("/", "format", observation_format);
  file.attribute("/", "version", observation_format_version);
  if (groups.size() == 1) file.attribute("/", "space_group_hall_symbol", *groups.begin());
  file.write<std::int64_t>("/crystals/sweep", numbers);
  file.write<std::int64_t>("/crystals/frame", frames);
  file.write<std::uint32_t>("/crystals/observations", counts);
  file.write<double>("/crystals/wavelength", wavelengths);
  file.write<double>("/crystals/axes", axes, {frames.size(), 9});
  file.write<double>("/crystals/mount", mounts, {frames.size(), 9});
  file.write<double>("/crystals/rotation_axis", spindles, {frames.size(), 3});
  file.write<double>("/crystals/beam_direction", beams, {frames.size(), 3});
  file.write<double>("/crystals/phi_range", ranges, {frames.size(), 2});
  if (detectors.size() == numbers_of_panel * frames.size())
    file.write<double>("/crystals/panel", detectors, {frames.size(), numbers_of_panel});
  file.write<std::int64_t>("/crystals/frame_range", frame_ranges, {frames.size(), 2});
  file.write<std::int16_t>("/observations/hkl", hkl, {panels.size(), 3});
  file.write<std::int16_t>("/observations/panel", panels);
  for (std::size_t j = 0; j < names.size(); ++j) file.write<float>(std::string("/observations/") + names[j], reals[j]);
  file.close();
}

}  // namespace ewald::io
