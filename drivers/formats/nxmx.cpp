#include "drivers/formats/nxmx.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "drivers/formats/lz4_filters.hpp"

namespace ewald::formats {
namespace {

namespace fs = std::filesystem;
using bragg::DamagedFrame;
using hdf5::Id;

/// The text that an HDF5 function of the form f(buffer, size) gives.
std::string text_of(const auto& function) {
  std::string text(std::max<ssize_t>(function(nullptr, 0), 0), '\0');
  function(text.data(), text.size() + 1);
  return text;
}

/// The first frame and the number of them, if the selection is a run of whole frames.
std::optional<std::pair<std::size_t, std::size_t>> whole_frames(const Id& space, std::size_t width,
                                                                std::size_t height) {
  std::array<hsize_t, 3> first{}, last{};
  if (H5Sget_simple_extent_ndims(space.get()) != 3 || H5Sget_select_bounds(space.get(), first.data(), last.data()) < 0)
    return {};
  const std::size_t count = last[0] - first[0] + 1;
  if (first[1] != 0 || first[2] != 0 || last[1] + 1 != height || last[2] + 1 != width ||
      static_cast<std::size_t>(H5Sget_select_npoints(space.get())) != count * width * height) {
    return {};
  }
  return std::pair{first[0], count};
}

}  // namespace

std::mutex& hdf5_mutex() {
  static std::mutex mutex;
  return mutex;
}

bool is_hdf5(const fs::path& file) {
  std::array<char, 4> start{};
  std::ifstream(file, std::ios::binary).read(start.data(), start.size());
  return start == std::array{'\x89', 'H', 'D', 'F'};
}

/// An open dataset of frames. It is made, used and destroyed under the mutex, but for read_stored.
class NxmxFile::Source {
 public:
  Source(const Part& part, int width, int height)
      : file_(part.file), dataset_(H5Dopen2(file_.id(), part.dataset.c_str(), H5P_DEFAULT)) {
    const hdf5::Shape shape = file_.shape(part.dataset);
    if (shape.size() != 3 || shape[0] < part.first_in_dataset + part.count || std::cmp_not_equal(shape[1], height) ||
        std::cmp_not_equal(shape[2], width)) {
      file_.fail(part.dataset, fmt::format("expected {} frames of {} x {} pixels", part.first_in_dataset + part.count,
                                           width, height));
    }
    const Id stored_type(H5Dget_type(dataset_.get())), properties(H5Dget_create_plist(dataset_.get()));
    if (H5Tget_class(stored_type.get()) != H5T_INTEGER) file_.fail(part.dataset, "the pixels must be integers");
    const std::size_t bytes = H5Tget_size(stored_type.get());
    packing_.is_signed = H5Tget_sign(stored_type.get()) == H5T_SGN_2 || bytes > 4;
    packing_.element_bytes = std::min<std::size_t>(bytes, 4);
    type_ = Id(bytes > 4 ? H5Tcopy(H5T_NATIVE_INT32) : H5Tget_native_type(stored_type.get(), H5T_DIR_ASCEND));
    std::array<hsize_t, 3> chunk{};
    has_frame_chunks_ = H5Pget_layout(properties.get()) == H5D_CHUNKED &&
                        H5Pget_chunk(properties.get(), 3, chunk.data()) == 3 &&
                        chunk == std::array<hsize_t, 3>{1, shape[1], shape[2]};
    const int filters = H5Pget_nfilters(properties.get());
    for (int i = 0; i < filters; ++i) {
      std::array<unsigned, 8> values{};
      std::size_t count = values.size();
      const H5Z_filter_t filter =
          H5Pget_filter2(properties.get(), i, nullptr, &count, values.data(), 0, nullptr, nullptr);
      const bool is_ours = filter == lz4_filter || (filter == bitshuffle_filter && values[4] == 2);
      if (is_ours && filters == 1 && has_frame_chunks_ && H5Tequal(stored_type.get(), type_.get()) > 0) {
        packing_.encoding = filter == lz4_filter ? bragg::Encoding::lz4 : bragg::Encoding::bitshuffle_lz4;
      } else if (!is_ours && (filter == bitshuffle_filter || H5Zfilter_avail(filter) <= 0)) {
        file_.fail(
            part.dataset,
            fmt::format("its filter {} is not supported; those that are: bitshuffle with LZ4, LZ4 and gzip", filter));
      }
    }
    const Id creation(H5Fget_create_plist(file_.id()));
    hsize_t user_block = 0;
    H5Pget_userblock(creation.get(), &user_block);
    // HDF5 finds a chunk's address by walking through all of them, which only pays while they are few.
    if (user_block == 0 && shape[0] <= 2048) descriptor_ = open(part.file.c_str(), O_RDONLY | O_CLOEXEC);
  }
  ~Source() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  /// Returns the address of a chunk that is left for read_stored, so that several threads can read at once.
  std::optional<haddr_t> read(Engine& engine, std::size_t index, bragg::StoredImage& image) const {
    const std::array<hsize_t, 3> start{index, 0, 0},
        extent{1, static_cast<hsize_t>(image.height), static_cast<hsize_t>(image.width)};
    const std::size_t plain_bytes = extent[1] * extent[2] * packing_.element_bytes;
    hsize_t size = 0;
    if (has_frame_chunks_ && (H5Dget_chunk_storage_size(dataset_.get(), start.data(), &size) < 0 || size == 0)) {
      throw DamagedFrame("the frame was never written");
    }
    image.packing = packing_;
    image.packing.size = packing_.encoding == bragg::Encoding::raw ? plain_bytes : size;
    if (packing_.encoding != bragg::Encoding::raw && size > 2 * plain_bytes + 1024)
      throw DamagedFrame("its chunk is larger than an image");
    image.bytes = engine.array<std::uint8_t>(image.packing.size);
    std::optional<haddr_t> address;
    herr_t status = 0;
    unsigned skipped_filters = 0;
    if (packing_.encoding == bragg::Encoding::raw) {
      const Id memory(H5Screate_simple(3, extent.data(), nullptr)), space(H5Dget_space(dataset_.get()));
      H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, start.data(), nullptr, extent.data(), nullptr);
      status = H5Dread(dataset_.get(), type_.get(), memory.get(), space.get(), H5P_DEFAULT, image.bytes.data());
    } else if (descriptor_ >= 0) {
      status = H5Dget_chunk_info_by_coord(dataset_.get(), start.data(), &skipped_filters, &address.emplace(), &size);
    } else {
      status = H5Dread_chunk(dataset_.get(), H5P_DEFAULT, start.data(), &skipped_filters, image.bytes.data());
    }
    if (status < 0) throw DamagedFrame("HDF5 cannot read its pixels");
    if (skipped_filters != 0) image.packing.encoding = bragg::Encoding::raw;
    return address;
  }

