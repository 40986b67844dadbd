// EWALD_TRACE and EWALD_GRAIN, which do for any program what --trace and --grain do for Ewald's own.
#pragma once

#include <filesystem>
#include <mutex>

#include "runtime/engine/engine.hpp"

namespace ewald::detail {

/// The options, with what the variables add. Throws InputError.
EngineOptions with_variables(EngineOptions options);

/// Keeps all of an engine's events for the file that EWALD_TRACE names. Without that variable it does nothing.
class ProgramTrace {
 public:
  /// Throws InputError if the file cannot be written, or must not be replaced.
  ProgramTrace();

  bool is_wanted() const { return !file_.empty(); }
  /// Thread-safe.
  void add(const Statistics& statistics);
  /// Writes one run, from the opening of the first item to the end of the last. It is for the engine's destructor, so
  /// it prints a failure instead of throwing it.
  void write(const Engine& engine) noexcept;

 private:
  std::filesystem::path file_;
  std::mutex mutex_;
  Statistics events_;
};

}  // namespace ewald::detail
