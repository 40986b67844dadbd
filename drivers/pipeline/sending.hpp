// ewald-pipeline --send.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "drivers/cli/driver.hpp"
#include "runtime/io/stream/player.hpp"

namespace ewald::pipeline {

struct SendingOptions {
  void add_to(cli::po::options_description& options);
  /// Nothing without an address. Throws InputError.
  std::optional<io::stream::Player> listen(const cli::Run& run) const;

  std::vector<std::string> addresses;
  std::optional<double> rate;
  std::optional<int> frames;
};

void send(cli::Run& run, io::stream::Player& player, const std::filesystem::path& frames);

}  // namespace ewald::pipeline
