// Griffin's gated linear recurrence, for decay [channels] and the rest [rows, channels]:
//   a[t] = exp(-8 softplus(decay) sigmoid(recurrence_gate[t]))
//   h[t] = a[t] h[t - 1] + sqrt(1 - a[t]^2) sigmoid(input_gate[t]) x[t]
// A sequence starts with h = sigmoid(input_gate) x, and padding gives zeros. The VJP is a reverse
// scan that takes the inputs and h. No output may share elements with anything.

#ifndef CONTRAFLOW_OPS_RG_LRU_H_
#define CONTRAFLOW_OPS_RG_LRU_H_

#include <span>

#include "contraflow/core/keeping_span.h"
#include "contraflow/ops/causal_convolution.h"

namespace contraflow {

struct RgLruOptions {
  detail::KeepingSpan<Segment> segments = {};  // empty: all rows are one sequence
  // Bounds the square root's derivative, as transformers does at 1000; 0: the exact gradient.
  float sqrt_slope_limit = 0;
};

// A carried state holds each sequence's last h.
void RgLru(Runner auto&& ctx, const Input auto& decay, const Input auto& x,
           const Input auto& input_gate, const Input auto& recurrence_gate, Output auto&& h,
           const RgLruOptions& options = {}, const CarriedState& state = {}) {
  CONTRAFLOW_CHECK_VECTOR("RgLru", decay, Cols, x);
  CONTRAFLOW_CHECK_SHAPE("RgLru", input_gate, x);
  CONTRAFLOW_CHECK_SHAPE("RgLru", recurrence_gate, x);
  CONTRAFLOW_CHECK_SHAPE("RgLru", h, x);
  const detail::RgLruArgs args = {
      {{x, options.segments}, decay, input_gate, recurrence_gate}, h, state};
  detail::CheckWalk("RgLru", args, state, x.cols());
  detail::CheckAliasing(ctx, "RgLru", {{"h", h}, {"the carried state", state.values}},
                        {{"decay", decay},
                         {"x", x},
                         {"input_gate", input_gate},
                         {"recurrence_gate", recurrence_gate}});
  Launch(ctx, "RgLru", args);
}

void RgLruVJP(Runner auto&& ctx, const Input auto& decay, const Input auto& x,
              const Input auto& input_gate, const Input auto& recurrence_gate, const Input auto& h,
              const Input auto& dh, GradientOutput auto ddecay, GradientOutput auto dx,
              GradientOutput auto dinput_gate, GradientOutput auto drecurrence_gate,
              const RgLruOptions& options = {}) {
  CONTRAFLOW_CHECK_VECTOR("RgLruVJP", decay, Cols, x);
  CONTRAFLOW_CHECK_SHAPE("RgLruVJP", input_gate, x);
  CONTRAFLOW_CHECK_SHAPE("RgLruVJP", recurrence_gate, x);
  CONTRAFLOW_CHECK_SHAPE("RgLruVJP", h, x);
  CONTRAFLOW_CHECK_SHAPE("RgLruVJP", dh, x);
  CONTRAFLOW_CHECK_SHAPE("RgLruVJP", ddecay, decay);
  CONTRAFLOW_CHECK_SHAPE("RgLruVJP", dx, x);
  CONTRAFLOW_CHECK_SHAPE("RgLruVJP", dinput_gate, x);
  CONTRAFLOW_CHECK_SHAPE("RgLruVJP", drecurrence_gate, x);
  const detail::RgLruVJPArgs args = {{{x, options.segments}, decay, input_gate, recurrence_gate},
                                     h,
                                     dh,
                                     ddecay,
                                     dx,
                                     dinput_gate,
                                     drecurrence_gate,
                                     options.sqrt_slope_limit};
  detail::CheckWalk("RgLruVJP", args);
  detail::CheckAliasing(ctx, "RgLruVJP",
                        {{"ddecay", ddecay},
                         {"dx", dx},
                         {"dinput_gate", dinput_gate},
                         {"drecurrence_gate", drecurrence_gate}},
                        {{"decay", decay},
                         {"x", x},
                         {"input_gate", input_gate},
                         {"recurrence_gate", recurrence_gate},
                         {"h", h},
                         {"dh", dh}});
  Launch(ctx, "RgLruVJP", args);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_RG_LRU_H_
