#include "runtime/io/stream/recording.hpp"

#include <fmt/chrono.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <ctime>
#include <mutex>

#include "runtime/io/crystfel/geom_file.hpp"
#include "runtime/io/images/nxmx/lz4_filters.hpp"
#include "runtime/io/images/nxmx/nxmx_fields.hpp"

namespace ewald::io::stream {
namespace {

namespace fs = std::filesystem;
using hdf5::Id;

/// Held while a FrameList opens its files, which it does without hdf5_mutex.
std::mutex& opening_mutex() {
  static std::mutex mutex;
  return mutex;
}

struct Hdf5Lock {
  Hdf5Lock() {
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // Each thread has this setting.
    errno = 0;
  }
  std::scoped_lock<std::mutex> opening{opening_mutex()}, reading{hdf5_mutex()};
};

/// A third of a sweep leaves its job the time to catch up before the last frame.
int sampled_frames(const SeriesHeader& header) {
  constexpr double min_degrees = 20, max_degrees = 90, min_frames = 3;
  if (header.step == 0) return sampled_stills;
  const double step = std::abs(header.step), third = static_cast<double>(header.planned_frames) * step / 3;
  return static_cast<int>(std::max(std::ceil(std::clamp(third, min_degrees, max_degrees) / step), min_frames));
}

hid_t type_of(const PixelFormat& format) {
  if (format.element_bytes == 1) return format.is_signed ? H5T_STD_I8LE : H5T_STD_U8LE;
  if (format.element_bytes == 2) return format.is_signed ? H5T_STD_I16LE : H5T_STD_U16LE;
  return format.is_signed ? H5T_STD_I32LE : H5T_STD_U32LE;
}

}  // namespace

void check_files_of(const FrameList::Options& options) {
  if (is_geom_file(options.experiment)) {
    const GeomFile geometry(options.experiment);
  } else if (!options.experiment.empty()) {
    const ListedExperiments experiments(options.experiment);
  }
  if (const fs::path mask = file_of_mask(options.mask); !mask.empty() && access(mask.c_str(), R_OK) != 0)
    throw InputError(fmt::format("{}: {}", mask.string(), std::strerror(errno)));
}

void require_room(const fs::path& file, std::size_t size, std::size_t added) {
  constexpr std::size_t index_bytes = 1 << 17, max_reserve = std::size_t{1} << 30, disk_in_reserves = 10;
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size + added + index_bytes > limit.rlim_cur)
    throw std::runtime_error(file.string() + ": the limit on a file's size is reached");
  struct statvfs disk {};
  if (statvfs(fs::absolute(file).parent_path().c_str(), &disk) != 0 || disk.f_blocks == 0) return;
  const std::size_t reserve = std::min(max_reserve, disk.f_blocks * disk.f_frsize / disk_in_reserves);
  if (disk.f_bavail * disk.f_frsize < added + index_bytes + reserve)
    throw std::runtime_error(file.string() + ": the disk is full, but for the room of the results");
}

class Recording::File {
 public:
  File(const fs::path& path, const SeriesHeader& header, const PixelFormat& format)
      : output(path, FileKind::frames),
        writer(output),
        fields(writer, path),
        shape_{0, static_cast<hsize_t>(format.height), static_cast<hsize_t>(format.width)},
        start_angle_(header.start_angle),
        step_(header.step) {
    create_frames(format);
    const std::string date =
        header.date.empty() ? fmt::format("{:%FT%TZ}", fmt::gmtime(std::time(nullptr))) : header.date;
    fields.write_text("/entry/definition", "NXmx");
    fields.write_text("/entry/program_name", "ewald-process");
    for (const char* time : {"/entry/start_time", "/entry/end_time_estimated"}) fields.write_text(time, date);
    for (const char* name : {"/entry/sample/name", "/entry/source/name", "/entry/instrument/name"})
      fields.write_text(name, "unknown");
    fields.write_text("/entry/sample/depends_on", step_ != 0 ? NxmxFields::omega : ".");
    if (step_ != 0) describe_goniometer();
    fields.write_measure("/entry/instrument/beam/incident_wavelength", header.wavelength, "angstrom");
    describe_detector(header, format);
    fields.describe_groups();
    writer.attribute("/entry/data", "ewald_sampled_frames", sampled_frames(header));
    flush();
  }

