#include "runtime/io/hdf5.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <limits>
#include <new>
#include <stdexcept>

#include "codelets/core/error.hpp"
#include "runtime/io/frame_probe.hpp"
#include "runtime/io/hdf5_chunks.hpp"
#include "runtime/io/writeback.hpp"

namespace ewald::hdf5 {
namespace {

/// Frames are in NeXus files, behind links to other files, or in any dataset that is shaped like images.
bool lacks_frames(const std::filesystem::path& path) {
  constexpr std::size_t min_image_edge = 64;
  try {
    const Reader file(path);
    const auto may_be_frames = [&](const std::string& name) {
      if (!file.is_dataset(name)) return file.has_attribute(name, "NX_class");
      const Shape shape = file.shape(name);
      return shape.size() > 2 || (shape.size() == 2 && std::min(shape[0], shape[1]) >= min_image_edge);
    };
    return !file.has_link("entry") && file.links(H5L_TYPE_EXTERNAL).empty() &&
           std::ranges::none_of(file.links(H5L_TYPE_HARD), may_be_frames);
  } catch (const InputError&) {
    return false;
  }
}
[[maybe_unused]] const bool has_probe = (is_hdf5_without_frames = lacks_frames) != nullptr;

Id file_access() {
  // HDF5's exit handler crashes on a file that a full disk kept it from closing.
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  Id access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access.get(), false, true);  // Network file systems often have no locks.
  return access;
}

/// The innermost description on HDF5's error stack.
std::string last_cause() {
  throw_if_out_of_memory();
  std::string cause;
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  return cause.substr(0, cause.find('\n'));
}

Shape shape_of(const Id& space) {
  if (H5Sget_simple_extent_type(space.get()) == H5S_NULL) return {0};
  std::vector<hsize_t> extents(std::max(0, H5Sget_simple_extent_ndims(space.get())));
  H5Sget_simple_extent_dims(space.get(), extents.data(), nullptr);
  return {extents.begin(), extents.end()};
}

std::size_t product(const Shape& shape) {
  std::size_t count = 1;
  for (const std::size_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count)) count = std::numeric_limits<std::size_t>::max();
  }
  return count;
}

/// `read(type, buffer)` fills the buffer. Empty for anything but 1 to `max_count` strings.
std::vector<std::string> read_texts(const Id& type, const Id& space, std::size_t max_count, const auto& read) {
  constexpr std::size_t max_bytes = std::size_t{1} << 24;
  const std::size_t count = product(shape_of(space)), size = H5Tget_size(type.get());
  std::vector<std::string> texts;
  if (H5Tget_class(type.get()) != H5T_STRING || count > max_count || count * size > max_bytes) return texts;
  if (H5Tis_variable_str(type.get()) > 0) {
    std::vector<char*> pointers(count);
    if (read(type.get(), static_cast<void*>(pointers.data())) < 0) return texts;
    for (char* characters : pointers) {
      texts.emplace_back(characters != nullptr ? characters : "");
      H5free_memory(characters);
    }
    return texts;
  }
  std::string all(count * size, '\0');
  if (read(type.get(), static_cast<void*>(all.data())) < 0) return texts;
  for (std::size_t i = 0; i < count; ++i) {
    std::string& text = texts.emplace_back(&all[i * size], strnlen(&all[i * size], size));
    text.erase(text.find_last_not_of(' ') + 1);
  }
  return texts;
}

std::vector<std::string> dataset_texts(const Id& data, std::size_t max_count) {
  return read_texts(Id(H5Dget_type(data.get())), Id(H5Dget_space(data.get())), max_count, [&](hid_t type, void* to) {
    return read_dataset(data.get(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, to);
  });
}

std::vector<std::string> attribute_texts(const Id& attribute, std::size_t max_count) {
  return read_texts(Id(H5Aget_type(attribute.get())), Id(H5Aget_space(attribute.get())), max_count,
                    [&](hid_t type, void* to) { return H5Aread(attribute.get(), type, to); });
}

constexpr std::size_t max_texts = 4096;

}  // namespace

void throw_if_out_of_memory() {
  if (errno == ENOMEM) throw std::bad_alloc();
}

Reader::Reader(std::filesystem::path path) : path_(std::move(path)) {
  if (access(path_.c_str(), R_OK) != 0) throw InputError(fmt::format("{}: {}", path_.string(), std::strerror(errno)));
  const Id access = file_access();
  errno = 0;
  file_ = Id(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, access.get()));
  if (file_) return;
  const std::string cause = last_cause();
  if (cause.find("already open for write") != std::string::npos)
    file_ = Id(H5Fopen(path_.c_str(), H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access.get()));
  if (!file_) throw InputError(fmt::format("{}: not a whole HDF5 file ({})", path_.string(), cause));
}

