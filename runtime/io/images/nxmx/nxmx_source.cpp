#include "runtime/io/images/nxmx/nxmx_source.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "runtime/io/hdf5_chunks.hpp"
#include "runtime/io/images/nxmx/lz4_filters.hpp"
#include "runtime/io/images/pixel_flags.hpp"

namespace ewald::io {

using bragg::DamagedFrame;
using hdf5::Id;

namespace {

[[noreturn]] void fail_to_read() {
  hdf5::throw_if_out_of_memory();
  throw DamagedFrame("HDF5 cannot read its pixels");
}

class Unlocked {
 public:
  explicit Unlocked(std::unique_lock<std::mutex>& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  std::unique_lock<std::mutex>& lock_;
};

}  // namespace

FrameDataset::FrameDataset(const FrameRun& run, int width, int height)
    : file_(run.file),
      dataset_(H5Dopen2(file_.id(), run.dataset.c_str(), H5P_DEFAULT)),
      width_(width),
      height_(height),
      channel_(run.channel) {
  hdf5::Shape shape = file_.shape(run.dataset);
  rank_ = static_cast<int>(shape.size());
  if (rank_ == 3) shape.insert(shape.begin() + 1, 1);
  if (shape.size() != 4 || shape[0] < run.first_in_dataset + run.count || shape[1] <= channel_ ||
      std::cmp_not_equal(shape[2], height) || std::cmp_not_equal(shape[3], width)) {
    file_.fail(run.dataset,
               fmt::format("expected {} frames of {} x {} pixels", run.first_in_dataset + run.count, width, height));
  }
  const Id stored_type(H5Dget_type(dataset_.get())), properties(H5Dget_create_plist(dataset_.get()));
  is_float_ = H5Tget_class(stored_type.get()) == H5T_FLOAT;
  if (!is_float_ && H5Tget_class(stored_type.get()) != H5T_INTEGER)
    file_.fail(run.dataset, "the pixels must be numbers");
  stored_bits_ = 8 * static_cast<int>(H5Tget_size(stored_type.get()));
  packing_.is_signed = is_float_ || H5Tget_sign(stored_type.get()) == H5T_SGN_2 || stored_bits_ > 32;
  type_ = Id(is_float_           ? H5Tcopy(H5T_NATIVE_FLOAT)
             : stored_bits_ > 32 ? H5Tcopy(H5T_NATIVE_INT32)
                                 : H5Tget_native_type(stored_type.get(), H5T_DIR_ASCEND));
  packing_.element_bytes = H5Tget_size(type_.get());
  if (H5Pget_layout(properties.get()) == H5D_CHUNKED) {
    H5Pget_chunk(properties.get(), rank_, chunk_.data());
    if (rank_ == 3) chunk_ = {chunk_[0], 1, chunk_[1], chunk_[2]};
  }
  if (chunk_[0] * chunk_[1] * chunk_[2] * chunk_[3] > bragg::max_pixels)
    file_.fail(run.dataset, "a chunk must have at most 2^28 pixels");
  H5Pget_fill_value(properties.get(), type_.get(), fill_.data());
  choose_unpacking(
      run, properties,
      chunk_ == Place{1, 1, shape[2], shape[3]} && !is_float_ && H5Tequal(stored_type.get(), type_.get()) > 0);
}

void FrameDataset::choose_unpacking(const FrameRun& run, const Id& properties, bool has_frame_chunks) {
  std::vector<H5Z_filter_t> filters(std::max(H5Pget_nfilters(properties.get()), 0));
  for (std::size_t i = 0; i < filters.size(); ++i) {
    std::array<unsigned, 8> values{};
    std::size_t count = values.size();
    const H5Z_filter_t filter = filters[i] =
        H5Pget_filter2(properties.get(), i, nullptr, &count, values.data(), 0, nullptr, nullptr);
    const bool is_zstandard = filter == bitshuffle_filter && values[4] == bitshuffle_with_zstandard;
    const bool is_ours =
        filter == lz4_filter || is_zstandard || (filter == bitshuffle_filter && values[4] == bitshuffle_with_lz4);
    const bool splits_pixels = filter == lz4_filter && values[0] % packing_.element_bytes != 0;
    if (is_ours && !splits_pixels && filters.size() == 1 && has_frame_chunks) {
      is_zstandard_ = is_zstandard;
      if (!is_zstandard)
        packing_.encoding = filter == lz4_filter ? bragg::Encoding::lz4 : bragg::Encoding::bitshuffle_lz4;
    } else if (!is_ours && (filter == bitshuffle_filter || H5Zfilter_avail(filter) <= 0)) {
      file_.fail(
          run.dataset,
          fmt::format("its filter {} is not supported; those that are: Bitshuffle with LZ4 or Zstandard, LZ4 and gzip",
                      filter));
    }
  }
  is_shuffled_ = filters == std::vector{H5Z_FILTER_SHUFFLE, H5Z_FILTER_DEFLATE};
  is_gzip_ = is_shuffled_ || filters == std::vector{H5Z_FILTER_DEFLATE};
  takes_chunks_ =
      has_frame_chunks && (filters.empty() || is_gzip_ || is_zstandard_ || packing_.encoding != bragg::Encoding::raw);
  if (!takes_chunks_) return;
  const Id creation(H5Fget_create_plist(file_.id()));
  hsize_t user_block = 0;
  H5Pget_userblock(creation.get(), &user_block);
  if (user_block == 0) descriptor_ = open(run.file.c_str(), O_RDONLY | O_CLOEXEC);
  H5D_chunk_index_t index = H5D_CHUNK_IDX_EARRAY;
  H5Dget_chunk_index_type(dataset_.get(), &index);
  seconds_per_step_ = index == H5D_CHUNK_IDX_BTREE ? 15e-9 : 125e-9;
}

FrameDataset::~FrameDataset() {
  if (descriptor_ >= 0) close(descriptor_);
}

void FrameDataset::require_fitting_chunks(const FrameRun& run) const {
  if (hdf5::has_misfit_plain_chunk(dataset_.get())) file_.fail(run.dataset, hdf5::misfit_chunk);
}

hsize_t FrameDataset::stored_size(std::size_t index) const {
  hsize_t size = 0;
  for (hsize_t row = 0; std::cmp_less(row, height_); row += chunk_[2]) {
    for (hsize_t column = 0; std::cmp_less(column, width_); column += chunk_[3]) {
      const Place at = place(index - index % chunk_[0], channel_ - channel_ % chunk_[1], row, column);
      if (H5Dget_chunk_storage_size(dataset_.get(), at.data(), &size) < 0 || size == 0) return 0;
    }
  }
  return size;
}

bool FrameDataset::is_all_fill(const Array<std::uint8_t>& bytes) const {
  const std::size_t element = packing_.element_bytes;
  return std::equal(bytes.begin(), bytes.begin() + element, fill_.begin()) &&
         std::equal(bytes.begin() + element, bytes.end(), bytes.begin());
}

bool FrameDataset::read_plain(std::size_t index, int rows, hid_t type, void* to) const {
  const Place start = place(index, channel_, 0, 0), extent = place(1, 1, rows, width_);
  const Id memory(H5Screate_simple(rank_, extent.data(), nullptr)), space(H5Dget_space(dataset_.get()));
  H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, start.data(), nullptr, extent.data(), nullptr);
  const hsize_t layer = index / std::max<hsize_t>(chunk_[0], 1);
  if (hdf5::read_dataset(dataset_.get(), type, memory.get(), space.get(), H5P_DEFAULT, to, layer == checked_layer_) < 0)
    return false;
  checked_layer_ = layer;
  return true;
}

bool FrameDataset::is_quick_to_find(std::size_t index, hsize_t size) const {
  constexpr double seconds_per_byte = 0.25e-9;
  return descriptor_ >= 0 &&
         static_cast<double>(index) * seconds_per_step_ <= static_cast<double>(size) * seconds_per_byte;
}

std::pair<Array<std::uint8_t>, unsigned> FrameDataset::read_chunk(Engine& engine, std::size_t index, hsize_t size,
                                                                  std::unique_lock<std::mutex>& lock) const {
  const Place start = place(index, channel_, 0, 0);
  unsigned skipped = 0;
  errno = 0;
  if (!is_quick_to_find(index, size)) {
    const Array<std::uint8_t> bytes = engine.array<std::uint8_t>(size);
    if (H5Dread_chunk(dataset_.get(), H5P_DEFAULT, start.data(), &skipped, bytes.data()) < 0) fail_to_read();
    return {bytes, skipped};
  }
  haddr_t address = 0;
  hsize_t stored = 0;
  if (H5Dget_chunk_info_by_coord(dataset_.get(), start.data(), &skipped, &address, &stored) < 0) fail_to_read();
  if (stored != size) throw DamagedFrame("its chunk does not hold one image");
  const Unlocked meanwhile(lock);
  const Array<std::uint8_t> bytes = engine.array<std::uint8_t>(size);
  if (pread(descriptor_, bytes.data(), size, static_cast<off_t>(address)) != std::ssize(bytes))
    throw DamagedFrame("its data file is cut short");
  return {bytes, skipped};
}

bragg::StoredImage FrameDataset::read(Engine& engine, std::size_t index, std::unique_lock<std::mutex>& lock) const {
  const std::size_t plain_bytes = bragg::ImageShape{width_, height_}.pixels() * packing_.element_bytes;
  const hsize_t size = chunk_[0] == 0 ? plain_bytes : stored_size(index);
  if (size == 0) throw DamagedFrame("the frame, or a part of it, was never written");
  bragg::StoredImage image{.packing = packing_, .width = width_, .height = height_};
  image.packing.size = plain_bytes;
  const bool unpacks_here = is_gzip_ || is_zstandard_;
  // Without filters `size` is only what the chunk should have, and H5Dread_chunk would write all that it has.
  const bool has_filters = unpacks_here || packing_.encoding != bragg::Encoding::raw;
  if (takes_chunks_ && (has_filters || is_quick_to_find(index, size))) {
    if (size > 2 * plain_bytes + 1024) throw DamagedFrame("its chunk is larger than an image");
    const auto [chunk, skipped] = read_chunk(engine, index, size, lock);
    if (!unpacks_here) {
      image.bytes = chunk;
      image.packing.size = chunk.size();
      if (skipped != 0) image.packing.encoding = bragg::Encoding::raw;
      return image;
    }
    if (skipped == 0) {
      const Unlocked meanwhile(lock);
      image.bytes = engine.array<std::uint8_t>(plain_bytes);
      const std::size_t element = packing_.element_bytes;
      if (is_gzip_ ? hdf5::inflate_chunk(chunk.span(), is_shuffled_ ? element : 1, image.bytes.span())
                   : unpack_zstandard_chunk(chunk.span(), element, image.bytes.span())) {
        return image;
      }
      throw DamagedFrame("its chunk does not unpack to one image");
    }
  }
  image.bytes = engine.array<std::uint8_t>(plain_bytes);
  if (!read_plain(index, height_, type_.get(), image.bytes.data())) fail_to_read();
  const Unlocked meanwhile(lock);
  // Unless each frame has chunks of its own, HDF5 keeps no record of which were written.
  if (chunk_[0] != 1 && is_all_fill(image.bytes))
    throw DamagedFrame("the frame was never written: every pixel has the fill value");
  for (std::size_t at = 0; is_float_ && at < plain_bytes; at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, &image.bytes[at], sizeof value);
    const std::int32_t whole = whole_pixel(value);
    std::memcpy(&image.bytes[at], &whole, sizeof whole);
  }
  return image;
}

std::vector<std::int32_t> FrameDataset::first_rows(std::size_t index, int rows) const {
  std::vector<std::int32_t> pixels(bragg::ImageShape{width_, rows}.pixels());
  std::vector<float> reals(is_float_ ? pixels.size() : 0);
  const bool is_read = is_float_ ? read_plain(index, rows, H5T_NATIVE_FLOAT, reals.data())
                                 : read_plain(index, rows, H5T_NATIVE_INT32, pixels.data());
  std::ranges::transform(reals, pixels.begin(), whole_pixel);
  return is_read ? pixels : std::vector<std::int32_t>();
}

}  // namespace ewald::io
