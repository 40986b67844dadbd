#include "runtime/io/images/pixel_mask.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "runtime/io/hdf5_chunks.hpp"
#include "runtime/io/images/image_file.hpp"
#include "runtime/io/images/nxmx/lz4_filters.hpp"

namespace ewald::io {
namespace {

/// Throws for any other shape that is not the frames'. A square mask cannot tell.
bool is_transposed(const hdf5::Reader& file, const std::string& name, std::size_t width, std::size_t height) {
  hdf5::Shape shape = file.shape(name);
  if (shape.size() == 3 && shape[0] == 1) shape.erase(shape.begin());
  if (shape == hdf5::Shape{height, width} || shape == hdf5::Shape{height * width}) return false;
  if (shape == hdf5::Shape{width, height}) return true;
  file.fail(name, fmt::format("expected one mask of {} rows of {} pixels, as in a frame", height, width));
}

/// Writers exchange a mask's dimensions with its values or without them. The gaps between modules tell which, since
/// they make long runs along the rows and columns only in the right order.
std::vector<std::uint8_t> in_frame_order(const std::vector<std::uint8_t>& stored, std::size_t width) {
  const std::size_t height = stored.size() / width;
  std::vector<std::uint8_t> transposed(stored.size());
  for (std::size_t i = 0; i < stored.size(); ++i) transposed[i] = stored[i % width * height + i / width];
  const auto edges = [&](const std::vector<std::uint8_t>& mask) {
    std::size_t count = 0;
    for (std::size_t i = width; i < mask.size(); ++i) count += (mask[i] ^ mask[i - 1]) + (mask[i] ^ mask[i - width]);
    return count;
  };
  return edges(stored) < edges(transposed) ? stored : transposed;
}

template <class T>
std::vector<std::uint8_t> nonzero(const std::vector<T>& flags) {
  std::vector<std::uint8_t> bad(flags.size());
  std::ranges::transform(flags, bad.begin(), [](T flag) { return flag != 0 ? 1 : 0; });
  return bad;
}

std::vector<std::uint8_t> read_mask(const hdf5::Reader& file, const std::string& name, int width, int height) {
  const bool is_turned = is_transposed(file, name, width, height);
  // The usual type needs no conversion, which HDF5 does slowly.
  std::vector<std::uint8_t> bad =
      file.has_type<std::uint32_t>(name) ? nonzero(file.read<std::uint32_t>(name)) : nonzero(file.read<float>(name));
  return is_turned ? in_frame_order(bad, width) : bad;
}

PixelMask read_hdf5_mask(const std::filesystem::path& path, const std::string& dataset, int width, int height) {
  const std::scoped_lock lock(hdf5_mutex());
  register_lz4_filters();
  const NxmxMaster file(path);
  std::vector<std::string> names = dataset.empty() ? find_masks(file, width, height) : std::vector{dataset};
  if (names.empty()) {
    names = file.links(H5L_TYPE_HARD);
    std::erase_if(names, [&](const std::string& name) { return !file.is_dataset(name); });
    if (names.size() != 1)
      throw InputError(fmt::format("{0}: name the mask's dataset, as in {0}:/mask", path.string()));
  }
  return read_masks(file, names, width, height);
}

}  // namespace

std::vector<std::string> find_masks(const NxmxMaster& master, int width, int height) {
  std::vector<std::string> names;
  for (const char* usual : {"pixel_mask", "detectorSpecific/pixel_mask"}) {
    const std::optional<std::string> name = names.empty() ? master.detector_field({usual}) : std::nullopt;
    if (name && master.size(*name) > 0) names.push_back(*name);
  }
  for (const std::string& child :
       master.has(master.detector) ? master.children(master.detector) : std::vector<std::string>{}) {
    const std::string name = fmt::format("{}/{}", master.detector, child);
    if (number_after("pixel_mask_", child) >= 0 && master.has_field(name) && master.size(name) > 0)
      names.push_back(name);
  }
  for (const std::string& name : names) is_transposed(master, name, width, height);
  return names;
}

PixelMask read_masks(const hdf5::Reader& file, const std::vector<std::string>& names, int width, int height) {
  constexpr std::size_t max_kept = 4;
  static std::deque<std::pair<std::string, PixelMask>> kept;
  std::string key = fmt::format("{} {}", width, height);
  for (const std::string& name : names)
    key += fmt::format(" {} {}", is_transposed(file, name, width, height), hdf5::fingerprint_of(file, name));
  for (const auto& [other, mask] : kept) {
    if (other == key) return mask;
  }
  PixelMask all;
  for (const std::string& name : names)
    all = union_of(all, std::make_shared<const std::vector<std::uint8_t>>(read_mask(file, name, width, height)));
  if (kept.size() == max_kept) kept.pop_front();
  return kept.emplace_back(key, all).second;
}

std::filesystem::path file_of_mask(const std::string& name) { return name.substr(0, name.rfind(":/")); }

PixelMask read_mask_file(const std::string& name, int width, int height) {
  const std::filesystem::path path = file_of_mask(name);
  PixelMask mask;
  if (is_hdf5(path)) {
    mask = read_hdf5_mask(path, name.substr(std::min(name.size(), path.string().size() + 1)), width, height);
  } else {
    try {
      const PlainImage image = read_plain_image(path);
      if (image.width != width || image.height != height) {
        throw InputError(fmt::format("it has {} x {} pixels, but the frames have {} x {}", image.width, image.height,
                                     width, height));
      }
      mask = std::make_shared<const std::vector<std::uint8_t>>(nonzero(image.pixels));
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", name, error.what()));
    }
  }
  constexpr double max_masked_share = 0.75;
  if (static_cast<double>(std::ranges::count(*mask, 1)) > max_masked_share * static_cast<double>(mask->size()))
    throw InputError(name + ": it would mask most of the detector; a mask has 0 for the pixels that are good");
  return mask;
}

PixelMask union_of(const PixelMask& a, const PixelMask& b) {
  if (!a || !b) return a ? a : b;
  auto both = std::make_shared<std::vector<std::uint8_t>>(a->size());
  std::ranges::transform(*a, *b, both->begin(), std::bit_or());
  return both;
}

}  // namespace ewald::io
