// A kernel's scratch is a struct whose constructor takes each buffer from a cursor. The kernel runs
// that constructor on the context's memory, and `scratch()` runs it on a cursor that only counts,
// so the size is stated once.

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

class ScratchCursor {
 public:
  // Counts, and hands out null.
  ScratchCursor() = default;
  ScratchCursor(std::byte* memory, size_t bytes) : memory_(memory), capacity_(bytes) {}

  template <class T = float>
  T* Take(size_t count) {
    const size_t begin = used_;
    used_ += BytesFor<T>(count);
    HWY_DASSERT(used_ <= capacity_);
    return memory_ != nullptr ? reinterpret_cast<T*>(memory_ + begin) : nullptr;
  }

  size_t used() const { return used_; }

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

inline ScratchCursor SharedScratch(Context& ctx) {
  return {StateOf(ctx).shared_memory.data(), StateOf(ctx).scratch.shared};
}
inline ScratchCursor WorkerScratch(Context& ctx, size_t worker) {
  return {StateOf(ctx).worker_scratch(worker), StateOf(ctx).scratch.per_worker};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_SCRATCH_H_
