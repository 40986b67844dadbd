#pragma once

#include <stdexcept>

namespace ewald {

/// The caller's input is at fault, and the message says where and why. Drivers exit with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace ewald
