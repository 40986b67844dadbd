#pragma once

#include "drivers/cli/message.hpp"
#include "drivers/cli/run.hpp"
#include "runtime/bragg/integrator.hpp"

namespace ewald::integrate {

using Sink = std::function<void(std::size_t index, const bragg::FrameResult& result)>;

/// Each rank reads and processes its share of the frames. The first rank's sink gets every result, in order.
void stream_over_ranks(cli::Run& run, const bragg::Integrator& integrator, std::size_t frames,
                       const bragg::Integrator::Reader& read, const Sink& sink);

/// Gives every rank the first one's value.
template <class T>
T share_from_first_rank(cli::Run& run, T value) {
  run.engine();
  Ranks& ranks = run.ranks();
  if (ranks.rank() > 0) {
    const std::vector<std::byte> bytes = ranks.receive(0);
    cli::MessageReader message(bytes);
    message(value);
    return value;
  }
  for (int other = 1; other < ranks.count(); ++other) {
    cli::MessageWriter message;
    message(value);
    ranks.send(other, std::move(message.bytes));
  }
  return value;
}

}  // namespace ewald::integrate
