// Shares a walk along sequences among the workers, a strip of channels for each task.

#if defined(CONTRAFLOW_SIMD_SEQUENCES_STRIPS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_SEQUENCES_STRIPS_INL_H_
#undef CONTRAFLOW_SIMD_SEQUENCES_STRIPS_INL_H_
#else
#define CONTRAFLOW_SIMD_SEQUENCES_STRIPS_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/core/context.h"
#include "contraflow/simd/args/recurrence.h"
#include "contraflow/simd/args/scratch.h"
#include "contraflow/simd/lanes-inl.h"
#include "contraflow/simd/target_table.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

// Calls `body(sequence, channels, worker's scratch)` in parallel.
template <class Body>
void ForSequenceBlocks(Context& ctx, const SequenceWalk& walk, size_t width, const Body& body) {
  const size_t blocks = DivideUp(walk.x.cols(), width);
  ctx.ParallelFor(walk.sequences() * blocks, [&](size_t task, size_t worker) HWY_ATTR {
    const size_t begin = task % blocks * width;
    body(task / blocks, Range{begin, std::min(begin + width, walk.x.cols())},
         WorkerScratch(ctx, worker));
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_SEQUENCES_STRIPS_INL_H_
