// Plays a detector: sends the frames of an NXmx file as one series of Stream V2.
#pragma once

#include <cstddef>
#include <filesystem>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "runtime/engine/engine.hpp"
#include "runtime/io/stream/zeromq.hpp"

namespace ewald::io::stream {

struct PlayerSettings {
  std::vector<std::string> addresses{};  // It listens on these. They take the frames in turn.
  std::optional<double> rate{};          // Frames a second. By default as many as the receiver takes.
  std::optional<std::size_t> frames{};   // By default the file's. Stills start again after the last.
  double patience = 60;                  // Seconds, for a receiver that takes nothing.
};

class Player {
 public:
  /// Starts to listen. Throws InputError.
  explicit Player(PlayerSettings settings);

  /// With the ports that the system chose for a `*`.
  std::vector<std::string> addresses() const;

  struct Played {
    std::size_t frames = 0, bytes = 0;
    double seconds = 0;
  };
  /// Waits for a receiver on each address, and then for the last frame to be queued. Throws InputError for frames that
  /// the protocol cannot describe, and std::runtime_error if no receiver takes them.
  Played play(Engine& engine, const std::filesystem::path& file);

 private:
  PlayerSettings settings_;
  std::list<PushSocket> sockets_;
};

}  // namespace ewald::io::stream
