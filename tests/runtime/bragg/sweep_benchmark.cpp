// Writes the pixels of a simulated sweep about x, and its true intensities. scripts/benchmarks/bragg_sweep.py adds the
// geometry and times its processing.
#include <fmt/core.h>
#include <lz4.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "codelets/bragg/decode_rules.hpp"
#include "drivers/cli/driver.hpp"
#include "drivers/formats/hdf5.hpp"
#include "tests/codelets/bragg/synthetic_sweep.hpp"

namespace ewald::bragg {
namespace {

using Pixels = std::vector<std::uint16_t>;

/// synthetic::pack's bitshuffle-LZ4 for a multiple of 4096 pixels, a hundred times faster.
std::vector<char> pack(const Pixels& pixels) {
  constexpr int block = 4096, groups = block / 8;
  std::vector<char> bytes;
  const auto append = [&](std::uint64_t value, int width) {
    while (width-- > 0) bytes.push_back(static_cast<char>(value >> 8 * width));
  };
  append(2 * pixels.size(), 8), append(2 * block, 4);
  std::array<char, LZ4_COMPRESSBOUND(2 * block)> planes{}, packed{};
  for (std::size_t first = 0; first < pixels.size(); first += block) {
    for (int n = 0; n < 2 * groups; ++n) {
      std::uint64_t bits = 0;
      for (int i = 0; i < 8; ++i)
        bits |= std::uint64_t{(pixels[first + n % groups * 8 + i] >> n / groups * 8) & 255U} << 8 * i;
      bits = transpose_bits(bits);
      for (int i = 0; i < 8; ++i) planes[(n / groups * 8 + i) * groups + n % groups] = static_cast<char>(bits >> 8 * i);
    }
    const int size = LZ4_compress_default(planes.data(), packed.data(), 2 * block, packed.size());
    append(size, 4);
    bytes.insert(bytes.end(), packed.begin(), packed.begin() + size);
  }
  return bytes;
}

class Simulation {
 public:
  Simulation(int frames, double step, int side) : side_(side), background_(std::size_t{2} * side * side) {
    synthetic::Random random(41);
    reference::Setup setup = synthetic::flat_setup(side, side, 90);
    model::Panel& panel = setup.detector.panels[0];
    panel.pixel_fast = panel.pixel_slow = 153.6 / side;
    panel.origin = {-76, 77, -90};
    experiment_ =
        synthetic::sweep_of(random, setup, {34.77, 39.17, 48.31}, "P212121", {.frames = frames, .step = step}, 0.08);
    passages = synthetic::passages_by_search(experiment_, 1.5);
    std::poisson_distribution<int> counts(0.3);
    for (std::uint16_t& value : background_) value = counts(random);
  }

  double truth(const SweepPassage& own) const {
    const model::Miller hkl{own.h, own.k, own.l};
    return group.is_absent(hkl) ? 0 : 1500 * std::exp(-10 / (own.d * own.d)) * synthetic::wilson_value(group, hkl);
  }

  /// The background is a random stretch of one long draw.
  Pixels render(int frame) const {
    synthetic::Random random(frame);
    const auto start = background_.begin() + static_cast<std::ptrdiff_t>(random() % (background_.size() / 2));
    Pixels pixels(start, start + std::ssize(background_) / 2);
    std::normal_distribution<float> blur(0, 0.8);
    const double scale = std::exp(0.3 * std::sin(experiment_.sweep.angle_at(frame) / 50));
    for (const SweepPassage& own : passages) {
      if (frame < own.first_frame || frame > own.last_frame) continue;
      const double width = std::sqrt(2.0) * experiment_.mosaicity / std::abs(own.zeta * experiment_.sweep.step);
      const double share = (std::erf((frame - own.z) / width) - std::erf((frame - 1 - own.z) / width)) / 2;
      for (int photons = std::poisson_distribution(scale * share * truth(own) / own.rlp + 1e-9)(random); photons > 0;
           --photons) {
        const double x = own.x + blur(random), y = own.y + blur(random);
        if (std::min(x, y) >= 0 && std::max(x, y) < side_) ++pixels[static_cast<int>(y) * side_ + static_cast<int>(x)];
      }
    }
    return pixels;
  }

  const model::SpaceGroup group = model::SpaceGroup::from_name("P212121");
  std::vector<SweepPassage> passages;

 private:
  int side_;
  SweepExperiment experiment_;
  Pixels background_;
};

int write(cli::Run& run, int frames, double step, int side) {
  const Simulation simulation(frames, step, side);
  hdf5::Writer file(run.output(run.arguments().at(0)));
  const std::array<hsize_t, 3> chunk{1, static_cast<hsize_t>(side), static_cast<hsize_t>(side)},
      shape{static_cast<hsize_t>(frames), chunk[1], chunk[2]};
  const std::array<unsigned, 5> options{0, 3, 2, 0, 2};
  const hdf5::Id space(H5Screate_simple(3, shape.data(), nullptr)), properties(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(properties.get(), 3, chunk.data());
  H5Pset_filter(properties.get(), 32008, H5Z_FLAG_OPTIONAL, options.size(), options.data());
  const hdf5::Id dataset(
      H5Dcreate2(file.id(), "data", H5T_NATIVE_UINT16, space.get(), H5P_DEFAULT, properties.get(), H5P_DEFAULT));
  std::atomic<int> next = 0;
  std::mutex mutex;
  std::vector<std::jthread> threads(std::thread::hardware_concurrency());
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int index = next++; index < frames; index = next++) {
        const std::vector<char> bytes = pack(simulation.render(index + 1));
        const std::array<hsize_t, 3> start{static_cast<hsize_t>(index), 0, 0};
        const std::scoped_lock lock(mutex);
        H5Dwrite_chunk(dataset.get(), H5P_DEFAULT, 0, start.data(), bytes.size(), bytes.data());
      }
    });
  }
  threads.clear();
  run.output(run.arguments().at(1)).write([&](std::ostream& out) {
    std::set<model::Miller> seen;
    for (const SweepPassage& own : simulation.passages) {
      const model::Miller hkl = simulation.group.reduce({own.h, own.k, own.l}).hkl;
      if (seen.insert(hkl).second)
        out << fmt::format("{},{},{},{},{}\n", hkl[0], hkl[1], hkl[2], own.d, simulation.truth(own));
    }
  });
  return 0;
}

}  // namespace
}  // namespace ewald::bragg

int main(int argc, char** argv) {
  namespace po = ewald::cli::po;
  int frames = 900, side = 1024;
  double step = 0.2;
  ewald::cli::Program program{"bench-sweep", "Usage: bench-sweep PIXELS.h5 TRUTH.csv"};
  program.options.add_options()("frames", po::value(&frames), "how many")("step", po::value(&step), "in degrees")(
      "side", po::value(&side), "in pixels, a multiple of 64");
  return ewald::cli::run_program(program, argc, argv,
                                 [&](ewald::cli::Run& run) { return ewald::bragg::write(run, frames, step, side); });
}
