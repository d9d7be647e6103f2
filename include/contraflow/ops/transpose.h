// y = x', for x [rows, cols] and y [cols, rows]. The output may not share elements with the input.

#ifndef CONTRAFLOW_OPS_TRANSPOSE_H_
#define CONTRAFLOW_OPS_TRANSPOSE_H_

#include "contraflow/ops/check.h"
#include "contraflow/simd/args/transpose.h"
#include "contraflow/simd/launch.h"

namespace contraflow {

namespace detail {

void TransposeInto(Runner auto& ctx, const char* op, const Input auto& input,
                   GradientOutput auto output) {
  CONTRAFLOW_CHECK_EXTENT(op, Rows, output, Cols, input);
  CONTRAFLOW_CHECK_EXTENT(op, Cols, output, Rows, input);
  CheckAliasing(ctx, op, {{"the output", output}}, {{"the input", input}});
  if (output.wanted()) Launch(ctx, op, TransposeArgs{input, output});
}

}  // namespace detail

void Transpose(Runner auto&& ctx, const Input auto& x, Output auto&& y) {
  detail::TransposeInto(ctx, "Transpose", x, Overwrite(y));
}

void TransposeVJP(Runner auto&& ctx, const Input auto& dy, GradientOutput auto dx) {
  detail::TransposeInto(ctx, "TransposeVJP", dy, dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_TRANSPOSE_H_
