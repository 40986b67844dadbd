// Typed reading of a TOML table. Every failure is an InputError that starts with the file, the line and the key.
#pragma once

#include <array>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codelets/core/linear.hpp"

namespace ewald {

class TomlTable {
 public:
  using Keys = std::initializer_list<std::string_view>;

  /// The root table of a file. Here and below, a key that is not `known` is refused.
  TomlTable(const std::filesystem::path& file, Keys known);
  /// The same from text that a program made. `name` stands for the file, and messages name no lines.
  TomlTable(const std::filesystem::path& name, std::string_view text, Keys known);

  bool has(std::string_view key) const;
  /// An absent table reads as an empty one.
  TomlTable table(std::string_view key, Keys known) const;
  std::vector<TomlTable> tables(std::string_view key, Keys known) const;

  /// Returns the one of these keys that is there. Refuses two, and none unless that is allowed.
  std::string_view one_of(Keys keys, bool may_be_none = false) const;

  // These refuse a missing key.
  double real(std::string_view key) const;
  double positive(std::string_view key) const;
  int integer(std::string_view key) const;
  bool flag(std::string_view key) const;
  std::string text(std::string_view key) const;
  /// A string, or the digits of a whole number.
  std::string text_or_digits(std::string_view key) const;
  /// A list of strings, or one string.
  std::vector<std::string> texts(std::string_view key) const;
  /// The place of the value among the choices, whatever its case.
  std::size_t choice(std::string_view key, const std::vector<std::string_view>& choices) const;
  /// Relative to the file's folder, or the name of a TableInMemory.
  std::filesystem::path path(std::string_view key) const;
  std::vector<double> reals(std::string_view key, std::size_t count) const;
  std::vector<int> integers(std::string_view key, std::size_t count) const;
  Vec3 vector(std::string_view key) const;
  /// Three numbers, or one for all three.
  Vec3 one_or_three(std::string_view key) const;
  std::array<double, 2> one_or_two(std::string_view key) const;
  Mat3 matrix(std::string_view key) const;

  // These leave the value as it is if the key is missing.
  void read(std::string_view key, double& value) const { value = has(key) ? real(key) : value; }
  void read(std::string_view key, int& value) const { value = has(key) ? integer(key) : value; }
  void read(std::string_view key, bool& value) const { value = has(key) ? flag(key) : value; }
  void read(std::string_view key, Vec3& value) const { value = has(key) ? vector(key) : value; }
  void read(std::string_view key, Mat3& value) const { value = has(key) ? matrix(key) : value; }

  [[noreturn]] void fail(std::string_view key, std::string_view cause) const;

 private:
  struct Document;
  struct Node;
  TomlTable(const TomlTable& parent, std::string name, const void* table, Keys known);
  void refuse_unknown(Keys known) const;
  Node node(std::string_view key) const;

  std::shared_ptr<const Document> document_;
  const void* table_;  // A toml::table, whose header only one file should have to compile.
  std::string prefix_;
};

/// What the strings in a file's top-level tables name, if that exists. A file that is not TOML names nothing.
std::vector<std::filesystem::path> files_named_in(const std::filesystem::path& file);

}  // namespace ewald
