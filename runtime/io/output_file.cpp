#include "runtime/io/output_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>
#include <exception>
#include <fstream>
#include <random>

#include "runtime/io/abandoned_drafts.hpp"
#include "runtime/io/frame_probe.hpp"
#include "runtime/io/output_claim.hpp"
#include "runtime/io/writeback.hpp"

namespace ewald {

namespace fs = std::filesystem;

namespace {

std::atomic<bool> overwrites = false;

/// Slots that a signal handler may read at any moment. A draft that finds none free is only left behind by a signal.
struct OpenDraft {
  enum State { free, filling, open };
  std::atomic<State> state = free;
  std::array<char, PATH_MAX> path;
};
std::array<OpenDraft, 48> open_drafts;

void remember(const std::string& draft) {
  for (OpenDraft& slot : open_drafts) {
    OpenDraft::State expected = OpenDraft::free;
    if (draft.size() >= slot.path.size() || !slot.state.compare_exchange_strong(expected, OpenDraft::filling)) continue;
    std::memcpy(slot.path.data(), draft.c_str(), draft.size() + 1);
    slot.state = OpenDraft::open;
    return;
  }
}

void forget(const std::string& draft) {
  for (OpenDraft& slot : open_drafts) {
    if (slot.state == OpenDraft::open && draft == slot.path.data()) slot.state = OpenDraft::free;
  }
}

/// Such a name may lead to a regular file, like a job's log, that others write to as well.
bool names_open_stream(const fs::path& path) {
  return path == "/dev/stdout" || path == "/dev/stderr" || path.parent_path() == "/dev/fd" ||
         path.parent_path() == "/proc/self/fd";
}

int descriptor_of(const fs::path& stream) {
  return stream == "/dev/stdout"   ? STDOUT_FILENO
         : stream == "/dev/stderr" ? STDERR_FILENO
                                   : std::stoi(stream.filename());
}

void remove_drafts_and_end(int signal) {
  // StarPU and noexcept functions abort when a small allocation fails.
  const bool lacks_memory = signal == SIGABRT && errno == ENOMEM;
  for (const OpenDraft& slot : open_drafts) {
    if (slot.state == OpenDraft::open) unlink(slot.path.data());
  }
  if (lacks_memory) {
    for (const char* const part : {static_cast<const char*>(program_invocation_short_name), ": out of memory\n"}) {
      if (write(STDERR_FILENO, part, std::strlen(part)) < 0) break;
    }
    _exit(1);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

/// The usual handler would print lines of its own before the one message.
void end_quietly_without_memory() {
  static const std::terminate_handler usual = std::set_terminate([] {
    try {
      if (std::current_exception()) throw;
    } catch (const std::bad_alloc&) {
      errno = ENOMEM;
      std::abort();
    } catch (...) {
      usual();
    }
    usual();
  });
}

}  // namespace

void remove_drafts_on_signals() {
  end_quietly_without_memory();
  std::signal(SIGXFSZ, SIG_IGN);  // The write fails instead, as on a full disk.
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGQUIT, SIGXCPU, SIGABRT}) {
    if (std::signal(signal, remove_drafts_and_end) == SIG_IGN) std::signal(signal, SIG_IGN);  // As under nohup.
  }
}

void allow_overwriting(bool allows) { overwrites = allows; }
bool is_overwriting_allowed() { return overwrites; }

OutputFile::OutputFile(fs::path target, FileKind kind) : target_(std::move(target)), draft_(target_), kind_(kind) {
  const auto refuse = [&](const char* cause) {
    throw InputError(fmt::format("{}: cannot be written: {}", target_.string(), cause));
  };
  if (target_.empty()) throw InputError("the name of an output file is empty");
  std::error_code failure;
  const fs::file_status status = fs::status(target_, failure);
  if (fs::is_directory(status) || !target_.has_filename()) refuse("it is a folder");
  if (fs::exists(status) && access(target_.c_str(), W_OK) != 0) refuse(std::strerror(errno));
  if (fs::exists(status) && (!fs::is_regular_file(status) || names_open_stream(target_))) return;

  const fs::path destination = fs::weakly_canonical(fs::absolute(target_), failure);
  if (failure) refuse(failure.message().c_str());
  check(kind_);
  std::random_device random;  // Jobs in containers, or on several hosts, may have one process id.
  draft_ = destination.parent_path() / fmt::format(".ewald-{:08x}{:08x}.part", random(), random());
  remember(draft_);  // Before it exists, since a signal may come at any moment.
  descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) forget(draft_);
  if (descriptor_ < 0) refuse(errno == ENOENT ? "its folder does not exist" : std::strerror(errno));
  mark_as_in_use(descriptor_);
  if (fs::exists(status)) fs::permissions(draft_, status.permissions(), failure);
  destination_ = destination;
}

