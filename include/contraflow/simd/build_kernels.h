// Compiles the kernels once for each built target, whatever the host has done with Highway.
//
// There is no include guard. A host that runs hwy/foreach_target.h includes us in each of its
// rounds, and the work must wait for the last one, where HWY_ONCE is set.
//
// Highway supports one such loop in a file, over all of its targets and before hwy/highway.h. A
// header must follow whatever its host did first, and we skip targets without changing the host's.
// Both take Highway's private include guards, so only the versions that were tested are accepted.

#include "contraflow/core/targets.h"
#include "hwy/highway.h"

#if HWY_ONCE && !defined(CONTRAFLOW_DETAIL_KERNELS_BUILT)
#define CONTRAFLOW_DETAIL_KERNELS_BUILT

// cmake/Dependencies.cmake has the same range.
#if !(HWY_MAJOR == 1 && HWY_MINOR >= 2 && HWY_MINOR <= 4) && \
    !defined(CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY)
#error \
    "Contraflow relies on Highway's private include guards, and was tested only with Highway 1.2 to 1.4. Use one of those, or define CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY to try this one."
#endif

#if !defined(CONTRAFLOW_DETAIL_HOST_BUILDS_KERNELS)

#ifdef HIGHWAY_HWY_FOREACH_TARGET_H_
#define CONTRAFLOW_DETAIL_HOST_BUILT_OPS
#undef HIGHWAY_HWY_FOREACH_TARGET_H_
#endif

// The host's per-target include guards must find these as they left them.
#pragma push_macro("HWY_TARGET_INCLUDE")
#pragma push_macro("HWY_TARGET_TOGGLE")
#undef HWY_TARGET_TOGGLE
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "contraflow/simd/build_target-inl.h"
#include "hwy/foreach_target.h"
#undef HWY_TARGET_TOGGLE
#pragma pop_macro("HWY_TARGET_TOGGLE")
#pragma pop_macro("HWY_TARGET_INCLUDE")

// Back on the static target, whose ops exist: close highway.h's guard and restore its macros.
#undef HWY_HIGHWAY_PER_TARGET
#ifndef HWY_TARGET_TOGGLE
#define HWY_HIGHWAY_PER_TARGET
#endif
#include "hwy/ops/set_macros-inl.h"

#endif  // !CONTRAFLOW_DETAIL_HOST_BUILDS_KERNELS

#include "contraflow/simd/all_kernels-inl.h"

#endif  // HWY_ONCE
