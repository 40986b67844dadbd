// Arrays from and to Python. Every function needs the GIL, and its errors name the argument.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "codelets/common/transfer.hpp"
#include "drivers/python/calls.hpp"
#include "drivers/python/members.hpp"

namespace ewald::python {

/// As wanted, an extent may be `any`.
using Shape = std::vector<std::int64_t>;
inline constexpr std::int64_t any = -1;

/// The caller's array, by the buffer protocol or DLPack. It keeps that alive, so it must outlast the work on it.
class Borrowed {
 public:
  /// On the host and contiguous. Whatever has another layout or type, a list too, is converted if no value changes
  /// but for the rounding of reals.
  template <class T>
  static Borrowed on_host(nb::handle value, const std::string& name, const Shape& shape) {
    return converted(value, name, nb::dtype<T>(), shape);
  }
  /// Where it lies, on the host or on one of the engine's GPUs. The work that its stream had queued has ended.
  static Borrowed to_read(nb::handle value, std::string name) { return {value, std::move(name), false}; }
  static Borrowed to_write(nb::handle value, std::string name) { return {value, std::move(name), true}; }

  bool is_on_gpu() const { return is_on_gpu_; }
  bool is_contiguous() const;
  template <class T>
  bool has_type() const {
    return array_.dtype() == nb::dtype<T>();
  }
  std::size_t size() const { return array_.size(); }
  Shape shape() const { return {array_.shape_ptr(), array_.shape_ptr() + array_.ndim()}; }
  const Borrowed& with_shape(const Shape& wanted) const;

  /// These two refuse another type and a layout that does not fit. T is const unless the array is to be written.
  template <class T>
  std::span<T> span() const {
    const Strided<std::byte> all = rows(nb::dtype<T>(), !std::is_const_v<T>, true);
    return {reinterpret_cast<T*>(all.data), all.size()};
  }
  /// The last dimension makes the columns, and the others the rows.
  template <class T>
  Strided<T> strided() const {
    const Strided<std::byte> all = rows(nb::dtype<T>(), !std::is_const_v<T>, false);
    return {reinterpret_cast<T*>(all.data), all.columns, all.rows, all.column_stride, all.row_stride};
  }

  /// What keeps it alive. It may be dropped without the GIL.
  std::shared_ptr<void> owner() const { return for_any_thread(std::make_shared<Borrowed>(*this)); }
  /// For a contiguous array on the host, with that owner.
  Array<std::uint8_t> bytes() const;

  /// Throws InputError.
  [[noreturn]] void fail(const std::string& cause) const;

 private:
  Borrowed(nb::handle value, std::string name, bool is_written);
  static Borrowed converted(nb::handle value, std::string name, nb::dlpack::dtype type, const Shape& shape);
  /// With strides in elements of the type.
  Strided<std::byte> rows(nb::dlpack::dtype type, bool is_written, bool is_dense) const;

  nb::ndarray<nb::ro> array_;
  std::string name_;
  bool is_written_, is_on_gpu_ = false;
};

/// In memory of a GPU, managed memory too.
bool is_on_gpu(nb::handle value);

/// Whether tasks can use this memory as it is: any on the host, but with GPUs only pinned memory. It needs no GIL.
bool serves_tasks(const Engine& engine, std::span<const std::byte> memory);

/// For tasks to read: the caller's own memory if it serves them, or else a pinned copy. It needs no GIL.
Array<std::uint8_t> for_tasks(Engine& engine, const Array<std::uint8_t>& bytes, bool always_copies = false);

/// The same for what Borrowed::on_host takes.
template <class T>
Array<T> to_array(nb::handle value, const std::string& name, const Shape& shape) {
  const Array<std::uint8_t> bytes = for_tasks(engine(), Borrowed::on_host<T>(value, name, shape).bytes());
  return {bytes.owner(), reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
}

/// A copy of what Borrowed::on_host takes.
template <class T>
std::vector<T> to_vector(nb::handle value, const std::string& name, const Shape& shape = {any}) {
  const Borrowed array = Borrowed::on_host<T>(value, name, shape);
  const std::span<const T> values = array.span<const T>();
  return {values.begin(), values.end()};
}

/// A NumPy array that shares `owner`'s memory. Strides count elements, and are by default those of C's order.
nb::object numpy_view(std::shared_ptr<const void> owner, const void* data, nb::dlpack::dtype type, const Shape& shape,
                      const Shape& strides = {});

/// Without a copy, and by default with one dimension.
template <class T>
nb::object to_numpy(const Array<T>& array, const Shape& shape = {}) {
  return numpy_view(array.owner(), array.data(), nb::dtype<T>(), shape.empty() ? Shape{std::ssize(array)} : shape);
}

template <class T>
Array<T> as_array(std::vector<T> values) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return {owner, owner->data(), owner->size()};
}

template <class T>
nb::object to_numpy(std::vector<T> values, const Shape& shape = {}) {
  return to_numpy(as_array(std::move(values)), shape);
}

/// One member of every record, without a copy. `offset` counts elements on from it, for a member that is an array.
template <class T, class Record, class Member, class Base>
nb::object column_as(const Array<Record>& records, Member Base::*member, std::size_t offset = 0) {
  static_assert(sizeof(Record) % sizeof(T) == 0);
  const T* const first = records.empty() ? nullptr : reinterpret_cast<const T*>(&(records[0].*member)) + offset;
  return numpy_view(records.owner(), first, nb::dtype<T>(), {std::ssize(records)}, {sizeof(Record) / sizeof(T)});
}

template <class Record, class T, class Base>
nb::object column(const Array<Record>& records, T Base::*member) {
  return column_as<T>(records, member);
}

/// Puts these members of `records`, which must be in scope, into the dict as columns of their names.
#define EWALD_COLUMNS(table, ...) EWALD_FOR_NAMES(EWALD_COLUMN, table, __VA_ARGS__)
#define EWALD_COLUMN(r, table, name) \
  (table)[BOOST_PP_STRINGIZE(name)] = column(records, &std::remove_cvref_t<decltype(records[0])>::name);

}  // namespace ewald::python