void Reader::fail(std::string_view object, std::string_view cause) const {
  throw InputError(fmt::format("{}: {}: {}", path_.string(), object, cause));
}

bool Reader::has(const std::string& object) const {
  return object == "/" ||
         (H5Lexists(id(), object.c_str(), H5P_DEFAULT) > 0 && H5Oexists_by_name(id(), object.c_str(), H5P_DEFAULT) > 0);
}

bool Reader::has_attribute(const std::string& object, const std::string& name) const {
  return H5Aexists_by_name(id(), object.c_str(), name.c_str(), H5P_DEFAULT) > 0;
}

bool Reader::is_dataset(const std::string& object) const {
  return static_cast<bool>(Id(H5Dopen2(id(), object.c_str(), H5P_DEFAULT)));
}

std::pair<std::string, std::string> Reader::external_link(const std::string& name) const {
  std::array<char, 8192> link{};
  const char *file = "", *object = "";
  H5L_info_t info{};
  if (H5Lget_info(id(), name.c_str(), &info, H5P_DEFAULT) >= 0 && info.type == H5L_TYPE_EXTERNAL &&
      H5Lget_val(id(), name.c_str(), link.data(), link.size() - 1, H5P_DEFAULT) >= 0) {
    H5Lunpack_elink_val(link.data(), link.size(), nullptr, &file, &object);
  }
  return {file, object};
}

std::vector<std::string> Reader::links(H5L_type_t type) const {
  using Search = std::pair<H5L_type_t, std::vector<std::string>>;
  Search search{type, {}};
  const auto add = [](hid_t /*group*/, const char* name, const H5L_info_t* link, void* state) -> herr_t {
    auto& [wanted, names] = *static_cast<Search*>(state);
    if (link->type == wanted) names.emplace_back(name);
    return 0;
  };
  H5Lvisit(id(), H5_INDEX_NAME, H5_ITER_NATIVE, add, &search);
  return search.second;
}

