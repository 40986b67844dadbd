// What a sweep has measured so far, in a folder from which it resumes.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "drivers/tune/sweep/outcome.hpp"

namespace ewald::tune {

class SweepState {
 public:
  /// `identity` is all that a measurement depends on but its setting and the command's files. `own_files` are the
  /// sweep's outputs, which may lie among those.
  SweepState(std::filesystem::path folder, Words command, std::string identity, Words own_files);
  ~SweepState();
  SweepState(const SweepState&) = delete;
  SweepState& operator=(const SweepState&) = delete;

  /// Whether the folder is from this very sweep, with the same program and inputs.
  bool can_resume();
  void clear();

  /// It has no measurements if none are stored.
  Outcome find(const Setting& setting) const;
  /// Stores an outcome that has gained a measurement, whose trace is `report`. Of all its rounds' median runs, it keeps
  /// the events of one that is near their median.
  void store(Outcome& outcome, cli::Report report);
  void forget(const Setting& setting);

  int finished_rounds() const;
  void set_finished_rounds(int count);

  /// Notes what a process wrote and read.
  void add_files(const Words& outputs, const Words& inputs);
  /// A file that has changed since a process first read it.
  std::optional<std::string> changed_input() const;

  /// Copies of the outputs that every setting of a job must match.
  bool has_reference(const NamedValues& job) const;
  void keep_as_reference(const NamedValues& job, const Words& outputs);
  io::Difference compare_with_reference(const NamedValues& job, const Words& outputs) const;
  void drop_references();

  /// Where the next process may write, until the next call.
  std::filesystem::path empty_process_folder() const;

 private:
  std::filesystem::path file_of(const Setting& setting, const char* extension) const;
  std::filesystem::path reference_of(const NamedValues& job) const;
  std::set<std::filesystem::path> written_files() const;
  std::string stamp() const;

  std::filesystem::path folder_;
  Words command_;
  std::string identity_;
  Words own_files_;
  std::set<std::string> outputs_;
  std::map<std::string, std::string> input_stamps_;
  int lock_ = -1;
};

}  // namespace ewald::tune
