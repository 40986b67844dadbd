// Include after hwy/foreach_target.h, once for each SIMD target: `op` then names that target's operations.
#if defined(EWALD_SIMD_TOGGLE) == defined(HWY_TARGET_TOGGLE)
#ifdef EWALD_SIMD_TOGGLE
#undef EWALD_SIMD_TOGGLE
#else
#define EWALD_SIMD_TOGGLE
#endif

#include <hwy/highway.h>

#undef EWALD_INLINE
#define EWALD_INLINE HWY_INLINE

namespace ewald::HWY_NAMESPACE {
namespace op = hwy::HWY_NAMESPACE;  // NOLINT(misc-unused-alias-decls)
}

#endif