OutputFile::~OutputFile() {
  std::error_code ignored;
  if (!destination_.empty()) fs::remove(draft_, ignored);
  forget(draft_);
  if (descriptor_ >= 0) close(descriptor_);
}

void OutputFile::check(FileKind kind) const {
  const std::string name = target_.string();
  FileKind older = kind_of(target_);
  if (older == FileKind::frames && is_hdf5_without_frames != nullptr && is_hdf5_without_frames(target_))
    older = FileKind::unknown;
  if (older == FileKind::frames) {
    throw InputError(name +
                     ": this file may hold detector frames, which are never replaced; give the output another name");
  }
  if (names_other_format(target_, kind)) {
    throw InputError(fmt::format("{}: this output is {}, but its extension says another format; is its name missing?",
                                 name, description_of(kind)));
  }
  if (overwrites || kind == FileKind::state || older == FileKind::empty) return;
  if (older == FileKind::unknown)
    throw NeedsOverwriting(name + ": Ewald did not write this file; give the output another name");
  if (kind != FileKind::unknown && kind != older) {
    throw NeedsOverwriting(fmt::format("{}: this file holds {}, and the output is {}; give it another name", name,
                                       description_of(older), description_of(kind)));
  }
}

void OutputFile::check() const {
  if (!destination_.empty()) check(kind_ == FileKind::unknown ? kind_of(draft_) : kind_);
}

void OutputFile::write(const std::function<void(std::ostream&)>& content) const {
  errno = 0;
  const bool appends = names_open_stream(draft_);
  std::ofstream stream(draft_, appends ? std::ios::binary | std::ios::app : std::ios::binary);
  if (stream) leave_writeback_to_system(*this);
  if (stream) content(stream);
  stream.close();
  if (stream && appends) lseek(descriptor_of(draft_), 0, SEEK_END);  // Or its next write would overwrite ours.
  if (!stream) throw std::runtime_error(fmt::format("{}: writing failed: {}", target_.string(), std::strerror(errno)));
}

void OutputFile::commit() {
  if (destination_.empty()) return;
  check();
  std::error_code failure;
  fs::rename(draft_, destination_, failure);
  if (failure) throw std::runtime_error(fmt::format("{}: writing failed: {}", target_.string(), failure.message()));
  destination_.clear();
}

OutputClaim::OutputClaim(const fs::path& destination)
    : lock_(destination.parent_path() /
            fmt::format(".ewald-{:016x}.part", std::hash<std::string>()(destination.filename()))) {
  for (bool is_held = false; !is_held;) {
    if (descriptor_ >= 0) close(descriptor_);
    descriptor_ = open(lock_.c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor_ < 0) return;
    if (!mark_as_in_use(descriptor_)) {
      close(descriptor_);
      const char* const tasks = std::getenv("SLURM_STEP_NUM_TASKS");
      throw InputError(fmt::format("{}: another job is writing this file; {}", destination.string(),
                                   tasks != nullptr && std::atoi(tasks) > 1
                                       ? "srun has started the whole job in each task, so give it --mpi=pmix or -n 1"
                                       : "was this one started twice, or by a launcher without MPI?"));
    }
    struct stat status {};  // The last holder may have removed it meanwhile.
    is_held = fstat(descriptor_, &status) != 0 || status.st_nlink > 0;
  }
  remember(lock_);
}

OutputClaim::~OutputClaim() {
  if (descriptor_ < 0) return;
  forget(lock_);
  unlink(lock_.c_str());
  close(descriptor_);
}

fs::path file_of_rank(fs::path target, int rank) {
  std::error_code missing;
  if (names_open_stream(target) || fs::is_other(target, missing)) return target;
  return target.replace_extension(fmt::format(".rank{}{}", rank, target.extension().string()));
}

}  // namespace ewald
