// ewald-process --stream and --follow.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drivers/cli/driver.hpp"
#include "drivers/process/results.hpp"
#include "runtime/workflow/processing.hpp"

namespace ewald::process {

struct LiveOptions {
  void add_to(cli::po::options_description& options);
  /// Throws InputError for options that do not go together.
  bool is_live() const;

  std::vector<std::string> addresses, followed;
  std::string timeout, memory;
  bool saves = false, keeps_running = false;
};

int run_live(cli::Run& run, const LiveOptions& options, const std::filesystem::path& folder,
             const ExchangeFiles& exchange, const workflow::ProcessingSettings& settings,
             const io::FrameList::Options& input);

}  // namespace ewald::process
