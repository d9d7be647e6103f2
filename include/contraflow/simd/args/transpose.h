// What the kernel is given that transposes a whole matrix.

#ifndef CONTRAFLOW_SIMD_ARGS_TRANSPOSE_H_
#define CONTRAFLOW_SIMD_ARGS_TRANSPOSE_H_

#include <cstddef>

#include "contraflow/simd/args/common.h"

namespace contraflow::detail {

struct TransposeArgs {
  static constexpr size_t kSide = 64;  // of the squares that pass through the first-level cache

  AnyConstView x;
  AnyGradient out;

  struct Worker {
    explicit Worker(ScratchCursor& cursor)
        : before(cursor.Take(kSide * kSide)), after(cursor.Take(kSide * kSide)) {}
    float *before, *after;
  };

  ScratchSize scratch(size_t /*workers*/) const { return {.per_worker = BytesOf<Worker>()}; }
  Work work() const { return Traffic({x, out.view}); }
};

}  // namespace contraflow::detail

#endif  // CONTRAFLOW_SIMD_ARGS_TRANSPOSE_H_
