#include <cbflib/cbf.h>
#include <cbflib/cbf_compress.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>

#include "runtime/io/images/cbf/cbf.hpp"
#include "runtime/io/images/pixel_flags.hpp"

namespace ewald::io {
namespace {

template <class Function>
Function* find(const char* name) {
  static void* const library = dlopen(EWALD_CBFLIB, RTLD_NOW | RTLD_LOCAL);
  void* const address = library == nullptr ? nullptr : dlsym(library, name);
  if (address == nullptr) throw std::runtime_error("these frames need CBFlib, and " EWALD_CBFLIB " cannot be loaded");
  return reinterpret_cast<Function*>(address);
}
#define EWALD_FROM_CBFLIB(name) find<decltype(name)>(#name)

unsigned compression_of(const CbfSection& section) {
  constexpr unsigned codes[] = {CBF_NONE, CBF_BYTE_OFFSET, CBF_PACKED, CBF_PACKED_V2, CBF_CANONICAL};
  return codes[static_cast<int>(section.compression)] | (section.is_flat ? CBF_FLAT_IMAGE : 0) |
         (section.has_uncorrelated_layers ? CBF_UNCORRELATED_SECTIONS : 0);
}

template <class T>
std::vector<std::int32_t> unpack(std::string_view bytes, const CbfSection& section) {
  const std::size_t count = bragg::ImageShape{section.width, section.height}.pixels();
  if (section.compression == CbfSection::Compression::byte_offset) {  // CBFlib writes past the end if there are more.
    if (section.is_real) return {};
    std::vector<std::int32_t> pixels = unpack_byte_offset(bytes, count);
    for (std::int32_t& pixel : pixels) pixel = whole_pixel(static_cast<T>(pixel));
    return pixels;
  }
  std::vector<T> values(count);
  const auto free_file = [release = EWALD_FROM_CBFLIB(cbf_free_file)](cbf_file* file) { release(&file); };
  std::FILE* const stream = fmemopen(const_cast<char*>(bytes.data()), bytes.size(), "rb");
  cbf_file* opened = nullptr;
  if (stream == nullptr || EWALD_FROM_CBFLIB(cbf_make_file)(&opened, stream) != 0) throw std::bad_alloc();
  const std::unique_ptr<cbf_file, decltype(free_file)> file(opened, free_file);  // It closes the stream.

  const unsigned compression = compression_of(section);
  const int sign = section.is_signed ? 1 : 0;
  std::size_t read = 0;
  if (EWALD_FROM_CBFLIB(cbf_decompress_parameters)(nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
                                                   compression, file.get()) != 0 ||
      EWALD_FROM_CBFLIB(cbf_decompress)(values.data(), sizeof(T), sign, count, &read, bytes.size(), compression,
                                        section.element_bits, sign, file.get(), section.is_real ? 1 : 0,
                                        "little_endian", count, section.width, section.height / section.layers,
                                        section.layers, 0) != 0 ||
      read != count) {
    return {};
  }
  std::vector<std::int32_t> pixels(count);
  std::ranges::transform(values, pixels.begin(), whole_pixel);
  return pixels;
}

}  // namespace

std::vector<std::int32_t> unpack_with_cbflib(std::string_view file, const CbfSection& section) {
  const std::string_view bytes = file.substr(section.bytes.start, section.bytes.size);
  const int bits = section.element_bits;
  if (section.is_real) return bits == 32 ? unpack<float>(bytes, section) : unpack<double>(bytes, section);
  if (bits == 32) return unpack<std::int32_t>(bytes, section);  // So the largest unsigned values, flags, are negative.
  if (section.is_signed) return bits == 8 ? unpack<std::int8_t>(bytes, section) : unpack<std::int16_t>(bytes, section);
  return bits == 8 ? unpack<std::uint8_t>(bytes, section) : unpack<std::uint16_t>(bytes, section);
}

}  // namespace ewald::io
