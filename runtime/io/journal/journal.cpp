#include "runtime/io/journal/journal.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "runtime/io/digests.hpp"
#include "runtime/io/journal/frame_record.hpp"

namespace ewald::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view magic = "ewald-integrate journal ";

/// Precedes each record, and shows whether a crash has left that unfinished.
struct RecordHeader {
  std::uint64_t size : 56;
  std::uint64_t record_version : 8;
  std::uint64_t hash;
};

bool put(int file, const void* bytes, std::size_t size) { return std::cmp_equal(::write(file, bytes, size), size); }
bool get(int file, void* bytes, std::size_t size) { return std::cmp_equal(read(file, bytes, size), size); }

/// Negative also if a running job has the file.
int open_locked(const fs::path& path, int flags) {
  const int file = open(path.c_str(), flags | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (file < 0 || flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return file;
  close(file);
  return -1;
}

/// From version 1 on, a record is hashed in interleaved parts, since one chain of products is slower than the disk's
/// cache.
std::uint64_t hash_of_record(std::span<const std::byte> bytes, unsigned version) {
  if (version == 0) return hash_of(bytes);
  constexpr std::size_t lanes = 4, round = lanes * sizeof(std::uint64_t);
  std::array<std::uint64_t, lanes + 1> hashes{};
  const std::size_t end = bytes.size() / round * round;
  for (std::size_t first = 0; first < end; first += round) {
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      std::uint64_t word = 0;
      std::memcpy(&word, &bytes[first + lane * sizeof word], sizeof word);
      hashes[lane] = hash_with(hashes[lane], word);
    }
  }
  hashes[lanes] = hash_with(hash_of(bytes.subspan(end)), end);
  return hash_of(std::as_bytes(std::span(hashes)));
}

std::size_t group_size(const Engine& engine) { return engine.workers().cuda > 0 ? 16 : 8; }

}  // namespace

Journal::Journal(Engine& engine, fs::path name, std::uint64_t fingerprint, bool resumes, Note note)
    : engine_(engine),
      name_(std::move(name)),
      header_(fmt::format("{}version 1 {:016x}\n", magic, fingerprint)),
      note_(std::move(note)),
      is_kept_(!name_.empty()),
      writer_(engine, engine.workers().cpu / 4 + 5 * engine.workers().cuda,
              [this](const Group& results) { write(results); }) {
  if (!is_kept_) return;
  const std::vector<Found> found = find_interrupted();
  if (!resumes) {
    if (!found.empty()) say(found[0].path.string() + " is of an interrupted run; this one starts at the first frame");
    return;
  }
  if (!found.empty() && !found[0].is_same_run)
    throw OfAnotherRun(found[0].path.string() +
                       ": that run had other options, input files or another version of Ewald");
  if (!found.empty()) {
    path_ = found[0].path;
    file_ = open_locked(path_, 0);
  }
  has_resumed_ = is_replaying_ = file_ >= 0 && lseek(file_, std::ssize(header_), SEEK_SET) >= 0;
  if (!has_resumed_) say("There is no interrupted run to resume, so this one starts at the first frame");
}

Journal::~Journal() { close(); }

/// Those of the same run come first, and among them the longest.
std::vector<Journal::Found> Journal::find_interrupted() const {
  std::vector<Found> found;
  const std::string stem = name_.filename();
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::absolute(name_).parent_path(), ignored)) {
    const std::string name = entry.path().filename();
    const bool is_numbered =
        name.starts_with(stem + '.') && name.find_first_not_of("0123456789", stem.size() + 1) == std::string::npos;
    const int file = name == stem || is_numbered ? open_locked(entry.path(), O_NONBLOCK) : -1;
    if (file < 0) continue;
    std::string header(header_.size(), '\0');
    if (get(file, header.data(), header.size()) && header.starts_with(magic))
      found.push_back({name_.parent_path() / name, entry.file_size(ignored), header == header_});
    ::close(file);
  }
  std::ranges::sort(found, std::greater{}, [](const Found& one) { return std::pair(one.is_same_run, one.size); });
  return found;
}

bool Journal::create() {
  for (int number = 0; file_ < 0; ++number) {
    path_ = number == 0 ? name_.string() : fmt::format("{}.{}", name_.string(), number);
    file_ = open_locked(path_, O_CREAT | O_EXCL);
    if (file_ < 0 && errno != EEXIST) return false;
  }
  return put(file_, header_.data(), header_.size());
}

void Journal::close() {
  writer_.wait();
  if (file_ >= 0) ::close(std::exchange(file_, -1));
  is_kept_ = false;
  waiting_.clear();
}

void Journal::say(const std::string& line) const {
  if (note_) note_(line);
}

/// The journal goes, since the outputs may need its room.
void Journal::give_up() {
  say(path_.string() + ": it cannot be written, so this run cannot be resumed");
  if (file_ >= 0) unlink(path_.c_str());
  close();
}

void Journal::abandon() {
  if (file_ >= 0 && !has_resumed_) unlink(path_.c_str());
  close();
}

fs::path Journal::finish() {
  close();
  fs::path longest;
  for (const Found& one : name_.empty() ? std::vector<Found>{} : find_interrupted()) {
    if (!one.is_same_run) break;
    if (longest.empty()) {
      longest = one.path;
    } else {
      unlink(one.path.c_str());
    }
  }
  return longest;
}

std::size_t Journal::replay(std::optional<std::size_t> count, const bragg::FrameSink& sink) {
  std::size_t done = 0;
  std::vector<std::byte> bytes;
  const auto replay_next = [&](off_t start) {
    RecordHeader header{};
    struct stat status {};
    if (!get(file_, &header, sizeof header) || fstat(file_, &status) != 0 || header.record_version > record_version ||
        std::cmp_greater_equal(std::uint64_t{header.size}, status.st_size - start)) {
      return false;
    }
    bytes.resize(header.size);
    if (!get(file_, bytes.data(), bytes.size()) || hash_of_record(bytes, header.record_version) != header.hash)
      return false;
    try {
      sink(done, unpack(engine_, bytes, header.record_version));
    } catch (const bragg::ForeignResult&) {
      return false;
    }
    return true;
  };
  while (is_replaying_ && done != count) {
    const off_t start = lseek(file_, 0, SEEK_CUR);
    is_replaying_ = replay_next(start);
    if (is_replaying_) {
      ++done;
    } else if (ftruncate(file_, start) != 0 || lseek(file_, start, SEEK_SET) < 0) {
      give_up();
    }
  }
  if (done > 0) say(fmt::format("Resumed after {}{} frames", done, count ? fmt::format(" of {}", *count) : ""));
  return done;
}

void Journal::write(const Group& results) {
  for (const bragg::FrameResult& result : results) {
    if (has_failed_) return;
    const std::vector<std::byte> bytes = pack(result);
    const RecordHeader header{bytes.size(), record_version, hash_of_record(bytes, record_version)};
    has_failed_ = !put(file_, &header, sizeof header) || !put(file_, bytes.data(), bytes.size());
  }
}

void Journal::add(const bragg::FrameResult& result) {
  if (!is_kept_) return;
  waiting_.push_back(result);
  const auto now = std::chrono::steady_clock::now();
  if (waiting_.size() < group_size(engine_) && now - last_write_ < std::chrono::milliseconds(500)) return;
  last_write_ = now;
  if (has_failed_ || (file_ < 0 && !create())) return give_up();
  writer_.add(std::exchange(waiting_, {}));
}

}  // namespace ewald::io
