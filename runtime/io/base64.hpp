#pragma once

#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <string>
#include <string_view>

namespace ewald {

inline std::string base64(std::string_view bytes) {
  namespace iterators = boost::archive::iterators;
  using Digits = iterators::base64_from_binary<iterators::transform_width<const char*, 6, 8>>;
  return std::string(Digits(bytes.begin()), Digits(bytes.end())).append((3 - bytes.size() % 3) % 3, '=');
}

}  // namespace ewald
