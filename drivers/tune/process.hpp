// Runs drivers and tools as child processes.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ewald::tune {

using Words = std::vector<std::string>;

inline Words operator+(Words a, const Words& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// As a shell would need them typed.
std::string command_line(const Words& words);

struct Launch {
  Words command;
  std::map<std::string, std::string> variables{};
  double timeout = 0;  // Seconds; 0 for none.
};

/// Runs without a shell, and ends the child if this process ends. Unless it succeeds, throws its last words: as an
/// InputError if its status is 2.
void execute(const Launch& launch);

/// The folder of ewald-tune.
std::filesystem::path own_folder();

/// A user's command with its program found: beside ewald-tune, or else in PATH. Throws InputError.
Words located(Words command);

/// Takes the option and its value out of the command.
std::optional<std::string> take_option(Words& command, const std::string& option);

/// A new temporary folder, removed with its content.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace ewald::tune
