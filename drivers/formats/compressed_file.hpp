// Whole files in memory, unwrapped if they are compressed.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace ewald::formats {

/// Whether the bytes start as gzip or bzip2 does.
bool is_compressed(std::string_view bytes);

/// Unwraps gzip or bzip2, also several streams in a row. Throws InputError, without a file name, if the bytes are
/// damaged, or hold more than `limit`, or more than both 48 MiB and 400 times their own size.
std::string decompress(std::string_view bytes, std::size_t limit);

/// Throws InputError, naming the file.
std::string read_decompressed(const std::filesystem::path& file, std::size_t limit = std::size_t{1} << 34);

/// The same a megabyte at a time, for a file that need not fit in memory.
class PieceReader {
 public:
  PieceReader(std::filesystem::path file, std::size_t limit);
  ~PieceReader();

  /// False at the end of the file.
  bool append_to(std::string& bytes);

 private:
  struct State;
  std::filesystem::path file_;
  std::unique_ptr<State> state_;
};

}  // namespace ewald::formats
