#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/bragg/bragg.hpp"
#include "runtime/io/reflections/frame_formatter.hpp"

namespace ewald::workflow {

/// Adds stills to a collector in their order. The cores share the copying, since one is slower at it than a GPU is at
/// measuring.
class CollectedStills {
 public:
  CollectedStills(Engine& engine, bragg::ReflectionCollector& all)
      : parts_(engine, [&all](const Part& part) { all.append(std::move(*part)); }) {}

  void add(std::int64_t frame, const bragg::FrameResult& result) {
    constexpr std::size_t reflections_in_task = 1 << 14, max_stills_in_task = 16;
    if (result.crystals.empty()) return;
    waiting_.emplace_back(frame, result);
    reflections_ += result.reflections.size();
    if (reflections_ >= reflections_in_task || waiting_.size() == max_stills_in_task) submit();
  }

  /// Waits until the collector has them all.
  void finish() {
    submit();
    parts_.finish();
  }

 private:
  using Part = std::unique_ptr<bragg::ReflectionCollector>;
  struct Collect {
    static constexpr char name[] = "bragg.collect";
    static constexpr double seconds = 5e-4;
  };

  void submit() {
    reflections_ = 0;
    parts_.add([stills = std::exchange(waiting_, {})] {
      Part part = std::make_unique<bragg::ReflectionCollector>();
      for (const auto& [frame, result] : stills) part->add(frame, result);
      return part;
    });
  }

  std::vector<std::pair<std::int64_t, bragg::FrameResult>> waiting_;
  std::size_t reflections_ = 0;  // Of those.
  io::FrameFormatter<Collect, Part> parts_;
};

}  // namespace ewald::workflow
