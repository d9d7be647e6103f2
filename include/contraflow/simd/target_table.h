// Finds a target's kernels among those that this file has built.
//
// Files with different -march flags compile the same kernels to different code. The kernels and the
// table therefore live in a namespace named after the file's baseline, which keeps the linker from
// taking one file's copy for another's.

#ifndef CONTRAFLOW_SIMD_TARGET_TABLE_H_
#define CONTRAFLOW_SIMD_TARGET_TABLE_H_

#include <cstdint>

#include "contraflow/core/context.h"
#include "contraflow/core/targets.h"
#include "hwy/highway.h"

#define CONTRAFLOW_DETAIL_TABLE contraflow::detail::HWY_STATIC_DISPATCH(table)
#define CONTRAFLOW_KERNELS contraflow::detail::HWY_STATIC_DISPATCH(HWY_NAMESPACE)
#define CONTRAFLOW_BEGIN_KERNELS namespace CONTRAFLOW_KERNELS {
#define CONTRAFLOW_END_KERNELS }

namespace CONTRAFLOW_DETAIL_TABLE {

// Specialised by all_kernels-inl.h. If it is reported as incomplete, a file that runs
// hwy/foreach_target.h has not included contraflow/contraflow.h after it.
template <int64_t kTarget>
struct TargetKernels;

// AVX3_DL adds to AVX3 only the dot product of bytes, so kernels without int8 are not built twice.
template <class Args>
constexpr int64_t TargetsFor(int64_t built) {
  constexpr bool kUsesInt8 = requires { requires Args::kMayUseInt8; };
  const bool needless = !kUsesInt8 && (built & HWY_AVX3) != 0;
  return needless ? built & ~HWY_AVX3_DL : built;
}

// A context made in a file with other flags may name a target that this file lacks; it then gets
// the next best.
template <class Args, int64_t kLeft = TargetsFor<Args>(CONTRAFLOW_DETAIL_BUILT_TARGETS)>
void Dispatch(Context& ctx, const Args& args) {
  constexpr int64_t kBest = BestOf(kLeft);
  if constexpr (kLeft != kBest) {
    if (StateOf(ctx).target > kBest) return Dispatch<Args, kLeft - kBest>(ctx, args);
  }
  TargetKernels<kBest>::Run(ctx, args);
}

}  // namespace CONTRAFLOW_DETAIL_TABLE

#endif  // CONTRAFLOW_SIMD_TARGET_TABLE_H_
