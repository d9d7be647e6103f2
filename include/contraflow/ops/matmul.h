// y = x w' + bias, for w [out, in], x [rows, in], bias [out] and y [rows, out]. It is the simplest
// case of ops/projections.h, and checks static shapes when compiling.
// Sums are f32. If x is bf16, other operands may be rounded to bf16 too. No output may share
// elements with anything.

#ifndef CONTRAFLOW_OPS_MATMUL_H_
#define CONTRAFLOW_OPS_MATMUL_H_

#include "contraflow/core/weights.h"
#include "contraflow/ops/check.h"
#include "contraflow/ops/projection_products.h"

namespace contraflow {
namespace detail {

void MatMul(Runner auto& ctx, const WeightInput auto& w, AnyConstView bias, const Input auto& x,
            Output auto& y) {
  CONTRAFLOW_CHECK_EXTENT("MatMul", Cols, x, Cols, w);
  CONTRAFLOW_CHECK_EXTENT("MatMul", Rows, y, Rows, x);
  CONTRAFLOW_CHECK_EXTENT("MatMul", Cols, y, Rows, w);
  CheckAliasing(ctx, "MatMul", {{"y", y}}, {{"w", w}, {"bias", bias}, {"x", x}});
  const Projection only[] = {{.w = w, .bias = bias, .y = y}};
  MultiplyProjections<1>(ctx, x, only);
}

}  // namespace detail

void MatMul(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x, Output auto&& y) {
  detail::MatMul(ctx, w, AnyConstView(), x, y);
}

void MatMul(Runner auto&& ctx, const WeightInput auto& w, const Input auto& bias,
            const Input auto& x, Output auto&& y) {
  CONTRAFLOW_CHECK_VECTOR("MatMul", bias, Rows, w);
  detail::MatMul(ctx, w, bias, x, y);
}

// dw = dy' x, dbias = the sum of dy's rows, dx = dy w.
void MatMulVJP(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x,
               const Input auto& dy, GradientOutput auto dw, GradientOutput auto dbias,
               GradientOutput auto dx) {
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Cols, x, Cols, w);
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Rows, dy, Rows, x);
  CONTRAFLOW_CHECK_EXTENT("MatMulVJP", Cols, dy, Rows, w);
  CONTRAFLOW_CHECK_SHAPE("MatMulVJP", dw, w);
  CONTRAFLOW_CHECK_VECTOR("MatMulVJP", dbias, Rows, w);
  CONTRAFLOW_CHECK_SHAPE("MatMulVJP", dx, x);
  detail::CheckAliasing(ctx, "MatMulVJP", {{"dw", dw}, {"dbias", dbias}, {"dx", dx}},
                        {{"w", w}, {"x", x}, {"dy", dy}});
  const ProjectionVJP only[] = {{.w = w, .dy = dy, .dw = dw, .dbias = dbias}};
  detail::MultiplyProjectionsVJP<1>(ctx, x, only, {detail::PreparedGradients{.dsum = dy}}, dx);
}

void MatMulVJP(Runner auto&& ctx, const WeightInput auto& w, const Input auto& x,
               const Input auto& dy, GradientOutput auto dw, GradientOutput auto dx) {
  MatMulVJP(ctx, w, x, dy, dw, kSkip, dx);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_MATMUL_H_
