#include <array>
#include <vector>

#include "drivers/formats/cbf.hpp"
#include "drivers/formats/lz4_filters.hpp"
#include "drivers/formats/nxmx.hpp"
#include "tests/fuzz/harness.hpp"

namespace ewald::fuzz {
namespace {

using namespace bragg;

/// Every buffer is a block of the heap with its exact size, so that AddressSanitizer sees one byte too many.
void decode(StoredImage image) {
  std::vector<std::uint8_t> bytes(image.bytes.begin(), image.bytes.end());
  image.bytes = {nullptr, bytes.data(), bytes.size()};
  image.locate_blocks();
  Decode::Params params{{image.width, image.height}, 1, -5, 1'000'000};
  params.packings[0] = image.packing;
  if (!image.block_starts.empty()) {
    params.tables[0] = {0, static_cast<std::uint32_t>(image.block_starts.size() - 1), image.block_bytes};
  }
  const std::vector<std::uint32_t> mask(params.shape.stride() / 32);
  std::vector<std::byte> scratch(Decode::scratch_bytes(params));
  std::vector<std::int32_t> pixels(params.shape.stride());
  FrameState state{};
  const std::array stored{In<std::uint8_t>{bytes.data(), bytes.size()}};
  Decode::cpu(params, stored, {image.block_starts.data(), image.block_starts.size()}, {mask.data(), mask.size()}, {},
              {scratch.data(), scratch.size()}, {pixels.data(), pixels.size()}, {&state, 1});
  if (state.is_damaged != 0) throw DamagedFrame("the pixels do not decode");
}

/// Five bytes give the encoding, the bytes of a pixel, its sign, the width and the height.
EWALD_FUZZ_TARGET(pixels) {
  std::vector<std::uint8_t> all(bytes.begin(), bytes.end());
  if (all.size() < 5) return;
  const Packing packing{static_cast<Encoding>(all[0] % 4), all[1], all[2] % 2 == 1, 0,
                        static_cast<std::uint32_t>(all.size() - 5)};
  decode({{nullptr, all.data() + 5, packing.size}, packing, all[3] + 1, all[4] + 1});
}

/// The same bytes as a chunk that HDF5 reads through our filters.
EWALD_FUZZ_TARGET(lz4_filter) {
  const std::vector<std::uint8_t> all(bytes.begin(), bytes.end());
  if (all.size() < 6 || all[1] == 0 || all[1] > 4) return;
  const hdf5::Writer file(OutputFile("/dev/null"));
  // HDF5 makes no dataset with a filter that it knows cannot encode.
  for (const H5Z_filter_t filter : {formats::bitshuffle_filter, formats::lz4_filter}) H5Zunregister(filter);
  const hsize_t size = hsize_t{all[1]} * (all[3] + 1) * (all[4] + 1), start = 0;
  const unsigned options[] = {0, 0, all[1], 0, 2};
  const hdf5::Id space(H5Screate_simple(1, &size, nullptr)), properties(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(properties.get(), 1, &size);
  H5Pset_filter(properties.get(), all[0] % 2 == 0 ? formats::bitshuffle_filter : formats::lz4_filter, H5Z_FLAG_OPTIONAL,
                5, options);
  {
    const hdf5::Id data(
        H5Dcreate2(file.id(), "chunk", H5T_NATIVE_UINT8, space.get(), H5P_DEFAULT, properties.get(), H5P_DEFAULT));
    H5Dwrite_chunk(data.get(), H5P_DEFAULT, 0, &start, all.size() - 5, &all[5]);
  }
  formats::register_lz4_filters();
  std::vector<std::uint8_t> values(size);
  const hdf5::Id data(H5Dopen2(file.id(), "chunk", H5P_DEFAULT));
  if (H5Dread(data.get(), H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) < 0)
    throw DamagedFrame("damaged");
}

EWALD_FUZZ_TARGET(cbf) {
  const formats::CbfFile file(engine(), as_file(bytes), bytes.size() % 2 == 0);
  decode(file.image());
  file.is_sweep();
  file.geometry().detector.validate();
}

EWALD_FUZZ_TARGET(nxmx) {
  const formats::NxmxFile file(as_hdf5_file(bytes));
  file.is_sweep();
  file.beams();
  file.detector();
  if (ImageShape{file.width(), file.height()}.pixels() < 100'000) decode(file.read(engine(), file.frames() - 1));
}

}  // namespace
}  // namespace ewald::fuzz