  void write(std::size_t frame, std::span<const std::uint8_t> chunk) {
    grow_to(frame + 1);
    const std::array<hsize_t, 3> start{frame, 0, 0};
    fields.check(H5Dwrite_chunk(frames.get(), transfer_.get(), 0, start.data(), chunk.size(), chunk.data()) >= 0);
  }

  void grow_to(std::size_t count) {
    if (count <= shape_[0]) return;
    shape_[0] = count;
    fields.check(H5Dset_extent(frames.get(), shape_.data()) >= 0);
  }

  void flush() {
    if (angles_ && listed_angles_ < shape_[0]) list_angles();
    fields.check(H5Fflush(writer.id(), H5F_SCOPE_LOCAL) >= 0);
  }

  std::size_t size() const {
    hsize_t bytes = 0;
    H5Fget_filesize(writer.id(), &bytes);
    return bytes;
  }

  OutputFile output;
  hdf5::Writer writer;
  NxmxFields fields;
  Id frames;

 private:
  void create_frames(const PixelFormat& format) {
    register_lz4_filters();  // Or a plugin would rewrite the options.
    const std::array<hsize_t, 3> chunk{1, shape_[1], shape_[2]}, limits{H5S_UNLIMITED, shape_[1], shape_[2]};
    const Id properties = NxmxFields::creation_properties();
    H5Pset_chunk(properties.get(), chunk.size(), chunk.data());
    const std::array<unsigned, 5> bitshuffle{0, 4, format.element_bytes, 0, bitshuffle_with_lz4};
    const std::array<unsigned, 1> lz4{0};
    if (format.encoding == bragg::Encoding::bitshuffle_lz4)
      H5Pset_filter(properties.get(), bitshuffle_filter, H5Z_FLAG_OPTIONAL, bitshuffle.size(), bitshuffle.data());
    if (format.encoding == bragg::Encoding::lz4)
      H5Pset_filter(properties.get(), lz4_filter, H5Z_FLAG_OPTIONAL, lz4.size(), lz4.data());
    const std::uint32_t no_data = UINT32_MAX;  // So other programs mask a missing frame, and do not measure zeros.
    H5Pset_fill_value(properties.get(), type_of(format), &no_data);
    const Id space(H5Screate_simple(shape_.size(), shape_.data(), limits.data()));
    frames = fields.create(NxmxFields::frames, type_of(format), space, properties);
    // A node of the index that splits keeps its old entries, so a crash just then takes none of them along.
    H5Pset_btree_ratios(transfer_.get(), 0, 1, 1);
  }

  void describe_goniometer() {
    const hsize_t none = 0, unlimited = H5S_UNLIMITED, chunk = 1024;
    const Id properties = NxmxFields::creation_properties();
    H5Pset_chunk(properties.get(), 1, &chunk);
    angles_ =
        fields.create(NxmxFields::omega, H5T_NATIVE_DOUBLE, Id(H5Screate_simple(1, &none, &unlimited)), properties);
    writer.attribute(NxmxFields::omega, "units", "deg");
    // No message gives the axis, but NXmx needs one.
    fields.describe_transformation(NxmxFields::omega, "rotation", {1, 0, 0}, ".");
    writer.attribute(NxmxFields::omega, "ewald_vector_is_assumed", 1);
    fields.write_measure(NxmxFields::omega + std::string("_increment_set"), step_, "deg");
  }

