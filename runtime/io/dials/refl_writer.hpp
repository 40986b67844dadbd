// Writes DIALS's reflection tables piece by piece, without keeping the rows in memory.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/io/nameless_file.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::io {

/// Consecutive rows of a table.
class ReflRows {
 public:
  struct Column {
    const char *name, *type;
    std::vector<char> bytes;
  };

  /// Exactly this many must follow.
  explicit ReflRows(std::size_t count) : count_(count) {}

  /// Every row of a table gives the same columns in the same order. `type` is DIALS's name for T.
  template <class T>
  void put(const char* name, const char* type, const T& value) {
    if (row_ == 0) columns_.push_back({name, type, std::vector<char>(count_ * sizeof value)});
    std::memcpy(&columns_[next_++].bytes[row_ * sizeof value], &value, sizeof value);
  }
  void end_row() {
    next_ = 0;
    ++row_;
  }

  std::size_t count() const { return count_; }
  const std::vector<Column>& columns() const { return columns_; }

 private:
  std::size_t count_, row_ = 0, next_ = 0;
  std::vector<Column> columns_;
};

class ReflWriter {
 public:
  explicit ReflWriter(const OutputFile& file) : file_(file) {}

  /// Makes room for so many rows more, and returns the number of the first.
  std::uint64_t reserve(std::size_t count) { return std::exchange(rows_, rows_ + count); }
  /// Fills reserved rows. Several threads may do so at once.
  void write(std::uint64_t first_row, const ReflRows& rows);
  void add(const ReflRows& rows) { write(reserve(rows.count()), rows); }
  std::uint64_t rows() const { return rows_; }
  /// Writes the file. The column `id` counts the identifiers from 0.
  void close(std::span<const std::string> identifiers);

 private:
  /// The file has one column after another, so each waits in a file without a name until the last row.
  struct Spool {
    const char *name, *type;
    std::size_t row_bytes;
    std::unique_ptr<NamelessFile> file;
  };

  const OutputFile& file_;
  std::mutex mutex_;
  std::vector<Spool> spools_;
  std::uint64_t rows_ = 0;
};

}  // namespace ewald::io
