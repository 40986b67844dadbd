// Whole files in memory, unwrapped if they are compressed.
#pragma once

#include <cstddef>
#include <filesystem>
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

}  // namespace ewald::formats
