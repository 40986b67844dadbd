#include "runtime/pipeline/stream.hpp"

#include <algorithm>

#include "runtime/engine/ordered_stream.hpp"
#include "runtime/pipeline/readout.hpp"

namespace ewald::pipeline {
namespace {

constexpr std::size_t frames_for_a_gpu = 8;
constexpr std::size_t max_waiting_with_pixels = 32;  // For each GPU.

/// A frame's lists are slices of much longer arrays. Copying them frees those while the frame waits for delivery.
template <class T>
void shrink_to_fit(Engine& engine, Array<T>& list) {
  const Array<T> own = engine.array<T>(list.size());
  std::ranges::copy(list, own.begin());
  list = own;
}

/// One item.
Future<std::vector<ProcessedFrame>> submit_group(Engine& engine, const Beamline& beamline,
                                                 const bragg::Integrator& integrator,
                                                 const bragg::Integrator::Reader& describe,
                                                 const std::vector<std::size_t>& numbers, bool keeps_pixels) {
  Item item(engine);
  std::vector<bragg::Frame> frames;
  std::vector<EncodedFrame> chunks;
  for (const std::size_t number : numbers) {
    frames.emplace_back(describe(number)).pixels = beamline.add_frame(item, number);
    if (keeps_pixels) chunks.emplace_back(item, frames.back().pixels);
  }
  auto integrated = item.finish(integrator.add_frames(item, std::move(frames)));
  return std::move(integrated).then([chunks, numbers, &engine](std::vector<bragg::FrameResult> results) {
    std::vector<ProcessedFrame> processed;
    for (bragg::FrameResult& result : results) {
      const std::size_t i = processed.size();
      bragg::require_sound(static_cast<std::int64_t>(numbers[i] + 1), result);
      shrink_to_fit(engine, result.spots);
      shrink_to_fit(engine, result.reflections);
      shrink_to_fit(engine, result.measurements);
      processed.push_back({std::move(result)});
      if (i < chunks.size()) processed[i].chunk = chunks[i].chunk();
    }
    return processed;
  });
}

}  // namespace

bragg::Frame header_of(const Beamline& beamline, std::size_t frame) {
  return {.beam = beamline.exposure(frame).beam, .detector = beamline.detector()};
}

void stream_frames(Engine& engine, const Beamline& beamline, const bragg::Integrator& integrator,
                   const bragg::Integrator::Reader& describe, std::span<const std::size_t> frames, bool keeps_pixels,
                   const std::function<void(std::size_t frame, const ProcessedFrame&)>& receive) {
  const auto deliver = [&](std::size_t place, const ProcessedFrame& processed) {
    receive(frames[place], processed);
    return true;
  };
  feed_stream(engine, {frames.size(), frames_for_a_gpu}, [&](const Feeder& feeder) {
    const auto submit = [&](Series& series, std::size_t first, std::size_t size) {
      std::vector<std::size_t> numbers(size);
      for (std::size_t i = 0; i < size; ++i) numbers[i] = frames[feeder.unit_at(first + i)];
      series.take(size);
      return submit_group(engine, beamline, integrator, describe, numbers, keeps_pixels);
    };
    const Workers workers = feeder.workers();
    const std::size_t for_a_gpu = keeps_pixels ? max_waiting_with_pixels : max_waiting_for_each_gpu;
    feed_in_order<ProcessedFrame>(feeder, frames_for_a_gpu, std::size_t{4} * workers.cpu + for_a_gpu * workers.cuda,
                                  submit, deliver);
  });
}

}  // namespace ewald::pipeline
