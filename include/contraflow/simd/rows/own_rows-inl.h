// Walks the rows of a user's own op, and gives its body each in f32.

#if defined(CONTRAFLOW_SIMD_ROWS_OWN_ROWS_INL_H_) == defined(CONTRAFLOW_TARGET_TOGGLE)
#ifdef CONTRAFLOW_SIMD_ROWS_OWN_ROWS_INL_H_
#undef CONTRAFLOW_SIMD_ROWS_OWN_ROWS_INL_H_
#else
#define CONTRAFLOW_SIMD_ROWS_OWN_ROWS_INL_H_
#endif

#include <algorithm>
#include <cstddef>
#include <utility>

#include "contraflow/core/op_row.h"
#include "contraflow/simd/args/own_op.h"
#include "contraflow/simd/rows/rows-inl.h"

HWY_BEFORE_NAMESPACE();
CONTRAFLOW_BEGIN_KERNELS

inline void RequireRowsMatch(const OwnOpArgs& args) {
  for (size_t i = 0; i < OwnOpArgs::kMostOperands; ++i) {
    const AnyConstView &in = args.inputs[i], out = args.outputs[i].view;
    Require(in.rows() == args.rows() || in.rows() == 1 || in.cols() == 0, args.name, ": input ", i,
            " has ", in.rows(), " rows, but must have one or the ", args.rows(), " of the first");
    Require(out.rows() == args.rows() || !args.outputs[i].wanted(), args.name, ": output ", i,
            " has ", out.rows(), " rows, but the first input has ", args.rows());
  }
}

template <class D, class Body>
HWY_INLINE void RunOwnRow(D d, const OwnOpArgs& args, const OwnOpArgs::Worker& buffers, OpRow& row,
                          const Body& body) {
  for (size_t i = 0; i < OwnOpArgs::kMostOperands; ++i) {
    const AnyConstView& in = args.inputs[i];
    const Piece from = {in.rows() == 1 ? 0 : row.index, 0, in.cols()},
                to = {row.index, 0, args.outputs[i].view.cols()};
    if (from.size != 0) row.in[i] = {Read(d, in, from, buffers.in[i]), from.size};
    if (to.size != 0) row.out[i] = {Destination(args.outputs[i], to, buffers.out[i]), to.size};
  }
  body(std::as_const(row));
  for (size_t i = 0; i < OwnOpArgs::kMostOperands; ++i) {
    if (!row.out[i].empty())
      Commit(d, row.out[i].data(), args.outputs[i], {row.index, 0, row.out[i].size()});
  }
}

// Each task has sums of its own, and their number depends on the shape alone.
template <class D, class Body>
void ForOwnRows(D d, Context& ctx, const OwnOpArgs& args, const Body& body) {
  static_assert(OpRow().in.size() == OwnOpArgs::kMostOperands);
  RequireRowsMatch(args);
  const size_t step = RowsPerPartialSum(args.rows(), args.width());
  const OwnOpArgs::Shared shared = TakeShared(ctx, args);
  ForRanges(ctx, args.rows(), step, [&](Range rows, ScratchCursor scratch) HWY_ATTR {
    const OwnOpArgs::Worker buffers(scratch, args);
    OpRow row = {.scratch = {buffers.own, args.worker_floats}};
    for (size_t i = 0; i < OwnOpArgs::kMostOperands; ++i) {
      const size_t cols = args.sums[i].view.cols();
      row.sums[i] = {shared.partial_sums[i] + rows.begin / step * cols, cols};
      std::ranges::fill(row.sums[i], 0.0f);
    }
    for (row.index = rows.begin; row.index < rows.end; ++row.index)
      RunOwnRow(d, args, buffers, row, body);
  });
  for (size_t i = 0; i < OwnOpArgs::kMostOperands; ++i) {
    const size_t cols = args.sums[i].view.cols();
    Run(d, ctx,
        SumRowsArgs{FloatRows(shared.partial_sums[i], DivideUp(args.rows(), step), cols, cols),
                    args.sums[i]});
  }
}

CONTRAFLOW_END_KERNELS
HWY_AFTER_NAMESPACE();

#endif  // CONTRAFLOW_SIMD_ROWS_OWN_ROWS_INL_H_
