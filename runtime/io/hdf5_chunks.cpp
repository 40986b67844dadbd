#include "runtime/io/hdf5_chunks.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <new>
#include <vector>

#include "runtime/io/digests.hpp"
#include "runtime/io/images/nxmx/lz4_filters.hpp"

namespace ewald::hdf5 {
namespace {

using Place = std::array<hsize_t, H5S_MAX_RANK>;

/// Whether a zlib stream ends before it has given that many bytes. HDF5 itself notices other damage.
bool inflates_to_less(std::span<std::uint8_t> packed, std::size_t bytes) {
  std::array<std::uint8_t, 1 << 15> window{};
  z_stream stream{.next_in = packed.data(), .avail_in = static_cast<uInt>(packed.size())};
  int status = inflateInit(&stream);
  while (status == Z_OK && stream.total_out < bytes) {
    stream.next_out = window.data();
    stream.avail_out = window.size();
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  return status == Z_STREAM_END && stream.total_out < bytes;
}

class Chunks {
 public:
  explicit Chunks(hid_t dataset) : dataset_(dataset) {
    const Id properties(H5Dget_create_plist(dataset));
    if (H5Pget_layout(properties.get()) != H5D_CHUNKED) return;
    rank_ = H5Pget_chunk(properties.get(), extents_.size(), extents_.data());
    bytes_ = H5Tget_size(Id(H5Dget_type(dataset)).get());
    for (int i = 0; i < rank_; ++i) bytes_ *= extents_[i];
    for (int i = 0; i < H5Pget_nfilters(properties.get()); ++i)
      filters_.push_back(H5Pget_filter2(properties.get(), i, nullptr, nullptr, nullptr, 0, nullptr, nullptr));
  }

  std::size_t bytes() const { return bytes_; }

  /// For chunks without filters HDF5 gives only the total stored size. Any difference from the expected total counts,
  /// since a chunk that is too long could hide one that is too short.
  bool has_misfit_plain_one() const {
    hsize_t count = 0;
    return rank_ > 0 && filters_.empty() &&
           H5Dget_num_chunks(dataset_, Id(H5Dget_space(dataset_)).get(), &count) >= 0 &&
           H5Dget_storage_size(dataset_) != count * bytes_;
  }

  bool any_is_short(hid_t selection) const {
    if (filters_.empty()) return selection == H5S_ALL && has_misfit_plain_one();
    Place first{}, last{};
    const Id whole(H5Dget_space(dataset_));
    if (H5Sget_select_npoints(whole.get()) <= 0 ||
        H5Sget_select_bounds(selection == H5S_ALL ? whole.get() : selection, first.data(), last.data()) < 0) {
      return false;
    }
    for (int i = 0; i < rank_; ++i) first[i] -= first[i] % extents_[i];
    return any_chunk(first, last, [&](const Place& at) { return is_short(at); });
  }

  /// LZ4 and Bitshuffle begin a chunk with its unpacked size, in eight bytes from the highest.
  bool any_claims_too_little() const {
    Place first{}, last{};
    if (filters_.empty() || (filters_.back() != io::lz4_filter && filters_.back() != io::bitshuffle_filter) ||
        H5Sget_select_bounds(Id(H5Dget_space(dataset_)).get(), first.data(), last.data()) < 0) {
      return false;
    }
    return any_chunk(first, last, [&](const Place& at) {
      std::uint32_t skipped = 0;
      const std::vector<std::uint8_t> bytes = stored(at, skipped);
      if (skipped != 0 || bytes.size() < 8) return !bytes.empty() && bytes.size() < bytes_;
      std::uint64_t claimed = 0;
      for (std::size_t i = 0; i < 8; ++i) claimed = claimed << 8 | bytes[i];
      return claimed < bytes_;
    });
  }

  /// Of the chunks as they are stored. Empty if they have no filters, or one was never written.
  std::string hash() const {
    Place first{}, last{};
    if (filters_.empty() || H5Sget_select_bounds(Id(H5Dget_space(dataset_)).get(), first.data(), last.data()) < 0)
      return {};
    std::string text = fmt::format("{} {}", fmt::join(filters_, ","), fmt::join(std::span(extents_).first(rank_), ","));
    const auto fails = [&](const Place& at) {
      std::uint32_t skipped = 0;
      const std::vector<std::uint8_t> bytes = stored(at, skipped);
      text = fmt::format("{} {} {}", hash_of(text), skipped, hash_of(std::as_bytes(std::span(bytes))));
      return bytes.empty();
    };
    return any_chunk(first, last, fails) ? "" : text;
  }

 private:
  bool any_chunk(const Place& first, const Place& last, const auto& holds) const {
    for (Place at = first; !holds(at);) {
      int axis = rank_ - 1;
      for (; axis >= 0 && (at[axis] += extents_[axis]) > last[axis]; --axis) at[axis] = first[axis];
      if (axis < 0) return false;
    }
    return true;
  }

  /// Empty if it cannot be read. `skipped` gets a bit for each filter that its writer left out.
  std::vector<std::uint8_t> stored(const Place& at, std::uint32_t& skipped) const {
    hsize_t size = 0;
    if (H5Dget_chunk_storage_size(dataset_, at.data(), &size) < 0 || size == 0) return {};
    std::vector<std::uint8_t> bytes(size);
    if (H5Dread_chunk(dataset_, H5P_DEFAULT, at.data(), &skipped, bytes.data()) < 0) return {};
    return bytes;
  }

  /// Only for gzip, and for filters that were skipped: our LZ4 filters check their own.
  bool is_short(const Place& at) const {
    std::uint32_t skipped = 0;
    std::vector<std::uint8_t> bytes = stored(at, skipped);
    if (bytes.empty()) return false;
    bool is_deflated = false;
    for (std::size_t i = 0; i < filters_.size(); ++i) {
      if ((skipped >> i & 1) != 0 || filters_[i] == H5Z_FILTER_FLETCHER32) continue;
      if (is_deflated || (filters_[i] != H5Z_FILTER_DEFLATE && filters_[i] != H5Z_FILTER_SHUFFLE)) return false;
      is_deflated = filters_[i] == H5Z_FILTER_DEFLATE;
    }
    return is_deflated ? inflates_to_less(bytes, bytes_) : bytes.size() < bytes_;
  }

  hid_t dataset_;
  int rank_ = 0;
  Place extents_{};
  std::size_t bytes_ = 0;
  std::vector<H5Z_filter_t> filters_;
};

/// Several times as fast as hash_of, since its lanes do not wait for each other.
std::uint64_t hash_in_lanes(std::string_view bytes) {
  std::array<std::uint64_t, 8> lanes{}, words{};
  for (; bytes.size() >= sizeof words; bytes.remove_prefix(sizeof words)) {
    std::memcpy(words.data(), bytes.data(), sizeof words);
    for (std::size_t i = 0; i < lanes.size(); ++i)
      lanes[i] = std::rotl((lanes[i] ^ words[i]) * 0x9E3779B97F4A7C15, 29) + 1;
  }
  return hash_of(std::as_bytes(std::span(lanes))) ^ hash_of(bytes);
}

/// In pieces that stay in a core's cache, since a mask may have 70 MB and there may be one in each of many masters.
std::string hash_of_values(const Reader& file, const std::string& name, const Id& dataset, const Id& type) {
  constexpr std::size_t piece_bytes = 1 << 18;
  const Id space(H5Dget_space(dataset.get()));
  Shape shape = file.shape(name);
  if (shape.empty() || file.size(name) == 0) file.fail(name, "it must hold an array");
  const std::size_t axis = shape.size() > 1 && shape[0] == 1 ? 1 : 0, rows = shape[axis],
                    row_bytes = file.size(name) / rows * H5Tget_size(type.get()),
                    step = std::max<std::size_t>(piece_bytes / row_bytes, 1);
  std::string piece, hash;
  Place start{}, extent{};
  std::ranges::copy(shape, extent.begin());
  if (has_misfit_plain_chunk(dataset.get())) file.fail(name, misfit_chunk);
  for (; start[axis] < rows; start[axis] += step) {
    extent[axis] = std::min<hsize_t>(step, rows - start[axis]);
    piece.resize(extent[axis] * row_bytes);
    H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, start.data(), nullptr, extent.data(), nullptr);
    const Id memory(H5Screate_simple(static_cast<int>(shape.size()), extent.data(), nullptr));
    if (read_dataset(dataset.get(), type.get(), memory.get(), space.get(), H5P_DEFAULT, piece.data()) < 0)
      file.fail(name, "it cannot be read");
    hash = fmt::format("{} {}", hash_of(hash), hash_in_lanes(piece));
  }
  return hash;
}

}  // namespace

herr_t read_dataset(hid_t dataset, hid_t type, hid_t memory, hid_t selection, hid_t transfer, void* to,
                    bool is_checked) {
  const Chunks chunks(dataset);
  const bool is_short = !is_checked && chunks.any_is_short(selection);
  errno = 0;
  if (is_short) {
    H5Eclear2(H5E_DEFAULT);
    H5Epush2(H5E_DEFAULT, "", "", 0, H5E_ERR_CLS, H5E_DATASET, H5E_READERROR, misfit_chunk);
    return -1;
  }
  bytes_of_chunk = chunks.bytes();
  const herr_t status = H5Dread(dataset, type, memory, selection, transfer, to);
  bytes_of_chunk = 0;
  return status;
}

bool has_misfit_plain_chunk(hid_t dataset) { return Chunks(dataset).has_misfit_plain_one(); }

bool has_sound_chunks(hid_t dataset) {
  if (const Chunks chunks(dataset); chunks.any_claims_too_little() || chunks.any_is_short(H5S_ALL)) return false;
  const Id space(H5Dget_space(dataset)), one(H5Screate(H5S_SCALAR));
  Place first{}, last{};
  if (H5Sget_simple_extent_ndims(space.get()) < 1 || H5Sget_select_npoints(space.get()) <= 0) return true;
  H5Sget_select_bounds(space.get(), first.data(), last.data());
  return std::ranges::all_of(std::array{first, last}, [&](const Place& at) {
    double value = 0;
    H5Sselect_elements(space.get(), H5S_SELECT_SET, 1, at.data());
    if (read_dataset(dataset, H5T_NATIVE_DOUBLE, one.get(), space.get(), H5P_DEFAULT, &value) >= 0) return true;
    throw_if_out_of_memory();
    return false;
  });
}

std::string fingerprint_of(const Reader& file, const std::string& name) {
  const Id dataset(H5Dopen2(file.id(), name.c_str(), H5P_DEFAULT)), type(H5Dget_type(dataset.get()));
  const Shape shape = file.shape(name);
  std::string hash = Chunks(dataset.get()).hash();
  if (hash.empty()) {
    const H5T_class_t kind = H5Tget_class(type.get());
    if (kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM) file.fail(name, "it must hold numbers");
    hash = hash_of_values(file, name, dataset, type);
  }
  return fmt::format("{} {} {}", fmt::join(shape, ","), H5Tget_size(type.get()), hash);
}

bool inflate_chunk(std::span<const std::uint8_t> chunk, std::size_t shuffled_element, std::span<std::uint8_t> to) {
  std::vector<std::uint8_t> planes(shuffled_element > 1 ? to.size() : 0);
  uLongf size = to.size();
  const int status = uncompress(planes.empty() ? to.data() : planes.data(), &size, chunk.data(), chunk.size());
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status != Z_OK || size != to.size()) return false;
  const std::size_t count = planes.size() / shuffled_element;
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t byte = 0; byte < shuffled_element; ++byte)
      to[i * shuffled_element + byte] = planes[byte * count + i];
  }
  return true;
}

}  // namespace ewald::hdf5