  bool read_stored(haddr_t address, const Array<std::uint8_t>& bytes) const {
    return pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(address)) == std::ssize(bytes);
  }

 private:
  hdf5::Reader file_;
  Id dataset_, type_;
  bragg::Packing packing_;
  bool has_frame_chunks_ = false;
  int descriptor_ = -1;
};

NxmxFile::NxmxFile(const fs::path& master) : path_(master), master_(std::make_unique<hdf5::Reader>(master)) {
  register_lz4_filters();
  std::vector<std::string> names = master_->children("/entry/data");
  if (std::find(names.begin(), names.end(), "data") != names.end()) {
    names = {"data"};
  } else {
    std::erase_if(names, [](const std::string& name) {
      return !name.starts_with("data_") || name.find_first_not_of("0123456789", 5) != std::string::npos;
    });
    std::stable_sort(names.begin(), names.end(),
                     [](const std::string& a, const std::string& b) { return a.size() < b.size(); });
  }
  for (const std::string& name : names) add_dataset("/entry/data/" + name);
  if (frames_ == 0) master_->fail("/entry/data", "there are no frames in 'data' or 'data_000001'");
  for (const Part& part : parts_) const Source checked(part, width_, height_);
  read_mask();
}

NxmxFile::~NxmxFile() = default;

void NxmxFile::add_dataset(const std::string& name) {
  if (!master_->has(name)) {
    std::array<char, 4096> link{};
    const char *file = "", *object = nullptr;
    if (H5Lget_val(master_->id(), name.c_str(), link.data(), link.size() - 1, H5P_DEFAULT) >= 0) {
      H5Lunpack_elink_val(link.data(), link.size(), nullptr, &file, &object);
    }
    master_->fail(name, fmt::format("it links to the file '{}', which is missing or unreadable", file));
  }
  const hdf5::Shape shape = master_->shape(name);
  if (shape.size() != 3) master_->fail(name, "expected three dimensions: frames, rows and columns");
  if (shape[0] > std::size_t{1} << 27 || std::max(shape[1], shape[2]) > 1 << 16 ||
      shape[1] * shape[2] > bragg::most_pixels || shape[1] * shape[2] == 0) {
    master_->fail(name, "it must have at most 2^27 frames of 1 to 2^28 pixels, and at most 65536 each way");
  }
  if (parts_.empty()) width_ = static_cast<int>(shape[2]), height_ = static_cast<int>(shape[1]);
  Id dataset(H5Dopen2(master_->id(), name.c_str(), H5P_DEFAULT));
  const Id properties(H5Dget_create_plist(dataset.get()));
  if (H5Pget_layout(properties.get()) != H5D_VIRTUAL || !add_virtual_sources(name, properties.get(), shape[0])) {
    // The file and the name behind an external link.
    const fs::path file = text_of([&](char* text, std::size_t size) { return H5Fget_name(dataset.get(), text, size); });
    const std::string own =
        text_of([&](char* text, std::size_t size) { return H5Iget_name(dataset.get(), text, size); });
    dataset = Id();  // A file that a link has opened cannot be opened with other settings.
    parts_.push_back({file, hdf5::Reader(file).has(own) ? own : name, frames_, shape[0]});
  }
  frames_ += shape[0];
}

