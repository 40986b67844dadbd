#include "runtime/pipeline/stream.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "codelets/pipeline/encode.hpp"
#include "runtime/engine/series.hpp"

namespace ewald::pipeline {
namespace {

constexpr std::size_t frames_for_a_gpu = 8;
/// Records wait for those before them, and a GPU ends some hundred frames while a core ends one.
constexpr std::size_t most_waiting_for_each_gpu = 384, most_waiting_with_pixels = 32;

struct Encoded {
  std::size_t pixels;
  Array<std::uint8_t> slots;
  Array<std::uint32_t> sizes;
};

Encoded add_encoding(Item& item, const Buffer<const std::int32_t>& pixels) {
  const std::size_t slots = Encode::slots_for(pixels.size());
  Encoded encoded{pixels.size(), item.engine().array<std::uint8_t>(slots * Encode::slot_bytes),
                  item.engine().array<std::uint32_t>(slots)};
  item.submit<Encode>({}, pixels, item.output(encoded.slots, "chunk"), item.output(encoded.sizes, "chunk"));
  return encoded;
}

FrameRecord record_of(std::size_t frame, const bragg::FrameResult& result, const Known& known) {
  if (!result.damage.empty()) throw InputError("frame " + std::to_string(frame + 1) + ": " + result.damage);
  FrameRecord record{.frame = frame, .spots = result.spots.size()};
  for (const bragg::FoundCrystal& found : result.crystals) record.crystals.push_back({found.crystal.axes, 0});
  const Mat3 reciprocal = inverse(known.cell.axes());
  for (std::size_t i = 0; i < result.reflections.size(); ++i) {
    const bragg::Reflection& r = result.reflections[i];
    const bragg::Measurement& m = result.measurements[i];
    const bragg::Hkl hkl{r.h, r.k, r.l};
    if (std::isnan(m.i_prf) || length(reciprocal * hkl.vector()) * known.d_min > 1) continue;
    ++record.crystals[r.crystal].observations;
    record.observations.push_back({hkl, m.i_prf, m.sigma_prf, m.background, r.rlp, r.partiality, r.dpsi});
  }
  return record;
}

/// One item. The integrator gets the pixels, the mean wavelength and the detector, and no crystal.
Future<std::vector<FrameRecord>> submit_group(Engine& engine, const Beamline& beamline,
                                              const bragg::Integrator& integrator, const Known& known,
                                              std::span<const std::size_t> numbers, bool keeps_pixels) {
  Item item(engine);
  std::vector<bragg::Frame> frames;
  std::vector<Encoded> chunks;
  for (const std::size_t number : numbers) {
    frames.push_back({.pixels = beamline.add_frame(item, number),
                      .beam = beamline.exposure(number).beam,
                      .detector = beamline.detector()});
    if (keeps_pixels) chunks.push_back(add_encoding(item, frames.back().pixels));
  }
  const auto collect = integrator.add_frames(item, std::move(frames));
  return item.finish([collect, chunks, known, numbers] {
    const std::vector<bragg::FrameResult> results = collect();
    std::vector<FrameRecord> records;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      records.push_back(record_of(numbers[i], results[i], known));
      if (i < chunks.size())
        records[i].chunk = Encode::join(chunks[i].pixels, chunks[i].slots.span(), chunks[i].sizes.span());
    }
    return records;
  });
}

struct Group {
  Future<std::vector<FrameRecord>> future;
  std::vector<FrameRecord> records;

  bool has_just_ended() const { return future.valid() && future.ready(); }
};

}  // namespace

void stream_frames(Engine& engine, const Beamline& beamline, const Known& known, std::span<const std::size_t> frames,
                   bool keeps_pixels, const std::function<void(const FrameRecord&)>& receive) {
  const Workers workers = engine.workers();
  const std::size_t most_waiting = std::size_t{4} * workers.cpu +
                                   workers.cuda * (keeps_pixels ? most_waiting_with_pixels : most_waiting_for_each_gpu);
  const bragg::Integrator integrator(engine, known.integration());
  Series series(engine, frames.size());
  std::deque<Group> groups;
  std::size_t submitted = 0;
  std::size_t received = 0;
  const auto room = [&] { return submitted - received < most_waiting ? series.room(frames_for_a_gpu) : 0; };
  while (received < frames.size()) {
    series.wait_until([&] { return room() > 0 || std::ranges::any_of(groups, &Group::has_just_ended); });
    for (Group& group : groups) {
      if (group.has_just_ended()) group.records = group.future.get();  // This frees its frames.
    }
    if (const std::size_t size = room()) {
      const Series::Turn turn = series.take(size);
      groups.push_back(
          {submit_group(engine, beamline, integrator, known, frames.subspan(submitted, size), keeps_pixels)});
      submitted += size;
    }
    for (; !groups.empty() && !groups.front().future.valid(); groups.pop_front()) {
      std::ranges::for_each(groups.front().records, receive);
      received += groups.front().records.size();
    }
  }
}

}  // namespace ewald::pipeline
