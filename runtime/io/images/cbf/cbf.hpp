// CBF frames: the miniCBF of Pilatus and Eiger detectors, and full imgCIF.
#pragma once

#include <optional>
#include <string_view>

#include "runtime/io/images/image_file.hpp"

namespace ewald::io {

inline constexpr std::string_view cbf_binary_marker = "\x0C\x1A\x04\xD5";

std::unique_ptr<const ImageHeader> parse_cbf_header(std::string_view start);

/// The first pixels, or nothing if the bytes run out.
std::vector<std::int32_t> unpack_byte_offset(std::string_view bytes, std::size_t count);

/// One array of pixels.
struct CbfSection {
  enum class Compression { none, byte_offset, packed, packed_v2, canonical };

  struct {
    std::size_t start = 0, size = 0;
  } bytes;
  decltype(bragg::StoredImage::md5) md5{};
  int width = 0, height = 0;
  int layers = 1;  // Its third dimension, which the height includes.
  Compression compression = Compression::none;
  bool is_flat = false;  // Packed as one long row.
  bool has_uncorrelated_layers = false;
  int element_bits = 32;
  bool is_signed = true, is_real = false;
};

/// Loads CBFlib at its first call, since that takes longer than all the rest of a program's start.
std::vector<std::int32_t> unpack_with_cbflib(std::string_view file, const CbfSection& section);

/// What the tables of imgCIF say (International Tables for Crystallography G, chapter 3.7).
struct ImgCif {
  std::optional<double> wavelength;
  model::Beam beam;  // Without the wavelength.
  model::Detector detector;
  std::optional<HeaderScan> scan;
  /// If the panels are sections of the arrays: where each lies, with all arrays and their layers below one another.
  std::vector<std::array<int, 2>> section_corners{};
  bool is_cspad = false;
};

/// From the text before the first array. Throws InputError.
ImgCif parse_img_cif(std::string_view header);

}  // namespace ewald::io
