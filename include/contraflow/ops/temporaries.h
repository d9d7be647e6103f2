// The matrices that an op of several kernels hands from one kernel to the next. They lie in the
// context, beside the kernels' own scratch, and last until the op returns.

#ifndef CONTRAFLOW_OPS_TEMPORARIES_H_
#define CONTRAFLOW_OPS_TEMPORARIES_H_

#include <cstddef>
#include <memory>
#include <span>

#include "contraflow/core/arena.h"
#include "contraflow/core/context.h"

namespace contraflow::detail {

class Temporaries {
 public:
  explicit Temporaries(Context& ctx) : arena_(Grown(StateOf(ctx).temporaries)), scope_(arena_) {}

  AnyView Take(ElementType type, size_t rows, size_t cols) const {
    return PushMatrix(arena_, type, rows, cols);
  }
  AnyView TakeF32(size_t rows, size_t cols) const { return Take(ElementType::kF32, rows, cols); }

  // The op itself writes such a list, so it cannot be part of a memory plan.
  template <class T>
  std::span<T> TakeList(size_t count, const T& value) const {
    T* first = reinterpret_cast<T*>(arena_.Push(CheckedProduct(count, sizeof(T))));
    std::uninitialized_fill_n(first, count, value);
    return {first, count};
  }

 private:
  static Arena& Grown(Arena& arena) {
    if (arena.top() == 0) arena.Reset();
    return arena;
  }

  Arena& arena_;
  ArenaScope scope_;
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_OPS_TEMPORARIES_H_
