#include "runtime/io/compressed_file.hpp"

#include <bzlib.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>

#include "codelets/core/error.hpp"

namespace ewald::io {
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

constexpr std::size_t mebibyte = 1 << 20, piece = mebibyte, small_piece = 4096;
/// Real data never pack by this ratio beyond this size, and a small file must not be able to fill the memory.
constexpr std::size_t max_ratio = 400, max_unjudged_bytes = 48 * mebibyte;

std::string size_text(std::size_t bytes) {
  return bytes < mebibyte ? std::to_string(bytes >> 10) + " KiB" : std::to_string(bytes / mebibyte) + " MiB";
}

/// Unwraps streams in a row.
class Unpacker {
 public:
  /// `packed` is the size of all the streams, or 0 if that is unknown.
  Unpacker(std::size_t packed, std::size_t limit) : packed_(packed), limit_(limit) {}

  /// Appends up to a piece to `out`, from the front of `bytes`. False once no stream follows.
  bool step(std::string_view& bytes, std::string& out) {
    if (!gzip_ && !bzip2_) {
      if (!is_compressed(bytes)) return false;
      if (is_gzip(bytes)) gzip_ = std::make_unique<Gzip>();
      if (is_bzip2(bytes)) bzip2_ = std::make_unique<Bzip2>();
    }
    if (gzip_) {
      step(gzip_, bytes, out);
    } else {
      step(bzip2_, bytes, out);
    }
    check_size();
    return true;
  }

 private:
  void check_size() const {
    const auto too_much = [&] { return " to more than " + size_text(limit_); };
    if (unpacked_ > limit_) throw InputError("it unpacks" + too_much());
    if (unpacked_ > std::max(max_unjudged_bytes, max_ratio * consumed_))
      throw InputError("it unpacks to over 400 times its size; if that is right, unpack it first");
    // Neither format tells its size, and to unpack as far as the limit may take minutes.
    const bool has_rate = consumed_ > mebibyte || unpacked_ > max_unjudged_bytes / 2;
    if (has_rate && 1.0 * unpacked_ * packed_ > 1.0 * limit_ * consumed_)
      throw InputError("judging by its start, it unpacks" + too_much() + "; if it does not, unpack it first");
  }

  template <class Codec>
  void step(std::unique_ptr<Codec>& codec, std::string_view& bytes, std::string& out) {
    auto& stream = codec->stream;
    const std::size_t offered = std::min(bytes.size(), piece), filled = out.size();
    const std::size_t room = std::clamp(8 * offered + unpacked_, small_piece, piece);
    out.resize(filled + room);
    stream.next_in = reinterpret_cast<decltype(stream.next_in)>(const_cast<char*>(bytes.data()));
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<decltype(stream.next_out)>(out.data() + filled);
    stream.avail_out = room;
    const Progress progress = codec->step();
    bytes.remove_prefix(offered - stream.avail_in);
    out.resize(filled + room - stream.avail_out);
    consumed_ += offered - stream.avail_in;
    unpacked_ += out.size() - filled;
    const bool stuck = progress == Progress::going && stream.avail_in == offered && out.size() == filled;
    if (progress == Progress::damaged || stuck) {
      throw InputError(std::string("the ") + Codec::name + " stream is damaged or cut short");
    }
    if (progress == Progress::ended) codec.reset();
  }

  std::size_t packed_, limit_, consumed_ = 0, unpacked_ = 0;
  std::unique_ptr<Gzip> gzip_;
  std::unique_ptr<Bzip2> bzip2_;
};

/// 0 for a pipe.
std::size_t size_of(const std::filesystem::path& file) {
  std::error_code failure;
  const std::size_t size = std::filesystem::file_size(file, failure);
  return failure ? 0 : size;
}

std::size_t unpacked_size(const std::filesystem::path& file, std::size_t limit) {
  PieceReader reader(file, limit);
  std::size_t size = 0;
  for (std::string bytes; reader.append_to(bytes); bytes.clear()) size += bytes.size();
  return size;
}

}  // namespace

bool is_compressed(std::string_view bytes) { return is_gzip(bytes) || is_bzip2(bytes); }

struct PieceReader::State {
  /// Keeps enough in `unread` to tell whether another stream follows.
  void refill() {
    if (unread.size() > 3 || std::feof(stream.get()) != 0) return;
    const std::size_t kept = unread.size();
    window = std::string(unread);
    const std::size_t wanted = size > read ? std::min(size - read + 1, piece) : piece;
    window.resize(kept + wanted);
    window.resize(kept + std::fread(window.data() + kept, 1, wanted, stream.get()));
    if (std::ferror(stream.get()) != 0) throw InputError(std::strerror(errno));
    unread = window;
    read += window.size() - kept;
    if (std::max(size, read) > limit) throw InputError("it is larger than " + size_text(limit));
  }

  std::size_t size, limit;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream;
  std::size_t read = 0;
  std::string window;
  std::string_view unread;
  std::optional<Unpacker> unpacker;
};

PieceReader::PieceReader(std::filesystem::path file, std::size_t limit)
    : file_(std::move(file)), state_(new State{size_of(file_), limit, {std::fopen(file_.c_str(), "rb"), std::fclose}}) {
  if (!state_->stream) throw InputError(file_.string() + ": " + std::strerror(errno));
}

PieceReader::~PieceReader() = default;

bool PieceReader::unpacks() const { return state_->unpacker.has_value(); }

bool PieceReader::append_to(std::string& bytes) {
  State& own = *state_;
  try {
    const bool is_first = own.read == 0;
    own.refill();
    if (is_first && is_compressed(own.unread)) own.unpacker.emplace(own.size, own.limit);
    if (own.unpacker) return own.unpacker->step(own.unread, bytes);
    bytes += own.unread;
    return !std::exchange(own.unread, {}).empty();
  } catch (const InputError& error) {
    throw InputError(file_.string() + ": " + error.what());
  }
}

std::string read_decompressed(const std::filesystem::path& file, std::size_t limit,
                              const std::function<void(std::string_view)>& check_start) {
  PieceReader reader(file, limit);
  std::string bytes;
  const auto read_up_to = [&](std::size_t size) {
    while (bytes.size() < size) {
      if (!reader.append_to(bytes)) return false;
    }
    return true;
  };
  if (!read_up_to(piece)) return bytes;
  if (check_start) check_start(bytes);
  if (!reader.unpacks()) {
    bytes.reserve(size_of(file));
  } else if (read_up_to(max_unjudged_bytes) && size_of(file) > 0) {
    bytes.reserve(unpacked_size(file, limit) + piece);  // So a file that is refused has not filled the memory first.
  }
  read_up_to(SIZE_MAX);
  return bytes;
}

}  // namespace ewald::io
