#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "drivers/cp2k/settings.hpp"
#include "runtime/grid/grid.hpp"
#include "runtime/io/grid/dump.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::cp2k {

enum class Operation { create, collocate, integrate };

/// The engine of one CP2K process, with what it reports of its calls.
class Session {
 public:
  using Clock = std::chrono::steady_clock;

  Session();

  Engine& engine() { return *engine_; }
  /// Pageable memory must then be staged; cores alone use it where it is.
  bool has_gpus() const { return engine_->workers().cuda > 0; }

  void note_call(Operation operation, Clock::time_point start);
  /// Adds to CP2K's table GRID STATISTICS, if the process has it.
  void add_counts(Operation operation, const grid::Counts& counts) const;

  bool wants_dump() const { return !settings_.dump.empty() && dumped_ < settings_.dump_calls; }
  /// `call` is the command and options with which ewald-grid repeats it.
  void dump(const std::string& call, std::span<const grid::Record> list, std::vector<grid::Record> values);

  /// Writes the files that were asked for.
  void finish();

 private:
  struct Tally {
    long calls = 0;
    double seconds = 0;
  };
  const Tally& tally(Operation operation) const { return tallies_[static_cast<int>(operation)]; }
  bool has_worked() const { return tally(Operation::collocate).calls + tally(Operation::integrate).calls > 0; }

  Settings settings_;
  std::optional<OutputFile> stats_;
  std::optional<OutputFile> trace_;
  std::unique_ptr<Engine> engine_;
  std::array<Tally, 3> tallies_;
  int dumped_ = 0;
};

}  // namespace ewald::cp2k
