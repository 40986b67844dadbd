#pragma once

#include "runtime/io/images/frame_list.hpp"
#include "tests/drivers/live/sender.hpp"
#include "tests/drivers/pipeline/program.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {

/// For what must happen. Only a failure takes this long, however slow the machine or the build.
inline constexpr std::chrono::seconds patience{600};

/// Frames of 360 x 360 pixels that ewald-pipeline has made.
class Frames {
 public:
  explicit Frames(const std::string& keys) {
    const std::string file = folder_.write("experiment.toml", "model = '" + example("helices.pdb") + R"('
      d_min_A = 2.6
      detector = {distance_mm = 75, pixel_size_mm = 0.172, size_px = [360, 360], saturation_photons = 1000000}
      )" + keys);
    run_driver({"ewald-pipeline", file, "-o", folder_.path(), "--write-frames", "--cpus", "2", "--gpus", "0"});
    io::FrameList list({path()}, {});
    list.inspect(shared_engine());
    for (std::size_t i = 0; i < list.size(); ++i) images.push_back(list.read(shared_engine(), i).image);
    const bragg::Frame first = list.read(shared_engine(), 0);
    const model::Panel& panel = first.detector->panels[0];
    header = {images.size(), 360, 360, {"one"}, first.beam.wavelength, 75, 0.172, 0.172, {}, panel.thickness, 1e6};
    header.beam_centre = {-panel.origin.x / 0.172, panel.origin.y / 0.172};
    header.material = "Si";
    header.mask.assign(first.bad_pixels->begin(), first.bad_pixels->end());
    if (!list.sweeps().empty()) header.step = list.sweeps()[0].scan.step;
  }

  std::string path() const { return folder_ / "frames.nxs"; }
  void send(Sender& sender, std::size_t first, std::size_t end) const {
    for (std::size_t i = first; i < end; ++i) sender.image(i, format, images[i].bytes.span());
  }

  static constexpr io::stream::PixelFormat format{360, 360, bragg::Encoding::bitshuffle_lz4, 4, true};
  io::stream::SeriesHeader header;
  std::vector<bragg::StoredImage> images;

 private:
  TemporaryFolder folder_;
};

inline const Frames& stills() {
  static const Frames frames(R"(frames = 100
    crystals = {size_um = 2, domain_size_A = 350, mosaic_blocks = 2}
    beam = {energies = 1, energy_spread = 0, divergence_mrad = 1.5, fluence_per_um2 = 2e10})");
  return frames;
}

inline const Frames& sweep() {
  static const Frames frames(R"(frames = 90
    sweep.step_deg = 1
    crystals = {size_um = 20, domain_size_A = 500, mosaic_blocks = 2}
    beam = {energies = 1, divergence_mrad = 1.5, fluence_per_um2 = 4e7})");
  return frames;
}

}  // namespace ewald::testing
