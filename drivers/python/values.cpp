#include "drivers/python/values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/io/text/spelling.hpp"

namespace ewald::python {
namespace {

/// After a conversion of Python's has failed. Its other errors, such as Ctrl-C, stay what they are.
[[noreturn]] void wrong_type(const Argument& given, const std::string& what) {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  given.expected(what);
}

}  // namespace

void Argument::expected(const std::string& what) const {
  throw nb::type_error(fmt::format("{}: expected {}, not {}", name, what, nb::inst_name(value).c_str()).c_str());
}

void Argument::fail(const std::string& cause) const { throw InputError(name + ": " + cause); }

Argument Argument::attribute(const char* key) const {
  const nb::object member = nb::steal(PyObject_GetAttrString(value.ptr(), key));
  if (!member.is_valid()) wrong_type(*this, fmt::format("one of Ewald's models, with the attribute '{}'", key));
  return {member, name + '.' + key};
}

std::vector<Argument> Argument::items(std::optional<std::size_t> count) const {
  const std::string what = count ? fmt::format("a sequence of {}", *count) : "a sequence";
  if (nb::isinstance<nb::str>(value) || nb::isinstance<nb::bytes>(value) || PySequence_Check(value.ptr()) == 0)
    expected(what);
  const nb::object sequence = nb::steal(PySequence_Tuple(value.ptr()));
  if (!sequence.is_valid()) wrong_type(*this, what);
  if (count && nb::len(sequence) != *count)
    fail(fmt::format("it has {} items, but must have {}", nb::len(sequence), *count));
  std::vector<Argument> all;
  for (const nb::handle item : sequence) all.emplace_back(item, fmt::format("{}[{}]", name, all.size()));
  return all;
}

void read(const Argument& given, double& value) {
  value = PyFloat_AsDouble(given.value.ptr());
  if (PyErr_Occurred() != nullptr) wrong_type(given, "a number");
  if (!std::isfinite(value)) given.fail(fmt::format("{} is not a finite number", value));
}

std::int64_t whole_number(const Argument& given, std::int64_t least, std::int64_t most) {
  int overflow = 0;
  const std::int64_t value = PyLong_AsLongLongAndOverflow(given.value.ptr(), &overflow);
  if (PyErr_Occurred() != nullptr) wrong_type(given, "a whole number");
  if (overflow != 0 || value < least || value > most) given.fail(fmt::format("it must be from {} to {}", least, most));
  return value;
}

void read(const Argument& given, bool& value) {
  if (PyNumber_Check(given.value.ptr()) == 0) given.expected("True or False");
  const int truth = PyObject_IsTrue(given.value.ptr());
  if (truth < 0) wrong_type(given, "True or False");
  value = truth != 0;
}

void read(const Argument& given, std::string& value) {
  const nb::object bytes = nb::steal(PyUnicode_AsEncodedString(given.value.ptr(), "utf-8", "surrogateescape"));
  if (!bytes.is_valid()) wrong_type(given, "a string");
  value.assign(PyBytes_AS_STRING(bytes.ptr()), PyBytes_GET_SIZE(bytes.ptr()));
}

void read(const Argument& given, std::filesystem::path& value) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter(given.value.ptr(), &bytes) == 0) wrong_type(given, "a file's path");
  value = PyBytes_AS_STRING(nb::steal(bytes).ptr());
}

void read(const Argument& given, Vec3& value) {
  const auto [x, y, z] = as<std::array<double, 3>>(given);
  value = {x, y, z};
}

void read(const Argument& given, Mat3& value) {
  const auto [a, b, c] = as<std::array<Vec3, 3>>(given);
  value = from_rows(a, b, c);
}

void read(const Argument& given, model::UnitCell& value) {
  nb::object numbers = nb::getattr(given.value, "parameters", given.value);
  if (PyCallable_Check(numbers.ptr()) != 0) numbers = numbers();
  const auto [a, b, c, alpha, beta, gamma] = as<std::array<double, 6>>({numbers, given.name});
  value = {a, b, c, alpha, beta, gamma};
  given.check([&] { value.validate(); });
}

std::string space_group_name(const Argument& given) {
  if (nb::hasattr(given.value, "xhm")) return as<std::string>({given.value.attr("xhm")(), given.name});
  return PyIndex_Check(given.value.ptr()) != 0 ? std::to_string(as<int>(given)) : as<std::string>(given);
}

model::SpaceGroup space_group_of(const Argument& given, const model::UnitCell& cell) {
  const std::string name = space_group_name(given);
  model::SpaceGroup group;
  given.check([&] { group = model::SpaceGroup::from_name(name, cell); });
  return group;
}

std::optional<Argument> Options::operator[](const char* key) {
  known_.emplace_back(key);
  const nb::handle value = PyDict_GetItemString(given_.ptr(), key);
  if (!value.is_valid() || value.is_none()) return {};
  return Argument(value, key);
}

std::optional<std::size_t> Options::choice(const char* key, const std::vector<std::string>& choices) {
  const std::optional<Argument> given = (*this)[key];
  if (!given) return {};
  const auto name = as<std::string>(*given);
  const auto found = std::ranges::find(choices, name);
  if (found == choices.end()) given->fail(fmt::format("'{}' is none of {}", name, fmt::join(choices, ", ")));
  return found - choices.begin();
}

void Options::refuse_others() const {
  for (const auto& [key, value] : given_) {
    const std::string name = nb::str(key).c_str();
    if (std::ranges::count(known_, name) == 0)
      throw nb::type_error(fmt::format("unknown option '{}'{}", name, suggestion(name, known_)).c_str());
  }
}

nb::object to_python(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

nb::object to_python(Vec3 vector) { return nb::make_tuple(vector.x, vector.y, vector.z); }

nb::object to_python(const Mat3& matrix) {
  return nb::make_tuple(to_python(matrix.row[0]), to_python(matrix.row[1]), to_python(matrix.row[2]));
}

nb::object to_python(const model::UnitCell& cell) {
  return nb::make_tuple(cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma);
}

}  // namespace ewald::python
