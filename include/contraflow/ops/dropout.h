// y = x / (1 - rate) where mask.Keeps(row, column), and x * 0 elsewhere. Nothing is saved: the VJP
// rebuilds the mask. The output may lie exactly on the input.

#ifndef CONTRAFLOW_OPS_DROPOUT_H_
#define CONTRAFLOW_OPS_DROPOUT_H_

#include "contraflow/core/random.h"
#include "contraflow/ops/elementwise.h"

namespace contraflow {

void Dropout(Runner auto&& ctx, const DropoutMask& mask, const Input auto& x, Output auto&& y) {
  CONTRAFLOW_CHECK_SHAPE("Dropout", y, x);
  detail::CheckDropout("Dropout", mask);
  detail::LaunchPointwise(ctx, "Dropout",
                          detail::DropoutArgs{{.in = {x}, .out = {Overwrite(y)}}, mask});
}

void DropoutVJP(Runner auto&& ctx, const DropoutMask& mask, const Input auto& dy,
                GradientOutput auto dx) {
  CONTRAFLOW_CHECK_SHAPE("DropoutVJP", dx, dy);
  detail::CheckDropout("DropoutVJP", mask);
  detail::LaunchPointwise(ctx, "DropoutVJP", detail::DropoutArgs{{.in = {dy}, .out = {dx}}, mask});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_DROPOUT_H_
