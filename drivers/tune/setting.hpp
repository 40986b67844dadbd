// One way to run a command.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "drivers/tune/process.hpp"

namespace ewald::tune {

inline bool names_library(const std::string& sched) {
  return sched.find('/') != std::string::npos || sched.ends_with(".so");
}

using NamedValues = std::map<std::string, std::string>;

/// As in "width=4 steps=8".
std::string text_of(const NamedValues& values);

/// What is left out is the program's to choose.
struct Setting {
  std::string sched;
  std::optional<int> cpus, gpus;
  int grain = 0;
  std::optional<int> ranks{};
  NamedValues variables{};
  NamedValues arguments{};  // Each value replaces {NAME} in the command.
  NamedValues job{};        // Likewise, but settings of different jobs are never compared.

  /// The first four, for one of Ewald's drivers.
  Words options() const;
  /// The same for any program that links the engine.
  NamedValues engine_variables() const;
  /// The command with the arguments and the job filled in.
  Words filled_in(Words command) const;

  /// The variables and arguments.
  std::string extras() const;
  /// Such as "eager, 2 CPUs, grain 4".
  std::string label() const;
};

}  // namespace ewald::tune
