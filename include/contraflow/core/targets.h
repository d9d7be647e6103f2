// Which SIMD targets a build holds, and which of them this CPU can run.

#ifndef CONTRAFLOW_CORE_TARGETS_H_
#define CONTRAFLOW_CORE_TARGETS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "contraflow/core/error.h"
#include "hwy/targets.h"

// A mask of Highway's target bits. Each costs compile time, so by default only those that differ in
// speed are built. HWY_TARGETS builds them all.
#ifndef CONTRAFLOW_TARGETS
#define CONTRAFLOW_TARGETS                                                                  \
  (HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_NEON | HWY_NEON_BF16 | HWY_SVE | \
   HWY_SVE_256)
#endif
#define CONTRAFLOW_DETAIL_BUILT_TARGETS ((HWY_TARGETS & (CONTRAFLOW_TARGETS)) | HWY_STATIC_TARGET)

namespace contraflow {
namespace detail {

// The targets that have a dot product of bytes.
static constexpr int64_t kInt8DotTargets = (2 * HWY_AVX3_DL - 1) | HWY_ALL_SVE | HWY_NEON_BF16
#if defined(__ARM_FEATURE_DOTPROD) && HWY_MINOR >= 4  // earlier ones emulate it
                                           | HWY_ALL_NEON
#endif
    ;

// Without it, int8 multiplies pairs of 16 bits. That beats f32 on x86 up to AVX2. The CPUs that
// stop at AVX3, and Arm's, do no more of those in a cycle than of f32, and then the rounding is a
// loss.
static constexpr int64_t kInt8FastTargets =
    kInt8DotTargets | HWY_AVX2 | HWY_SSE4 | HWY_SSSE3 | HWY_SSE2;

#ifdef CONTRAFLOW_PRECOMPILED
int64_t BuiltTargets();
#else
// Static, because files with different -march flags build different targets.
static constexpr int64_t BuiltTargets() { return CONTRAFLOW_DETAIL_BUILT_TARGETS; }
#endif

// Highway gives better targets lower bits.
constexpr int64_t BestOf(int64_t targets) { return targets & -targets; }

// Except that NEON_BF16 goes before SVE, whose bf16 dot product Highway does not reach. The CPUs
// that have both do as much in a cycle with either.
constexpr int64_t FastestOf(int64_t targets) {
  return (targets & HWY_NEON_BF16) != 0 ? HWY_NEON_BF16 : BestOf(targets);
}

inline int64_t ChooseTarget(std::string_view name, int64_t built) {
  std::string choices;
  for (int64_t left = built & hwy::SupportedTargets(); left != 0; left -= FastestOf(left)) {
    if (name.empty() || name == hwy::TargetName(FastestOf(left))) return FastestOf(left);
    choices += Concat(" ", hwy::TargetName(FastestOf(left)));
  }
  Fail("this build cannot run the SIMD target '", name, "' on this CPU; it can run:", choices);
}

}  // namespace detail

// The names of the targets that this build can run here, best first.
inline std::vector<std::string> Targets(int64_t built = detail::BuiltTargets()) {
  std::vector<std::string> names;
  for (int64_t left = built & hwy::SupportedTargets(); left != 0; left -= detail::FastestOf(left)) {
    names.emplace_back(hwy::TargetName(detail::FastestOf(left)));
  }
  return names;
}

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_TARGETS_H_
