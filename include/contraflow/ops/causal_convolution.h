// A depthwise convolution over time: y[t] = bias + sum over j of w[j] * x[t - (taps - 1) + j], for
// w [taps, channels] and x [rows, channels]. Steps before a sequence's start count as zero, and
// padding gives zeros. AnyConstView() is no bias. No output may share elements with anything.

#ifndef CONTRAFLOW_OPS_CAUSAL_CONVOLUTION_H_
#define CONTRAFLOW_OPS_CAUSAL_CONVOLUTION_H_

#include <cstddef>

#include "contraflow/ops/check.h"
#include "contraflow/simd/args/recurrence.h"
#include "contraflow/simd/launch.h"

namespace contraflow {
namespace detail {

inline void CheckWalk(const char* op, const SequenceWalk& walk, const CarriedState& state = {},
                      size_t state_cols = 0) {
  CheckSegments(op, walk.segments, walk.x.rows());
  if (state.lengths.empty() && state.values.size() == 0) return;
  Require(state.lengths.size() == walk.sequences() && state.values.rows() == walk.sequences() &&
              state.values.cols() == state_cols,
          op, ": the carried state must be [", walk.sequences(), ", ", state_cols,
          "] with a length for each row, but is [", state.values.rows(), ", ", state.values.cols(),
          "] with ", state.lengths.size());
}

}  // namespace detail

// A carried state holds each sequence's last inputs, oldest first: (taps - 1) * channels values.
void CausalConvolution(Runner auto&& ctx, const Input auto& w, const Input auto& bias,
                       const Input auto& x, Output auto&& y, const SequenceOptions& options = {},
                       const CarriedState& state = {}) {
  CONTRAFLOW_CHECK_EXTENT("CausalConvolution", Cols, w, Cols, x);
  if (bias.rows() != 0 || bias.cols() != 0) {
    CONTRAFLOW_CHECK_VECTOR("CausalConvolution", bias, Cols, x);
  }
  CONTRAFLOW_CHECK_SHAPE("CausalConvolution", y, x);
  detail::Require(w.rows() > 0, "CausalConvolution: w has no taps");
  const detail::ConvolutionArgs args = {{x, options.segments}, w, bias, y, state};
  detail::CheckWalk("CausalConvolution", args, state, (w.rows() - 1) * w.cols());
  detail::CheckAliasing(ctx, "CausalConvolution", {{"y", y}, {"the carried state", state.values}},
                        {{"w", w}, {"bias", bias}, {"x", x}});
  Launch(ctx, "CausalConvolution", args);
}

void CausalConvolutionVJP(Runner auto&& ctx, const Input auto& w, const Input auto& x,
                          const Input auto& dy, GradientOutput auto dw, GradientOutput auto dbias,
                          GradientOutput auto dx, const SequenceOptions& options = {}) {
  CONTRAFLOW_CHECK_EXTENT("CausalConvolutionVJP", Cols, w, Cols, x);
  CONTRAFLOW_CHECK_SHAPE("CausalConvolutionVJP", dy, x);
  CONTRAFLOW_CHECK_SHAPE("CausalConvolutionVJP", dw, w);
  CONTRAFLOW_CHECK_VECTOR("CausalConvolutionVJP", dbias, Cols, x);
  CONTRAFLOW_CHECK_SHAPE("CausalConvolutionVJP", dx, x);
  detail::Require(w.rows() > 0, "CausalConvolutionVJP: w has no taps");
  const detail::ConvolutionVJPArgs args = {{x, options.segments}, w, dy, dw, dbias, dx};
  detail::CheckWalk("CausalConvolutionVJP", args);
  detail::CheckAliasing(ctx, "CausalConvolutionVJP", {{"dw", dw}, {"dbias", dbias}, {"dx", dx}},
                        {{"w", w}, {"x", x}, {"dy", dy}});
  Launch(ctx, "CausalConvolutionVJP", args);
}

}  // namespace contraflow

#endif  // CONTRAFLOW_OPS_CAUSAL_CONVOLUTION_H_
