#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace ewald {

/// Columns that stand in for a text table. While this lives, whatever reads such a file also takes its name.
class TableInMemory {
 public:
  struct Column {
    std::string name;
    std::vector<double> values;
  };

  /// `label` goes into the name, and so into messages. Throws InputError unless the columns are equally long.
  static std::shared_ptr<const TableInMemory> make(std::string_view label, std::vector<Column> columns);
  /// Null if there is none.
  static std::shared_ptr<const TableInMemory> named(const std::filesystem::path& name);

  /// No other table of this process ever has it.
  const std::string& name() const { return name_; }
  const std::vector<Column>& columns() const { return columns_; }
  std::size_t rows() const { return columns_.empty() ? 0 : columns_[0].values.size(); }

 private:
  TableInMemory() = default;

  std::string name_;
  std::vector<Column> columns_;
};

/// For messages: "line" in a file, where they count from 1, and "row" in memory, where they count from 0.
std::string_view word_for_row(const std::filesystem::path& table);

}  // namespace ewald
