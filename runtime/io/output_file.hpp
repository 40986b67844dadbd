#pragma once

#include <filesystem>
#include <functional>
#include <ostream>

#include "codelets/core/error.hpp"
#include "runtime/io/file_kind.hpp"

namespace ewald {

/// An output would replace a file that it may replace only after allow_overwriting.
class NeedsOverwriting : public InputError {
 public:
  using InputError::InputError;
};

/// An output replaces only an empty file, or one of its own kind that Ewald wrote. After this, those of the whole
/// process replace any file but detector frames.
void allow_overwriting(bool allows);
bool is_overwriting_allowed();

/// A file that is written beside its target and renamed when whole, so that a failure leaves an older one intact.
/// A target that is no regular file, such as /dev/stdout, is written directly.
class OutputFile {
 public:
  /// Throws InputError at once if the target cannot be written, may not be replaced, or has the extension of another
  /// format. Without a `kind`, the checks that depend on it wait until commit().
  explicit OutputFile(std::filesystem::path target, FileKind kind = FileKind::unknown);
  /// Removes the draft, unless it was committed.
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  const std::filesystem::path& target() const { return target_; }
  /// The target behind its links. Empty once committed, or if it is written directly.
  const std::filesystem::path& destination() const { return destination_; }
  /// Where a library that opens files by name must write.
  const std::filesystem::path& draft() const { return draft_; }

  /// Writes the draft through a binary stream, and throws if any of it failed.
  void write(const std::function<void(std::ostream&)>& content) const;
  /// Throws what commit() would, now that the draft shows its kind. For outputs that must appear together.
  void check() const;
  void commit();

 private:
  void check(FileKind kind) const;

  std::filesystem::path target_;
  std::filesystem::path draft_;
  std::filesystem::path destination_;
  FileKind kind_;
  int descriptor_ = -1;  // Holds the draft's lock.
};

/// stats.rank1.json for stats.json and rank 1. A target that is no regular file keeps its name: the ranks share it.
std::filesystem::path file_of_rank(std::filesystem::path target, int rank);

/// For a program's main: an interrupted or aborted run then leaves no drafts behind.
void remove_drafts_on_signals();

}  // namespace ewald
