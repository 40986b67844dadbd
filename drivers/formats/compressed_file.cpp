#include "drivers/formats/compressed_file.hpp"

#include <bzlib.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "codelets/core/error.hpp"

namespace ewald::formats {
namespace {

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }
bool is_bzip2(std::string_view bytes) { return bytes.starts_with("BZh"); }

enum class Progress { going, ended, damaged };

struct Gzip {
  static constexpr char name[] = "gzip";
  Gzip() { inflateInit2(&stream, MAX_WBITS + 16); }
  ~Gzip() { inflateEnd(&stream); }
  Progress step() {
    const int status = inflate(&stream, Z_NO_FLUSH);
    return status == Z_STREAM_END ? Progress::ended : status == Z_OK ? Progress::going : Progress::damaged;
  }
  z_stream stream{};
};

struct Bzip2 {
  static constexpr char name[] = "bzip2";
  Bzip2() { BZ2_bzDecompressInit(&stream, 0, 0); }
  ~Bzip2() { BZ2_bzDecompressEnd(&stream); }
  Progress step() {
    const int status = BZ2_bzDecompress(&stream);
    return status == BZ_STREAM_END ? Progress::ended : status == BZ_OK ? Progress::going : Progress::damaged;
  }
  bz_stream stream{};
};

/// Appends one stream to `out` and takes it off the front of `bytes`. Stops once `out` is past the limit.
template <class Codec>
void append_stream(std::string_view& bytes, std::string& out, std::size_t limit) {
  constexpr std::size_t piece = 1 << 20;
  Codec codec;
  auto& stream = codec.stream;
  for (Progress progress = Progress::going; progress != Progress::ended && out.size() <= limit;) {
    const std::size_t offered = std::min(bytes.size(), piece), filled = out.size();
    out.resize(filled + piece);
    stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(bytes.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<decltype(stream.next_out)>(out.data() + filled);
    stream.avail_out = piece;
    progress = codec.step();
    bytes.remove_prefix(offered - stream.avail_in);
    out.resize(filled + piece - stream.avail_out);
    const bool stuck = progress == Progress::going && stream.avail_in == offered && out.size() == filled;
    if (progress == Progress::damaged || stuck) {
      throw InputError(std::string("the ") + Codec::name + " stream is damaged or cut short");
    }
  }
}

}  // namespace

bool is_compressed(std::string_view bytes) { return is_gzip(bytes) || is_bzip2(bytes); }

std::string decompress(std::string_view bytes, std::size_t limit) {
  // Real data of this size never pack so well, and a small file should not be able to fill the memory.
  const std::size_t plausible = std::max(std::size_t{48} << 20, 400 * bytes.size());
  std::string out;
  while (is_compressed(bytes)) {
    if (is_gzip(bytes)) {
      append_stream<Gzip>(bytes, out, std::min(limit, plausible));
    } else {
      append_stream<Bzip2>(bytes, out, std::min(limit, plausible));
    }
    if (out.size() > limit) throw InputError("it unpacks to more than " + std::to_string(limit >> 20) + " MiB");
    if (out.size() > plausible)
      throw InputError("it unpacks to over 400 times its size; if that is right, unpack it first");
  }
  return out;
}

std::string read_decompressed(const std::filesystem::path& file, std::size_t limit) {
  try {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(file.c_str(), "rb"), std::fclose);
    if (!stream) throw InputError(std::strerror(errno));
    std::string bytes;
    std::error_code ignored;
    const std::size_t size = std::filesystem::is_regular_file(file) ? std::filesystem::file_size(file, ignored) : 0;
    for (std::size_t piece = size + 1; std::feof(stream.get()) == 0; piece = 1 << 20) {
      const std::size_t filled = bytes.size();
      if (std::max(size, filled) > limit) throw InputError("it is larger than " + std::to_string(limit >> 20) + " MiB");
      bytes.resize(filled + piece);
      bytes.resize(filled + std::fread(bytes.data() + filled, 1, piece, stream.get()));
      if (std::ferror(stream.get()) != 0) throw InputError(std::strerror(errno));
    }
    if (is_compressed(bytes)) return decompress(bytes, limit);
    return bytes;
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
}

}  // namespace ewald::formats