  void list_angles() {
    const hsize_t first = listed_angles_, count = shape_[0] - first;
    std::vector<double> angles(count);
    for (std::size_t i = 0; i < count; ++i) angles[i] = start_angle_ + static_cast<double>(first + i) * step_;
    fields.check(H5Dset_extent(angles_.get(), shape_.data()) >= 0);
    const Id memory(H5Screate_simple(1, &count, nullptr)), space(H5Dget_space(angles_.get()));
    H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, &first, nullptr, &count, nullptr);
    fields.check(H5Dwrite(angles_.get(), H5T_NATIVE_DOUBLE, memory.get(), space.get(), H5P_DEFAULT, angles.data()) >=
                 0);
    listed_angles_ = shape_[0];
  }

  void describe_detector(const SeriesHeader& header, const PixelFormat& format) {
    const auto write_known = [&](const char* name, double value, const char* units) {
      if (value > 0) fields.write_measure(NxmxFields::in_detector(name), value, units);
    };
    const auto write_count = [&](const char* name, double value) {
      const auto count = static_cast<std::uint32_t>(std::clamp<double>(value, 0, UINT32_MAX));
      if (count > 0) writer.write<std::uint32_t>(NxmxFields::in_detector(name), {&count, 1}, {});
    };
    fields.write_text(NxmxFields::in_detector("description"),
                      header.description.empty() ? "unknown" : header.description);
    fields.write_text(NxmxFields::in_detector("sensor_material"), header.material);
    write_known("count_time", header.count_time, "s");
    write_known("frame_time", header.frame_time, "s");
    write_count("saturation_value", header.saturation);
    write_count("detectorSpecific/nimages", static_cast<double>(header.planned_frames));
    // DIALS takes the flags of gaps from this.
    if (!format.is_signed) write_count("bit_depth_readout", 8 * format.element_bytes);
    if (!header.mask.empty())
      writer.write<std::uint32_t>(NxmxFields::in_detector("pixel_mask"), header.mask, {shape_[1], shape_[2]});
    const auto [x, y] = header.beam_centre.value_or(std::array{0.0, 0.0});
    if (header.beam_centre && std::min({header.distance, header.pixel_x, header.pixel_y}) > 0) {
      return fields.describe_panel({.origin = {-x * header.pixel_x, y * header.pixel_y, -header.distance},
                                    .pixel_fast = header.pixel_x,
                                    .pixel_slow = header.pixel_y,
                                    .width = format.width,
                                    .height = format.height,
                                    .thickness = header.thickness});
    }
    // The user's options may give the rest.
    write_known("sensor_thickness", header.thickness, "mm");
    write_known("x_pixel_size", header.pixel_x, "mm");
    write_known("y_pixel_size", header.pixel_y, "mm");
    write_known("distance", header.distance, "mm");
    if (!header.beam_centre) return;
    fields.write_measure(NxmxFields::in_detector("beam_center_x"), x, "pixels");
    fields.write_measure(NxmxFields::in_detector("beam_center_y"), y, "pixels");
  }

  std::array<hsize_t, 3> shape_;
  double start_angle_, step_;
  Id angles_, transfer_{H5Pcreate(H5P_DATASET_XFER)};
  hsize_t listed_angles_ = 0;
};

Recording::Recording(const fs::path& path, const SeriesHeader& header, const PixelFormat& format) {
  const Hdf5Lock lock;
  file_ = std::make_unique<File>(path, header, format);
}

Recording::~Recording() {
  const Hdf5Lock lock;
  file_.reset();
}

void Recording::publish() {
  const Hdf5Lock lock;
  file_->output.commit();
}

void Recording::add(std::size_t frame, std::span<const std::uint8_t> chunk) {
  const Hdf5Lock lock;
  require_room(file_->output.target(), file_->size(), chunk.size());  // HDF5 cannot undo a write that fails.
  file_->write(frame, chunk);
}

void Recording::flush() {
  const Hdf5Lock lock;
  file_->flush();
}

void Recording::read(std::size_t frame, std::span<std::uint8_t> chunk) const {
  const Hdf5Lock lock;
  const std::array<hsize_t, 3> start{frame, 0, 0};
  std::uint32_t skipped = 0;
  if (H5Dread_chunk(file_->frames.get(), H5P_DEFAULT, start.data(), &skipped, chunk.data()) < 0)
    throw bragg::DamagedFrame("it cannot be read back from the disk");
}

Recording::Models Recording::models_of(Engine& engine, const fs::path& path, const SeriesHeader& header,
                                       const PixelFormat& format, std::span<const std::uint8_t> first_chunk,
                                       std::size_t frames, const FrameList::Options& options) {
  const Recording sample(path, header, format);
  const std::string draft = sample.file_->output.draft();
  {
    const Hdf5Lock lock;
    sample.file_->write(0, first_chunk);
    sample.file_->grow_to(frames);
    sample.file_->flush();
  }
  const auto without_draft = [&](std::string text) {
    for (std::size_t at = 0; (at = text.find(draft)) != std::string::npos;)
      text.replace(at, draft.size(), "the stream");
    return text;
  };
  try {
    const std::scoped_lock lock(opening_mutex());
    FrameList list({draft}, options);
    list.inspect(engine);
    Models models{list.read(engine, 0), {}, list.sampled_frames(), {}};
    models.frame.image = {};
    if (!list.sweeps().empty()) models.sweep = {list.sweeps()[0].scan, list.sweeps()[0].has_axis};
    std::ranges::transform(list.notes(), std::back_inserter(models.notes), without_draft);
    return models;
  } catch (const InputError& error) {
    throw InputError(without_draft(error.what()));
  }
}

}  // namespace ewald::io::stream
