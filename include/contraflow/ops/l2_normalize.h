// For each row, y = x / max(sqrt(sum(x^2)), epsilon). The VJP takes x again. y may lie exactly on
// x, and dx exactly on x or dy.

#ifndef CONTRAFLOW_OPS_L2_NORMALIZE_H_
#define CONTRAFLOW_OPS_L2_NORMALIZE_H_

#include "contraflow/ops/check.h"
#include "contraflow/ops/short_rows.h"
#include "contraflow/simd/args/row_maps.h"

namespace contraflow {

struct L2NormalizeOptions {
  float epsilon = 1e-12f;
};

namespace detail {

inline float CheckedEpsilon(const char* op, const L2NormalizeOptions& options) {
  Require(IsFinite(options.epsilon) && options.epsilon > 0, op,
          ": epsilon must be finite and positive, not ", options.epsilon);
  return options.epsilon;
}

}  // namespace detail

template <Input X>
void L2Normalize(Runner auto&& ctx, const X& x, Output auto&& y,
                 const L2NormalizeOptions& options = {}) {
  constexpr const char* kOp = "L2Normalize";
  CONTRAFLOW_CHECK_SHAPE(kOp, y, x);
  detail::CheckAliasing(ctx, kOp, {{"y", y}}, {}, {{"part of x", x}});
  detail::LaunchRows<X::kCols>(ctx, kOp,
                               detail::RowMapArgs{.map = detail::RowMap::kL2Normalize,
                                                  .x = x,
                                                  .out = Overwrite(y),
                                                  .epsilon = detail::CheckedEpsilon(kOp, options)});
}

template <Input X>
void L2NormalizeVJP(Runner auto&& ctx, const X& x, const Input auto& dy, GradientOutput auto dx,
                    const L2NormalizeOptions& options = {}) {
  constexpr const char* kOp = "L2NormalizeVJP";
  CONTRAFLOW_CHECK_SHAPE(kOp, dy, x);
  CONTRAFLOW_CHECK_SHAPE(kOp, dx, x);
  detail::CheckAliasing(ctx, kOp, {{"dx", dx}}, {}, {{"part of x", x}, {"part of dy", dy}});
  if (!dx.wanted()) return;
  detail::LaunchRows<X::kCols>(ctx, kOp,
                               detail::RowMapArgs{.map = detail::RowMap::kL2NormalizeVJP,
                                                  .x = x,
                                                  .dy = dy,
                                                  .out = dx,
                                                  .epsilon = detail::CheckedEpsilon(kOp, options)});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_L2_NORMALIZE_H_
