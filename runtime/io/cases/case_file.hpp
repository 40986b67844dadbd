#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/diffraction/diffraction.hpp"
#include "runtime/io/cases/recording.hpp"
#include "runtime/io/cases/side_files.hpp"

namespace ewald::simulate {

struct Case {
  std::filesystem::path file;
  std::string title;
  diffraction::Shot shot;  // Of the first frame.
  diffraction::Request request;
  std::shared_ptr<const LoadedReflections> table;
  std::vector<std::filesystem::path> inputs;  // The case file and every file that it names.
  std::map<diffraction::RowError::List, std::shared_ptr<const RowOrigin>> origins;
  Recording recording{};

  std::size_t frames() const { return recording.sweep.frames; }
  /// Frames count from 0.
  diffraction::Shot shot_on(std::size_t frame) const;

  /// Runs a call of the library, and puts the file, and the line if there is one, into any InputError that it throws.
  void naming_files(const std::function<void()>& call) const;
};

/// Reads and validates a case. Throws InputError, naming the file and the key or line. It waits for the engine if the
/// case has a model to calculate or a frame to decode.
Case read_case(const std::filesystem::path& file, SideFiles& side_files);
/// The same from TOML that a program made. Its paths start at the folder of `name`, and may name a TableInMemory.
Case read_case(const std::filesystem::path& name, std::string_view text, SideFiles& side_files);

/// For use in a task, which must not wait. Returns nothing for a case on which read_case would wait.
std::optional<Case> read_case_without_waiting(const std::filesystem::path& file, SideFiles& side_files);

/// Roughly what one core takes for the cases, from a sample and without an engine. It stops counting past `enough`, and
/// is infinite if a case is faulty or names files that are long or cannot be read twice.
double core_seconds_of_cases(std::span<const std::string> files, double enough, bool of_all_frames = false);

}  // namespace ewald::simulate
