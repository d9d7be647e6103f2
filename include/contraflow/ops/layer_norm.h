// For each row, y = (x - mean) / sqrt(variance + epsilon) * gain + bias. The forward pass saves
// each row's mean and reciprocal deviation, as f32 vectors. y may lie exactly on x, and dx on x or
// dy.

#ifndef CONTRAFLOW_OPS_LAYER_NORM_H_
#define CONTRAFLOW_OPS_LAYER_NORM_H_

#include "contraflow/ops/check.h"
#include "contraflow/ops/short_rows.h"
#include "contraflow/simd/args/norm.h"

namespace contraflow {

struct LayerNormOptions {
  float epsilon = 1e-5f;
};

void LayerNorm(Runner auto&& ctx, const Input auto& gain, const Input auto& bias,
               const Input auto& x, Output auto&& y, Output auto&& mean,
               Output auto&& inverse_deviation, const LayerNormOptions& options = {}) {
  CONTRAFLOW_CHECK_VECTOR("LayerNorm", gain, Cols, x);
  CONTRAFLOW_CHECK_VECTOR("LayerNorm", bias, Cols, x);
  CONTRAFLOW_CHECK_SHAPE("LayerNorm", y, x);
  CONTRAFLOW_CHECK_VECTOR("LayerNorm", mean, Rows, x);
  CONTRAFLOW_CHECK_VECTOR("LayerNorm", inverse_deviation, Rows, x);
  detail::CheckAliasing(ctx, "LayerNorm",
                        {{"mean", mean}, {"inverse_deviation", inverse_deviation}},
                        {{"gain", gain}, {"bias", bias}, {"x", x}, {"y", y}});
  detail::CheckAliasing(ctx, "LayerNorm", {{"y", y}}, {{"gain", gain}, {"bias", bias}},
                        {{"part of x", x}});
  detail::LaunchRows<detail::kColsOf<decltype(x)>>(
      ctx, "LayerNorm",
      detail::NormArgs{{.gain = gain, .x = x, .centred = true, .epsilon = options.epsilon},
                       bias,
                       y,
                       AnyView(mean).As<float>().data(),
                       AnyView(inverse_deviation).As<float>().data()});
}

void LayerNormVJP(Runner auto&& ctx, const Input auto& gain, const Input auto& x,
                  const Input auto& mean, const Input auto& inverse_deviation, const Input auto& dy,
                  GradientOutput auto dgain, GradientOutput auto dbias, GradientOutput auto dx) {
  CONTRAFLOW_CHECK_VECTOR("LayerNormVJP", gain, Cols, x);
  CONTRAFLOW_CHECK_VECTOR("LayerNormVJP", mean, Rows, x);
  CONTRAFLOW_CHECK_VECTOR("LayerNormVJP", inverse_deviation, Rows, x);
  CONTRAFLOW_CHECK_SHAPE("LayerNormVJP", dy, x);
  CONTRAFLOW_CHECK_SHAPE("LayerNormVJP", dgain, gain);
  CONTRAFLOW_CHECK_SHAPE("LayerNormVJP", dbias, gain);
  CONTRAFLOW_CHECK_SHAPE("LayerNormVJP", dx, x);
  detail::CheckAliasing(ctx, "LayerNormVJP", {{"dgain", dgain}, {"dbias", dbias}},
                        {{"x", x}, {"dy", dy}});
  detail::CheckAliasing(ctx, "LayerNormVJP", {{"dgain", dgain}, {"dbias", dbias}, {"dx", dx}},
                        {{"gain", gain}, {"mean", mean}, {"inverse_deviation", inverse_deviation}},
                        {{"part of x", x}, {"part of dy", dy}});
  detail::LaunchRows<detail::kColsOf<decltype(x)>>(
      ctx, "LayerNormVJP",
      detail::NormVJPArgs{{.gain = gain, .x = x, .centred = true},
                          dy,
                          dgain,
                          dbias,
                          dx,
                          AnyConstView(mean).As<float>().data(),
                          AnyConstView(inverse_deviation).As<float>().data()});
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_LAYER_NORM_H_
