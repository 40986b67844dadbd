// Runs ewald-tune, and makes recordings by hand.
#pragma once

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <map>
#include <sstream>

#include "drivers/cli/report.hpp"
#include "drivers/tune/process.hpp"
#include "tests/support/files.hpp"

namespace ewald::tune {

using ::testing::HasSubstr;
using ::testing::Not;
using Row = std::map<std::string, std::string>;

inline BufferUse uses(std::uint64_t id, Access access, std::uint64_t bytes = 8) {
  return {id, fmt::format("buffer {}", id), bytes, access, access == Access::read};
}

/// A task that ran on a core and could run nowhere else, or likewise on a GPU.
inline TraceEvent task(const std::string& lane, double seconds, std::vector<BufferUse> buffers = {}) {
  const bool on_gpu = lane.starts_with("cuda");
  return {lane, "step", 0, seconds, 1, 0, {1, 0, seconds, seconds, !on_gpu, on_gpu, 0, std::move(buffers), !on_gpu}};
}

class Lab : public ::testing::Test {
 protected:
  std::string at(const std::string& name) const { return folder_ / name; }

  /// On cores, which start sooner than a GPU, and with a folder of models of its own.
  Words tune_command(const Words& words, const Words& variables = {}) const {
    return Words{"env",
                 "-u",
                 "STARPU_SCHED",
                 "-u",
                 "STARPU_NCPU",
                 "CUDA_VISIBLE_DEVICES=",
                 "EWALD_CACHE=" + at("cache")} +
           variables + Words{testing::build_path("bin/ewald-tune")} + words;
  }
  testing::Outcome tune(const Words& words, const Words& variables = {}) const {
    return testing::run_program(tune_command(words, variables));
  }
  std::string succeed(const Words& words, const Words& variables = {}) const {
    const testing::Outcome outcome = tune(words, variables);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out + outcome.err;
  }
  void expect_refusal(const Words& words, const std::string& mention) const {
    const testing::Outcome outcome = tune(words);
    EXPECT_EQ(outcome.status, 2) << command_line(words) << '\n' << outcome.err;
    EXPECT_THAT(outcome.err, HasSubstr(mention));
  }

  /// A shot of 32 leaves with a likelihood, which takes about a millisecond.
  std::string write_shot(const std::string& name = "shot.toml", int scale = 1) const {
    std::string observed = "observed\n";
    for (int i = 0; i < 32 * 32; ++i) observed += std::to_string(i % 7) + "\n";
    folder_.write("observed.txt", observed);
    return folder_.write(name, fmt::format(R"(
beam = {{wavelength_A = 1.2}}
crystal = {{unit_cell = [24, 27, 30, 90, 90, 90], orientation_deg = [23, -41, 67], ncells = [8, 9, 7], scale = {}}}
mosaic = {{spread_deg = 0.2, blocks = 400}}
structure_factors = {{default_value = 100}}
likelihood = {{file = "observed.txt", readout_sigma_photons = 1.5}}
detector = {{pixel_size_mm = 0.3, panel_size_px = [32, 32], oversample = 1, panel = [{{origin_mm = [2, 14, -60]}}]}}
)",
                                           scale));
  }

  std::string write_recording(const cli::Report& report) const {
    std::ostringstream text;
    io::write_trace(text, report);
    return folder_.write("recording.json", text.str());
  }

  /// A comma within quotes is taken for a separator too.
  std::vector<Row> rows_of(const std::string& name) const {
    std::istringstream lines(testing::read_text(at(name)));
    std::string header;
    std::getline(lines, header);
    std::vector<Row> rows;
    for (std::string line; std::getline(lines, line);) {
      std::istringstream names(header), cells(line);
      Row& row = rows.emplace_back();
      for (std::string column; std::getline(names, column, ',');) std::getline(cells, row[column], ',');
    }
    return rows;
  }

  testing::TemporaryFolder folder_;
};

inline double number(const Row& row, const std::string& column) { return std::stod(row.at(column)); }

}  // namespace ewald::tune
