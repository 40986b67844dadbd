#include "drivers/integrate/rank_stream.hpp"

#include "drivers/integrate/frame_record.hpp"

namespace ewald::integrate {

void stream_over_ranks(cli::Run& run, const bragg::Integrator& integrator, std::size_t frames,
                       const bragg::Integrator::Reader& read, const Sink& sink) {
  Ranks& ranks = run.ranks();
  std::size_t next = 0;
  const auto receive_until = [&](std::size_t end) {
    for (; next < end; ++next) sink(next, unpack(run.engine(), ranks.receive(ranks.owner_of(next))));
  };
  integrator.stream(
      ranks.share_of(frames), [&](std::size_t place) { return read(ranks.thing_at(place)); },
      [&](std::size_t place, const bragg::FrameResult& result) {
        ranks.check_others();
        if (ranks.rank() > 0) {
          ranks.send(0, pack(result));
        } else {
          receive_until(ranks.thing_at(place));
          sink(next++, result);
        }
        return true;
      });
  if (ranks.rank() == 0) receive_until(frames);
}

}  // namespace ewald::integrate
