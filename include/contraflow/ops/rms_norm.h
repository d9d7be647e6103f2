// For each row, y = x / sqrt(mean(x^2) + epsilon) * gain, where the gain is w or 1 + w.
// The VJP takes x again. y may lie exactly on x, and dx exactly on x or dy.

#ifndef CONTRAFLOW_OPS_RMS_NORM_H_
#define CONTRAFLOW_OPS_RMS_NORM_H_

#include "contraflow/ops/check.h"
#include "contraflow/ops/short_rows.h"
#include "contraflow/simd/args/norm.h"

namespace contraflow {

struct RMSNormOptions {
  float epsilon = 1e-6f;
  bool unit_offset = false;  // the gain is 1 + w, as in Gemma
};

namespace detail {

inline NormShape RMSNormShape(AnyConstView w, AnyConstView x, const RMSNormOptions& options) {
  return {.gain = w,
          .x = x,
          .gain_offset = options.unit_offset ? 1.0f : 0.0f,
          .epsilon = options.epsilon};
}

}  // namespace detail

void RMSNorm(Runner auto&& ctx, const Input auto& w, const Input auto& x, Output auto&& y,
             const RMSNormOptions& options = {}) {
  CONTRAFLOW_CHECK_VECTOR("RMSNorm", w, Cols, x);
  CONTRAFLOW_CHECK_SHAPE("RMSNorm", y, x);
  detail::CheckAliasing(ctx, "RMSNorm", {{"y", y}}, {{"w", w}}, {{"part of x", x}});
  detail::LaunchRows<detail::kColsOf<decltype(x)>>(
      ctx, "RMSNorm", detail::NormArgs{detail::RMSNormShape(w, x, options), /*bias=*/{}, y});
}

void RMSNormVJP(Runner auto&& ctx, const Input auto& w, const Input auto& x, const Input auto& dy,
                GradientOutput auto dw, GradientOutput auto dx,
                const RMSNormOptions& options = {}) {
  CONTRAFLOW_CHECK_VECTOR("RMSNormVJP", w, Cols, x);
  CONTRAFLOW_CHECK_SHAPE("RMSNormVJP", dy, x);
  CONTRAFLOW_CHECK_SHAPE("RMSNormVJP", dw, w);
  CONTRAFLOW_CHECK_SHAPE("RMSNormVJP", dx, x);
  detail::CheckAliasing(ctx, "RMSNormVJP", {{"dw", dw}},
                        {{"w", w}, {"x", x}, {"dy", dy}, {"dx", dx}});
  detail::CheckAliasing(ctx, "RMSNormVJP", {{"dx", dx}}, {{"w", w}},
                        {{"part of x", x}, {"part of dy", dy}});
  detail::LaunchRows<detail::kColsOf<decltype(x)>>(
      ctx, "RMSNormVJP",
      detail::NormVJPArgs{detail::RMSNormShape(w, x, options), dy, dw, kSkip, dx});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_RMS_NORM_H_