std::vector<std::string> Reader::children(const std::string& group) const {
  std::vector<std::string> names;
  const auto add = [](hid_t /*group*/, const char* name, const H5L_info_t* /*link*/, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  if (H5Literate_by_name(id(), group.c_str(), H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names, H5P_DEFAULT) < 0) {
    fail(group, "this group is missing");
  }
  return names;
}

Id Reader::open_dataset(const std::string& dataset) const {
  errno = 0;
  Id opened(H5Dopen2(id(), dataset.c_str(), H5P_DEFAULT));
  if (!opened) throw_if_out_of_memory();
  if (!opened) fail(dataset, has(dataset) ? "this is not a readable dataset" : "this dataset is missing");
  return opened;
}

Id Reader::open_attribute(const std::string& object, const std::string& name) const {
  Id opened(H5Aopen_by_name(id(), object.c_str(), name.c_str(), H5P_DEFAULT, H5P_DEFAULT));
  if (!opened) fail(object, fmt::format("the attribute '{}' is missing", name));
  return opened;
}

Shape Reader::shape(const std::string& dataset) const {
  return shape_of(Id(H5Dget_space(open_dataset(dataset).get())));
}

std::size_t Reader::size(const std::string& dataset) const { return product(shape(dataset)); }

std::size_t Reader::size_within(const std::string& dataset, std::size_t limit) const {
  const std::size_t count = size(dataset);
  if (count > limit) fail(dataset, fmt::format("it has {} elements, and the limit is {}", count, limit));
  return count;
}

void Reader::read_raw(const std::string& dataset, hid_t type, void* values, std::size_t count) const {
  const Id data = open_dataset(dataset);
  const std::size_t stored = product(shape_of(Id(H5Dget_space(data.get()))));
  if (stored != count) fail(dataset, fmt::format("it has {} elements, but must have {}", stored, count));
  if (count == 0) return;
  const H5T_class_t kind = H5Tget_class(Id(H5Dget_type(data.get())).get());
  if (kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM) fail(dataset, "it must hold numbers");

  // By itself HDF5 clips or truncates what does not fit.
  const Id transfer(H5Pcreate(H5P_DATASET_XFER));
  bool changed = false;
  const auto refuse = [](H5T_conv_except_t, hid_t, hid_t, void*, void*, void* flag) {
    *static_cast<bool*>(flag) = true;
    return H5T_CONV_ABORT;
  };
  if (H5Tget_class(type) == H5T_INTEGER) H5Pset_type_conv_cb(transfer.get(), refuse, &changed);
  if (read_dataset(data.get(), type, H5S_ALL, H5S_ALL, transfer.get(), values) >= 0) return;
  fail(dataset, changed ? fmt::format("it must hold whole numbers that fit {} bits", 8 * H5Tget_size(type))
                        : fmt::format("it cannot be read ({})", last_cause()));
}

std::string Reader::text(const std::string& dataset) const {
  const std::vector<std::string> one = dataset_texts(open_dataset(dataset), 1);
  if (one.empty()) fail(dataset, "it must hold one string");
  return one[0];
}

std::string Reader::text_attribute(const std::string& object, const std::string& name) const {
  const std::vector<std::string> one = attribute_texts(open_attribute(object, name), 1);
  if (one.empty()) fail(object, fmt::format("the attribute '{}' must be one string", name));
  return one[0];
}

std::vector<std::string> Reader::texts(const std::string& dataset) const {
  std::vector<std::string> all = dataset_texts(open_dataset(dataset), max_texts);
  if (all.empty()) fail(dataset, "it must hold strings");
  return all;
}

std::vector<std::string> Reader::texts_attribute(const std::string& object, const std::string& name) const {
  std::vector<std::string> all = attribute_texts(open_attribute(object, name), max_texts);
  if (all.empty()) fail(object, fmt::format("the attribute '{}' must hold strings", name));
  return all;
}

std::vector<double> Reader::numbers_attribute(const std::string& object, const std::string& name) const {
  constexpr std::size_t most = std::size_t{1} << 20;
  const Id attribute = open_attribute(object, name);
  const std::size_t count = product(shape_of(Id(H5Aget_space(attribute.get()))));
  std::vector<double> numbers(std::min(count, most));
  if (count == 0 || count > most || H5Aread(attribute.get(), H5T_NATIVE_DOUBLE, numbers.data()) < 0) {
    fail(object, fmt::format("the attribute '{}' must hold numbers", name));
  }
  return numbers;
}

Writer::Writer(const OutputFile& file) : target_(file.target().string()) {
  // HDF5 seeks and truncates, which /dev/null refuses: what nobody will read is kept in memory.
  const Id access = file_access();
  if (file.draft() == "/dev/null") H5Pset_fapl_core(access.get(), std::size_t{1} << 24, false);
  errno = 0;
  file_ = Id(H5Fcreate(file.draft().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get()));
  check(static_cast<bool>(file_), "the file");
  leave_writeback_to_system(file);
}

void Writer::check(bool succeeded, std::string_view object) const {
  if (succeeded) return;
  const std::string cause = errno == ENOSPC || errno == EDQUOT || errno == EFBIG ? std::strerror(errno) : last_cause();
  throw std::runtime_error(fmt::format("{}: writing {} failed: {}", target_, object, cause));
}

void Writer::write_raw(const std::string& dataset, hid_t type, const void* values, std::size_t count,
                       const Shape& shape) {
  if (product(shape) != count) throw std::logic_error(fmt::format("{}: the shape does not fit the values", dataset));
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  const Id space(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr));
  const Id links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links.get(), 1);
  const Id creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_obj_track_times(creation.get(), false);
  Id data(H5Dcreate2(id(), dataset.c_str(), type, space.get(), links.get(), creation.get(), H5P_DEFAULT));
  check(data && (count == 0 || H5Dwrite(data.get(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0), dataset);
  check(H5Dclose(data.release()) >= 0, dataset);
}

void Writer::attribute_raw(const std::string& object, const std::string& name, hid_t type, const void* value) {
  const Id space(H5Screate(H5S_SCALAR));
  const Id attribute(
      H5Acreate_by_name(id(), object.c_str(), name.c_str(), type, space.get(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  check(attribute && H5Awrite(attribute.get(), type, value) >= 0, name);
}

void Writer::attribute(const std::string& object, const std::string& name, std::string_view text) {
  const std::string stored(text.substr(0, 60000));  // An attribute must fit its object's header of 64 KiB.
  const Id type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.get(), std::max<std::size_t>(1, stored.size()));
  H5Tset_strpad(type.get(), H5T_STR_NULLPAD);
  if (std::any_of(stored.begin(), stored.end(), [](unsigned char c) { return c > 127; })) {
    H5Tset_cset(type.get(), H5T_CSET_UTF8);
  }
  attribute_raw(object, name, type.get(), stored.c_str());
}

void Writer::attribute(const std::string& object, const std::string& name, int number) {
  attribute_raw(object, name, H5T_NATIVE_INT, &number);
}

void Writer::attribute(const std::string& object, const std::string& name, double number) {
  attribute_raw(object, name, H5T_NATIVE_DOUBLE, &number);
}

void Writer::close() { check(H5Fclose(file_.release()) >= 0, "the file"); }

}  // namespace ewald::hdf5
