// A stack of matrices. Once it has grown to the size of a pass, later passes allocate nothing.

#ifndef CONTRAFLOW_CORE_ARENA_H_
#define CONTRAFLOW_CORE_ARENA_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "contraflow/core/any_view.h"
#include "contraflow/core/buffer.h"
#include "contraflow/core/element.h"
#include "contraflow/core/error.h"

namespace contraflow::detail {

// Stands for memory while a pass is being planned. Nothing reads or writes it.
inline std::byte* PlannedAddress() {
  return reinterpret_cast<std::byte*>(uintptr_t{1} << 12);  // NOLINT(performance-no-int-to-ptr)
}

class Arena {
 public:
  explicit Arena(bool planning = false) : planning_(planning) {}

  std::byte* Push(size_t bytes) {
    const size_t begin = top_;
    const size_t end = begin + RoundUp(bytes, kCacheLine);
    std::byte* memory = PlannedAddress();
    if (!planning_ && bytes != 0) {
      memory = end <= block_.size()
                   ? block_.data() + begin
                   : overflow_.emplace_back(Overflow{begin, Buffer(bytes)}).memory.data();
    }
    // Last, or Reset would ask again for a size that was refused.
    top_ = end;
    peak_ = std::max(peak_, top_);
    return memory;
  }

  void PopTo(size_t top) {
    while (!overflow_.empty() && overflow_.back().begin >= top) overflow_.pop_back();
    top_ = top;
  }

  // Empties the stack, and makes room in one block for `bytes` or for the most that it has held.
  void Reset(size_t bytes = 0) {
    PopTo(0);
    if (!planning_) block_.Reserve(std::max(bytes, peak_));
  }

  size_t top() const { return top_; }
  size_t peak() const { return peak_; }

 private:
  struct Overflow {
    size_t begin;
    Buffer memory;
  };

  bool planning_;
  Buffer block_;
  std::vector<Overflow> overflow_;
  size_t top_ = 0, peak_ = 0;
};

// Frees what was pushed during its life.
class ArenaScope {
 public:
  explicit ArenaScope(Arena& arena) : arena_(arena), top_(arena.top()) {}
  ~ArenaScope() { arena_.PopTo(top_); }
  ArenaScope(const ArenaScope&) = delete;
  ArenaScope& operator=(const ArenaScope&) = delete;

 private:
  Arena& arena_;
  size_t top_;
};

enum class RowLayout : uint8_t { kPadded, kDense };

inline AnyView PushMatrix(Arena& arena, ElementType type, size_t rows, size_t cols,
                          RowLayout layout = RowLayout::kPadded) {
  const size_t stride = layout == RowLayout::kPadded ? PaddedStride(cols, SizeOf(type)) : cols;
  return {arena.Push(CheckedProduct(rows, stride * SizeOf(type))), type, rows, cols, stride};
}

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_CORE_ARENA_H_
