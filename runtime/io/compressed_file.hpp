// Whole files in memory, unwrapped if they are compressed.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace ewald::io {

/// Whether the bytes start as gzip or bzip2 does.
bool is_compressed(std::string_view bytes);

/// A file's name without its folder, and without .gz or .bz2.
inline std::filesystem::path base_name(const std::filesystem::path& file) {
  return file.extension() == ".gz" || file.extension() == ".bz2" ? file.stem() : file.filename();
}

/// Unwraps gzip or bzip2, also several streams in a row. Throws InputError, naming the file, if it is damaged or holds
/// more than `limit`; if packed, also if its start predicts that, or it holds over both 48 MiB and 400 times its size.
/// `check_start` sees the first mebibyte of a larger file, and may throw before the rest is read.
std::string read_decompressed(const std::filesystem::path& file, std::size_t limit = std::size_t{1} << 34,
                              const std::function<void(std::string_view)>& check_start = {});

/// The same a megabyte at a time, for a file that need not fit in memory.
class PieceReader {
 public:
  PieceReader(std::filesystem::path file, std::size_t limit);
  ~PieceReader();

  /// False at the end of the file.
  bool append_to(std::string& bytes);
  /// Known after the first piece.
  bool unpacks() const;

 private:
  struct State;
  std::filesystem::path file_;
  std::unique_ptr<State> state_;
};

}  // namespace ewald::io
