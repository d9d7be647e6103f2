// A kernel's scratch is a struct whose constructor takes each buffer from a cursor. The kernel runs
// that constructor on the context's memory, and `scratch()` runs it on a cursor that only counts,
// so the size is stated once. The struct is named `Shared` or `Worker`, after the memory it takes.
//
// Sizes follow from shapes, and never shrink as rows are added, so that a memory plan covers every
// smaller batch.

#ifndef CONTRAFLOW_SIMD_ARGS_SCRATCH_H_
#define CONTRAFLOW_SIMD_ARGS_SCRATCH_H_

#include <cstddef>
#include <limits>

#include "contraflow/core/buffer.h"
#include "contraflow/core/context.h"
#include "hwy/base.h"

namespace contraflow::detail {

// What ScratchCursor::Take uses up.
template <class T>
constexpr size_t BytesFor(size_t count) {
  return RoundUp(count * sizeof(T), kCacheLine);
}

// A fault of the kernel, not of its input, and tasks must not throw.
[[noreturn]] HWY_NOINLINE inline void AbortOnOverrun(size_t taken, size_t declared) {
  HWY_ABORT("contraflow: a kernel takes %.0f bytes of scratch but declared %.0f",
            static_cast<double>(taken), static_cast<double>(declared));
}

class ScratchCursor {
 public:
  // Counts, and hands out null.
  ScratchCursor() = default;
  ScratchCursor(std::byte* memory, size_t bytes) : memory_(memory), capacity_(bytes) {}

  template <class T = float>
  T* Take(size_t count) {
    const size_t begin = used_;
    used_ += BytesFor<T>(count);
    // In every build: it costs one comparison, and a host that is being debugged usually links
    // optimised kernels.
    if (used_ > capacity_) [[unlikely]]
      AbortOnOverrun(used_, capacity_);
    return memory_ != nullptr ? reinterpret_cast<T*>(memory_ + begin) : nullptr;
  }

  size_t used() const { return used_; }
  size_t left() const { return capacity_ - used_; }

 private:
  std::byte* memory_ = nullptr;
  size_t capacity_ = std::numeric_limits<size_t>::max();
  size_t used_ = 0;
};

// What `Buffers(cursor, arguments...)` takes.
template <class Buffers, class... Arguments>
size_t BytesOf(const Arguments&... arguments) {
  ScratchCursor counter;
  [[maybe_unused]] const Buffers buffers(counter, arguments...);
  return counter.used();
}

// These end where the running kernel said, however much an earlier one made the context reserve.
inline ScratchCursor SharedScratch(Context& ctx) {
  return {StateOf(ctx).shared_memory.data(), StateOf(ctx).declared_scratch.shared};
}
inline ScratchCursor WorkerScratch(Context& ctx, size_t worker) {
  return {StateOf(ctx).worker_scratch(worker), StateOf(ctx).declared_scratch.per_worker};
}

template <class Args>
typename Args::Shared TakeShared(Context& ctx, const Args& args) {
  ScratchCursor cursor = SharedScratch(ctx);
  return {cursor, args};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_SCRATCH_H_