/// HDF5 would fill the frames of a missing source in silence. False if a source holds only parts of frames, which
/// HDF5 must then put together.
bool NxmxFile::add_virtual_sources(const std::string& name, hid_t properties, std::size_t count) {
  std::size_t mappings = 0;
  H5Pget_virtual_count(properties, &mappings);
  std::vector<Part> parts;
  for (std::size_t i = 0; i < mappings; ++i) {
    const std::string file =
        text_of([&](char* text, std::size_t size) { return H5Pget_virtual_filename(properties, i, text, size); });
    Part part{file == "." ? path_ : path_.parent_path() / file, text_of([&](char* text, std::size_t size) {
                return H5Pget_virtual_dsetname(properties, i, text, size);
              })};
    if (!fs::exists(part.file)) part.file = path_.parent_path() / part.file.filename();
    if (!fs::exists(part.file)) master_->fail(name, fmt::format("its source file '{}' is missing", file));
    const hdf5::Reader source(part.file);
    if (!source.has(part.dataset))
      source.fail(part.dataset, "this source of the frames is missing, or links to a missing file");
    const Id dataset(H5Dopen2(source.id(), part.dataset.c_str(), H5P_DEFAULT)),
        selection(H5Pget_virtual_srcspace(properties, i));
    part.file = text_of([&](char* text, std::size_t size) { return H5Fget_name(dataset.get(), text, size); });
    part.dataset = text_of([&](char* text, std::size_t size) { return H5Iget_name(dataset.get(), text, size); });
    const auto to = whole_frames(Id(H5Pget_virtual_vspace(properties, i)), width_, height_);
    const auto from = whole_frames(selection, width_, height_);
    if (!to || (!from && H5Sget_select_type(selection.get()) != H5S_SEL_ALL)) continue;
    parts.push_back({part.file, part.dataset, frames_ + to->first, to->second, from ? from->first : 0});
  }
  if (parts.size() < mappings) return false;
  std::sort(parts.begin(), parts.end(), [](const Part& a, const Part& b) { return a.first < b.first; });
  std::size_t next = frames_;
  for (const Part& part : parts) next += part.first == next ? part.count : 0;
  if (next < frames_ + count) master_->fail(name, fmt::format("no source file holds frame {}", next + 1));
  parts_.insert(parts_.end(), parts.begin(), parts.end());
  return true;
}

void NxmxFile::read_mask() {
  for (const char* name :
       {"/entry/instrument/detector/pixel_mask", "/entry/instrument/detector/detectorSpecific/pixel_mask"}) {
    if (!master_->has(name)) continue;
    const std::size_t pixels = bragg::ImageShape{width_, height_}.pixels();
    if (master_->size(name) != pixels)
      master_->fail(name, fmt::format("expected {} x {} pixels, as in a frame", width_, height_));
    std::vector<std::uint8_t> bad(pixels);
    const std::vector<std::int64_t> flags = master_->read<std::int64_t>(name);
    std::transform(flags.begin(), flags.end(), bad.begin(), [](std::int64_t flag) { return flag != 0 ? 1 : 0; });
    bad_pixels_ = std::make_shared<const std::vector<std::uint8_t>>(std::move(bad));
    return;
  }
}

bragg::StoredImage NxmxFile::read(Engine& engine, std::size_t index) const {
  const Part& part = *std::prev(std::upper_bound(parts_.begin(), parts_.end(), index,
                                                 [](std::size_t i, const Part& other) { return i < other.first; }));
  bragg::StoredImage image{.width = width_, .height = height_};
  std::unique_lock lock(hdf5_mutex());
  auto entry = std::find_if(open_.begin(), open_.end(), [&](const auto& other) { return other.first == &part; });
  if (entry == open_.end()) {
    if (open_.size() == 4) open_.erase(open_.begin());
    entry = open_.insert(open_.end(), {&part, std::make_shared<Source>(part, width_, height_)});
  }
  const std::shared_ptr<const Source> source = entry->second;
  if (const std::optional<haddr_t> address = source->read(engine, index - part.first + part.first_in_dataset, image)) {
    lock.unlock();
    const bool is_whole = source->read_stored(*address, image.bytes);
    lock.lock();
    if (!is_whole) throw DamagedFrame("its data file is cut short");
  }
  return image;
}

}  // namespace ewald::formats
