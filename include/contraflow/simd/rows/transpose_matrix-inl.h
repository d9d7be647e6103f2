// Transposes a matrix of any type, a square at a time.

#if defined(CONTRAFLOW_SIMD_ROWS_TRANSPOSE_MATRIX_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_TRANSPOSE_MATRIX_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_TRANSPOSE_MATRIX_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_TRANSPOSE_MATRIX_INL_H_
#endif

#include <algorithm>
#include <cstddef>

#include "contraflow/simd/args/transpose.h"
#include "contraflow/simd/products/transpose-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class D>
void Run(D d, Context& ctx, const TransposeArgs& args) {
  constexpr size_t kSide = TransposeArgs::kSide;
  const size_t across = DivideUp(args.x.cols(), kSide), down = DivideUp(args.x.rows(), kSide);
  ForRows(ctx, across * down, kSide * kSide, [&](Piece task, ScratchCursor scratch) HWY_ATTR {
    const TransposeArgs::Worker buffers(scratch);
    const size_t top = task.row % down * kSide, left = task.row / down * kSide;
    const size_t rows = std::min(kSide, args.x.rows() - top),
                 cols = std::min(kSide, args.x.cols() - left);
    for (size_t i = 0; i < rows; ++i)
      Widen(d, args.x, {top + i, left, cols}, buffers.before + i * kSide);
    for (size_t i = 0; i < rows; i += kSquareSide)
      Transpose(d, buffers.before + i * kSide, kSide, std::min(kSquareSide, rows - i), cols,
                buffers.after + i, kSide);
    for (size_t i = 0; i < cols; ++i)
      Write(d, buffers.after + i * kSide, args.out, {left + i, top, rows});
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_TRANSPOSE_MATRIX_INL_H_
