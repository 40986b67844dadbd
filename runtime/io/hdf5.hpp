// A thin layer over HDF5's C interface: handles that close themselves, and errors that name the file and the object.
// HDF5 may not be thread-safe, so one thread uses it at a time.
#pragma once

#include <hdf5.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/io/output_file.hpp"

namespace ewald::hdf5 {

/// Any HDF5 identifier. A negative one, as a failed call returns, is false.
class Id {
 public:
  explicit Id(hid_t id = H5I_INVALID_HID) : id_(id) {}
  Id(Id&& other) noexcept : id_(other.release()) {}
  Id& operator=(Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  hid_t get() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }
  explicit operator bool() const { return id_ >= 0; }

 private:
  hid_t id_;
};

using Shape = std::vector<std::size_t>;

template <class T>
hid_t native_type() {
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 8 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT;
  constexpr bool sign = std::is_signed_v<T>;
  switch (sizeof(T)) {
    case 1: return sign ? H5T_NATIVE_INT8 : H5T_NATIVE_UINT8;
    case 2: return sign ? H5T_NATIVE_INT16 : H5T_NATIVE_UINT16;
    case 4: return sign ? H5T_NATIVE_INT32 : H5T_NATIVE_UINT32;
    default: return sign ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64;
  }
}

/// Every failure is an InputError. Numbers convert to the type asked for, unless that would change an integer's value.
class Reader {
 public:
  /// Its writer may still hold the file open in SWMR mode.
  explicit Reader(std::filesystem::path path);

  hid_t id() const { return file_.get(); }
  const std::filesystem::path& path() const { return path_; }
  [[noreturn]] void fail(std::string_view object, std::string_view cause) const;

  bool has(const std::string& object) const;
  bool has_attribute(const std::string& object, const std::string& name) const;
  bool is_dataset(const std::string& object) const;
  template <class T>
  bool has_type(const std::string& dataset) const {
    return H5Tequal(Id(H5Dget_type(open_dataset(dataset).get())).get(), native_type<T>()) > 0;
  }
  std::vector<std::string> children(const std::string& group) const;

  /// Whether or not it leads anywhere.
  bool has_link(const std::string& name) const { return H5Lexists(id(), name.c_str(), H5P_DEFAULT) > 0; }
  /// The file and the object that it names, which are empty unless it is an external link.
  std::pair<std::string, std::string> external_link(const std::string& name) const;
  /// All of that type in the file.
  std::vector<std::string> links(H5L_type_t type) const;

  /// Empty for a scalar.
  Shape shape(const std::string& dataset) const;
  /// The number of elements, or the largest size_t if that overflows.
  std::size_t size(const std::string& dataset) const;

  template <class T>
  void read_into(const std::string& dataset, std::span<T> values) const {
    read_raw(dataset, native_type<T>(), values.data(), values.size());
  }

  /// Refuses, before allocating, a dataset of more than `limit` elements.
  template <class T>
  std::vector<T> read(const std::string& dataset, std::size_t limit = std::size_t{1} << 31) const {
    std::vector<T> values(size_within(dataset, limit));
    read_into<T>(dataset, values);
    return values;
  }

  /// A string of fixed or variable length, or an array of one.
  std::string text(const std::string& dataset) const;
  std::string text_attribute(const std::string& object, const std::string& name) const;
  /// Up to 4096 strings.
  std::vector<std::string> texts(const std::string& dataset) const;
  std::vector<std::string> texts_attribute(const std::string& object, const std::string& name) const;
  std::vector<double> numbers_attribute(const std::string& object, const std::string& name) const;

 private:
  Id open_dataset(const std::string& dataset) const;
  Id open_attribute(const std::string& object, const std::string& name) const;
  std::size_t size_within(const std::string& dataset, std::size_t limit) const;
  void read_raw(const std::string& dataset, hid_t type, void* values, std::size_t count) const;

  std::filesystem::path path_;
  Id file_;
};

/// Writes an OutputFile's draft. Groups are made as paths need them. Equal content gives equal bytes.
class Writer {
 public:
  explicit Writer(const OutputFile& file);

  hid_t id() const { return file_.get(); }

  template <class T>
  void write(const std::string& dataset, std::span<const T> values, const Shape& shape) {
    write_raw(dataset, native_type<T>(), values.data(), values.size(), shape);
  }
  template <class T>
  void write(const std::string& dataset, std::span<const T> values) {
    write(dataset, values, {values.size()});
  }

  /// The root is "/". Text is stored with a fixed length.
  void attribute(const std::string& object, const std::string& name, std::string_view text);
  void attribute(const std::string& object, const std::string& name, int number);
  void attribute(const std::string& object, const std::string& name, double number);

  /// Throws if the file could not be completed. Call it before the OutputFile is committed.
  void close();

 private:
  void check(bool succeeded, std::string_view object) const;
  void write_raw(const std::string& dataset, hid_t type, const void* values, std::size_t count, const Shape& shape);
  void attribute_raw(const std::string& object, const std::string& name, hid_t type, const void* value);

  std::string target_;
  Id file_;
};

/// Throws std::bad_alloc if that is why an HDF5 call has just failed, so that the file is not blamed.
void throw_if_out_of_memory();

}  // namespace ewald::hdf5
