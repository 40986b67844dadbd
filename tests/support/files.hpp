// Files and programs for tests.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace ewald::testing {

/// A file of the reference data: below $EWALD_SHARED, or in the folder `shared` beside the checkout.
std::filesystem::path shared_path(const std::filesystem::path& relative);
/// A file of the checkout, such as docs/examples/still.toml.
std::filesystem::path source_path(const std::filesystem::path& relative);
/// A file of the build folder, such as lib/libewald_cp2k.so.
std::filesystem::path build_path(const std::filesystem::path& relative);

#define EWALD_SKIP_WITHOUT(relative)                                     \
  if (!std::filesystem::exists(::ewald::testing::shared_path(relative))) \
  GTEST_SKIP() << "no reference data at " << ::ewald::testing::shared_path(relative)

/// For slow tests, which `scripts/test --full` turns on.
bool is_full_run();
#define EWALD_SKIP_UNLESS_FULL() \
  if (!::ewald::testing::is_full_run()) GTEST_SKIP() << "slow: run scripts/test --full"

/// A new folder, removed with its content.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

std::string read_text(const std::filesystem::path& file);

struct Outcome {
  int status = 0;  // 128 plus the signal, if one ended the program.
  std::string out;
  std::string err;
};

/// Runs a program from PATH, without a shell.
Outcome run_program(const std::vector<std::string>& command);
/// Runs a program of the build's bin folder, as in run_driver({"ewald-grid", "--help"}).
Outcome run_driver(std::vector<std::string> command);
/// Runs the reference data's SYSTEM/compare.py, and fails with its output unless it exits with 0.
::testing::AssertionResult passes_compare(const std::string& system, const std::vector<std::string>& arguments);

}  // namespace ewald::testing
