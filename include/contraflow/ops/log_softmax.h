// For each row, y = x - log(sum(exp(x))). The VJP takes y. y may lie exactly on x, and dx exactly
// on y or dy.

#ifndef CONTRAFLOW_OPS_LOG_SOFTMAX_H_
#define CONTRAFLOW_OPS_LOG_SOFTMAX_H_

#include "contraflow/ops/check.h"
#include "contraflow/ops/short_rows.h"
#include "contraflow/simd/args/row_maps.h"

namespace contraflow {

template <Input X>
void LogSoftmax(Runner auto&& ctx, const X& x, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE("LogSoftmax", y, x);
  detail::CheckAliasing(ctx, "LogSoftmax", {{"y", y}}, {}, {{"part of x", x}});
  detail::LaunchRows<X::kCols>(
      ctx, "LogSoftmax",
      detail::RowMapArgs{.map = detail::RowMap::kLogSoftmax, .x = x, .out = Overwrite(y)});
}

template <Input Y>
void LogSoftmaxVJP(Runner auto&& ctx, const Y& y, const Input auto& dy, GradientOutput auto dx) {
  CONTRAFLOW_CHECK_SHAPE("LogSoftmaxVJP", dy, y);
  CONTRAFLOW_CHECK_SHAPE("LogSoftmaxVJP", dx, y);
  detail::CheckAliasing(ctx, "LogSoftmaxVJP", {{"dx", dx}}, {},
                        {{"part of y", y}, {"part of dy", dy}});
  if (!dx.wanted()) return;
  detail::LaunchRows<Y::kCols>(
      ctx, "LogSoftmaxVJP",
      detail::RowMapArgs{.map = detail::RowMap::kLogSoftmaxVJP, .x = y, .dy = dy, .out = dx});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_LOG_SOFTMAX_H_
