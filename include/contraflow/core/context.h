// Threads, scratch memory and the SIMD target. The library has no other state, so two contexts work
// from two threads; one context serves one thread at a time.

#ifndef CONTRAFLOW_CORE_CONTEXT_H_
#define CONTRAFLOW_CORE_CONTEXT_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "contraflow/core/arena.h"
#include "contraflow/core/buffer.h"
#include "contraflow/core/cores.h"
#include "contraflow/core/cpu_features.h"
#include "contraflow/core/epoch.h"
#include "contraflow/core/executor.h"
#include "contraflow/core/float_mode.h"
#include "contraflow/core/matrix_library.h"
#include "contraflow/core/product_precision.h"
#include "contraflow/core/profile.h"
#include "contraflow/core/targets.h"
#include "contraflow/core/thread_pool.h"

namespace contraflow {

// How products of bf16 activations are computed. Both ways accumulate in f32.
enum class Bf16Method : uint8_t {
  kAuto,   // the dot product on CPUs where it is the faster instruction
  kDot,    // the bf16 dot product, on targets that have one
  kWiden,  // widen to f32 while packing
};

struct ContextOptions {
  size_t threads = 0;            // 0: the physical cores that this process may use
  std::string target = {};       // one of Targets(); empty: the best
  Executor* executor = nullptr;  // the host's threads instead of ours; must outlive the context
  Bf16Method bf16_method = Bf16Method::kAuto;
  MatrixLibrary matrix_library = {};  // for products in f32 and bf16; default: our own kernels
};

namespace detail {

inline constexpr size_t kMaxThreads = 4096;

struct ScratchSize {
  size_t shared = 0;
  size_t per_worker = 0;
};

// A place in the list of product kernels of one SIMD target. Only that target's code knows its
// list, so the context's first product of each precision makes the choice.
struct ProductKernelChoice {
  int64_t target = 0;  // 0: not chosen yet
  size_t index = 0;
};

// The part of a context that only ops and kernels touch.
struct ContextState {
  void Reserve(ScratchSize size, size_t workers) {
    if (size.shared != 0) shared_contents.Advance();
    const ScratchSize grown = {std::max(scratch.shared, size.shared),
                               std::max(scratch.per_worker, RoundUp(size.per_worker, kCacheLine))};
    if (!planning) {
      shared_memory.Reserve(grown.shared);
      worker_memory.Reserve(CheckedProduct(grown.per_worker, workers));
    }
    // Last, or every later op would ask again for a size that was refused.
    scratch = grown;
  }

  std::byte* worker_scratch(size_t worker) const {
    return worker_memory.data() + worker * scratch.per_worker;
  }

  Executor* executor = nullptr;
  int64_t target = 0;
  Bf16Method bf16_method = Bf16Method::kAuto;
  std::array<ProductKernelChoice, kProductPrecisions> product_kernels;
  bool avx_vnni = false;
  size_t cache_bytes = 0;  // of the second level; 0: unknown
  LibraryFacts library;
  std::vector<std::unique_ptr<GemmWorker>> gemm_workers;  // empty without a library
  // Ops only note the scratch that they would need. That is how memory is known beforehand.
  bool planning = false;
  bool runs_own_kernel = false;
  ScratchSize scratch;
  ScratchSize declared_scratch;  // by the running kernel, which may take no more
  Buffer shared_memory;
  Epoch shared_contents;
  Buffer worker_memory;
  Arena temporaries;  // what an op of several kernels hands from one to the next
  Profile* profile = nullptr;
  std::string_view stage;
};

}  // namespace detail

class Context {
 public:
  explicit Context(const ContextOptions& options = {},
                   int64_t built_targets = detail::BuiltTargets())
      : executor_(options.executor) {
    detail::Require(options.threads <= detail::kMaxThreads, "Context: ", options.threads,
                    " threads exceed the limit of ", detail::kMaxThreads);
    state_.target = detail::ChooseTarget(options.target, built_targets);
    state_.bf16_method = options.bf16_method;
    state_.avx_vnni = detail::HasAvxVnni();
    state_.cache_bytes = detail::SecondLevelCacheBytes();
    state_.library = StateOf(options.matrix_library);
    if (executor_ == nullptr) {
      const detail::CpuAllowance logical;
      pool_ = std::make_unique<detail::ThreadPool>(
          options.threads != 0 ? options.threads : detail::Physical(logical).Whole(),
          logical.Whole());
      executor_ = pool_.get();
    }
    threads_ = executor_->workers();
    detail::Require(threads_ > 0, "Context: the executor has no workers");
    state_.executor = executor_;
    while (state_.library.make_worker != nullptr && state_.gemm_workers.size() < threads_)
      state_.gemm_workers.push_back(state_.library.make_worker());
  }

  size_t threads() const { return threads_; }
  std::string_view target() const { return hwy::TargetName(state_.target); }
  MatrixLibrary matrix_library() const { return MatrixLibrary(state_.library); }

  // Ops add their time to `profile` until this is called with nullptr.
  void set_profile(Profile* profile) { state_.profile = profile; }

  // Calls `function(task, worker)` for each task, with denormals flushed. Tasks must not throw or
  // call ops on this context.
  template <class Function>
  void ParallelFor(size_t tasks, const Function& function) {
    const auto in_kernel_mode = [&function](size_t task, size_t worker) {
      const detail::KernelFloatMode mode;
      function(task, worker);
    };
    if (tasks > 1) return executor_->Run(tasks, TaskFunction(&in_kernel_mode));
    if (tasks == 1) in_kernel_mode(0, 0);
  }

  friend detail::ContextState& StateOf(Context& ctx) { return ctx.state_; }

 private:
  std::unique_ptr<detail::ThreadPool> pool_;
  Executor* executor_;
  size_t threads_ = 1;
  detail::ContextState state_;
};

// Files the ops that run during its life under `name`, a literal, in the context's profile.
class ProfileStage {
 public:
  ProfileStage(Context& ctx, std::string_view name)
      : stage_(StateOf(ctx).stage), outer_(std::exchange(stage_, name)) {}
  ~ProfileStage() { stage_ = outer_; }
  ProfileStage(const ProfileStage&) = delete;
  ProfileStage& operator=(const ProfileStage&) = delete;

 private:
  std::string_view& stage_;
  std::string_view outer_;
};

}  // namespace contraflow

#endif  // CONTRAFLOW_CORE_CONTEXT_H_
