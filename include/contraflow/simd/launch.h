// The way from an op to its kernel: reserve scratch, fix the floating-point mode, time it if asked,
// and pick the SIMD target.

#ifndef CONTRAFLOW_SIMD_LAUNCH_H_
#define CONTRAFLOW_SIMD_LAUNCH_H_

#include <chrono>
#include <cstddef>
#include <type_traits>

#include "contraflow/core/context.h"
#include "contraflow/core/runner.h"
#include "contraflow/simd/args/common.h"
#include "contraflow/simd/dispatch.h"

namespace contraflow::detail {

// Prefetchers run on past the end of a buffer, and would fetch lines that the next worker writes.
constexpr ScratchSize WithWorkersApart(ScratchSize size, size_t workers) {
  constexpr size_t kPage = 4096;
  if (workers > 1 && size.per_worker != 0) size.per_worker += kPage;
  return size;
}

template <class Kernel, class Args>
void LaunchWith(const Kernel& kernel, Context& ctx, const char* op, const Args& args) {
  using Clock = std::chrono::steady_clock;
  ContextState& state = StateOf(ctx);
  if constexpr (!std::is_base_of_v<WithoutScratch, Args>) {
    Require(!state.runs_own_kernel, op,
            ": the kernel of an op of your own must not call other ops");
    state.declared_scratch = args.scratch(ctx.threads());
    state.Reserve(WithWorkersApart(state.declared_scratch, ctx.threads()), ctx.threads());
  }
  if (state.planning) return;
  const KernelFloatMode mode;
  if (state.profile == nullptr) return kernel(ctx, args);

  const Clock::time_point start = Clock::now();
  kernel(ctx, args);
  const std::chrono::duration<double> elapsed = Clock::now() - start;
  const Work work = args.work();
  state.profile->Add({state.stage, op, 1, elapsed.count(), work.flops, work.bytes});
}

// Ops find this through its arguments.
template <Runner R, class Args>
void Launch(R& runner, const char* op, const Args& args) {
  if constexpr (requires { typename R::Kernels; }) {
    LaunchWith(&R::Kernels::template Run<Args>, runner, op, args);
  } else {
    LaunchWith(&Dispatch<Args>, runner, op, args);
  }
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_LAUNCH_H_
