// For &GRID VALIDATE: CP2K's own functions get every call first, and Ewald's results must agree with theirs.
#pragma once

#include <dlfcn.h>

#include <map>
#include <span>
#include <string>
#include <vector>

#include "codelets/core/error.hpp"

/// The function of this name that Ewald's has replaced.
#define EWALD_STOCK(function) ewald::cp2k::stock_function<decltype(function)>(#function)

namespace ewald::cp2k {

template <class Function>
Function* stock_function(const char* name) {
  void* const address = dlsym(RTLD_NEXT, name);
  if (address == nullptr) throw InputError("&GRID VALIDATE needs CP2K's own grid functions, which this CP2K lacks");
  return reinterpret_cast<Function*>(address);
}

class Validation {
 public:
  /// CP2K's own, of each value or of 1 if that is more.
  static constexpr double value_tolerance = 1e-12, derivative_tolerance = 1e-8;

  /// CP2K's handle for one of Ewald's. It is null at first.
  void*& twin_of(const void* handle) { return twins_[handle]; }
  /// Returns the twin.
  void* forget(const void* handle);

  /// Notes what CP2K has left in this memory, which Ewald is about to overwrite.
  void expect(std::string name, std::span<const double> values, double tolerance);
  /// Throws, naming the first value that is now off.
  void compare();

  long calls() const { return calls_; }

 private:
  struct Expectation {
    std::string name;
    std::span<const double> memory;
    std::vector<double> values;
    double tolerance;
  };

  std::map<const void*, void*> twins_;
  std::vector<Expectation> expected_;
  long calls_ = 0;
};

}  // namespace ewald::cp2k
