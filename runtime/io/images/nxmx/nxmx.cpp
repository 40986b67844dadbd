#include "runtime/io/images/nxmx/nxmx.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "runtime/io/images/nxmx/lz4_filters.hpp"
#include "runtime/io/images/nxmx/nxmx_source.hpp"

namespace ewald::io {
namespace {

using OpenSources = std::deque<std::pair<const FrameRun*, std::shared_ptr<const FrameDataset>>>;

/// Of the whole process, under hdf5_mutex, so that any number of masters stays within the limit on open files.
OpenSources& open_sources() {
  static OpenSources& sources = *new OpenSources;  // HDF5 may be gone when static objects are destroyed.
  return sources;
}

std::shared_ptr<const FrameDataset> open_source(const FrameRun& run, int width, int height) {
  constexpr std::size_t max_open = 8;
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // Each thread has this setting, and would print HDF5's errors.
  OpenSources& sources = open_sources();
  const auto found = std::ranges::find(sources, &run, &OpenSources::value_type::first);
  if (found != sources.end()) return found->second;
  if (sources.size() == max_open) sources.pop_front();
  return sources.emplace_back(&run, std::make_shared<const FrameDataset>(run, width, height)).second;
}

}  // namespace

void close_frame_datasets() {
  const std::scoped_lock lock(hdf5_mutex());
  open_sources().clear();
}

NxmxFrames::NxmxFrames(const NxmxMaster& master) : path_(master.path()) {
  register_lz4_filters();
  add_datasets(master);
  std::set<std::pair<std::filesystem::path, std::string>> datasets;
  for (const FrameRun& run : runs_) {
    const FrameDataset checked(run, width_, height_);
    if (datasets.emplace(run.file, run.dataset).second) checked.require_fitting_chunks(run);
    if (&run != runs_.data()) continue;
    is_signed_ = checked.is_signed();
    read_scale(master, checked.stored_bits(), checked.is_float());
  }
  mask_names_ = find_masks(master, width_, height_);
}

NxmxFrames::~NxmxFrames() {
  const std::scoped_lock lock(hdf5_mutex());
  std::erase_if(open_sources(), [&](const auto& open) {
    return std::less_equal()(runs_.data(), open.first) && std::less()(open.first, runs_.data() + runs_.size());
  });
}

void NxmxFrames::read_scale(const NxmxMaster& master, int value_bits, bool is_float) {
  const auto read = [&](std::initializer_list<const char*> names, std::vector<double>& values, double min_value) {
    for (const char* name : names) {
      const std::string field = master.data + name;
      if (!master.has_field(field)) continue;
      const hdf5::Shape shape = master.shape(field);
      const std::size_t count = master.size(field);
      if (count != 1 && (count < size_ || count != shape[0]))
        master.fail(field, "expected one value, or one for each frame; one for each pixel is not supported");
      values = master.values(field);
      if (!std::ranges::all_of(values, [&](double value) { return value > min_value && std::isfinite(value); }))
        master.fail(field, "a scale must be positive, and an offset finite");
    }
  };
  read({"/data_scale_factor", "/data_scaling_factor"}, factors_, 0);
  read({"/data_offset"}, offsets_, -INFINITY);
  if (is_float && std::ranges::max(factors_) > 1)
    master.fail(master.data, "floating-point pixels are rounded, so their scale must not be over 1");

  // Detectors flag gaps and bad pixels with the two largest values of their own bit depth, which the file's may exceed.
  // Sums of several readouts exceed their depth, but then the saturation value says so.
  std::optional<double> depth = master.detector_number({"bit_depth_image"});
  const std::optional<double> readout = master.detector_number({"bit_depth_readout"});
  if (!depth && readout && (value_bits > 32 || master.saturation_value().value_or(INFINITY) < std::exp2(*readout)))
    depth = readout;
  constexpr double min_bit_depth = 8;  // A smaller one is taken as unset.
  const double bits = std::min(is_signed_ ? value_bits - 1.0 : value_bits, depth >= min_bit_depth ? *depth : INFINITY);
  if (!is_float && bits < 31) scale_.max_value = std::exp2(bits) - 3;
  if (!is_float && bits >= 31) scale_.max_value = INT32_MAX - 2;
  const double error_value = master.detector_number({"error_value"}).value_or(0);
  if (error_value > 0) scale_.max_value = std::min(scale_.max_value, error_value - 1);
  if (error_value < 0) scale_.min_value = error_value + 1;
}

PixelScale NxmxFrames::scale(std::size_t index) const {
  PixelScale own = scale_;
  own.gain = 1 / factors_[std::min(index, factors_.size() - 1)];
  own.pedestal = 0 - offsets_[std::min(index, offsets_.size() - 1)];
  return own;
}

PixelMask NxmxFrames::mask() const {
  if (mask_names_.empty()) return nullptr;
  const std::scoped_lock lock(hdf5_mutex());
  PixelMask mask = mask_.lock();
  if (!mask) mask_ = mask = read_masks(hdf5::Reader(path_), mask_names_, width_, height_);
  return mask;
}

const FrameRun& NxmxFrames::run_of(std::size_t index) const {
  return *std::prev(std::ranges::upper_bound(runs_, index, {}, &FrameRun::first));
}

std::vector<std::int32_t> NxmxFrames::first_rows(std::size_t index, int rows) const {
  const FrameRun& run = run_of(index);
  const std::scoped_lock lock(hdf5_mutex());
  return open_source(run, width_, height_)->first_rows(index - run.first + run.first_in_dataset, rows);
}

bragg::StoredImage NxmxFrames::read(Engine& engine, std::size_t index) const {
  if (index >= size_) throw bragg::DamagedFrame("the collection ends before this frame: " + early_end_);
  const FrameRun& run = run_of(index);
  std::unique_lock lock(hdf5_mutex());
  const std::shared_ptr<const FrameDataset> source = open_source(run, width_, height_);
  return source->read(engine, index - run.first + run.first_in_dataset, lock);
}

}  // namespace ewald::io
