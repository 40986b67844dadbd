#pragma once

#include <dlfcn.h>

/// The CUDA runtime's own function of that name.
#define EWALD_REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

namespace ewald::testing {

/// How many times as long an emulated GPU's kernels take, from the list in $EWALD_EMULATED_SLOWDOWNS.
int slowdown_of(int device);

}  // namespace ewald::testing
