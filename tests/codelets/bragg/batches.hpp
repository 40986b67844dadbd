// What the tests of the pixel stages share.
#pragma once

#include <algorithm>

#include "runtime/bragg/geometry_tables.hpp"
#include "tests/codelets/bragg/synthetic.hpp"
#include "tests/support/backends.hpp"

namespace ewald::bragg {

using ewald::testing::run_on;
using synthetic::Image;
using synthetic::Random;

template <class K>
std::vector<std::byte> scratch_for(const typename K::Params& params) {
  return std::vector<std::byte>(K::scratch_bytes(params));
}

inline std::vector<std::uint32_t> mask_of(const model::Detector& detector) {
  return make_mask({.detector = std::make_shared<model::Detector>(detector)}, {});
}

inline Image batch_of(const ImageShape& shape, const std::vector<Image>& images) {
  Image batch(shape.stride() * images.size(), masked_pixel);
  for (std::size_t i = 0; i < images.size(); ++i)
    std::copy(images[i].begin(), images[i].end(), &batch[i * shape.stride()]);
  return batch;
}

}  // namespace ewald::bragg
