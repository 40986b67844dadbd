#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace ewald {

/// A text file of numbers in named columns, as programs write it and as people and spreadsheets save it.
///
/// Columns are separated by blanks, tabs, commas, semicolons or bars, as the header is. `#` starts a comment. Empty
/// rows and a title above the header are skipped. Names match whatever their case, quotes or spaces. A decimal comma is
/// read as one unless it could be a thousands separator. The file may be UTF-16, or compressed with gzip or bzip2.
/// Every failure is an InputError that names the file, the line and the column.
class TextTable {
 public:
  struct Columns {
    std::vector<std::string> known;
    std::vector<std::string> numbered{};  // "scale_" stands for scale_0, scale_1 and so on.
    bool ignore_others = false;           // Otherwise an unknown column must hold no numbers.
    bool allow_missing = false;           // An empty cell, "NA" or "nan" reads as NaN. Otherwise they are refused.
    bool allow_no_rows = false;
    std::size_t max_rows = SIZE_MAX;
    std::size_t max_bytes = std::size_t{1} << 34;  // After unpacking.
    /// Names the unknown columns that are ignored all the same.
    bool (*is_needless)(std::string_view name) = nullptr;
  };

  /// With `take_block`, the table holds only some thousand rows at a time, and calls it for each such block.
  TextTable(std::filesystem::path path, const Columns& columns,
            const std::function<void(const TextTable&)>& take_block = {});

  std::size_t rows() const { return lines_.size(); }
  /// The known columns that the file has, spelt as in Columns.
  const std::vector<std::string>& names() const { return names_; }
  bool has(std::string_view name) const;
  /// The other columns, as the file spells them.
  const std::vector<std::string>& ignored() const { return ignored_; }

  /// These refuse a file that lacks the column.
  const std::vector<double>& reals(std::string_view name) const;
  std::vector<int> integers(std::string_view name) const;

  /// For what the caller finds wrong. Rows count from 0.
  [[noreturn]] void fail(std::size_t row, std::string_view name, std::string_view cause) const;
  [[noreturn]] void fail(std::string_view cause) const;
  std::size_t line_of(std::size_t row) const { return lines_[row]; }

 private:
  friend class TableParser;

  std::filesystem::path path_;
  std::vector<std::string> names_, ignored_;
  std::vector<std::vector<double>> values_;
  std::vector<std::uint32_t> lines_;
};

}  // namespace ewald
