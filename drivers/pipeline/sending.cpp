#include "drivers/pipeline/sending.hpp"

#include <fmt/format.h>

#include <cmath>

namespace ewald::pipeline {

void SendingOptions::add_to(cli::po::options_description& options) {
  namespace po = cli::po;
  auto add = options.add_options();
  add("send", po::value(&addresses)->value_name("ADDRESS"), "play a detector's Stream V2 there; may be repeated");
  add("rate", po::value<double>()->value_name("HZ")->notifier([this](double hz) { rate = hz; }),
      "frames a second to send (default: as many as are taken)");
  add("send-frames", po::value<int>()->value_name("N")->notifier([this](int n) { frames = n; }),
      "how many to send; stills start again after the last");
}

std::optional<io::stream::Player> SendingOptions::listen(const cli::Run& run) const {
  if (addresses.empty()) {
    if (rate || frames) throw InputError("--rate and --send-frames are for --send");
    return std::nullopt;
  }
  constexpr double min_rate = 1e-3;
  if (rate && !(*rate >= min_rate && std::isfinite(*rate))) throw InputError("--rate must be at least 0.001");
  if (frames && *frames < 1) throw InputError("--send-frames must be at least 1");
  if (run.ranks().count() > 1) throw InputError("--send does not run under MPI");
  io::stream::Player player({addresses, rate, frames});
  run.say(fmt::format("Listening on {}", fmt::join(player.addresses(), ", ")));
  return player;
}

void send(cli::Run& run, io::stream::Player& player, const std::filesystem::path& frames) {
  const auto [count, bytes, seconds] = player.play(run.engine(), frames);
  const double rate = static_cast<double>(count) / seconds;
  run.add_figure("frames_sent_per_second", rate);
  run.say(fmt::format("Sent {} frames at {:.1f} a second, {:.0f} MB/s", count, rate,
                      1e-6 * static_cast<double>(bytes) / seconds));
}

}  // namespace ewald::pipeline
