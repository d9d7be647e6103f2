// Table lookup and its scatter.

#if defined(CONTRAFLOW_SIMD_ROWS_EMBEDDING_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_EMBEDDING_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_EMBEDDING_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_EMBEDDING_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "contraflow/simd/args/embedding.h"
#include "contraflow/simd/operand-inl.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

template <class D>
void Run(D d, Context& ctx, const EmbeddingArgs& args) {
  const Operand table = Plain(args.table);
  ForRows(ctx, args.tokens.size(), table.cols(), [&](Piece row, ScratchCursor scratch) HWY_ATTR {
    float* buffer = TableRowScratch(scratch, row.size).row;
    float* y = Destination(args.y, row, buffer);
    const auto token = static_cast<size_t>(args.tokens[row.row]);
    SetScaled(d, args.scale, ReadRow(d, table, 0, token, {0, row.size}, buffer), row.size, y);
    Commit(d, y, args.y, row);
  });
}

// Sorting by token gives each row of the table one owner, who sums its uses in order.
template <class D>
void Run(D d, Context& ctx, const EmbeddingVJPArgs& args) {
  const size_t cols = args.dy.cols();
  const size_t count = args.tokens.size();
  if (args.dtable.mode == GradientMode::kOverwrite) {
    ForRows(ctx, args.dtable.view.rows(), cols,
            [&](Piece row, ScratchCursor /*scratch*/) HWY_ATTR { CommitZeros(args.dtable, row); });
  }
  constexpr int kRowBits = 33;
  ScratchCursor shared = SharedScratch(ctx);
  uint64_t* uses = EmbeddingVJPArgs::Shared(shared, count).uses;
  for (size_t row = 0; row < count; ++row)
    uses[row] = static_cast<uint64_t>(args.tokens[row]) << kRowBits | row;
  std::sort(uses, uses + count);
  ForRows(ctx, count, cols, [&](Piece first, ScratchCursor scratch) HWY_ATTR {
    const uint64_t token = uses[first.row] >> kRowBits;
    if (first.row > 0 && uses[first.row - 1] >> kRowBits == token) return;
    if (static_cast<Token>(token) == args.options.padding_token) return;
    float* sum = TableRowScratch(scratch, cols).row;
    std::fill_n(sum, cols, 0.0f);
    for (size_t i = first.row; i < count && uses[i] >> kRowBits == token; ++i) {
      AddPiece(d, args.dy, {uses[i] - (token << kRowBits), 0, cols}, sum);
    }
    SetScaled(d, args.options.scale, sum, cols, sum);
    Commit(d, sum, args.dtable, {token, 0, cols});
  });
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_EMBEDDING_INL_H_
