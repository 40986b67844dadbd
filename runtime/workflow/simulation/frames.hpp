// A case's frames as a detector records them: diffraction and background, with the point spread and noise.
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "runtime/io/cases/case_file.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::simulate {

/// Frames count from 0, up to Case::frames(). Every function is thread-safe, and none waits.
class FrameSimulator {
 public:
  /// Throws InputError for a case that has no whole frames.
  FrameSimulator(Engine& engine, Case given);

  /// Photons, panel after panel. A blind pixel is one below the trusted range, and a saturated one is one above it.
  Future<Array<std::int32_t>> pixels(std::size_t frame) const;
  /// The same in bitshuffle-LZ4.
  Future<std::vector<std::uint8_t>> chunk(std::size_t frame) const;
  /// The photons that water and air add to each pixel, or −1 where it is blind.
  const Array<float>& background() const;
  const Case& given() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// The files for a case's frames. A name that ends in .cbf gives one for each frame, with its number in the place of a
/// run of #; any other gives one NXmx file. Throws InputError if the format cannot hold them.
std::vector<std::filesystem::path> frame_file_names(const Case& given, const std::filesystem::path& name);

/// Writes them, with a few frames under way. Each file takes its name when it is whole. `progress` gets the number of
/// frames that are done. Waits.
void write_frames(Engine& engine, const Case& given, const std::filesystem::path& name,
                  const std::function<void(std::size_t)>& progress = {});

}  // namespace ewald::simulate
