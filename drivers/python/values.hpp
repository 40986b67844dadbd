// Numbers, vectors, cells and keyword options from Python, with errors that name the argument. All need the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "codelets/core/error.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::python {

namespace nb = nanobind;

/// A value, and what to call it in a message.
struct Argument {
  Argument(nb::handle value, std::string name) : value(nb::borrow(value)), name(std::move(name)) {}

  Argument attribute(const char* key) const;
  std::vector<Argument> items(std::optional<std::size_t> count = {}) const;
  /// These throw TypeError and InputError.
  [[noreturn]] void expected(const std::string& what) const;
  [[noreturn]] void fail(const std::string& cause) const;
  void require(bool holds, const char* cause) const {
    if (!holds) fail(cause);
  }
  /// Runs a check of the library, and gives its error this name.
  void check(const auto& function) const {
    try {
      function();
    } catch (const InputError& error) {
      fail(error.what());
    }
  }

  nb::object value;
  std::string name;
};

/// Reals must be finite.
void read(const Argument& given, double& value);
void read(const Argument& given, bool& value);
void read(const Argument& given, std::string& value);
void read(const Argument& given, std::filesystem::path& value);
void read(const Argument& given, Vec3& value);
void read(const Argument& given, Mat3& value);
/// Six numbers, or a cell of gemmi or cctbx.
void read(const Argument& given, model::UnitCell& value);
/// A symbol, a number or a group of gemmi, as its name.
std::string space_group_name(const Argument& given);
model::SpaceGroup space_group_of(const Argument& given, const model::UnitCell& cell);

std::int64_t whole_number(const Argument& given, std::int64_t least, std::int64_t most);
template <std::integral T>
void read(const Argument& given, T& value) {
  constexpr auto most = static_cast<std::int64_t>(std::min<std::uint64_t>(std::numeric_limits<T>::max(), INT64_MAX));
  value = static_cast<T>(whole_number(given, std::numeric_limits<T>::min(), most));
}

template <class T, std::size_t N>
void read(const Argument& given, std::array<T, N>& values) {
  const std::vector<Argument> items = given.items(N);
  for (std::size_t i = 0; i < N; ++i) read(items[i], values[i]);
}

template <class T>
void read(const Argument& given, std::vector<T>& values) {
  values.clear();
  for (const Argument& item : given.items()) read(item, values.emplace_back());
}

template <class T>
void read(const Argument& given, std::optional<T>& value) {
  value.reset();
  if (!given.value.is_none()) read(given, value.emplace());
}

template <class T>
T as(const Argument& given) {
  T value{};
  read(given, value);
  return value;
}

/// A call's keyword options. One that is absent or None keeps the library's default.
class Options {
 public:
  explicit Options(nb::dict given) : given_(std::move(given)) {}

  std::optional<Argument> operator[](const char* key);
  template <class T>
  void take(const char* key, T& value) {
    if (const std::optional<Argument> given = (*this)[key]) read(*given, value);
  }
  template <class T>
  void take_positive(const char* key, T& value) {
    const std::optional<Argument> given = (*this)[key];
    if (!given) return;
    read(*given, value);
    given->require(value > 0, "it must be positive");
  }
  /// The place of its value among the choices.
  std::optional<std::size_t> choice(const char* key, const std::vector<std::string>& choices);
  /// Throws TypeError for an option that nothing has asked for.
  void refuse_others() const;

 private:
  nb::dict given_;
  std::vector<std::string> known_;
};

/// Also for text that is not UTF-8, such as a file's name.
nb::object to_python(const std::string& text);
nb::object to_python(Vec3 vector);
nb::object to_python(const Mat3& matrix);
nb::object to_python(const model::UnitCell& cell);

}  // namespace ewald::python
