// The files that take a stream of processed frames. None keeps the frames' reflections in memory.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/bragg/frame.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::io {

struct FrameName {
  std::int64_t number;
  model::ImageName image;
};

class FrameOutput {
 public:
  virtual ~FrameOutput() = default;
  virtual void add(const FrameName& name, const bragg::FrameResult& result) = 0;
  /// Throws if the file could not be completed.
  virtual void close() = 0;
};

std::unique_ptr<FrameOutput> open_spot_csv(Engine& engine, const OutputFile& file);
std::unique_ptr<FrameOutput> open_reflection_csv(Engine& engine, const OutputFile& file);
std::unique_ptr<FrameOutput> open_observation_file(Engine& engine, const OutputFile& file);
/// One experiment for each crystal. The identifiers of the two agree.
std::unique_ptr<FrameOutput> open_expt(const OutputFile& file);
std::unique_ptr<FrameOutput> open_refl(Engine& engine, const OutputFile& file);

}  // namespace ewald::io
