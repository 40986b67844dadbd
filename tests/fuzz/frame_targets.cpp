#include <zlib.h>

#include <vector>

#include "runtime/io/hdf5_chunks.hpp"
#include "runtime/io/images/cbf/cbf.hpp"
#include "runtime/io/images/nxmx/lz4_filters.hpp"
#include "runtime/io/images/nxmx/nxmx.hpp"
#include "tests/fuzz/decoding.hpp"
#include "tests/fuzz/harness.hpp"

namespace ewald::fuzz {
namespace {

using namespace bragg;

void decode(const StoredImage& image) {
  Decoding decoding(image);
  decoding.run_on_core();
  if (decoding.is_damaged()) throw DamagedFrame("the pixels do not decode");
}

EWALD_FUZZ_TARGET(pixels) { decode(described_image(bytes)); }

/// Few changed bytes would get past zlib's checksum.
void deflate_from(std::size_t first, std::vector<std::uint8_t>& bytes) {
  const std::vector<std::uint8_t> plain(&bytes[first], bytes.data() + bytes.size());
  uLongf size = compressBound(plain.size());
  bytes.resize(first + size);
  compress(&bytes[first], &size, plain.data(), plain.size());
  bytes.resize(first + size);
}

/// The same bytes as a chunk that HDF5 reads through our filters or, from a first byte of 128, through its gzip.
EWALD_FUZZ_TARGET(chunks) {
  std::vector<std::uint8_t> all(bytes.begin(), bytes.end());
  if (all.size() < 6 || all[1] == 0 || all[1] > 4) return;
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const hdf5::Id in_memory(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_core(in_memory.get(), 1 << 14, false);
  const hdf5::Id file(H5Fcreate("/dev/null", H5F_ACC_TRUNC, H5P_DEFAULT, in_memory.get()));
  // HDF5 makes no dataset with a filter that it knows cannot encode.
  for (const H5Z_filter_t filter : {io::bitshuffle_filter, io::lz4_filter}) H5Zunregister(filter);
  const hsize_t size = hsize_t{all[1]} * (all[3] + 1) * (all[4] + 1), start = 0;
  const unsigned options[] = {0, 0, all[1], 0, 2};
  const hdf5::Id space(H5Screate_simple(1, &size, nullptr)), properties(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(properties.get(), 1, &size);
  const bool is_gzip = all[0] >= 128, is_shuffled = all[0] % 2 == 0;
  if (is_gzip) {
    if (is_shuffled) H5Pset_shuffle(properties.get());
    H5Pset_deflate(properties.get(), 1);
    if ((all[0] & 2) == 0) deflate_from(5, all);
  } else {
    H5Pset_filter(properties.get(), is_shuffled ? io::bitshuffle_filter : io::lz4_filter, H5Z_FLAG_OPTIONAL, 5,
                  options);
  }
  {
    const hdf5::Id data(
        H5Dcreate2(file.get(), "chunk", H5T_NATIVE_UINT8, space.get(), H5P_DEFAULT, properties.get(), H5P_DEFAULT));
    H5Dwrite_chunk(data.get(), H5P_DEFAULT, all[2] / 64, &start, all.size() - 5, &all[5]);
  }
  io::register_lz4_filters();
  std::vector<std::uint8_t> values(size);
  if (is_gzip) hdf5::inflate_chunk(std::span(all).subspan(5), is_shuffled ? all[1] : 1, values);
  const hdf5::Id data(H5Dopen2(file.get(), "chunk", H5P_DEFAULT));
  if (hdf5::read_dataset(data.get(), H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) < 0)
    throw DamagedFrame("damaged");
}

void read_image(std::string_view bytes) {
  const io::ImageFile file(engine(), as_file(bytes));
  bragg::StoredImage image = file.image();
  if (bytes.size() % 2 == 1) image.md5.reset();  // Few changed files would get past it.
  decode(image);
  file.header().scan();
  file.header().geometry({}).detector.validate();
}

EWALD_FUZZ_TARGET(cbf) { read_image(bytes); }
EWALD_FUZZ_TARGET(smv) { read_image(bytes); }
EWALD_FUZZ_TARGET(img_cif) { io::parse_img_cif(bytes); }

EWALD_FUZZ_TARGET(nxmx) {
  const io::NxmxMaster master(as_hdf5_file(bytes));
  const io::NxmxFrames frames(master);
  io::read_scans(master, frames.size());
  io::NxmxGeometry(master, frames.size(), frames.width(), frames.height(), {}).detector(frames.size() - 1);
  if (ImageShape{frames.width(), frames.height()}.pixels() >= 100'000) return;
  frames.mask();
  decode(frames.read(engine(), frames.size() - 1));
}

}  // namespace
}  // namespace ewald::fuzz
