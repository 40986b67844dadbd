#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/io/images/nxmx/nxmx_fields.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::io {

/// Writes frames of photons as one NXmx file.
class NxmxOutput {
 public:
  struct Header {
    std::string program;
    model::Beam beam;  // NeXus has it along z, so the file's whole laboratory turns to put it there.
    model::Detector detector;
    model::Sweep sweep;                 // It has the number of frames for stills too, with a step of 0.
    std::vector<double> wavelengths{};  // In Å, for stills that each have their own.
    std::vector<std::uint8_t> mask;
    bool is_simulated = true;
  };
  NxmxOutput(const OutputFile& file, Header header);

  /// The chunk, in bitshuffle-LZ4, goes into the file as it is.
  void add(std::size_t frame, std::span<const std::uint8_t> chunk);
  /// Throws if the file could not be completed.
  void close();

 private:
  void describe_beam(const Header& header);
  void describe_goniometer(const model::Sweep& sweep);

  hdf5::Writer writer_;
  NxmxFields fields_;
  hdf5::Id frames_;
};

}  // namespace ewald::io
